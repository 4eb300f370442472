"""A stack of one-way layers whose weights are packed once, and whose state stays between calls."""

import threading
from array import array
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gatework.cells import noise
from gatework.engine.call import Setup
from gatework.engine.cpu import memory, plan, threads
from gatework.engine.cpu.layout import Job, Launch
from gatework.engine.cpu.schedule import Schedule, Sizes, Work, choose_for_stack
from gatework.engine.cpu.target import Target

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
        return tuple(
            Sizes(batch, s.inputs, s.hidden, s.width, len(s.program.cell.gates)) for s in self.setups
        )

    def prepare(self, layer: int, batch: int, steps: int, chosen: Schedule) -> plan.Prepared:
        mode = plan.Pass(self.precision, streaming=True)
        return plan.prepare(
            self.target, self.setups[layer].program, self.sizes(batch)[layer], steps, mode, chosen
        )

    def packed(self, layer: int, team: int) -> int | None:
        """The address of the weights, sliced for a team of this size. None if OpenMP denies the team."""
        with self._lock:
            if (layer, team) not in self._packed:
                # A kernel packs the weights that it is given, so take one step and keep what it leaves.
                setup, prepared = self.setups[layer], self.prepare(layer, 1, 1, Schedule(team=team))
                packed, scratch = memory.Buffer(prepared.packed_bytes), memory.Buffer(prepared.scratch_bytes)
                x, y = np.zeros(setup.inputs, np.float32), np.zeros(setup.width, np.float32)
                weights = [weight.ctypes.data for weight in self._weights[layer]]
                if not setup.variant.projected:
                    weights.insert(2, 0)
                job = Job(
                    prepared.address,
                    scratch.address,
                    packed.address,
                    0,
                    1,
                    0,
                    x.ctypes.data,
                    0,
                    0,
                    y.ctypes.data,
                    0,
                    0,
                    *weights[:3],
                )
                table = [*job, *[0] * (2 * prepared.plan.states), *weights[3:]]
                if not threads.run(self.target, prepared.kernel, table, 1, team):
                    return None
                self._packed[layer, team] = packed
            return self._packed[layer, team].address


class _Launches(NamedTuple):
    """What runs the stack for up to some number of steps. Only lengths and addresses change between calls."""

    run: Callable[[], object]
    table: "array[int]"
    job_words: int
    keep_alive: list[object]


_FIRST_JOB = len(Launch._fields)
_STEPS, _X, _OUTPUT = (_FIRST_JOB + Job._fields.index(name) for name in ("steps", "x", "output"))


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
        self._launches: dict[int, _Launches] = {}
        self._stepping = self._build(1)
        self._aim(self._stepping, 1, self.x.ctypes.data, self.y.ctypes.data)
        self.step = self._stepping.run  # from `self.x` to `self.y`

    def run(self, steps: int, x: int, y: int) -> None:
        """From `steps` rows of contiguous floats at the address `x`, to those at `y`."""
        for start in range(0, steps, self._piece):
            count = min(steps - start, self._piece)
            bound = 1 << (count - 1).bit_length()
            if (launches := self._launches.get(bound)) is None:
                launches = self._launches[bound] = self._build(bound)
            self._aim(launches, count, x + start * self.x.nbytes, y + start * self.y.nbytes)
            launches.run()

    def schedules(self, steps: int, available: int) -> tuple[tuple[Schedule, ...], bool]:
        """Each layer's schedule, and whether the layers run as a wavefront."""
        stack = self.stack
        layers = (
            Work(stack.target, sizes, steps, stack.precision, packed=True)
            for sizes in stack.sizes(self.batch)
        )
        return choose_for_stack(tuple(layers), available)

    @staticmethod
    def _aim(launches: _Launches, steps: int, x: int, y: int) -> None:
        _, table, words, _ = launches
        for place in range(_STEPS, len(table), words):
            table[place] = steps
        table[_X], table[place - _STEPS + _OUTPUT] = x, y

    def _build(self, steps: int, available: int = 0) -> _Launches:
        available, stack = available or threads.available(), self.stack
        schedules, wavefront = self.schedules(steps, available)
        jobs: list[int] = []
        alive: list[object] = []
        x = below = 0
        for layer, (setup, chosen) in enumerate(zip(stack.setups, schedules, strict=True)):
            if (packed := stack.packed(layer, chosen.team)) is None:
                return self._build(steps, available=1)
            prepared = stack.prepare(layer, self.batch, steps, chosen)
            scratch = memory.Buffer(prepared.scratch_bytes)
            output = memory.Buffer(steps * self.y.nbytes * (layer + 1 < len(schedules)))
            strides = [(self.batch * width, width) for width in (setup.inputs, setup.width)]
            thread = layer % available * wavefront
            job = Job(
                prepared.address,
                scratch.address,
                packed,
                thread,
                steps,
                0,
                x,
                *strides[0],
                output.address,
                *strides[1],
                0,
                0,
                0,
            )
            jobs += job._replace(zoneout=noise.threshold(setup.zoneout), below=below * wavefront)
            jobs += [state[layer].ctypes.data for state in self.states] * 2
            x, below = output.address, scratch.address
            alive += [prepared, scratch, output]
        count, words = len(schedules), len(jobs) // len(schedules)
        table = array("q", threads.table_for(prepared.kernel, jobs, count))
        if wavefront:
            parts = [(0, count, min(count, available))]
        elif any(chosen.threads > 1 for chosen in schedules):
            parts = [(layer, 1, chosen.threads) for layer, chosen in enumerate(schedules)]
        else:
            return _Launches(
                partial(threads.on_this_thread(stack.target), table.buffer_info()[0]), table, words, alive
            )
        return _Launches(partial(self._run_parts, prepared.kernel, table, words, parts), table, words, alive)

    def _run_parts(
        self, kernel: int, table: "array[int]", words: int, parts: list[tuple[int, int, int]]
    ) -> None:
        for first, count, needed in parts:
            jobs = table[_FIRST_JOB + first * words : _FIRST_JOB + (first + count) * words].tolist()
            # The weights are sliced for these threads, so if OpenMP has too few, Python's stand in.
            if not threads.run(self.stack.target, kernel, jobs, count, needed):
                threads.run_on_python_threads(self.stack.target, kernel, jobs, count, needed)
