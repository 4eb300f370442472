"""One thread's share of a matrix that may have heads, as a dense matrix for each head that it touches.

A head that does not start on a register has its sums `staged`: they are formed in a buffer where it does,
and moved from there, or the other way. So no zeros are multiplied, and a NaN stays in its head.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import Index, Pointer, Value, loop, select, when
from gatework.engine.cpu.kernels.frame import Frame
from gatework.engine.cpu.kernels.rows import Rows, Span
from gatework.engine.cpu.kernels.weights import Weights
from gatework.engine.cpu.layout import MatrixPlan


class _Share(NamedTuple):
    """A thread's columns, of all heads' together."""

    first_head: Value
    heads: Value  # in which it has some
    first: Value  # counted from the start of `first_head`
    end: Value
    each: Value  # columns in a head
    panels: Value  # for each head

    @classmethod
    def of(cls, frame: Frame, member: Value, heads: Value, each: Value, gates: Index) -> "_Share":
        (first, size), divisor = (
            frame.share(heads * each, member),
            ir.at_least(each, 1),
        )  # a matrix may be absent
        first_head, first = first // divisor, first % divisor
        touched = select(size > 0, ir.ceil_div(first + size, divisor), 0)
        registers = ir.ceil_div(ir.at_most(size, each), ir.target().lanes) * gates
        return cls(first_head, touched, first, first + size, each, ir.ceil_div(registers, ir.target().panel))

    @contextmanager
    def parts(self) -> Iterator[tuple[Value, Span, Value]]:
        """Loop over the heads: (the head, the thread's columns within it, the first of their panels)."""
        with loop(0, self.heads) as number:
            start, end = (
                select(number == 0, self.first, 0),
                ir.at_most(self.end - number * self.each, self.each),
            )
            yield self.first_head + number, Span(start, end - start), number * self.panels


class BlockDiagonal:
    """The products of `Weights`, over whole rows of x and y. The thread owns some columns of each."""

    def __init__(self, frame: Frame, index: Index, precision: str, member: Value) -> None:
        self.frame, self.index = frame, index
        self.plan: MatrixPlan = frame.plan.matrices[index]
        self._part = partial(Weights, frame, index, self.plan, precision)
        self._units = _Share.of(frame, member, self.plan.heads, self.plan.units, self.plan.gates)
        self._inputs = _Share.of(frame, member, self.plan.heads, self.plan.inputs, 1)

    def apply(
        self, y: Rows, x: Rows, count: Value, unpacked: Value, accumulate: Index = 0, turn: Index = 0,
        errands: Pointer | None = None,
    ) -> None:  # fmt: skip
        with self.parts() as part:
            sums = self._writing(y, "head_sums", self._of_y(part), self.plan.gates, count, accumulate)
            with sums as (own, adds):
                part.apply(own, self._of_x(part, x), count, unpacked, adds, turn, errands)

    def pull_back(
        self, dx: Rows, dy: Rows, count: Value, unpacked: Value, accumulate: Index = 0, turn: Index = 0,
        errands: Pointer | None = None,
    ) -> None:  # fmt: skip
        with self._inputs.parts() as (head, inputs, panel):
            units = Span(ir.constant(0), self.plan.units)
            part = self._part(head, units, panel)
            of_head = self._reading(dy, self._of_y(part), count)
            columns = Span(head * self.plan.inputs + inputs.first, inputs.size)
            with self._writing(dx, "head_inputs", columns, 1, count, accumulate) as (own, adds):
                part.pull_back(own, of_head, inputs, count, unpacked, adds, turn, errands)

    def add_gradient(self, x: Rows, dy: Rows, count: Value, accumulate: Value) -> None:
        with when(self.frame.job.matrices[self.index].gradient.given), self.parts() as part:
            own = self._reading(dy, self._of_y(part), count)
            part.add_gradient(self._of_x(part, x), own, count, accumulate)

    @contextmanager
    def parts(self) -> Iterator[Weights]:
        """Loop over the thread's units, a head at a time."""
        with self._units.parts() as (head, units, panel):
            yield self._part(head, units, panel)

    def _of_x(self, part: Weights, x: Rows) -> Rows:
        return x.moved(columns=part.head * self.plan.inputs)

    def _of_y(self, part: Weights) -> Span:
        return Span(part.head * self.plan.units + part.units.first, part.units.size)

    def _place(self, whole: Rows, stage: str, units: Span, gates: Index) -> Rows:
        options = zip(self.frame.buffer(stage), whole.moved(columns=units.first * gates), strict=True)
        return Rows(*(select(self.plan.staged != 0, *pair) for pair in options))

    def _reading(self, dy: Rows, units: Span, count: Value) -> Rows:
        own = self._place(dy, "head_sums", units, self.plan.gates)
        with when(self.plan.staged != 0):
            _move_units(*own, 0, *dy, *units, self.plan.gates, count, 0)
        return own

    @contextmanager
    def _writing(
        self, whole: Rows, stage: str, units: Span, gates: Index, count: Value, accumulate: Index
    ) -> Iterator[tuple[Rows, Value]]:
        """Where a product puts these units, and whether it adds to what is there."""
        own, is_staged = self._place(whole, stage, units, gates), self.plan.staged != 0
        yield own, select(is_staged, 0, accumulate)
        with when(is_staged):
            _move_units(*whole, units.first, *own, 0, units.size, gates, count, accumulate)


@routine
def _move_units(
    to: Pointer, to_stride: Value, to_first: Value, source: Pointer, stride: Value, first: Value, size: Value,
    gates: Value, rows: Value, accumulate: Value,
) -> None:  # fmt: skip
    """Copy or add `size` units, in the order of `packing`. A copy clears the rest of its last register.

    Up to a register is read, and not used, on either side of the source's.
    """
    lanes = ir.target().lanes
    with loop(to_first & -lanes, to_first + size, lanes) as at:
        # A register of `to` takes the end of one of the source's, and the start of the next.
        unit = at - to_first + first
        shift = unit & (lanes - 1)
        low = ir.at_least(unit - shift, 0) * gates + shift
        high = (ir.at_most(unit + lanes, first + size - 1) & -lanes) * gates - (lanes - shift)
        is_low, is_earlier = ir.first_lanes(lanes - shift), ir.first_lanes(to_first - at)
        is_moved = ir.first_lanes(to_first + size - at) ^ is_earlier
        is_kept = ir.first_lanes(select(accumulate != 0, lanes, to_first - at))
        with loop(0, gates * lanes, lanes) as gate, loop(0, rows) as row:
            start, place = source + (row * stride + gate), to + (row * to_stride + at * gates + gate)
            moved = select(is_low, (start + low).load(), (start + high).load())
            place.store(select(is_moved, moved, 0.0) + select(is_kept, place.load(), 0.0))
