"""Exported code is a row of stages, each of which turns some steps of floats into as many others."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gatework.engine.cpu.codegen.compiler import Routine
from gatework.engine.cpu.codegen.target import Target


class Stage(NamedTuple):
    """`code` takes `fixed`, and then these. Stages with the same code and `fixed` share their machine code.

    constants  the stage's own, aligned to 64 bytes
    state      what it keeps between calls, at any alignment
    scratch    aligned to 64 bytes, and holding anything
    x, y       contiguous (steps, inputs) and (steps, outputs)
    steps      at least 1
    call       64-bit words: the number of this call, and then the addresses of the side inputs
    """

    target: Target
    code: Routine
    fixed: tuple[Any, ...]
    inputs: int  # 32-bit words for each step, of all rows
    outputs: int
    constants: bytes = b""
    initial_state: bytes = b""
    scratch_bytes: int = 0


class Pipeline(NamedTuple):
    name: str  # which starts each exported symbol
    target: Target
    stages: Sequence[Stage]
    extras: Sequence[int] = ()  # each side input's floats for a step, of all rows
