"""Runs a call as a sweep for each direction over a padded, time-major input.

The reference loop and the GPU back end differ only in how they do a sweep.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from gatework.cells import noise
from gatework.engine.call import Layout, Masks, Setup, Tensors


class Sweep(NamedTuple):
    setup: Setup
    reverse: bool
    keep: Tensor | None  # (B, width)
    present: Tensor | None  # (T, B): the real steps, unless all are
    reset: Tensor | None  # (T, B)
    keys: Tensor | None  # (T, B): zoneout's `noise.row_key`
    extras: tuple[Tensor, ...] = ()  # each (T, B, H)

    def during(self, times: slice) -> "Sweep":
        present, reset, keys = (None if each is None else each[times] for each in self[3:6])
        extras = tuple(extra[times] for extra in self.extras)
        return self._replace(present=present, reset=reset, keys=keys, extras=extras)


# (sweep, x of (T, B, I), states of (B, ·), one direction's weights) -> (output, *final states, *records)
Sweeper = Callable[[Sweep, Tensor, list[Tensor], list[Tensor]], tuple[Tensor, ...]]


def run(sweeper: Sweeper, setup: Setup, masks: Masks, tensors: Tensors) -> tuple[Tensor, ...]:
    count, each = setup.outline.states, len(setup.weight_shapes())
    x, present, positions = _as_padded(setup, masks, tensors[0])
    first_weight = 1 + count + len(setup.outline.extras)
    extras = tuple(_as_padded(setup, masks, extra)[0] for extra in tensors[1 + count : first_weight])
    shapes = setup._replace(layout=Layout.TIME_MAJOR).state_shapes(x.shape[1])
    initial = [
        x.new_zeros(shape) if state is None else state.reshape(shape)
        for state, shape in zip(tensors[1 : 1 + count], shapes, strict=True)
    ]
    sweeps = []
    for direction in range(setup.directions):
        keep = None if masks.keep is None else masks.keep[direction]
        keys = None if masks.seeds is None else noise.row_key(masks.seeds[direction], positions.int())
        sweep = Sweep(setup, direction == 1, keep, present, masks.reset, keys, extras)
        own = list(tensors[first_weight + direction * each :][:each])
        sweeps.append(sweeper(sweep, x, [state[direction] for state in initial], own))
    outputs, *others = zip(*sweeps, strict=True)
    if setup.layout == Layout.SINGLE_STEP:
        return tuple(final[0] for final in others[:count])
    output = torch.cat(outputs, -1) if len(outputs) > 1 else outputs[0]
    finals, records = (
        [torch.stack(values) for values in group] for group in (others[:count], others[count:])
    )
    if setup.layout == Layout.PACKED:
        return output[present], *finals, *(record[:, present] for record in records)
    return (
        output.transpose(0, 1).contiguous() if setup.layout == Layout.BATCH_MAJOR else output,
        *finals,
        *records,
    )


def _as_padded(setup: Setup, masks: Masks, x: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
    """x as (T, B, I) with zeros where a step is not real, the real steps, and their indices in x."""
    present = masks.mask
    if (sizes := masks.batch_sizes) is not None:
        rows = torch.arange(int(sizes[0]), device=sizes.device)
        present = (rows < sizes[:, None]).to(x.device)
        positions = ((sizes.cumsum(0) - sizes)[:, None] + rows).to(x.device)
        x = x[positions * present]
    else:
        x = x[None] if setup.layout == Layout.SINGLE_STEP else x
        x = x.transpose(0, 1) if setup.layout == Layout.BATCH_MAJOR else x
        positions = torch.arange(x.shape[0] * x.shape[1], device=x.device).view(x.shape[:2])
    if masks.lengths is not None:
        within = torch.arange(x.shape[0], device=x.device)[:, None] < masks.lengths.to(x.device)
        present = within if present is None else present & within
    return x if present is None else torch.where(present[..., None], x, 0), present, positions
