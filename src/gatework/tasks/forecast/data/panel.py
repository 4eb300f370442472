"""A data set as flat arrays, and the places in it where a forecast can start."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from gatework.base.limits import check_size
from gatework.data.series.clock import local_ticks
from gatework.data.series.reading import Dataset
from gatework.data.time.dates import to_ticks

LONGEST_HORIZON = 2_000
LONGEST_LOOKBACK = 1_500


@dataclass(frozen=True)
class Framing:
    """What turns a data set into a panel. A model file keeps it."""

    horizon: int
    periods: tuple[int, ...]  # seasonal periods in steps, shortest first
    short_gap: int = 2  # so many missing steps repeat the last value; further ones repeat the last season
    local_time: bool = False  # whether the series are first put `on_local_clock`

    def __post_init__(self) -> None:
        in_range = [1 <= self.horizon <= LONGEST_HORIZON, 1 <= self.short_gap <= LONGEST_LOOKBACK]
        if not all([*in_range, *(2 <= period <= LONGEST_LOOKBACK for period in self.periods)]):
            raise ValueError("its sizes are out of range")


@dataclass(frozen=True, eq=False)
class Origins:
    """Forecasts to make: each is of one target of one series, and starts at `row` of that series."""

    series: np.ndarray
    target: np.ndarray
    row: np.ndarray

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Origins":
        return Origins(self.series[chosen], self.target[chosen], self.row[chosen])

    def __add__(self, other: "Origins") -> "Origins":
        return Origins(*map(np.append, vars(self).values(), vars(other).values()))

    def sample(self, most: int) -> "Origins":
        """At most `most`, in order. The draw is random because a stride could lock onto a season."""
        if len(self) <= most:
            return self
        return self[np.sort(np.random.default_rng(0).choice(len(self), most, replace=False))]

    def batches(self, size: int) -> list["Origins"]:
        return [self[start : start + size] for start in range(0, len(self), size)]


@dataclass(frozen=True, eq=False)
class Panel:
    """All series end to end, each followed by `horizon` rows for the steps to come.

    Only the known-future columns of a row depend on later rows, so cutting the panel anywhere leaks nothing.
    """

    framing: Framing
    horizon: int  # the framing's, unless a prediction asks for another
    names: tuple[str, ...]  # of the series
    starts: np.ndarray  # (series,) where each begins in the arrays
    lengths: np.ndarray  # (series,) without the rows to come
    owner: np.ndarray  # (rows,) the series of each
    times: pd.Index  # (rows,)
    ticks: np.ndarray  # (rows,) the times on the wall clock; 0 without dates
    actual: np.ndarray  # (targets, rows) float64, NaN where missing
    filled: np.ndarray  # the same with gaps filled; still NaN before a series' first value
    seen: np.ndarray  # (targets, rows + 1): how many values come before each row
    past: np.ndarray  # (rows, past covariates) float64, gaps filled
    future: np.ndarray  # (rows, known-future covariates) float64, gaps filled
    calendar: np.ndarray  # (rows, 2 * cycles) float32: the sines, then the cosines

    @classmethod
    def of(cls, data: Dataset, framing: Framing, horizon: int | None = None) -> "Panel":
        schema, horizon = data.schema, horizon or framing.horizon
        lengths = np.array([len(series.values) for series in data.series])
        starts = np.cumsum(lengths + horizon) - lengths - horizon
        targets, known = len(schema.targets), len(schema.targets) + len(schema.past)
        rows = int(lengths.sum()) + horizon * len(lengths)
        check_size("The data, with the steps to forecast,", rows * len(schema.columns), "cells")
        values = np.full((len(schema.columns), rows), np.nan)
        spans: list[pd.Index] = []
        to_come: dict[object, pd.Index] = {}  # by last time, which most series share
        for series, start, end in zip(data.series, starts, starts + lengths, strict=True):
            ahead = series.ahead[:horizon]
            values[:, start:end] = series.values.T
            values[known:, end : end + len(ahead)] = ahead.T
            if (last := series.times[-1]) not in to_come:
                to_come[last] = series.future_times(horizon)
            spans += [series.times, to_come[last]]
        times = spans[0].append(spans[1:])
        ticks = to_ticks(times) if schema.frequency.unit != "step" else np.zeros(rows)
        for series, start, end in zip(
            data.series if framing.local_time else (), starts, starts + lengths, strict=False
        ):
            ticks[start : end + horizon] = local_ticks(series)[0] + schema.frequency.stride * np.arange(
                end + horizon - start
            )
        owner = np.repeat(np.arange(len(lengths)), lengths + horizon)
        actual, first_rows = values[:targets], starts[owner]
        past, future = np.split(_carried(values[targets:], first_rows), [known - targets])
        future = _carried_back(future, (starts + lengths + horizon)[owner])
        return cls(
            framing,
            horizon,
            tuple(series.name for series in data.series),
            starts,
            lengths,
            owner,
            times,
            ticks,
            actual,
            _fill(actual, first_rows, framing),
            np.pad(np.cumsum(~np.isnan(actual), axis=1), ((0, 0), (1, 0))),
            past.T.copy(),
            future.T.copy(),
            schema.frequency.calendar(ticks.astype("datetime64[us]")),
        )

    def with_targets(self, actual: np.ndarray) -> "Panel":
        """With other values (targets, rows). Usable origins stay so, even if values are now missing."""
        filled = _fill(actual, self.starts[self.owner], self.framing)
        if (lost := np.isnan(filled) & ~np.isnan(self.filled)).any():  # a series' first values have gone
            later = _carried_back(filled, (self.starts + self.lengths + self.horizon)[self.owner])
            filled = np.where(lost, np.where(np.isnan(later), self.filled, later), filled)
        return replace(self, actual=actual, filled=filled)

    @property
    def targets(self) -> int:
        return len(self.actual)

    @cached_property
    def first_values(self) -> np.ndarray:
        """(targets, series): the row of the panel that holds each first value."""
        return np.array([np.searchsorted(seen, seen[self.starts], side="right") - 1 for seen in self.seen])

    def spreads(self, values: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """The standard deviation of (columns, rows) within each series before its stop: (columns, series).

        Where there is none it is infinite, so that dividing by it leaves the series out of a loss.
        """
        known = self.before(stops) & ~np.isnan(values)
        counts = np.add.reduceat(known, self.starts, 1, np.int64)
        # From one of the series' own values, so that a constant leaves no rounding error.
        values = values - np.fmax.reduceat(np.where(known, values, np.nan), self.starts, 1)[:, self.owner]
        means = np.add.reduceat(np.where(known, values, 0), self.starts, 1) / np.maximum(counts, 1)
        squares = np.add.reduceat(np.where(known, values - means[:, self.owner], 0) ** 2, self.starts, 1)
        return np.where(squares > 0, np.sqrt(squares / np.maximum(counts - 1, 1)), np.inf)

    def before(self, stops: np.ndarray) -> np.ndarray:
        """(rows,) bool: the rows of each series before its stop."""
        return np.arange(len(self.owner)) < (self.starts + stops)[self.owner]

    def origins(self, first: np.ndarray, last: np.ndarray, stride: int = 1) -> Origins:
        """Every target of every series, at rows `first` to `last` inclusive, each (series,)."""
        counts = np.maximum((last - first) // stride + 1, 0)
        series = np.repeat(np.arange(len(counts)), counts)
        rows = first[series] + stride * (np.arange(len(series)) - (np.cumsum(counts) - counts)[series])
        target = np.tile(np.arange(self.targets), len(series))
        return Origins(np.repeat(series, self.targets), target, np.repeat(rows, self.targets))

    def count(self, origins: Origins, start: np.ndarray | int, stop: np.ndarray | int) -> np.ndarray:
        """How many values each origin's target has from row `start` up to row `stop` of its series."""
        offset = self.starts[origins.series]
        return self.seen[origins.target, offset + stop] - self.seen[origins.target, offset + start]

    def usable(self, origins: Origins, stops: np.ndarray) -> Origins:
        """Those that follow a recent value, and have one to be judged on before `stops`."""
        end = np.minimum(origins.row + self.horizon, stops[origins.series])
        recent = self.count(origins, np.maximum(origins.row - max(self.horizon, 8), 0), origins.row)
        return origins[(recent > 0) & (self.count(origins, origins.row, end) > 0)]

    def rows_ahead(self, origins: Origins) -> np.ndarray:
        """(origins, horizon): the rows of the panel that each forecast is for."""
        return (self.starts[origins.series] + origins.row)[:, None] + np.arange(self.horizon)

    def windows(self, values: np.ndarray, origins: Origins, size: int) -> np.ndarray:
        """(origins, size): the last of `values` (targets, rows) before each; NaN before a series begins."""
        rows = origins.row[:, None] + np.arange(-size, 0)
        taken = values[origins.target[:, None], self.starts[origins.series, None] + np.maximum(rows, 0)]
        return np.where(rows < 0, np.nan, taken)

    def outcomes(self, origins: Origins, stops: np.ndarray) -> np.ndarray:
        """What came after each origin: (origins, horizon), NaN where missing and from `stops` on."""
        rows = self.rows_ahead(origins)
        allowed = rows < (self.starts + stops)[origins.series, None]
        return np.where(allowed, self.actual[origins.target[:, None], rows], np.nan)


