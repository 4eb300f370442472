"""The backward kernel: one direction of one layer, for any cell.

It works through chunks of time, last first, so that only one chunk's gate gradients ever exist.
"""

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import Pointer, Value, Variable, loop, select, when
from gatework.engine.cpu.kernels import errands, rows
from gatework.engine.cpu.kernels.band import Band, gather_inputs
from gatework.engine.cpu.kernels.frame import Frame, load_parameters
from gatework.engine.cpu.kernels.rows import Rows, Span
from gatework.engine.cpu.kernels.worker import Worker
from gatework.engine.cpu.layout import CHECKPOINT_STEPS, FROM_INITIAL
from gatework.engine.cpu.threads import Barrier


@routine
def backward(precision: str, /, table: Pointer, thread: Value) -> None:
    worker = _Backward(precision, table, thread)
    job, plan = worker.job, worker.plan
    hidden, everyone = worker.buffer("hidden"), Barrier(job.scratch, plan.groups * plan.team)
    load_parameters(*worker.frame.handle, worker.member)
    rows.clear(worker.buffer("parameter_gradients").start, worker.parameter_floats)
    with worker.bands() as band:
        worker.load_states(band, "final", hidden)
        with loop(0, band.rows) as number, when(band.is_reset(job.steps, band.row(number))):
            worker.clear_states(number, hidden, worker.buffer("memory"))
        chunks = ir.ceil_div(band.steps, plan.chunk_steps)
        with loop(0, chunks) as turn:
            begin = (chunks - 1 - turn) * plan.chunk_steps
            worker.run_chunk(band, begin, ir.at_most(begin + plan.chunk_steps, band.steps))
        with loop(0, band.rows) as number:
            worker.store_states(band, number, "initial_gradient", hidden)
    # If all of this group's rows are empty, it has no totals yet.
    with when(worker.started.get() == 0), worker.each_matrix() as weights:
        weights.clear_gradient()
    everyone.wait()
    with worker.each_matrix() as weights:
        weights.write_gradient(worker.group, worker.member)
    with when(thread == 0):
        worker.write_parameter_gradients()


