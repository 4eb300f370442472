"""Long recordings with a label on some or all of their steps, from tables, arrays and WFDB records."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.wording import listing, option, quote
from gatework.data.formats.arrays import is_arrays, read_arrays
from gatework.data.formats.physionet import Record, find_stem, record_files
from gatework.data.labelled.labels import (
    BLANK,
    LabelOptions,
    categorical,
    check_classes,
    earlier_column,
    guess_label,
    has_header,
    named_label,
    read_labelled_table,
)
from gatework.data.labelled.signals import as_signal, read_steps, series_columns
from gatework.data.table import Source
from gatework.data.values.names import find_columns

Moment = int | str | None  # a step, or with a known rate a time such as "90s" or "20min"


@dataclass(frozen=True)
class Origin:
    """How a recording was read, kept with a model so that later ones are read the same way."""

    channels: tuple[str, ...] = ()
    label: str | None = None
    series: tuple[str, ...] = ()
    rate: float | None = None  # steps a second, where the file says
    missing: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Recording:
    values: np.ndarray  # (steps, channels), with NaN in gaps
    labels: pd.Categorical | None = None  # (steps,); missing or BLANK where a step has none
    origin: Origin = Origin()
    name: str = ""
    first: int = 0  # the number of its first step, where it is a part of a longer one
    rows: np.ndarray | None = None  # (steps,), where they are in a table
    annotated: bool = False  # whether its format says that the labels are events
    notes: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()  # where it takes several


def read_recordings(
    source: Any,
    options: LabelOptions | None = None,
    like: Origin | None = None,
    *,
    labelled: bool = True,
    start: Moment = None,
    stop: Moment = None,
) -> list[Recording]:
    """The recordings in a file or a DataFrame, each from `start` up to `stop`."""
    options = options or LabelOptions()
    if isinstance(source, str | os.PathLike):
        if stem := find_stem(source):
            return [_from_record(Record(stem), options, like, labelled, start, stop)]
        if is_arrays(source):
            values, labels = read_arrays(source)
            if labelled and labels is None:
                raise InputError(f"{source} has no labels. Save them with numpy.savez(path, X=X, y=y).")
            recordings = as_recordings(values, labels, start, stop)
            check_size(str(source), sum(each.values.size for each in recordings), "cells")
            return recordings
    return [_cut(each, start, stop) for each in _from_table(source, options, like, labelled)]


def as_recordings(
    values: Any, labels: Any = None, start: Moment = None, stop: Moment = None
) -> list[Recording]:
    """One array of (steps,) or (steps, channels), or several, with labels to match."""
    if not is_several(values):
        values, labels = [values], None if labels is None else [labels]
    if labels is not None and len(labels) != len(values):
        raise InputError(
            f"There are {len(values)} recordings and {len(labels)} sets of labels. Give one for each."
        )
    recordings = []
    for number, each in enumerate(values):
        signal, own = as_signal(each, f"Recording {number + 1}"), None if labels is None else labels[number]
        if own is not None and np.shape(own) != (len(signal),):
            raise InputError(
                f"Recording {number + 1} has {len(signal):,} steps, but labels in the shape {np.shape(own)}. "
                'Give one for each step, with "" or None where there is no event.'
            )
        recordings.append(Recording(signal, None if own is None else _compact(own), name=str(number + 1)))
    return [_cut(each, start, stop) for each in recordings]


def is_several(values: Any) -> bool:
    """Whether these are several recordings. A list of plain lists is one, with a row for each step."""
    if isinstance(values, list | tuple):
        return bool(values) and (
            (hasattr(values[0], "__len__") and hasattr(values[0], "shape")) or np.ndim(values[0]) == 2
        )
    return getattr(values, "ndim", 0) == 3


def steps_of(moment: int | str, rate: float | None, name: str) -> int:
    """A number of steps, from one or from a time."""
    text = str(moment).strip()
    if re.fullmatch(r"[0-9]{1,15}", text):
        return int(text)
    units = {"ms": 0.001, "s": 1, "min": 60, "h": 3600}
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?(ms|s|min|h)", text.lower())
    if not match or rate is None:
        times = ", or a time such as 150ms, 90s or 20min" if rate else " (only WFDB records take a time)"
        raise InputError(f"{option(name)} cannot be {quote(moment)}. Give a number of steps{times}.")
    return round(float(match[1]) * units[match[2]] * rate)


def _span(steps: int, rate: float | None, start: Moment, stop: Moment) -> tuple[int, int]:
    first = 0 if start is None else steps_of(start, rate, "start")
    last = steps if stop is None else min(steps_of(stop, rate, "stop"), steps)
    if first >= last:
        raise InputError(
            f"A recording of {steps:,} steps has none from {first:,} up to {last:,}. "
            f"Check {option('start')} and {option('stop')}."
        )
    return first, last


def _cut(recording: Recording, start: Moment, stop: Moment) -> Recording:
    part = slice(*_span(len(recording.values), None, start, stop))
    labels, rows = (None if each is None else each[part] for each in (recording.labels, recording.rows))
    return replace(recording, values=recording.values[part], labels=labels, rows=rows, first=part.start)  # type: ignore[arg-type]


def _compact(labels: Any) -> pd.Categorical:
    codes, distinct = pd.factorize(pd.Series(labels))
    check_classes(len(distinct))
    return categorical(codes, distinct)


def _from_record(
    record: Record, options: LabelOptions, like: Origin | None, labelled: bool, start: Moment, stop: Moment
) -> Recording:
    name, channels, notes = record.stem.name, record.channels, []
    if like and like.rate and abs(record.rate / like.rate - 1) > 0.01:
        raise InputError(
            f"The record {name} has {record.rate:g} samples a second, where {like.rate:g} are expected. "
            "Resample it, or train a model at its rate."
        )
    chosen = channels
    if options.channels:
        chosen = find_columns(options.channels, channels, f"Check {option('channels')}.")
    elif like and like.channels and {*like.channels} <= {*channels}:
        chosen = list(like.channels)
    elif like and like.rate and len(like.channels) == len(channels):
        # Leads that both have go where the model knows them, and the others fill the gaps in order.
        spare = iter([each for each in channels if each not in like.channels] + channels)
        chosen = [each if each in channels else next(spare) for each in like.channels]
        notes.append(f"Took the channels {listing(chosen)} of {name} for {listing(like.channels)}.")
    first, last = _span(record.steps, record.rate, start, stop)
    values, labels = record.values(first, last), None
    if chosen != channels:
        values = values[:, [channels.index(each) for each in chosen]]
    if labelled:
        steps, symbols = record.annotations(options.label)
        inside = (first <= steps) & (steps < last)
        found, distinct = pd.factorize(symbols[inside])
        codes = np.full(last - first, -1, np.int8)
        codes[steps[inside] - first] = found
        labels = categorical(codes, distinct)
    origin = Origin(tuple(chosen), rate=record.rate)
    return Recording(
        values,
        labels,
        origin,
        name,
        first,
        annotated=True,
        notes=tuple(notes),
        files=record_files(record.stem),
    )


def _from_table(
    source: Source, options: LabelOptions, like: Origin | None, labelled: bool
) -> list[Recording]:
    table = read_labelled_table(source, options.sheet)
    frame = table.frame
    if like and options.missing is None:
        options = replace(options, missing=like.missing)
    label = named_label(frame, options.label)
    known = like.channels if like and not like.rate else ()
    if like and options.label is None and (has_header(frame) or frame.shape[1] > len(like.channels)):
        label = earlier_column(frame, like.label) or label
    wanted = options.series or [name for name in (like.series if like else ()) if earlier_column(frame, name)]
    series = series_columns(frame, wanted or None, [label, *known])
    if label is None and labelled:
        label = guess_label(frame, [name for name in frame.columns if name not in (*series, *known)])
    steps = read_steps(table, label, series, options, known)
    labels = _compact(frame[label]) if label and labelled else None
    origin = Origin(tuple(steps.channels), label, tuple(series), None, options.missing_codes)
    summary = f"Channels: {listing(steps.channels, 6)}." + (f" Label: {quote(label)}." if labelled else "")
    summary += f" {listing(series)} tells {len(steps.rows):,} recordings apart." if series else ""
    stem = Path(source).name if isinstance(source, str | os.PathLike) else BLANK
    return [
        Recording(
            steps.values[rows],
            None if labels is None else labels[rows],
            origin,
            name or stem,
            rows=rows,
            notes=(*table.notes, *steps.notes, summary),
        )
        for rows, name in zip(steps.rows, steps.names, strict=True)
    ]
