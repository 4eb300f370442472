"""The matrix product behind every kernel: C = A B or C += A B, one tile of registers at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import Index, Pointer, Value, Variable, loop, select
from gatework.engine.cpu.kernels.errands import Errands
from gatework.engine.cpu.kernels.precision import dequantize, multiply_add
from gatework.engine.cpu.kernels.rows import Rows

_SUMS_IN_FLIGHT = 8  # two multiply-adds start each cycle, and each takes four
DEPTH_BLOCK = 128  # words; keeps the part of B in use, and the part being prefetched, near the core


class Panels(NamedTuple):
    """B, as panels that are `Target.panel` registers wide."""

    start: Pointer
    step: Index  # from one of a panel's rows to the next
    stride: Index  # from one panel to the next


def panel_floats() -> int:
    return ir.target().panel * ir.target().lanes


class Extent(NamedTuple):
    rows: Value  # of C
    width: Value  # of C, in registers
    depth: Value  # of the sum, in words


# Orders of work. One that alternates from call to call starts with the part of B that is still in the cache.
FORWARDS, PANELS_BACKWARDS, ALL_BACKWARDS = range(3)


def multiply(
    precision: str, c: Rows, a: Rows, b: Panels, extent: Extent, accumulate: Index, a_step: Index = 1,
    order: Index = FORWARDS, errands: Pointer | None = None,
) -> None:  # fmt: skip
    """C = A B, or C += A B to `accumulate`.

    A's words are `a_step` apart, which lets it be a transpose. Each sum is formed in the same order
    whatever the tile, so a row's result does not depend on its neighbours. Only `ALL_BACKWARDS` changes it.
    """
    _multiply(precision, *c, *a, a_step, *b, *extent, accumulate, order, errands or ir.null())


def _panels_at_once(height: int) -> int:
    """A tile with few rows spans several panels, to have enough independent sums."""
    return ir.ceil_div(_SUMS_IN_FLIGHT, height * ir.target().panel)


@routine
def _multiply(
    precision: str, /, c: Pointer, c_stride: Value, a: Pointer, a_stride: Value, a_step: Value,
    b: Pointer, b_step: Value, b_stride: Value, rows: Value, width: Value, depth: Value,
    accumulate: Value, order: Value, errands: Pointer,
) -> None:  # fmt: skip
    whole = _Operands(
        Rows(c, c_stride), Rows(a, a_stride), a_step, Panels(b, b_step, b_stride), depth, accumulate
    )
    with ir.branch(rows == 1) as (then, otherwise):
        with then:
            _one_row(precision, whole, width, order)
        with otherwise:
            _many_rows(precision, whole, rows, width, order, errands)


class _Operands(NamedTuple):
    c: Rows
    a: Rows
    a_step: Value
    b: Panels
    depth: Value
    accumulate: Value  # not 0, to add to C


@contextmanager
def _depth_blocks(
    precision: str, whole: _Operands, panel: Value, order: Value
) -> Iterator[tuple[_Operands, Pointer]]:
    """Loop over the parts of a strip that starts at `panel`: (the part, where the next one starts in B)."""
    c, a, a_step, b, depth, accumulate = whole
    block = depth if precision == "int8" else ir.constant(DEPTH_BLOCK)  # scales follow the last word
    last, is_reversed = (depth - 1) // block * block, order == ALL_BACKWARDS

    def first_word(done: Index) -> Value:
        return select(is_reversed, last - done, done)

    with loop(0, depth, block) as done:
        first = first_word(done)
        part = _Operands(
            c.moved(columns=panel * panel_floats()),
            a.moved(columns=first * a_step),
            a_step,
            b._replace(start=b.start + (panel * b.stride + first * b.step)),
            ir.at_most(depth - first, block),
            accumulate | done,
        )
        next_panel = select(done < last, panel, select(order == FORWARDS, panel + 1, panel - 1))
        next_word = first_word(select(done < last, done + block, 0))
        yield part, b.start + (next_panel * b.stride + next_word * b.step)


def _one_row(precision: str, whole: _Operands, width: Value, order: Value) -> None:
    """With little bookkeeping, which would be a tenth of a small layer's step."""
    span = _panels_at_once(1)
    widest = span * ir.target().panel
    strips = ir.ceil_div(width, widest)
    with loop(0, strips) as turn:
        strip = select(order == FORWARDS, turn, strips - 1 - turn)
        with _depth_blocks(precision, whole, strip * span, order) as (part, _):
            for across in ir.cases(ir.at_most(width - strip * widest, widest), range(1, widest + 1)):
                _tile(precision, part, 1, across, None)


def _many_rows(
    precision: str, whole: _Operands, rows: Value, width: Value, order: Value, table: Pointer
) -> None:
    target = ir.target()
    span = ir.constant(1)
    for height in range(2, target.tile_rows):
        span = select(rows == height, _panels_at_once(height), span)
    wide = width // (span * target.panel)
    strips = wide + ir.ceil_div(width - wide * span * target.panel, target.panel)
    blocks, words = ir.ceil_div(whole.depth, DEPTH_BLOCK), ir.at_most(whole.depth, DEPTH_BLOCK)
    errands = Errands(table, strips * blocks, ir.ceil_div(rows, target.tile_rows), words)
    with loop(0, strips) as turn:
        strip = select(order == FORWARDS, turn, strips - 1 - turn)
        panel = select(strip < wide, strip * span, strip + wide * (span - 1))
        across = select(
            strip < wide, span * target.panel, ir.at_most(width - panel * target.panel, target.panel)
        )
        with _depth_blocks(precision, whole, panel, order) as (part, ahead):
            _strip(precision, part, rows, across, ahead, errands)


