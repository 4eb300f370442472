"""Memory that the work after a product will need, which that product's tiles prefetch.

A long batch's tape and a large layer's weights are far from the cache. The cell's pass and the packing are
too short to fetch them, and a product is not.
"""

from collections.abc import Callable
from typing import NamedTuple

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.ir import Index, Pointer, Value, Variable, loop, select, when
from gatework.engine.cpu.codegen.structs import StructView
from gatework.engine.cpu.kernels.frame import Frame
from gatework.engine.cpu.kernels.rows import Rows


class _Table(NamedTuple):
    """The address of each piece follows."""

    pieces: int
    floats: int  # in each


def table_words(pieces: int) -> int:
    return len(_Table._fields) + pieces


def listed(
    frame: Frame, count: Value, start: Callable[[Value], Pointer], floats: Index, each: Value
) -> Pointer:
    """A table of `count` ranges of `floats`, in `each` pieces apiece. Null if `each` is 0."""
    table = StructView(_Table, frame.buffer("errands").start)
    with when(each != 0):
        size = ir.ceil_div(floats, each)
        table.store(pieces=count * each, floats=size)
        with loop(0, count) as number:
            first = start(number)
            with loop(0, each) as piece:
                table.end[number * each + piece] = Value((first + piece * size).raw)
    return select(each != 0, table.table, ir.null())


def of_tape(frame: Frame, slot: Value, count: Value, onward: int) -> Pointer:
    """A table of these slots' tape, `onward` steps on."""
    tape = Rows(frame.job.tape, frame.plan.tape_stride).moved(onward)
    return listed(
        frame, count, lambda n: tape.row(frame.slot(slot + n).tape), tape.stride, frame.plan.errands
    )


class Errands:
    """Deals a table's pieces out to the last tiles of each of a product's `strips`. The table may be null."""

    def __init__(self, table: Pointer, strips: Value, tiles: Value, words: Value) -> None:
        """A strip has so many `tiles`, and a tile's sums have so many `words`."""
        self._table = StructView(_Table, table)
        self._left, self._first_tile, self._stride = Variable(0), Variable(0), Variable(0)
        with when(table.given):
            self._left.set(self._table.pieces)
            self._first_tile.set(tiles - ir.ceil_div(self._table.pieces, strips))
            self._stride.set(ir.ceil_div(self._table.floats, words))

    def instead_of(self, usual: Rows, tile: Value) -> Rows:
        """What a tile prefetches: a row for each word."""
        start, stride = Variable(Value(usual.start.raw)), Variable(usual.stride)
        with when((self._left.get() > 0) & (tile >= self._first_tile.get())):
            start.set(Value(self._table.end.pointer_at(self._table.pieces - self._left.get()).raw))
            stride.set(self._stride.get())
            self._left.add(-1)
        return Rows(Pointer(start.get().raw), stride.get())
