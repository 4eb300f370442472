"""Placing rows on a regular grid: sorted, repeats averaged, gaps left as NaN."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.wording import count, listing, moment, option
from gatework.data.schema import Schema
from gatework.data.time.dates import Stamps
from gatework.data.time.frequency import Frequency

_MOST_STEPS_PER_ROW = 20


@dataclass(frozen=True, eq=False)
class Series:
    """One series. Its first and last rows hold at least one target value."""

    name: str  # "" where `schema.many_series` is false
    times: pd.Index  # (rows,): a DatetimeIndex, or numbers
    values: np.ndarray  # (rows, len(schema.columns)) float64; NaN where missing
    ahead: np.ndarray  # (rows given after the last target, len(schema.future)) float64
    frequency: Frequency

    def future_times(self, count: int) -> pd.Index:
        """The `count` times after the last row."""
        return self.frequency.after(self.times[-1], count)


@dataclass(frozen=True, eq=False)
class Rows:
    """A table's rows in the file's order."""

    stamps: Stamps
    series: np.ndarray  # (rows,) positions in `names`
    names: list[str]
    values: np.ndarray  # (rows, columns)


def place_on_grid(rows: Rows, schema: Schema, binned: bool) -> tuple[list[Series], list[str]]:
    """The series, and notes on what was done.

    `binned` rows go to the step that they fall in, and others to the nearest. All series share one
    array, in which each has a stretch from its first target to its last row of use.
    """
    frequency, targets, future = schema.frequency, len(schema.targets), len(schema.future)
    places = frequency.locate(rows.stamps)
    phase = np.zeros(len(rows.names)) if binned else _phases(places, rows, frequency.stride)
    exact = (places - phase[rows.series]) / frequency.stride
    steps = np.floor(exact if binned else exact + 0.5).astype(np.int64)

    has_target = ~np.isnan(rows.values[:, :targets]).all(axis=1)
    if not has_target.any():
        raise InputError(
            f"There are no values in {listing(schema.targets)}. Name another column with {option('target')}."
        )
    first, last = _extent(steps[has_target], rows.series[has_target], len(rows.names))
    present = last >= first
    end = np.maximum(last, _extent(steps, rows.series, len(rows.names))[1]) if future else last
    sizes = np.where(present, end - first + 1, 0)
    _check_spread(rows.stamps.take(has_target), int(sizes.sum()), frequency)
    check_size("The grid of times", int(sizes.sum()) * len(schema.columns), "cells")

    starts = np.cumsum(sizes) - sizes
    used = present[rows.series] & (steps >= first[rows.series]) & (steps <= end[rows.series])
    slots = (steps + (starts - first)[rows.series])[used]
    owner = np.repeat(np.arange(len(sizes)), sizes)
    times = frequency.times(
        (np.arange(len(owner)) + (first - starts)[owner]) * frequency.stride + phase[owner]
    )
    values, hits = _average(rows.values if used.all() else rows.values[used], slots, len(owner))
    if not schema.averaged:
        _check_repeats(rows.values[used, :targets], values[:, :targets], slots, hits, times)

    stops = starts + last - first + 1
    series = [
        Series(
            name,
            times[start:stop],
            values[start:stop],
            values[stop : start + size, values.shape[1] - future :],
            frequency,
        )
        for name, start, stop, size in zip(
            rows.names, starts.tolist(), stops.tolist(), sizes.tolist(), strict=True
        )
        if size
    ]
    in_history = np.arange(len(owner)) < stops[owner]
    unsorted = np.any((np.diff(steps) < 0) & (np.diff(rows.series) == 0))
    moved = 0 if binned else np.sum(np.abs(exact - steps) > 0.01)
    repeated, skipped = np.sum(hits > 1), np.sum(in_history & (hits == 0))
    blank, unused = np.isnan(values[in_history & (hits > 0), :targets]).sum(), np.sum(~used)
    done = {
        "sorted the rows by time": unsorted,
        f"moved {count(moved, 'row')} to the nearest step": moved,
        f"averaged the rows at {count(repeated, 'step' if binned else 'repeated time')}": repeated,
        f"kept a gap at {count(skipped, 'missing time')}": skipped,
        f"kept a gap at {count(blank, 'missing target value')}": blank,
        f"set aside {count(unused, 'row')} before the first or after the last target value": unused,
    }
    actions = "; ".join(action for action, happened in done.items() if happened)
    notes = [f"{actions[0].upper()}{actions[1:]}."] if actions else []
    if not present.all():
        notes.append(f"Left out series with no values: {listing(np.array(rows.names, object)[~present])}.")
    return series, notes


def _phases(places: np.ndarray, rows: Rows, stride: float) -> np.ndarray:
    """Where in the step each series has its rows: weekly series may differ in their day."""
    remainders = places % stride
    phases = np.zeros(len(rows.names))
    if remainders.any():
        medians = pd.Series(remainders).groupby(rows.series).quantile(0.5, interpolation="lower")
        phases[medians.index] = medians
        if stride % 1000 == 0 and np.mean(remainders == phases[rows.series]) < 0.5:  # a wobbling clock
            phases = np.round(4 * phases / stride) * stride / 4
    return phases


def _extent(steps: np.ndarray, series: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each series' first and last step. Without rows, the last comes before the first."""
    first, last = np.full(size, steps.max() + 1), np.full(size, steps.min() - 1)
    np.minimum.at(first, series, steps)
    np.maximum.at(last, series, steps)
    return first, last


