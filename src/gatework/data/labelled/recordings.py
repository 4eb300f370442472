"""Long recordings with a label on some or all of their steps, from tables, arrays and WFDB records."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.notes import Note
from gatework.base.wording import listing, quote
from gatework.data.formats.arrays import is_arrays, read_arrays
from gatework.data.formats.record_files import find_stem
from gatework.data.labelled.columns import (
    guess_label,
    holds_words,
    identifiers,
    may_be_label,
    named_label,
    open_labelled_table,
    trained_column,
)
from gatework.data.labelled.folders import mostly, with_origin_columns
from gatework.data.labelled.labels import (
    BLANK,
    FILE,
    FOLDER,
    LabelOptions,
    categorical,
    check_classes,
    has_header,
    label_text,
)
from gatework.data.labelled.recording_types import Moment, Recording, RecordingSchema, steps_of
from gatework.data.labelled.signals import StepTable, as_signal, check_usable, read_steps, series_columns
from gatework.data.labelled.wfdb_recordings import read_record, read_records
from gatework.data.sources import File, Folder, open_source
from gatework.data.table import Table

__all__ = [
    "Moment",
    "Recording",
    "RecordingSchema",
    "as_recordings",
    "is_several",
    "read_recordings",
    "steps_of",
]


def read_recordings(
    source: Any,
    options: LabelOptions | None = None,
    like: RecordingSchema | None = None,
    *,
    labelled: bool = True,
    start: Moment = None,
    stop: Moment = None,
) -> list[Recording]:
    """Read the recordings in a table, a WFDB record or a NumPy file, or in a folder or an archive of them.

    Args:
        source: A path or a DataFrame.
        options: What the user has said about it.
        like: How a model's training data was read.
        labelled: Whether labels are needed.
        start: The first step to read of each recording.
        stop: The step after the last.
    """
    options = options or LabelOptions()
    if isinstance(source, str | os.PathLike):
        if stem := find_stem(source):
            return [read_record(stem, options, like, labelled, start, stop)]
        if is_arrays(source):
            return _from_arrays(source, str(source), labelled, start, stop)
        source = open_source(source, options.encoding)
    if isinstance(source, File) and source.suffix in (".npy", ".npz"):
        return _from_arrays(source, source.name, labelled, start, stop)
    if isinstance(source, Folder) and any(file.suffix == ".hea" for file in source.files):
        return read_records(source, options, like, labelled, start, stop)
    if isinstance(source, Folder) and mostly(source, ".npy", ".npz"):
        folder = source.select(lambda file: file.suffix in (".npy", ".npz"), "arrays")
        return [
            replace(
                each, name=str(file.path) + (f"/{each.name}" if len(found) > 1 else ""), notes=folder.notes
            )
            for file in folder.files
            if (found := _from_arrays(file, file.name, labelled, start, stop))
            for each in found
        ]
    table = open_labelled_table(source, options)
    if isinstance(source, Folder):
        by_class = labelled and options.label is None and (like is None or like.label == FOLDER)
        table = with_origin_columns(table, source, with_classes=by_class)
    name = source.path.name if isinstance(source, File) else BLANK
    del source  # an open file holds its bytes and its text
    return [each.part(start, stop) for each in _from_table(table, name, options, like, labelled)]


def as_recordings(
    values: Any, labels: Any = None, start: Moment = None, stop: Moment = None
) -> list[Recording]:
    """Recordings from Python values.

    Args:
        values: One array of (steps,) or (steps, channels), or several.
        labels: (steps,) for each.
        start: The first step to take of each recording.
        stop: The step after the last.
    """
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
    return [each.part(start, stop) for each in recordings]


def is_several(values: Any) -> bool:
    """Whether these are several recordings. A list of plain lists is one, with a row for each step."""
    if isinstance(values, list | tuple):
        return bool(values) and (
            (hasattr(values[0], "__len__") and hasattr(values[0], "shape")) or np.ndim(values[0]) == 2
        )
    return getattr(values, "ndim", 0) == 3


def _compact(labels: Any) -> pd.Categorical:
    codes, distinct = pd.factorize(pd.Series(labels))
    check_classes(len(distinct))
    return categorical(codes, distinct)


def _from_arrays(
    source: str | os.PathLike[str] | File, name: str, labelled: bool, start: Moment, stop: Moment
) -> list[Recording]:
    values, labels = read_arrays(source)
    if labelled and labels is None:
        raise InputError(f"{name} has no labels. Save them with numpy.savez(path, X=X, y=y).")
    recordings = as_recordings(values, labels, start, stop)
    check_size(name, sum(each.values.size for each in recordings), "cells")
    return recordings


def _from_table(
    table: Table, name: str, options: LabelOptions, like: RecordingSchema | None, labelled: bool
) -> list[Recording]:
    frame = table.frame
    own = [column for column in frame.columns if column not in (FILE, FOLDER)]
    if like and options.missing is None:
        options = replace(options, missing=like.missing)
    label = named_label(frame, options.label)
    known = like.channels if like and not like.rate else ()
    if like and options.label is None and (has_header(frame) or len(own) > len(like.channels)):
        label = trained_column(frame, like.label) or label
    trained = [key for key in (like.series if like else ()) if key != FILE and trained_column(frame, key)]
    series = series_columns(frame, options.series or trained or None, [label, *known])
    if label is None and labelled:
        label = _guess_step_label(frame, [column for column in own if column not in (*series, *known)])
    by_file = FILE in frame.columns and options.series is None
    steps = read_steps(
        table, [label] if label else [], [FILE, *series] if by_file else series, options, known
    )
    if labelled and not like:
        check_usable(table, steps, options)
    parts = list(zip(steps.rows, steps.names, strict=True))
    if by_file and label != FOLDER:
        parts = join_continuing(frame, steps, series)
    labels = _compact(table.as_written(label)) if label and labelled else None
    schema = RecordingSchema(tuple(steps.channels), label, tuple(series), None, options.missing_codes)
    summary = f"Channels: {listing(steps.channels, 6)}." + (f" Label: {quote(label)}." if labelled else "")
    if series or len(parts) > 1:
        summary += f" {listing(steps.series)} tells {len(parts):,} recordings apart."
    notes = (*table.notes, *steps.notes, Note(summary))
    kept = None if labelled else identifiers(table, {*steps.channels, label}, [*series, *steps.time])
    return [
        Recording(
            steps.values[rows],
            None if labels is None else labels[rows],
            schema,
            own_name or name,
            rows=rows,
            notes=notes,
            identifiers=None if kept is None else kept.iloc[rows],
        )
        for rows, own_name in parts
    ]


def _guess_step_label(frame: pd.DataFrame, candidates: list[str]) -> str:
    """A sensor may also give a few whole numbers, so a column of numbers must behave like labels."""

    def behaves(name: str) -> bool:
        column = frame[name]
        codes, distinct = pd.factorize(column)
        texts = {label_text(value) for value in distinct}
        if holds_words(column) or texts <= {"-1", "0", "1"} or (codes < 0).mean() > 0.5:
            return True
        runs = 1 + int(np.count_nonzero(np.diff(codes)))
        numbers_recordings = runs == len(distinct) and name != candidates[-1]
        return runs < 0.2 * len(codes) and bool(texts & {"0", "1"}) and not numbers_recordings

    if FOLDER in frame.columns and not any(
        may_be_label(frame[name]) and behaves(name) for name in candidates
    ):
        return FOLDER
    return guess_label(frame, candidates, behaves)


def join_continuing(frame: pd.DataFrame, steps: StepTable, series: list[str]) -> list[tuple[np.ndarray, str]]:
    """The rows and the name of each recording. Files whose times follow on, as daily exports', are one."""
    parts, ticks = list(zip(steps.rows, steps.names, strict=True)), steps.ticks
    if ticks is None or np.isnan(ticks).any():
        return parts
    step = np.median(
        np.concatenate([np.diff(ticks[rows]) for rows in steps.rows]) if len(ticks) > len(parts) else 0
    )
    runs: list[tuple[list[np.ndarray], str]] = []
    ends: dict[tuple[str, ...], list[int]] = {}  # for each series, the runs that are its own
    for rows, name in sorted(parts, key=lambda part: ticks[part[0][0]]):
        key = tuple(str(frame[column].iloc[rows[0]]) for column in series)
        own = ends.setdefault(key, [])
        gaps = [ticks[rows[0]] - ticks[runs[run][0][-1][-1]] for run in own[-2:]]
        # After two files that cover the same time, it is unknown which of them this one continues.
        if gaps and 0 < gaps[-1] <= 1.5 * step and not (len(gaps) > 1 and gaps[0] <= 1.5 * step):
            runs[own[-1]][0].append(rows)
        else:
            own.append(len(runs))
            runs.append(([rows], name))
    return sorted(((np.concatenate(pieces), name) for pieces, name in runs), key=lambda part: part[0].min())
