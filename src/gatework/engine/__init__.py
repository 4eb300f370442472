"""Runs one recurrent layer: on fused kernels where it can, and on the reference loop elsewhere."""

from gatework.engine.call import NO_EXTRAS, Extras, Layout, Setup
from gatework.engine.dispatch import Route, choose, describe, is_ordinary, run, run_again, run_wavefront

__all__ = [
    "NO_EXTRAS",
    "Extras",
    "Layout",
    "Route",
    "Setup",
    "choose",
    "describe",
    "is_ordinary",
    "run",
    "run_again",
    "run_wavefront",
]
