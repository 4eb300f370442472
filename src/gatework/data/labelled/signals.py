"""Signals as (steps, channels) arrays, from arrays and from the columns of a table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.wording import cell, count, listing, option
from gatework.data.formats.frames import with_plain_types
from gatework.data.labelled.columns import is_counter, is_row_index
from gatework.data.labelled.labels import FILE, FOLDER, LabelOptions, has_header
from gatework.data.series.keys import is_key_name, series_names
from gatework.data.table import Table
from gatework.data.time.times import doubtful_time_column, find_time_columns, read_times
from gatework.data.values.missing import blank_codes, codes_by_column, suspect_codes
from gatework.data.values.names import Names, column_key, find_columns, says, words
from gatework.data.values.numbers import read_numbers

MOST_CHANNELS = 1024
_GROUP_WORDS = {"recording", "record", "signal", "sequence", "session", "subject", "patient", "trial", "user"}


@dataclass(frozen=True, eq=False)
class StepTable:
    """A table with one row for each step."""

    values: np.ndarray  # (rows, channels)
    channels: list[str]
    series: list[str]  # the columns that tell the signals apart
    time: list[str]  # the columns that order the steps
    ticks: np.ndarray | None  # (rows,) microseconds, where the times are dates
    rows: list[np.ndarray]  # of each signal, in order of time
    names: list[str]  # of each signal
    notes: list[Note]


def as_signal(values: Any, what: str) -> np.ndarray:
    """(steps,) or (steps, channels) numbers as (steps, channels). It copies only what is not numeric yet.

    Args:
        values: An array, a tensor, a list, a Series or a DataFrame.
        what: What messages call it.
    """
    if isinstance(values, pd.DataFrame | pd.Series):
        values = with_plain_types(pd.DataFrame(values))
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
    """Refuse any of the (steps, channels) `signals`, which messages call `noun`, of another width."""
    for number, signal in enumerate(signals, 1):
        if signal.shape[1] != channels:
            raise InputError(
                f"{noun} {number} has {count(signal.shape[1], 'channel')} where {channels} are expected. "
                "Give each the same channels, in the shape (steps, channels)."
            )


def numeric_columns(
    table: Table, names: Sequence[str], options: LabelOptions, required: bool
) -> tuple[np.ndarray, list[str], list[Note]]:
    """Read columns as numbers, with NaN where they are missing.

    Args:
        table: The table.
        names: The columns.
        options: Gives the decimal mark and the codes for missing values.
        required: Whether a column of text is refused, or only left out.

    Returns:
        The values (rows, columns), the names of those columns, and notes.
    """
    frame = table.frame
    codes = codes_by_column(options.missing_codes, frame.columns)
    columns = {name: frame[name] for name in names}
    numbers, _ = read_numbers(columns, codes, options.decimal, table.decimal, wary=True)
    others = [name for name in names if name not in numbers]
    if others and required:
        raise InputError(f"{cell(frame[others[0]].dropna(), 0)}, where a number is needed. Correct it.")
    if not numbers:
        raise InputError(f"There is no column of numbers among {listing(frame.columns, 12)}. Check the file.")
    if complaint := next((each.complaint for each in numbers.values() if each.complaint), None):
        raise InputError(
            f"{complaint}, which is not a number like the others. Correct it, or if it stands for "
            f"a missing value, name it with {option('missing')}."
        )
    values = blank_codes({name: each.values for name, each in numbers.items()}, codes)
    notes = [Note(f"Left out {listing(others, 4)} (not numbers).")] if others else []
    return np.column_stack(list(values.values())), list(numbers), notes


def match_step_columns(columns: Sequence[str], trained: Sequence[str]) -> list[str] | None:
    """Where each row is a signal: its columns in the order of training, or None if no name is shared.

    Args:
        columns: Those of the table. Numbered ones, such as `V1`, may go on for longer or stop sooner.
        trained: Those with which the model was trained.
    """
    own = {column_key(name): name for name in columns} | {name: name for name in columns}
    found = [own.get(name, own.get(column_key(name))) for name in trained]
    steps = [name for name in found if name]
    if not steps:
        return None
    stems = {re.sub(r"\d+", "0", column_key(name)) for name in trained}
    numbered = len(stems) == 1 < len(trained)
    if len(steps) < len(trained) and not (numbered and all(found[: len(steps)])):
        lacking = [name for name, match in zip(trained, found, strict=True) if not match]
        raise InputError(f"The model was trained with {listing(lacking, 4)} too. Add those columns.")
    taken = {*steps}
    more = [name for name in columns if name not in taken and re.sub(r"\d+", "0", column_key(name)) in stems]
    return steps + more if numbered else steps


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
    table: Table,
    targets: Sequence[str],
    series: list[str],
    options: LabelOptions,
    trained: Sequence[str] = (),
) -> StepTable:
    """Read a table with a row for each step.

    Args:
        table: The table.
        targets: The columns of what is to be predicted, which are not channels.
        series: The columns that tell the signals apart.
        options: May name the channels and the time.
        trained: The channels with which a model was trained.
    """
    frame = table.frame
    channels = _named(options.channels, frame, "channels") if options.channels else []
    if not channels and has_header(frame) and has_header(pd.DataFrame(columns=list(trained))):
        channels = find_columns(trained, frame.columns, "The model was trained with that column, so add it.")
    if {*targets} & {*channels}:
        raise InputError(f"The labels are also named with {option('channels')}. Leave them out there.")
    taken = [*series, *channels, *targets, FILE, FOLDER]
    keys = pd.DataFrame({name: table.as_written(name) for name in series}, index=frame.index)
    numbers, names = series_names(keys, series)
    rows = np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])
    if options.time is None:
        time = _find_time(frame if len(rows) == 1 else frame.iloc[max(rows, key=len)], taken)
    else:
        time = _named(options.time, frame, "time")
    notes, dated = [], None
    if time:
        stamps = read_times(frame, time, dayfirst=None, usual="month").stamps
        ticks = stamps.wall if stamps.offset is None else stamps.wall - stamps.offset
        ordered = [part[_time_order(ticks[part])] for part in rows]
        if not all(map(np.array_equal, rows, ordered)):
            notes.append(Note(f"The rows were not in order of {listing(time)}, and are read in that order."))
        rows, dated = ordered, ticks if stamps.dated else None
    free = [name for name in frame.columns if name not in (*taken, *time)]
    free = [name for name in free if len(free) == 1 or not is_row_index(frame, name)]
    in_order = frame.iloc[max(rows, key=len)[:10_000]]
    free = [name for name in free if len(free) == 1 or not is_counter(in_order[name])]
    values, channels, left_out = numeric_columns(table, channels or free, options, required=bool(channels))
    suspects = suspect_codes(dict(zip(channels, values[:100_000].T, strict=True)))
    notes += left_out + [Note(text, "warning") for text in suspects]
    return StepTable(as_signal(values, "The table"), channels, series, time, dated, rows, names, notes)


def check_usable(table: Table, steps: StepTable, options: LabelOptions) -> None:
    """Refuse to train on channels that are all empty, constant or mere counters."""
    varying = np.fmax.reduce(steps.values) > np.fmin.reduce(steps.values)
    longest = max(steps.rows, key=len)[:10_000]
    for name in np.array(steps.channels, object)[varying]:
        if options.channels or not is_counter(table.frame[name].iloc[longest]):
            return
    raise InputError(
        f"There is no channel to learn from: {listing(steps.channels, 6)} can only be a constant or a count "
        f"of the rows. Name the columns of measurements with {option('channels')}."
    )


def _named(wanted: Names, frame: pd.DataFrame, role: str) -> list[str]:
    return [] if says(wanted, "none") else find_columns(wanted, frame.columns, f"Check {option(role)}.")


def _find_time(signal: pd.DataFrame, taken: Sequence[str]) -> list[str]:
    """The time columns of one signal's rows. One that cannot be read counts too, unless it never changes."""
    if found := find_time_columns(signal, taken):
        return found
    texts = [name for name in signal.columns[:100] if signal[name].dtype.kind in "OU"]
    return doubtful_time_column(signal, [*taken, *(name for name in texts if signal[name].nunique() < 2)])


def _time_order(ticks: np.ndarray) -> np.ndarray:
    """Times that repeat are too coarse, or start again with each recording; then the file's order holds."""
    if not np.isnan(ticks).any() and len(pd.unique(ticks)) == len(ticks):
        return np.argsort(ticks)
    rises = np.diff(ticks)
    newest_first = (rises < 0).sum() > (rises > 0).sum()
    return np.arange(len(ticks))[:: -1 if newest_first else 1]
