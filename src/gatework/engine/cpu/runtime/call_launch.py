"""Lays a call's jobs out on threads and in scratch memory. Calls of similar length share the result."""

from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from gatework.engine.call import Layout, Setup
from gatework.engine.cpu.codegen.target import Target
from gatework.engine.cpu.runtime import plan
from gatework.engine.cpu.runtime.jobs import LENGTHS, JobBuilder
from gatework.engine.cpu.runtime.launch import Launch, RuntimeArgument
from gatework.engine.cpu.runtime.schedule import Schedule, Sizes

SCRATCH, PACKED, PREPACKED = map(RuntimeArgument, ("scratch", "packed", "prepacked"))


class PreparedLaunch(NamedTuple):
    launch: Launch  # takes `SCRATCH`, `PACKED`, `PREPACKED`, the `Lengths` and then the pass's arguments
    scratch_bytes: int  # a stack needs room for one more output after these
    packed_bytes: int  # of `PACKED`, if the packed weights are kept
    packing: str  # equal for launches that pack the same weights alike; a string, since it keeps its hash
    plans: list[plan.CompiledPlan]  # own memory that the launch points to


@lru_cache(maxsize=512)
def prepare_launch(
    target: Target, setups: tuple[Setup, ...], batch: int, bound: int, mode: plan.Pass,
    schedules: tuple[Schedule, ...], wavefront_threads: int,
) -> PreparedLaunch:  # fmt: skip
    """For up to `bound` steps. With no `wavefront_threads`, the layers run one after another.

    The scratch holds each job's own buffers, and then the packed weights unless those are kept.
    """
    directions = setups[0].directions
    plans = [
        plan.prepare(target, setup.program, Sizes.of(setup, batch), bound, mode, chosen)
        for setup, chosen in zip(setups, schedules, strict=True)
    ]
    each_job = [compiled for compiled in plans for _ in range(directions)]
    *scratch, own_bytes = accumulate((compiled.scratch_bytes for compiled in each_job), initial=0)
    *packed, packed_bytes = accumulate((compiled.packed_bytes for compiled in each_job), initial=0)
    if not (
        mode.streaming or wavefront_threads
    ):  # each layer packs over the last one's, which is in the cache
        packed = [compiled.packed_bytes * direction for compiled in plans for direction in range(directions)]
        packed_bytes = directions * max(compiled.packed_bytes for compiled in plans)
    scratch_bytes = own_bytes if mode.streaming else own_bytes + packed_bytes

    builder, threads = JobBuilder(setups, batch, target.itemsize), 1
    jobs, arguments = builder.backward() if mode.backward else builder.forward(SCRATCH.plus(scratch_bytes))
    for index, job in enumerate(jobs):
        layer, direction = divmod(index, directions)
        chosen = schedules[layer]
        if wavefront_threads:
            job = job._replace(
                first_thread=layer % wavefront_threads, below=SCRATCH.plus(scratch[index - 1]) if layer else 0
            )
        else:
            job = job._replace(
                first_thread=direction * chosen.threads if chosen.side_by_side else 0,
                follows=layer > 0 and direction == 0,
            )
        jobs[index] = job._replace(
            plan=each_job[index].address,
            scratch=SCRATCH.plus(scratch[index]),
            packed=(PACKED if mode.streaming else SCRATCH.plus(own_bytes)).plus(packed[index]),
            prepacked=PREPACKED,
        )
        threads = max(threads, job.first_thread + chosen.threads)
    any_layout = setups[0]._replace(layout=Layout.TIME_MAJOR, traced=False)
    return PreparedLaunch(
        launch=Launch(
            target, plans[0].kernel, jobs, threads, [SCRATCH, PACKED, PREPACKED, *LENGTHS, *arguments]
        ),
        scratch_bytes=scratch_bytes,
        packed_bytes=packed_bytes,
        packing=repr((target, any_layout, *(chosen.team for chosen in schedules))),
        plans=plans,
    )
