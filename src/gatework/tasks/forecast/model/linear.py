"""The linear path: all steps of the horizon at once, from lags, the calendar and past covariates."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gatework.tasks.forecast.data.panel import Origins, Panel
from gatework.tasks.forecast.data.windows import Batch, Scaling, View, Windows
from gatework.tasks.forecast.model import ridge

FOLDS = 4


@dataclass(frozen=True)
class Recipe:
    """The linear path's features. A model file keeps it."""

    view: View
    anchor: int = 0  # the naive forecast that it corrects, and falls back on when the penalty is high
    separate: bool = False  # whether each target has its own weights
    past_lags: int = 0  # how many recent values of each past covariate it reads
    harmonics: int = 3
    # Ridge shrinks a feature less the larger it is. A few summaries carry most of the signal.
    mean_gain: float = 20.0
    calendar_gain: float = 40.0
    past_gain: float = 5.0

    @property
    def spans(self) -> list[int]:
        """1, 2, 4 and so on: the means of so many last steps are features."""
        return [2**power for power in range((self.view.lookback - 1).bit_length())]

    @property
    def size(self) -> int:
        view = self.view
        past = len(view.past_scales) * (self.past_lags + len(self.spans))
        return view.lookback + len(self.spans) + 1 + 2 * self.harmonics * len(view.cycles) + past

    def features(self, batch: Batch) -> Tensor:
        """(B, size)."""
        history, spans = batch.history, torch.tensor(self.spans)
        means = [history[:, -span:].mean(1, keepdim=True) for span in self.spans]
        # Sines at the origin are enough: those at any later step are a rotation of them.
        harmonic = torch.arange(1, self.harmonics + 1)[:, None]
        angles = batch.angles(torch.tensor([0])) * harmonic
        lags = torch.arange(-self.past_lags, 0)
        groups = [
            history,
            self.mean_gain * torch.cat([*means, torch.ones_like(history[:, :1])], 1),
            self.calendar_gain * torch.stack([angles.sin(), angles.cos()], 1) / harmonic**2,
            batch.past(lags, lags + 1),
            self.past_gain * batch.past(-spans, torch.zeros_like(spans)),
        ]
        return torch.cat([group.flatten(1) for group in groups], 1)


class LinearPath(nn.Module):
    """It is solved exactly, so it has buffers and no parameters, and it stays on the CPU."""

    weight: Tensor  # (1 or targets, features, H)
    error: Tensor  # (targets, H): the usual error on unseen windows, over their `mean_change`

    def __init__(self, recipe: Recipe, horizon: int) -> None:
        super().__init__()
        self.recipe, targets = recipe, len(recipe.view.asinh_scales)
        self.register_buffer("weight", torch.zeros(targets if recipe.separate else 1, recipe.size, horizon))
        self.register_buffer("error", torch.ones(targets, horizon))

    def forward(self, batch: Batch) -> Tensor:
        """(B, H), in the windows' units."""
        features, forecast = self.recipe.features(batch), batch.naive_forecasts[:, self.recipe.anchor].clone()
        for group, rows in _groups(self.recipe, batch.target):
            forecast[rows] += features[rows] @ self.weight[group]
        return forecast


@dataclass(frozen=True, eq=False)
class Trial:
    """How a recipe did in cross-validation."""

    recipe: Recipe
    score: float  # mean absolute error, in standard deviations of each series
    penalties: list[float]  # the best for each set of weights
    error: Tensor  # as `LinearPath.error`
    earlier: LinearPath | None = None  # the weights that the penalty pulls towards, in place of zero


