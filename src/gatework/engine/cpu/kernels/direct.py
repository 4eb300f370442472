"""The three products for a single step of very few rows, straight from torch's layout.

Packing or transposing a weight costs more than multiplying it once. `first` and `count` are registers
of units, in the order of `packing`, and `columns` of inputs.
"""

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import Pointer, Value, Variable, loop, when
from gatework.engine.cpu.kernels.packing import Matrix
from gatework.engine.cpu.kernels.rows import clear, registers

MOST_ROWS = 3


def _totals(sums: list[Value]) -> Value:
    """A register whose lane i is the total of all lanes of `sums[i]`."""
    lanes = ir.target().lanes
    while len(sums) > 1:
        sums = [
            ir.shuffle(a, b, range(0, 2 * lanes, 2)) + ir.shuffle(a, b, range(1, 2 * lanes, 2))
            for a, b in zip(sums[::2], sums[1::2], strict=True)
        ]
    return sums[0]


@routine
def apply(
    y: Pointer, x: Pointer, start: Pointer, gates: Value, units: Value, inputs: Value, gate_rows: Value,
    first: Value, count: Value, accumulate: Value,
) -> None:  # fmt: skip
    """y = W x for one row."""
    lanes = ir.target().lanes
    whole = inputs & -lanes
    with loop(first, first + count) as register:
        matrix, present = Matrix(start, gates, units, inputs, gate_rows).rows_of(register)
        rows = [matrix.row(ir.at_most(present - 1, lane)) for lane in range(lanes)]
        sums = [Variable(ir.splat(0)) for _ in rows]

        def add(at: Value, left: Value | None) -> None:
            values = (x + at).load(left)
            for total, row in zip(sums, rows, strict=True):
                total.add(values * (row + at).load(left))

        with registers(whole) as at:
            add(at, None)
        with when(whole < inputs):
            add(whole, inputs - whole)
        place = y + register * lanes
        place.store(_totals([total.get() for total in sums]) + ir.select(accumulate != 0, place.load(), 0.0))


@routine
def pull_back(
    dx: Pointer, dy: Pointer, start: Pointer, gates: Value, units: Value, inputs: Value,
    gate_rows: Value, column: Value, columns: Value, accumulate: Value,
) -> None:  # fmt: skip
    """dx = dy W for one row."""
    lanes = ir.target().lanes
    with when(accumulate == 0):
        clear(dx + column, columns)
    with loop(0, ir.ceil_div(units, lanes) * gates) as register:
        matrix, present = Matrix(start + column, gates, units, inputs, gate_rows).rows_of(register)
        rows = [matrix.row(ir.at_most(present - 1, lane)) for lane in range(lanes)]
        factors = [
            ir.select(present > lane, dy[register * lanes + lane], 0.0).broadcast() for lane in range(lanes)
        ]

        def add(at: Value, left: Value | None) -> None:
            terms = [factor * (row + at).load(left) for factor, row in zip(factors, rows, strict=True)]
            halves = [sum(terms[half + 2 :: 2], terms[half]) for half in (0, 1)]  # two shorter chains
            (dx + (column + at)).store((dx + (column + at)).load() + (halves[0] + halves[1]))

        with registers(columns & -lanes) as at:
            add(at, None)
        with when((columns & (lanes - 1)) != 0):
            add(columns & -lanes, columns & (lanes - 1))


@routine
def write_gradient(
    x: Pointer, x_stride: Value, dy: Pointer, dy_stride: Value, rows: Value, start: Pointer, gates: Value,
    units: Value, inputs: Value, gate_rows: Value, first: Value, count: Value,
) -> None:  # fmt: skip
    """dW = dyᵀ x."""
    lanes = ir.target().lanes
    for number in ir.cases(rows, range(1, MOST_ROWS + 1)):
        with loop(first, first + count) as register:
            matrix, present = Matrix(start, gates, units, inputs, gate_rows).rows_of(register)
            with loop(0, present) as lane:
                factors = [
                    dy[dy_stride * row + (register * lanes + lane)].broadcast() for row in range(number)
                ]
                with registers(inputs) as at:
                    terms = [
                        factor * (x + (x_stride * row + at)).load() for row, factor in enumerate(factors)
                    ]
                    (matrix.row(lane) + at).store(sum(terms[1:], terms[0]), inputs - at)
