"""How a layer's weights and tape are laid out for the kernels. Nothing here depends on T or B.

A *lane* is a recurrence that needs nothing from the others: one direction, or one head of one direction.
Each lane's units are padded to a whole number of tiles. A unit's gates sit side by side in *slots*, whose
number is a power of two, so that a step has one load, one product and one store of gates. Buffers with a
row for each (step, batch row), a *position*, are time-major, with the lanes side by side.
"""

from functools import cache, cached_property
from typing import Any, NamedTuple

import torch

from gatework.cells.symbol import CONDITIONS, Symbol, leaf, ordered
from gatework.engine.gpu.card import Card
from gatework.engine.gpu.spec import Spec

SMALLEST_SUM = 16  # of `tl.dot`
STAGING_BYTES = 32 << 10  # shared memory through which a product's operand passes
_PREFERRED_WEIGHT_BYTES = 128 << 10  # tiles with more weights than this were slower on an H100
_WIDEST_ROW = 4096  # slots that one program can keep in registers
_ALIGNMENT = 128  # bytes


def power_of_two(number: int) -> int:
    """The least that is no smaller than `number`."""
    return 1 << max(number - 1, 0).bit_length()


def ceil_div(number: Any, divisor: int) -> Any:
    return (number + divisor - 1) // divisor


class Axis(NamedTuple):
    """One lane's units."""

    name: str  # "units", or "width" for a projected hidden state
    size: int
    padded: int


class Matrix(NamedTuple):
    """A weight matrix. Packed, each lane has (outputs.padded * slots, inputs.padded) of it."""

    name: str
    weight: int  # its index among one direction's weights
    inputs: Axis
    outputs: Axis
    slots: tuple[int | None, ...] = (0,)  # the gate in each slot
    diagonal_blocks: int = 1  # if more, the heads share a lane, and the rest is filled with zeros

    @property
    def columns(self) -> int:
        return self.outputs.padded * len(self.slots)


class Buffer(NamedTuple):
    """A matrix within a flat allocation of the narrow dtype."""

    name: str
    rows: Any  # these may be symbolic
    columns: int
    start: Any  # in its own elements
    is_float32: bool


