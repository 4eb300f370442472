"""The three products for few rows, straight from torch's layout.

Packing or transposing a weight costs more than multiplying it by a few rows. `first` and `count` are
registers of units, in the order of `packing`, and `columns` of inputs.
"""

from collections.abc import Callable

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import Pointer, Value, loop, when
from gatework.engine.cpu.kernels.packing import Matrix
from gatework.engine.cpu.kernels.rows import Rows, clear, registers

_MOST_ROWS_BACKWARDS = 3


def most_rows(inputs: int, backward: bool) -> int:
    """Beyond this, packing is quicker. Forwards, a long sum repays the adding up of each row's lanes."""
    return _MOST_ROWS_BACKWARDS if backward else min(max(inputs // 8, 3), 32)


def _fold(sums: list[Value]) -> Value:
    """One register, whose i-th run of lanes adds up to the total of `sums[i]`."""
    lanes = ir.target().lanes
    while len(sums) > 1:
        sums = [
            ir.shuffle(a, b, range(0, 2 * lanes, 2)) + ir.shuffle(a, b, range(1, 2 * lanes, 2))
            for a, b in zip(sums[::2], sums[1::2], strict=True)
        ]
    return sums[0]


def _dot_products(rows: list[Pointer], weights: list[Pointer], inputs: Value, ahead: Pointer) -> list[Value]:
    """For each row, its products with `weights`, folded into one register. The next weights are `ahead`."""
    width, whole = len(weights), inputs & -ir.target().lanes
    totals = [ir.Variable(ir.splat(0)) for _ in range(len(rows) * width)]

    def add(load: Callable[[Pointer], Value]) -> None:
        values = list(map(load, rows))
        for k, weight in enumerate(map(load, weights)):
            for i, value in enumerate(values):
                totals[i * width + k].add(value * weight)

    with registers(whole) as at:
        add(lambda row: (row + at).load())
        if len(rows) > 1:  # one row waits for memory whatever is done
            for line in range(0, width * ir.target().lanes, ir.LINE_BYTES // ir.target().itemsize):
                (ahead + (at * width + line)).prefetch(level=1)
    with when(whole < inputs):
        last = ir.first_lanes(inputs - whole)
        add(lambda row: (row + whole).load_where(last))
    return [_fold([total.get() for total in totals[i : i + width]]) for i in range(0, len(totals), width)]


@routine
def apply(
    y: Pointer, y_stride: Value, x: Pointer, x_stride: Value, rows: Value, start: Pointer, gates: Value,
    units: Value, inputs: Value, gate_rows: Value, first: Value, count: Value, accumulate: Value,
) -> None:  # fmt: skip
    """y = x Wᵀ, in tiles of four rows of W by as many rows of x as the registers hold."""
    lanes, whole = ir.target().lanes, Matrix(start, gates, units, inputs, gate_rows)
    width, tallest = min(4, lanes), 3 * ir.target().panel // 2
    parts = lanes // width
    folded = Rows(ir.stack(tallest * parts * lanes), parts * lanes)
    with loop(first, first + count) as register:
        matrix, present = whole.rows_of(register)
        following = whole.rows_of(register + 1)[0].start
        with loop(0, rows, tallest) as top:
            tall = ir.at_most(rows - top, tallest)
            with loop(0, parts) as part:
                weights = [matrix.row(ir.at_most(present - 1, part * width + k)) for k in range(width)]
                ahead = ir.select(part + 1 < parts, matrix.row((part + 1) * width), following)
                for height in ir.cases(tall, range(1, tallest + 1)):
                    own = [Rows(x, x_stride).row(top + i) for i in range(height)]
                    for i, sums in enumerate(_dot_products(own, weights, inputs, ahead)):
                        (folded.row(i) + part * lanes).store(sums)
            with loop(0, tall) as row:
                place = Rows(y, y_stride).row(top + row) + register * lanes
                total = _fold([(folded.row(row) + k * lanes).load() for k in range(parts)])
                place.store(total + ir.select(accumulate != 0, place.load(), 0.0))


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
    for number in ir.cases(rows, range(1, _MOST_ROWS_BACKWARDS + 1)):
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
