"""Series on the local clock, and the times that a forecast is for."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gatework.data.series.grid import Series, average
from gatework.data.time.dates import to_ticks
from gatework.data.time.frequency import DAY
from gatework.data.time.holidays import is_holiday

_LEAST_CLOSED = 0.8  # the share of holidays without a row at which a business counts as closed on them


def local_ticks(series: Series) -> np.ndarray:
    """(rows,): what the local clock showed at each step."""
    if series.offsets is None:
        return to_ticks(series.times)
    return to_ticks(pd.DatetimeIndex(series.times).tz_convert("UTC")) + series.offsets


def follows_local_time(series: list[Series]) -> bool:
    """Whether the day's shape moves with the clocks, as people's habits do and the sun does not.

    It is taken to, unless the days around a change of the clocks clearly show otherwise.
    """
    frequency = series[0].frequency
    if frequency.unit != "second" or frequency.timezone is None or (DAY / 24) % frequency.stride:
        return False
    by_clock = by_sun = 0.0
    day = round(DAY / frequency.stride)
    for one in series[:20]:
        values, jumps = one.values[:, 0], np.diff(local_ticks(one)) / frequency.stride - 1
        for change in np.flatnonzero(jumps) + 1:
            lag, shift = day * (7 if change > 8 * day else 1), round(jumps[change - 1])
            rows = np.arange(max(change, lag + abs(shift)), min(change + lag - abs(shift), len(values)))
            errors = np.abs(values[rows] - values[[rows - lag + shift, rows - lag]])
            clock, sun = errors[:, ~np.isnan(errors).any(0)].sum(1)
            by_clock, by_sun = by_clock + clock, by_sun + sun
    return by_sun >= 0.8 * by_clock


def on_local_clock(series: Series) -> Series:
    """With one row for each step of the local clock: a skipped hour is a gap, and a repeated one averaged."""
    wall, stride = local_ticks(series), series.frequency.stride
    slots = np.round((wall - wall.min()) / stride).astype(np.int64)
    size, rows = int(slots.max()) + 1, np.arange(len(slots))
    if len(series.ahead):
        steps = upcoming(series, len(series.ahead), None, local=True)[1]
        series = replace(series, ahead=average(series.ahead, steps, int(steps.max()) + 1)[0])
    if np.array_equal(slots, rows):
        return series
    source = np.full(size, len(slots) - 1)
    np.minimum.at(source, slots, rows)
    times = pd.DatetimeIndex(series.times[np.minimum.accumulate(source[::-1])[::-1]])
    offsets = wall.min() + stride * np.arange(size) - to_ticks(times.tz_convert("UTC"))
    return replace(series, times=times, values=average(series.values, slots, size)[0], offsets=offsets)


def closed_on_holidays(series: list[Series], code: str, presumed: bool) -> bool:
    """Whether the holidays that these series span have no rows; `presumed` if they span none."""
    if series[0].frequency.length > DAY:
        return False
    days = np.concatenate([local_ticks(one) // DAY for one in series[:200]])
    has_value = np.concatenate([~np.isnan(one.values[:, 0]) for one in series[:200]])
    spanned = np.unique(days)
    holidays, empty = is_holiday(code, spanned), ~np.isin(spanned, days[has_value])
    if holidays.all() or not holidays.any():
        return presumed
    return bool(empty[holidays].mean() >= _LEAST_CLOSED > 2 * empty[~holidays].mean())


def upcoming(series: Series, count: int, closed: str | None, local: bool) -> tuple[pd.Index, np.ndarray]:
    """The `count` times to forecast, and for each the number of steps of the grid that lie before it.

    Args:
        series: The history.
        count: How many times.
        closed: The calendar whose holidays are skipped, if any.
        local: Whether the grid is that of `on_local_clock`.
    """
    times, steps = series.future_times(count), np.arange(count)
    if closed is not None:
        while (is_open := ~is_holiday(closed, to_ticks(times) // DAY)).sum() < count:
            times = series.future_times(2 * len(times))
        steps = np.flatnonzero(is_open)[:count]
        times = times[steps]
    if local:
        since = to_ticks(times) - to_ticks(series.times[-24:]).max()
        steps = np.maximum(np.round(since / series.frequency.stride).astype(np.int64) - 1, 0)
    return times, steps
