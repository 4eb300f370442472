"""All that follows from a call's setup and shape, worked out once: its checks, results and launches."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import torch

from gatework.engine.call import Layout, Setup
from gatework.engine.cpu.codegen.target import Target
from gatework.engine.cpu.kernels import pointwise
from gatework.engine.cpu.layout import CHECKPOINT_STEPS, tape_slots
from gatework.engine.cpu.runtime import memory, plan, pointers
from gatework.engine.cpu.runtime.call_launch import PreparedLaunch, prepare_launch
from gatework.engine.cpu.runtime.jobs import Lengths, SequenceGradient
from gatework.engine.cpu.runtime.pointers import Shape
from gatework.engine.cpu.runtime.schedule import Schedule, Sizes, Work, choose, choose_for_stack

HALF_DTYPES = (torch.bfloat16, torch.float16)

_FEW_SLOTS = 24  # narrowing the weights at each call takes longer than multiplying them by this many rows


def tape_size(
    target: Target, setup: Setup, slots: int, batch: int, dtype: torch.dtype = torch.float32
) -> int:
    """Floats kept for each direction's backward pass."""
    target = target.with_itemsize(dtype.itemsize)
    if setup.recompute:
        padded = -(-setup.hidden // target.lanes) * target.lanes
        return (slots // CHECKPOINT_STEPS + batch) * (len(setup.program.states) - 1) * padded
    return tape_slots(slots) * pointwise.tape_floats(target, setup.program, setup.hidden)


@lru_cache(maxsize=512)
def _stack(setup: Setup, batch: int, layers: int) -> tuple[tuple[Setup, ...], list[Shape], list[Shape]]:
    """Each layer's setup, and the shapes of the whole stack's states and weights."""
    upper = setup._replace(inputs=setup.directions * setup.width)
    setups = (setup, *[upper] * (layers - 1))
    states = [(layers * first, *rest) for first, *rest in setup.state_shapes(batch)]
    return setups, states, [shape for each in setups for shape in each.weight_shapes() * setup.directions]


class Specialised:
    """Functions that each serve one kind of call, and return None for any other."""

    FIRST = 16  # writing one takes as long as a few dozen small calls

    def __init__(self) -> None:
        self.functions: tuple[Callable[..., Any], ...] = ()
        self._misses = 0

    def missed(self, write: Callable[..., Callable[..., Any] | None], *arguments: Any) -> None:
        """After a call that none of them served. Ever more rarely, `write(*arguments)` adds one for it."""
        self._misses = misses = self._misses + 1
        if misses >= self.FIRST and misses.bit_count() == 1 and (function := write(*arguments)):
            self.functions = (*self.functions[-3:], function)


class CallPlan:
    """`leading` is x's shape without its features.

    A call without gradients may take 16-bit tensors, which are widened to `dtype`. It may also span several
    `layers`: its states are then the whole stack's, and each layer's weights follow in turn.
    """

    def __init__(
        self, host: Target, setup: Setup, dtype: torch.dtype, leading: tuple[int, ...], batch: int,
        steps: int, ragged: bool, is_empty: bool, layers: int,
    ) -> None:  # fmt: skip
        if min(batch, steps, setup.inputs, setup.hidden, setup.width) < 1 or setup.directions not in (1, 2):
            raise RuntimeError("fused kernels need at least one step, row, feature and unit")
        if dtype not in (torch.float32, torch.float64, *HALF_DTYPES):
            raise RuntimeError(f"fused kernels do not take {dtype}")
        self.stored_dtype, self.dtype = dtype, torch.float32 if dtype in HALF_DTYPES else dtype
        self.target, self.ragged = host.with_itemsize(self.dtype.itemsize), ragged
        self.setup, self.leading, self.batch, self.steps = setup, leading, batch, steps
        self.setups, states, weights = _stack(setup, batch, layers)
        self.program, self.single = setup.program, setup.layout == Layout.SINGLE_STEP
        self.padded = ragged and setup.layout != Layout.PACKED  # has steps that are never visited
        self.is_empty = is_empty  # no row has a step
        self.states = len(self.program.states)
        self.extras = range(1 + self.states, 1 + self.states + len(self.program.extras))  # among the tensors
        self.first_weight, self.state_shapes = self.extras.stop, states
        self.shapes = [
            (*leading, setup.inputs),
            *states,
            *[(*leading, setup.hidden)] * len(self.extras),
            *weights,
        ]
        self.result_shapes = setup.result_shapes(leading, batch)
        if layers > 1:
            self.result_shapes[1:] = states
        self.tape_shape = (setup.directions, tape_size(host, setup, prod(leading), batch, self.dtype))
        self.lengths = Lengths(steps=steps, positions=prod(leading), tape_size=self.tape_shape[1])
        self.saved_shapes = [*self.shapes, self.tape_shape, self.result_shapes[0]]
        self.checker = pointers.Checker(self.shapes, self.dtype)
        self.new_results = [memory.allocator(shape, self.dtype) for shape in self.result_shapes]
        self.precision = self.target.precision_for(setup.precision)
        # Whether inference keeps the packed weights. Without a conversion, packing is too quick to repay it.
        self.keeps_weights = self.precision != "fp32" or dtype in HALF_DTYPES
        self.forwards, self.backwards = Specialised(), Specialised()  # from `unrolled`
        self._alive: list[Any] = []
        self._launches: dict[tuple[bool, bool, bool, int], PreparedLaunch] = {}

    @cached_property
    def new_tape(self) -> memory.Allocator:
        return memory.allocator(self.tape_shape, self.dtype)

    @cached_property
    def saved_checker(self) -> pointers.Checker:
        """A single step saves no output."""
        return pointers.Checker(self.saved_shapes[:-1] if self.single else self.saved_shapes, self.dtype)

    @cached_property
    def state_checker(self) -> pointers.Checker:
        return pointers.Checker(self.state_shapes, self.dtype)

    @cached_property
    def leading_checker(self) -> pointers.Checker:
        """For the tensors before the weights."""
        return pointers.Checker(self.shapes[: self.first_weight], self.dtype)

    @cached_property
    def new_gradients(self) -> list[memory.Allocator]:
        return [memory.allocator(shape, self.dtype) for shape in self.shapes]

    @cached_property
    def no_output_gradient(self) -> list[SequenceGradient]:
        """Zeros, as for a single step, whose only results are its states."""
        zeros, *_ = pointers.of_gradient(None, self.result_shapes[0], self.dtype, self._alive)
        return [SequenceGradient(zeros, zeros, 0, 0)]

    def precision_for(self, training: bool) -> str:
        return "fp32" if training and prod(self.leading) <= _FEW_SLOTS else self.precision

    def schedules(self, mode: plan.Pass, available: int) -> tuple[tuple[Schedule, ...], bool]:
        """Each layer's schedule, and whether the layers run side by side, as a wavefront."""
        works = tuple(
            Work(
                self.target,
                Sizes.of(setup, self.batch),
                self._bound,
                mode.precision,
                mode.backward,
                mode.streaming,
            )
            for setup in self.setups
        )
        if len(works) > 1 and self.setup.directions == 1 and not self.ragged:
            return choose_for_stack(works, available)
        return tuple(choose(work, self.setup.directions, available, len(works)) for work in works), False

    def mode(self, backward: bool, training: bool, keeps_weights: bool) -> plan.Pass:
        return plan.Pass(
            precision=self.precision_for(training),
            backward=backward,
            keeps_tape=training,
            recompute=self.setup.recompute and training,
            streaming=keeps_weights,
            is_empty=self.is_empty,
        )

    def launch(self, backward: bool, training: bool, keeps_weights: bool, available: int) -> PreparedLaunch:
        key = backward, training, keeps_weights, available
        if (found := self._launches.get(key)) is None:
            mode = self.mode(backward, training, keeps_weights)
            schedules, is_wavefront = self.schedules(mode, available)
            found = prepare_launch(
                self.target,
                self.setups,
                self.batch,
                self._bound,
                mode,
                schedules,
                available if is_wavefront else 0,
            )
            inner_output = prod(self.result_shapes[0]) * self.dtype.itemsize if len(self.setups) > 1 else 0
            found = self._launches[key] = found._replace(scratch_bytes=found.scratch_bytes + inner_output)
        return found

    @property
    def _bound(self) -> int:
        """On the steps. Similar lengths share a plan."""
        return 1 << (self.steps - 1).bit_length()


plan_call = lru_cache(maxsize=512)(CallPlan)