class Geometry:
    """
    Attributes:
        whole: whether one program holds a lane's whole rows, and so never waits for another.
        matrices: those of the time loop, by name.
        in_slots, in_planes, statistics: the saved values. The first overwrite the input's sums; the
            others are float32, with a value for each unit and for each row.
    """

    def __init__(self, spec: Spec, card: Card) -> None:
        self.spec, self.card, program = spec, card, spec.program
        self.most_weight_bytes = card.shared_bytes - STAGING_BYTES - (3 << 10)
        self.preferred_weight_bytes = min(self.most_weight_bytes, _PREFERRED_WEIGHT_BYTES)
        has_matrices = bool(program.recurrent_gates or program.products or program.variant.projected)
        self.exchanges = has_matrices or program.mixes_units
        joins_heads = (
            program.mixes_units
            or program.variant.projected
            or not all(product.blocked for product in program.products)
        )
        self.heads = spec.heads if has_matrices and not joins_heads else 1
        self.lanes = spec.directions * self.heads
        self.slots = power_of_two(len(program.cell.gates))

        hidden, width = spec.hidden // self.heads, spec.width // self.heads
        self._arrange(*(max(power_of_two(size), SMALLEST_SUM) for size in (hidden, width)))
        weight_bytes = sum(m.columns * m.inputs.padded for m in self.matrices.values()) * spec.narrow.itemsize
        widest = _WIDEST_ROW if self.exchanges else 32 * self.slots
        self.whole = weight_bytes <= self.preferred_weight_bytes and self.slots * self.units.padded <= widest
        # A team has at most one program for each multiprocessor.
        least = power_of_two(ceil_div(_rounded_up(hidden, 32), card.processors))
        self.fewest_units = max(least, 8) if self.exchanges else 32
        if not self.whole:
            self._arrange(_rounded_up(hidden, max(self.fewest_units, 32)), _rounded_up(width, 32))
        self._assign_tape()

    @property
    def cooperates(self) -> bool:
        """Whether programs wait for each other."""
        return self.exchanges and not self.whole

    @property
    def has_tensor_cores(self) -> bool:
        return self.spec.narrow.itemsize == 2 or self.spec.tf32

    def _arrange(self, padded_hidden: int, padded_width: int) -> None:
        spec, program = self.spec, self.spec.program
        units = self.units = Axis("units", spec.hidden // self.heads, padded_hidden)
        self.width = Axis("width", spec.width, padded_width) if program.variant.projected else units
        features = Axis("features", spec.inputs, spec.inputs)
        self.input = Matrix("input", 0, features, units, _in_order(len(program.cell.gates)))
        hidden_slots, self.shares_gradient = self._hidden_slots()
        diagonal, matrices = spec.heads // self.heads, list[Matrix]()
        if program.recurrent_gates:
            matrices.append(Matrix("recurrent", 1, self.width, units, hidden_slots, diagonal))
        if program.variant.projected:
            matrices.append(Matrix("projection", 1 + len(matrices), units, self.width))
        for index, product in enumerate(program.products):
            blocks = diagonal if product.blocked else 1
            matrices.append(Matrix(f"product{index}", 1 + len(matrices), units, units, (0,), blocks))
        self.matrices = {matrix.name: matrix for matrix in matrices}

    def _hidden_slots(self) -> tuple[tuple[int | None, ...], bool]:
        """The recurrent gates' slots, and whether their gradients fit in one buffer with the input's.

        A GRU's two products have two gradients in common, so the four that differ fill four slots.
        """
        program = self.spec.program
        apart = _in_order(program.recurrent_gates)
        if not program.split or len(apart) != self.slots:
            return apart, not program.split
        from_input, slots = program.gradients["input_sum"], dict[int, int]()
        free = list(range(len(from_input), self.slots))
        for gate, gradient in enumerate(program.gradients["hidden_sum"]):
            same = [slot for slot, other in enumerate(from_input) if other is gradient and slot not in slots]
            if not (same or free):
                return apart, False
            slots[same[0] if same else free.pop()] = gate
        return tuple(map(slots.get, range(self.slots))), True

    def _assign_tape(self) -> None:
        program, kept = self.spec.program, list[Symbol]()
        if self.spec.training:
            gradients = [gradient for group in program.gradients.values() for gradient in group]
            saved = {*program.saved, *program.saved_per_row, leaf("state")}
            kept = [symbol for symbol in ordered(gradients, saved) if symbol in saved]
        # The recurrent product's operand is on the tape anyway, for its matrix's gradient.
        self.reads_operand = leaf("state") in set(kept) and bool(
            program.recurrent_gates and not program.variant.dropped
        )
        kept = [symbol for symbol in kept if not (self.reads_operand and symbol is leaf("state"))]
        self.statistics = [symbol for symbol in kept if symbol.per_row]
        per_unit = [symbol for symbol in kept if not symbol.per_row]
        is_exact = self.spec.narrow == torch.float32
        candidates = sorted(per_unit, key=_may_be_narrow, reverse=True)  # the gates first
        self.in_slots = [symbol for symbol in candidates if is_exact or _may_be_narrow(symbol)][: self.slots]
        self.in_planes = [symbol for symbol in per_unit if symbol not in set(self.in_slots)]

    def tape(self, positions: Any, batch: Any) -> tuple[list[Buffer], Any]:
        """What the forward pass works in and the backward pass reads, and its size."""
        spec, lanes, units = self.spec, self.lanes, self.units.padded
        # Without a backward pass, an operand is kept only until all programs have read it.
        operands = positions if spec.training else 2 * batch * self.cooperates
        shapes = [
            ("sums", positions, lanes * self.input.columns, False),
            ("input_matrix", lanes * self.input.columns, spec.inputs, False),
            ("parameters", spec.directions * spec.program.parameter_blocks, self.heads * units, True),
            ("planes", positions, len(self.in_planes) * lanes * units, True),
            ("statistics", positions, len(self.statistics) * lanes, True),
        ]
        for name, matrix in self.matrices.items():
            shapes += [
                (f"{name}_operand", operands, lanes * matrix.inputs.padded, False),
                (f"{name}_matrix", lanes * matrix.columns, matrix.inputs.padded, False),
                (f"{name}_transposed", lanes * matrix.inputs.padded * spec.training, matrix.columns, False),
            ]
        return self._laid_out(shapes)

    def scratch(self, positions: int, row_blocks: int) -> tuple[list[Buffer], int]:
        """What the backward pass works in, and its size. Each block of rows has its own sums."""
        parameters = self.spec.program.parameter_blocks * self.lanes * self.units.padded
        shapes = [("parameters_gradient", row_blocks, parameters, True)]
        for matrix in (self.input, *self.matrices.values()):
            columns = self.lanes * matrix.columns
            shapes.append((f"{matrix.name}_matrix_gradient", columns, matrix.inputs.padded, False))
            if self.gradient_of(matrix) == f"{matrix.name}_gradient":
                shapes.append((f"{matrix.name}_gradient", positions, columns, False))
        return self._laid_out(shapes)

    def gradient_of(self, matrix: Matrix) -> str:
        """The buffer that holds the gradient of this matrix's product."""
        is_shared = matrix.name == "recurrent" and self.shares_gradient
        return "input_gradient" if is_shared else f"{matrix.name}_gradient"

    def _laid_out(self, shapes: list[tuple[str, Any, int, bool]]) -> tuple[list[Buffer], Any]:
        buffers, lines, narrow = [], 0, self.spec.narrow.itemsize
        for name, rows, columns, is_float32 in shapes:
            if columns:
                per_line = _ALIGNMENT // (4 if is_float32 else narrow)
                buffers.append(Buffer(name, rows, columns, lines * per_line, is_float32))
                lines = lines + ceil_div(rows * columns, per_line)
        return buffers, lines * (_ALIGNMENT // narrow)

    @cached_property
    def obstacle(self) -> str:
        """Why no tiles can serve, or ""."""
        matrices = (self.input, *self.matrices.values())
        chunk_bytes = 2 * self.fewest_units * self.slots * SMALLEST_SUM * self.spec.narrow.itemsize
        if chunk_bytes > self.most_weight_bytes or any(
            self.lanes * matrix.columns * matrix.inputs.padded >= 2**31 for matrix in matrices
        ):
            return f"a layer of {self.spec.hidden} units is too large for the kernels on {self.card.name}"
        return ""


geometry_for = cache(Geometry)


def _rounded_up(number: int, multiple: int) -> int:
    return ceil_div(number, multiple) * multiple


def _in_order(gates: int) -> tuple[int | None, ...]:
    return (*range(gates), *[None] * (power_of_two(gates) - gates))


def _may_be_narrow(symbol: Symbol) -> bool:
    """Whether 16 bits will do: for a gate or a condition, and for a sum whose terms were that narrow."""
    return symbol.op in ("fast_sigmoid", "fast_tanh", *CONDITIONS) or all(
        each.op == "add" or each.kind in ("input_sum", "hidden_sum", "product", "parameter")
        for each in ordered([symbol])
    )
