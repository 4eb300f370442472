"""Finds the recurring days on which a target stands out from its surroundings, and by how much.

Each value is compared with a running median. Every candidate event is then tested on the ranks of those
residuals, so that heavy tails pass nothing by themselves, with the false discovery rate bounded.
Shapes: S series; D steps, which are days where the data is finer.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from gatework.data.time.frequency import DAY, Frequency
from gatework.data.time.holidays import named_holidays, years_of
from gatework.tasks.forecast.adjustments import stretches
from gatework.tasks.forecast.adjustments.events import (
    KEYS,
    Event,
    Rule,
    days_of_steps,
    exposure,
    rota_keys,
)
from gatework.tasks.forecast.adjustments.levels import (
    YEARS,
    Series,
    daily_residuals,
    from_near_level,
    from_slow_level,
)
from gatework.tasks.forecast.adjustments.off_season import QUIET, find_off_season

MOST_EVENTS, MOST_STRETCHES = 100, 4
MOST_SEARCHED_ALONE = 12  # series that are also searched one by one, besides their mean
# Each round looks at so many last days, with this false discovery rate. The last finds a newly begun event.
ROUNDS = ((YEARS * 366, 0.1), (YEARS * 366, 0.05), (2 * 366, 0.02))
LEAST_SIZE = 6.0  # an event's median residual, in standard errors
LEAST_HOLIDAY_SIZE = 3.0  # the user has said that these days matter
NEAR_HOLIDAYS = range(-10, 15)  # days from a holiday's first
FEAST_SPANS = (
    range(1),
    range(7),
    range(15),
    range(-7, 0),
    range(-14, 0),
    range(-28, 0),
    range(-7, 8),
    range(-29, 1),
)


class Found(NamedTuple):
    event: Event
    effects: np.ndarray  # (1 + S,): for a series that training never saw, and then for each series


@dataclass(frozen=True, eq=False)
class _Family:
    """Candidates that are tested together, as pairs of a candidate and a step that it falls in."""

    keys: np.ndarray
    steps: np.ndarray
    rule: Rule
    listed: list[Event]  # which the keys number, if there are any
    least_count: int = 2
    least_size: float = LEAST_SIZE

    def event(self, key: int) -> Event:
        return self.listed[key] if self.listed else Event(self.rule, key)


def has_events(frequency: Frequency) -> bool:
    """Whether the steps are short enough for single days or months to stand out."""
    return frequency.unit != "step" and frequency.length < 32 * DAY


def find_events(
    series: Series, frequency: Frequency, relative: bool, holidays: str | None, rotas: Sequence[int] = ()
) -> list[Found]:
    """The events of one target, other than stretches of dates.

    Args:
        series: For each series, the day of each known value and those values, each (rows,).
        frequency: Their grid.
        relative: Whether an effect is a share of the usual level, and not an amount.
        holidays: The code of a calendar whose days are candidates too.
        rotas: The seasonal periods that are not the calendar's, in steps.
    """
    window = 7 if frequency.unit == "month" else 35 if frequency.length < 2 * DAY else 11
    days, residuals = daily_residuals(series, partial(from_near_level, window=window, relative=relative))
    if np.isnan(residuals).all():
        return []
    search = _Search(days, residuals, frequency, relative)
    named = _holidays(holidays, days) if holidays else []
    if frequency.unit == "month":
        search.take_moving_feasts(named)
    families = list(_families(days, frequency, named, rotas))
    for span, rate in ROUNDS:
        search.take_best(families, slice(None), span, rate)
    if relative and frequency.length >= 7 * DAY:
        search.take_best(families, slice(None), *ROUNDS[0], unfinished=True)
    for own in search.alone:
        search.take_best(families, own, YEARS * 366, 0.02)
    return search.found


def find_stretches(series: Series, frequency: Frequency, relative: bool) -> list[Found]:
    """The stretches of dates of one target. The arguments are as for `find_events`."""
    spans = [np.ptp(days) for days, _ in series if len(days)]
    if frequency.length > 14 * DAY or max(spans, default=0) < stretches.LEAST_DAYS:
        return []
    if relative and (found := _off_seasons(series, frequency)):
        return found  # such a series has no slow level
    days, residuals = daily_residuals(series, partial(from_slow_level, relative=relative))
    if np.isnan(residuals).all():
        return []
    search = _Search(days, residuals, frequency, relative)
    for own in slice(None), *search.alone:
        while len(search.found) < MOST_STRETCHES and search.take_stretch(own):
            pass
    return search.found


def _off_seasons(series: Series, frequency: Frequency) -> list[Found]:
    """That of the series' total, or else those of single series. Each series gets its own depth."""
    days, values = daily_residuals(series, lambda days, values: (days, values))
    step, found = days_of_steps(days[:1], frequency)[0].size, list[Found]()
    total = np.nansum(values, 0) / (~np.isnan(values)).sum(0)
    waiting = np.ones(len(values), bool)  # a series has one off season at most
    for number, row in enumerate([total, *(values if 1 < len(values) <= MOST_SEARCHED_ALONE else ())], -1):
        known = ~np.isnan(row)
        if len(found) == MOST_STRETCHES or (number >= 0 and not waiting[number]):
            continue
        if event := find_off_season((days[known, None] + np.arange(step)).ravel(), row[known].repeat(step)):
            counts = exposure([event], days, frequency)[:, 0]
            quiet, busy = (
                np.nansum(part, 1) / (~np.isnan(part)).sum(1).clip(1)
                for part in (values[:, counts == step], values[:, counts == 0])
            )
            has_it = waiting & (quiet < QUIET * busy) & ~np.isnan(values[:, counts == step]).all(1)
            effects = np.where(has_it, quiet / np.maximum(busy, 1e-300) - 1, 0) / step
            found.append(Found(event, np.append(np.median(effects), effects)))
            waiting &= ~has_it
    return found


