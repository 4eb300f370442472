"""Moving rows between users' tensors, which end exactly, and scratch, which is padded to registers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import Index, Pointer, Value, loop


class Rows(NamedTuple):
    """A matrix in memory."""

    start: Pointer
    stride: Index  # elements from one row to the next

    def row(self, index: Index) -> Pointer:
        return self.start + self.stride * index

    def moved(self, rows: Index = 0, columns: Index = 0) -> "Rows":
        return Rows(self.row(rows) + columns, self.stride)


class Span(NamedTuple):
    """A run of columns. Those that a thread owns start on a register."""

    first: Value
    size: Value


@contextmanager
def registers(count: Index) -> Iterator[Value]:
    """Loop over the offsets of the registers that cover `count` floats."""
    with loop(0, count, ir.target().lanes) as offset:
        yield offset


@routine
def fetch(scratch: Pointer, source: Pointer, count: Value) -> None:
    """Copy `count` floats, and pad the last register with zeros."""
    with registers(count) as at:
        (scratch + at).store((source + at).load(count - at))


@routine
def put(destination: Pointer, scratch: Pointer, count: Value) -> None:
    """Copy exactly `count` floats."""
    with registers(count) as at:
        (destination + at).store((scratch + at).load(), count - at)


@routine
def clear(scratch: Pointer, count: Value) -> None:
    with registers(count) as at:
        (scratch + at).store(ir.splat(0))


@routine
def add(scratch: Pointer, source: Pointer, count: Value) -> None:
    with registers(count) as at:
        (scratch + at).store((scratch + at).load() + (source + at).load(count - at))


@routine
def scale(scratch: Pointer, source: Pointer, factors: Pointer, count: Value) -> None:
    """`scratch = source * factors`, where `source` is scratch too."""
    with registers(count) as at:
        (scratch + at).store((source + at).load() * (factors + at).load(count - at))


def fetch_or_clear(scratch: Pointer, source: Pointer, count: Value, present: Value) -> None:
    with ir.branch(present) as (then, otherwise):
        with then:
            fetch(scratch, source, count)
        with otherwise:
            clear(scratch, count)
