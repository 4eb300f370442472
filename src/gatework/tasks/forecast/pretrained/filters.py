"""Causal filters along the last axis, in operators that ONNX has."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

WINDOW = 128  # the last steps, which the LSTM reads
RECENT = 256  # the last steps, which exponential smoothing reads
FAST, SLOW = 0.3, 0.06  # rates of exponential smoothing
TINY = 1e-12
FLOOR = 1e-5  # keeps scales above zero, in units of the mean absolute change


def lagged(x: Tensor, lag: int) -> Tensor:
    """The value `lag` steps earlier, or zero where there is none."""
    lag = min(lag, x.shape[-1])
    return functional.pad(x, (lag, -lag)) if lag < x.shape[-1] else torch.zeros_like(x)


def carried(x: Tensor) -> Tensor:
    """Each NaN takes the last value before it, and leading ones take the first value.

    ONNX has no running maximum, so the known values are listed by their rank, and looked up.
    """
    known = ~x.isnan()
    rank = known.long().cumsum(-1)
    by_rank = functional.pad(torch.full_like(x, torch.nan), (1, 0), value=torch.nan)
    return by_rank.scatter(-1, rank * known, x).gather(-1, rank.clamp_min(1))


def by_cycle(x: Tensor, period: int) -> Tensor:
    """(B, T) to (B, cycles, period), with NaN before the first step."""
    return functional.pad(x, (-x.shape[1] % period, 0), value=torch.nan).unflatten(1, (-1, period))


def moving_sum(x: Tensor, steps: int) -> Tensor:
    total = x.double().cumsum(-1)
    return (total - lagged(total, steps)).float()


def median_of_three(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return a.minimum(b).maximum(a.maximum(b).minimum(c))


def moving_median(x: Tensor, age: Tensor) -> Tensor:
    """The median of the last three steps. `age` counts steps from each row's first value."""
    return torch.where(age < 2, x, median_of_three(x, lagged(x, 1), lagged(x, 2)))


def smoothed(x: Tensor, weight: Tensor, rate: float) -> Tensor:
    """Exponentially weighted means at the last `WINDOW` steps: (B, C, T) and (B, T) to (B, C, W)."""
    x, weight = x[..., -RECENT:], weight[:, None, -RECENT:]
    sums = decayed_sums(torch.cat([weight, x * weight], 1), rate)
    return sums[:, 1:] / sums[:, :1].clamp_min(TINY)


def decayed_sums(x: Tensor, rate: float) -> Tensor:
    """Exponentially weighted sums of at most `RECENT` steps, at the last `WINDOW` of them."""
    steps = x.shape[-1]
    return x @ torch.from_numpy(_decay_matrix(rate)[-steps:, -min(steps, WINDOW) :]).to(x.device)


def smoothed_by_phase(x: Tensor, weight: Tensor, rate: float, period: int, doublings: int) -> Tensor:
    """Exponentially weighted means of the same phase in 2 ** `doublings` cycles: (B, C, T) and (B, T)."""
    sums = torch.cat([weight[:, None], x * weight[:, None]], 1)
    for cycles in (2**i for i in range(doublings) if 2**i * period < x.shape[-1]):
        sums = sums.add(lagged(sums, cycles * period), alpha=(1 - rate) ** cycles)
    return sums[:, 1:] / sums[:, :1].clamp_min(TINY)


def signed_log(x: Tensor) -> Tensor:
    return x.sign() * x.abs().log1p()


@cache
def _decay_matrix(rate: float) -> np.ndarray:
    """(RECENT, WINDOW): the weight of each step in each mean. Tiny ones are zero, as denormals are slow."""
    distance = np.arange(RECENT - WINDOW, RECENT) - np.arange(RECENT)[:, None]
    weights = (1 - rate) ** np.abs(distance)
    return np.where((distance >= 0) & (weights > 1e-9), weights, 0).astype(np.float32)
