"""Signals as (steps, channels) arrays, from arrays and from the columns of a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.wording import cell, count, listing, option
from gatework.data.labelled.labels import LabelOptions, has_header
from gatework.data.options import says
from gatework.data.schema import Column
from gatework.data.series.columns import encode
from gatework.data.series.keys import is_key_name, series_names
from gatework.data.table import Table
from gatework.data.time.times import find_time_columns, read_times
from gatework.data.values.missing import codes_by_column, suspect_codes
from gatework.data.values.names import Names, find_columns, words
from gatework.data.values.numbers import read_numbers

MOST_CHANNELS = 1024
_COUNTER_WORDS = {"id", "no", "nr", "index", "row", "unnamed", "sample", "frame", "time", "timestamp", "序号"}
_GROUP_WORDS = {"recording", "record", "signal", "sequence", "session", "subject", "patient", "trial", "user"}


def as_signal(values: Any, what: str) -> np.ndarray:
    """(steps,) or (steps, channels) numbers as (steps, channels). It copies only what is not numeric yet."""
    try:
        array = np.asarray(values)
        array = array if array.dtype.kind in "biufcMm" else array.astype(np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} is not an array of numbers ({error}).") from error
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not array.size:
        raise InputError(
            f"{what} has the shape {array.shape} and the type {array.dtype}. "
            "Give real numbers in the shape (steps,) or (steps, channels)."
        )
    array = array.reshape(len(array), -1)
    if array.shape[1] > MOST_CHANNELS:
        raise InputError(
            f"{what} has {array.shape[1]:,} channels, and the limit is {MOST_CHANNELS:,}. "
            "The shape must be (steps, channels): transpose it if the steps come last."
        )
    return array


def check_channels(signals: Sequence[np.ndarray], channels: int, noun: str) -> None:
    for number, signal in enumerate(signals, 1):
        if signal.shape[1] != channels:
            raise InputError(
                f"{noun} {number} has {count(signal.shape[1], 'channel')} where {channels} are expected. "
                "Give each the same channels, in the shape (steps, channels)."
            )


def is_counter(column: pd.Series) -> bool:
    """Whether a column only numbers or times the rows."""
    if column.dtype.kind not in "iuf" or len(column) < 8:
        return False
    rises = np.diff(column.to_numpy(np.float64, na_value=np.nan))
    named = bool(_COUNTER_WORDS & {*words(str(column.name))})
    return bool(np.all(rises > 0) and (named or (column.name == "column 1" and np.ptp(rises) < rises[0] / 4)))


def numeric_columns(
    table: Table, names: Sequence[str], options: LabelOptions, required: bool
) -> tuple[np.ndarray, list[str], list[str]]:
    """The values (rows, columns) of those among `names` that are numeric, their names, and notes."""
    frame = table.frame
    codes = codes_by_column(options.missing_codes, frame.columns)
    numbers, _ = read_numbers({name: frame[name] for name in names}, codes, options.decimal, table.decimal)
    others = [name for name in names if name not in numbers]
    if others and required:
        raise InputError(f"{cell(frame[others[0]].dropna(), 0)}, where a number is needed. Correct it.")
    if not numbers:
        raise InputError(f"There is no column of numbers among {listing(frame.columns, 12)}. Check the file.")
    values = encode(frame, numbers, [Column(name, "target") for name in numbers], codes)
    return values, list(numbers), [f"Left out {listing(others, 4)} (not numbers)."] * bool(others)


@dataclass(frozen=True, eq=False)
class Steps:
    """A table with one row for each step."""

    values: np.ndarray  # (rows, channels)
    channels: list[str]
    series: list[str]  # the columns that tell the signals apart
    rows: list[np.ndarray]  # of each signal, in order of time
    names: list[str]  # of each signal
    notes: list[str]


def series_columns(frame: pd.DataFrame, wanted: Names, taken: Sequence[str | None] = ()) -> list[str]:
    """The columns that the user names, or else one whose name marks it out and whose values repeat."""
    if wanted is not None:
        return _named(wanted, frame, "series")
    for name in frame.columns[:100]:
        marked = is_key_name(name) or ({*words(name)} - {"id", "name"} or {""}) <= _GROUP_WORDS
        if marked and name not in taken and 2 * frame[name].nunique() <= len(frame):
            column = frame[name]  # `signal` may well be a measurement, which changes all the time
            if is_key_name(name) or "id" in words(name) or (column != column.shift()).mean() < 0.2:
                return [name] if {*words(name)} != {"signal"} or column.dtype.kind == "O" else []
    return []


def read_steps(
    table: Table, label: str | None, series: list[str], options: LabelOptions, earlier: Sequence[str] = ()
) -> Steps:
    """`earlier` are the channels with which a model was trained."""
    frame, notes = table.frame, []
    channels = _named(options.channels, frame, "channels") if options.channels else []
    if not channels and has_header(frame) and has_header(pd.DataFrame(columns=list(earlier))):
        channels = find_columns(earlier, frame.columns, "The model was trained with that column, so add it.")
    if label in channels:
        raise InputError(f"The labels are also named with {option('channels')}. Leave them out there.")
    taken = [*series, *channels, *([label] if label else [])]
    numbers, names = series_names(frame, series)
    rows = np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])
    longest = max(rows, key=len)
    if options.time is None:
        time = find_time_columns(frame.iloc[longest], taken)
    else:
        time = _named(options.time, frame, "time")
    if time:
        times = read_times(frame, time, dayfirst=None, usual="month").stamps
        ticks = times.wall if times.offset is None else times.wall - times.offset
        ordered = [part[_time_order(ticks[part])] for part in rows]
        if not all(map(np.array_equal, rows, ordered)):
            notes.append(f"Put the rows in order of {listing(time)}.")
        rows = ordered
    free = [name for name in frame.columns if name not in (*taken, *time)]
    in_order = frame.iloc[max(rows, key=len)[:10_000]]
    free = [name for name in free if len(free) == 1 or not is_counter(in_order[name])]
    values, channels, left_out = numeric_columns(table, channels or free, options, required=bool(channels))
    notes += left_out + suspect_codes(dict(zip(channels, values[:100_000].T, strict=True)))
    return Steps(as_signal(values, "The table"), channels, series, rows, names, notes)


def _named(wanted: Names, frame: pd.DataFrame, role: str) -> list[str]:
    return [] if says(wanted, "none") else find_columns(wanted, frame.columns, f"Check {option(role)}.")


def _time_order(ticks: np.ndarray) -> np.ndarray:
    """Times that repeat are too coarse, or start again with each recording; then the file's order holds."""
    if not np.isnan(ticks).any() and len(pd.unique(ticks)) == len(ticks):
        return np.argsort(ticks)
    rises = np.diff(ticks)
    newest_first = (rises < 0).sum() > (rises > 0).sum()
    return np.arange(len(ticks))[:: -1 if newest_first else 1]
