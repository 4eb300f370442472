"""What the forward and backward kernels have in common: one thread's part in a job."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.ir import Index, Pointer, Value, loop, select, when
from gatework.engine.cpu.codegen.structs import StructView
from gatework.engine.cpu.kernels import rows
from gatework.engine.cpu.kernels.band import Band
from gatework.engine.cpu.kernels.block_diagonal import BlockDiagonal
from gatework.engine.cpu.kernels.frame import Frame
from gatework.engine.cpu.kernels.rows import Rows, Span
from gatework.engine.cpu.kernels.shared_weights import SharedWeights
from gatework.engine.cpu.kernels.weights import Weights
from gatework.engine.cpu.layout import FIRST_PRODUCT, FROM_RESET, HH, HR, IH, SYNC_WORDS, Job, Plan
from gatework.engine.cpu.threads import Barrier


class OwnedState(NamedTuple):
    """The part of one state of one row that a thread owns."""

    number: Value
    scratch: Pointer
    span: Span
    width: Value

    def within(self, tensor: Pointer, row: Value) -> Pointer:
        return tensor + (row * self.width + self.span.first)


class Worker:
    def __init__(self, precision: str, table: Pointer, thread: Value) -> None:
        team = StructView(Plan, StructView(Job, table).plan).team
        self.group, self.member = thread // team, thread % team
        self.frame = Frame.of_thread(table, self.group, self.member)
        self.job, self.plan, self.buffer = self.frame.job, self.frame.plan, self.frame.buffer
        self.precision = precision
        self.ih, self.hh, self.hr = map(self.shared, (IH, HH, HR))
        self.recurrent = self.matrix(HH)  # for the steps, where a call would show
        # The thread's part of H, and of the hidden state.
        self.units = self.frame.share(self.plan.hidden, self.member)
        self.outputs = self.frame.share(self.plan.width, self.member)
        self.cell_forward: Pointer | str = self.plan.cell_forward  # exported code calls it by name
        self.team = Barrier(self.job.scratch + (self.group + 1) * SYNC_WORDS, team)

    def matrix(self, index: Index) -> BlockDiagonal:
        return BlockDiagonal(self.frame, index, self.precision, self.member)

    def shared(self, index: Index) -> SharedWeights:
        return SharedWeights(self.frame, index, self.precision, self.member)

    @contextmanager
    def each_matrix(self) -> Iterator[Weights]:
        """Loop over the thread's part of each head of each matrix."""
        with loop(0, self.plan.matrices.length) as index, self.matrix(index).parts() as part:
            yield part

    @contextmanager
    def products(self, phase: Value | None = None) -> Iterator[tuple[SharedWeights, Callable[[str], Rows]]]:
        """Loop over the further products, or those of one phase: (the matrix, its part of a buffer)."""
        with loop(FIRST_PRODUCT, self.plan.matrices.length) as index:
            with nullcontext() if phase is None else when(self.plan.matrices[index].phase == phase):
                yield self.shared(index), partial(self.frame.of_product, number=index - FIRST_PRODUCT)

    def meet_within_step(self, needed: Value | None = None) -> None:
        """Wait for the team's units, if a product reads them."""
        shared = self.plan.independent == 0
        self.team.wait(shared if needed is None else needed & shared)

    def run_phases(self, slot: Value, count: Value, unpacked: Value, *operands: Pointer) -> None:
        """A step forwards, after its recurrent product: the cell's code and further products in turn."""
        with loop(0, self.plan.phases + 1) as phase:
            self.run_cell(self.cell_forward, phase, slot, count, *operands)
            with when(phase < self.plan.phases):
                self.meet_within_step()
                with self.products(phase) as (weights, part):
                    weights.apply(part("products"), part("operands"), count, unpacked)

    @contextmanager
    def bands(self) -> Iterator[Band]:
        with loop(self.group, self.plan.bands, self.plan.groups) as index:
            yield Band(self.frame, index)
            self.team.wait(index + self.plan.groups < self.plan.bands)

    @contextmanager
    def states(self, number: Value, hidden: Rows, memory: Rows, first: int = 0) -> Iterator[OwnedState]:
        """Loop over the states of the band's row `number`."""
        with loop(first, self.plan.states) as index:
            span = Span(*(select(index == 0, *pair) for pair in zip(self.outputs, self.units, strict=True)))
            start = select(
                index == 0, hidden.row(number), memory.row(number * (self.plan.states - 1) + index - 1)
            )
            yield OwnedState(
                index, start + span.first, span, select(index == 0, self.plan.width, self.plan.hidden)
            )

    def load_states(self, band: Band, field: str, hidden: Rows) -> None:
        with loop(0, band.rows) as number, self.states(number, hidden, self.buffer("memory")) as state:
            tensor = getattr(self.job.states[state.number], field)
            rows.fetch_or_clear(
                state.scratch, state.within(tensor, band.row(number)), state.span.size, tensor.given
            )

    def store_states(self, band: Band, number: Value, field: str, hidden: Rows) -> None:
        with self.states(number, hidden, self.buffer("memory")) as state:
            tensor = getattr(self.job.states[state.number], field)
            with when(tensor.given):
                rows.put(state.within(tensor, band.row(number)), state.scratch, state.span.size)

    def clear_states(self, number: Value, hidden: Rows, memory: Rows, first: int = 0) -> None:
        with self.states(number, hidden, memory, first) as state:
            rows.clear(state.scratch, state.span.size)

    def apply_resets(self, slot: Value, count: Value, hidden: Rows, memory: Rows, first: int = 0) -> None:
        with when(self.job.resets.given), loop(0, count) as number:
            with when(self.frame.slot(slot + number).before == FROM_RESET):
                self.clear_states(number, hidden, memory, first)

    def dropped_out(self, hidden: Rows, slot: Index, count: Value) -> Rows:
        """The hidden state as the recurrent weights see it."""
        scratch, keep, width = self.buffer("dropped"), self.job.keep, self.plan.width
        with when(keep.given), loop(0, count) as number:
            rows.scale(
                scratch.row(number),
                hidden.row(number),
                keep + self.frame.slot(slot + number).row * width,
                width,
            )
        return Rows(select(keep.given, scratch.start, hidden.start), hidden.stride)

    def run_cell(
        self, function: Pointer | str, phase: Value, slot: Value, count: Value, *operands: Pointer
    ) -> None:
        """Call the cell's pointwise code. If it mixes units, the team divides the rows instead."""
        plan, whole_rows = self.plan, self.plan.mixes_units != 0
        part = [
            ir.Variable(bound) for bound in (0, count, self.units.first, self.units.first + self.units.size)
        ]
        with when(whole_rows & (plan.team > 1)):
            bounds = (
                count * self.member // plan.team,
                count * (self.member + 1) // plan.team,
                0,
                plan.hidden,
            )
            for variable, bound in zip(part, bounds, strict=True):
                variable.set(bound)
        self.team.wait(whole_rows)
        ir.call(
            function,
            ir.VOID,
            *self.frame.handle,
            phase,
            slot,
            *(variable.get() for variable in part),
            *operands,
        )
        self.team.wait(whole_rows)
