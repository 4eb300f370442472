"""The three products that involve a weight matrix, over one thread's share of it."""

from collections.abc import Iterator
from contextlib import contextmanager

from gatework.engine.cpu import ir, packing, rows
from gatework.engine.cpu.frame import Frame
from gatework.engine.cpu.ir import Index, Pointer, Value, loop, select, when
from gatework.engine.cpu.precision import encode, words
from gatework.engine.cpu.rows import Rows, Span
from gatework.engine.cpu.tiles import Panels, multiply, panel_floats


class Weights:
    """W is "ih", "hh" or "hr", with y = x Wᵀ. The thread owns some units of y and some columns of x."""

    def __init__(self, frame: Frame, name: str, precision: str, member: Value) -> None:
        plan, lanes = frame.plan, ir.target().lanes
        self.frame, self.name, self.precision = frame, name, precision
        self.gates = 1 if name == "hr" else plan.gates
        self.units = plan.width if name == "hr" else plan.hidden
        self.inputs = getattr(plan, {"ih": "inputs", "hh": "width", "hr": "hidden"}[name])
        self.own_units, self.own_inputs = frame.share(self.units, member), frame.share(self.inputs, member)
        self.first = self.own_units.first // lanes * self.gates  # the registers of y that are owned
        self.count = ir.ceil_div(self.own_units.size, lanes) * self.gates

    @property
    def _matrix(self) -> packing.Matrix:
        return packing.Matrix(
            getattr(self.frame.job, f"weight_{self.name}"), self.gates, self.units, self.inputs
        )

    @property
    def gradient(self) -> Pointer:
        return getattr(self.frame.job, f"weight_{self.name}_gradient")

    @contextmanager
    def _portions(self, count: Value) -> Iterator[tuple[Value, Value]]:
        """All `count` registers at once or, for weights that are used once, a panel at a time."""
        size = select(self.frame.plan.single_use != 0, ir.target().panel, count)
        with loop(0, count, size) as first:
            yield first, ir.at_most(count - first, size)

    def _encoded(self, x: Rows, count: Value, depth: Value) -> Rows:
        if self.precision == "fp32":
            return x
        scratch = self.frame.buffer("encoded")
        with loop(0, count) as index:
            encode(self.precision, False, scratch.row(index), x.row(index), depth)
        return scratch

    def _panels(self, use: str = "") -> Panels:
        buffer = self.frame.buffer(self.name + use)
        return Panels(buffer.start, panel_floats(), buffer.stride)

    def apply(
        self, y: Rows, x: Rows, count: Value, unpacked: Value, accumulate: Index = 0, turn: Index = 0
    ) -> None:
        """The owned part of y = x Wᵀ for `count` rows, packing W first if it is still `unpacked`."""
        x, panels = self._encoded(x, count, self.inputs), self._panels()
        with self._portions(self.count) as (first, width):
            with when(unpacked):
                self.pack(first, width)
            own = y.moved(columns=(self.first + first) * ir.target().lanes)
            depth = words(self.precision, self.inputs)
            options = {"accumulate": accumulate, "backwards": turn & 1}
            multiply(self.precision, own, x, panels, rows=count, width=width, depth=depth, **options)

    def pack(self, first: Index, count: Value) -> None:
        panels, stage = self._panels(), self.frame.buffer("stage").start
        packing.pack_transposed(
            self.precision, panels.start, panels.stride, *self._matrix, self.first + first, count, stage
        )

    def pull_back(
        self, dx: Rows, dy: Rows, count: Value, unpacked: Value, accumulate: Index = 0, turn: Index = 0
    ) -> None:
        """The owned columns of dx = dy W. Reads all of dy."""
        lanes, depth = ir.target().lanes, packing.register_rows(self.gates, self.units)
        dy, panels = self._encoded(dy, count, depth), self._panels("_backward")
        with self._portions(ir.ceil_div(self.own_inputs.size, lanes)) as (first, width):
            columns = Span(
                self.own_inputs.first + first * lanes,
                ir.at_most(self.own_inputs.size - first * lanes, width * lanes),
            )
            with when(unpacked):
                packing.pack(self.precision, *panels, *self._matrix, *columns)
            own, options = dx.moved(columns=columns.first), {"accumulate": accumulate, "backwards": turn & 1}
            multiply(
                self.precision,
                own,
                dy,
                panels,
                rows=count,
                width=width,
                depth=words(self.precision, depth),
                **options,
            )

    def add_gradient(self, x: Rows, dy: Rows, count: Value, accumulate: Value) -> None:
        """Add xᵀ dy over `count` slots to the thread's total, which is packed like W."""
        lanes, total = ir.target().lanes, self._panels("_gradient")
        with when(self.gradient.given):
            right = packing.packed_like(dy.moved(columns=self.first * lanes))
            if self.precision != "fp32":  # here a word pairs up neighbouring slots
                left, pairs = self.frame.buffer("encoded"), self.frame.buffer("encoded_right")
                packing.pack(
                    self.precision, *packing.packed_like(left), x.start, 1, count, x.stride, 0, self.inputs
                )
                x, right = left, Panels(pairs.start, panel_floats(), pairs.stride)
                packing.pack(
                    self.precision,
                    *right,
                    dy.start,
                    1,
                    count,
                    dy.stride,
                    self.first * lanes,
                    self.count * lanes,
                )
            with loop(0, self.count, ir.target().panel) as first:
                panel, width = first // ir.target().panel, ir.at_most(self.count - first, ir.target().panel)
                part = total.start + select(self.frame.plan.single_use != 0, 0, panel) * total.stride
                multiply(
                    self.precision,
                    Rows(part, total.step),
                    Rows(x.start, 1),
                    right._replace(start=right.start + panel * right.stride),
                    rows=self.inputs,
                    width=width,
                    depth=words(self.precision, count),
                    accumulate=accumulate,
                    a_step=x.stride,
                )
                with when(self.frame.plan.single_use != 0):
                    self._unpack(part, first, width)

    def write_gradient(self, group: Value, member: Value) -> None:
        """Add up the groups' totals, each group taking some panels, and store them in torch's layout."""
        plan, total, panel = self.frame.plan, self._panels("_gradient"), ir.target().panel
        with (
            when(self.gradient.given & (plan.single_use == 0)),
            loop(group * panel, self.count, plan.groups * panel) as first,
        ):
            offset = first // panel * total.stride
            with loop(0, plan.groups) as other, when(other != group):
                theirs = Frame.of_thread(self.frame.handle[0], other, member).buffer(f"{self.name}_gradient")
                rows.add(total.start + offset, theirs.start + offset, self.inputs * total.step)
            self._unpack(total.start + offset, first, ir.at_most(self.count - first, panel))

    def clear_gradient(self) -> None:
        total = self._panels("_gradient")
        rows.clear(total.start, ir.ceil_div(self.count, ir.target().panel) * total.stride)

    def _unpack(self, panel: Pointer, first: Value, count: Value) -> None:
        matrix, stage = self._matrix._replace(start=self.gradient), self.frame.buffer("stage").start
        packing.unpack_transposed(panel, 0, *matrix, self.first + first, count, stage)
