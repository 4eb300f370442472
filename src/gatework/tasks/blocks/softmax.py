"""The training loss for a large vocabulary, where the output layer would cost more than all the rest."""

from typing import Any

import torch
from torch import Tensor

from gatework.tasks.blocks.dense import linear

_FEWEST_CANDIDATES = 1024
_ROUNDING = 256  # few distinct shapes, since oneDNN generates code for each


def sampled_loss(
    features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, counts: Tensor, smoothing: float = 0.0
) -> Tensor:
    """The mean cross-entropy of `linear(features, weight, bias)`, scored on a sample of the vocabulary.

    features: (N, D). weight: (V, D). targets: (N,). counts: (V,), how often each token is a target.
    Label `smoothing` enters the gradient only, so that the value stays a plain cross-entropy.
    """
    present = targets.unique()
    size = max(_FEWEST_CANDIDATES, -(-2 * len(present) // _ROUNDING) * _ROUNDING)
    if 3 * size < 2 * len(weight):
        chosen, chance = draw_candidates(counts, present, size)
        weight, bias = weight.index_select(0, chosen), bias[chosen] - chance.log()
        targets = torch.searchsorted(chosen, targets)
    return _CrossEntropy.apply(linear(features, weight, bias).float(), targets, smoothing)


class _CrossEntropy(torch.autograd.Function):
    """Turns the logits into their own gradient. torch's version fills three more arrays of their size."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        chances = torch.softmax(logits, 1, out=logits.detach())
        right = chances.gather(1, targets[:, None])
        chances.scatter_(1, targets[:, None], right - (1 - smoothing))
        ctx.save_for_backward(chances.sub_(smoothing / logits.shape[1]) if smoothing else chances)
        return -right.clamp_min(1e-30).log().mean()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        [errors] = ctx.saved_tensors
        return errors.mul_(grad / len(errors)), None, None


def draw_candidates(counts: Tensor, present: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """`size` tokens in rising order, among them all that are `present`, and the chance that each had.

    This is priority sampling (Duffield, Lund and Thorup, 2007): with each term divided by its chance,
    a sum over the sample is an unbiased estimate of the sum over the vocabulary.
    """
    weights = (counts + 1.0).sqrt().index_fill_(0, present, torch.inf)
    priorities, ranked = (weights / (1 - torch.rand_like(weights))).topk(size + 1)
    chosen = ranked[:-1].sort().values
    return chosen, (weights[chosen] / priorities[-1]).clamp_max(1)
