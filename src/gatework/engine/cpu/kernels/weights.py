"""The three products that involve a dense weight matrix."""

from collections.abc import Iterator
from contextlib import contextmanager

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.ir import Index, Pointer, Value, loop, select, when
from gatework.engine.cpu.kernels import packing, rows
from gatework.engine.cpu.kernels.direct import MOST_ROWS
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
    """W is some `units` of one `head` of a job's matrix, with y = x Wᵀ. Its packed forms start at `panel`.

    In each product, `count` is the number of rows, and W is packed on the way if it is `unpacked`.
    """

    def __init__(
        self, frame: Frame, index: Index, plan: MatrixPlan, precision: str, head: Value, units: Span,
        panel: Value,
    ) -> None:  # fmt: skip
        self.frame, self.index, self.plan, self.precision = frame, index, plan, precision
        self.head, self.units, self.panel, self.lanes = head, units, panel, ir.target().lanes
        self.gates, self.inputs = self.plan.gates, self.plan.inputs
        self.registers = ir.ceil_div(units.size, self.lanes) * self.gates  # of y

    def apply(
        self, y: Rows, x: Rows, count: Value, unpacked: Value, accumulate: Index = 0, turn: Index = 0,
        errands: Pointer | None = None,
    ) -> None:  # fmt: skip
        """y = x Wᵀ."""
        is_direct = self._is_direct(count) | (self.plan.thin != 0)
        if self.precision == "fp32":
            with when(is_direct), loop(0, count, MOST_ROWS) as top:
                operands = *y.moved(top), *x.moved(top), ir.at_most(count - top, MOST_ROWS), *self._matrix()
                backwards = self.frame.plan.alternates & turn
                ir.call(self.frame.plan.direct_apply, ir.VOID, *operands, accumulate, backwards)
        x, panels = self._encoded(x, count, self.inputs), self._packed()
        with self._portions(select(is_direct, 0, self.registers)) as (first, width):
            with when(unpacked):
                self._pack(first, width)
            own = y.moved(columns=first * self.lanes)
            extent = Extent(count, width, words(self.precision, self.inputs))
            order = (turn & 1) * PANELS_BACKWARDS
            table = errands or self._next_portion(first + width)
            multiply(self.precision, own, x, panels, extent, accumulate, order=order, errands=table)

    def pack(self) -> None:
        """Pack W for `apply`, ahead of any product."""
        self._pack(0, self.registers)

    def pull_back(
        self, dx: Rows, dy: Rows, columns: Span, count: Value, unpacked: Value, accumulate: Index = 0,
        turn: Index = 0, errands: Pointer | None = None,
    ) -> None:  # fmt: skip
        """dx = dy W, for some `columns` of W."""
        depth, (start, size) = packing.register_rows(self.gates, self.units.size), columns
        is_direct, direct = self._is_direct(count), self.frame.plan.direct_pull_back
        with loop(0, select(is_direct, count, 0)) as row:
            ir.call(direct, ir.VOID, dx.row(row), dy.row(row), *self._matrix(), *columns, accumulate)
        dy = self._encoded(dy, count, depth)
        panels = self._panels(self.frame.own, self.plan.backward, self.plan.single_use)
        with self._portions(select(is_direct, 0, ir.ceil_div(size, self.lanes))) as (first, width):
            column = first * self.lanes
            with when(unpacked):
                portion = start + column, ir.at_most(size - column, width * self.lanes)
                packing.pack(self.precision, *panels, *self._matrix(), *portion)
            own, extent = dx.moved(columns=column), Extent(count, width, words(self.precision, depth))
            order = (turn & 1) * ALL_BACKWARDS
            multiply(self.precision, own, dy, panels, extent, accumulate, order=order, errands=errands)

    def add_gradient(self, x: Rows, dy: Rows, count: Value, accumulate: Value) -> None:
        """Add xᵀ dy to the thread's total, which is laid out like the packed W unless that is thin."""
        total, at_once = self._totals(self.frame), self.frame.plan.single_chunk != 0
        with when(self._is_direct(count)):
            ir.call(self.frame.plan.direct_write_gradient, ir.VOID, *x, *dy, count, *self._matrix("gradient"))
        with when(self._is_direct(count) == 0):
            x, right = self._paired(x, dy, count)
            with self._each_panel() as (panel, first, width):
                part = Rows(total.start + select(at_once, 0, panel) * total.stride, total.step)
                columns = right._replace(start=right.start + panel * right.stride)
                with when(self.plan.thin == 0):
                    extent = Extent(self.inputs, width, words(self.precision, count))
                    multiply(self.precision, part, Rows(x.start, 1), columns, extent, accumulate, x.stride)
                with self._thin_registers(part.start, width) as (number, own):
                    left = Rows(columns.start + number * self.lanes, 1)
                    extent = Extent(self.units.size, ir.ceil_div(self.inputs, self.lanes), count)
                    multiply(self.precision, own, left, packing.packed_like(x), extent, accumulate, dy.stride)
                with when(at_once):
                    self._unpack(part.start, first, width)

    def write_gradient(self, group: Value, member: Value) -> None:
        """Add up the groups' totals, each group taking some panels, and store them in torch's layout."""
        plan, total = self.frame.plan, self._totals(self.frame)
        pending = self.frame.job.matrices[self.index].gradient.given & (plan.single_chunk == 0)
        with when(pending), self._each_panel(group, plan.groups) as (panel, first, width):
            offset = panel * total.stride
            with loop(0, plan.groups) as other, when(other != group):
                theirs = self._totals(Frame.of_thread(self.frame.handle[0], other, member)).start
                rows.add(total.start + offset, theirs + offset, total.stride)
            self._unpack(total.start + offset, first, width)

    def clear_gradient(self) -> None:
        total = self._totals(self.frame)
        rows.clear(total.start, ir.ceil_div(self.registers, ir.target().panel) * total.stride)

    def _next_portion(self, first: Value) -> Pointer:
        """Errands for the rows of W that are packed after this product."""
        matrix, count = self._matrix(), ir.at_most(self.registers - first, PORTION // self.lanes)

        def start(number: Value) -> Pointer:
            return matrix.rows_of(first + number)[0].start

        return listed(self.frame, count, start, self.lanes * self.inputs, self.plan.errands)

    def _is_direct(self, count: Value) -> Value:
        return count <= self.plan.direct_rows

    @property
    def _stage(self) -> Pointer:
        return self.frame.buffer("stage").start

    def _matrix(self, field: str = "value") -> Matrix:
        start = getattr(self.frame.job.matrices[self.index], field)
        first = start + (self.plan.units * self.head + self.units.first) * self.inputs
        return Matrix(first, self.gates, self.units.size, self.inputs, self.plan.units * self.plan.heads)

    def _panels(self, base: Pointer, buffer: Buffer, single_use: Value) -> Panels:
        """Each head has panels of its own, unless the weights are used once."""
        first = select(single_use != 0, 0, self.panel)
        return Panels(base + (buffer.offset + buffer.stride * first), panel_floats(), buffer.stride)

    def _packed(self) -> Panels:
        return self._panels(self.frame.packed, self.plan.packed, self.plan.single_use)

    def _pack(self, first: Index, width: Value) -> None:
        panels, source = self._packed(), (*self._matrix(), first, width, self._stage)
        packing.pack_transposed(self.precision, panels.start, panels.stride, *source)

    def _totals(self, frame: Frame) -> Panels:
        return self._panels(frame.own, self.plan.gradient, self.frame.plan.single_chunk)

    @contextmanager
    def _portions(self, registers: Value) -> Iterator[tuple[Value, Value]]:
        """All registers at once or, for weights that are used once, a few at a time."""
        size = select(self.plan.single_use != 0, PORTION // self.lanes, registers)
        with loop(0, registers, size) as first:
            yield first, ir.at_most(registers - first, size)

    @contextmanager
    def _each_panel(self, start: Index = 0, step: Index = 1) -> Iterator[tuple[Value, Value, Value]]:
        """(number, first register, registers) of the panels."""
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
            return x, packing.packed_like(dy)
        left, buffer = self.frame.buffer("encoded"), self.frame.buffer("encoded_right")
        right = Panels(buffer.start, panel_floats(), buffer.stride)
        sides = (packing.packed_like(left), x, self.inputs), (right, dy, self.registers * self.lanes)
        for panels, source, size in sides:
            packing.pack(self.precision, *panels, *Matrix(source.start, 1, count, source.stride, 0), 0, size)
        return left, right

    @contextmanager
    def _thin_registers(self, panel: Pointer, width: Value) -> Iterator[tuple[Value, Rows]]:
        """If W is thin, loop over a panel of its gradient: (a register, the rows of that gate's units)."""
        stride = ir.ceil_div(self.inputs, self.lanes) * self.lanes
        with loop(0, select(self.plan.thin != 0, width, 0)) as number:
            yield number, Rows(panel, stride).moved(number * self.lanes)

    def _unpack(self, panel: Pointer, first: Value, width: Value) -> None:
        gradient = self._matrix("gradient")
        with when(self.plan.thin == 0):
            packing.unpack_transposed(panel, 0, *gradient, first, width, self._stage)
        with self._thin_registers(panel, width) as (number, own), loop(0, self.units.size) as unit:
            rows.put(gradient.rows_of(first + number)[0].row(unit), own.row(unit), self.inputs)
