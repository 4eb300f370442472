"""The forward kernel: one direction of one layer, for any cell."""

from gatework.engine.cpu import threads
from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import Index, Pointer, Value, Variable, loop, select, when
from gatework.engine.cpu.kernels import errands, rows
from gatework.engine.cpu.kernels.band import Band, gather_inputs
from gatework.engine.cpu.kernels.frame import load_parameters
from gatework.engine.cpu.kernels.rows import Rows
from gatework.engine.cpu.kernels.worker import Worker
from gatework.engine.cpu.layout import CHECKPOINT_STEPS


@routine
def forward(precision: str, /, table: Pointer, thread: Value) -> None:
    run_forward(ForwardWorker(precision, table, thread))


def run_forward(worker: "ForwardWorker") -> None:
    job, plan = worker.job, worker.plan
    with when(job.prepacked == 0):
        load_parameters(*worker.frame.handle, worker.member)
    with worker.bands() as band:
        worker.load_states(band, "initial", worker.hidden_before(0))
        with loop(0, band.steps, plan.chunk_steps) as begin:
            end = ir.at_most(begin + plan.chunk_steps, band.steps)
            with when(job.below.given):
                threads.wait_for(job.below, end)
            worker.run_chunk(band, begin, end)
            with when(plan.groups * plan.team == 1):  # for the layer above, in a wavefront
                threads.advance(job.scratch, end - begin)
        with loop(0, band.rows) as number:
            hidden = worker.hidden_before(band.length(number))
            with when(band.is_reset(job.steps, band.row(number))):
                worker.clear_states(number, hidden, worker.buffer("memory"))
            worker.store_states(band, number, "final", hidden)


@routine
def pack(precision: str, /, table: Pointer, thread: Value) -> None:
    """Only fills the job's `packed`, for later jobs that are `prepacked`. Its plan must be for streaming."""
    worker = Worker(precision, table, thread)
    load_parameters(*worker.frame.handle, worker.member)
    with worker.each_matrix() as weights:
        weights.pack()


class ForwardWorker(Worker):
    def __init__(self, precision: str, table: Pointer, thread: Value) -> None:
        super().__init__(precision, table, thread)
        # In this call, the recurrent product comes before the input's.
        self.is_swapped = ((self.plan.alternates & self.job.turn) != 0) & self.job.states[0].initial.given

    def hidden_before(self, step: Index) -> Rows:
        # Two buffers in turn, since a team mate may still be reading the older one.
        return self.buffer("hidden").moved(self.plan.band_rows * (step & 1))

    def run_chunk(self, band: Band, begin: Value, end: Value) -> None:
        slots, first_band = band.locate(begin, end), (self.job.prepacked == 0) & (band.index == self.group)
        x = gather_inputs(self.frame, slots)
        with when(self.is_swapped == 0):
            self.ih.apply(self.buffer("input_sums"), x, slots, first_band & (begin == 0), 0, self.job.turn)
        slot = Variable(0)
        with loop(begin, end) as step:
            count = band.running(step)
            self.run_step(band, step, slot.get(), count, first_band)
            slot.add(count)

    def run_step(self, band: Band, step: Value, slot: Value, count: Value, packs: Value) -> None:
        """In a band that `packs`, each matrix is packed where it is first used."""
        job, plan, memory = self.job, self.plan, self.buffer("memory")
        unpacked = packs & (step == 0)
        old, new = self.hidden_before(step), self.hidden_before(step + 1)
        self.apply_resets(slot, count, old, memory)
        with when((plan.recompute != 0) & (step % CHECKPOINT_STEPS == 0)), loop(0, count) as number:
            with self.states(number, old, memory, first=1) as state:
                kept = band.checkpoint(number, step).row(state.number - 1) + state.span.first
                rows.fetch(kept, state.scratch, state.span.size)
        self.meet_within_step()
        sums = self.buffer("hidden_sums").moved(select(plan.split != 0, 0, slot))
        # A state of zeros needs no product. Weights that are kept must be packed even by a single step.
        first = select(job.states[0].initial.given | (plan.shares_packed != 0), 0, 1)
        with when((step < first) & (plan.split != 0)), loop(0, count) as number:
            own = ir.ceil_div(self.units.size, ir.target().lanes) * ir.target().lanes
            rows.clear(sums.row(number) + self.units.first * plan.recurrent_gates, own * plan.recurrent_gates)
        with when((step >= first) & (plan.recurrent_gates != 0)):
            fed = self.dropped_out(old, slot, count)
            tape, turn = errands.of_tape(self.frame, slot, count, 0), step + job.turn
            accumulate = select(self.is_swapped, 0, 1 - plan.split)
            self.recurrent.apply(sums, fed, count, packs & (step == first), accumulate, turn, tape)
            with when(self.is_swapped):
                self.ih.apply(self.buffer("input_sums"), self.buffer("x"), count, packs, 1 - plan.split, turn)
        self.run_phases(slot, count, unpacked, sums.start, old.start, new.start, memory.start, job.tape)
        with when(plan.projected != 0):
            self.team.wait()
            self.hr.apply(new, self.buffer("unprojected"), count, unpacked)
            output, (first, size) = job.output, self.outputs
            with loop(0, count) as number:
                place = self.frame.slot(slot + number)
                rows.put(output.at(place.time, place.row) + first, new.row(number) + first, size)
