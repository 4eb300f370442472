"""A stack of one-way layers whose weights are packed once, and whose state stays between calls."""

import threading
from collections import abc
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatework.engine.call import Setup
from gatework.engine.cpu import threads
from gatework.engine.cpu.codegen.target import Target, required_host
from gatework.engine.cpu.layout import Sequence, SideInput
from gatework.engine.cpu.runtime import memory, plan, ragged
from gatework.engine.cpu.runtime.launch import Launch, RuntimeArgument
from gatework.engine.cpu.runtime.prepacked import Floats, Layer, pack, run_whole
from gatework.engine.cpu.runtime.schedule import Schedule, Sizes, Work, choose_for_stack

_PIECE_FLOATS = 1 << 19  # a longer block goes in pieces, which bounds the buffers between layers
_TABLES = ("ranks", "offsets", "times")  # of a mask
_NO_TABLES = (0,) * len(_TABLES)


class PackedStack:
    """The weights. Any number of runners, on any threads, may share them."""

    def __init__(self, layers: list[Layer]) -> None:
        self.target: Target = required_host()
        self.layers = layers
        self.setups: list[Setup] = [layer.setup for layer in layers]
        self.precision = self.target.precision_for(self.setups[0].precision)
        self._packed: dict[tuple[int, int], memory.Buffer] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> Any:
        return PackedStack, (self.layers,)  # another machine packs them in its own way

    def packed(self, layer: int, team: int) -> int:
        """The address of the weights, sliced for a team of this size."""
        with self._lock:
            if (layer, team) not in self._packed:
                self._packed[layer, team] = pack(self.target, self.layers[layer], self.precision, team)
            return self._packed[layer, team].address


class Runner:
    """One stream's state and scratch. Its owner makes sure that one thread uses it at a time."""

    def __init__(self, stack: PackedStack, batch: int) -> None:
        self.stack, self.batch = stack, batch
        first, last = stack.setups[0], stack.setups[-1]
        layers = sum(layer.has_state for layer in stack.layers)
        self.states = [np.zeros((layers, *shape[1:]), np.float32) for shape in first.state_shapes(batch)]
        self.x, self.y = (np.zeros((batch, width), np.float32) for width in (first.inputs, last.width))
        self.extras = [np.zeros((batch, first.hidden), np.float32) for _ in first.program.extras]
        self._piece = 1 << (_PIECE_FLOATS // (batch * first.width)).bit_length()
        self._alive: list[object] = []
        self._launches = {1: self._build(1)}
        launch = self._launches[1]
        extras = [word for extra in self.extras for word in _side_input(extra[None])]
        values = partial(launch.pack, 1, self.x.ctypes.data, self.y.ctypes.data, *extras)
        # From `self.x` and `self.extras` to `self.y`, if possible with no Python frame on the way.
        step = launch.alone if launch.threads == 1 else partial(run_whole, launch)
        self.step = partial(step, values(*_NO_TABLES))
        # The tables of one step are refilled in place, since making them would take longer than most steps.
        self._ranks, self._offsets = np.zeros((batch, 3), np.int64), np.zeros(2, np.int64)
        self._masked_step = partial(step, values(self._ranks.ctypes.data, self._offsets.ctypes.data, 0))

    def step_rows(self, mask: NDArray[np.bool_]) -> None:
        """`step` for the rows in `mask`, (B,). The others' outputs are 0."""
        self.y.fill(0)
        if count := np.count_nonzero(mask):
            order = (~mask).argsort(kind="stable")
            self._ranks[:, 0], self._ranks[:, 1], self._offsets[1] = order, mask[order], count
            self._masked_step()

    def run(
        self,
        steps: int,
        x: int,
        y: int,
        extras: abc.Sequence[Floats] = (),
        mask: NDArray[np.bool_] | None = None,
    ) -> None:
        """From `steps` rows of contiguous floats at the address `x`, to those at `y`.

        `extras` are (T, B, H), with a last stride of one float or 0. Where `mask`, (T, B), is false, `y`
        is not written.
        """
        for start in range(0, steps, self._piece):
            count = min(steps - start, self._piece)
            bound = 1 << (count - 1).bit_length()
            if (launch := self._launches.get(bound)) is None:
                launch = self._launches[bound] = self._build(bound)
            values = [count, x + start * self.x.nbytes, y + start * self.y.nbytes]
            for extra in extras:
                values += _side_input(extra[start:])
            tables = (
                ragged.DENSE if mask is None else ragged.from_flags(count, None, mask[start:][:count], None)
            )
            run_whole(launch, launch.pack(*values, tables.ranks, tables.offsets, tables.times))

    def schedules(self, steps: int) -> tuple[tuple[Schedule, ...], bool]:
        """Each layer's schedule, and whether the layers run as a wavefront."""
        stack = self.stack
        layers = (
            Work(stack.target, Sizes.of(setup, self.batch), steps, stack.precision, packed=True)
            for setup in stack.setups
        )
        return choose_for_stack(tuple(layers), threads.available())

    def _build(self, bound: int) -> Launch:
        """What runs up to `bound` steps. It takes their number, x, y, side inputs and tables."""
        stack, available, (schedules, wavefront) = self.stack, threads.available(), self.schedules(bound)
        names = ["steps", "x", "y"]
        names += [f"extras[{n}].{word}" for n in range(len(self.extras)) for word in range(4)]
        arguments: list[Any] = [RuntimeArgument(name) for name in (*names, *_TABLES)]
        steps, x, y, *words, ranks, offsets, times = arguments
        extras = [SideInput(Sequence(*words[n : n + 3]), words[n + 3]) for n in range(0, len(words), 4)]
        count = min(len(schedules), available) if wavefront else max(each.threads for each in schedules)
        jobs, below, mode = [], 0, plan.Pass(stack.precision, streaming=True)
        for index, (layer, chosen) in enumerate(zip(stack.layers, schedules, strict=True)):
            sizes, is_last = Sizes.of(layer.setup, self.batch), index + 1 == len(schedules)
            prepared = plan.prepare(stack.target, layer.setup.program, sizes, bound, mode, chosen)
            scratch = memory.Buffer(prepared.scratch_bytes)
            between = memory.Buffer(0 if is_last else 4 * bound * self.batch * sizes.width)
            self._alive += [prepared, scratch, between]
            states = [state[index].ctypes.data for state in self.states] if layer.has_state else []
            job = layer.job(self.batch, steps, x, y if is_last else between.address, states, extras)._replace(
                plan=prepared.address,
                scratch=scratch.address,
                packed=stack.packed(index, chosen.team),
                first_thread=index % available * wavefront,
                below=below * wavefront,
                follows=index > 0 and count > 1 and not wavefront,
                ranks=ranks,
                offsets=offsets,
                times=times,
            )
            jobs.append(job)
            x, below = between.address, scratch.address
        return Launch(stack.target, prepared.kernel, jobs, count, arguments)


def _side_input(array: Floats) -> list[int]:
    """The address and the three strides, in floats."""
    return [
        array.ctypes.data,
        *(stride // 4 * (size > 1) for stride, size in zip(array.strides, array.shape, strict=True)),
    ]
