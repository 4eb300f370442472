"""Several labels for one example: a list in one column, or a 0/1 column for each label."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.wording import cell, listing, option
from gatework.data.labelled.columns import may_be_label
from gatework.data.labelled.example_types import Examples
from gatework.data.labelled.labels import BLANK, MOST_CLASSES, Label, check_classes, label_key, label_text
from gatework.data.table import Table
from gatework.data.values.missing import BLANKS

LISTS = "(labels)"  # the column that stands for several 0/1 columns
_SEPARATOR = re.compile(r"[,;|，；、]")
_BRACKETED = re.compile(r"(?s)\[.*\]|\{.*\}")
_QUOTED = re.compile(r"""(['"])(.*?)\1""")
_MARKS = dict.fromkeys(["1", "true", "yes", "y", "x", "是"], 1.0) | dict.fromkeys(
    ["0", "false", "no", "n", "否"], 0.0
)


def split_labels(text: str) -> list[str]:
    """The labels in a cell such as `a, b`, `a|b` or `['a', 'b']`."""
    if not _BRACKETED.fullmatch(text):
        parts = _SEPARATOR.split(text)
    else:
        parts = [part for _, part in _QUOTED.findall(text)] or _SEPARATOR.split(text[1:-1])
        with suppress(ValueError, RecursionError):
            parts = [*map(str, json.loads(text))]
    return [label for part in parts if (label := label_text(part))]


def holds_lists(labels: np.ndarray) -> bool:
    """Whether cells (rows,) are lists. `Paris, France` is one label, unless its parts also come apart."""
    cells = {label_key(text): text for text in pd.unique(labels)[: 20 * MOST_CLASSES] if text}
    if all(re.fullmatch(r"-?\d+(,\d+)?", text) for text in cells):  # decimal commas
        return False
    lists = [[*map(label_key, split_labels(text))] for text in cells.values()]
    joined = {label for each in lists if len(each) > 1 for label in each}
    if all(map(_BRACKETED.fullmatch, cells)):  # but `[0, 10]` and `[10, 20]` are ranges
        return bool(joined) and ({*map(len, lists)} != {2} or len(joined) < len(cells))
    alone = {each[0] for each in lists if len(each) == 1}
    return bool(joined) and (2 * len(joined & alone) > len(joined) or len(joined | alone) < len(cells))


def as_lists(labels: np.ndarray) -> np.ndarray:
    """Cells (rows,) as tuples. A blank one has no labels, but among `[]` it is unlabelled, and so None."""
    codes, distinct = pd.factorize(pd.Series(labels).fillna(BLANK).map(str))
    bracketed = any(distinct) and all(_BRACKETED.fullmatch(text) for text in distinct if text)
    found = (None if bracketed and not text else tuple(split_labels(text)) for text in distinct)
    return np.fromiter(found, object, len(distinct))[codes]


def with_commas(labels: np.ndarray, classes: Sequence[Label]) -> np.ndarray:
    """Cells (rows,) that list their labels with spaces between them, with commas. Others stay as they are."""
    cells = pd.Series(labels).fillna(BLANK).map(str)
    if cells.str.contains(_SEPARATOR.pattern).any() or any(" " in str(name) for name in classes):
        return labels
    listed = cells.str.replace(" ", ", ").to_numpy(object)
    return listed if holds_lists(listed) or classes else labels


def merged_rows(examples: Examples) -> Examples:
    """One example for each text, if the table has a row for each pair of a text and a label."""
    lists = np.asarray(examples.labels)
    if examples.schema.kind != "text" or max(map(len, lists)) > 1:
        return examples
    merged: dict[str, dict[Any, None]] = {}
    for text, labels in zip(examples.items, lists, strict=True):
        merged.setdefault(text, {}).update(dict.fromkeys(labels))
    if max(map(len, merged.values())) < 2:
        return examples
    return replace(examples, items=[*merged], labels=np.fromiter(map(tuple, merged.values()), object))


def given_lists(y: Any) -> tuple[np.ndarray, list[Any] | None] | None:
    """Labels from Python as tuples (rows,), and the names of their 0/1 columns if they came so.

    Returns None if `y` holds one label for each example.
    """
    y = y.toarray() if hasattr(y, "nnz") else y
    if not hasattr(y, "shape") and not isinstance(y, list | tuple):
        return None
    with suppress(TypeError, ValueError):
        matrix = np.asarray(y, float)
        if matrix.ndim == 2 and matrix.shape[1] == 1:
            return None
        if matrix.ndim == 2 and np.isin(matrix, (0, 1)).all():
            names = y.columns.tolist() if isinstance(y, pd.DataFrame) else list(range(matrix.shape[1]))
            rows = (tuple(names[column] for column in np.flatnonzero(row)) for row in matrix)
            return np.fromiter(rows, object, len(matrix)), names
    if getattr(y, "ndim", 1) != 1:
        return None
    listed = [isinstance(each, list | tuple | set | frozenset | np.ndarray) for each in y]
    if not any(listed) or (all(listed) and all(len(each) == 1 for each in y)):
        return None
    lists = (
        tuple(each) if is_list else None if pd.isna(each) else (each,)
        for each, is_list in zip(y, listed, strict=True)
    )
    return np.fromiter(lists, object, len(listed)), None


def indicator_matrix(lists: np.ndarray, codes: np.ndarray, classes: int) -> np.ndarray:
    """(rows, classes) bool. `codes` number the labels of all the `lists` (rows,), end to end."""
    check_size("The table of examples and labels", len(lists) * classes, "cells")
    present = np.zeros((len(lists), classes), bool)
    present[np.repeat(np.arange(len(lists)), [*map(len, lists)]), codes] = True
    return present


def indicator_columns(frame: pd.DataFrame, candidates: Sequence[str]) -> list[str]:
    """The candidates that hold only yes or no, if there are several and no other may hold labels.

    A rare stray value counts as a slip, which `with_lists` then names.
    """
    marks = {name: _marks(frame[name]) for name in candidates if frame[name].nunique() <= 20}
    found = [
        name for name, each in marks.items() if (each < 0).sum() <= 1 + len(each) // 50 and (each == 1).any()
    ]
    others = any(may_be_label(frame[name]) for name in candidates if name not in found)
    return found if len(found) > 1 and not others else []


def with_lists(table: Table, names: Sequence[str]) -> Table:
    """The table with the column `LISTS`, of JSON lists, in place of these 0/1 columns.

    A blank means no where only the yeses are marked. Otherwise it leaves its row unlabelled.
    """
    check_classes(len(names))
    frame = table.frame
    marks = np.column_stack([_marks(frame[name]) for name in names])
    if (marks < 0).any():
        row, column = np.argwhere(marks < 0)[0]
        raise InputError(
            f"{cell(frame[names[column]], row)}, but {listing(names, 4)} are several columns of labels, so "
            f"each must hold 0 or 1. Correct it, or name one column with {option('label')}."
        )
    unlabelled = np.isnan(marks).any(1) & (marks == 0).any()
    distinct, codes = np.unique(marks == 1, axis=0, return_inverse=True)
    texts = [json.dumps([*compress(names, row)]) for row in distinct]
    lists = np.where(unlabelled, BLANK, np.array(texts, object)[codes.ravel()])
    return replace(
        table, frame=frame.drop(columns=list(names)).assign(**{LISTS: pd.Series(lists, frame.index, object)})
    )


def _marks(column: pd.Series) -> np.ndarray:
    """(rows,): 1 for yes, 0 for no, NaN for a blank, and -1 for anything else."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    keys = [label_key(value).casefold() for value in distinct]
    return np.array([_MARKS.get(key, np.nan if key in BLANKS else -1) for key in keys], np.float32)[codes]
