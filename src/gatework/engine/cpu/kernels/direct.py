"""The three products for few rows, straight from torch's layout.

Packing or transposing a weight costs more than multiplying it by a few rows. The columns of y and dy
are in the order of `packing`.
"""

from collections.abc import Callable

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import Pointer, Value, loop, when
from gatework.engine.cpu.codegen.target import Target
from gatework.engine.cpu.kernels.packing import Matrix
from gatework.engine.cpu.kernels.rows import Rows, clear, registers
from gatework.engine.cpu.kernels.tiles import next_height

MOST_ROWS, _MOST_ROWS_BACKWARDS = 32, 3
_FEW_ROWS = 8  # of x; more do not stay in the first-level cache, so a tile takes more of W for each
_NARROW = 4  # rows of W in a tile for few rows of x


def most_rows(inputs: int, backward: bool) -> int:
    """Beyond this, packing is quicker. Forwards, a long sum repays the adding up of each row's lanes."""
    return _MOST_ROWS_BACKWARDS if backward else min(max(inputs // 8, 3), MOST_ROWS)


def apply_address(target: Target, rows: int, slots: int, is_thin: bool) -> int:
    """The routine for y = x Wᵀ in a call with so many `rows`, and so many `slots` in all its steps."""
    return apply_to_one.address(target) if slots == 1 else apply.address(target, rows <= _FEW_ROWS or is_thin)


def _alternate(a: Value, b: Value) -> tuple[Value, Value]:
    """The even lanes of both, and the odd ones."""
    count = 2 * ir.target().lanes
    return ir.shuffle(a, b, range(0, count, 2)), ir.shuffle(a, b, range(1, count, 2))


def _fold(sums: list[Value]) -> Value:
    """One register, whose i-th run of lanes adds up to the total of `sums[i]`."""
    while len(sums) > 1:
        sums = [even + odd for even, odd in map(_alternate, sums[::2], sums[1::2])]
    return sums[0]


def _dealt(values: list[Value]) -> list[Value]:
    """Of n registers, the i-th gets every n-th of all their lanes, from the i-th on."""
    for _ in range(len(values).bit_length() - 1):
        evens, odds = zip(*map(_alternate, values[::2], values[1::2]), strict=True)
        values = [*evens, *odds]
    return values


def _dot_products(
    rows: list[Pointer], weights: list[Pointer], inputs: Value, ahead: Rows | None = None
) -> list[Value]:
    """For each row, its products with `weights`, folded into one register. Each turn prefetches `ahead`."""
    width, whole = len(weights), inputs & -ir.target().lanes
    totals = [ir.Variable(ir.splat(0)) for _ in range(len(rows) * width)]

    def add(load: Callable[[Pointer], Value]) -> None:
        values = list(map(load, rows))
        for k, weight in enumerate(map(load, weights)):
            for i, value in enumerate(values):
                totals[i * width + k].add(value * weight)

    with registers(whole) as at:
        add(lambda row: (row + at).load())
        if ahead is not None and len(rows) > 1:  # one row waits for memory whatever is done
            for line in range(0, _NARROW * ir.target().lanes, ir.LINE_BYTES // ir.target().itemsize):
                (ahead.row(at) + line).prefetch(level=1)
    with when(whole < inputs):
        last = ir.first_lanes(inputs - whole)
        add(lambda row: (row + whole).load_where(last))
    return [_fold([total.get() for total in totals[i : i + width]]) for i in range(0, len(totals), width)]


@routine
def apply(
    has_few_rows: bool, /, y: Pointer, y_stride: Value, x: Pointer, x_stride: Value, rows: Value,
    start: Pointer, gates: Value, units: Value, inputs: Value, gate_rows: Value, accumulate: Value,
    backwards: Value,
) -> None:  # fmt: skip
    """y = x Wᵀ. A few rows of W stay in the cache while all of x passes, in tiles that fill the registers."""
    target, whole = ir.target(), Matrix(start, gates, units, inputs, gate_rows)
    lanes, width = target.lanes, min(_NARROW if has_few_rows else 2 * target.panel, target.lanes)
    parts, tallest = lanes // width, 6 * target.panel // max(width, _NARROW)
    tiles = ir.ceil_div(rows, tallest)
    folded = Rows(ir.stack(MOST_ROWS * parts * lanes), parts * lanes)
    share = ir.ceil_div(width, tiles)  # of the next rows of W, which each tile prefetches
    with loop(0, ir.ceil_div(units, lanes) * gates) as register:
        matrix, present = whole.rows_of(register)
        following = whole.rows_of(register + 1)[0].start
        with loop(0, ir.ceil_div(present, width)) as part:  # the other lanes are padding
            weights = [matrix.row(ir.at_most(present - 1, part * width + k)) for k in range(width)]
            upcoming = ir.select(part + 1 < parts, matrix.row((part + 1) * width), following)
            top = ir.Variable(0)
            with loop(0, tiles) as tile:
                tall = next_height(rows - top.get(), tallest)
                ahead = Rows(upcoming + ir.at_most(tile * share, width - share) * inputs, share)
                for height in ir.cases(tall, range(1, tallest + 1)):
                    own = [Rows(x, x_stride).row(top.get() + i) for i in range(height)]
                    for i, sums in enumerate(_dot_products(own, weights, inputs, ahead)):
                        (folded.row(top.get() + i) + part * lanes).store(sums)
                top.add(tall)
        with loop(0, rows) as row:
            total = _fold([(folded.row(row) + k * lanes).load() for k in range(parts)])
            _store(Rows(y, y_stride).row(row) + register * lanes, total, accumulate)


@routine
def apply_to_one(
    y: Pointer, y_stride: Value, x: Pointer, x_stride: Value, rows: Value, start: Pointer, gates: Value,
    units: Value, inputs: Value, gate_rows: Value, accumulate: Value, backwards: Value,
) -> None:  # fmt: skip
    """`apply` for one row, with the same bits. It alone can go through W `backwards`.

    Reading W is all that takes time, and that is quickest in a few long streams. So a tile has a row of W
    from each of several registers, and the next tile has the rows after those.
    """
    lanes, whole = ir.target().lanes, Matrix(start, gates, units, inputs, gate_rows)
    width, count = min(_NARROW, lanes), ir.ceil_div(units, lanes) * gates
    parts, folded = lanes // width, Rows(ir.stack(lanes * lanes), lanes)
    with loop(0, count, width) as done:
        first = ir.select(backwards != 0, ((count - 1) & -width) - done, done)
        streams = [whole.rows_of(ir.at_most(first + k, count - 1)) for k in range(width)]
        with loop(0, lanes) as lane:
            weights = [matrix.row(ir.at_most(present - 1, lane)) for matrix, present in streams]
            folded.row(lane).store(*_dot_products([x], weights, inputs))
        sums = [folded.row(lane).load() for lane in range(lanes)]
        for k, total in enumerate(_dealt([_fold(sums[at : at + parts]) for at in range(0, lanes, parts)])):
            with when(first + k < count):
                _store(y + (first + k) * lanes, total, accumulate)


def _store(place: Pointer, total: Value, accumulate: Value) -> None:
    place.store(total + ir.select(accumulate != 0, place.load(), 0.0))


@routine
def pull_back(
    dx: Pointer, dy: Pointer, start: Pointer, gates: Value, units: Value, inputs: Value,
    gate_rows: Value, column: Value, columns: Value, accumulate: Value,
) -> None:  # fmt: skip
    """dx = dy W for one row, and `columns` of W from `column`."""
    lanes = ir.target().lanes
    with when(accumulate == 0):
        clear(dx, columns)
    with loop(0, ir.ceil_div(units, lanes) * gates) as register:
        matrix, present = Matrix(start + column, gates, units, inputs, gate_rows).rows_of(register)
        rows = [matrix.row(ir.at_most(present - 1, lane)) for lane in range(lanes)]
        factors = [
            ir.select(present > lane, dy[register * lanes + lane], 0.0).broadcast() for lane in range(lanes)
        ]

        def add(at: Value, left: Value | None) -> None:
            terms = [factor * (row + at).load(left) for factor, row in zip(factors, rows, strict=True)]
            halves = [sum(terms[half + 2 :: 2], terms[half]) for half in (0, 1)]  # two shorter chains
            (dx + at).store((dx + at).load() + (halves[0] + halves[1]))

        with registers(columns & -lanes) as at:
            add(at, None)
        with when((columns & (lanes - 1)) != 0):
            add(columns & -lanes, columns & (lanes - 1))


@routine
def write_gradient(
    x: Pointer, x_stride: Value, dy: Pointer, dy_stride: Value, rows: Value, start: Pointer, gates: Value,
    units: Value, inputs: Value, gate_rows: Value,
) -> None:  # fmt: skip
    """dW = dyᵀ x."""
    lanes = ir.target().lanes
    for number in ir.cases(rows, range(1, _MOST_ROWS_BACKWARDS + 1)):
        with loop(0, ir.ceil_div(units, lanes) * gates) as register:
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
