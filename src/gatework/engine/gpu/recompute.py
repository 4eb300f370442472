"""`recompute=True`: keep the states at the start of each segment of time, and later run it again.

The directions meet their segments in opposite orders, so here they take turns.
"""

from collections.abc import Iterator, Sequence
from math import isqrt
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gatework.engine.call import Layout, Masks, Setup, Tensors
from gatework.engine.gpu import calls
from gatework.engine.gpu.plan import Plan
from gatework.engine.gpu.steps import Steps, present_steps, sizes_of, steps_of

SHORTEST_SEGMENT = 64


def checkpoints_shape(setup: Setup, steps: Any, batch: Any) -> tuple[Any, ...]:
    """The sizes may be symbolic, so there is room for the shortest segments."""
    return setup.directions, steps // SHORTEST_SEGMENT + 1, setup.outline.states, batch, setup.hidden


class Segment(NamedTuple):
    number: int
    part: slice  # of a time-major tensor's first axis
    steps: Steps
    inputs: list[Tensor]  # x and the side inputs, in float32


class Recomputed:
    """One call. `plans` are those of `Spec.for_segments`, without and with a tape."""

    def __init__(self, plans: Sequence[Plan], setup: Setup, masks: Masks, x: Tensor) -> None:
        self._plans, self._setup, self._spec = plans, setup, plans[0].spec
        self._count, self._batch = sizes_of(setup.layout, masks, x)
        if self._spec.masked:
            masks = masks._replace(
                lengths=None, mask=present_steps(masks, self._count, self._batch, x.device)
            )
        self._masks, self._states = masks, plans[0].first_extra - 1
        self._widths = [shape[-1] for shape in setup.state_shapes(self._batch)]

    def forward(self, tensors: Tensors) -> tuple[list[Tensor], Tensor]:
        x, setup, plan = tensors[0], self._setup, self._plans[0]
        results = [x.new_empty(shape) for shape in setup.result_shapes(x.shape[:-1], self._batch)]
        checkpoints = x.new_zeros(checkpoints_shape(setup, self._count, self._batch), dtype=torch.float32)
        for direction in range(setup.directions):
            weights, states = self._weights(tensors, direction), self._own_states(tensors[1:], direction)
            for segment in self._segments(tensors, direction, backward=False):
                for kept, state in zip(self._kept(checkpoints, direction, segment), states, strict=True):
                    if state is not None:
                        kept.copy_(state)
                found = calls.forward(plan, segment.steps, self._tensors(segment, states, weights))[0]
                states = found[1 : 1 + self._states]
                for whole, part in zip(
                    self._own_results(results, direction, segment, states), found, strict=True
                ):
                    if whole is not part:
                        whole.copy_(part)
            for final, state in zip(results[1:], states, strict=False):
                final[direction] = state[0]
        return results, checkpoints

    def backward(
        self, tensors: Tensors, checkpoints: Tensor, gradients: Tensors, needed: Sequence[bool]
    ) -> list[Tensor | None]:
        plan, each = self._plans[1], len(self._plans[1].weight_shapes)
        found: list[Any] = [
            tensor.new_zeros(tensor.shape, dtype=torch.float32) if need else None
            for tensor, need in zip(tensors, needed, strict=True)
        ]
        for direction in range(self._setup.directions):
            weights, carried = self._weights(tensors, direction), self._own_states(gradients[1:], direction)
            own = slice(plan.first_weight + direction * each, plan.first_weight + (direction + 1) * each)
            wanted = [
                needed[0],
                *[True] * self._states,
                *needed[plan.first_extra : plan.first_weight],
                *needed[own],
            ]
            for segment in self._segments(tensors, direction, backward=True):
                given = self._tensors(segment, self._kept(checkpoints, direction, segment), weights)
                incoming = [
                    g if g is None else g.float()
                    for g in self._own_results(gradients, direction, segment, carried)
                ]
                tape = calls.forward(plan, segment.steps, given)[1]
                parts: list[Any] = calls.backward(plan, segment.steps, given, tape, incoming, wanted)
                carried = parts[1 : plan.first_extra]
                for index in (0, *range(plan.first_extra, plan.first_weight)):
                    if needed[index]:
                        self._time_major(found[index])[segment.part] += parts[index]
                for total, part in zip(found[own], parts[plan.first_weight :], strict=True):
                    if total is not None:
                        total += part
            for total, gradient in zip(found[1:], carried, strict=False):
                if total is not None:
                    total[direction] = gradient[0]
        return [gradient if gradient is None else gradient.to(tensors[0].dtype) for gradient in found]

    def _segments(self, tensors: Tensors, direction: int, backward: bool) -> Iterator[Segment]:
        masks, length, plan = self._masks, max(isqrt(self._count), SHORTEST_SEGMENT), self._plans[0]
        setup, starts = plan.setup._replace(zoneout=self._setup.zoneout), range(0, self._count, length)
        offsets = None if masks.batch_sizes is None else [0, *masks.batch_sizes.cumsum(0).tolist()]
        for start in reversed(starts) if direction != backward else starts:
            times = slice(start, min(start + length, self._count))
            part = times if offsets is None else slice(offsets[times.start], offsets[times.stop])
            in_time = [
                each if each is None else each[times] for each in (masks.batch_sizes, masks.mask, masks.reset)
            ]
            noise = [each if each is None else each[direction, None] for each in (masks.keep, masks.seeds)]
            x = self._time_major(tensors[0])[part].float()
            steps = steps_of(setup, Masks(in_time[0], None, *in_time[1:], *noise), x, self._batch)
            steps.arguments.update(
                reverse=direction, origin=part.start * (self._batch if offsets is None else 1)
            )
            extras = [
                self._time_major(extra)[part] for extra in tensors[plan.first_extra : plan.first_weight]
            ]
            extras = [e.float() if e.stride(-1) else e[..., :1].float().expand(e.shape) for e in extras]
            yield Segment(start // length, part, steps, [x, *extras])

    def _time_major(self, tensor: Tensor) -> Tensor:
        return tensor.transpose(0, 1) if self._setup.layout == Layout.BATCH_MAJOR else tensor

    def _tensors(self, segment: Segment, states: Tensors, weights: Tensors) -> Tensors:
        return segment.inputs[0], *states, *segment.inputs[1:], *weights

    def _weights(self, tensors: Tensors, direction: int) -> list[Tensor]:
        each = len(self._plans[0].weight_shapes)
        return [weight.float() for weight in tensors[self._plans[0].first_weight + direction * each :][:each]]

    def _own_states(self, states: Tensors, direction: int) -> list[Any]:
        return [
            state if state is None else state[direction, None].float() for state in states[: self._states]
        ]

    def _kept(self, checkpoints: Tensor, direction: int, segment: Segment) -> list[Tensor]:
        kept = checkpoints[direction, segment.number]
        return [state[None, :, :width] for state, width in zip(kept, self._widths, strict=True)]

    def _own_results(self, results: Tensors, direction: int, segment: Segment, states: Tensors) -> list[Any]:
        """Views of a segment's share of the results, or of their gradients, with `states` between them."""
        output, records = results[0], results[1 + self._states :]
        if output is not None:
            output = self._time_major(output)[segment.part].chunk(self._setup.directions, -1)[direction]
        return [
            output,
            *states,
            *(each if each is None else each[direction, None, segment.part] for each in records),
        ]
