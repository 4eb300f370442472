"""Gathers and scales a batch of windows. Shapes: B windows, L steps back, H steps ahead."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from gatework.tasks.forecast.data.level_shifts import without_shifts
from gatework.tasks.forecast.data.panel import Origins, Panel

BATCH_VALUES = 2**20  # about how many values one batch gathers, outside training


@dataclass(frozen=True)
class View:
    """How windows are cut and scaled. A model file keeps it."""

    lookback: int
    seasons: tuple[int, ...]  # the periods that fit in a window
    # For each target, 0 for a linear scale. Otherwise values become asinh(value / asinh_scale), which acts as
    # a logarithm on growth and on multiplicative seasons, yet is defined at zero and below.
    asinh_scales: tuple[float, ...]
    cycles: tuple[int, ...] = ()  # the calendar's cycles in use
    past_scales: tuple[float, ...] = ()  # of the past covariates; empty when they are not in use
    future_scales: tuple[float, ...] = ()  # of the known-future covariates
    # (targets, known-future covariates): what one unit of each adds to each target. It is taken out of
    # the history, and put back into the forecast. Only models from before the `Adjuster` have any.
    effects: tuple[tuple[float, ...], ...] = ()
    recent: int = 48  # so many last steps count for half of a window's `mean_change`
    covariate_limit: float = 6.0  # in standard deviations, so that one wild reading cannot throw a forecast

    @property
    def naive_count(self) -> int:
        return 1 + 2 * len(self.seasons)

    @property
    def change_lag(self) -> int:
        """Changes are measured against the last season, or without one against the last step."""
        return next((season for season in self.seasons if 2 * season <= self.lookback), 1)


def _possibly(condition: Tensor) -> bool:
    """Whether it holds anywhere. An export sees no values, so it takes no shortcut."""
    return torch.compiler.is_compiling() or bool(condition.any())


def compress(values: Tensor, asinh_scale: Tensor) -> Tensor:
    return (
        torch.where(asinh_scale > 0, (values / asinh_scale).asinh(), values)
        if _possibly(asinh_scale)
        else values
    )


@dataclass(frozen=True, eq=False)
class Scaling:
    """Between the data's units and each window's own. It is float64, so 1e9 + 1 keeps its 1."""

    centre: Tensor  # (B, H) or (B, 1)
    scale: Tensor  # (B, 1)
    asinh_scale: Tensor  # (B, 1)

    def scaled(self, values: np.ndarray | Tensor) -> Tensor:
        """(B, H). The bound keeps a jump after a flat window finite."""
        scaled = (compress(torch.as_tensor(values), self.asinh_scale) - self.centre) / self.scale
        return scaled.clamp(-1e4, 1e4).float()

    def restored(self, scaled: Tensor) -> np.ndarray:
        return self.unscaled(scaled).numpy()

    def unscaled(self, scaled: Tensor) -> Tensor:
        values = scaled.cpu().double() * self.scale + self.centre
        if _possibly(self.asinh_scale):
            values = torch.where(
                self.asinh_scale > 0, self.asinh_scale * values.clamp(-300, 300).sinh(), values
            )
        return values


class Places(NamedTuple):
    """Where windows lie among the rows of a panel."""

    target: Tensor  # (B,)
    start: Tensor  # (B, 1): the series' first row
    first: Tensor  # (B, 1): the row of the target's first value
    ahead: Tensor  # (B, H): the rows to forecast


class Columns:
    """A panel's arrays as tensors, seen through a view. `shift_limits` are a `Blueprint`'s."""

    def __init__(
        self,
        view: View,
        filled: Tensor,
        past: Tensor,
        future: Tensor,
        calendar: Tensor,
        shift_limits: tuple[float, ...],
    ) -> None:
        self.shift_limits = torch.tensor(shift_limits, dtype=torch.float64)[:, None] if shift_limits else None
        self.view, self.filled, self.past, self.future, self.calendar = view, filled, past, future, calendar
        self.asinh_scales = torch.tensor(view.asinh_scales, dtype=torch.float64)[:, None]
        self.values = compress(filled, self.asinh_scales)  # (targets, rows)
        self.effects: Tensor | None = None
        if view.effects:
            self.effects = torch.tensor(view.effects, dtype=torch.float64) @ future.nan_to_num().T
            self.values = self.values - self.effects

    @cached_property
    def past_totals(self) -> tuple[Tensor, Tensor]:
        """Running sums and counts, each (rows + 1, past covariates): a span's mean is two look-ups."""
        known = ~self.past.isnan()
        earliest = self.past.gather(0, known.int().argmax(0, keepdim=True))
        shifted = (self.past - earliest) / torch.tensor(self.view.past_scales, dtype=torch.float64)
        sums, counts = (pad(t.cumsum(0), (0, 0, 1, 0)) for t in (shifted.nan_to_num(), known.long()))
        return sums, counts


