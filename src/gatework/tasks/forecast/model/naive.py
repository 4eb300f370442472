"""Naive forecasts: the baselines, and what is delivered where one of them clearly does better."""

from dataclasses import dataclass

import torch
from torch import Tensor

DRIFT_STEPS = 48  # about so many last steps give the slope


@dataclass(frozen=True)
class Naive:
    """The last `period` values again and again; with `drift`, moved along their recent trend.

    That trend is a constant amount in each step, or if `compound`, a constant rate of growth.
    """

    period: int = 1
    drift: bool = False
    compound: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.period <= 10**6:
            raise ValueError("the period is out of range")

    def __str__(self) -> str:
        repeated = "the last value" if self.period == 1 else f"the last {self.period} steps"
        trend = " at the recent rate of growth" if self.compound else " along the recent trend"
        return f"repeating {repeated}{trend if self.drift else ''}"

    @property
    def lookback(self) -> int:
        return 1 + self.period * max(DRIFT_STEPS // self.period, 1) if self.drift else self.period

    def __call__(self, history: Tensor, horizon: int) -> Tensor:
        """(B, horizon) from (B, lookback), which has NaN only before its first value.

        A history that is shorter than the period gives its last value.
        """
        steps, last, size = torch.arange(horizon), history[:, -1:], self.lookback
        length = (~history.isnan()).sum(1, keepdim=True)
        forecast = torch.where(
            length >= self.period, history[:, size - self.period + steps % self.period], last
        )
        if not self.drift:
            return forecast
        seasons = (length - 1).clamp_min(0) // self.period
        first = history.gather(1, size - 1 - seasons * self.period)
        ahead = (1 + steps // self.period).double() / seasons.clamp_min(1)
        linear = forecast + (last - first) * ahead
        if not self.compound:
            return linear
        growth = ((last / first).log() * ahead).clamp(-30, 30).exp()
        return torch.where((first > 0) & (last > 0), forecast * growth, linear)
