"""Regression data from tables, folders and the formats for signals."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.notes import Note
from gatework.base.wording import count, listing, option, quote
from gatework.data.formats.arrays import is_arrays, read_arrays
from gatework.data.formats.registry import DELIMITED, find_format
from gatework.data.formats.ucr import is_ts, read_ts
from gatework.data.joining import join_tables
from gatework.data.labelled.columns import (
    holds_words,
    identifiers,
    is_counter,
    is_row_index,
    named_columns,
    open_labelled_table,
    trained_column,
)
from gatework.data.labelled.example_types import ExampleSchema
from gatework.data.labelled.examples import read_examples
from gatework.data.labelled.folders import holds_texts, mostly, with_listed_labels
from gatework.data.labelled.labels import FILE, FOLDER, has_header
from gatework.data.labelled.signals import match_step_columns, numeric_columns
from gatework.data.labelled.text_tables import MANY_STEPS, open_texts, read_text_rows, text_columns
from gatework.data.regression.arrays import as_observations
from gatework.data.regression.steps import find_axes, read_step_table
from gatework.data.regression.types import LIFE, Observations, RegressionSchema, TargetOptions
from gatework.data.series.keys import is_id_name
from gatework.data.sources import File, Folder, open_source
from gatework.data.table import Dialect, Table
from gatework.data.time.times import find_time_columns
from gatework.data.values.missing import suspect_codes
from gatework.data.values.names import fold


def read_observations(
    sources: Sequence[Any],
    options: TargetOptions | None = None,
    like: RegressionSchema | None = None,
    *,
    with_targets: bool = True,
) -> Observations:
    """Read files, folders, archives or DataFrames as one set.

    Args:
        sources: Each file of steps is a series of its own, unless its dates follow on from another's.
        options: What the user has said about them.
        like: How a model's training data was read.
        with_targets: Whether the targets are needed.
    """
    options = options or TargetOptions()
    if like and options.missing is None:
        options = replace(options, missing=like.missing)
    opened = [_open(source, options, like, with_targets) for source in sources]
    tables = [each for each in opened if isinstance(each, Table)]
    widths = [table.frame.shape[1] for table in tables]
    if with_targets and len(opened) == len(tables) == 2 and min(widths) == 1 < max(widths):
        order = 1 if widths[1] == 1 else -1
        return _with_lives_left(tables[::order], sources[::order], options, like)
    if len(tables) == len(opened):
        return _from_table(_joined(tables, sources), options, like, with_targets)
    parts = [each for each in opened if isinstance(each, Observations)]
    if len(opened) == 1:
        return parts[0]
    if tables or len({(part.schema.kind, part.schema.targets) for part in parts}) > 1:
        raise InputError(f"{listing(sources, 4)} hold different kinds of data. Give files of one kind.")
    targets = np.concatenate([np.asarray(part.targets) for part in parts]) if with_targets else None
    items, notes = [item for part in parts for item in part.items], [n for part in parts for n in part.notes]
    return Observations(items, targets, parts[0].schema, tuple(notes))


def _with_lives_left(
    tables: list[Table], sources: Sequence[Any], options: TargetOptions, like: RegressionSchema | None
) -> Observations:
    """Series that stop before they fail, and a column of the life that each has left, as in C-MAPSS."""
    name = "The other DataFrame" if isinstance(sources[1], pd.DataFrame) else sources[1]
    if options.target or (like.targets != (LIFE,) if like else options.remaining_life is None):
        raise InputError(f"{name} has a single column. Put the targets in the same table as their inputs.")
    found = _from_table(_joined(tables[:1], sources), options, like, True)
    left = numeric_columns(tables[1], list(tables[1].frame.columns), options, required=True)[0]
    if len(left) != len(found.items):
        raise InputError(
            f"{name} has {count(len(left), 'row')} for {len(found.items):,} series. Give the life that each "
            "has left at its last row, in their order."
        )
    numbers = pd.to_numeric(pd.Series(found.names), errors="coerce")
    if numbers.notna().all() and not numbers.is_monotonic_increasing:
        raise InputError(
            f"The series are not in order of their numbers, so it is unclear which row of {name} belongs to "
            "which. Sort both by number, or put the life in a column."
        )
    lengths = [*map(len, found.items)]
    targets, text = (
        found.targets + left.repeat(lengths, 0),
        f"{name} gives the life left at each series' end.",
    )
    if like:  # as is usual, only that step is scored
        targets, text = np.full_like(targets, np.nan), f"{text} Only those rows have a target."
        targets[np.cumsum(lengths) - 1] = left
    notes = [note for note in found.notes if note != _counted(like is not None)]
    return replace(found, targets=targets, notes=(*notes, Note(text)))


def _open(
    source: Any, options: TargetOptions, like: RegressionSchema | None, with_targets: bool
) -> Table | Observations:
    name = str(source) if isinstance(source, str | os.PathLike) else "The DataFrame"
    if isinstance(source, str | os.PathLike):
        if is_arrays(source):
            X, y = read_arrays(source)
            check_size(name, X.size, "cells")
            if with_targets and y is None:
                raise InputError(f"{name} has no targets. Save them with numpy.savez(path, X=X, y=y).")
            return as_observations(X, y if with_targets else None, options.per, like)
        source = open_source(source, options.encoding)
    if isinstance(source, Folder) and not (like and like.kind == "step"):
        listed = replace(options, label=options.target)
        has_listing = with_listed_labels(source, listed).labels is not None
        if (
            has_listing
            or mostly(source, ".npy")
            or (not options.text and holds_texts(source, options.encoding))
        ):
            return _from_folder(name, has_listing, listed, like, with_targets)
    if isinstance(source, File) and find_format(source) is DELIMITED:
        text, _, notes = source.decoded(options.encoding)
        if is_ts(text):
            signals, labels = read_ts(text, name, numbers=True)
            targets = _as_numbers(labels, name, options) if with_targets else None
            return Observations(signals, targets, RegressionSchema("signal", ("target",)), notes)
        if like and like.kind == "text" and not options.text and not with_targets:
            return open_texts(source, options, ExampleSchema("text", values=like.inputs), ())
    return open_labelled_table(source, options)


def _from_folder(
    name: str, has_listing: bool, options: TargetOptions, like: RegressionSchema | None, with_targets: bool
) -> Observations:
    """A file for each text or signal, and a table that lists them with their targets."""
    if with_targets and not has_listing:
        raise InputError(f"{name} has no targets. Add a table, targets.csv, with a row for each file.")
    trained = None
    if like:
        trained = ExampleSchema("text" if like.kind == "text" else "signal", FOLDER, like.inputs, like.series)
    found = read_examples([name], options, trained)
    targets = _as_numbers(found.labels, name, options) if with_targets else None
    schema = RegressionSchema(found.schema.kind, ("target",), found.schema.values, found.schema.series)
    return Observations(found.items, targets, schema, found.notes, found.item_of_row, found.identifiers)


def _as_numbers(labels: Any, name: str, options: TargetOptions) -> np.ndarray:
    if labels is None:
        raise InputError(f"{name} has no targets. Add a number for each example.")
    frame = pd.DataFrame({name: labels}, pd.RangeIndex(1, len(labels) + 1), dtype=object)
    return numeric_columns(Table(frame, Dialect("DataFrame")), [name], options, required=True)[0]


def _joined(tables: list[Table], sources: Sequence[Any]) -> Table:
    """One table, with the column `FILE` if it comes from several."""
    table = tables[0]
    if len(tables) > 1:
        parts = []
        for number, (part, source) in enumerate(zip(tables, sources, strict=True), 1):
            name = f"DataFrame {number}" if isinstance(source, pd.DataFrame) else str(source)
            files = (
                pd.Series(name, part.frame.index, object) if part.files is None else f"{name}/" + part.files
            )
            parts.append(replace(part, files=files))
        table = join_tables(parts, "The data")
    if table.files is None:
        return table
    return replace(table, frame=table.frame.assign(**{FILE: table.files}))


def _from_table(
    table: Table, options: TargetOptions, like: RegressionSchema | None, with_targets: bool
) -> Observations:
    if like and like.kind != "text" and not options.target:
        table = _named_as_trained(table, like)
    frame, values = table.frame, None
    targets = _target_columns(frame, options, like)
    rest = frame.drop(columns=targets)
    if with_targets and not targets and options.remaining_life is None:
        targets = _guess_target(frame, options, like)
        rest = frame.drop(columns=targets)
    if targets and len(rest.columns) < 4 and not {*rest.columns} - {FILE, *find_time_columns(rest)}:
        raise InputError(
            f"There is no column to predict {listing(targets)} from. To go on from its own past, "
            "use `gatework forecast`."
        )
    if clash := [name for name in named_columns(frame, options.channels, "channels") if name in targets]:
        raise InputError(f"{quote(clash[0])} is a target. Leave it out of {option('channels')}.")
    notes = [*table.notes]
    if with_targets and targets:
        values = numeric_columns(table, targets, options, required=True)[0]
        suspects = suspect_codes(dict(zip(targets, values[:100_000].T, strict=True)))
        notes += [Note(text, "warning") for text in suspects]
    if not with_targets:
        options = replace(options, remaining_life=None)
    if text := _text_columns(rest, options, like):
        found = _texts(replace(table, frame=rest), text, values, like)
    else:
        axes = find_axes(frame, targets, options, like)
        if steps := _step_columns(rest, axes, options, like):
            found = _signal_in_each_row(table, steps, targets, values, options, like)
        else:
            found = read_step_table(table, targets, values, axes, options, like)
    if with_targets and found.targets is None:
        raise InputError(f"{option('remaining_life')} needs a row for each step. Leave it out.")
    own = tuple(name for name in frame.columns if name != FILE)
    schema = like or replace(
        found.schema, targets=tuple(targets or [LIFE]), columns=own, missing=options.missing_codes
    )
    if with_targets:
        notes.append(Note(f"Target: {listing(targets)}.") if targets else _counted(like is not None))
    return replace(found, schema=schema, notes=(*notes, *found.notes))


def _counted(later: bool) -> Note:
    return Note(
        "Counted the remaining life up to each series' last row. If the series stop before they fail, add a "
        "file with the life that each has left, one to a line.",
        "warning" if later else "info",
    )


def _named_as_trained(table: Table, like: RegressionSchema) -> Table:
    """Where either table has no header, columns go by their place. The targets may be left out."""
    own = [name for name in table.frame.columns if name != FILE]
    if not like.columns or (has_header(table.frame) and has_header(pd.DataFrame(columns=list(like.columns)))):
        return table
    for names in (like.columns, [name for name in like.columns if name not in like.targets]):
        if len(names) == len(own):
            old, reread = dict(zip(names, own, strict=True)), table.reread
            frame = table.frame.rename(columns=dict(zip(own, names, strict=True)))
            return replace(table, frame=frame, reread=reread and (lambda name: reread(old.get(name, name))))  # noqa: B023
    raise InputError(
        f"The model was trained on {count(len(like.columns), 'column')}, and these are {len(own):,} with no "
        "names to match them by. Give the same columns in the same order, with or without the targets."
    )


def _target_columns(frame: pd.DataFrame, options: TargetOptions, like: RegressionSchema | None) -> list[str]:
    if options.target:
        named = named_columns(frame, options.target, "target")
        return list(like.targets) if like and {*named} == {*like.targets} else named
    found = [name for each in (like.targets if like else ()) if (name := trained_column(frame, each))]
    return (
        found
        if like
        and len(found) == len(like.targets)
        and (like.kind != "text" or len(frame.columns) > len(found))
        else []
    )


def _guess_target(frame: pd.DataFrame, options: TargetOptions, like: RegressionSchema | None) -> list[str]:
    """A column that is called so, or the only numbers beside a text."""
    columns = [name for name in frame.columns if name != FILE]
    found = [name for name in columns if fold(name) in ("target", "y")]
    if not found and len(columns) < 100:
        found = [name for name in columns if not (holds_words(frame[name]) or _is_index(frame, name))]
        found = found if len(found) == 1 and text_columns(frame, found[0], options, None) else []
    if len(found) == 1 and (not like or len(like.targets) == 1):
        return found
    wanted = f"There is no column {listing(like.targets)}. Name" if like else "Name"
    life = "" if like else f" For series that each end in a failure, {option('remaining_life')} counts one."
    raise InputError(
        f"{wanted} the column to predict with {option('target')}; the columns are "
        f"{listing(columns, 12)}.{life}"
    )


def _is_index(frame: pd.DataFrame, name: str) -> bool:
    return is_id_name(name) or is_counter(frame[name]) or is_row_index(frame, name)


def _text_columns(frame: pd.DataFrame, options: TargetOptions, like: RegressionSchema | None) -> list[str]:
    if like and like.kind != "text":
        return []
    if like or options.text:
        return text_columns(frame, None, options, ExampleSchema("text", values=like.inputs) if like else None)
    if options.per == "step" or options.channels or options.remaining_life is not None:
        return []
    # Beside measurements, a few phrases such as "light rain showers" are a category.
    found = text_columns(frame, "", options, None)
    measured = any(
        frame[name].dtype.kind in "iuf" and not _is_index(frame, name) for name in frame.columns[:100]
    )
    return [] if found and measured and 4 * frame[found[0]].nunique() < len(frame) else found


def _texts(
    table: Table, text: list[str], values: np.ndarray | None, like: RegressionSchema | None
) -> Observations:
    examples = read_text_rows(table, text, None, ExampleSchema("text"), ())
    notes = [Note(f"Text: {listing(text)}.")]
    if not like and (unused := [name for name in table.frame.columns if name not in (*text, FILE)]):
        notes.append(Note(f"Left out {listing(unused, 4)}: a model of text reads no other column."))
    schema = RegressionSchema("text", (), tuple(text))
    return Observations(examples.items, values, schema, tuple(notes), identifiers=examples.identifiers)


def _step_columns(
    frame: pd.DataFrame,
    axes: tuple[list[str], list[str]],
    options: TargetOptions,
    like: RegressionSchema | None,
) -> list[str]:
    """The columns of the steps, if each row is a signal: many with no name but a number."""
    own = [name for name in frame.columns if name != FILE]
    if like:
        if like.kind != "signal" or like.series:
            return []
        if not like.inputs:
            return own
        if steps := match_step_columns(own, like.inputs):
            return steps
        raise InputError(f"The model was trained on the columns {listing(like.inputs, 4)}. Add them.")
    if options.per == "step" or options.remaining_life is not None or axes[0]:
        return []
    own = named_columns(frame, options.channels, "channels") or [
        name
        for place, name in enumerate(own)
        if name not in axes[1] and (place > 2 or not _is_index(frame, name))
    ]
    if options.per == "example":
        return [] if FILE in frame.columns and len(own) < MANY_STEPS else own
    stems = pd.Series([re.sub(r"[\d.]+", "0", name) for name in own], own, object)
    steps = [] if axes[1] or options.channels or not own else stems.index[stems == stems.mode()[0]].tolist()
    return steps if len(steps) >= max(MANY_STEPS, 0.8 * len(own)) else []


def _signal_in_each_row(
    table: Table,
    steps: list[str],
    targets: list[str],
    values: np.ndarray | None,
    options: TargetOptions,
    like: RegressionSchema | None,
) -> Observations:
    check_size("The table", len(table.frame), "examples")
    signals, steps, notes = numeric_columns(table, steps, options, required=bool(like and like.inputs))
    text = f"Each row is a signal of up to {count(len(steps), 'step')}, from {quote(steps[0])} on."
    notes.append(Note(text if like else f"{text} If a row is one step, add {option('per', 'step')}."))
    kept = identifiers(table, {*steps, *targets}) if like else None
    schema = RegressionSchema("signal", (), tuple(steps))
    return Observations(list(signals[:, :, None]), values, schema, tuple(notes), identifiers=kept)
