"""Simple forecasts that keep only the two lowest harmonics of a seasonal profile.

A few years of days give a noisy profile, while its first harmonics are known well.

Shapes: B series, T steps, W steps of the LSTM's window, O origins, K steps ahead.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gatework.tasks.forecast.pretrained import filters
from gatework.tasks.forecast.pretrained.filters import RECENT, SLOW, WINDOW

CANDIDATES = 3


class Harmonics(NamedTuple):
    period: int
    start: int  # the step at which the window begins
    level: Tensor  # (B, W, CANDIDATES)
    coefficients: Tensor  # (B, W, 4), of `_basis`

    def candidates(self, origins: Tensor, steps: Tensor) -> Tensor:
        """(B, O, K, CANDIDATES), for `origins` (O,) in the window and `steps` (O, K) ahead."""
        basis = _basis(self.start + origins[:, None] + steps, self.period)
        profile = (self.coefficients.index_select(1, origins)[:, :, None] * basis).sum(3, keepdim=True)
        return self.level.index_select(1, origins)[:, :, None] + profile


def fit(x: Tensor, profile: Tensor, mean: Tensor, weight: Tensor, seen: Tensor, period: int) -> Harmonics:
    """Each tensor is (B, T). `mean` is over the last cycle, and `seen` says if a whole one has passed."""
    basis = _basis(torch.arange(x.shape[1], device=x.device), period).T
    sums = filters.moving_sum(profile[:, None] * basis, period)[..., -RECENT:]
    coefficients = sums * (2 / period) * seen[:, None, -RECENT:]
    adjusted = x[:, -RECENT:] - (coefficients * basis[:, -RECENT:]).sum(1)
    level = [
        adjusted[:, -WINDOW:],
        filters.smoothed(adjusted[:, None], weight, SLOW)[:, 0],
        mean[:, -WINDOW:],
    ]
    return Harmonics(
        period, max(x.shape[1] - WINDOW, 0), torch.stack(level, 2), coefficients[..., -WINDOW:].mT
    )


def _basis(steps: Tensor, period: int) -> Tensor:
    """(..., 4): two sines and two cosines; zero for a harmonic that the period is too short to hold."""
    orders = torch.tensor([1, 2], device=steps.device)
    angles = (steps[..., None] * orders % period) * (2 * torch.pi / period)
    return torch.cat([angles.sin(), angles.cos()], -1) * (2 * orders < period).repeat(2)
