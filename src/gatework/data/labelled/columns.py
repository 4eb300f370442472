"""Opening a labelled table, and telling what its columns hold: labels, words, counters or ids."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.wording import listing, option
from gatework.data.formats.header import NO_HEADER, cell_kind
from gatework.data.labelled.labels import FILE, FOLDER, MOST_CLASSES, Label, has_header, label_key, label_text
from gatework.data.series.keys import is_key_name
from gatework.data.sources import File, Folder
from gatework.data.table import Source, Table, TableOptions, open_table
from gatework.data.values.missing import BLANKS
from gatework.data.values.names import Names, find_columns, fold, words
from gatework.data.values.numbers import read_numbers

# Likeliest first: of `category` and `label`, the second is the label.
_NAMES = "label labels 标签 class classes target sentiment polarity 情感 annotation tag event activity intent"
LABEL_NAMES = (*_NAMES.split(), "category", "类别", "分类")
_COUNTER_WORDS = {"id", "no", "nr", "index", "row", "unnamed", "sample", "frame", "time", "timestamp", "序号"}
_ID_WORDS = _COUNTER_WORDS | {"number", "key", "code", "date", "step", "编号"}
_MOST_IDENTIFIERS = 20


def open_labelled_table(
    source: Source | File | Folder,
    options: TableOptions,
    classes: Sequence[Label] = (),
    is_data: Callable[[str], bool] | None = None,
) -> Table:
    """Like `open_table`, which cannot know that a first row of `spam, Win a prize` is no header.

    Args:
        source: As for `open_table`.
        options: How it is written.
        classes: A model's labels, which do not name a column.
        is_data: Whether a further cell does not, where the table is all text.
    """
    table = open_table(source, options, file_dates=False)
    known = {label_key(label) for label in classes}

    def is_value(name: str) -> bool:
        column = table.frame[name]
        if column.dtype.kind != "O" or fold(name) in LABEL_NAMES:
            return False
        distinct = column.iloc[:: len(column) // 5000 + 1].dropna().unique()
        keys = {*map(label_key, distinct)}
        repeated = label_key(name) in keys and 2 * len(distinct) <= len(column)
        shapes = {re.sub(r"\d+", "9", key) for key in (label_key(name), *keys)}
        numbered = len(shapes) == 1 < len(keys)  # T0 above T1 and T2
        return repeated or numbered or (label_key(name) in known and keys <= known)

    frame, in_memory = table.frame, isinstance(source, pd.DataFrame)
    if not in_memory and table.dialect.header_rows and 1 < frame.shape[1] < 10:
        prose = (
            is_data and all(holds_words(frame[name]) for name in frame) and any(map(is_data, frame.columns))
        )
        if prose or any(map(is_value, frame.columns)):
            table = open_table(source, options, header=False, file_dates=False)
            table = replace(table, remarks=(*table.remarks, NO_HEADER))
    frame = table.frame
    if frame.shape[1] == 1:
        return table
    if in_memory:
        first, last = frame.columns[[0, -1]]
        echoes = frame[first].isin([first]) & frame[last].isin([last])
        return table.without(echoes.to_numpy(), "repeated header")
    return table.without(frame.isna().all(axis=1).to_numpy(), "empty row")


def named_columns(frame: pd.DataFrame, wanted: Names, role: str) -> list[str]:
    """The columns that the option `role` names, each by its name, a number from 1, "first" or "last"."""
    columns = [name for name in frame.columns if name not in (FILE, FOLDER)]
    places = {"first": 0, "last": -1} | {str(i + 1): i for i in range(len(columns))}
    found = []
    for name in map(str, [wanted] if isinstance(wanted, str | int) else wanted or ()):
        parts = [fold(part) for part in name.split(",")]
        if name not in columns and all(part in places and part not in columns for part in parts):
            found += [columns[places[part]] for part in parts]
        else:
            found += find_columns(name, frame.columns, f"Check {option(role)}.")
    return list(dict.fromkeys(found))


def named_label(frame: pd.DataFrame, wanted: Names) -> str | None:
    """The column that the user names in `wanted`, or else one whose name marks it out."""
    columns = [name for name in frame.columns if name not in (FILE, FOLDER)]
    if named := named_columns(frame, wanted, "label"):
        if len(named) > 1:
            raise InputError(f"{option('label')} names {listing(named)}, but takes one column here.")
        return named[0]
    folded = {fold(name): name for name in reversed(columns)}
    exact = [folded[name] for name in LABEL_NAMES if name in folded]
    partly = [name for name in columns if {*words(name)} & {*LABEL_NAMES[:6]} and may_be_label(frame[name])]
    return exact[0] if exact else partly[0] if len(partly) == 1 else None


def may_be_label(column: pd.Series) -> bool:
    """Whether a column holds a few words or whole numbers, each several times."""
    distinct = column.dropna().unique()
    if len(distinct) > min(MOST_CLASSES, max(len(column) / 2, 2)) or len(distinct) + column.hasnans < 2:
        return False
    return not any(re.fullmatch(r"-?\d*[.,]\d+(e-\d+)?", label_text(label)) for label in distinct)


def guess_label(
    frame: pd.DataFrame, candidates: Iterable[str], confirm: Callable[[str], bool] | None = None
) -> str:
    """The one candidate that can hold labels, or that has far fewer values than the others.

    Args:
        frame: The table.
        candidates: The columns to choose from.
        confirm: A further test that the chosen one must pass.
    """
    able = [name for name in dict.fromkeys(candidates) if may_be_label(frame[name])]
    able.sort(key=lambda name: frame[name].nunique())
    clear = len(able) == 1 or (able and 5 * frame[able[0]].nunique() <= frame[able[1]].nunique())
    if clear and (confirm is None or confirm(able[0])):
        return able[0]
    cause = f"The labels could be in any of {listing(able)}" if able[1:] else "No column looks like labels"
    columns = [name for name in frame.columns if name != FILE]
    raise InputError(
        f"{cause}. Name their column with {option('label')}; the columns are {listing(columns, 12)}."
    )


def holding_labels(frame: pd.DataFrame, candidates: Iterable[str], classes: Sequence[Label]) -> str | None:
    """The first candidate that mostly holds a model's labels."""
    known = {label_key(label) for label in classes}
    for name in candidates:
        sample = frame[name].iloc[:: len(frame) // 500 + 1].dropna()
        if 2 * sum(label_key(cell) in known for cell in sample) > len(sample):
            return name
    return None


def trained_column(frame: pd.DataFrame, name: str | None) -> str | None:
    """The column that was called `name` when a model was trained, if this table has it."""
    if name is None or name in frame.columns:
        return name
    return next((column for column in frame.columns if words(column) == words(name)), None)


def holds_words(column: pd.Series) -> bool:
    """Whether a column mostly holds text that is neither a number nor a date."""
    if column.dtype.kind not in "OU":
        return False
    sample = {fold(cell) for cell in column.iloc[:: len(column) // 200 + 1].dropna()} - BLANKS
    return 2 * sum(cell_kind(cell) == "text" for cell in sample) > len(sample)


def is_counter(column: pd.Series) -> bool:
    """Whether a column only numbers or times the rows."""
    named = bool(_COUNTER_WORDS & {*words(str(column.name))})
    if len(column) < 8 or not (named or column.name == "column 1"):
        return False
    found = read_numbers({"": column.iloc[:10_000]}, usual=".")[0].get("")
    rises = np.diff(found.values) if found else np.zeros(1)
    return bool(np.all(rises > 0) and (named or np.ptp(rises) < rises[0] / 4))


def is_row_index(frame: pd.DataFrame, name: str) -> bool:
    """Whether a column is the unnamed row numbers that pandas and R write, in whatever order."""
    return (
        name == "column 1" and frame[name].dtype.kind in "iu" and has_header(frame) and frame[name].is_unique
    )


def identifiers(table: Table, used: Collection[str | None], keys: Sequence[str] = ()) -> pd.DataFrame | None:
    """The columns by which a user matches predictions with rows, as written. None if there are none.

    Args:
        table: The input.
        used: The columns of the inputs and the labels.
        keys: The columns of the series and the time. Any other unused column is kept too, unless it is a
            measurement.
    """
    frame = table.frame

    def identifies(name: str) -> bool:
        if name == frame.columns[0] or is_key_name(name) or _ID_WORDS & {*words(name)}:
            return True
        return any(cell_kind(fold(cell)) in ("text", "date") for cell in frame[name].iloc[:20].dropna())

    spare = [name for name in frame.columns if name not in used and name not in (*keys, FILE, FOLDER)]
    kept = {*keys, *list(filter(identifies, spare[:200]))[:_MOST_IDENTIFIERS]} - {FILE, FOLDER}
    columns = {name: table.as_written(name) for name in frame.columns if name in kept}
    if table.files is not None:
        columns = {FILE if "file" in columns else "file": table.files} | columns
    return pd.DataFrame(columns).reset_index(drop=True) if columns else None
