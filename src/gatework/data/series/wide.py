"""Tables with one series in each row or in each column, or with a year or a day in each row."""

import re
from collections import Counter
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.wording import option, quote
from gatework.data.formats.header import is_summary
from gatework.data.schema import Schema
from gatework.data.series.grid import Rows
from gatework.data.series.keys import is_key_name, series_names
from gatework.data.series.options import SeriesOptions
from gatework.data.time.dates import MONTHS, looks_like_clock, looks_like_date, read_clock
from gatework.data.time.frequency import DAY
from gatework.data.time.months import month_numbers, month_starts
from gatework.data.time.times import find_time_columns
from gatework.data.values.names import find_columns, fold, says
from gatework.data.values.numbers import looks_like_number

VALUE, TIME, SERIES = "value", "time", "series"  # the columns of a wide table, once stacked
TIME_OF_DAY = "time of day"
MOST_TARGETS = 64  # with more targets than this, each is taken as a series


def has_series_in_rows(frame: pd.DataFrame, options: SeriesOptions) -> bool:
    """Whether the header counts time, no column does, and no option says otherwise."""
    if options.time or options.future or options.past:
        return False
    steps = _step_columns(frame) or list(month_columns(frame))
    if not steps or any(says(options.target, fold(name)) for name in steps):
        return False
    return not find_time_columns(frame.drop(columns=steps))


def month_columns(frame: pd.DataFrame) -> dict[str, str]:
    """A date for each column after the rows' names, if they are months without a year, in order."""
    labels = _label_columns(frame) if month_numbers(frame.columns[-1:]) is not None else []
    names = frame.columns[len(labels) :]
    numbers = month_numbers(names) if labels else None
    ticks = None if numbers is None else month_starts(numbers, 0 * numbers)
    if ticks is None:
        return {}
    return dict(zip(names, pd.to_datetime(ticks, unit="us").strftime("%Y-%m-%d"), strict=True))


def summary_columns(frame: pd.DataFrame) -> list[str]:
    """The last columns, if they are named as totals or averages. Beside steps, they are no steps."""
    return list(takewhile(lambda name: is_summary(fold(name)), frame.columns[:0:-1]))[::-1]


def stack_months(frame: pd.DataFrame) -> pd.DataFrame:
    """A long table from one with a row for each year and a column for each month. Any other is unchanged."""
    months = [name for name in frame.columns[:20] if fold(name) in MONTHS]
    if len(months) != 12 or fold(frame.columns[0]) != "year":
        return frame
    return frame.melt([frame.columns[0]], months, "month", VALUE, ignore_index=False).sort_index(
        kind="stable"
    )


def stack_hours(
    frame: pd.DataFrame, options: SeriesOptions, like: Schema | None
) -> tuple[pd.DataFrame, list[str]] | None:
    """A long table and its time columns, if each row is a day and each column a time of day."""
    clock = _times_of_day(frame.columns.tolist())
    if (
        not clock
        or (like and like.targets != (VALUE,))
        or (options.target and not says(options.target, VALUE))
    ):
        return None
    others = frame.drop(columns=list(clock))
    if {VALUE, TIME_OF_DAY} & {*others.columns} or says(options.time, "none"):
        return None
    days = find_columns(options.time, others.columns, f"Check {option('time')}.") or find_time_columns(
        frame, clock
    )
    if not days:
        return None
    if next(iter(clock)) == "1" and not (options.frequency or options.target or like):
        raise InputError(
            f"The columns 1 to {len(clock)} could be the times of a day, or as many measurements. For one "
            f"series give {option('target', VALUE)}, and for several {option('target', 'all')}."
        )
    row = np.arange(len(frame)).repeat(len(clock))
    stacked: dict[str, Any] = {
        TIME_OF_DAY: pd.to_timedelta(np.tile(list(clock.values()), len(frame)), "us"),
        VALUE: frame[list(clock)].to_numpy().ravel(),
    }
    return others.iloc[row].assign(**stacked), [*days, TIME_OF_DAY]


def _times_of_day(names: list[str]) -> dict[str, float]:
    """The columns named as evenly spaced times (0:00, 0:00-1:00, H1, 0), each with its time in ticks."""
    starts = {name: re.split(r" ?[-–~] ?", fold(name))[0] for name in names}
    clock = {name: read_clock(start) for name, start in starts.items() if looks_like_clock(start)}
    if len(clock) >= 4:
        ticks = sorted(clock.values())
        return clock if ticks[1] > ticks[0] and np.ptp(np.diff(ticks)) == 0 else {}
    pattern = re.compile(r"(?:h|he|hr|hour)?[ _]?(\d\d?) ?(?:h|时|点)?")
    numbers = {name: int(match[1]) for name in names if (match := pattern.fullmatch(fold(name)))}
    size, first = len(numbers), min(numbers.values(), default=2)
    if size not in (24, 48, 96) or first > 1 or sorted(numbers.values()) != [*range(first, first + size)]:
        return {}
    return {name: (numbers[name] - first) * DAY / size for name in sorted(numbers, key=numbers.__getitem__)}


