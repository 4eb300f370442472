"""Inferring the frequency from the times."""

from dataclasses import replace
from datetime import timedelta, timezone

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.wording import option
from gatework.data.schema import Schema
from gatework.data.time.dates import Stamps
from gatework.data.time.frequency import DAY, EVERY_DAY, MONDAY, SECOND, WEEKDAYS, YEAR, Frequency

_ROUND_SECONDS = np.array([1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1200, 1800])
_ROUND_SECONDS = np.append(_ROUND_SECONDS, 3600 * np.array([1, 2, 3, 4, 6, 8, 12]))


def choose_frequency(
    stamps: Stamps, series: np.ndarray, asked: str | None, like: Schema | None, events: bool = False
) -> tuple[Frequency, bool]:
    """The earlier file's frequency, the one asked for, or the times' own; and whether the times are finer.

    `events` says that the rows are to be aggregated, so that they need not be regular.
    """
    found = _frequency_of_events(stamps) if events else infer_frequency(stamps, series)
    if like:
        wanted, averaged = like.frequency, like.averaged
    elif asked is not None:
        wanted, averaged = Frequency.parse(asked), True
        if (wanted.unit, wanted.step) == (found.unit, found.step) and len(found.clock) == 1:
            wanted = replace(found, days=wanted.days)  # keeps the time of day and the day of the month
        wanted = replace(wanted, timezone=_timezone(stamps, wanted))
    else:
        return found, False
    distinct = len(pd.unique(stamps.wall))
    ratio = found.length / wanted.length if distinct > 1 else 1
    finer, coarser = ratio < 0.75, ratio > 1.5 and distinct > 3
    if (
        stamps.dated == (wanted.unit == "step")
        or (finer and not averaged and not events)
        or (coarser and like)
    ):
        have = found if stamps.dated else "without dates"
        remedy = f"Give rows like those that the model was trained on, or check {option('time')}."
        if not like:
            remedy = f"Check {option('frequency')} and {option('time')}."
        raise InputError(f"The rows are {have}, but need to be {wanted}. {remedy}")
    if like and not averaged:
        _check_open(stamps, wanted)
    return wanted, finer