def _panel_lines() -> int:
    """The cache lines in a row of a panel."""
    return ir.ceil_div(panel_floats() * ir.target().itemsize, ir.LINE_BYTES)


def _lines_at_once(precision: str) -> int:
    """How many a tile prefetches for each word of its sums. In int8, a second costs more than it gains."""
    return 1 if precision == "int8" else min(2, _panel_lines())


def _has_load_to_spare(precision: str, height: int, width: int) -> bool:
    """Whether a tile gains by prefetching. In int8, any but the tallest is slowed by more than that."""
    target = ir.target()
    return width >= target.panel and height >= (target.tile_rows if precision == "int8" else 3)


def _to_prefetch(precision: str, ahead: Pointer, part: _Operands, tile: Value, rows: Value) -> Rows:
    """Between them, a strip's tiles prefetch the next block of B. Memory is quickest when read in order."""
    is_packed, most, height = (
        ir.constant(part.b.step) == panel_floats(),
        _panel_lines(),
        ir.target().tile_rows,
    )
    fewest = most // _lines_at_once(precision)
    is_tall = is_packed & (rows > (most - 1) * height)
    floats = select(is_tall, panel_floats() // most, panel_floats() // fewest)
    start = ahead + tile * floats % panel_floats() * select(is_packed, part.depth, 1)
    share = Rows(start, select(is_packed, floats, part.b.step))
    # A weight's gradient is a tall panel, as large as the weight. Its other tiles prefetch that.
    is_spare = (ir.constant(part.c.stride) == panel_floats()) & (tile >= fewest)
    later = Rows(part.c.row(2 * height), ir.ceil_div(height * panel_floats(), DEPTH_BLOCK))
    return Rows(*(select(is_spare, *pair) for pair in zip(later, share, strict=True)))


def next_height(left: Value, tallest: int) -> Value:
    """The last two tiles share what is left evenly: 16 rows are 6 + 5 + 5, not 6 + 6 + 4."""
    return select(left > tallest, ir.at_most((left + 1) >> 1, tallest), left)


def _strip(
    precision: str, operands: _Operands, rows: Value, across: Value, ahead: Pointer, errands: Errands
) -> None:
    """All rows of C, over `across` registers."""
    target = ir.target()
    heights = range(2, target.tile_rows + 1)
    shapes = {(height, width) for height in heights for width in range(1, target.panel + 1)}
    shapes |= {(height, _panels_at_once(height) * target.panel) for height in heights}
    done, tile = Variable(0), Variable(0)
    with ir.repeat_while(lambda: done.get() < rows):
        tall = next_height(rows - done.get(), target.tile_rows)
        part = operands._replace(c=operands.c.moved(done.get()), a=operands.a.moved(done.get()))
        wanted = errands.instead_of(_to_prefetch(precision, ahead, part, tile.get(), rows), tile.get())
        for shape in ir.cases(tall * 32 + across, sorted(height * 32 + width for height, width in shapes)):
            _tile(precision, part, *divmod(shape, 32), wanted)
        done.add(tall)
        tile.add(1)


def _tile(precision: str, operands: _Operands, height: int, width: int, ahead: Rows | None) -> None:
    c, a, a_step, b, depth, accumulate = operands
    target = ir.target()
    columns = [
        b.start + b.stride * (j // target.panel) + j % target.panel * target.lanes for j in range(width)
    ]
    rows = [a.row(i) for i in range(height)]
    sums = [ir.splat(0)] * (height * width)
    with ir.carrying(sums, depth, a_step, b.step, ahead.stride if ahead else 0) as (in_a, in_b, in_ahead):
        weights = [(column + in_b).load() for column in columns]
        if ahead is not None and _has_load_to_spare(precision, height, width):
            for line in range(_lines_at_once(precision)):
                (ahead.start + in_ahead + line * ir.LINE_BYTES // target.itemsize).prefetch()
        for i, row in enumerate(rows):
            value = row[in_a].broadcast()
            for j in range(width):
                sums[i * width + j] = multiply_add(precision, sums[i * width + j], value, weights[j])
    if precision == "int8":
        extras = [[(column + b.step * (depth + k)).load() for k in (0, 1)] for column in columns]
        scales = [row[depth].broadcast() for row in rows]
        sums = [dequantize(total, scales[n // width], *extras[n % width]) for n, total in enumerate(sums)]
    places = [start + j * target.lanes for start in map(c.row, range(height)) for j in range(width)]
    with ir.branch(accumulate != 0) as (then, otherwise):
        with then:
            for place, total in zip(places, sums, strict=True):
                place.store(place.load() + total)
        with otherwise:
            for place, total in zip(places, sums, strict=True):
                place.store(total)
