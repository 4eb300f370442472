"""Month names without a year, as in a sheet whose rows or columns run from Jan to Dec."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from gatework.data.time.dates import MONTHS, to_ticks
from gatework.data.values.names import fold

FIRST_YEAR = 1900  # as in strptime; nobody will take it for the data's own
NO_YEAR = f"The months have no year, so the first is placed in {FIRST_YEAR}."


def month_numbers(names: Iterable[object]) -> np.ndarray | None:
    """From 0 for January to 11; None unless every name is a month's."""
    numbers = []
    for name in names:
        if (number := MONTHS.get(fold(name).rstrip("."))) is None:
            return None
        numbers.append(number - 1)
    return np.array(numbers)


def count_months(numbers: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Months since January of each series' first year, for `month_numbers` in either order of time."""
    moves = pd.Series(numbers).groupby(series).diff().fillna(0) % 12
    backwards = (moves == 11).sum() > (moves == 1).sum()
    passed = (-(-moves % 12) if backwards else moves).groupby(series).cumsum()
    months = pd.Series(numbers).groupby(series).transform("first") + passed
    return (months - months.groupby(series).transform("min") // 12 * 12).to_numpy(np.int64)


def month_starts(numbers: np.ndarray, series: np.ndarray) -> np.ndarray | None:
    """Each row's time in ticks; None unless the rows of each series follow the calendar, one for a month."""
    months = count_months(numbers, series)
    moves = pd.Series(months).groupby(series).diff().dropna().abs()
    if len(moves) < 2 or (moves == 0).any() or (moves == 1).mean() < 0.7:
        return None
    return to_ticks((np.datetime64(f"{FIRST_YEAR}-01") + months).astype("datetime64[us]"))
