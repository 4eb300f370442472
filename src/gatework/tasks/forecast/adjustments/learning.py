"""Learns the adjustments from a panel. Shapes: C targets."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import floor, log10

import numpy as np
import torch

from gatework.data.schema import Schema
from gatework.data.series.closures import find_closures
from gatework.data.time.frequency import DAY, WEEKDAYS, Frequency
from gatework.data.values.names import words
from gatework.tasks.forecast.adjustments.adjuster import Adjuster, Adjustments, residuals_of
from gatework.tasks.forecast.adjustments.closures import with_long_closures
from gatework.tasks.forecast.adjustments.covariates import find_effects
from gatework.tasks.forecast.adjustments.event_search import Found, find_events, find_stretches, has_events
from gatework.tasks.forecast.adjustments.events import Event
from gatework.tasks.forecast.adjustments.levels import Series
from gatework.tasks.forecast.adjustments.outliers import (
    find_rule,
)
from gatework.tasks.forecast.adjustments.spikes import find_uplifts
from gatework.tasks.forecast.data.panel import Panel

MOST_SERIES = 1000  # that get their own effects of events; others take the common ones
_PRICE_WORDS = {"price", "close", "open", "bid", "ask", "nav"}

_Search = Callable[[Series, Frequency, bool], list[Found]]


def fit_adjuster(
    panel: Panel,
    stops: np.ndarray,
    schema: Schema,
    periods: tuple[int, ...],
    totals: list[bool],
    covariates: bool = True,
) -> Adjuster:
    """Learn the adjustments from the rows before `stops`, each from what the ones before it leave.

    Args:
        panel: The data.
        stops: (series,), the row of each series from which nothing is read.
        schema: For the frequency and the holidays.
        periods: Those that the series may have, shortest first.
        totals: For each target, whether it is a running total, which has neither events nor outliers.
        covariates: Whether to take out the covariates' effects, as well as their closures.
    """
    frequency = schema.frequency
    panel = panel.with_targets(np.where(panel.before(stops), panel.actual, np.nan))
    adjuster = _with_covariates(panel, stops, frequency, covariates)
    if has_events(frequency):
        adjuster = _EventFinder(adjuster, panel, totals).with_all(schema.holidays)
    base = adjuster.without_effects(panel).base
    coarse = frequency.unit == "step" or frequency.length >= 7 * DAY
    traded = [
        not schema.future and (frequency.days == WEEKDAYS or bool(_PRICE_WORDS & {*words(name)}))
        for name in schema.targets
    ]
    with torch.inference_mode():
        residuals = residuals_of(base, panel.framing.periods)
        rule, uplifts = find_rule(residuals, coarse, totals, traded), find_uplifts(residuals, base.starts)
    rule = with_long_closures(rule, base.actual, periods, totals)
    adjuster.settings = replace(adjuster.settings, outliers=rule, span=int(stops.max()), uplifts=uplifts)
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


class _EventFinder:
    """Adds events to an adjuster that has none. Each one's effects are (1 + series, C)."""

    def __init__(self, adjuster: Adjuster, panel: Panel, totals: list[bool]) -> None:
        self.plain, self.base, self.panel = adjuster, adjuster.without_effects(panel).base, panel
        self.targets = [target for target, total in enumerate(totals) if not total]
        self.relative = tuple(not (row < 0).any() for row in self.base.actual)
        self.chosen = np.sort(np.argsort(-panel.lengths, kind="stable")[:MOST_SERIES])

    def with_all(self, holidays: str | None) -> Adjuster:
        rotas = [each for each in self.panel.framing.periods if each not in self.plain.frequency.periods]
        find_days = partial(find_events, holidays=holidays, rotas=rotas)
        days = self._find(find_days, {})
        # A date may be part of a stretch, and a moving feast may pass for one.
        moving = {event: effects for event, effects in days.items() if not event.keeps_to_dates}
        if stretches := self._find(find_stretches, moving):
            days = self._find(find_days, stretches)
        return self._with(days | stretches)

    def _find(self, search: _Search, known: dict[Event, np.ndarray]) -> dict[Event, np.ndarray]:
        """The events in what the `known` ones leave."""
        base = self._with(known).with_usual_turns(self.panel) if known else self.base
        spans = [slice(base.starts[i], base.starts[i] + base.lengths[i]) for i in self.chosen]
        days, found = (base.ticks // DAY).astype(np.int64), dict[Event, np.ndarray]()
        for target in self.targets:
            values, has_value = base.actual[target], ~np.isnan(base.actual[target])
            series = [(days[span][has_value[span]], values[span][has_value[span]]) for span in spans]
            for event, own in search(series, self.plain.frequency, self.relative[target]):
                found.setdefault(event, np.zeros((len(own), base.targets)))[:, target] += own
        return found

    def _with(self, effects: dict[Event, np.ndarray]) -> Adjuster:
        if not effects:
            return self.plain
        names = tuple(self.panel.names[i] for i in self.chosen) if len(self.chosen) > 1 else ()
        settings = replace(self.plain.settings, relative=self.relative, events=tuple(effects), series=names)
        result = Adjuster(settings, self.plain.frequency)
        result.covariate_effects.copy_(self.plain.covariate_effects)
        result.event_effects.copy_(torch.from_numpy(np.stack(list(effects.values()), 2)[: 1 + len(names)]))
        return result


def _rounded_range(values: np.ndarray) -> tuple[float, float]:
    known = values[~np.isnan(values)]
    low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)
    if low == high:
        return low, high
    digits = 1 - floor(log10(high - low))
    return round(floor(low * 10**digits) / 10**digits, digits), round(
        -floor(-high * 10**digits) / 10**digits, digits
    )