def _average(values: np.ndarray, slots: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The grid's values (size, columns), and how many rows fell in each slot."""
    grid, hits = np.full((size, values.shape[1]), np.nan), np.bincount(slots, minlength=size)
    grid[slots] = values
    shared = hits[slots] > 1
    if shared.any():
        means = pd.DataFrame(values[shared]).groupby(slots[shared]).mean()
        grid[means.index] = means
    return grid, hits


def _check_spread(stamps: Stamps, steps: int, frequency: Frequency) -> None:
    """Refuse a grid that is nearly all gaps, or one that a mistyped first or last date has stretched."""
    wall = np.sort(pd.unique(stamps.wall))
    gaps = np.diff(wall)
    if not len(gaps):
        return
    widest = int(gaps.argmax())
    others = np.delete(gaps, widest)
    # A late start only adds a gap, but a late end moves the whole forecast: that needs less to be refused.
    early = widest < 3 and gaps[widest] > others.sum()
    late = widest >= len(gaps) - 3 and gaps[widest] > 10 * others.max(initial=0)
    stray = len(wall) >= 20 and (early or late) and gaps[widest] > 100 * frequency.length
    if stray or steps > _MOST_STEPS_PER_ROW * len(stamps.wall) + 100:
        before, after = map(stamps.show, wall[widest : widest + 2])
        raise InputError(
            f"The rows are {frequency}, but fill only {len(stamps.wall):,} of {steps:,} steps: "
            f"the longest gap is from {before} to {after}. Correct or remove a stray time, choose a longer "
            f"step with {option('frequency')}, or use row order with {option('time', 'none')}."
        )


def _check_repeats(
    targets: np.ndarray, means: np.ndarray, slots: np.ndarray, hits: np.ndarray, times: pd.Index
) -> None:
    """Averaging suits a few repeats. Many mean several series, or events at uneven times."""
    if hits.max() == 1:
        return
    differs = (np.abs(targets - means[slots]) > 1e-9 * np.abs(targets)).any(axis=1)
    if differs.sum() > 4 + 0.2 * len(slots):
        slot = slots[differs.argmax()]
        raise InputError(
            f"Many steps have several rows with different values: {moment(times[slot])} has {hits[slot]}. "
            f"Name any column that tells series apart with {option('series')}, average the rows with "
            f"{option('frequency')} (such as D for daily), or use row order with {option('time', 'none')}."
        )
