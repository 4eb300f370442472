"""One call of one layer, as every back end receives it.

Its tensors come as one flat tuple: x; the initial states (None for zeros); the side inputs; and for each
direction `weight_ih`, `weight_hh` if the program has recurrent gates, `weight_hr` if projected, a matrix
for each of the program's products, and its per-unit parameters.
Its results are: the output; the final states; and the records, if traced.

    x, output   (T, B, ·), (B, T, ·) or (positions, ·), by layout; directions side by side
    states      (directions, B, ·)
    side inputs laid out like x, with H features; any stride may be 0
    records     (directions, T, B, H), or packed (directions, positions, H)

A single step has x of (B, I) and states of (B, ·), and its results are the new states alone.
"""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from torch import Tensor

from gatework.cells import Variant
from gatework.cells.program import Program, program_for
from gatework.engine.torch_internals import constant_to_compiler


class Layout:
    TIME_MAJOR: Final = 0
    BATCH_MAJOR: Final = 1
    PACKED: Final = 2
    SINGLE_STEP: Final = 3


class Outline(NamedTuple):
    """A program's sizes and names. torch.compile can follow code that uses these, but not a `Program`."""

    gates: int
    states: int
    parameters: tuple[tuple[str, int], ...]  # (name, blocks)
    records: tuple[str, ...]
    recurrent_gates: int
    blocked: tuple[bool, ...]  # for each further product, whether `heads` applies to it
    extras: tuple[str, ...]
    name: str


@constant_to_compiler
def _outline(cell: str, traced: bool, *variant: Any) -> tuple[Any, ...]:
    program = program_for(cell, Variant(*variant), traced)
    sizes = len(program.cell.gates), len(program.states)
    blocked = tuple(product.blocked for product in program.products)
    return (
        *sizes,
        program.cell.parameters,
        program.record_names,
        program.recurrent_gates,
        blocked,
        program.extras,
        program.cell.name,
    )


class Setup(NamedTuple):
    cell: str  # a built-in cell's name, or a `Graph.key`
    variant: Variant
    inputs: int
    hidden: int
    width: int  # of the hidden state: the projection's size, or `hidden`
    directions: int = 1
    layout: int = Layout.TIME_MAJOR
    traced: bool = False
    recompute: bool = False
    heads: int = 1  # the blocks on the diagonal of each gate's recurrent weights
    precision: str = "fp32"
    zoneout: float = 0.0

    @property
    def program(self) -> Program:
        return program_for(self.cell, self.variant, self.traced)

    @property
    def outline(self) -> Outline:
        return Outline(*_outline(self.cell, self.traced, *self.variant))

    def weight_shapes(self) -> list[tuple[int, ...]]:
        """For one direction."""
        outline, hidden = self.outline, self.hidden
        shapes: list[tuple[int, ...]] = [(outline.gates * hidden, self.inputs)]
        if outline.recurrent_gates:
            shapes.append((outline.recurrent_gates * hidden, self.width // self.heads))
        if self.variant.projected:
            shapes.append((self.width, hidden))
        shapes += [(hidden, hidden // self.heads if blocked else hidden) for blocked in outline.blocked]
        return shapes + [(blocks * hidden,) for _, blocks in outline.parameters]

    def state_shapes(self, batch: int) -> list[tuple[int, ...]]:
        leading = (batch,) if self.layout == Layout.SINGLE_STEP else (self.directions, batch)
        return [(*leading, self.hidden if index else self.width) for index in range(self.outline.states)]

    def result_shapes(self, leading: Sequence[int], batch: int) -> list[tuple[int, ...]]:
        """`leading` is x's shape without its features."""
        if self.layout == Layout.SINGLE_STEP:
            return self.state_shapes(batch)
        positions = leading[::-1] if self.layout == Layout.BATCH_MAJOR else leading
        records = [(self.directions, *positions, self.hidden)] * len(self.program.records)
        return [(*leading, self.directions * self.width), *self.state_shapes(batch), *records]


class Masks(NamedTuple):
    """The tensors that take no gradient."""

    batch_sizes: Tensor | None = None  # (T,) int64, for packed input
    lengths: Tensor | None = None  # (B,) int64
    mask: Tensor | None = None  # (T, B) bool
    reset: Tensor | None = None  # (T, B) bool
    keep: Tensor | None = None  # (directions, B, width): recurrent dropout's factors
    seeds: Tensor | None = None  # (directions,) int32, for zoneout


NO_MASKS = Masks()
Tensors = Sequence[Any]  # of Tensor, or None where the layout above allows it
