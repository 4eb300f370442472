"""Runs one recurrent layer: on fused kernels where it can, and on the reference loop elsewhere."""

from gatework.engine.backend import TORCH
from gatework.engine.call import NO_MASKS, Layout, Masks, Setup
from gatework.engine.dispatch import Route, choose, describe, run, run_stack

__all__ = [
    "NO_MASKS",
    "TORCH",
    "Layout",
    "Masks",
    "Route",
    "Setup",
    "choose",
    "describe",
    "run",
    "run_stack",
]
