"""A table with a row for each step: its series and its time, and channels from its words and its dates."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.notes import Note
from gatework.base.wording import count, listing, option, quote
from gatework.data.labelled.columns import holds_words, identifiers, named_columns, trained_column
from gatework.data.labelled.labels import FILE, column_labels, label_key
from gatework.data.labelled.recordings import join_continuing
from gatework.data.labelled.signals import StepTable, as_signal, read_steps, series_columns
from gatework.data.regression.types import Observations, RegressionSchema, TargetOptions
from gatework.data.series.keys import find_series_columns
from gatework.data.table import Table
from gatework.data.time.times import doubtful_time_column, find_time_columns, read_times
from gatework.data.values.missing import BLANKS
from gatework.data.values.names import find_columns, says, words

MOST_CATEGORIES = 32  # of a column of words, or of series whose names are an input
SEASONS: dict[Any, float] = {"year": 365.25, "week": 7.0, "day": 1.0}  # in days
_DAY = 86_400e6  # in ticks
_TRAINED_WITH = "The model was trained with that column, so add it."


def find_axes(
    frame: pd.DataFrame, taken: Sequence[str], options: TargetOptions, like: RegressionSchema | None
) -> tuple[list[str], list[str]]:
    """The columns that tell the series apart, and those that order their steps."""

    def named(role: str, trained: Sequence[str]) -> list[str] | None:
        if (wanted := getattr(options, role)) is not None:
            return [] if says(wanted, "none") else named_columns(frame, wanted, role)
        found = [name for each in trained if each != FILE and (name := trained_column(frame, each))]
        return found or None

    series, time = named("series", like.series if like else ()), named("time", like.time if like else ())
    taken = [*taken, *(like.inputs if like else ()), *(like.categories if like else ()), FILE]
    if series is None:
        series = series_columns(frame, None, taken) or None
    if time is None:
        one = frame[frame[series[0]] == frame[series[0]].iloc[0]] if series else frame
        time = find_time_columns(one if len(one) > 7 else frame, [*taken, *(series or ())])
        time = time or _cycle_column(frame, [*taken, *(series or ())])
    if series is None and time:
        ticks = read_times(frame, time, dayfirst=None, usual="month").stamps.wall
        within_files = pd.DataFrame({"tick": ticks, "file": frame[FILE].to_numpy() if FILE in frame else 0})
        if within_files.duplicated().any():
            series = find_series_columns(frame, ticks, [*taken, *time])
    return series or [], time


def read_step_table(
    table: Table,
    targets: Sequence[str],
    values: np.ndarray | None,
    axes: tuple[list[str], list[str]],
    options: TargetOptions,
    like: RegressionSchema | None,
) -> Observations:
    """Read recordings, or signals if each has one value of each target.

    Args:
        table: That of several files has the column `FILE`.
        targets: Their columns.
        values: Theirs, (rows, targets). Without them, training counts the remaining life.
        axes: From `find_axes`.
        options: What the user has said about the table.
        like: How a model's training data was read.
    """
    frame, (series, time) = table.frame, axes
    if not (time or options.time):
        trained = [*like.inputs, *like.categories] if like else []
        time = doubtful_time_column(frame, [*targets, *series, *trained, FILE])
    if like:
        inputs, worded = find_columns(like.inputs, frame.columns, _TRAINED_WITH), []
    else:
        wanted = named_columns(frame, options.channels, "channels")
        free = wanted or [name for name in frame.columns if name not in (*targets, *series, *time, FILE)]
        worded = [name for name in free if _is_category(frame[name])]
        inputs = [name for name in wanted if name not in worded]
    by_file = FILE in frame.columns and options.series is None
    reading = replace(options, channels=inputs or None, time=time or "none")
    steps = read_steps(table, [*targets, *worded], [FILE, *series] if by_file else series, reading)
    parts = join_continuing(frame, steps, series) if by_file else [*zip(steps.rows, steps.names, strict=True)]
    rows = [each for each, _ in parts]
    schema = like or _choose_schema(table, steps, rows, series, worded, values, options)
    columns, notes = _channels(table, steps, schema, like is not None)
    order, joined = np.empty(len(frame), np.int64), np.concatenate(rows)
    if schema.kind == "signal":
        order[joined] = np.repeat(np.arange(len(rows)), [*map(len, rows)])
        if values is not None and not _is_constant(values, rows):
            raise InputError(
                f"{listing(targets)} changes within a signal, but each gets one number. Name the columns "
                f"that tell the signals apart with {option('series')}."
            )
        values = None if values is None else np.array([np.fmax.reduce(values[each]) for each in rows])
    else:
        order[joined] = np.arange(len(frame))
        values = None if values is None else values[joined]
        if values is None and options.remaining_life is not None:
            values = _remaining_life(table, steps, rows)
        spacing, irregular = _spacing(steps, rows, schema.spacing)
        schema = like or replace(schema, spacing=spacing)
        notes += irregular + (
            [] if like or not targets else _copies(columns[joined], values, schema, targets)
        )
    summary = f"Inputs: {listing(schema.channels, 8)}." + (f" Time: {listing(time)}." if time else "")
    if len(rows) > 1:
        summary += f" {listing(steps.series)} tells {len(rows):,} series apart."
    kept = (
        identifiers(table, {*steps.channels, *schema.categories, *targets}, [*series, *time])
        if like
        else None
    )
    notes = [*steps.notes, *notes, Note(summary)]
    items, names = [columns[each] for each in rows], [name for _, name in parts]
    return Observations(items, values, schema, tuple(notes), order, kept, names)


def _cycle_column(frame: pd.DataFrame, taken: Sequence[str]) -> list[str]:
    """One of the first columns, if it is called a cycle or counts the rows afresh for each series."""
    for name in frame.columns[:6]:
        if name not in taken and frame[name].dtype.kind in "iu":
            column = frame[name].to_numpy(np.int64)
            rises = np.diff(column)
            restarts = (
                (rises < 0).any() and (rises == 1).mean() > 0.8 and _starts_series(frame, name, rises < 0)
            )
            if restarts or {"cycle", "cycles"} & {*words(name)}:
                return [name]
    return []


def _starts_series(frame: pd.DataFrame, counter: str, falls: np.ndarray) -> bool:
    """Whether an earlier column changes just where the `counter` `falls`, (rows - 1,), to a new value."""
    for name in frame.columns[: list(frame.columns).index(counter)]:
        codes = pd.factorize(frame[name])[0]
        if np.array_equal(np.diff(codes), falls):
            return True
    return False


def _is_category(column: pd.Series) -> bool:
    return holds_words(column) and 2 <= column.nunique() <= min(MOST_CATEGORIES, len(column) / 2)


def _choose_schema(
    table: Table,
    steps: StepTable,
    rows: list[np.ndarray],
    series: list[str],
    worded: list[str],
    values: np.ndarray | None,
    options: TargetOptions,
) -> RegressionSchema:
    """What a new model reads."""
    whole = options.per == "example"
    if options.per is None and values is not None and len(rows) > 1:
        whole = _is_constant(values, rows)
    varying = np.fmax.reduce(steps.values) > np.fmin.reduce(steps.values)
    inputs = [name for name, varies in zip(steps.channels, varying, strict=True) if varies]
    seasons: tuple[Any, ...] = ()
    if not whole and not options.channels and steps.ticks is not None and values is not None:
        seasons = _seasons(steps.ticks / _DAY, values)
        if len(series) == 1 < len(rows) <= MOST_CATEGORIES and _overlap(steps.ticks, rows):
            worded = [*series, *worded]
    elif not whole and not options.channels and steps.ticks is None and len(steps.time) == 1 < len(rows):
        age = _age(table.frame, steps.time[0])
        if steps.time[0] not in inputs and _overlap(age, rows):  # each series has its own clock
            inputs.append(steps.time[0])
    categories = {
        name: tuple(sorted({*map(label_key, pd.unique(column_labels(table, name)))} - BLANKS))
        for name in worded
    }
    if not inputs:
        raise InputError(
            f"There is nothing to learn from: {listing(steps.channels, 6)} never changes. Name the columns "
            f"of measurements with {option('channels')}."
        )
    keys = tuple(steps.series)
    return RegressionSchema(
        "signal" if whole else "step", (), tuple(inputs), keys, tuple(steps.time), categories, seasons
    )


def _channels(
    table: Table, steps: StepTable, schema: RegressionSchema, later: bool
) -> tuple[np.ndarray, list[Note]]:
    """(rows, channels): the numbers, a 0/1 channel for each category, and the seasons."""
    frame, notes = table.frame, []
    check_size("The table", len(frame) * len(schema.channels), "cells")
    numbers = dict(zip(steps.channels, steps.values.T, strict=True))
    if not later and (constant := [name for name in numbers if name not in schema.inputs]):
        notes.append(Note(f"Left out {listing(constant, 4)} (constant)."))
    if later:
        columns = [*numbers.values()]
    else:
        columns = [numbers[name] if name in numbers else _age(frame, name) for name in schema.inputs]
    if empty := [
        name
        for name, column in zip(schema.inputs or steps.channels, columns, strict=True)
        if np.isnan(column).all()
    ]:
        notes.append(Note(f"{listing(empty, 4)} is empty, so the model takes its mean.", "warning"))
    elif gaps := sum(int(np.isnan(column).sum()) for column in columns):
        notes.append(Note(f"Filled {count(gaps, 'missing input')} from the steps nearby."))
    for name, known in schema.categories.items():
        (own,) = find_columns([name], frame.columns, _TRAINED_WITH)
        codes, distinct = pd.factorize(column_labels(table, own))
        keys = np.array([*map(label_key, distinct)], object)
        if new := [text for text, key in zip(distinct, keys, strict=True) if key not in (*known, *BLANKS)]:
            text = f"Training had no {quote(name)} of {listing(new, 4)}, so those rows are less certain."
            notes.append(Note(text, "warning"))
        columns += [(keys == value)[codes] for value in known]
    if schema.seasons and steps.ticks is None:
        raise InputError(
            f"The model reads the date. Add {listing(schema.time)}, or name it with {option('time')}."
        )
    for name in schema.seasons:
        angle = 2 * np.pi * np.asarray(steps.ticks) / _DAY / SEASONS[name]
        columns += [np.sin(angle), np.cos(angle)]
    return as_signal(np.column_stack(columns), "The table"), notes


def _age(frame: pd.DataFrame, time: str) -> np.ndarray:
    return pd.to_numeric(frame[time], errors="coerce").to_numpy(float)


def _is_constant(values: np.ndarray, rows: list[np.ndarray]) -> bool:
    joined, starts = values[np.concatenate(rows)], np.cumsum([0, *map(len, rows[:-1])])
    return not (np.fmax.reduceat(joined, starts) > np.fmin.reduceat(joined, starts)).any()


def _overlap(times: np.ndarray, rows: list[np.ndarray]) -> bool:
    """Whether most series cover the same time."""
    first, last = times[[each[0] for each in rows]], times[[each[-1] for each in rows]]
    middle = np.median((first + last) / 2)
    return bool(np.mean((first <= middle) & (middle <= last)) > 0.5)


def _seasons(days: np.ndarray, values: np.ndarray) -> tuple[Any, ...]:
    """Those that the data covers twice, and in which a target takes the same course each time."""
    found, times = [], np.unique(days[np.isfinite(days)])
    for name, period in SEASONS.items():
        if len(times) > 1 and np.ptp(times) >= 1.99 * period and np.median(np.diff(times)) < period / 3:
            # Means over sevenths of the period, since single steps are far from independent.
            parts = pd.DataFrame(values).groupby(days * 7 // period).mean()
            usual = parts.groupby(parts.index % 7).transform("mean").where(parts.notna())
            if (usual.var() > (0.01 + 13 / parts.count().clip(lower=1)) * parts.var()).any():
                found.append(name)
    return tuple(found)


def _remaining_life(table: Table, steps: StepTable, rows: list[np.ndarray]) -> np.ndarray:
    """(steps, 1): to the end of each series, in the unit of a numbered time, and otherwise in steps."""
    if len(rows) < 2:
        raise InputError(
            f"The remaining life needs several series that each end in a failure, and this is one. Name the "
            f"column that tells them apart with {option('series')}."
        )
    if steps.time and steps.ticks is None:
        times = read_times(table.frame, steps.time, dayfirst=None).stamps.wall / 1e6
        return np.concatenate([times[each[-1]] - times[each] for each in rows])[:, None]
    return np.concatenate([np.arange(len(each), dtype=float)[::-1] for each in rows])[:, None]


def _spacing(
    steps: StepTable, rows: list[np.ndarray], trained: float | None
) -> tuple[float | None, list[Note]]:
    """The usual seconds between steps. The network takes each row for the next, so exceptions matter."""
    if steps.ticks is None:
        return None, []
    rises = np.concatenate([np.diff(steps.ticks[each]) for each in rows]) / 1e6
    rises = rises[np.isfinite(rises)]
    if (rises == 0).sum() > 0.3 * len(rises):
        text = f"Many rows share a time. If they are of several series, name those with {option('series')}."
        return None, [Note(text, "warning")]
    if len(rises) < 3:
        return None, []
    usual = float(np.median(rises))
    if trained and not trained / 1.5 < usual < trained * 1.5:
        raise InputError(
            f"The model was trained on rows {_duration(trained)} apart, and these are {_duration(usual)} "
            "apart. Resample them, or train on data like this."
        )
    holes = (rises > 5 * usual).sum()
    text = f"The time jumps at {count(holes, 'place')}, and the model reads straight on."
    return usual, [Note(text, "warning")] if holes else []


def _duration(seconds: float) -> str:
    units = {"day": 86_400, "hour": 3600, "minute": 60}
    unit = next((name for name, size in units.items() if seconds >= size), "second")
    number = seconds / units.get(unit, 1)
    return f"{number:.3g} {unit}{'' if number == 1 else 's'}"


def _copies(
    inputs: np.ndarray, values: np.ndarray | None, schema: RegressionSchema, targets: Sequence[str]
) -> list[Note]:
    """A warning for each input that is a target in other units."""
    stride, notes = len(inputs) // 2000 + 1, []
    sample = pd.DataFrame(inputs[::stride, : len(schema.inputs)])
    for target, column in zip(targets, np.asarray(values)[::stride].T, strict=True):
        if np.isfinite(column).sum() < 20:
            continue
        with np.errstate(all="ignore"):
            alike = sample.corrwith(pd.Series(column)).abs() > 0.9999
        if names := [*compress(schema.inputs, alike)]:
            text = f"{listing(names)} looks like {quote(target)} in other units, so the score means little."
            notes.append(Note(f"{text} Name the true inputs with {option('channels')}.", "warning"))
    return notes
