"""A data set as flat arrays, and the places in it where a forecast can start."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gatework.base.limits import check_size
from gatework.data.series.reading import Dataset


@dataclass(frozen=True)
class Framing:
    """What turns a data set into a panel. A model file keeps it."""

    horizon: int
    periods: tuple[int, ...]  # seasonal periods in steps, shortest first
    short_gap: int = 2  # so many missing steps repeat the last value; further ones repeat the last season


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

    horizon: int
    starts: np.ndarray  # (series,) where each begins in the arrays
    lengths: np.ndarray  # (series,) without the rows to come
    times: pd.Index  # (rows,)
    actual: np.ndarray  # (targets, rows) float64, NaN where missing
    filled: np.ndarray  # the same with gaps filled; still NaN before a series' first value
    seen: np.ndarray  # (targets, rows + 1): how many values come before each row
    past: np.ndarray  # (rows, past covariates) float64, gaps filled
    future: np.ndarray  # (rows, known-future covariates) float64, gaps filled
    calendar: np.ndarray  # (rows, 2 * cycles) float32: the sines, then the cosines

    @classmethod
    def of(cls, data: Dataset, framing: Framing) -> "Panel":
        schema, horizon = data.schema, framing.horizon
        lengths = np.array([len(series.values) for series in data.series])
        starts = np.cumsum(lengths + horizon) - lengths - horizon
        targets, known = len(schema.targets), len(schema.targets) + len(schema.past)
        rows = int(lengths.sum()) + horizon * len(lengths)
        check_size("The data, with the steps to forecast,", rows * len(schema.columns), "cells")
        values = np.full((rows, len(schema.columns)), np.nan)
        spans: list[pd.Index] = []
        to_come: dict[object, pd.Index] = {}  # by last time, which most series share
        for series, start, end in zip(data.series, starts, starts + lengths, strict=True):
            ahead = series.ahead[:horizon]
            values[start:end] = series.values
            values[end : end + len(ahead), known:] = ahead
            if (last := series.times[-1]) not in to_come:
                to_come[last] = series.future_times(horizon)
            spans += [series.times, to_come[last]]
        times = spans[0].append(spans[1:])
        owner = np.repeat(np.arange(len(lengths)), lengths + horizon)
        carried = pd.DataFrame(values).groupby(owner).ffill().to_numpy()
        actual = values[:, :targets].T.copy()
        filled = _fill(values[:, :targets], carried[:, :targets], owner, framing).T.copy()
        seen = np.pad(np.cumsum(~np.isnan(actual), axis=1), ((0, 0), (1, 0)))
        past = carried[:, targets:known].copy()
        future = pd.DataFrame(carried[:, known:]).groupby(owner).bfill().to_numpy(np.float64, copy=True)
        calendar = schema.frequency.calendar(times)
        return cls(horizon, starts, lengths, times, actual, filled, seen, past, future, calendar)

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
        owner = np.repeat(np.arange(len(stops)), self.lengths + self.horizon)
        frame = pd.DataFrame(np.where(self.before(stops), values, np.nan).T)
        spread = frame.groupby(owner).std().to_numpy().T
        return np.where(spread > 0, spread, np.inf)

    def before(self, stops: np.ndarray) -> np.ndarray:
        """(rows,) bool: the rows of each series before its stop."""
        spans = self.lengths + self.horizon
        return np.arange(spans.sum()) < np.repeat(self.starts + stops, spans)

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

    def outcomes(self, origins: Origins, stops: np.ndarray) -> np.ndarray:
        """What came after each origin: (origins, horizon), NaN where missing and from `stops` on."""
        rows = self.rows_ahead(origins)
        allowed = rows < (self.starts + stops)[origins.series, None]
        return np.where(allowed, self.actual[origins.target[:, None], rows], np.nan)


def _fill(values: np.ndarray, carried: np.ndarray, owner: np.ndarray, framing: Framing) -> np.ndarray:
    """Fill (rows, targets) from earlier rows only."""
    if not framing.periods:
        return carried
    frame = pd.DataFrame(values)
    recent = frame.groupby(owner).ffill(limit=framing.short_gap)
    same_phase = frame.groupby([owner, np.arange(len(owner)) % framing.periods[0]]).ffill()
    return recent.fillna(same_phase).fillna(pd.DataFrame(carried)).to_numpy()
