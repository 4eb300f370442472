"""A table in, series on a regular grid out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from gatework.data.frequency import Frequency
from gatework.data.schema import Column, Schema
from gatework.data.table import Source, read_table
from gatework.errors import InputError

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class SeriesOptions:
    """What the user says about a file. None leaves the choice to the reader.

    Each field is the option of that name on the command line (`dayfirst` is --dayfirst/--monthfirst).
    """

    target: Names = None  # None or "all": every numeric column
    time: Names = None  # one column, or several (date and time); "none" for row order
    series: Names = None  # columns that name the series; "none" for one series
    future: Names = None  # covariates that are known ahead
    past: Names = None  # None: the usable other columns; "none" or (): no others
    missing: str | float | Sequence[str | float] | None = None  # codes such as -200
    dayfirst: bool | None = None
    decimal: str | None = None  # "." or ","
    layout: Literal["long", "rows", "columns"] | None = None  # rows, columns: one series in each
    frequency: str | None = None  # such as "15min", "h", "D", "B", "W", "M"; other rows are averaged
    sheet: str | None = None  # of a workbook


@dataclass(frozen=True, eq=False)
class Series:
    """One series. Its first and last rows hold at least one target value."""

    name: str  # "" where `schema.many_series` is false
    times: pd.Index  # (rows,): a DatetimeIndex, or integers
    values: np.ndarray  # (rows, len(schema.columns)) float64; NaN where missing
    ahead: np.ndarray  # (rows given after the last target, len(schema.future)) float64
    frequency: Frequency

    def future_times(self, count: int) -> pd.Index:
        """The `count` times after the last row."""
        return self.frequency.after(self.times[-1], count)


@dataclass(frozen=True, eq=False)
class Dataset:
    series: list[Series]
    schema: Schema
    notes: tuple[str, ...]


def _names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def read_series(source: Source, options: SeriesOptions | None = None, like: Schema | None = None) -> Dataset:
    """Read series. With `like`, the columns and frequency are those of an earlier file."""
    options = options or SeriesOptions()
    frame = read_table(source).frame
    numeric = list(frame.select_dtypes("number"))
    keys = list(like.series) if like else _names(options.series)
    time = list(like.time) if like else _names(options.time)
    time = time or [c for c in frame if c not in numeric + keys][:1]
    future = _names(options.future)
    usable = [c for c in numeric if c not in time + keys + future]
    targets = usable if options.target in (None, "all") else _names(options.target)
    roles = {"target": targets, "past": [c for c in usable if c not in targets], "future": future}
    columns = like.columns if like else tuple(Column(n, r) for r, names in roles.items() for n in names)
    for name in [c.name for c in columns] + time + keys:
        if name not in frame:
            raise InputError(f"There is no column {name!r}. The columns are {', '.join(frame)}.")
    frequency, found = Frequency(), []
    for key, part in frame.groupby(keys) if keys else [((), frame)]:
        if time:
            part = part.set_index(pd.to_datetime(part[time[0]])).sort_index()
            step = part.index.to_series().diff().median()
            frequency = Frequency("second", int(step.total_seconds()))
            part = part.asfreq(step)
        else:
            part = part.set_axis(pd.RangeIndex(1, len(part) + 1))
        values = part[[c.name for c in columns]].to_numpy(np.float64)
        roles_of = np.array([c.role for c in columns])
        end = np.flatnonzero(~np.isnan(values[:, roles_of == "target"]).all(1))[-1] + 1
        ahead = values[end:, roles_of == "future"]
        found.append(Series("/".join(map(str, key)), part.index[:end], values[:end], ahead, frequency))
    return Dataset(found, like or Schema(columns, frequency, tuple(time), tuple(keys)), ())
