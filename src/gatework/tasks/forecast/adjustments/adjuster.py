"""Takes closures, covariates' effects, recurring events and outliers out of a panel.

A target is `base * factor + shift`. The models see and forecast the base. Shapes: C targets, N rows,
F known-future covariates, E events.
"""

from dataclasses import dataclass, replace
from math import floor, log10

import numpy as np
import torch
from torch import Tensor, nn

from gatework.data.schema import Schema
from gatework.data.series.closures import find_closures
from gatework.data.time.frequency import DAY, WEEKDAYS, Frequency
from gatework.data.values.names import words
from gatework.tasks.forecast.adjustments.covariates import find_effects
from gatework.tasks.forecast.adjustments.event_search import find_events, has_events
from gatework.tasks.forecast.adjustments.events import Event, exposure
from gatework.tasks.forecast.adjustments.outliers import (
    OutlierRule,
    Residuals,
    find_closed,
    find_outliers,
    find_rule,
)
from gatework.tasks.forecast.data.panel import Origins, Panel

CLOSED = 0.05  # a smaller factor is 0, and its row says nothing about the base
EXTRAPOLATION = 0.5  # of a covariate's range in training; its effect grows no further beyond that range
MOST_SERIES = 1000  # that get their own effects of events; others take the common ones
_PRICE_WORDS = {"price", "close", "open", "bid", "ask", "nav"}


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

    def __post_init__(self) -> None:
        targets, rule = len(self.relative), self.outliers
        sound = [
            len(self.logarithmic) == targets,
            all(
                0 <= target < targets and 0 <= column < len(self.ranges)
                for target, column, _ in self.closures
            ),
            rule is None
            or {len(rule.ended), len(rule.ongoing), len(rule.unfinished), len(rule.closes)} == {targets},
            rule is None or len(rule.prices) in (0, targets),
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

    def effects(self, future: Tensor, events: Tensor) -> tuple[Tensor, Tensor]:
        """The factor and the shift, each (C, N), from covariates (N, F) and the events' effects (C, N)."""
        settings, moved = self.settings, torch.zeros_like(events)
        logarithmic, relative = (
            torch.tensor(each)[:, None] for each in (settings.logarithmic, settings.relative)
        )
        if settings.ranges:
            low, high = torch.from_numpy(settings.limits)
            moved = (
                self.covariate_effects @ (future.maximum(low).minimum(high) - (low + high) / 2).nan_to_num().T
            )
        share = 1 + events * relative
        share = share * (share >= CLOSED)
        for target, column, value in settings.closures:
            is_target = torch.arange(len(settings.relative))[:, None] == target
            share = share * ~(is_target & (future[:, column] == torch.tensor(value, dtype=torch.float64)))
        factor = (moved * logarithmic).clamp(-30, 30).exp()
        return factor * share, (moved * ~logarithmic + events * ~relative) * share

    def forward(self, panel: Panel, hindsight: bool = False) -> Adjusted:
        """With `hindsight`, later rows help to find outliers, so forecasts must start at the series' ends."""
        adjusted = self.without_effects(panel)
        base, rule = adjusted.base, self.settings.outliers
        if rule is None:
            return adjusted
        last = torch.from_numpy((base.starts + base.lengths - 1)[base.owner]) if hindsight else None
        found = np.zeros(base.actual.shape, bool)
        if any(rule.closes):
            found = find_closed(torch.from_numpy(base.actual), _first_rows(base), rule, last).numpy()
            base = base.with_targets(np.where(found, np.nan, base.actual)) if found.any() else base
        residuals = _residuals(base, rule.periods)
        far = find_outliers(
            residuals, rule, None if last is None else last == torch.arange(len(last))
        ).numpy()
        if far.any():
            base = base.with_targets(np.where(far, residuals.expected.numpy(), base.actual))
        return replace(adjusted, base=base, outliers=found | far if (found | far).any() else None)

    def without_effects(self, panel: Panel) -> Adjusted:
        if not self.has_effects:
            return Adjusted(panel, panel)
        future, events = torch.from_numpy(panel.future), torch.from_numpy(self._event_sums(panel))
        factor, shift = self.effects(future, events)
        plain = self.effects(future, torch.zeros_like(events))
        base = take_out(torch.from_numpy(panel.actual), factor, shift).numpy()
        effects = (factor.numpy(), shift.numpy()), (plain[0].numpy(), plain[1].numpy())
        return Adjusted(panel, panel.with_targets(base), *effects)

    def series_rows(self, names: tuple[str, ...]) -> np.ndarray:
        """Each series' row of `event_effects`."""
        rows = {name: row for row, name in enumerate(self.settings.series, 1)}
        return np.array([rows.get(name, 0) for name in names])

    def _event_sums(self, panel: Panel) -> np.ndarray:
        sums = np.zeros(panel.actual.shape)
        if self.settings.events:
            days, day_of_row = np.unique(panel.ticks // DAY, return_inverse=True)
            counts = exposure(self.settings.events, days.astype(np.int64), self.frequency)
            own = self.series_rows(panel.names)[panel.owner]
            for effects, count in zip(self.event_effects.numpy().T, counts.T, strict=True):
                rows = np.flatnonzero(count[day_of_row])
                sums[:, rows] += effects[:, own[rows]] * count[day_of_row[rows]]
        return sums


def take_out(values: Tensor, factor: Tensor, shift: Tensor) -> Tensor:
    """The base; NaN where the factor is 0."""
    return torch.where(factor > 0, (values - shift) / factor, torch.nan)


def fit_adjuster(
    panel: Panel, stops: np.ndarray, schema: Schema, totals: list[bool], covariates: bool = True
) -> Adjuster:
    """Learn the adjustments from the rows before `stops`, each from what the ones before it leave.

    Args:
        panel: The data.
        stops: (series,), the row of each series from which nothing is read.
        schema: For the frequency and the holidays.
        totals: For each target, whether it is a running total, which has neither events nor outliers.
        covariates: Whether to take out the covariates' effects, as well as their closures.
    """
    frequency = schema.frequency
    panel = panel.with_targets(np.where(panel.before(stops), panel.actual, np.nan))
    adjuster = _with_covariates(panel, stops, frequency, covariates)
    base = adjuster.without_effects(panel).base
    if has_events(frequency):
        adjuster = _with_events(adjuster, base, schema.holidays, totals)
        if adjuster.settings.events:
            base = adjuster.without_effects(panel).base
    coarse = frequency.unit == "step" or frequency.length >= 7 * DAY
    traded = [
        not schema.future and (frequency.days == WEEKDAYS or bool(_PRICE_WORDS & {*words(name)}))
        for name in schema.targets
    ]
    rule = find_rule(_residuals(base, panel.framing.periods), coarse, totals, traded)
    adjuster.settings = replace(adjuster.settings, outliers=rule, span=int(stops.max()))
    return adjuster


def _with_covariates(panel: Panel, stops: np.ndarray, frequency: Frequency, wanted: bool) -> Adjuster:
    targets, closures, found = panel.targets, [], []
    for target, values in enumerate(panel.actual if panel.future.size else ()):
        for column, value in find_closures(values, panel.future).items():
            closures.append((target, column, value))
            values = np.where(panel.future[:, column] == value, np.nan, values)
        if wanted:
            found.append(find_effects(values, panel.future, panel.owner, (1, *panel.framing.periods[:1])))
    ranges = tuple(_rounded_range(column) for column in panel.future[panel.before(stops)].T)
    logarithmic = tuple(each[1] for each in found) or (False,) * targets
    adjuster = Adjuster(Adjustments(logarithmic, (False,) * targets, ranges, tuple(closures)), frequency)
    if found:
        adjuster.covariate_effects.copy_(torch.from_numpy(np.array([each[0] for each in found])))
    return adjuster


def _with_events(adjuster: Adjuster, base: Panel, holidays: str | None, totals: list[bool]) -> Adjuster:
    chosen = np.sort(np.argsort(-base.lengths, kind="stable")[:MOST_SERIES])
    spans = [slice(base.starts[i], base.starts[i] + base.lengths[i]) for i in chosen]
    days, relative = (base.ticks // DAY).astype(np.int64), tuple(not (row < 0).any() for row in base.actual)
    effects: dict[Event, np.ndarray] = {}
    for target, values in enumerate(base.actual):
        if totals[target]:
            continue
        known = ~np.isnan(values)
        series = [(days[span][known[span]], values[span][known[span]]) for span in spans]
        for event, own in find_events(series, adjuster.frequency, relative[target], holidays):
            effects.setdefault(event, np.zeros((len(own), base.targets)))[:, target] += own
    if not effects:
        return adjuster
    names = tuple(base.names[i] for i in chosen) if len(chosen) > 1 else ()
    settings = replace(adjuster.settings, relative=relative, events=tuple(effects), series=names)
    result = Adjuster(settings, adjuster.frequency)
    result.covariate_effects.copy_(adjuster.covariate_effects)
    result.event_effects.copy_(torch.from_numpy(np.stack(list(effects.values()), 2)[: 1 + len(names)]))
    return result


def _residuals(panel: Panel, periods: tuple[int, ...]) -> Residuals:
    return Residuals(
        torch.from_numpy(panel.actual), torch.from_numpy(panel.filled), _first_rows(panel), periods
    )


def _first_rows(panel: Panel) -> Tensor:
    """(C, N): the row of the first value in each row's series; past the end where it has none."""
    first = panel.first_values[:, panel.owner]
    return torch.from_numpy(
        np.where(first < (panel.starts + panel.lengths)[panel.owner], first, len(panel.owner))
    )


def _rounded_range(values: np.ndarray) -> tuple[float, float]:
    known = values[~np.isnan(values)]
    low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)
    if low == high:
        return low, high
    digits = 1 - floor(log10(high - low))
    return round(floor(low * 10**digits) / 10**digits, digits), round(
        -floor(-high * 10**digits) / 10**digits, digits
    )
