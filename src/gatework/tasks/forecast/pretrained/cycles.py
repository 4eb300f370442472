"""Simple forecasts for a cycle that the calendar does not know, such as a tide's or a ten-day rota's.

Each lag is judged as in YIN, the pitch detector: by how much the series differs from itself that many steps
earlier, over the mean of that for all shorter lags. Lags are weighed, not chosen, so the forecasts are
continuous in the data, average over a cycle's multiples, and follow a cycle of a fractional length.

Shapes: B series, W steps of the LSTM's window, L lags, O origins, K steps ahead.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gatework.tasks.forecast.pretrained import filters
from gatework.tasks.forecast.pretrained.filters import FLOOR, WINDOW

LONGEST_LAG = 64
RATE = 0.02  # of exponential smoothing
SHARPNESS = (6.0, 24.0)  # a lag's weight is its score to the minus this power
CANDIDATES, STEP_INPUTS = len(SHARPNESS), 2


class Cycle(NamedTuple):
    values: Tensor  # (B, L + W): the window, and the steps before it
    drift: Tensor  # (B, W, L): the usual change over each lag
    weights: Tensor  # (B, W, L, CANDIDATES)
    inputs: Tensor  # (B, W, STEP_INPUTS): how clear the cycle is, and how long

    def candidates(self, origins: Tensor, steps: Tensor) -> Tensor:
        """(B, O, K, CANDIDATES), for `origins` (O,) in the window and `steps` (O, K) ahead."""
        lags = torch.arange(1, LONGEST_LAG + 1, device=steps.device)
        cycles = (steps[..., None] + lags - 1) // lags  # (O, K, L)
        same = (LONGEST_LAG + origins[:, None] + steps)[..., None] - cycles * lags
        earlier = self.values.index_select(1, same.flatten()).unflatten(1, same.shape)
        by_lag = torch.addcmul(earlier, cycles.float(), self.drift.index_select(1, origins)[:, :, None])
        with torch.autocast(steps.device.type, enabled=False):  # values are far larger than their errors
            return by_lag @ self.weights.index_select(1, origins)


def find(x: Tensor, weight: Tensor, age: Tensor) -> Cycle:
    """For `x` (B, T), the weight of each value, and the steps since each row's first value."""
    window, lags = min(x.shape[1], WINDOW), torch.arange(1, LONGEST_LAG + 1, device=x.device)
    values = functional.pad(x, (LONGEST_LAG, 0))[:, -window - LONGEST_LAG :]
    steps = torch.arange(window, device=x.device)
    earlier = values.index_select(1, (LONGEST_LAG + steps - lags[:, None]).flatten())
    changes = x[:, None, -window:] - earlier.unflatten(1, (LONGEST_LAG, window))  # (B, L, W)
    pairs = (age[:, None, -window:] - lags[:, None] + 1).minimum(steps + 1)
    paired = weight[:, None, -window:] * (pairs > 0)
    total = filters.decayed_sums(paired, RATE).clamp_min(filters.TINY)
    drift = filters.decayed_sums(changes * paired, RATE) / total
    difference = filters.decayed_sums((changes - drift).abs() * paired, RATE) / total + 100 * FLOOR
    # A lag with few pairs may look good by chance, and one with fewer than three is not used.
    score = (difference * lags[:, None] / difference.cumsum(1) + 3 / pairs.clamp_min(1)).log()
    score = torch.where((pairs > 2) | (lags[:, None] == 1), score, 1e3)
    # (B, CANDIDATES, L, W), since softmax is slow where the last axis is short.
    weights = (score[:, None] * -torch.tensor(SHARPNESS, device=x.device)[:, None, None]).softmax(2)
    inputs = [score.amin(1).clamp_max(1), (weights[:, -1] * lags.log()[:, None]).sum(1) - 2.5]
    return Cycle(values, drift.mT, weights.transpose(1, 3), torch.stack(inputs, 2))
