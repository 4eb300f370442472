"""A band is a set of rows that go through time together.

Kernels count a row's own steps, not time. `locate` maps them to positions in the user's tensors,
and that map is all there is to the reverse direction, lengths, masks and packed input: a step that
is masked out is never visited. Ragged rows are ranked longest first, so the rows that are still
running are always the first ones of their band.
"""

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import I8, I64, Index, Pointer, Value, Variable, loop, select, when
from gatework.engine.cpu.kernels.frame import Frame
from gatework.engine.cpu.kernels.rows import Rows, fetch
from gatework.engine.cpu.layout import CHECKPOINT_STEPS, FROM_INITIAL, FROM_RESET, tape_slots


def _entry(table: Pointer, index: Value, otherwise: Index) -> Value:
    """`table[index]`, if there is a table."""
    result = Variable(otherwise)
    with when(table.given):
        result.set(table.to(I64)[index])
    return result.get()


class Band:
    def __init__(self, frame: Frame, index: Value) -> None:
        self.frame, self.index = frame, index
        job, plan = frame.job, frame.plan
        # Ragged rows are dealt out like cards, which gives each band about the same work.
        first, last = (plan.batch * number // plan.bands for number in (index, index + 1))
        self._first = select(job.ranks.given, index, first)
        self._spacing = select(job.ranks.given, plan.bands, 1)
        self.rows = select(job.ranks.given, ir.ceil_div(plan.batch - index, plan.bands), last - first)
        self.steps = self.length(0)

    def rank(self, number: Index) -> Value:
        return self._first + self._spacing * number

    def row(self, number: Index) -> Value:
        """The index in the batch of the band's row `number`."""
        return _entry(self.frame.job.ranks, 3 * self.rank(number), self.rank(number))

    def length(self, number: Index) -> Value:
        return _entry(self.frame.job.ranks, 3 * self.rank(number) + 1, self.frame.job.steps)

    def steps_above(self, number: Index) -> Value:
        """The total length of all rows of earlier rank."""
        return _entry(
            self.frame.job.ranks, 3 * self.rank(number) + 2, self.rank(number) * self.frame.job.steps
        )

    def running(self, step: Value) -> Value:
        offsets, count = self.frame.job.offsets.to(I64), Variable(self.rows)
        with when(offsets.given):
            count.set(ir.ceil_div(offsets[step + 1] - offsets[step] - self.index, self._spacing))
        return count.get()

    def is_reset(self, time: Value, row: Value) -> Value:
        resets, flag = self.frame.job.resets.to(I8), Variable(ir.constant(0, I8))
        with when(resets.given):
            flag.set(resets[time * self.frame.plan.batch + row])
        return flag.get() != 0

    def checkpoint(self, number: Value, step: Value) -> Rows:
        """Where `recompute` keeps a row's states, other than the hidden one, before `step`."""
        stride = self.frame.buffer("memory").stride
        index = self.steps_above(number) // CHECKPOINT_STEPS + self.rank(number) + step // CHECKPOINT_STEPS
        return Rows(self.frame.job.tape, stride).moved(index * (self.frame.plan.states - 1))

    def locate(self, begin: Value, end: Value) -> Value:
        """Fill the table of slots for these steps. Returns their number."""
        return _locate(*self.frame.handle, self.index, begin, end)

    def time(self, number: Value, step: Value) -> Value:
        job = self.frame.job
        nth = select(job.reverse != 0, self.length(number) - 1 - step, step)
        return _entry(job.times, select(job.packed_input != 0, 0, self.steps_above(number)) + nth, nth)


@routine
def _locate(
    job: Pointer, team: Pointer, own: Pointer, packed: Pointer, index: Value, begin: Value, end: Value
) -> Value:
    frame = Frame(job, team, own, packed)
    band, filled = Band(frame, index), Variable(0)
    with loop(begin, end) as step:
        with loop(0, band.running(step)) as number:
            time, row, before = band.time(number, step), band.row(number), Variable(FROM_INITIAL)
            with when(step > 0):
                before.set(band.time(number, step - 1))
            source = select(band.is_reset(time, row), FROM_RESET, before.get())
            tape = tape_slots(band.steps_above(number)) + step
            frame.slot(filled.get()).store(time=time, row=row, tape=tape, before=source)
            filled.add(1)
    return filled.get()


def gather_inputs(frame: Frame, slots: Value) -> Rows:
    x, scratch, inputs = frame.job.x, frame.buffer("x"), frame.plan.inputs
    with loop(0, slots) as index:
        slot = frame.slot(index)
        fetch(scratch.row(index), x.at(slot.time, slot.row), inputs)
    return scratch
