"""The three products that involve a weight matrix, over one thread's share of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.ir import Index, Pointer, Value, loop, select, when
from gatework.engine.cpu.kernels import packing, rows
from gatework.engine.cpu.kernels.errands import listed
from gatework.engine.cpu.kernels.frame import Frame
from gatework.engine.cpu.kernels.packing import Matrix
from gatework.engine.cpu.kernels.precision import encode, words
from gatework.engine.cpu.kernels.rows import Rows, Span
from gatework.engine.cpu.kernels.tiles import (
    ALL_BACKWARDS,
    PANELS_BACKWARDS,
    Extent,
    Panels,
    multiply,
    panel_floats,
)
from gatework.engine.cpu.layout import PORTION, Buffer, MatrixPlan


class Weights:
    """W is one of the job's matrices, with y = x Wᵀ. The thread owns some units of y and some columns of x.

    In each product, `count` is the number of rows, and W is packed on the way if it is `unpacked`.
    """

    def __init__(self, frame: Frame, index: Index, precision: str, member: Value) -> None:
        self.frame, self.index, self.precision, self.lanes = frame, index, precision, ir.target().lanes
        self.plan: MatrixPlan = frame.plan.matrices[index]
        self.gates, self.units, self.inputs = self.plan.gates, self.plan.units, self.plan.inputs
        self.own_units, self.own_inputs = (self._share(count, member) for count in (self.units, self.inputs))
        # Which head this stands for, among all and among the thread's own.
        self.head: Index = 0
        self.own_head: Index = 0
        # The registers of y that are owned.
        self.first = self.own_units.first // self.lanes * self.gates
        self.registers = ir.ceil_div(self.own_units.size, self.lanes) * self.gates

    def apply(
        self, y: Rows, x: Rows, count: Value, unpacked: Value, accumulate: Index = 0, turn: Index = 0,
        errands: Pointer | None = None,
    ) -> None:  # fmt: skip
        """The owned part of y = x Wᵀ."""
        is_direct = self._is_direct(count)
        if self.precision == "fp32":
            with when(is_direct):
                ir.call(
                    self.frame.plan.direct_apply,
                    ir.VOID,
                    *y,
                    *x,
                    count,
                    *self._matrix(),
                    self.first,
                    self.registers,
                    accumulate,
                )
        x, panels = self._encoded(x, count, self.inputs), self._packed()
        with self._portions(select(is_direct, 0, self.registers)) as (first, width):
            with when(unpacked):
                self._pack(first, width)
            own = y.moved(columns=(self.first + first) * self.lanes)
            extent = Extent(count, width, words(self.precision, self.inputs))
            order = (turn & 1) * PANELS_BACKWARDS
            table = errands or self._next_portion(first + width)
            multiply(self.precision, own, x, panels, extent, accumulate, order=order, errands=table)

    def pack(self) -> None:
        """Pack the thread's share for `apply`, ahead of any product."""
        self._pack(0, self.registers)

    def pull_back(
        self, dx: Rows, dy: Rows, count: Value, unpacked: Value, accumulate: Index = 0, turn: Index = 0,
        errands: Pointer | None = None,
    ) -> None:  # fmt: skip
        """The owned columns of dx = dy W. Reads all of dy."""
        depth, (start, size) = packing.register_rows(self.gates, self.units), self.own_inputs
        is_direct = self._is_direct(count)
        with loop(0, select(is_direct, count, 0)) as row:
            ir.call(
                self.frame.plan.direct_pull_back,
                ir.VOID,
                dx.row(row),
                dy.row(row),
                *self._matrix(),
                start,
                size,
                accumulate,
            )
        dy, panels = (
            self._encoded(dy, count, depth),
            self._panels(
                self.frame.own, self.plan.backward, ir.ceil_div(size, self.lanes), self.plan.single_use
            ),
        )
        with self._portions(select(is_direct, 0, ir.ceil_div(size, self.lanes))) as (first, width):
            column = start + first * self.lanes
            with when(unpacked):
                columns = ir.at_most(start + size - column, width * self.lanes)
                packing.pack(self.precision, *panels, *self._matrix(), column, columns)
            own, extent = dx.moved(columns=column), Extent(count, width, words(self.precision, depth))
            order = (turn & 1) * ALL_BACKWARDS
            multiply(self.precision, own, dy, panels, extent, accumulate, order=order, errands=errands)

    def add_gradient(self, x: Rows, dy: Rows, count: Value, accumulate: Value) -> None:
        """Add xᵀ dy to the thread's total, which is laid out like the packed W."""
        total, at_once = self._totals(self.frame), self.frame.plan.single_chunk != 0
        with when(self._has_gradient & self._is_direct(count)):
            ir.call(
                self.frame.plan.direct_write_gradient,
                ir.VOID,
                *x,
                *dy,
                count,
                *self._matrix("gradient"),
                self.first,
                self.registers,
            )
        with when(self._has_gradient & (self._is_direct(count) == 0)):
            x, right = self._paired(x, dy, count)
            with self._each_panel() as (panel, first, width):
                part = Rows(total.start + select(at_once, 0, panel) * total.stride, total.step)
                extent = Extent(self.inputs, width, words(self.precision, count))
                columns = right._replace(start=right.start + panel * right.stride)
                multiply(self.precision, part, Rows(x.start, 1), columns, extent, accumulate, a_step=x.stride)
                with when(at_once):
                    self._unpack(part.start, first, width)

    def write_gradient(self, group: Value, member: Value) -> None:
        """Add up the groups' totals, each group taking some panels, and store them in torch's layout."""
        plan, total = self.frame.plan, self._totals(self.frame)
        pending = self._has_gradient & (plan.single_chunk == 0)
        with when(pending), self._each_panel(group, plan.groups) as (panel, first, width):
            offset = panel * total.stride
            with loop(0, plan.groups) as other, when(other != group):
                theirs = self._totals(Frame.of_thread(self.frame.handle[0], other, member)).start
                rows.add(total.start + offset, theirs + offset, self.inputs * total.step)
            self._unpack(total.start + offset, first, width)

    def clear_gradient(self) -> None:
        total = self._totals(self.frame)
        rows.clear(total.start, ir.ceil_div(self.registers, ir.target().panel) * total.stride)

    def _next_portion(self, first: Value) -> Pointer:
        """Errands for the rows of W that are packed after this product."""
        matrix, count = self._matrix(), ir.at_most(self.registers - first, PORTION // self.lanes)

        def start(number: Value) -> Pointer:
            return matrix.rows_of(self.first + first + number)[0].start

        return listed(self.frame, count, start, self.lanes * self.inputs, self.plan.errands)

    def _is_direct(self, count: Value) -> Value:
        return count <= self.plan.direct_rows

    @property
    def _has_gradient(self) -> Value:
        return self.frame.job.matrices[self.index].gradient.given

    @property
    def _stage(self) -> Pointer:
        return self.frame.buffer("stage").start

    def _matrix(self, field: str = "value") -> Matrix:
        start = getattr(self.frame.job.matrices[self.index], field)
        first = start + self.units * self.inputs * self.head
        return Matrix(first, self.gates, self.units, self.inputs, self.units * self.plan.heads)

    def _share(self, count: Value, member: Value) -> Span:
        return self.frame.share(count, member)

    def _panels(self, base: Pointer, buffer: Buffer, registers: Value, single_use: Value) -> Panels:
        """Each head has panels of its own, unless the weights are used once."""
        each = select(single_use != 0, 0, ir.ceil_div(registers, ir.target().panel))
        return Panels(
            base + (buffer.offset + buffer.stride * each * self.own_head), panel_floats(), buffer.stride
        )

    def _packed(self) -> Panels:
        return self._panels(self.frame.packed, self.plan.packed, self.registers, self.plan.single_use)

    def _pack(self, first: Index, width: Value) -> None:
        panels, source = self._packed(), (*self._matrix(), self.first + first, width, self._stage)
        packing.pack_transposed(self.precision, panels.start, panels.stride, *source)

    def _totals(self, frame: Frame) -> Panels:
        return self._panels(frame.own, self.plan.gradient, self.registers, self.frame.plan.single_chunk)

    @contextmanager
    def _portions(self, registers: Value) -> Iterator[tuple[Value, Value]]:
        """All registers at once or, for weights that are used once, a few at a time."""
        size = select(self.plan.single_use != 0, PORTION // self.lanes, registers)
        with loop(0, registers, size) as first:
            yield first, ir.at_most(registers - first, size)

    @contextmanager
    def _each_panel(self, start: Index = 0, step: Index = 1) -> Iterator[tuple[Value, Value, Value]]:
        """(number, first register, registers) of the owned panels."""
        size = ir.target().panel
        with loop(start, ir.ceil_div(self.registers, size), step) as panel:
            yield panel, panel * size, ir.at_most(self.registers - panel * size, size)

    def _encoded(self, x: Rows, count: Value, depth: Value) -> Rows:
        if self.precision == "fp32":
            return x
        scratch = self.frame.buffer("encoded")
        with loop(0, count) as index:
            encode(self.precision, False, scratch.row(index), x.row(index), depth)
        return scratch

    def _paired(self, x: Rows, dy: Rows, count: Value) -> tuple[Rows, Panels]:
        """Both sides of xᵀ dy as words. The sum runs over rows, so a narrow word joins neighbouring rows."""
        if self.precision == "fp32":
            return x, packing.packed_like(dy.moved(columns=self.first * self.lanes))
        left, buffer = self.frame.buffer("encoded"), self.frame.buffer("encoded_right")
        right = Panels(buffer.start, panel_floats(), buffer.stride)
        owned = self.first * self.lanes, self.registers * self.lanes
        for panels, source, columns in ((packing.packed_like(left), x, (0, self.inputs)), (right, dy, owned)):
            packing.pack(self.precision, *panels, *Matrix(source.start, 1, count, source.stride, 0), *columns)
        return left, right

    def _unpack(self, panel: Pointer, first: Value, width: Value) -> None:
        packing.unpack_transposed(panel, 0, *self._matrix("gradient"), self.first + first, width, self._stage)


class BlockDiagonal(Weights):
    """Weights that may have several heads. Each is a dense matrix over its own columns of x and of y."""

    def __init__(self, frame: Frame, index: Index, precision: str, member: Value) -> None:
        super().__init__(frame, index, precision, member)
        heads, team = self.plan.heads, frame.plan.team
        self._own_heads = select(heads > 1, heads // team, 1)
        self._first_head = select(heads > 1, self._own_heads * member, 0)

    def apply(self, y: Rows, x: Rows, *rest: Any) -> None:
        with self._each_head() as one:
            Weights.apply(one, one._of_y(y), one._of_x(x), *rest)

    def pack(self) -> None:
        with self._each_head() as one:
            Weights.pack(one)

    def pull_back(self, dx: Rows, dy: Rows, *rest: Any) -> None:
        with self._each_head() as one:
            Weights.pull_back(one, one._of_x(dx), one._of_y(dy), *rest)

    def add_gradient(self, x: Rows, dy: Rows, count: Value, accumulate: Value) -> None:
        with self._each_head() as one:
            Weights.add_gradient(one, one._of_x(x), one._of_y(dy), count, accumulate)

    def write_gradient(self, group: Value, member: Value) -> None:
        with self._each_head() as one:
            Weights.write_gradient(one, group, member)

    def clear_gradient(self) -> None:
        with self._each_head() as one:
            Weights.clear_gradient(one)

    def _share(self, count: Value, member: Value) -> Span:
        first, size = self.frame.share(count, member)
        return Span(select(self.plan.heads > 1, 0, first), select(self.plan.heads > 1, count, size))

    @contextmanager
    def _each_head(self) -> Iterator["BlockDiagonal"]:
        with loop(0, self._own_heads) as number:
            one = copy(self)
            one.head, one.own_head = self._first_head + number, number
            yield one

    def _of_x(self, x: Rows) -> Rows:
        return x.moved(columns=self.inputs * self.head)

    def _of_y(self, y: Rows) -> Rows:
        return y.moved(columns=self.units * self.gates * self.head)