class _Backward(Worker):
    def __init__(self, precision: str, table: Pointer, thread: Value) -> None:
        super().__init__(precision, table, thread)
        self.started = Variable(0)  # after the first chunk, weights are packed and totals exist
        self.parameter_floats = (
            ir.ceil_div(self.plan.hidden, ir.target().lanes) * self.buffer("parameters").stride
        )

    def run_chunk(self, band: Band, begin: Value, end: Value) -> None:
        plan, started = self.plan, self.started.get()
        slots = band.locate(begin, end)
        previous, x = self.gather_previous(slots), gather_inputs(self.frame, slots)
        self.team.wait()
        fed = self.dropped_out(previous, 0, slots)
        input_sums, hidden_sums = self.buffer("input_sums"), self.buffer("hidden_sums")
        with when(plan.recompute != 0):
            # Every hidden state is known from the output, so these products need not wait for a step.
            self.ih.apply(input_sums, x, slots, started == 0)
            with when(plan.recurrent_gates != 0):
                self.hh.apply(hidden_sums, fed, slots, started == 0, 1 - plan.split)
            self.replay(band, begin, end)
        in_chunk = self.buffer("chunk_parameter_gradients").start
        rows.clear(in_chunk, self.parameter_floats)
        slot = Variable(slots)
        with loop(0, end - begin) as turn:
            step = end - 1 - turn
            count = band.running(step)
            slot.add(0 - count)
            self.run_step(step, slot.get(), count, (started | turn) == 0)
        rows.add(self.buffer("parameter_gradients").start, in_chunk, self.parameter_floats)

        self.ih.add_gradient(x, input_sums, slots, started)
        self.hh.add_gradient(fed, hidden_sums, slots, started)
        self.hr.add_gradient(self.buffer("unprojected"), self.buffer("projected_gradient"), slots, started)
        with self.products() as (weights, part):
            weights.add_gradient(part("operands"), part("products"), slots, started)
        with when(self.job.x_gradient.start.given):
            self.team.wait(plan.independent != 0)
            self.ih.pull_back(x, input_sums, slots, started == 0)
            gradient, (first, size) = self.job.x_gradient, self.frame.share(plan.inputs, self.member)
            with loop(0, slots) as index:
                place = self.frame.slot(index)
                rows.put(gradient.at(place.time, place.row) + first, x.row(index) + first, size)
        self.started.set(1)
        self.team.wait(begin > 0)

    def gather_previous(self, slots: Value) -> Rows:
        """The hidden state that went into each slot. It is in the output, so the tape needs no copy."""
        previous, output, (first, size) = self.buffer("previous"), self.job.output, self.outputs
        initial = self.job.states[0].initial
        with loop(0, slots) as index:
            slot = self.frame.slot(index)
            source = select(
                slot.before >= 0, output.at(slot.before, slot.row), initial + slot.row * self.plan.width
            )
            present = (slot.before >= 0) | ((slot.before == FROM_INITIAL) & initial.given)
            rows.fetch_or_clear(previous.row(index) + first, source + first, size, present)
        return previous

    def replay(self, band: Band, begin: Value, end: Value) -> None:
        """Run the cell over the chunk again, from its checkpoints, to fill the chunk's tape."""
        memory, previous, slot = self.buffer("replayed"), self.buffer("previous"), Variable(0)
        with loop(begin, end) as step:
            count, first = band.running(step), slot.get()
            with when(step % CHECKPOINT_STEPS == 0), loop(0, count) as number:
                with self.states(number, previous, memory, first=1) as state:
                    kept = band.checkpoint(number, step).row(state.number - 1) + state.span.first
                    rows.fetch(state.scratch, kept, state.span.size)
            self.apply_resets(first, count, previous, memory, first=1)
            operands = (
                self.buffer("hidden_sums").row(first),
                previous.row(first),
                previous.start,
                memory.start,
            )
            unpacked = (self.started.get() == 0) & (step == begin)
            self.run_phases(first, count, unpacked, *operands, self.buffer("chunk_tape").start)
            self.meet_within_step(self.plan.phases != 0)  # the next step overwrites the operands
            slot.add(count)

    def run_step(self, step: Value, slot: Value, count: Value, unpacked: Value) -> None:
        plan = self.plan
        with when(plan.projected != 0):
            self.unproject(slot, count, unpacked)
        with loop(0, plan.phases + 1) as turn:
            phase = plan.phases - 1 - turn  # and last -1, for all that the phases have left
            self.run_cell(plan.cell_backward, phase, slot, count)
            self.meet_within_step()
            with self.products(phase) as (weights, part):
                weights.pull_back(part("operand_gradients"), part("products").moved(slot), count, unpacked)
        with when(plan.recurrent_gates != 0):
            self.pull_back_hidden(step, slot, count, unpacked)
        self.apply_resets(slot, count, self.buffer("hidden"), self.buffer("memory"))

    def pull_back_hidden(self, step: Value, slot: Value, count: Value, unpacked: Value) -> None:
        plan, keep, hidden, (first, size) = self.plan, self.job.keep, self.buffer("hidden"), self.outputs
        # The cell has left the gradient along its direct paths in `hidden`; the product's is added.
        spare = hidden.moved(plan.band_rows)
        into = Rows(select(keep.given, spare.start, hidden.start), hidden.stride)
        sums = self.buffer("hidden_sums").moved(slot)
        with when((step > 0) | self.job.states[0].initial_gradient.given):
            accumulate = select(keep.given | (plan.projected != 0), 0, 1)
            tape = errands.of_tape(self.frame, slot, count, -1)
            self.recurrent.pull_back(into, sums, count, unpacked, accumulate, step, tape)
        with when(keep.given), loop(0, count) as number:
            factors = keep + (self.frame.slot(slot + number).row * plan.width + first)
            rows.scale(spare.row(number) + first, spare.row(number) + first, factors, size)
            rows.add(hidden.row(number) + first, spare.row(number) + first, size)

    def unproject(self, slot: Value, count: Value, unpacked: Value) -> None:
        hidden, total, (first, size) = (
            self.buffer("hidden"),
            self.buffer("projected_gradient").moved(slot),
            self.outputs,
        )
        from_output = self.job.output_gradient
        with loop(0, count) as number:
            place = self.frame.slot(slot + number)
            rows.fetch(total.row(number) + first, hidden.row(number) + first, size)
            rows.add(total.row(number) + first, from_output.at(place.time, place.row) + first, size)
            rows.clear(hidden.row(number) + first, size)
        self.team.wait()
        self.hr.pull_back(self.buffer("unprojected_gradient"), total, count, unpacked)

    def write_parameter_gradients(self) -> None:
        total, team = self.buffer("parameter_gradients").start, self.plan.team
        with loop(1, self.plan.groups * team) as thread:
            theirs = Frame.of_thread(self.frame.handle[0], thread // team, thread % team)
            rows.add(total, theirs.buffer("parameter_gradients").start, self.parameter_floats)
        every = Span(ir.constant(0), self.plan.hidden)
        with self.frame.parameter_registers("gradient", "parameter_gradients", every) as (
            tensor,
            place,
            left,
        ):
            tensor.store(place.load(), left)
