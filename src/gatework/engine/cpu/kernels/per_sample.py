"""A matrix's gradient for each sample of a batch: dyᵀ x, summed over that sample's steps and rows.

A band is a sample. The job's `extras` are the blocks of dy, and its one matrix's `gradient` is the result.
"""

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import Index, Pointer, Value, loop, select, when
from gatework.engine.cpu.kernels import rows
from gatework.engine.cpu.kernels.frame import Frame
from gatework.engine.cpu.kernels.packing import packed_like
from gatework.engine.cpu.kernels.rows import Rows
from gatework.engine.cpu.kernels.tiles import Extent, multiply
from gatework.engine.cpu.layout import Sequence

SLICE = 96  # units whose gradients are formed at a time: whole tiles, and whole registers
_STEPS_AHEAD = 8  # a sample's steps lie too far apart for the processor to prefetch them


@routine
def gradients(table: Pointer, thread: Value) -> None:
    frame = Frame.of_thread(table, thread, ir.constant(0))
    job, plan = frame.job, frame.plan
    x, dy, totals = frame.buffer("x"), frame.buffer("input_sums"), frame.buffer("products")

    def gather(scratch: Rows, source: Sequence, sample: Value, first: Index, count: Value) -> None:
        with loop(0, job.steps) as time, loop(0, plan.band_rows) as row:
            place = source.at(time, sample * plan.band_rows + row) + first
            with loop(0, count, ir.LINE_BYTES // ir.target().itemsize) as at:
                (place + (source.time_stride * _STEPS_AHEAD + at)).prefetch()
            rows.fetch(scratch.row(time * plan.band_rows + row), place, count)

    blocks = job.extras.length
    is_whole = plan.inputs % ir.target().lanes == 0  # tiles write whole registers
    begin, end = (plan.bands * blocks * number // plan.groups for number in (thread, thread + 1))
    with loop(begin, end) as index:
        sample, block = index // blocks, index % blocks
        with when((index == begin) | (block == 0)):
            gather(x, job.x, sample, 0, plan.inputs)
        result = Rows(job.matrices[0].gradient, plan.inputs).moved(index * plan.hidden)
        with loop(0, plan.hidden, SLICE) as first:
            units = ir.at_most(plan.hidden - first, SLICE)
            gather(dy, job.extras[block].values, sample, first, units)
            extent = Extent(units, ir.ceil_div(plan.inputs, ir.target().lanes), job.steps * plan.band_rows)
            target = result.moved(first)
            into = Rows(*(select(is_whole, *pair) for pair in zip(target, totals, strict=True)))
            multiply("fp32", into, Rows(dy.start, 1), packed_like(x), extent, 0, a_step=dy.stride)
            with loop(0, select(is_whole, 0, units)) as unit:
                rows.put(target.row(unit), totals.row(unit), plan.inputs)