def _frequency_of_events(stamps: Stamps) -> Frequency:
    """The times' own grid where they have one, and otherwise days; hours if they span only a few days."""
    found = infer_frequency(stamps)
    if found.unit in ("step", "month"):
        return found
    if 900 * SECOND <= found.length < 0.8 * DAY:
        steps = _gaps(stamps.wall, None) / found.length
        if np.mean(np.abs(steps - steps.round()) < 0.05) > 0.9 and regularity(stamps) > 0.5:
            return found
    days = np.unique(stamps.wall // DAY).astype(np.int64)
    if found.length < 0.8 * DAY and len(days) < 4:
        found = Frequency("second", 3600)
    else:
        step, open_days = int(np.gcd.reduce(np.diff(days))) or 1, _open_days(stamps.wall)
        found = Frequency("day", 1, open_days) if step == 1 else Frequency("day", min(step, 100_000))
    return replace(found, timezone=_timezone(stamps, found))


def _check_open(stamps: Stamps, frequency: Frequency) -> None:
    if frequency.unit != "day":
        return
    closed = ~np.isin((stamps.wall - MONDAY) // DAY % 7, frequency.days)
    if len(frequency.clock) > 1:
        closed |= ~np.isin(stamps.wall % DAY / SECOND, frequency.clock)
    if closed.any():
        raise InputError(
            f"The model was trained on rows {frequency}, and {stamps.show(stamps.wall[closed.argmax()])} is "
            "outside those times. Remove such rows, or train again."
        )


def infer_frequency(stamps: Stamps, series: np.ndarray | None = None) -> Frequency:
    """The grid that the times lie on, or near. `series` (rows,) numbers the series of each row."""
    instants = stamps.wall if stamps.offset is None else stamps.wall - stamps.offset
    gaps = _gaps(instants, series)
    if not stamps.dated:
        return Frequency("step", _fine_step(gaps)) if len(gaps) else Frequency()
    wall = np.sort(pd.unique(stamps.wall))
    usual = np.quantile(gaps, 0.5, method="lower") if len(gaps) else DAY
    if usual < 0.8 * DAY:
        frequency = Frequency("second", _fine_step(gaps))
        frequency = _opening_hours(wall, frequency.length) or frequency
    else:
        day_gaps = _gaps(stamps.wall // DAY, series)
        frequency = _months(wall, day_gaps) or _days(wall, day_gaps)
        frequency = replace(frequency, clock=(int(_commonest(wall % DAY // SECOND)),))
    return replace(frequency, timezone=_timezone(stamps, frequency))


def _timezone(stamps: Stamps, frequency: Frequency) -> str | None:
    """Offsets alone do not tell when the clocks will next change, so the newest one is kept."""
    if stamps.zone or stamps.offset is None:
        return stamps.zone
    if frequency.unit != "second" and np.ptp(stamps.offset):
        return None
    return str(timezone(timedelta(microseconds=stamps.offset[stamps.wall.argmax()])))


def regularity(stamps: Stamps) -> float:
    """The share of its own grid that a set of times fills."""
    distinct = Stamps(np.unique(stamps.wall[~np.isnan(stamps.wall)]), dated=stamps.dated)
    if len(distinct.wall) < 2:
        return float(len(distinct.wall))
    frequency = infer_frequency(distinct)
    steps = np.ptp(frequency.locate(distinct)) / frequency.stride + 1
    return float(min(len(distinct.wall) / steps, steps / len(distinct.wall)))


def _gaps(ticks: np.ndarray, series: np.ndarray | None) -> np.ndarray:
    """The distances between neighbouring distinct times of each series."""
    if series is None or not series.any():
        gaps = np.diff(np.sort(ticks))
    else:
        order = np.lexsort((ticks, series))
        gaps = np.diff(ticks[order])[np.diff(series[order]) == 0]
    return gaps[gaps > 0]


def _commonest(values: np.ndarray) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


def _exact_step(gaps: np.ndarray) -> float | None:
    """The shortest common gap, if nearly all gaps are multiples of it."""
    distinct, counts = np.unique(gaps, return_counts=True)
    common = distinct[counts >= 0.1 * len(gaps)]
    return (
        float(common[0])
        if len(common) and counts[distinct % common[0] == 0].sum() >= 0.9 * len(gaps)
        else None
    )


def _fine_step(gaps: np.ndarray) -> float:
    """The step in seconds, or in the units of a plain number."""
    if step := _exact_step(gaps):
        return step / SECOND
    # A logger's clock wobbles, or its times are rounded. Single steps then average to the true one.
    usual = np.quantile(gaps, 0.5, method="lower")
    single = gaps[np.abs(gaps - usual) <= usual / 2] / SECOND
    mean = float(single.mean())
    rounded = float(_ROUND_SECONDS[np.abs(np.log(_ROUND_SECONDS / mean)).argmin()])
    if not 0.7 < rounded / mean < 1.4:
        rounded = float(f"{mean:.1g}")
    drifts = abs(rounded - mean) * len(single) > rounded / 4
    return mean if drifts and len(single) == len(gaps) else rounded


def _open_days(wall: np.ndarray) -> tuple[int, ...]:
    """The days of the week that occur, where the span is long enough to tell."""
    days = np.unique((wall - MONDAY) // DAY)
    seen = tuple(np.unique(days % 7).astype(int).tolist())
    span = np.ptp(days) + 1
    enough = span >= 14 or (seen == WEEKDAYS and span > 7)
    return seen if enough and len(days) >= 0.6 * span * len(seen) / 7 else EVERY_DAY


def _opening_hours(wall: np.ndarray, step: float) -> Frequency | None:
    """A grid of the times of day that occur, if many others never do."""
    clock, days = np.unique(wall % DAY), _open_days(wall)
    day_count = len(np.unique(wall // DAY))
    recurs = day_count >= 3 and len(wall) >= 0.7 * day_count * len(clock) and not (clock % SECOND).any()
    if recurs and len(clock) > 1 and len(clock) * len(days) < 0.9 * 7 * DAY / step:
        return Frequency("day", 1, days, tuple((clock // SECOND).astype(int).tolist()))
    return None


def _days(wall: np.ndarray, gaps: np.ndarray) -> Frequency:
    if not len(gaps):
        return Frequency("day")
    step = _exact_step(gaps) or np.quantile(gaps, 0.5, method="lower")
    days = _open_days(wall) if step < 6 else EVERY_DAY
    return Frequency("day", min(int(step), 100_000)) if days == EVERY_DAY else Frequency("day", 1, days)


def _months(wall: np.ndarray, gaps: np.ndarray) -> Frequency | None:
    if not len(gaps) or np.median(gaps) < 26:
        return None
    dates = pd.DatetimeIndex(wall.astype("datetime64[us]"))
    day, left = dates.day.to_numpy(), (dates.days_in_month - dates.day).to_numpy()
    same_day = np.all((day == day.max()) | (left == 0))
    in_months = np.maximum(np.round(gaps * DAY / (YEAR / 12)), 1)
    four_weekly = not np.any(gaps % 7) and np.ptp(gaps) == 0
    if not same_day and (four_weekly or np.median(np.abs(gaps - in_months * YEAR / 12 / DAY)) > 4):
        return None
    step = _exact_step(in_months) or np.quantile(in_months, 0.5, method="lower")
    at_end = left.max() == 0 if same_day else np.median(left) <= 3
    # The first or last working day of each month.
    days = WEEKDAYS if not same_day and dates.day_of_week.max() < 5 else EVERY_DAY
    day_of_month = 31 if at_end else int(day.max() if same_day else _commonest(day))
    return Frequency("month", min(int(step), 100_000), days, day_of_month=day_of_month)
