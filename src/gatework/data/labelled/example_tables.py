"""Tables of examples: a text in each row, a signal in each row, or a step of a signal in each row."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.wording import count, listing, option, quote
from gatework.data.labelled.labels import (
    BLANK,
    Label,
    LabelOptions,
    earlier_column,
    guess_label,
    has_header,
    key,
    named_label,
    read_labelled_table,
    spelling,
)
from gatework.data.labelled.signals import is_counter, numeric_columns, read_steps, series_columns
from gatework.data.series.keys import is_key_name
from gatework.data.table import Source, Table
from gatework.data.time.dates import looks_like_date
from gatework.data.values.names import find_columns, fold, words
from gatework.data.values.numbers import looks_like_number

_TEXT_NAMES = "text review sentence comment message content tweet body phrase 文本 评论 内容 评价 句子"
_TEXT_WORDS = {name + plural for name in _TEXT_NAMES.split() for plural in ("", "s")}
_MANY_STEPS = 16  # with so many columns of numbers, a column of words only names the signal


@dataclass(frozen=True)
class Form:
    """How a table was understood, kept with a model so that later tables are read the same way."""

    kind: Literal["text", "signal"]
    label: str | None = None
    values: tuple[str, ...] = ()  # the columns of the text, of the steps, or with `series` of the channels
    series: tuple[str, ...] = ()
    label_first: bool = True
    missing: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Examples:
    items: Sequence[Any]  # strings, or (steps, channels) arrays with NaN in their gaps
    labels: np.ndarray | None  # (items,) strings, BLANK where an item has none
    form: Form
    notes: tuple[str, ...] = ()
    item_of_row: np.ndarray | None = None  # where an item takes several rows
    names: Sequence[str] = ()  # of such items


def read_example_table(
    source: Source, options: LabelOptions, like: Form | None, classes: Sequence[Label], content: str | None
) -> Examples:
    """`content` is the file's text, if it may be plain lines."""
    if like and options.missing is None:
        options = replace(options, missing=like.missing)
    if like and like.kind == "text" and content is not None and not options.text:
        table = _table_or_lines(source, content, like, classes)
    else:
        table = read_labelled_table(source, options.sheet, classes)
    frame = table.frame
    label = named_label(frame, options.label)
    if like and options.label is None and has_header(frame):
        label = earlier_column(frame, like.label) or label
    text = _text_columns(frame, label, options, like)
    if text:
        examples = _texts(frame, text, label or _unnamed_label(frame, text, like, classes))
    else:
        wanted = (
            options.series or [n for n in (like.series if like else ()) if earlier_column(frame, n)] or None
        )
        series = (
            series_columns(frame, wanted, [label]) if wanted or _may_be_steps(frame, options, like) else []
        )
        examples = (
            _steps(table, label, series, options, like)
            if series or (like and like.series)
            else _rows(table, label, options, like, classes)
        )
    notes = (*table.notes, *examples.notes)
    return replace(examples, form=replace(examples.form, missing=options.missing_codes), notes=notes)


def _may_be_steps(frame: pd.DataFrame, options: LabelOptions, like: Form | None) -> bool:
    """In a row of `subject, label, x1, x2, ...`, the subject is not the name of a signal."""
    numbered = sum(bool(re.search(r"\d$", name)) for name in frame.columns)
    return bool(like.series) if like else numbered < _MANY_STEPS or bool(options.time or options.channels)


def _table_or_lines(source: Source, content: str, like: Form, classes: Sequence[Label]) -> Table:
    """Texts to classify often come one to a line, with no header and with commas of their own."""
    lines = content.rstrip().split("\n")
    names = {*map(fold, like.values), *_TEXT_WORDS}
    heading = [cell.strip('" ') for cell in re.split(r"[,;\t|]", fold(lines[0].replace("\t", ",")))]
    titled = len(heading) == 1 and heading[0] in names
    try:
        table = read_labelled_table(source, None, classes)
    except InputError:
        if not content.strip() or (not titled and names & {*heading}):
            raise
    else:
        frame = table.frame
        if names & {*map(fold, frame.columns)} and not (titled and frame.shape[1] > 1):
            return table
        filled = (frame.notna().mean() > 0.9).sum() > 1
        regular = len(frame) >= 5 or "\t" in lines[0] or not all(_is_words(frame[n]) for n in frame.columns)
        if filled and not titled and (regular or _holding(frame, frame.columns, classes)):
            return table
    note = f"Took each line for one text. If the file is a table, name the column with {option('text')}."
    column = pd.DataFrame({"text": lines[titled:]}, dtype=object)
    return Table(column, () if titled else (note,))


