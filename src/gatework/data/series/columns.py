"""Choosing the targets and covariates, and turning them into one array."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.notes import Note
from gatework.base.wording import cell, listing, option, quote
from gatework.data.schema import Column, Role
from gatework.data.values.missing import BLANKS, blank_codes
from gatework.data.values.names import fold, words
from gatework.data.values.numbers import Numbers

MOST_PAST = 64  # columns that are taken as past covariates without being named
_MOST_LEVELS, _MOST_LEVELS_IF_NAMED = 8, 32
_DATE_PARTS = {"year", "quarter", "month", "week", "day", "weekday", "hour", "minute"}
_COUNTER = "a row counter"
_COUNTER_WORDS = {"id", "no", "nr", "index", "row", "unnamed", "序号"}


def default_targets(
    frame: pd.DataFrame, numbers: Mapping[str, Numbers], wanted: Literal["best", "all", "series"]
) -> list[str]:
    """The numeric columns that measure something.

    "best" prefers a column whose name marks it out, and passes over settings. "series" keeps constants too.
    """
    marks = ("target", "y") if "ds" in map(fold, frame.columns) else ("target",)
    marked = [name for name in numbers if fold(name) in marks]
    if marked and wanted == "best":
        return marked[:1]
    flaws = {name: _flaw(frame, name, column.values) for name, column in numbers.items()}
    sound = [name for name, flaw in flaws.items() if not flaw or (wanted == "series" and flaw != _COUNTER)]
    measured = [name for name in sound if wanted != "best" or not _is_setting(name, numbers[name].values)]
    # With nothing better, a ramp or a constant is still something to forecast.
    targets = measured or sound or [name for name, flaw in flaws.items() if flaw != "empty"][-1:]
    if not targets:
        raise InputError(
            f"There is no column of numbers to forecast among {listing(frame.columns, 20)}. "
            f"Check the file, or name the column with {option('target')}."
        )
    return targets


def choose_columns(
    frame: pd.DataFrame,
    numbers: Mapping[str, Numbers],
    named: Mapping[str, Sequence[str]],
    spare: Sequence[str],
) -> tuple[tuple[Column, ...], list[str]]:
    """The `named` columns, with the usable `spare` ones as further past covariates; and notes."""
    past: list[Column] = []
    left_out: dict[str, list[str]] = {}
    if len(spare) > MOST_PAST:
        left_out[f"too many; choose some with {option('past')}"], spare = list(spare), []
    for name in spare:
        if name in numbers:
            complaint = numbers[name].complaint
            flaw = complaint.replace("Row", "row", 1) or _flaw(frame, name, numbers[name].values)
            found = [Column(name, "past")]
        else:
            found = [Column(name, "past", level) for level in _common_levels(frame[name])]
            flaw = "" if found else "constant" if frame[name].nunique() == 1 else "free text"
        if flaw:
            left_out.setdefault(flaw, []).append(name)
        else:
            past += found

    def expand(role: Role) -> list[Column]:
        columns = []
        for name in named[role]:
            if role != "target" and frame[name].isna().all():
                raise InputError(f"The column {quote(name)} has no values. Take it out of {option(role)}.")
            as_number = role == "target" or name in numbers
            levels = [None] if as_number else sorted(_shares(frame[name]).index[:_MOST_LEVELS_IF_NAMED])
            columns += [Column(name, role, level) for level in levels]
        return columns

    reasons = "; ".join(f"{listing(names, 4)} ({flaw})" for flaw, names in left_out.items())
    return (*expand("target"), *expand("past"), *past, *expand("future")), [f"Left out {reasons}."] * bool(
        reasons
    )


def encode(
    frame: pd.DataFrame,
    numbers: Mapping[str, Numbers],
    columns: Sequence[Column],
    codes: dict[str, list[str]],
) -> np.ndarray:
    """The values (rows, columns). A text that is none of its column's levels is 0 in all of them."""
    check_size("The table", len(frame) * len(columns), "cells")
    numeric = {c.name: _checked(frame[c.name], numbers.get(c.name)) for c in columns if c.level is None}
    numeric = blank_codes(numeric, codes, {c.name for c in columns if c.role != "target"})
    texts = {name: _folded(frame[name]) for name in {c.name for c in columns if c.level is not None}}
    values = np.empty((len(frame), len(columns)))
    for i, column in enumerate(columns):
        values[:, i] = numeric[column.name] if column.level is None else texts[column.name] == column.level
    return values


