"""A stack of one-way layers whose weights are packed once, and whose state stays between calls."""

import threading
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatework.engine.call import Setup
from gatework.engine.cpu import threads
from gatework.engine.cpu.codegen.target import Target
from gatework.engine.cpu.layout import Job, Sequence, State
from gatework.engine.cpu.runtime import memory, plan
from gatework.engine.cpu.runtime.jobs import weight_slots
from gatework.engine.cpu.runtime.launch import Launch, RuntimeArgument
from gatework.engine.cpu.runtime.schedule import Schedule, Sizes, Work, choose_for_stack

Floats = NDArray[np.float32]

_PIECE_FLOATS = 1 << 19  # a longer block goes in pieces, which bounds the buffers between layers


class PackedStack:
    """The weights. Any number of runners, on any threads, may share them."""

    def __init__(self, target: Target, setups: list[Setup], weights: list[list[Floats]]) -> None:
        self.target, self.setups, self._weights = target, setups, weights
        self.precision = target.precision_for(setups[0].precision)
        self._packed: dict[tuple[int, int], memory.Buffer] = {}
        self._lock = threading.Lock()

    def sizes(self, batch: int) -> tuple[Sizes, ...]:
        return tuple(Sizes.of(setup, batch) for setup in self.setups)

    def prepare(self, layer: int, batch: int, steps: int, chosen: Schedule) -> plan.CompiledPlan:
        mode = plan.Pass(self.precision, streaming=True)
        return plan.prepare(
            self.target, self.setups[layer].program, self.sizes(batch)[layer], steps, mode, chosen
        )

    def packed(self, layer: int, team: int) -> int:
        """The address of the weights, sliced for a team of this size."""
        with self._lock:
            if (layer, team) not in self._packed:
                # A kernel packs the weights that it is given, so take one step and keep what it leaves.
                setup, prepared = self.setups[layer], self.prepare(layer, 1, 1, Schedule(team=team))
                packed, scratch = memory.Buffer(prepared.packed_bytes), memory.Buffer(prepared.scratch_bytes)
                x, y = np.zeros(setup.inputs, np.float32), np.zeros(setup.width, np.float32)
                weights = [weight.ctypes.data for weight in self._weights[layer]]
                job = Job(
                    steps=1,
                    x=Sequence(x.ctypes.data),
                    output=Sequence(y.ctypes.data),
                    plan=prepared.address,
                    scratch=scratch.address,
                    packed=packed.address,
                    states=[State()] * prepared.plan.states,
                    **weight_slots(setup.program, weights),
                )
                launch = Launch(self.target, prepared.kernel, [job], team)
                _run([launch], launch.pack())
                self._packed[layer, team] = packed
            return self._packed[layer, team].address


def _run(launches: list[Launch], values: bytes) -> None:
    for launch in launches:
        # The weights are sliced for these threads, so if OpenMP has too few, Python's stand in.
        if not launch.run(values):
            launch.run_on_python_threads(values)


class Runner:
    """One stream's state and scratch. Its owner makes sure that one thread uses it at a time."""

    def __init__(self, stack: PackedStack, batch: int) -> None:
        self.stack, self.batch = stack, batch
        first, layers = stack.setups[0], len(stack.setups)
        self.states = [np.zeros((layers, *shape[1:]), np.float32) for shape in first.state_shapes(batch)]
        self.x, self.y = (
            np.zeros((batch, first.inputs), np.float32),
            np.zeros((batch, first.width), np.float32),
        )
        self._piece = 1 << (_PIECE_FLOATS // (batch * first.width)).bit_length()
        self._alive: list[object] = []
        self._launches = {1: self._build(1)}
        launch, *others = self._launches[1]
        values = launch.pack(1, self.x.ctypes.data, self.y.ctypes.data)
        # From `self.x` to `self.y`, if possible with no Python frame on the way.
        self.step = (
            partial(launch.alone, values)
            if launch.threads == 1 and not others
            else partial(_run, self._launches[1], values)
        )

    def run(self, steps: int, x: int, y: int) -> None:
        """From `steps` rows of contiguous floats at the address `x`, to those at `y`."""
        for start in range(0, steps, self._piece):
            count = min(steps - start, self._piece)
            bound = 1 << (count - 1).bit_length()
            if (launches := self._launches.get(bound)) is None:
                launches = self._launches[bound] = self._build(bound)
            _run(launches, launches[0].pack(count, x + start * self.x.nbytes, y + start * self.y.nbytes))

    def schedules(self, steps: int) -> tuple[tuple[Schedule, ...], bool]:
        """Each layer's schedule, and whether the layers run as a wavefront."""
        stack = self.stack
        layers = (
            Work(stack.target, sizes, steps, stack.precision, packed=True)
            for sizes in stack.sizes(self.batch)
        )
        return choose_for_stack(tuple(layers), threads.available())

    def _build(self, bound: int) -> list[Launch]:
        """What runs up to `bound` steps. Its run-time arguments are their number, x and y."""
        stack, available, (schedules, wavefront) = self.stack, threads.available(), self.schedules(bound)
        arguments: list[Any] = [RuntimeArgument(name) for name in ("steps", "x", "y")]
        steps, x, y = arguments
        jobs, below = [], 0
        for layer, (setup, chosen) in enumerate(zip(stack.setups, schedules, strict=True)):
            prepared, is_last = stack.prepare(layer, self.batch, bound, chosen), layer + 1 == len(schedules)
            scratch, between = (
                memory.Buffer(prepared.scratch_bytes),
                memory.Buffer(0 if is_last else bound * self.y.nbytes),
            )
            self._alive += [prepared, scratch, between]
            job = Job(
                steps=steps,
                x=Sequence(x, self.batch * setup.inputs, setup.inputs),
                output=Sequence(y if is_last else between.address, self.batch * setup.width, setup.width),
                states=[State(state[layer].ctypes.data, state[layer].ctypes.data) for state in self.states],
                prepacked=True,
                plan=prepared.address,
                scratch=scratch.address,
                packed=stack.packed(layer, chosen.team),
                first_thread=layer % available * wavefront,
                zoneout_rate=setup.zoneout,
                below=below * wavefront,
            )
            jobs.append(job)
            x, below = between.address, scratch.address
        if wavefront or all(chosen.threads == 1 for chosen in schedules):
            return [
                Launch(
                    stack.target,
                    prepared.kernel,
                    jobs,
                    min(len(jobs), available) if wavefront else 1,
                    arguments,
                )
            ]
        return [
            Launch(stack.target, prepared.kernel, [job], chosen.threads, arguments)
            for job, chosen in zip(jobs, schedules, strict=True)
        ]
