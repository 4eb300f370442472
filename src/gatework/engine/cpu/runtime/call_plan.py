"""All that follows from a call's setup and shape, worked out once: its checks, results and launches."""

from functools import cached_property, lru_cache
from math import prod
from typing import Any, NamedTuple

import torch

from gatework.engine.call import Layout, Setup
from gatework.engine.cpu.codegen.target import Target
from gatework.engine.cpu.kernels import pointwise
from gatework.engine.cpu.layout import CHECKPOINT_STEPS, Job, tape_slots
from gatework.engine.cpu.runtime import memory, plan, pointers
from gatework.engine.cpu.runtime.jobs import JobBuilder, SequenceGradient
from gatework.engine.cpu.runtime.launch import Launch, RuntimeArgument
from gatework.engine.cpu.runtime.schedule import Schedule, Sizes, Work, choose

SCRATCH = RuntimeArgument("scratch")  # the first argument of a layer's launches


class PreparedLaunch(NamedTuple):
    launch: Launch
    scratch_bytes: int
    plans: list[plan.CompiledPlan]  # own memory that the launch points to


def tape_size(
    target: Target, setup: Setup, slots: int, batch: int, dtype: torch.dtype = torch.float32
) -> int:
    """Floats kept for each direction's backward pass."""
    target = target.with_itemsize(dtype.itemsize)
    if setup.recompute:
        padded = -(-setup.hidden // target.lanes) * target.lanes
        return (slots // CHECKPOINT_STEPS + batch) * (len(setup.program.states) - 1) * padded
    return tape_slots(slots) * pointwise.tape_floats(target, setup.program, setup.hidden)


class CallPlan:
    """`leading` is x's shape without its features."""

    def __init__(
        self, host: Target, setup: Setup, dtype: torch.dtype, leading: tuple[int, ...], batch: int,
        steps: int, ragged: bool,
    ) -> None:  # fmt: skip
        if min(batch, steps, setup.inputs, setup.hidden, setup.width) < 1 or setup.directions not in (1, 2):
            raise RuntimeError("fused kernels need at least one step, row, feature and unit")
        if dtype not in (torch.float32, torch.float64):
            raise RuntimeError(f"fused kernels take float32 or float64, got {dtype}")
        self.target, self.dtype = host.with_itemsize(dtype.itemsize), dtype
        self.setup, self.leading, self.batch, self.steps = setup, leading, batch, steps
        self.program, self.single = setup.program, setup.layout == Layout.SINGLE_STEP
        self.padded = ragged and setup.layout != Layout.PACKED  # has steps that are never visited
        self.states = len(self.program.states)
        self.extras = range(1 + self.states, 1 + self.states + len(self.program.extras))  # among the tensors
        self.shapes = [
            (*leading, setup.inputs),
            *setup.state_shapes(batch),
            *[(*leading, setup.hidden)] * len(self.program.extras),
            *setup.weight_shapes() * setup.directions,
        ]
        self.result_shapes = setup.result_shapes(leading, batch)
        self.tape_shape = (setup.directions, tape_size(host, setup, prod(leading), batch, dtype))
        self.saved_shapes = [*self.shapes, self.tape_shape, self.result_shapes[0]]
        self.new_results = [memory.allocator(shape, dtype) for shape in self.result_shapes]
        self.new_tape = memory.allocator(self.tape_shape, dtype)
        sizes = Sizes.of(setup, batch)
        bound = 1 << (steps - 1).bit_length()  # similar lengths share a plan
        self.ragged = ragged
        self.work = Work(self.target, sizes, bound, self.target.precision_for(setup.precision))
        self._alive: list[Any] = []
        self._launches: dict[tuple[bool, bool, int], PreparedLaunch] = {}

    @cached_property
    def new_gradients(self) -> list[memory.Allocator]:
        return [memory.allocator(shape, self.dtype) for shape in self.shapes]

    @cached_property
    def no_output_gradient(self) -> list[SequenceGradient]:
        """For a single step, whose only results are its states."""
        zeros, *_ = pointers.of_gradient(None, self.result_shapes[0], self.dtype, self._alive)
        return [SequenceGradient(zeros, zeros, 0, 0)]

    def schedule(self, backward: bool, available: int) -> Schedule:
        return choose(self.work._replace(backward=backward), self.setup.directions, available)

    def compile(self, backward: bool, training: bool, chosen: Schedule) -> plan.CompiledPlan:
        mode = plan.Pass(
            self.work.precision, backward, training, self.setup.recompute and training, ragged=self.ragged
        )
        return plan.prepare(self.target, self.program, self.work.sizes, self.work.steps, mode, chosen)

    def jobs(self, prefix: str = "") -> JobBuilder:
        sizes = self.leading, self.batch, self.steps, self.tape_shape[1], self.target.itemsize
        return JobBuilder(self.setup, *sizes, prefix)

    def launch(self, backward: bool, training: bool, available: int) -> PreparedLaunch:
        if (found := self._launches.get((backward, training, available))) is None:
            chosen = self.schedule(backward, available)
            compiled, spacing = self.compile(backward, training, chosen), chosen.threads * chosen.side_by_side
            size = compiled.scratch_bytes + compiled.packed_bytes
            jobs, arguments = self.jobs().backward() if backward else self.jobs().forward()
            jobs = [placed(job, compiled, index * size, index * spacing) for index, job in enumerate(jobs)]
            launch = Launch(
                self.target, compiled.kernel, jobs, chosen.threads + spacing, [SCRATCH, *arguments]
            )
            found = PreparedLaunch(launch, size * len(jobs), [compiled])
            self._launches[backward, training, available] = found
        return found


def placed(job: Job, compiled: plan.CompiledPlan, offset: int, first_thread: int) -> Job:
    """The job with its plan, its threads, and its part of the scratch."""
    return job._replace(
        plan=compiled.address,
        scratch=SCRATCH.plus(offset),
        packed=SCRATCH.plus(offset + compiled.scratch_bytes),
        first_thread=first_thread,
    )


plan_call = lru_cache(maxsize=512)(CallPlan)
