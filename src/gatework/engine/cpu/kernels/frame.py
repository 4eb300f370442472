"""One thread's view of a job: its share of the units, its scratch, and the users' tensors."""

from collections.abc import Iterator
from contextlib import contextmanager

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import I64, Index, Pointer, Value, Variable, loop
from gatework.engine.cpu.codegen.structs import StructView
from gatework.engine.cpu.kernels.rows import Rows, Span
from gatework.engine.cpu.layout import (
    BUFFERS,
    SYNC_WORDS,
    TEAM_BUFFERS,
    THREAD_BUFFERS,
    Job,
    Plan,
    Slot,
)


class Frame:
    """Routines pass it on as `handle`."""

    def __init__(self, job: Pointer, team: Pointer, own: Pointer, packed: Pointer) -> None:
        self.handle, self.own, self.packed = (job, team, own, packed), own, packed
        self.job = StructView(Job, job)
        self.plan = StructView(Plan, self.job.plan)

    @classmethod
    def of_thread(cls, table: Pointer, group: Value, member: Value) -> "Frame":
        job = StructView(Job, table)
        plan = StructView(Plan, job.plan)
        group_floats = plan.team_floats + plan.team * plan.thread_floats
        team = job.scratch + ((plan.groups + 1) * SYNC_WORDS + group * group_floats)
        packed = (
            job.packed
            + (ir.select(plan.shares_packed != 0, 0, group) * plan.team + member) * plan.packed_floats
        )
        return cls(table, team, team + (plan.team_floats + member * plan.thread_floats), packed)

    def buffer(self, name: str) -> Rows:
        _, team, own, packed = self.handle
        base = team if name in TEAM_BUFFERS else own if name in THREAD_BUFFERS else packed
        entry = self.plan.buffers[BUFFERS.index(name)]
        return Rows(base + entry.offset, entry.stride)

    def of_product(self, buffer: str, number: Index) -> Rows:
        """One further product's part of each row of `buffer`."""
        return self.buffer(buffer).moved(
            columns=ir.ceil_div(self.plan.hidden, ir.target().lanes) * ir.target().lanes * number
        )

    def slot(self, index: Index) -> StructView:
        return StructView(Slot, self.buffer("slots").start.to(I64) + index * len(Slot._fields))

    def share(self, count: Value, member: Value) -> Span:
        """A team member's part of `count` columns. It may be empty."""
        lanes, blocks = ir.target().lanes, ir.ceil_div(count, ir.target().lanes)
        first, last = (blocks * number // self.plan.team * lanes for number in (member, member + 1))
        return Span(first, ir.at_least(ir.at_most(last, count) - first, 0))

    @contextmanager
    def parameter_registers(
        self, field: str, buffer: str, units: Span
    ) -> Iterator[tuple[Pointer, Pointer, Value]]:
        """Loop over the parameters of `units`: (place in their `field`, place in `buffer`, floats left)."""
        plan, scratch, column = self.plan, self.buffer(buffer), Variable(0)
        with loop(0, plan.parameters.length) as index:
            tensor = getattr(self.job.parameters[index], field)
            with loop(0, plan.parameters[index].blocks) as block:
                with (
                    ir.when(tensor.given),
                    loop(units.first, units.first + units.size, ir.target().lanes) as at,
                ):
                    place = scratch.row(at // ir.target().lanes) + column.get()
                    yield tensor + (block * plan.hidden + at), place, plan.hidden - at
                column.add(ir.target().lanes)


@routine
def load_parameters(job: Pointer, team: Pointer, own: Pointer, packed: Pointer, member: Value) -> None:
    frame = Frame(job, team, own, packed)
    (first, size), needs_all = frame.share(frame.plan.hidden, member), frame.plan.mixes_units != 0
    units = Span(ir.select(needs_all, 0, first), ir.select(needs_all, frame.plan.hidden, size))
    with frame.parameter_registers("value", "parameters", units) as (tensor, place, left):
        place.store(tensor.load(left))
