"""One thread's view of a job: its share of the units, its scratch, and the users' tensors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import Index, Pointer, Value, Variable, loop
from gatework.engine.cpu.kernels.rows import Rows, Span, registers
from gatework.engine.cpu.layout import (
    BUFFERS,
    SYNC_WORDS,
    TEAM_BUFFERS,
    THREAD_BUFFERS,
    Fields,
    Job,
    Plan,
    Slot,
)


class Sequence(NamedTuple):
    """A user's tensor of (time, row, feature)."""

    start: Pointer
    time_stride: Value
    row_stride: Value

    def at(self, time: Value, row: Value) -> Pointer:
        return self.start + (time * self.time_stride + row * self.row_stride)


class Frame:
    """Routines pass it on as `handle`."""

    def __init__(self, job: Pointer, team: Pointer, own: Pointer, packed: Pointer) -> None:
        self.handle = job, team, own, packed
        self.job = Fields(Job, job)
        self.plan = Fields(Plan, self.job.plan)

    @classmethod
    def of_thread(cls, table: Pointer, group: Value, member: Value) -> "Frame":
        job = Fields(Job, table)
        plan = Fields(Plan, job.plan)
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
        entry = self.plan.rest + 2 * BUFFERS.index(name)
        return Rows(base + entry[0], entry[1])

    def slot(self, index: Index) -> Fields:
        return Fields(Slot, self.buffer("slots").start + index * (2 * len(Slot._fields)))

    def sequence(self, name: str, laid_out_like: str = "") -> Sequence:
        strides = (getattr(self.job, f"{laid_out_like or name}_{axis}") for axis in ("time", "row"))
        return Sequence(getattr(self.job, name), *strides)

    def listed(self, name: str) -> Pointer:
        """One of the lists that follow the job's fixed fields."""
        plan, start = self.plan, self.job.rest
        lengths = {"initial": "states", "final": "states", "parameters": "parameters", "records": "records"}
        for entry, length in (*lengths.items(), ("initial_gradients", "states")):
            if entry == name:
                return start
            start = start + getattr(plan, length) * (3 if entry == "records" else 1)
        return start  # the parameters' gradients

    def record(self, index: int) -> Sequence:
        entry = self.listed("records") + 3 * index
        return Sequence(entry.pointer_at(0), entry[1], entry[2])

    def share(self, count: Value, member: Value) -> Span:
        """A team member's part of `count` columns. It may be empty."""
        lanes, blocks = ir.target().lanes, ir.ceil_div(count, ir.target().lanes)
        first, last = (blocks * number // self.plan.team * lanes for number in (member, member + 1))
        return Span(first, ir.at_least(ir.at_most(last, count) - first, 0))

    @contextmanager
    def parameter_registers(self, tensors: str, buffer: str) -> Iterator[tuple[Pointer, Pointer, Value]]:
        """Loop over the per-unit parameters: (place in the tensor, place in `buffer`, floats left)."""
        plan, scratch, column = self.plan, self.buffer(buffer), Variable(0)
        with loop(0, plan.parameters) as index:
            tensor = self.listed(tensors).pointer_at(index)
            with loop(0, plan.block_counts.to(ir.I64)[index]) as block:
                with ir.when(tensor.given), registers(plan.hidden) as at:
                    place = scratch.row(at // ir.target().lanes) + column.get()
                    yield tensor + (block * plan.hidden + at), place, plan.hidden - at
                column.add(ir.target().lanes)


@routine
def load_parameters(job: Pointer, team: Pointer, own: Pointer, packed: Pointer) -> None:
    with Frame(job, team, own, packed).parameter_registers("parameters", "parameters") as (
        tensor,
        place,
        left,
    ):
        place.store(tensor.load(left))
