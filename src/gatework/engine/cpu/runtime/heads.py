"""Narrow heads would leave much of each register empty, so neighbouring ones are merged."""

import torch
from torch import Tensor

from gatework.engine.call import Setup, Tensors

WIDEST_REGISTER = 16  # floats
_MOST_MERGED = 64  # units; beyond this, the zeros between heads cost more than their empty lanes


def fill_registers(setup: Setup) -> bool:
    """Whether each head starts on a register, in every target."""
    return not any(size % (setup.heads * WIDEST_REGISTER) for size in (setup.hidden, setup.width))


def kernel_heads(setup: Setup) -> int:
    """The most heads, each a run of the layer's own, that take more than half a register."""
    units = setup.hidden // setup.heads
    for run in range(1, min(setup.heads, _MOST_MERGED // units) + 1):
        if setup.heads % run == 0 and (run * units > WIDEST_REGISTER // 2 or run == setup.heads):
            return setup.heads // run
    return setup.heads


def with_kernel_heads(setup: Setup, tensors: Tensors) -> tuple[Setup, Tensors]:
    """The same call with `kernel_heads`. `tensors` end with each direction's weights. Differentiable."""
    if (heads := kernel_heads(setup)) == setup.heads:
        return setup, tensors
    merged = setup._replace(heads=heads)
    shapes = list(zip(setup.weight_shapes(), merged.weight_shapes(), strict=True)) * setup.directions
    weights = [
        weight if before == after else _merged(weight, setup.heads // heads, setup.hidden // setup.heads)
        for weight, (before, after) in zip(tensors[-len(shapes) :], shapes, strict=True)
    ]
    return merged, (*tensors[: -len(shapes)], *weights)


def _merged(weight: Tensor, run: int, units: int) -> Tensor:
    """(rows, K) to (rows, run * K): each `run` blocks of `units` rows go on the diagonal of one block."""
    diagonal = torch.eye(run, dtype=torch.bool, device=weight.device)[:, None, :, None]
    return torch.where(diagonal, weight.reshape(-1, run, units, 1, weight.shape[1]), 0).view(len(weight), -1)