def stack_rows(frame: pd.DataFrame, options: SeriesOptions) -> pd.DataFrame:
    """A long table from one with a series in each row. The time is a column's name, or else its position."""
    frame = frame.iloc[np.flatnonzero(frame.notna().to_numpy().any(axis=1))]
    keys = find_columns(options.series, frame.columns, f"Check {option('series')}.")
    steps = _step_columns(frame) or frame.columns.drop(_label_columns(frame)).tolist()
    steps = [name for name in steps if name not in keys]
    if not steps:
        raise InputError(f"The rows hold no numbers. Check the file and {option('layout')}.")
    labels = frame.columns.drop(steps).tolist()
    keys = keys or next(([name] for name in labels if frame[name].is_unique), labels)
    series, names = series_names(frame if keys else pd.DataFrame({"": frame.index}), keys or [""])
    if len(names) < len(frame):
        raise InputError(
            f"Several rows are named {quote(names[np.bincount(series).argmax()])}. Remove one, or name the "
            f"columns that tell them apart with {option('series')}."
        )
    cells = frame[steps].to_numpy()
    filled = pd.notna(cells)
    filled[:, :1] = True  # so that an empty series is reported, not lost
    if options.target and not says(options.target, "all") and not says(options.target, VALUE):
        remedy = f"In this table each row is a series, so {option('target')} names rows."
        filled[~np.isin(names, find_columns(options.target, names, remedy))] = False
    row, step = np.nonzero(filled)
    if all(re.fullmatch(r"(1[789]|2[01])\d\d", name) for name in steps):
        steps = [f"{year}-01-01" for year in steps]
    dated = all(looks_like_date(fold(name)) for name in steps)
    columns = {
        SERIES: pd.Categorical.from_codes(row, pd.Index(names)),
        TIME: pd.Categorical.from_codes(step, pd.Index(steps)) if dated else step + 1,
        VALUE: cells[row, step],
    }
    return pd.DataFrame(columns, index=frame.index[row])


def stack_columns(rows: Rows, names: list[str]) -> Rows:
    """Make a series of each of the first columns, which are `names`. They share the other columns."""
    size, shared = len(rows.values), rows.values[:, len(names) :]
    check_size("The table", size * len(names) * (1 + shared.shape[1]), "cells")
    row = np.tile(np.arange(size), len(names))
    values = np.column_stack([rows.values[:, : len(names)].ravel("F"), shared[row]])
    return Rows(rows.stamps.take(row), np.repeat(np.arange(len(names)), size), names, values)


def _step_columns(frame: pd.DataFrame) -> list[str]:
    """The columns whose names are dates or years, or count up as V2, V3, V4 do beside named rows."""
    names = frame.columns.tolist()
    dated = [name for name in names if looks_like_date(fold(name))]
    if len(dated) >= max(3, len(names) / 2):
        return dated
    parts = {name: re.fullmatch(r"(\D*)(\d{1,9})", name) for name in names}
    numbered = {name: (match[1], int(match[2])) for name, match in parts.items() if match}
    if len(numbered) < max(3, len(names) / 2):
        return []
    labels = _label_columns(frame) or _label_columns(frame.iloc[:, ::-1])
    prefix = Counter(prefix for prefix, _ in numbered.values()).most_common(1)[0][0]
    steps = [name for name in numbered if numbered[name][0] == prefix and name not in labels]
    steps.sort(key=numbered.__getitem__)
    numbers = [numbered[name][1] for name in steps]
    if not prefix and all(1700 < number < 2200 for number in numbers):
        return steps
    if np.any(np.diff(numbers) != 1):
        return []
    named = len(frame) == 1 or (labels and not frame[labels].dropna(how="all").duplicated().any())
    dates_beside = any(looks_like_date(fold(frame[name].iloc[0])) for name in labels)
    return steps if len(steps) >= 6 and named and not dates_beside else []


def _label_columns(frame: pd.DataFrame) -> list[str]:
    """The first columns, for as long as they hold names and not numbers."""
    labels = []
    for name, column in frame.iloc[:, :20].items():
        numeric = [looks_like_number(str(cell)) for cell in column.iloc[:20].dropna()]
        if not is_key_name(str(name)) and 2 * sum(numeric) > len(numeric):
            break
        labels.append(str(name))
    return labels
