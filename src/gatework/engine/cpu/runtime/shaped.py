"""All that follows from a call's setup and shape, worked out once: its checks, results and launches."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import count, islice
from math import prod
from typing import Any, NamedTuple

from gatework.cells import noise
from gatework.engine.call import Layout, Setup
from gatework.engine.cpu.codegen.target import Target
from gatework.engine.cpu.kernels import pointwise
from gatework.engine.cpu.layout import CHECKPOINT_STEPS, Job, tape_slots
from gatework.engine.cpu.runtime import memory, plan, pointers
from gatework.engine.cpu.runtime.launch import Late, Launch
from gatework.engine.cpu.runtime.ragged import Ragged
from gatework.engine.cpu.runtime.schedule import Schedule, Sizes, Work, choose

FEATURE_VALUES = Ragged.TABLES + 3  # its tables, `keep`, and a seed for each direction


class Ready(NamedTuple):
    launch: Launch
    scratch_bytes: int
    plans: list[plan.Prepared]  # own memory that the launch points to


def tape_size(target: Target, setup: Setup, slots: int, batch: int) -> int:
    """Floats kept for each direction's backward pass."""
    if setup.recompute:
        padded = -(-setup.hidden // target.lanes) * target.lanes
        return (slots // CHECKPOINT_STEPS + batch) * (len(setup.program.states) - 1) * padded
    return tape_slots(slots) * pointwise.tape_floats(target, setup.program, setup.hidden)


def _take(slots: Iterator[int], number: int) -> list[Late]:
    return [Late(slot) for slot in islice(slots, number)]


class Shaped:
    """A launch's late values are, in order:

    forwards    scratch, features, tensors, tape, results
    backwards   scratch, features, tensors, tape, output, final states' gradients, the tensors' gradients,
                the second direction's x gradient, and (address, strides) of the other results' gradients
    """

    def __init__(
        self, target: Target, setup: Setup, leading: tuple[int, ...], batch: int, steps: int, ragged: bool
    ) -> None:
        if min(batch, steps, setup.inputs, setup.hidden, setup.width) < 1 or setup.directions not in (1, 2):
            raise RuntimeError("fused kernels need at least one step, row, feature and unit")
        self.target, self.setup, self.batch, self.steps = target, setup, batch, steps
        self.program, self.single = setup.program, setup.layout == Layout.SINGLE_STEP
        self.padded = ragged and setup.layout != Layout.PACKED  # has steps that are never visited
        self.states, self.positions = len(self.program.states), prod(leading)
        self.shapes = [
            (*leading, setup.inputs),
            *setup.state_shapes(batch),
            *setup.weight_shapes() * setup.directions,
        ]
        self.result_shapes = setup.result_shapes(leading, batch)
        self.tape_shape = (setup.directions, tape_size(target, setup, self.positions, batch))
        self.saved_shapes = [*self.shapes, self.tape_shape, self.result_shapes[0]]
        self.new_results = [memory.allocator(shape) for shape in self.result_shapes]
        self.new_tape = memory.allocator(self.tape_shape)
        sizes = Sizes(batch, setup.inputs, setup.hidden, setup.width, len(self.program.cell.gates))
        # Similar lengths share a plan. One for a single step counts on that step, which a mask may skip.
        bound = 1 << max(steps - 1, ragged).bit_length()
        self.work = Work(target, sizes, bound, target.precision_for(setup.precision))
        self._alive: list[Any] = []
        self._ready: dict[tuple[bool, bool, int], Ready] = {}

    @cached_property
    def new_gradients(self) -> list[memory.Allocator]:
        return [memory.allocator(shape) for shape in self.shapes]

    @cached_property
    def no_output_gradient(self) -> list[int]:
        """For a single step, whose only results are its states."""
        return [*pointers.of_gradient(None, self.result_shapes[0], self._alive), 0]

    def schedule(self, backward: bool, available: int) -> Schedule:
        return choose(self.work._replace(backward=backward), self.setup.directions, available)

    def prepare(self, backward: bool, training: bool, chosen: Schedule) -> plan.Prepared:
        mode = plan.Pass(self.work.precision, backward, training, self.setup.recompute and training)
        return plan.prepare(self.target, self.program, self.work.sizes, self.work.steps, mode, chosen)

    def ready(self, backward: bool, training: bool, available: int) -> Ready:
        if (found := self._ready.get((backward, training, available))) is None:
            chosen, slots = self.schedule(backward, available), count(1)
            prepared, spacing = self.prepare(backward, training, chosen), chosen.threads * chosen.side_by_side
            size = prepared.scratch_bytes + prepared.packed_bytes
            jobs = [
                [*placed(job, prepared, index * size, index * spacing), *rest]
                for index, (job, rest) in enumerate(
                    self.backward_jobs(slots) if backward else self.forward_jobs(slots)
                )
            ]
            launch = Launch(self.target, prepared.kernel, jobs, chosen.threads + spacing, next(slots))
            found = self._ready[backward, training, available] = Ready(launch, size * len(jobs), [prepared])
        return found

    def forward_jobs(self, slots: Iterator[int]) -> list[tuple[Job, list[Any]]]:
        """Each direction's fixed fields, and the lists that follow them."""
        shared = _take(slots, FEATURE_VALUES + len(self.shapes) + 1)
        results = _take(slots, len(self.result_shapes))
        finals, jobs = results if self.single else results[1:], []
        for direction in range(self.setup.directions):
            job, initial, parameters = self._job(direction, shared, results[0])
            rest: list[Any] = [*initial, *self._states(finals, direction), *parameters]
            for record in finals[self.states :]:
                rest += [
                    record.plus(direction * self.positions * self.setup.hidden),
                    *self._strides(self.setup.hidden, False),
                ]
            jobs.append((job, rest))
        return jobs

    def backward_jobs(self, slots: Iterator[int]) -> list[tuple[Job, list[Any]]]:
        *shared, output = _take(slots, FEATURE_VALUES + len(self.shapes) + 2)
        finals, made = _take(slots, self.states), _take(slots, len(self.shapes) + 1)
        from_output, time_stride, row_stride = _take(slots, 3)
        records, jobs = [_take(slots, 4) for _ in self.program.records], []
        for direction in range(self.setup.directions):
            job, initial, parameters = self._job(direction, shared, output)
            matrices, parameter_gradients = self._weights(made, direction)
            incoming = (from_output.plus(direction * self.setup.width), time_stride, row_stride)
            fields: tuple[Any, ...] = (*incoming, made[-1] if direction else made[0], *matrices)
            job = job._replace(
                **dict(zip(Job._fields[Job._fields.index("output_gradient") :], fields, strict=True))
            )
            rest: list[Any] = [*initial, *self._states(finals, direction), *parameters]
            for *addresses, record_time, record_row in records:
                rest += [addresses[direction], record_time, record_row]
            jobs.append((job, [*rest, *self._states(made[1:], direction), *parameter_gradients]))
        return jobs

    def _job(self, direction: int, shared: list[Late], output: Late) -> tuple[Job, list[Late], list[Late]]:
        """What both passes tell the kernel, the initial states, and the per-unit parameters."""
        setup, (ranks, offsets, times, resets, keep, *seeds) = self.setup, shared[:FEATURE_VALUES]
        *tensors, tape = shared[FEATURE_VALUES:]
        matrices, parameters = self._weights(tensors, direction)
        x = (tensors[0], *self._strides(setup.inputs))
        y = (output.plus(direction * setup.width), *self._strides(setup.directions * setup.width))
        fields: dict[str, Any] = {
            "tape": tape.plus(direction * self.tape_shape[1]),
            "ranks": ranks,
            "offsets": offsets,
            "times": times,
            "packed_input": setup.layout == Layout.PACKED,
            "resets": resets,
            "keep": keep.plus(direction * self.batch * setup.width),
            "seed": seeds[direction],
            "zoneout": noise.threshold(setup.zoneout),
        }
        leading: list[Any] = [self.steps, direction, *x, *y, *matrices]
        return Job(*leading, **fields), self._states(tensors[1:], direction), parameters

    def _strides(self, width: int, like_x: bool = True) -> tuple[int, int]:
        """From one time, and from one row, to the next. A packed "time" is its step's first position."""
        if self.setup.layout == Layout.BATCH_MAJOR and like_x:
            return width, width * self.steps
        return width * (1 if self.setup.layout == Layout.PACKED else self.batch), width

    def _states(self, places: list[Late], direction: int) -> list[Late]:
        shapes = self.shapes[1 : 1 + self.states]
        return [
            place.plus(direction * self.batch * shape[-1])
            for place, shape in zip(places, shapes, strict=False)
        ]

    def _weights(self, places: list[Late], direction: int) -> tuple[list[Any], list[Late]]:
        """One direction's three matrices, and its per-unit parameters."""
        each = (len(self.shapes) - 1 - self.states) // self.setup.directions
        own, matrices = places[1 + self.states + direction * each :][:each], 2 + self.setup.variant.projected
        return [*own[:matrices], 0][:3], own[matrices:]


def placed(job: Job, prepared: plan.Prepared, offset: int, first_thread: int) -> Job:
    """The job with its plan, its threads, and its part of the scratch, which is late value 0."""
    scratch: Any = Late(0, offset)
    packed: Any = Late(0, offset + prepared.scratch_bytes)
    return job._replace(plan=prepared.address, scratch=scratch, packed=packed, first_thread=first_thread)


shaped_for = lru_cache(maxsize=512)(Shaped)