class _Search:
    def __init__(self, days: np.ndarray, residuals: np.ndarray, frequency: Frequency, relative: bool) -> None:
        self.days, self.residuals, self.frequency, self.relative = days, residuals, frequency, relative
        self.noise = np.array([_deviation(row) for row in residuals])[:, None]  # (S, 1)
        self.found: list[Found] = []
        count = len(residuals) if 1 < len(residuals) <= MOST_SEARCHED_ALONE else 0
        self.alone = [slice(number, number + 1) for number in range(count)]

    def take_best(
        self, families: list[_Family], series: slice, span: int, rate: float, unfinished: bool = False
    ) -> None:
        """Take the candidates that pass, best first, but no two that share a step.

        If the last step may be `unfinished`, the candidates are the peaks that it would have shown.
        """
        scores = self._pooled(series)
        if unfinished:
            scores[-1] = np.nan
        scores[self.days <= self.days[-1] - span] = np.nan
        if np.isnan(scores).all():
            return
        if np.mean(np.abs(scores[~np.isnan(scores)]) > 4) > 0.02 and self.frequency.length < 2 * DAY:
            rate = min(rate, 0.02)  # where spikes are common, two on one date mean less
        ranks = _normal_ranks(scores)
        passed = [each for family in families for each in _test(family, scores, ranks, rate)]
        claimed = np.zeros(len(self.days), bool)
        for _, event, steps in sorted(passed, key=lambda each: -each[0]):
            if unfinished and not (scores[steps].sum() > 0 and self._falls_in_last_step(event)):
                continue
            if not claimed[steps].any():
                claimed[steps] = True
                block = self.residuals[:, steps]
                own = np.array(
                    [np.median(row[~np.isnan(row)]) if (row == row).any() else np.nan for row in block]
                )
                self._take(event, own, 1.5 * self.noise[:, 0] ** 2 / np.maximum((~np.isnan(block)).sum(1), 1))

    def take_stretch(self, series: slice) -> bool:
        """Take the clearest stretch of dates, if there is one."""
        step = days_of_steps(self.days[:1], self.frequency)[0].size
        if not (found := stretches.find_stretch(self.days, self._pooled(series), step)):
            return False
        event, beside = found
        counts = exposure([event], self.days, self.frequency)[:, 0]
        own, variance = np.full((2, len(self.residuals)), np.nan)
        for number, row in enumerate(self.residuals):
            inside, outside = (counts > 0) & ~np.isnan(row), row[beside & ~np.isnan(row)]
            if inside.any() and len(outside):
                level = _winsorised(outside).mean()
                x, y = counts[inside], _winsorised(row[inside]) - level
                y = y / max(1 + level, 0.5) if self.relative else y  # so that a shutdown is -100%
                turn = (np.diff(self.days[inside], prepend=self.days[inside][0]) > stretches.LONGEST).cumsum()
                own[number] = np.median(np.bincount(turn, x * y) / np.bincount(turn, x * x))
                variance[number] = self.noise[number, 0] ** 2 / (x @ x)
        self._take(event, own, variance)
        return not np.isnan(own).all()

    def take_moving_feasts(self, holidays: list[Event]) -> None:
        """In monthly data a feast shows only where it changes months, so each month's mean is taken out."""
        month = self.days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12

        def centred(values: np.ndarray, known: np.ndarray) -> np.ndarray:
            sums, counts = np.bincount(month[known], values[known], 12), np.bincount(month[known], None, 12)
            return np.where(known, values - (sums / np.maximum(counts, 1))[month], 0)

        # The holidays that move, each with spans of days around it.
        moving = [each for each in holidays if np.ptp(KEYS["date"](np.array(each.days)) // 32)]
        events = [
            replace(
                each,
                name=f"the days around {each.name}",
                days=tuple(np.add.outer(each.days, span).ravel().tolist()),
            )
            for each in moving
            for span in FEAST_SPANS
        ]
        counts = exposure(events, self.days, self.frequency).T
        for _ in range(3 if events else 0):
            known = ~np.isnan(scores := self._pooled(slice(None)))
            y, xs = centred(scores, known), np.array([centred(x, known) for x in counts])
            explained = (xs @ y) ** 2 / np.maximum((xs**2).sum(1), 1e-9)
            best = int(explained.argmax())
            if explained[best] * (known.sum() - 13) <= 16 * (y @ y - explained[best]) + 1e-9:  # t is below 4
                return
            pairs = [(centred(counts[best], row == row), centred(row, row == row)) for row in self.residuals]
            own = np.array([x @ y / (x @ x) if x.any() else np.nan for x, y in pairs])
            self._take(events[best], own, self.noise[:, 0] ** 2 / (xs[best] @ xs[best]))

    def _falls_in_last_step(self, event: Event) -> bool:
        return bool(exposure([event], self.days[-1:], self.frequency).any())

    def _pooled(self, series: slice) -> np.ndarray:
        """(D,): the series' mean residual, in its own standard deviations."""
        scores = self.residuals[series] / self.noise[series]
        counts = (~np.isnan(scores)).sum(0)
        pooled = np.where(counts > 0, np.nansum(scores, 0) / np.sqrt(np.maximum(counts, 1)), np.nan)
        return pooled if len(scores) == 1 else pooled / _deviation(pooled)

    def _take(self, event: Event, own: np.ndarray, variance: np.ndarray) -> None:
        """Shrink each series' own effect (S,) towards the common one, as far as its `variance` calls for."""
        known = ~np.isnan(own)
        if len(self.found) >= MOST_EVENTS or not known.any():
            return
        common = float(np.median(own[known])) if self.relative or len(own) == 1 else 0.0
        between = max(np.mean((own[known] - common) ** 2) - variance[known].mean(), 0)
        effects = np.where(known, common + (own - common) * between / (between + variance), common)
        self.residuals -= effects[:, None] * exposure([event], self.days, self.frequency).T
        self.found.append(Found(event, np.append(common, effects)))


def _test(
    family: _Family, scores: np.ndarray, ranks: np.ndarray, rate: float
) -> Iterator[tuple[float, Event, np.ndarray]]:
    """The strength, the event and the steps of each candidate that passes."""
    known = ~np.isnan(scores[family.steps])
    keys, steps = family.keys[known], family.steps[known]
    counts = np.bincount(keys)
    tested = np.flatnonzero(counts >= family.least_count)
    if not len(tested):
        return
    strength = np.abs(np.bincount(keys, ranks[steps])[tested]) / np.sqrt(counts[tested])
    order = np.argsort(-strength, kind="stable")
    chance = torch.special.ndtr(torch.from_numpy(-strength[order])).numpy()
    # Benjamini and Hochberg's rule.
    passing = np.flatnonzero(chance <= rate * np.arange(1, len(order) + 1) / len(order)).max(initial=-1) + 1
    alike: dict[bytes, list[int]] = {}
    for index in order[:passing]:
        own = steps[keys == tested[index]]
        signed = scores[own] * np.sign(ranks[own].sum())
        if np.quantile(signed, 0.4, method="lower") * np.sqrt(len(own)) >= family.least_size:
            alike.setdefault(own.tobytes(), []).append(index)
    for own_bytes, indices in alike.items():  # of the dates that fall in the same weeks, the middle one
        index = indices[len(indices) // 2]
        yield strength[index], family.event(int(tested[index])), np.frombuffer(own_bytes, steps.dtype)


def _families(
    days: np.ndarray, frequency: Frequency, holidays: list[Event], rotas: Sequence[int]
) -> Iterator[_Family]:
    spans, inside = days_of_steps(days, frequency)
    steps, flat = np.nonzero(inside)[0], spans[inside]
    daily = spans.shape[1] == 1

    def of_holidays(events: list[Event], count: int, size: float) -> _Family:
        hits = np.array([event.falls_on(flat) for event in events])
        keys, at = np.nonzero(hits)
        return _Family(keys, steps[at], "holiday", events, count, size)

    if holidays and frequency.unit != "month":
        every, firsts = holidays[0], holidays[1:]
        if daily:
            yield of_holidays([every], 2, LEAST_HOLIDAY_SIZE)
            yield of_holidays(firsts, 1, LEAST_HOLIDAY_SIZE + 1)
        yield of_holidays([replace(each, key=n) for each in firsts for n in NEAR_HOLIDAYS], 2, LEAST_SIZE)
    for spacing in rotas if daily and frequency.length >= DAY else ():
        keys, index = np.unique(rota_keys(flat, spacing), return_inverse=True)
        yield _Family(index, steps, "rota", [Event("rota", int(key)) for key in keys], 5)
    rules: list[Rule] = ["month"] if frequency.unit == "month" else ["date", "day of month"]
    if daily:
        rules += ["next working day", "previous working day", "weekday of month", "weekday after date"]
    for rule in rules:
        keys = KEYS[rule](flat)
        at, column = np.nonzero(keys >= 0)
        yield _Family(
            keys[at, column], steps[at], rule, [], 2 if rule in ("date", "weekday after date", "month") else 3
        )


def _holidays(code: str, days: np.ndarray) -> list[Event]:
    """Every holiday as one event, and then the first day of each, from well before the data to well after."""
    first, last = years_of(days)
    named = named_holidays(code, first - 20, last + 30)
    events = [
        Event("holiday", 0, "holidays", tuple(sorted({day for each in named.values() for day in each})))
    ]
    for name, each in named.items():
        starts = np.array(each)[np.diff(each, prepend=each[0] - 100) > 30]
        if (
            "observed" not in name
            and name != "Day off"
            and ((days[0] <= starts) & (starts <= days[-1])).any()
        ):
            events.append(Event("holiday", 0, name, tuple(starts.tolist())))
    return events if len(events) > 1 else []


def _winsorised(values: np.ndarray) -> np.ndarray:
    return values.clip(*np.quantile(values, (0.05, 0.95), method="nearest"))


def _deviation(values: np.ndarray) -> float:
    """A standard deviation that a fifth of the values cannot raise, and that is never 0."""
    sizes = np.abs(values[~np.isnan(values)])
    return max(np.quantile(sizes, 0.8) / 1.28, sizes.max() / 1000, 1e-100) if len(sizes) else 1.0


def _normal_ranks(scores: np.ndarray) -> np.ndarray:
    """Each score as the normal quantile of its rank. Equal scores share their mean rank."""
    ordered = np.sort(scores[~np.isnan(scores)])
    ranks = (np.searchsorted(ordered, scores) + np.searchsorted(ordered, scores, "right")) / 2
    return torch.special.ndtri(torch.from_numpy(ranks / len(ordered))).numpy()
