"""Labels as people type them, and the column that holds them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.wording import count, listing, option
from gatework.data.options import SeriesOptions
from gatework.data.table import Source, Table, read_table
from gatework.data.values.names import Names, find_columns, fold, words

Label = bool | int | float | str
BLANK = ""  # the label of a row that has none
MOST_CLASSES = 1000
# Likeliest first: of `category` and `label`, the second is the label.
_NAMES = "label labels 标签 class classes target sentiment polarity 情感 annotation tag event activity intent"
LABEL_NAMES = (*_NAMES.split(), "category", "类别", "分类")
_WHOLE = re.compile(r"[-+]?(?:0|[1-9]\d{0,14})(?:[.,]0{1,2}|\.0+)?|[-+]?\d\.\d+[eE]\+0?\d")


@dataclass(frozen=True)
class LabelOptions:
    """What a user can say about a labelled table. Each field is the option of that name."""

    label: str | None = None  # a name, a number from 1, "first" or "last"
    text: Names = None  # several columns are joined
    series: Names = None  # the columns that say which signal or recording a row belongs to; or "none"
    time: Names = None  # or "none" for row order
    channels: Names = None
    missing: str | float | Sequence[str | float] | None = None
    decimal: str | None = None
    sheet: str | None = None

    @property
    def missing_codes(self) -> tuple[str, ...]:
        return SeriesOptions(missing=self.missing, decimal=self.decimal).missing_codes  # it checks both


def spelling(label: object) -> str:
    """A label as text: 1, 1.0 and " 1.00e+00" are all "1"."""
    text = BLANK if pd.isna(label) else " ".join(str(label).split())
    if _WHOLE.fullmatch(text) and (number := float(text.replace(",", "."))).is_integer():
        return str(int(number))
    return text


def key(label: object) -> str:
    """The same for `Spam.` and `spam`. Single letters keep their case, since beats `a` and `A` differ."""
    text = spelling(label)
    return text if len(text) == 1 else fold(text).removesuffix(".")


def number_labels(labels: Any) -> tuple[np.ndarray, list[Label], list[str]]:
    """The position (rows,) of each label among the sorted classes, those classes, and notes."""
    codes, distinct = pd.factorize(pd.Series(labels), use_na_sentinel=False)
    spellings: dict[str, list[str]] = {}
    for index in np.argsort(-np.bincount(codes), kind="stable"):
        spellings.setdefault(key(distinct[index]), []).append(spelling(distinct[index]))
    check_classes(len(spellings))
    names = [texts[0] for texts in spellings.values()]
    whole = all(re.fullmatch(r"-?(0|[1-9][0-9]{0,14})", name) for name in names)
    classes: list[Label] = [*sorted(map(int, names))] if whole else [*sorted(names)]
    notes = [
        f"Took {listing(dict.fromkeys(texts))} for one label."
        for texts in spellings.values()
        if len(set(texts)) > 1
    ]
    return match_labels(distinct, classes)[0][codes], classes, notes[:3]


def match_labels(labels: Any, classes: Sequence[Label]) -> tuple[np.ndarray, list[Label]]:
    """The position (rows,) of each label among `classes`, and those classes with any new ones after them."""
    codes, distinct = pd.factorize(pd.Series(labels), use_na_sentinel=False)
    check_classes(len({key(label) for label in distinct}))
    known = list(classes)
    exact = {spelling(label): position for position, label in enumerate(known)}
    loose = {key(label): position for position, label in enumerate(known)}
    for label in distinct:
        if loose.setdefault(key(label), len(known)) == len(known):
            known.append(spelling(label))
    positions = [exact.get(spelling(label), loose[key(label)]) for label in distinct]
    return np.array(positions, np.int16)[codes], known


def categorical(codes: Any, names: Any) -> pd.Categorical:
    """A byte or two for each label. A code of -1 is a missing one."""
    return pd.Categorical.from_codes(codes, pd.Index(np.asarray(names, object), dtype="object"))


def check_classes(number: int) -> None:
    if number > MOST_CLASSES:
        raise InputError(
            f"There are {count(number, 'different label')}, and the limit is {MOST_CLASSES:,}. "
            f"Merge some, or name another column with {option('label')}."
        )


def read_labelled_table(source: Source, sheet: str | None, classes: Sequence[Label] = ()) -> Table:
    """Like `read_table`, which cannot know that a first row of `spam, Win a prize` is no header."""
    table, known = read_table(source, sheet=sheet), {key(label) for label in classes}

    def names_a_label(name: str) -> bool:
        column = table.frame[name]
        if column.dtype.kind != "O" or fold(name) in LABEL_NAMES:
            return False
        distinct = column.iloc[:: len(column) // 5000 + 1].dropna().unique()
        repeated = key(name) in map(key, distinct) and 2 * len(distinct) <= len(column)
        return repeated or (key(name) in known and {*map(key, distinct)} <= known)

    columns = table.frame.columns
    if not isinstance(source, pd.DataFrame) and 1 < len(columns) < 10 and any(map(names_a_label, columns)):
        table = read_table(source, sheet=sheet, header=False)
    frame = table.frame
    if frame.shape[1] > 1:  # empty rows, and the header again where files were joined
        first, last = frame.columns[[0, -1]]
        echoes = frame[first].isin([first]) & frame[last].isin([last])
        frame = frame[~echoes & (frame.notna().any(axis=1) | isinstance(source, pd.DataFrame))]
    return Table(frame, table.notes, table.decimal)


def has_header(frame: pd.DataFrame) -> bool:
    return not all(re.fullmatch(r"column \d+", name) for name in frame.columns)


def named_label(frame: pd.DataFrame, wanted: str | None) -> str | None:
    """The column that the user names, or else one whose name marks it out."""
    columns = list(frame.columns)
    if wanted is not None:
        places = {"first": 0, "last": -1} | {str(i + 1): i for i in range(len(columns))}
        if str(wanted) not in columns and fold(wanted) in places:
            return columns[places[fold(wanted)]]
        return find_columns(str(wanted), columns, f"Check {option('label')}.")[0]
    folded = {fold(name): name for name in reversed(columns)}
    exact = [folded[name] for name in LABEL_NAMES if name in folded]
    partly = [name for name in columns if {*words(name)} & {*LABEL_NAMES[:6]} and may_be_label(frame[name])]
    return exact[0] if exact else partly[0] if len(partly) == 1 else None


def may_be_label(column: pd.Series) -> bool:
    """Whether a column holds a few words or whole numbers, each several times."""
    distinct = column.dropna().unique()
    if len(distinct) > min(MOST_CLASSES, max(len(column) / 2, 2)) or len(distinct) + column.hasnans < 2:
        return False
    return not any(re.fullmatch(r"-?\d*[.,]\d+(e-\d+)?", spelling(label)) for label in distinct)


def guess_label(frame: pd.DataFrame, candidates: Sequence[str]) -> str:
    """The one candidate that can hold labels, or that has far fewer values than the others."""
    able = [name for name in dict.fromkeys(candidates) if may_be_label(frame[name])]
    able.sort(key=lambda name: frame[name].nunique())
    if len(able) == 1 or (able and 5 * frame[able[0]].nunique() <= frame[able[1]].nunique()):
        return able[0]
    cause = f"The labels could be in any of {listing(able)}" if able else "No column looks like labels"
    raise InputError(
        f"{cause}. Name their column with {option('label')}; the columns are {listing(frame.columns, 12)}."
    )


def earlier_column(frame: pd.DataFrame, name: str | None) -> str | None:
    """The column called `name` when a model was trained, if this table has it."""
    return next((column for column in frame.columns if name and words(column) == words(name)), None)
