"""Tables of examples: a text in each row, a signal in each row, or a step of a signal in each row."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.notes import Note
from gatework.base.wording import count, listing, option, quote
from gatework.data.labelled.columns import (
    guess_label,
    holding_labels,
    holds_words,
    identifiers,
    is_counter,
    is_row_index,
    may_be_label,
    named_columns,
    named_label,
    trained_column,
)
from gatework.data.labelled.example_types import Examples, ExampleSchema
from gatework.data.labelled.label_sets import LISTS, indicator_columns, with_lists
from gatework.data.labelled.labels import (
    BLANK,
    FILE,
    FOLDER,
    Label,
    LabelOptions,
    column_labels,
    has_header,
    label_key,
)
from gatework.data.labelled.signals import (
    check_usable,
    match_step_columns,
    numeric_columns,
    read_steps,
    series_columns,
)
from gatework.data.labelled.text_tables import MANY_STEPS, read_text_rows, text_columns
from gatework.data.series.keys import is_key_name
from gatework.data.table import Table
from gatework.data.values.missing import BLANKS
from gatework.data.values.names import fold


def read_example_table(
    table: Table, options: LabelOptions, like: ExampleSchema | None, classes: Sequence[Label]
) -> Examples:
    """Find a table's layout, and read its examples.

    Args:
        table: That of a folder also has the column `FILE`, and may have `FOLDER`.
        options: What the user has said about its columns.
        like: How a model's training data was read.
        classes: That model's labels.
    """
    if like and options.missing is None:
        options = replace(options, missing=like.missing)
    if indicators := _indicators(table.frame, options, like, classes):
        note = Note(f"Each of {listing(indicators)} says whether an example has that label.")
        table, options = with_lists(table, indicators), replace(options, label=LISTS)
        table = replace(table, remarks=(*table.remarks, note))
    frame = table.frame
    label = named_label(frame, options.label)
    if like and options.label is None and has_header(frame) and like.label != FOLDER:
        label = trained_column(frame, like.label) or label
    if FOLDER in frame.columns and (label is None or (like and like.label == FOLDER and not options.label)):
        label = FOLDER
    if text := text_columns(frame, label, options, like):
        examples = read_text_rows(table, text, label, like, classes)
    else:
        series = _series(frame, label, options, like)
        if series or (like and like.series):
            examples = _step_in_each_row(table, label, series, options, like)
        else:
            examples = _signal_in_each_row(table, label, options, like, classes)
    schema = replace(examples.schema, missing=options.missing_codes, label_columns=tuple(indicators))
    return replace(examples, schema=schema, notes=(*table.notes, *examples.notes))


def _indicators(
    frame: pd.DataFrame, options: LabelOptions, like: ExampleSchema | None, classes: Sequence[Label]
) -> list[str]:
    """The columns of the labels, if each label has its own. They are only guessed beside a text."""
    if named := named_columns(frame, options.label, "label"):
        return named if len(named) > 1 else []
    if like:
        if not like.label_columns and (like.kind != "text" or trained_column(frame, like.label)):
            return []
        wanted = like.label_columns or [*map(str, classes)][:100]
        own = [name for each in wanted if (name := trained_column(frame, each))]
        if len(own) < max(len(wanted), 2):
            return []
        return own if like.label_columns else indicator_columns(frame, own)
    if named_label(frame, None) or FOLDER in frame.columns:
        return []
    if frame.shape[1] > 100 and not options.text:
        return []
    spare = [name for name in frame.columns if name != FILE]
    if options.text:
        spare = [name for name in spare if name not in named_columns(frame, options.text, "text")]
    found = indicator_columns(frame, spare)
    return found if found and text_columns(frame.drop(columns=found), LISTS, options, None) else []


def _series(
    frame: pd.DataFrame, label: str | None, options: LabelOptions, like: ExampleSchema | None
) -> list[str]:
    """The columns that tell the signals apart, if a row is one step."""
    trained = [name for name in (like.series if like else ()) if name != FILE and trained_column(frame, name)]
    if wanted := options.series or trained:
        return series_columns(frame, wanted, [label])
    # In a row of `subject, label, x1, x2, ...`, the subject is not the name of a signal.
    numbered = sum(bool(re.search(r"\d$", name)) for name in frame.columns)
    narrow = numbered < MANY_STEPS or bool(options.time or options.channels)
    found = series_columns(frame, None, [label]) if (bool(like.series) if like else narrow) else []
    if FILE not in frame.columns or frame[FILE].is_unique:
        return found
    if like:
        in_rows = not like.series and frame.shape[1] >= (len(like.values) or MANY_STEPS)
        by_file = FILE in like.series or not (found or in_rows)
    else:
        by_file = label == FOLDER or (narrow and not found)
    several = found and (frame.groupby(FILE)[found[0]].nunique() > 1).any()  # signals in one file
    return ([FILE, *found] if several else [FILE]) if by_file else found


def _signal_in_each_row(
    table: Table,
    label: str | None,
    options: LabelOptions,
    like: ExampleSchema | None,
    classes: Sequence[Label],
) -> Examples:
    frame = table.frame
    check_size("The table", len(frame), "examples")
    own = [name for name in frame.columns if name not in (FILE, FOLDER)]
    columns = [name for name in own if name == label or not is_key_name(name)] or own
    first = columns[0]
    if len(columns) > 2 and first != label and (is_counter(frame[first]) or is_row_index(frame, first)):
        columns = columns[1:]
    named = like and has_header(frame) and has_header(pd.DataFrame(columns=list(like.values)))
    steps = (
        match_step_columns([name for name in own if name != label], like.values) if like and named else None
    )
    if label is None and not like:
        label = _guess_end(frame, columns)
    elif label is None and like and len(columns) != len(like.values):
        ends = [columns[0], columns[-1]][:: 1 if like.label_first else -1]
        ends = [name for name in ends if name not in (steps or ()) and not _is_padded(frame, columns, name)]
        worded = ends and len(columns) == len(like.values) + 1 and holds_words(frame[ends[0]])
        label = ends[0] if worded else holding_labels(frame, ends, classes)
    values, steps, notes = numeric_columns(
        table, steps or [name for name in columns if name != label], options, required=bool(steps)
    )
    note = f"Each row is a signal of up to {count(len(steps), 'step')}."
    note += f" Label: {quote(label)}." if label else ""
    if len(steps) < MANY_STEPS and not like:
        note += (
            f" If a row is one step, name the column that tells the signals apart with {option('series')}."
        )
    return Examples(
        list(values[:, :, None]),
        column_labels(table, label) if label else None,
        ExampleSchema("signal", label, tuple(steps), label_first=label != own[-1]),
        (*notes, Note(note)),
        identifiers=identifiers(table, {*steps, label}) if like else None,
    )


def _guess_end(frame: pd.DataFrame, columns: list[str]) -> str:
    """The label of a signal in a row stands at its start or its end."""
    candidates = [*columns[:1], *(name for name in columns[1:3] if holds_words(frame[name])), *columns[-1:]]
    candidates = [name for name in dict.fromkeys(candidates) if not _is_padded(frame, columns, name)]

    def stands_apart(name: str) -> bool:
        # Signals that are padded with zeros, or that start at rest, also have few values at that end.
        if len(columns) < 3 or name not in (columns[0], columns[-1]):
            return True
        beside = frame[columns[1 if name == columns[0] else -2]]
        same = np.mean(frame[name].to_numpy(object) == beside.to_numpy(object))
        return same < 0.5 or not any(may_be_label(frame[other]) for other in candidates if other != name)

    return guess_label(frame, candidates, stands_apart)


def _is_padded(frame: pd.DataFrame, columns: list[str], name: str) -> bool:
    """Whether `name` is the last step of signals that are padded with missing values, and so no label."""
    if len(columns) < 3 or name != columns[-1]:
        return False
    sample = frame[columns[-2:]].iloc[:: len(frame) // 2000 + 1]
    before, last = (np.array([fold(cell) in BLANKS for cell in sample[column]]) for column in sample)
    return bool(last.any() and (last | ~before).all() and (before.any() or last.mean() > 0.5))


def _step_in_each_row(
    table: Table, label: str | None, series: list[str], options: LabelOptions, like: ExampleSchema | None
) -> Examples:
    frame = table.frame
    if label is None and not like:
        free = [name for name in frame.columns if name not in (*series, FILE)]
        fixed = frame.groupby(series)[free].nunique().max() == 1
        label = guess_label(frame, [name for name in free if fixed[name]])
    trained = like.values if like and like.series else ()
    steps = read_steps(table, [label] if label else [], series, options, trained)
    if not like:
        check_usable(table, steps, options)
    item_of_row = np.empty(len(frame), np.int64)
    for number, rows in enumerate(steps.rows):
        item_of_row[rows] = number
    labels = None
    if label:
        of_rows = column_labels(table, label)
        pairs = zip(steps.rows, steps.names, strict=True)
        labels = np.array([_only_label(of_rows[rows], name) for rows, name in pairs], object)
    note = f"{count(len(steps.rows), 'signal')}. Channels: {listing(steps.channels, 6)}."
    examples = Examples(
        [steps.values[rows] for rows in steps.rows],
        labels,
        ExampleSchema("signal", label, tuple(steps.channels), tuple(series)),
        (*steps.notes, Note(note + (f" Label: {quote(label)}." if label else ""))),
    )
    if series == [FILE]:  # a file is one example, and gets one prediction
        return replace(examples, identifiers=pd.DataFrame({"file": steps.names}))
    if not series and like and like.series == (FILE,):
        return examples
    kept = identifiers(table, {*steps.channels, label}, [*series, *steps.time]) if like else None
    return replace(examples, item_of_row=item_of_row, names=steps.names, identifiers=kept)


def _only_label(labels: np.ndarray, signal: str) -> str:
    found = [*{label_key(label): label for label in sorted({*labels} - {BLANK})}.values()]
    if len(found) > 1:
        raise InputError(
            f"The signal {quote(signal)} has the labels {listing(found)}. Name the columns that tell the "
            f"signals apart with {option('series')}, or use `tag` for a label on each step."
        )
    return found[0] if found else BLANK
