"""The columns that say which series a row of a long table belongs to."""

from collections.abc import Collection, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from gatework.base.limits import check_size
from gatework.base.wording import listing
from gatework.data.values.names import fold, words

_KEY_NAMES = {"series", "series id", "series name", "unique id", "item id", "id", "ticker", "symbol"}
_KEY_WORDS = {"id", "series", "store", "shop", "item", "sku", "product", "station", "sensor", "site", "code"}


def is_key_name(name: str) -> bool:
    return " ".join(words(name)) in _KEY_NAMES


def series_names(frame: pd.DataFrame, keys: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """The number of each row's series (rows,), and the names in order of appearance."""
    numbers, names = np.zeros(len(frame), np.int64), [""]
    for position, key in enumerate(keys):
        codes, distinct = pd.factorize(frame[key], use_na_sentinel=False)
        label_of_code, labels = pd.factorize(np.array([_label(name) for name in distinct.tolist()], object))
        numbers, pairs = pd.factorize(numbers * len(labels) + label_of_code[codes])
        check_size("The table", len(pairs), "series")
        joiner = "/" if position else ""
        names = [names[pair // len(labels)] + joiner + labels[pair % len(labels)] for pair in pairs.tolist()]
    return numbers, names


def merge_spellings(
    series: np.ndarray, names: list[str], ticks: np.ndarray, events: bool = False
) -> tuple[np.ndarray, list[str], list[str]]:
    """Make one series of `North` and `north`, unless they share a time and are no `events`; and notes."""
    alike: dict[str, list[int]] = {}
    for number, name in enumerate(names):
        alike.setdefault(fold(name).rstrip("."), []).append(number)
    if len(alike) == len(names):
        return series, names, []
    rows = pd.Series(series).groupby(series).indices
    merged = np.arange(len(names))
    for group in alike.values():
        times = np.concatenate([np.unique(ticks[rows[number]]) for number in group])
        if events or len(np.unique(times)) == len(times):
            merged[group] = max(group, key=lambda number: len(rows[number]))
    respelled = [name for number, name in enumerate(names) if merged[number] != number]
    numbers, kept = pd.factorize(merged)
    note = f"Took {listing(respelled)} for other spellings of a series' name."
    return numbers[series], [names[number] for number in kept], [note] if respelled else []


def is_id_name(name: str) -> bool:
    """Whether a column is named as one that identifies something, and so measures nothing."""
    return bool({"id", "no", "nr", "code", "sku", "invoice", "zip"} & {*words(name)})


def find_series_columns(
    frame: pd.DataFrame, ticks: np.ndarray | None, taken: Collection[str], events: bool = False
) -> list[str]:
    """The fewest columns that tell apart the rows which share a time, if they look like names.

    Among `events`, such as order lines, a column whose values each keep to one time names no series.
    """
    free = [name for name in frame.columns if name not in taken][:100]
    if events and ticks is not None:
        free = [name for name in free if _lasts(frame[name], ticks)]
    by_name = [name for name in free if is_key_name(name) and _may_be_key(frame[name])][:1]
    hinted = [name for name in free if _KEY_WORDS & {*words(name)} or name in by_name]
    if ticks is None:
        return by_name or [name for name in hinted if _is_in_blocks(frame[name])][:1]
    rank = pd.factorize(ticks, sort=True)[0]
    repeats = len(rank) - rank.max() - 1
    if not repeats:
        return by_name
    # A few repeats come from daylight saving or a double entry, and any column might tell those apart.
    # So a column needs more evidence the less its name and its type say for it.
    texts = [name for name in free if frame[name].dtype.kind in "OU" and repeats > 0.02 * len(rank)]
    counts = [name for name in free if repeats > 0.3 * len(rank)]
    candidates = [name for name in dict.fromkeys(hinted + texts + counts) if _may_be_key(frame[name])][:6]
    for keys in (keys for size in (1, 2, 3) for keys in combinations(candidates, size)):
        series, names = series_names(frame, keys)
        left = len(rank) - len(pd.unique(series * len(rank) + rank))
        if left <= 0.05 * repeats and len(names) <= len(rank) / 2:
            spans = pd.Series(rank).groupby(series).agg(["min", "max"])
            density = len(rank) / (spans["max"] - spans["min"] + 1).sum()
            if density >= (0 if {*keys} <= {*hinted} else 0.5 if {*keys} <= {*hinted, *texts} else 0.9):
                return [name for name in free if name in keys]
    return by_name


def _lasts(column: pd.Series, ticks: np.ndarray) -> bool:
    return _may_be_key(column) and pd.Series(ticks).groupby(pd.factorize(column)[0]).nunique().median() > 3


def _label(name: object) -> str:
    if isinstance(name, float) and name.is_integer():  # a blank cell has made floats of whole numbers
        return f"{name:.0f}"
    return "(blank)" if pd.isna(name) else str(name).strip()


def _is_in_blocks(column: pd.Series) -> bool:
    return _may_be_key(column) and bool(np.all(np.diff(pd.factorize(column)[0]) >= 0))


def _may_be_key(column: pd.Series) -> bool:
    if column.dtype.kind == "f" and (column.dropna() % 1).any():
        return False
    return 2 <= column.nunique() <= len(column) / 2
