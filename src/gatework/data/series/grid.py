"""Placing rows on a regular grid: sorted, the rows of a step combined, gaps left as NaN."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.notes import Note
from gatework.base.wording import count, listing, moment, option
from gatework.data.schema import Schema
from gatework.data.series.aggregation import check_even, suggest_sum, unfinished_ends
from gatework.data.time.dates import Stamps
from gatework.data.time.frequency import Frequency

_MOST_STEPS_PER_ROW = 20
_VERBS = {"sum": "added up", "count": "counted", "last": "took the last of"}


@dataclass(frozen=True, eq=False)
class Series:
    """One series. Its first and last rows hold at least one target value."""

    name: str  # "" where `schema.many_series` is false
    times: pd.Index  # (rows,): a DatetimeIndex, or numbers
    values: np.ndarray  # (rows, len(schema.columns)) float64; NaN where missing
    ahead: np.ndarray  # (rows given after the last target, len(schema.future)) float64
    frequency: Frequency
    offsets: np.ndarray | None = (
        None  # (rows,) ticks ahead of UTC, where `times` does not show each row's own
    )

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

    def take(self, chosen: np.ndarray) -> "Rows":
        """These rows, with the names of their series only."""
        kept, series = np.unique(self.series[chosen], return_inverse=True)
        return Rows(self.stamps.take(chosen), series, [self.names[i] for i in kept], self.values[chosen])


def place_on_grid(rows: Rows, schema: Schema, binned: bool, trained: bool) -> tuple[list[Series], list[Note]]:
    """The series, and notes on what was done.

    `binned` rows go to the step that they fall in, and others to the nearest. All series share one
    array, in which each has a stretch from its first target to its last row of use. `trained` says that
    the schema is an earlier file's, which has settled how rows are combined.
    """
    frequency, targets, future = schema.frequency, len(schema.targets), len(schema.future)
    places = frequency.locate(rows.stamps)
    binned = binned or bool(schema.aggregate and np.ptp(places % frequency.stride))
    phase = np.zeros(len(rows.names)) if binned else _phases(places, rows, frequency.stride)
    exact = (places - phase[rows.series]) / frequency.stride
    steps = np.floor(exact if binned else exact + 0.5).astype(np.int64)

    has_target = ~np.isnan(rows.values[:, :targets]).all(axis=1)
    if not has_target.any():
        raise InputError(
            f"There are no values in {listing(schema.targets)}. Name another column with {option('target')}."
        )
    warnings: list[str] = []
    if schema.adds_up and not phase.any():
        has_target, warnings = _whole_steps(rows.stamps, steps, has_target, frequency)
    first, last = _extent(steps[has_target], rows.series[has_target], len(rows.names))
    present = last >= first
    if schema.adds_up:  # a product that has stopped selling goes on with zeros
        last = np.where(present, last.max(), last)
    end = np.maximum(last, _extent(steps, rows.series, len(rows.names))[1]) if future else last
    sizes = np.where(present, end - first + 1, 0)
    _check_spread(rows.stamps.take(has_target), int(sizes.sum()), schema)
    check_size("The grid of times", int(sizes.sum()) * len(schema.columns), "cells")

    starts = np.cumsum(sizes) - sizes
    stops = starts + last - first + 1
    used = present[rows.series] & (steps >= first[rows.series]) & (steps <= end[rows.series])
    slots = (steps + (starts - first)[rows.series])[used]
    owner = np.repeat(np.arange(len(sizes)), sizes)
    in_history = np.arange(len(owner)) < stops[owner]
    times = frequency.times(
        (np.arange(len(owner)) + (first - starts)[owner]) * frequency.stride + phase[owner]
    )
    kept, stamps = rows.values if used.all() else rows.values[used], rows.stamps.take(used)
    values, hits = average(kept, slots, len(owner))
    if schema.aggregate in _VERBS:
        values[:, :targets] = _combine(kept[:, :targets], stamps, slots, hits, schema)
    elif not schema.aggregate and not schema.averaged:
        _check_repeats(kept[:, :targets], values[:, :targets], slots, hits, times, trained)
    elif not schema.aggregate and not trained:
        check_even(stamps, rows.series[used], hits[hits > 0], frequency)

    offsets = _offsets(stamps, slots, len(owner), frequency)
    series = [
        Series(
            name,
            times[start:stop],
            values[start:stop],
            values[stop : start + size, values.shape[1] - future :],
            frequency,
            None if offsets is None else offsets[start:stop],
        )
        for name, start, stop, size in zip(
            rows.names, starts.tolist(), stops.tolist(), sizes.tolist(), strict=True
        )
        if size
    ]
    unsorted = np.any((np.diff(steps) < 0) & (np.diff(rows.series) == 0))
    moved = 0 if binned else np.sum(np.abs(exact - steps) > 0.01)
    repeated, skipped = np.sum(hits > 1), int(np.sum(in_history & (hits == 0)))
    blank, unused = np.isnan(values[in_history & (hits > 0), :targets]).sum(), np.sum(~used)
    where = count(repeated, "step" if binned or schema.aggregate else "repeated time")
    instead = (
        f" (to add them up, give {option('aggregate', 'sum')})" if binned and not schema.aggregate else ""
    )
    empty = np.sum(np.isnan(kept[:, :targets]).any(1) & in_history[slots] & (hits[slots] > 1))
    done = {
        "sorted the rows by time": unsorted,
        f"moved {count(moved, 'row')} to the nearest step": moved,
        f"{_VERBS.get(schema.aggregate or '', 'averaged')} the rows at {where}{instead}": repeated,
        f"left {count(empty, 'row')} with a missing target value out of that": empty,
        f"put 0 at {count(skipped, 'step')} without a row": skipped and schema.adds_up,
        f"treated {count(skipped, 'step')} without a row as missing": skipped and not schema.adds_up,
        f"found {count(blank, 'missing target value')}": blank,
        f"set aside {count(unused, 'row')} before the first or after the last target value": unused,
    }
    actions = "; ".join(action for action, happened in done.items() if happened)
    notes = [Note(f"{actions[0].upper()}{actions[1:]}.")] if actions else []
    if not present.all():
        names = listing(np.array(rows.names, object)[~present])
        notes.append(Note(f"Left out series with no values: {names}."))
    if not schema.aggregate and (advice := suggest_sum(kept[:, 0], skipped)):
        warnings.append(advice)
    return series, notes + [Note(text, "warning") for text in warnings]


def _whole_steps(
    stamps: Stamps, steps: np.ndarray, has_target: np.ndarray, frequency: Frequency
) -> tuple[np.ndarray, list[str]]:
    """`has_target` without the rows of a first or last step whose total is only a part; and warnings."""
    stamps, own, warnings = stamps.take(has_target), steps[has_target], []
    late_start, early_end = unfinished_ends(stamps, own, frequency)
    first, last = map(moment, frequency.times(np.array([own.min(), own.max()]) * frequency.stride))
    if late_start:
        has_target = has_target & (steps > own.min())
        warnings.append(
            f"The rows only begin on {stamps.show(stamps.wall.min())}, so the step from {first} is left out."
        )
    if early_end:
        has_target = has_target & (steps < own.max())
        warnings.append(
            f"The rows end on {stamps.show(stamps.wall.max())}, so the step from {last} is unfinished. "
            "It is left out, and the forecast begins with its whole total."
        )
    return has_target, warnings


def _combine(
    targets: np.ndarray, stamps: Stamps, slots: np.ndarray, hits: np.ndarray, schema: Schema
) -> np.ndarray:
    """The total or the last value in each slot: (slots, targets). Blank rows alone leave a gap."""
    order = np.argsort(stamps.wall, kind="stable")
    if stamps.wall[0] > stamps.wall[-1]:  # newest first, so of the rows at one time the first is the last
        order = np.lexsort((-np.arange(len(slots)), stamps.wall))
    groups = pd.DataFrame(targets[order]).groupby(slots[order])
    combined = groups.sum(min_count=1) if schema.adds_up else groups.last()
    grid = np.full((len(hits), targets.shape[1]), 0.0 if schema.adds_up else np.nan)
    grid[combined.index] = combined
    return grid


def _offsets(stamps: Stamps, slots: np.ndarray, size: int, frequency: Frequency) -> np.ndarray | None:
    """Each slot's offset from UTC, where the rows' offsets change and no named zone tells when."""
    if frequency.unit != "second" or not frequency.timezone or stamps.zone or stamps.offset is None:
        return None
    if not np.ptp(stamps.offset):
        return None
    offsets = np.full(size, np.nan)
    offsets[slots] = stamps.offset
    return pd.Series(offsets).ffill().to_numpy()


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


def average(values: np.ndarray, slots: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The grid's values (size, columns), and how many rows fell in each slot."""
    grid, hits = np.full((size, values.shape[1]), np.nan), np.bincount(slots, minlength=size)
    grid[slots] = values
    shared = hits[slots] > 1
    if shared.any():
        means = pd.DataFrame(values[shared]).groupby(slots[shared]).mean()
        grid[means.index] = means
    return grid, hits