class Regression:
    """A recipe's features and outcomes at a bounded sample of origins, from rows before `stops`."""

    def __init__(
        self, panel: Panel, recipe: Recipe, origins: Origins, stops: np.ndarray, earlier: LinearPath | None
    ) -> None:
        self.earlier = earlier
        self.panel, self.recipe, self.origins, self.stops = panel, recipe, origins, stops
        windows = Windows(panel, recipe.view)
        columns = zip(
            *(self._gather(windows.gather(o)) for o in origins.batches(windows.batch_size)), strict=True
        )
        self.x, self.anchor, self.mean_change, *scaling = (torch.cat(parts) for parts in columns)
        self.scaling, self.target = Scaling(*scaling), torch.from_numpy(origins.target)
        self.outcomes = panel.outcomes(origins, stops)
        self.known = torch.from_numpy(~np.isnan(self.outcomes))
        filled = panel.filled[origins.target[:, None], panel.rows_ahead(origins)]
        self.y = self.scaling.scaled(filled) - self.anchor
        weight = window_weights(panel.spreads(windows.values.numpy(), stops), origins, self.scaling)
        self.weight = weight / weight.square().mean().sqrt().clamp_min(1e-20)

    def _gather(self, batch: Batch) -> tuple[Tensor, ...]:
        scaling = batch.scaling
        anchor = self.earlier(batch) if self.earlier else batch.naive_forecasts[:, self.recipe.anchor].clone()
        return (
            self.recipe.features(batch),
            anchor,
            batch.mean_change,
            scaling.centre,
            scaling.scale,
            scaling.asinh_scale,
        )

    def cross_validate(self) -> Trial:
        """Folds are stretches of time, because neighbouring windows are nearly the same."""
        origins = self.origins
        age = origins.row - self.stops[origins.series]
        fold = torch.from_numpy(np.searchsorted(np.quantile(age, np.arange(1, FOLDS) / FOLDS), age))
        groups = _groups(self.recipe, self.target)
        predictions = torch.zeros(len(ridge.PENALTIES), *self.y.shape)
        for _, rows in groups:
            predictions[:, rows] = ridge.cross_validate(
                self.x[rows], self.y[rows], self.weight[rows], fold[rows]
            )
        # Judged in the data's own units, so that logarithms and the plain scale compete fairly.
        unit = self.panel.spreads(self.panel.actual, self.stops)[origins.target, origins.series]
        restored = (self.scaling.restored(prediction + self.anchor) for prediction in predictions)
        losses = np.array([np.nansum(np.abs(values - self.outcomes), 1) / unit for values in restored])
        penalties = [ridge.PENALTIES[-1]] * (self.panel.targets if self.recipe.separate else 1)
        total, residual = 0.0, self.y.clone()
        for group, rows in groups:
            best = int(losses[:, rows.numpy()].sum(1).argmin())
            penalties[group] = ridge.PENALTIES[best]
            total += losses[best, rows.numpy()].sum()
            residual[rows] -= predictions[best, rows]
        return Trial(
            self.recipe, total / int(self.known.sum()), penalties, self._usual_error(residual), self.earlier
        )

    def _usual_error(self, residual: Tensor) -> Tensor:
        weight = self.weight * self.known
        error, unit = (
            torch.zeros(self.panel.targets, self.panel.horizon).index_add_(0, self.target, values * weight)
            for values in (residual.abs(), self.mean_change)
        )
        # Each step's figure rests on few windows, so it is smoothed with its neighbours'.
        error, unit = (nn.functional.avg_pool1d(t, 3, 1, 1) for t in (error, unit))
        return torch.where(unit > 0, error / unit, 1.0).clamp(1e-4, 1e4)

    def solve(self, trial: Trial) -> LinearPath:
        path = LinearPath(self.recipe, self.panel.horizon)
        path.error.copy_(trial.error)
        for group, rows in _groups(self.recipe, self.target):
            problem = self.x[rows], self.y[rows], self.known[rows], self.weight[rows]
            path.weight[group] = ridge.fit(*problem, trial.penalties[group])
        if self.earlier:
            path.weight += self.earlier.weight
        return path


def window_weights(spreads: np.ndarray, origins: Origins, scaling: Scaling) -> Tensor:
    """(B, 1): turns an error in a window's units into standard deviations of its series."""
    return (scaling.scale / torch.from_numpy(spreads[origins.target, origins.series])[:, None]).float()


def _groups(recipe: Recipe, target: Tensor) -> list[tuple[int, Tensor]]:
    """Each set of weights, and the windows that use it."""
    group = target * recipe.separate
    return [(int(label), group == label) for label in group.unique()]
