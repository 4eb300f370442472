"""Takes closures, covariates' effects, recurring events and outliers out of a panel.

A target is `base * factor + shift`. The models see and forecast the base. Shapes: C targets, N rows,
F known-future covariates, E events.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from gatework.data.time.frequency import DAY, Frequency
from gatework.tasks.forecast.adjustments.closures import without_closures
from gatework.tasks.forecast.adjustments.events import Event, exposure
from gatework.tasks.forecast.adjustments.outliers import (
    OutlierRule,
    Residuals,
    find_outliers,
)
from gatework.tasks.forecast.adjustments.turns import find_turns
from gatework.tasks.forecast.data.panel import Origins, Panel

CLOSED = 0.05  # a smaller factor is 0, and its row says nothing about the base
EXTRAPOLATION = 0.5  # of a covariate's range in training; its effect grows no further beyond that range


@dataclass(frozen=True)
class Adjustments:
    """The settings of an `Adjuster`. A model file keeps them."""

    logarithmic: tuple[bool, ...]  # for each target, whether covariates multiply it
    relative: tuple[bool, ...]  # and whether events do
    ranges: tuple[tuple[float, float], ...]  # of each known-future covariate in training, rounded outwards
    closures: tuple[tuple[int, int, float], ...]  # a target is 0 where a covariate has this value
    events: tuple[Event, ...] = ()
    series: tuple[str, ...] = ()  # that have their own effects of events
    outliers: OutlierRule | None = None
    span: int = 0  # the rows of the longest series that they were learned from
    uplifts: tuple[float, ...] = ()  # for each target, the share of the median that spikes add to the mean

    def __post_init__(self) -> None:
        targets, rule = len(self.relative), self.outliers
        sound = [
            len(self.logarithmic) == targets,
            len(self.uplifts) in (0, targets) and all(0 <= each < np.inf for each in self.uplifts),
            all(
                0 <= target < targets and 0 <= column < len(self.ranges)
                for target, column, _ in self.closures
            ),
            rule is None
            or {len(rule.ended), len(rule.ongoing), len(rule.unfinished), len(rule.closes)} == {targets},
            rule is None or {len(rule.prices), len(rule.unusual_runs)} <= {0, targets},
            rule is None or (rule.day >= 0 and rule.season > 0),
            rule is None or (rule.patience in (1, 2) and min(rule.periods, default=1) > 0),
        ]
        if not all(sound):
            raise ValueError("its adjustments do not match its columns")

    @property
    def limits(self) -> np.ndarray:
        """(2, F): the least and the greatest value at which each covariate is taken."""
        low, high = np.reshape(self.ranges, (-1, 2)).T
        return np.array([low - EXTRAPOLATION * (high - low), high + EXTRAPOLATION * (high - low)])


@dataclass(frozen=True, eq=False)
class Adjusted:
    """A panel as it was read, and its base. Arrays are (C, N), or None where nothing was done."""

    original: Panel
    base: Panel
    effects: tuple[np.ndarray, np.ndarray] | None = None  # the factor and the shift
    effects_without_events: tuple[np.ndarray, np.ndarray] | None = None
    outliers: np.ndarray | None = None

    def restore(self, origins: Origins, paths: Tensor, events: bool = True) -> Tensor:
        """From forecasts of the base, (..., origins, horizon), to those of the target."""
        effects = self.effects if events else self.effects_without_events
        if effects is None:
            return paths
        at = origins.target[:, None], self.base.rows_ahead(origins)
        return paths * torch.from_numpy(effects[0][at]) + torch.from_numpy(effects[1][at])


class Adjuster(nn.Module):
    covariate_effects: Tensor  # (C, F), of one unit
    event_effects: Tensor  # (1 + series, C, E), of one day; the first row is for any other series

    def __init__(self, settings: Adjustments, frequency: Frequency) -> None:
        super().__init__()
        self.settings, self.frequency, targets = settings, frequency, len(settings.relative)
        sizes = 1 + len(settings.series), targets, len(settings.events)
        self.register_buffer(
            "covariate_effects", torch.zeros(targets, len(settings.ranges), dtype=torch.float64)
        )
        self.register_buffer("event_effects", torch.zeros(sizes, dtype=torch.float64))

    @property
    def has_effects(self) -> bool:
        return bool(self.settings.events or self.settings.ranges)

    @property
    def layers(self) -> list[int]:
        """For each event: 1 for a stretch of dates, which multiplies the single days within it; or 0."""
        return [int(event.rule == "dates") for event in self.settings.events]

    def effects(self, future: Tensor, events: Tensor) -> tuple[Tensor, Tensor]:
        """The factor and the shift, each (C, N), from covariates (N, F) and the `layers`' sums (2, C, N)."""
        settings, moved = self.settings, torch.zeros_like(events[0])
        logarithmic, relative = (
            torch.tensor(each)[:, None] for each in (settings.logarithmic, settings.relative)
        )
        if settings.ranges:
            low, high = torch.from_numpy(settings.limits)
            moved = (
                self.covariate_effects @ (future.maximum(low).minimum(high) - (low + high) / 2).nan_to_num().T
            )
        shares = 1 + events * relative
        shares = shares * (shares >= CLOSED)
        share = shares[0] * shares[1]
        for target, column, value in settings.closures:
            is_target = torch.arange(len(settings.relative))[:, None] == target
            share = share * ~(is_target & (future[:, column] == torch.tensor(value, dtype=torch.float64)))
        factor = (moved * logarithmic).clamp(-30, 30).exp()
        return factor * share, (moved * ~logarithmic + events.sum(0) * ~relative) * share

    def take_out(
        self, values: Tensor, first: Tensor, future: Tensor, events: Tensor, hindsight: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The base, the factor and the shift, each (C, N), from arguments as for `find_turns` and `effects`.

        With `hindsight`, the rest of a stretch that has begun is expected to go as it has so far.
        """
        if not any(self.layers):
            factor, shift = self.effects(future, events)
            return _base(values, factor, shift), factor, shift
        days, stretches = events
        others = _base(values, *self.effects(future, torch.stack([days, torch.zeros_like(days)])))
        relative = torch.tensor(self.settings.relative)[:, None]
        hidden, so_far = find_turns(stretches, others, first, relative, DAY / self.frequency.length)
        factor, shift = self.effects(future, torch.stack([days, so_far]) if hindsight else events)
        return torch.where(hidden, torch.nan, _base(values, factor, shift)), factor, shift

    def forward(self, panel: Panel, hindsight: bool = False) -> Adjusted:
        """With `hindsight`, later rows help to find outliers, so forecasts must start at the series' ends."""
        adjusted = self.without_effects(panel, hindsight)
        base, rule = adjusted.base, self.settings.outliers
        if rule is None:
            return adjusted
        last = torch.from_numpy((base.starts + base.lengths - 1)[base.owner]) if hindsight else None
        found = np.zeros(base.actual.shape, bool)
        if (is_zero := base.actual == 0).any() and rule.has_closures:
            kept = without_closures(torch.from_numpy(base.actual), _first_rows(base), rule, last).numpy()
            found = is_zero & (kept != 0)
            base = base.with_targets(kept) if found.any() else base
        residuals = residuals_of(base, rule.periods)
        far = find_outliers(
            residuals, rule, None if last is None else last == torch.arange(len(last))
        ).numpy()
        if far.any():
            base = base.with_targets(np.where(far, residuals.expected.numpy(), base.actual))
        return replace(adjusted, base=base, outliers=found | far if (found | far).any() else None)

    def without_effects(self, panel: Panel, hindsight: bool = False) -> Adjusted:
        if not self.has_effects:
            return Adjusted(panel, panel)
        future, events = torch.from_numpy(panel.future), torch.from_numpy(self._event_sums(panel))
        values, first = torch.from_numpy(panel.actual), _first_rows(panel)
        base, factor, shift = self.take_out(values, first, future, events, hindsight)
        plain = self.effects(future, torch.zeros_like(events))
        effects = (factor.numpy(), shift.numpy()), (plain[0].numpy(), plain[1].numpy())
        return Adjusted(panel, panel.with_targets(base.numpy()), *effects)

    def with_usual_turns(self, panel: Panel) -> Panel:
        """The base with no rows hidden, in which the days within a stretch can be told apart."""
        effects = self.effects(torch.from_numpy(panel.future), torch.from_numpy(self._event_sums(panel)))
        return panel.with_targets(_base(torch.from_numpy(panel.actual), *effects).numpy())

    def series_rows(self, names: tuple[str, ...]) -> np.ndarray:
        """Each series' row of `event_effects`."""
        rows = {name: row for row, name in enumerate(self.settings.series, 1)}
        return np.array([rows.get(name, 0) for name in names])

    def _event_sums(self, panel: Panel) -> np.ndarray:
        sums = np.zeros((2, *panel.actual.shape))
        if self.settings.events:
            days, day_of_row = np.unique(panel.ticks // DAY, return_inverse=True)
            counts = exposure(self.settings.events, days.astype(np.int64), self.frequency)
            own = self.series_rows(panel.names)[panel.owner]
            for layer, effects, count in zip(
                self.layers, self.event_effects.numpy().T, counts.T, strict=True
            ):
                rows = np.flatnonzero(count[day_of_row])
                sums[layer][:, rows] += effects[:, own[rows]] * count[day_of_row[rows]]
        return sums


def _base(values: Tensor, factor: Tensor, shift: Tensor) -> Tensor:
    """The base; NaN where the factor is 0."""
    return torch.where(factor > 0, (values - shift) / factor, torch.nan)


def residuals_of(panel: Panel, periods: tuple[int, ...]) -> Residuals:
    return Residuals(
        torch.from_numpy(panel.actual), torch.from_numpy(panel.filled), _first_rows(panel), periods
    )


def _first_rows(panel: Panel) -> Tensor:
    """(C, N): the row of the first value in each row's series; past the end where it has none."""
    first = panel.first_values[:, panel.owner]
    return torch.from_numpy(
        np.where(first < (panel.starts + panel.lengths)[panel.owner], first, len(panel.owner))
    )
