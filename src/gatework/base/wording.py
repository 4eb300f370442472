"""Phrases that notes and error messages share."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, SupportsInt

if TYPE_CHECKING:
    import pandas as pd


def option(name: str, value: str | int = "") -> str:
    """An option as both kinds of user write it: `--time none / time="none"`."""
    flag = "--" + name.replace("_", "-")
    in_python = f'"{value}"' if isinstance(value, str) else value
    return f"{flag} / {name}=" if value == "" else f"{flag} {value} / {name}={in_python}"


def quote(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(values: Iterable[object], most: int = 8) -> str:
    items = list(values)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(quote, items[:most])) + rest


def count(number: SupportsInt, noun: str) -> str:
    return f"{int(number):,} {noun}{'' if number == 1 else 's'}"


def cell(column: "pd.Series", position: int) -> str:
    """The start of a sentence on one cell. A table's index holds the row numbers that its user sees."""
    return f"Row {column.index[position]} of column {quote(column.name)} holds {quote(column.iloc[position])}"


def moment(time: object) -> str:
    return str(time).removesuffix(" 00:00:00")