def _latest_known(values: np.ndarray, period: int = 1) -> np.ndarray:
    """For (columns, rows): the last row with a value among each row and those whole periods before; or -1."""
    rows = np.where(np.isnan(values), -1, np.arange(values.shape[1]))
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % period)))
    by_season = np.maximum.accumulate(padded.reshape(len(rows), padded.shape[1] // period, period), 1)
    return by_season.reshape(padded.shape)[:, : rows.shape[1]]


def _carried(values: np.ndarray, first_rows: np.ndarray) -> np.ndarray:
    """Each NaN of (columns, rows) takes the last value before it, from its series' first row (rows,) on."""
    latest = _latest_known(values)
    return np.where(latest >= first_rows, np.take_along_axis(values, latest, 1), np.nan)


def _carried_back(values: np.ndarray, stop_rows: np.ndarray) -> np.ndarray:
    return _carried(values[:, ::-1], len(stop_rows) - stop_rows[::-1])[:, ::-1]


def _fill(values: np.ndarray, first_rows: np.ndarray, framing: Framing) -> np.ndarray:
    """Fill (targets, rows) from earlier rows only."""
    latest = _latest_known(values)
    if framing.periods:
        same_phase = _latest_known(values, framing.periods[0])
        long_gap = np.arange(len(first_rows)) - latest > framing.short_gap
        latest = np.where(long_gap & (same_phase >= first_rows), same_phase, latest)
    return np.where(latest >= first_rows, np.take_along_axis(values, latest, 1), np.nan)