def check_levels(frame: pd.DataFrame, columns: Sequence[Column]) -> list[Note]:
    """For a later file: a text column needs some value that the model knows, or it would all be read as 0."""
    notes = []
    for name in dict.fromkeys(column.name for column in columns if column.level is not None):
        known = [column.level for column in columns if column.name == name]
        shares = _shares(frame[name])
        unknown = shares.drop(known, errors="ignore")
        # A lone level stands against blanks or rare values, and so a file may well lack it.
        if len(unknown) and len(unknown) == len(shares) and (len(known) > 1 or unknown.sum() < 1):
            raise InputError(
                f"No value of the column {quote(name)} is known to the model: it holds "
                f"{listing(unknown.index, 3)}, and training had {listing(known, 4)}. Spell them the same, or "
                f"if the text is garbled, name the file's encoding with {option('encoding')}."
            )
        if unknown.sum() > 0.5 or (len(unknown) and len(unknown) == len(shares)):
            text = f"The model does not know {listing(unknown.index, 3)} in the column {quote(name)}."
            notes.append(Note(f"{text} It was trained on {listing(known, 4)}.", "warning"))
    return notes


def _checked(column: pd.Series, numbers: Numbers | None) -> np.ndarray:
    """The values of a column that has to be numeric."""
    if numbers is None:
        raise InputError(
            f"{cell(column.dropna(), 0)}: the column is not numeric. "
            f"Name a column of numbers with {option('target')}."
        )
    if numbers.complaint:
        raise InputError(
            f"{numbers.complaint}, which is not a number like the others. Correct it, or if it stands for "
            f"a missing value, name it with {option('missing')}."
        )
    return numbers.values


def describe(columns: Sequence[Column]) -> str:
    titles = {"target": "Target", "past": "Past covariate", "future": "Future covariate"}
    names = {role: list(dict.fromkeys(c.name for c in columns if c.role == role)) for role in titles}
    return " ".join(f"{titles[role]}{'s' * (len(n) > 1)}: {listing(n, 6)}." for role, n in names.items() if n)


def _flaw(frame: pd.DataFrame, name: str, values: np.ndarray) -> str:
    """Why a numeric column is of no use, or "" if it is of use."""
    known = values[~np.isnan(values)]
    if not len(known):
        return "empty"
    if known.min() == known.max():
        return "constant"
    is_label = name == frame.columns[0] or _COUNTER_WORDS & {*words(name)}
    counts = is_label and any(np.mean(np.diff(known) == step) > 0.9 for step in (1, -1))
    return _COUNTER if counts else ""


def _is_setting(name: str, values: np.ndarray) -> bool:
    """Whether a column is a flag or a part of the date, which no one wants forecast."""
    return fold(name) in _DATE_PARTS or bool(np.all((values == 0) | (values == 1) | np.isnan(values)))


def _folded(column: pd.Series) -> pd.Categorical:
    codes, distinct = pd.factorize(column)
    same, texts = pd.factorize(np.array([*map(fold, distinct), ""], object))
    return pd.Categorical.from_codes(same[codes], pd.Index(texts))


def _shares(column: pd.Series) -> pd.Series:
    """The share of the rows that each text has, commonest first, whatever the order of the rows."""
    counts = _folded(column).value_counts()
    counts.index = counts.index.astype(str)
    return counts[~counts.index.isin(BLANKS)].sort_index().sort_values(ascending=False, kind="stable") / len(
        column
    )


def _common_levels(column: pd.Series) -> list[str]:
    if column.dtype.kind not in "OU" or column.iloc[:2000].nunique() > min(len(column), 2000) / 2:
        return []
    shares = _shares(column)
    common = shares[(shares >= 0.01) & (shares < 1)][:_MOST_LEVELS]
    return sorted(common.index) if common.sum() >= shares.sum() / 2 else []
