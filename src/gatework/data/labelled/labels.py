"""Labels as people type them, and the options of a labelled table."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.wording import count, listing, option
from gatework.data.table_types import Table, TableOptions
from gatework.data.values.names import Names, fold

Label = bool | int | float | str
BLANK = ""  # the label of a row that has none
MOST_CLASSES = 1000
FILE, FOLDER = "(file)", "(folder)"  # columns that say where a row of a folder's table comes from
_WHOLE = re.compile(r"[-+]?(?:0|[1-9]\d{0,14})(?:[.,]0{1,2}|\.0+)?")
_EXPONENT = re.compile(r"[-+]?\d\.\d+[eE][-+]0?\d")
_FRACTION = re.compile(r"[-+]?\d{0,15}\.\d+")


@dataclass(frozen=True)
class LabelOptions(TableOptions):
    """Which column of a labelled table is which. Each field is the option of that name.

    Args:
        label: A name, a number from 1, "first" or "last". Examples may have several 0/1 columns.
        text: Several columns are joined.
        series: The columns that say which signal or recording a row belongs to, or "none".
        time: The columns that order the steps, or "none" for row order.
        channels: The columns of measurements.
    """

    label: Names = None
    text: Names = None
    series: Names = None
    time: Names = None
    channels: Names = None


def label_text(label: object) -> str:
    """A label as text: 1, 1.0 and " 1.00e+00" are all "1", but 1.10 is not 1.1."""
    text = BLANK if pd.isna(label) else " ".join(str(label).split())
    plain = unicodedata.normalize("NFKC", text) if text.isdecimal() else text  # full-width digits
    if _WHOLE.fullmatch(plain) or _EXPONENT.fullmatch(plain):
        number = float(plain.replace(",", "."))
        return str(int(number) if number.is_integer() else number)
    return text


def label_key(label: object) -> str:
    """The same for `Spam.` and `spam`. Single letters keep their case, since beats `a` and `A` differ."""
    text = label_text(label)
    return unicodedata.normalize("NFKC", text) if len(text) == 1 else fold(text).removesuffix(".")


def column_labels(table: Table, name: str) -> np.ndarray:
    """A column's labels, (rows,) strings as the file spells them, with `BLANK` for an empty cell."""
    codes, distinct = pd.factorize(table.as_written(name), use_na_sentinel=False)
    if any(re.fullmatch(r"\d+(,\d+){2,}", str(label)) for label in distinct[:MOST_CLASSES]):
        distinct = distinct.map(lambda label: label.replace(",", ", ") if isinstance(label, str) else label)
        # these are lists, so `3,0` is not the number 3
    return np.array([label_text(label) for label in distinct], object)[codes]


def encode_labels(labels: Any) -> tuple[np.ndarray, list[Label], list[Note]]:
    """Number the labels (rows,) from a file, merging the spellings of each.

    Returns:
        The position (rows,) of each label among the sorted classes, those classes, and notes.
    """
    codes, distinct = pd.factorize(pd.Series(labels), use_na_sentinel=False)
    spellings: dict[str, list[str]] = {}
    for index in np.argsort(-np.bincount(codes), kind="stable"):
        spellings.setdefault(label_key(distinct[index]), []).append(label_text(distinct[index]))
    check_classes(len(spellings))
    names = [texts[0] for texts in spellings.values()]
    whole = all(re.fullmatch(r"-?(0|[1-9][0-9]{0,14})", name) for name in names)
    classes: list[Label] = [*sorted(map(int, names))] if whole else [*sorted(names)]
    notes = [
        Note(f"Took {listing(dict.fromkeys(texts))} for one label.")
        for texts in spellings.values()
        if len(set(texts)) > 1
    ]
    return match_labels(distinct, classes)[0][codes], classes, notes[:3]


def match_labels(labels: Any, classes: Sequence[Label]) -> tuple[np.ndarray, list[Label]]:
    """Number the labels (rows,) by a model's `classes`.

    Returns:
        The position (rows,) of each label, and the classes with any new ones after them.
    """
    codes, distinct = pd.factorize(pd.Series(labels), use_na_sentinel=False)
    keys = {label_key(label) for label in distinct}
    check_classes(len(keys))
    known = list(classes)
    exact = {label_text(label): position for position, label in enumerate(known)}
    loose = {label_key(label): position for position, label in enumerate(known)}
    # 0.50 is the class 0.5, unless the model or the data has that number in two spellings.
    ours, theirs = (Counter(float(key) for key in each if _FRACTION.fullmatch(key)) for each in (loose, keys))
    by_value = {float(key): position for key, position in loose.items() if _FRACTION.fullmatch(key)}
    for key in filter(_FRACTION.fullmatch, keys):
        if ours[float(key)] == theirs[float(key)] == 1:
            loose[key] = by_value[float(key)]
    for label in distinct:
        if loose.setdefault(label_key(label), len(known)) == len(known):
            known.append(label_text(label))
    positions = [exact.get(label_text(label), loose[label_key(label)]) for label in distinct]
    return np.array(positions, np.int16)[codes], known


def categorical(codes: Any, names: Any) -> pd.Categorical:
    """A byte or two for each label. A code of -1 is a missing one."""
    return pd.Categorical.from_codes(codes, pd.Index(np.asarray(names, object), dtype="object"))


def check_classes(number: int) -> None:
    """Refuse more different labels than the limit."""
    if number > MOST_CLASSES:
        raise InputError(
            f"There are {count(number, 'different label')}, and the limit is {MOST_CLASSES:,}. "
            f"Merge some, or name another column with {option('label')}."
        )


def has_header(frame: pd.DataFrame) -> bool:
    """Whether a table's file named its columns."""
    return not all(re.fullmatch(r"column \d+", name) or name in (FILE, FOLDER) for name in frame.columns)