class Windows(Columns):
    """A panel seen through a view. Windows are gathered for each batch and never all copied."""

    def __init__(
        self, panel: Panel, view: View, horizon: int | None = None, shift_limits: tuple[float, ...] = ()
    ) -> None:
        arrays = panel.filled, panel.past, panel.future, panel.calendar
        filled, past, future, calendar = map(torch.from_numpy, arrays)
        super().__init__(view, filled, past, future, calendar, shift_limits)
        self.panel, self.horizon = panel, horizon or panel.horizon

    @property
    def batch_size(self) -> int:
        width = (self.view.lookback + self.horizon) * (1 + len(self.view.future_scales))
        return int(np.clip(BATCH_VALUES // (width + 64 * len(self.view.past_scales)), 16, 2048))

    def gather(self, origins: Origins) -> "Batch":
        """Every origin needs at least one value before it."""
        panel, series, target = self.panel, origins.series, origins.target
        start, first = panel.starts[series, None], panel.first_values[target, series, None]
        ahead = start + origins.row[:, None] + np.arange(self.horizon)
        return Batch(self, Places._make(map(torch.from_numpy, (target, start, first, ahead))))


class Batch:
    """Windows that are each centred and scaled by their own history."""

    def __init__(self, windows: Columns, places: Places) -> None:
        self.windows, self.view = windows, windows.view
        view, (self.target, self._start, first, self._ahead) = windows.view, places
        self._origin = self._ahead[:, :1]
        self._length = self._origin - first
        self._back = self._origin + _steps_back(view, self._length)  # (B, L)
        offset = self._offset = self.target[:, None] * windows.values.shape[1]
        history = windows.values.take(self._back + offset)
        if windows.shift_limits is not None:
            history = without_shifts(history, view.change_lag, windows.shift_limits[self.target])
        centre = history.mean(1, keepdim=True)
        history -= centre
        # A flat window has no scale of its own. The floor keeps its forecast flat and finite.
        scale = history.norm(dim=1, keepdim=True) / view.lookback**0.5
        scale = scale.maximum(centre.abs() * 1e-13).clamp_min(1e-100)
        if windows.effects is not None:
            centre = centre + windows.effects.take(self._ahead + offset)
        self.history = (history / scale).float()  # (B, L)
        self.scaling = Scaling(centre, scale, windows.asinh_scales[self.target])

    @property
    def lowest(self) -> Tensor:
        """(B, 1): the least value in each history, in the data's units."""
        return self.windows.filled.take(self._back + self._offset).amin(1, keepdim=True)

    @cached_property
    def changes(self) -> Tensor:
        """(B, L); zero where the window holds nothing to compare with."""
        lag = self.view.change_lag
        return pad(self.history[:, lag:] - self.history[:, :-lag], (lag, 0))

    @cached_property
    def mean_change(self) -> Tensor:
        """(B, 1): the window's mean absolute difference. Errors are divided by it, as in MASE."""
        sizes, recent = self.changes.abs(), self.view.recent
        real = torch.arange(-self.view.lookback, 0) >= self.view.change_lag - self._length.clamp_max(
            self.view.lookback
        )
        # A history too short to fill the window has few changes, so its whole spread counts as one more.
        short = self._length < self.view.lookback
        means = [
            ((sizes * real)[:, n:].sum(1, True) + short) / (real[:, n:].sum(1, True) + short)
            for n in (0, -recent)
        ]
        return (means[0] + means[1]) / 2 + 1e-3

    @cached_property
    def naive_forecasts(self) -> Tensor:
        """(B, naive_count, H): the last value; and for each season, the last one and the mean one."""
        horizon = self._ahead.shape[1]
        naive_forecasts = [self.history[:, -1:].expand(-1, horizon)]
        for period in self.view.seasons:
            cycles = self.history[:, self.view.lookback % period :].unflatten(1, (-1, period))
            usual = cycles.mean(1)
            usual = usual + (cycles[:, -1] - usual).mean(1, keepdim=True)  # at the last season's level
            phase = torch.arange(horizon) % period
            naive_forecasts += [cycles[:, -1, phase], usual[:, phase]]
        return torch.stack(naive_forecasts, 1)

    def angles(self, steps: Tensor) -> Tensor:
        """The place in each calendar cycle at these steps from the origin: (B, steps, cycles)."""
        sines, cosines = self.windows.calendar.tensor_split(2, dim=1)
        rows, cycles = (self._origin + steps).maximum(self._start), list(self.view.cycles)
        return torch.atan2(sines[rows][..., cycles], cosines[rows][..., cycles])

    def past(self, begins: Tensor, ends: Tensor) -> Tensor:
        """Past covariates' means over spans of steps, less their window's: (B, spans, covariates)."""
        if not self.view.past_scales:
            return torch.empty(self.target.shape[0], len(begins), 0)
        sums, counts = self.windows.past_totals
        first = (self._origin + torch.cat([begins, torch.tensor([-self.view.lookback])])).maximum(self._start)
        last = (self._origin + torch.cat([ends, torch.tensor([0])])).maximum(self._start)
        means = (sums[last] - sums[first]) / (counts[last] - counts[first])
        return self._bounded(means[:, :-1] - means[:, -1:])

    def future(self) -> Tensor:
        """Known-future covariates less their mean over the history: (B, L + H, covariates)."""
        if not self.view.future_scales:
            return torch.empty(self.target.shape[0], self.view.lookback + self._ahead.shape[1], 0)
        values = self.windows.future[torch.cat([self._back, self._ahead], 1)]
        values -= values[:, : self.view.lookback].nanmean(1, keepdim=True)
        return self._bounded(values / torch.tensor(self.view.future_scales, dtype=torch.float64))

    def _bounded(self, values: Tensor) -> Tensor:
        return values.float().nan_to_num().clamp(-self.view.covariate_limit, self.view.covariate_limit)


def _steps_back(view: View, length: Tensor) -> Tensor:
    """-L to -1. A history whose `length` (B, 1) is below L is extended backwards by its first season."""
    steps = torch.arange(-view.lookback, 0)
    if not _possibly(length < view.lookback):
        return steps
    cycle = length
    for period in view.seasons:
        cycle = torch.where(length >= period, period, cycle)
    return torch.where(steps < -length, (steps + length) % cycle - length, steps)
