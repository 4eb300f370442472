"""The recurrent network, which corrects the linear path's forecast and predicts the scale of its error.

It reads the history in patches of several steps, and then runs on through patches of the linear forecast,
so the whole horizon takes one call. Shapes: B windows, P steps in a patch, N patches back, M patches ahead.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gatework.tasks.cells import LAYERS, Cell
from gatework.tasks.forecast.data.windows import Batch, View

MOST_PATCHES = 24


@dataclass(frozen=True)
class Shape:
    """The network's sizes. A model file keeps them."""

    cell: Cell
    hidden: int
    patch: int
    dropout: float
    scarce: bool  # whether data is scarce, so that training needs more noise than dropout gives


def patch_length(view: View, horizon: int) -> int:
    """Whole seasons where the window holds several, so that each input sees the same phase at every step."""
    unit = view.change_lag if 4 * view.change_lag <= view.lookback else 1
    return min(unit * math.ceil((view.lookback + horizon) / (unit * MOST_PATCHES)), view.lookback)


class Inputs(NamedTuple):
    history: Tensor  # (N, B, 2P + past covariates): values, changes, covariates' means
    linear: Tensor  # (M, B, P)
    naive_forecasts: Tensor  # (M, B, naive_count, P): their distance from the linear one, over `mean_change`
    calendar: Tensor  # (N + M, B, 2 * cycles + 1): sines, cosines, and whether the patch lies ahead
    future: Tensor  # (N + M, B, P * known-future covariates)
    target: Tensor  # (B,)


class Network(nn.Module):
    def __init__(self, shape: Shape, view: View, horizon: int) -> None:
        super().__init__()
        self.shape, self.view, self.horizon = shape, view, horizon
        patch, width = shape.patch, shape.hidden // 2
        self.back, self.ahead = view.lookback // patch, math.ceil(horizon / patch)
        self.read_history = nn.Linear(2 * patch + len(view.past_scales), width)
        self.read_naive = nn.Linear(patch * (1 + view.naive_count), width)
        self.read_context = nn.Linear(1 + 2 * len(view.cycles) + patch * len(view.future_scales), width)
        self.targets = nn.Parameter(torch.zeros(len(view.asinh_scales), width))
        self.recurrent = LAYERS[shape.cell](width, shape.hidden)
        self.mix = nn.Linear(shape.hidden + width, 2 * shape.hidden)
        self.write = nn.Linear(2 * shape.hidden, 2 * patch + view.naive_count)
        for weight in self.write.parameters():
            nn.init.zeros_(weight)  # so training starts from exactly the linear forecast

    def inputs(self, batch: Batch, linear: Tensor) -> Inputs:
        patch = self.shape.patch
        begins = patch * torch.arange(-self.back, self.ahead)
        first, padding = self.view.lookback - self.back * patch, self.ahead * patch - self.horizon
        values = [
            t[:, first:].unflatten(1, (-1, patch)) for t in (batch.history, batch.changes / batch.mean_change)
        ]
        naive_forecasts = (batch.naive_forecasts - linear[:, None]) / batch.mean_change[:, None]
        angles = batch.angles(begins)
        future = functional.pad(batch.future()[:, first:], (0, 0, 0, padding))
        by_window = [
            torch.cat([*values, batch.past(begins[: self.back], begins[: self.back] + patch)], 2),
            functional.pad(linear, (0, padding)).unflatten(1, (-1, patch)),
            functional.pad(naive_forecasts, (0, padding)).unflatten(2, (-1, patch)).transpose(1, 2),
            torch.cat([angles.sin(), angles.cos(), (begins >= 0).expand(angles.shape[0], -1)[..., None]], 2),
            future.unflatten(1, (-1, patch)).flatten(2),
        ]
        device = self.targets.device
        return Inputs._make(
            [*(t.transpose(0, 1).contiguous().to(device) for t in by_window), batch.target.to(device)]
        )

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The correction over `mean_change`, and the log of a factor on the usual error: each (B, H)."""
        patch, rows = self.shape.patch, inputs.target.shape[0]
        dropout = self.shape.dropout * self.training
        noisy = self.training and self.shape.scarce
        # Turning half of the windows upside down slows the learning of single windows by heart.
        sign = 1 - 2 * torch.randint(2, (rows, 1), device=inputs.target.device) if noisy else 1
        history = self.read_history(inputs.history * sign)
        if dropout:
            history = history * (torch.rand_like(history[..., :1]) >= dropout)  # whole patches
        naive_forecasts = self.read_naive(
            torch.cat([inputs.linear, 3 * (inputs.naive_forecasts / 3).tanh().flatten(2)], 2) * sign
        )
        context = torch.cat([inputs.calendar, inputs.future * sign], 2)
        steps = (
            torch.cat([history, naive_forecasts]) + self.read_context(context) + self.targets[inputs.target]
        )
        states, _ = self.recurrent(functional.dropout(steps, dropout, noisy))
        mixed = functional.gelu(self.mix(torch.cat([states[self.back :], naive_forecasts], 2)))
        own, log_scale, shares = self.write(functional.dropout(mixed, dropout)).tensor_split(
            [patch, 2 * patch], dim=2
        )
        correction = own * sign + (shares[..., None] * inputs.naive_forecasts).sum(2)
        return self._by_step(correction), self._by_step(log_scale).clamp(-5, 5)

    def _by_step(self, patches: Tensor) -> Tensor:
        return patches.transpose(0, 1).flatten(1)[:, : self.horizon]
