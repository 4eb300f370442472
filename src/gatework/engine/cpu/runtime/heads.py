"""The kernels take heads of whole registers. Smaller or odd heads are merged until they are."""

import math

import torch
from torch import Tensor

from gatework.engine.call import Setup, Tensors

WIDEST_REGISTER = 16  # floats


def kernel_heads(setup: Setup) -> int:
    """The most heads, each a run of the layer's own, that start on a register in every target."""
    if setup.heads == 1 or setup.hidden % WIDEST_REGISTER or setup.width % WIDEST_REGISTER:
        return 1
    return math.gcd(setup.heads, setup.hidden // WIDEST_REGISTER, setup.width // WIDEST_REGISTER)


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