def _check_spread(stamps: Stamps, steps: int, schema: Schema) -> None:
    """Refuse a grid that is nearly all gaps, or one that a mistyped first or last date has stretched."""
    frequency, wall = schema.frequency, np.sort(pd.unique(stamps.wall))
    gaps = np.diff(wall)
    if not len(gaps):
        return
    widest = int(gaps.argmax())
    others = np.delete(gaps, widest)
    # A late start only adds a gap, but a late end moves the whole forecast: that needs less to be refused.
    early = widest < 3 and gaps[widest] > others.sum()
    late = widest >= len(gaps) - 3 and gaps[widest] > 10 * others.max(initial=0)
    stray = len(wall) >= 20 and (early or late) and gaps[widest] > 100 * frequency.length
    if stray or (steps > _MOST_STEPS_PER_ROW * len(stamps.wall) + 100 and not schema.adds_up):
        before, after = map(stamps.show, wall[widest : widest + 2])
        raise InputError(
            f"The rows are {frequency}, but fill only {len(stamps.wall):,} of {steps:,} steps: "
            f"the longest gap is from {before} to {after}. Correct or remove a stray time, choose a longer "
            f"step with {option('frequency')}, count steps without a row as 0 with "
            f"{option('aggregate', 'sum')}, or use row order with {option('time', 'none')}."
        )


def _check_repeats(
    targets: np.ndarray,
    means: np.ndarray,
    slots: np.ndarray,
    hits: np.ndarray,
    times: pd.Index,
    trained: bool,
) -> None:
    """Averaging suits a few repeats. Many mean several series, or events at uneven times."""
    if hits.max() == 1:
        return
    differs = (np.abs(targets - means[slots]) > 1e-9 * np.abs(targets)).any(axis=1)
    # The hour that is repeated when the clocks go back is one stretch, however many steps it has.
    stretches = np.sum(np.diff(np.unique(slots[differs]), prepend=-2) > 1)
    if differs.sum() > 4 + 0.2 * len(slots) or (stretches > 3 + 0.02 * len(slots) and not trained):
        slot = slots[differs.argmax()]
        raise InputError(
            f"Many steps have several rows with different values: {moment(times[slot])} has {hits[slot]}. "
            f"Name any column that tells series apart with {option('series')}; or combine the rows with "
            f"{option('aggregate')} (sum, count, mean or last), in steps that {option('frequency')} can "
            f"choose; or use row order with {option('time', 'none')}."
        )