def _is_words(column: pd.Series) -> bool:
    if column.dtype.kind not in "OU":
        return False
    sample = [fold(cell) for cell in column.iloc[:: len(column) // 200 + 1].dropna()]
    return 2 * sum(looks_like_number(cell) or looks_like_date(cell) for cell in sample) < len(sample)


def _text_columns(
    frame: pd.DataFrame, label: str | None, options: LabelOptions, like: Form | None
) -> list[str]:
    if options.text:
        return find_columns(options.text, frame.columns, f"Check {option('text')}.")
    if options.series or (like and like.kind == "signal") or (not like and frame.shape[1] > 100):
        return []
    earlier = [earlier_column(frame, name) for name in like.values] if like and has_header(frame) else []
    if like and any(earlier):
        return find_columns(like.values, frame.columns, "The model was trained with that column, so add it.")
    free = [name for name in frame.columns if name != label]
    worded = [name for name in free if _is_words(frame[name]) or fold(name) in _TEXT_WORDS]
    size = {name: frame[name].iloc[:: len(frame) // 2000 + 1].dropna().astype(str) for name in worded}
    named = [name for name in worded if _TEXT_WORDS & {*words(name)} and "id" not in words(name)]
    # A label or a signal's name repeats, so the text is where most different characters are.
    best = max(named or worded, key=lambda name: size[name].drop_duplicates().str.len().sum(), default=None)
    if best is None and like:
        raise InputError(
            f"This model reads text, and there is none in {listing(frame.columns)}. Check the file."
        )
    if best is None or like or (named and len(free) - len(worded) < 3 * _MANY_STEPS):
        return [best] if best else []
    prose = size[best].str.contains(r"\S\s+\S+\s+\S|[^\x00-\u2e7f]{5}").mean() > 0.3
    others = len(free) - len(worded)
    alone = others <= (label is None) and not is_key_name(best) and 4 * size[best].nunique() > len(size[best])
    return [best] if alone or (prose and others < _MANY_STEPS) else []


def _holding(frame: pd.DataFrame, candidates: Any, classes: Sequence[Label]) -> str | None:
    """The first candidate that mostly holds a model's labels."""
    known = {key(label) for label in classes}
    for name in candidates:
        sample = frame[name].iloc[:: len(frame) // 500 + 1].dropna()
        if 2 * sum(key(cell) in known for cell in sample) > len(sample):
            return name
    return None


def _unnamed_label(
    frame: pd.DataFrame, text: list[str], like: Form | None, classes: Sequence[Label]
) -> str | None:
    others = [name for name in frame.columns if name not in text]
    if like:
        return _holding(frame, others if like.label_first else others[::-1], classes)
    return others[0] if len(others) == 1 else guess_label(frame, others)


def _labels(frame: pd.DataFrame, label: str | None) -> np.ndarray | None:
    if label is None:
        return None
    codes, distinct = pd.factorize(frame[label], use_na_sentinel=False)
    return np.array([spelling(name) for name in distinct], object)[codes]


def _texts(frame: pd.DataFrame, text: list[str], label: str | None) -> Examples:
    if label in text:
        raise InputError(f"{quote(label)} is both the text and the label. Name them with {option('label')}.")
    check_size("The table", len(frame), "examples")
    columns = [frame[name].astype(object).where(frame[name].notna(), "").tolist() for name in text]
    items = [" ".join(map(str, cells)).strip() for cells in zip(*columns, strict=True)]
    note = f"Text: {listing(text)}." + (f" Label: {quote(label)}." if label else "")
    form = Form("text", label, tuple(text), label_first=label == frame.columns[0])
    return Examples(items, _labels(frame, label), form, (note,) * (frame.shape[1] > 1))


def _rows(
    table: Table, label: str | None, options: LabelOptions, like: Form | None, classes: Sequence[Label]
) -> Examples:
    frame = table.frame
    check_size("The table", len(frame), "examples")
    columns = [name for name in frame.columns if name == label or not is_key_name(name)]
    columns = columns[len(columns) > 2 and columns[0] != label and is_counter(frame[columns[0]]) :]
    if label is None and not like:
        label = guess_label(
            frame, [*columns[:1], *(name for name in columns[1:3] if _is_words(frame[name])), *columns[-1:]]
        )
    elif label is None and like and len(columns) != len(like.values):
        ends = [columns[0], columns[-1]][:: 1 if like.label_first else -1]
        label = ends[0] if len(columns) == len(like.values) + 1 and _is_words(frame[ends[0]]) else None
        label = label or _holding(frame, ends, classes)
    by_words = {tuple(words(name)): name for name in reversed(frame.columns)} if has_header(frame) else {}
    earlier = [by_words.get(tuple(words(name))) for name in (like.values if like else ())]
    steps = [name for name in columns if name != label]
    if like and len(earlier) == len(like.values) == len(steps) and all(earlier):
        steps = [name for name in earlier if name]  # in the order that the model knows
    values, steps, notes = numeric_columns(table, steps, options, required=False)
    note = f"Each row is a signal of up to {count(len(steps), 'step')}."
    note += f" Label: {quote(label)}." if label else ""
    if len(steps) < _MANY_STEPS and not like:
        note += (
            f" If a row is one step, name the column that tells the signals apart with {option('series')}."
        )
    form = Form("signal", label, tuple(steps), label_first=label != frame.columns[-1])
    return Examples(list(values[:, :, None]), _labels(frame, label), form, (*notes, note))


def _steps(
    table: Table, label: str | None, series: list[str], options: LabelOptions, like: Form | None
) -> Examples:
    frame = table.frame
    if label is None and not like:
        free = [name for name in frame.columns if name not in series]
        fixed = frame.groupby(series)[free].nunique().max() == 1
        label = guess_label(frame, [name for name in free if fixed[name]])
    steps = read_steps(table, label, series, options, like.values if like and like.series else ())
    item_of_row, labels, of_rows = np.empty(len(frame), np.int64), [], _labels(frame, label)
    for number, rows in enumerate(steps.rows):
        item_of_row[rows] = number
        found = (
            [] if of_rows is None else [*{key(name): name for name in set(of_rows[rows]) - {BLANK}}.values()]
        )
        if len(found) > 1:
            raise InputError(
                f"The signal {quote(steps.names[number])} has the labels {listing(sorted(found))}. Name the "
                f"columns that tell the signals apart with {option('series')}, "
                "or use `tag` for a label on each step."
            )
        labels.append(found[0] if found else BLANK)
    note = f"{count(len(steps.rows), 'signal')}. Channels: {listing(steps.channels, 6)}."
    return Examples(
        [steps.values[rows] for rows in steps.rows],
        np.array(labels, object) if label else None,
        Form("signal", label, tuple(steps.channels), tuple(series)),
        (*steps.notes, note + (f" Label: {quote(label)}." if label else "")),
        item_of_row,
        steps.names,
    )
