"""Rearranging weights into panels, and gradients out of them.

torch stores a weight matrix as `gates` blocks of `units` rows. Kernels order those rows by
register instead: all gates of the first few units, then all gates of the next few. Register `n`
holds gate `n % gates` of unit block `n // gates`, so a range of units is a range of registers.
"""

from typing import NamedTuple

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import Index, Pointer, Value, loop, when
from gatework.engine.cpu.kernels.precision import EXTRA_WORDS, VALUES_PER_WORD, encode, pair, words
from gatework.engine.cpu.kernels.rows import Rows, clear, put, registers
from gatework.engine.cpu.kernels.tiles import Panels, panel_floats


class Matrix(NamedTuple):
    """A matrix of (gates * units, inputs), as torch stores it, or one head's rows in such a matrix."""

    start: Pointer
    gates: Index
    units: Value
    inputs: Index
    gate_rows: Index  # from one gate's first row to the next's

    def rows_of(self, register: Value) -> tuple[Rows, Value]:
        """The rows that a register's lanes stand for, and how many of them exist."""
        first = register // self.gates * ir.target().lanes
        rows = Rows(self.start, self.inputs).moved(register % self.gates * self.gate_rows + first)
        return rows, ir.at_most(self.units - first, ir.target().lanes)


def _place(panels: Pointer, stride: Value, register: Value) -> Pointer:
    return panels + (
        register // ir.target().panel * stride + register % ir.target().panel * ir.target().lanes
    )


@routine
def _transpose(
    to: Pointer,
    to_stride: Value,
    to_next: Value,
    source: Pointer,
    stride: Value,
    source_next: Value,
    count: Value,
) -> None:
    """Transpose `count` squares of words, each as many rows as a register has lanes."""
    lanes, near = ir.target().lanes, 16 // ir.target().itemsize  # `near` lanes make 128 bits

    def interleave(size: int, upper: int) -> list[int]:
        # Runs of `size` lanes from each register in turn. Short runs stay inside 128 bits, which is cheapest.
        group = near if size < near else 2 * size
        return [
            base + upper * group // 2 + offset + lane + side * lanes
            for base in range(0, lanes, group)
            for offset in range(0, group // 2, size)
            for side in (0, 1)
            for lane in range(size)
        ]

    with loop(0, count) as square:
        rows = [Rows(source + square * source_next, stride).row(i).load() for i in range(lanes)]
        for size in (1 << power for power in range(lanes.bit_length() - 1)):
            for i in (i for i in range(lanes) if not i & size):
                rows[i], rows[i + size] = (
                    ir.shuffle(rows[i], rows[i + size], interleave(size, k)) for k in (0, 1)
                )
        for i, row in enumerate(rows):
            # In float32, the first two rounds leave each group of four in the order 0, 2, 1, 3.
            place = (i & ~3) + (0, 2, 1, 3)[i & 3] if near == 4 else i
            Rows(to + square * to_next, to_stride).row(place).store(row)


@routine
def pack_transposed(
    precision: str, /, panels: Pointer, stride: Value, source: Pointer, gates: Value, units: Value,
    inputs: Value, gate_rows: Value, first: Value, count: Value, stage: Pointer,
) -> None:  # fmt: skip
    """Pack registers `first` to `first + count` of a matrix for `x Wᵀ`."""
    lanes, step = ir.target().lanes, panel_floats()
    squares = ir.ceil_div(words(precision, inputs) + EXTRA_WORDS[precision], lanes)
    staged = Rows(stage, (squares | 1) * lanes)
    with loop(0, count) as index:
        rows, present = Matrix(source, gates, units, inputs, gate_rows).rows_of(first + index)
        to = _place(panels, stride, index)
        # Whole float32 squares come straight from the source, and the rest by way of `stage`.
        direct = ir.select(present == lanes, inputs // lanes, 0) if precision == "fp32" else ir.constant(0)
        _transpose(to, step, lanes * step, *rows, lanes, direct)
        with when(direct < squares):
            with loop(0, present) as lane:
                encode(
                    precision,
                    True,
                    staged.row(lane),
                    rows.row(lane) + direct * lanes,
                    inputs - direct * lanes,
                )
            with loop(present, lanes) as lane:
                clear(staged.row(lane), squares * lanes)
            _transpose(to + direct * lanes * step, step, lanes * step, *staged, lanes, squares - direct)


@routine
def unpack_transposed(
    panels: Pointer, stride: Value, to: Pointer, gates: Value, units: Value, inputs: Value, gate_rows: Value,
    first: Value, count: Value, stage: Pointer,
) -> None:  # fmt: skip
    """The inverse of `pack_transposed` in float32."""
    lanes, step = ir.target().lanes, panel_floats()
    squares = ir.ceil_div(inputs, lanes)
    staged = Rows(stage, (squares | 1) * lanes)
    with loop(0, count) as index:
        rows, present = Matrix(to, gates, units, inputs, gate_rows).rows_of(first + index)
        source = _place(panels, stride, index)
        direct = ir.select(present == lanes, inputs // lanes, 0)
        _transpose(*rows, lanes, source, step, lanes * step, direct)
        with when(direct < squares):
            _transpose(*staged, lanes, source + direct * lanes * step, step, lanes * step, squares - direct)
            with loop(0, present) as lane:
                put(rows.row(lane) + direct * lanes, staged.row(lane), inputs - direct * lanes)


def register_rows(gates: Index, units: Value) -> Value:
    """A matrix's rows in register order. With one gate, padding would come last, so none is kept."""
    lanes = ir.target().lanes
    return ir.select(ir.constant(gates) == 1, units, ir.ceil_div(units, lanes) * lanes * gates)


@routine
def pack(
    precision: str, /, panels: Pointer, step: Value, stride: Value, source: Pointer, gates: Value,
    units: Value, inputs: Value, gate_rows: Value, first: Value, count: Value,
) -> None:  # fmt: skip
    """Pack `count` columns of a matrix, from `first`, for `g W`. Padding rows are zero."""
    lanes, per_word, depth = ir.target().lanes, VALUES_PER_WORD[precision], register_rows(gates, units)
    matrix = Matrix(source + first, gates, units, inputs, gate_rows)
    with loop(0, ir.ceil_div(depth, lanes)) as register:
        (rows, present), (following, _) = matrix.rows_of(register), matrix.rows_of(register + 1)
        with loop(0, ir.at_most(depth - register * lanes, lanes), per_word) as lane:
            to = panels + (register * lanes + lane) // per_word * step
            sources = [(rows.row(lane + k), ir.select(lane + k < present, count, 0)) for k in range(per_word)]
            with registers(count) as at:
                for k in range(per_word):  # parts of rows are too short for the processor to foresee
                    (following.row(lane + k) + at).prefetch()
                values = [(row + at).load(limit - at) for row, limit in sources]
                _place(to, stride, at // lanes).store(pair(*values) if precision == "bf16" else values[0])


def packed_like(scratch: Rows) -> Panels:
    """Rows of scratch, read as panels where they lie."""
    return Panels(scratch.start, scratch.stride, panel_floats())
