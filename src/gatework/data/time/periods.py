"""Fiscal years, and the quarters, half-years and weeks that are written as months can be."""

import re
from collections.abc import Sequence

import numpy as np

from gatework.base.errors import InputError
from gatework.base.wording import quote
from gatework.data.time.dates import to_ticks
from gatework.data.time.frequency import DAY
from gatework.data.values.names import fold, words

_NAMES = {
    4: "quarter quarters qtr q yearqtr yq quartal trimestre trimester 季度",
    2: "half halfyear semester semestre halbjahr",
    53: "week weeks wk yearweek kw woche semaine semana 周",
    12: "month months yearmonth monat mois mes 月 月份",
}
_YEAR = r"(?P<year>(?:1[89]|2[01])\d\d)"
_FISCAL = re.compile(
    r"(?P<mark>fy[ '-]?)?(?P<year>(?:1[89]|2[01])?\d\d)(?: ?[-/–] ?(?P<next>(?:\d\d){1,2}))?"
)
_SPELLINGS = [
    re.compile(rf"{_YEAR}\s*[-/._: ]?\s*(?P<number>\d\d?)"),
    re.compile(rf"(?P<number>\d\d?)\s*[-/._ ]\s*{_YEAR}"),
]


def fiscal_years(texts: Sequence[str]) -> np.ndarray | None:
    """1 January of the first year in each of FY2021, FY21 or 2010/11, in ticks; None for other texts."""
    years = []
    for text in map(fold, texts):
        if not (match := _FISCAL.fullmatch(text)) or not (match["mark"] or match["next"]):
            return None
        year = int(match["year"]) + (0 if len(match["year"]) == 4 else 2000 if match["year"] < "60" else 1900)
        if match["next"] and (int(match["next"]) - year) % 100 != 1:
            return None
        years.append(year - 1970)
    return to_ticks(np.array(years, "datetime64[Y]").astype("datetime64[us]")) if len(years) > 1 else None


def period_starts(texts: Sequence[str], name: str) -> np.ndarray | None:
    """The first moment of each of these distinct periods, in ticks; None for months and for anything else.

    The column's name says what the number counts, or else its range does: 1 to 4 are quarters.
    """
    spelling = next((s for s in _SPELLINGS if any(s.fullmatch(fold(text)) for text in texts[:3])), None)
    if spelling is None:
        return None
    matches = [spelling.fullmatch(fold(text)) for text in texts]
    found = [match for match in matches if match]
    if len(found) < 0.9 * len(texts):
        return None
    years, numbers = (
        np.array([int(match[part]) if match else np.nan for match in matches]) for part in ("year", "number")
    )
    said = next((size for size, names in _NAMES.items() if {*names.split()} & {*words(name)}), None)
    size = said if said and np.nanmax(numbers) <= said else None
    if size is None and not found[0][0].isdigit():
        size = _size_by_range(years, numbers)
        if size in (2, 4) and len(found[0]["number"]) > 1:
            span = "quarter" if size == 4 else "half"
            raise InputError(
                f"The column {quote(name)} holds {quote(found[0][0])}, and its numbers only run from 1 to "
                f"{size} in each year, so they may not be months. Name the column {span!r} or 'month'."
            )
    if size in (None, 12) or np.nanmin(numbers) < 1:
        return None
    months = 12 * (years - 1970) + (0 if size == 53 else 12 // size * (numbers - 1))
    ticks = to_ticks(months.astype("datetime64[M]").astype("datetime64[us]"))
    return iso_week(ticks, numbers) if size == 53 else ticks


def iso_week(new_year: np.ndarray, week: np.ndarray) -> np.ndarray:
    """The Monday of each week, in ticks. Week 1 holds 4 January, and 1970 began on a Thursday."""
    return new_year + (3 - (new_year / DAY + 6) % 7 + 7 * (week - 1)) * DAY


def _size_by_range(years: np.ndarray, numbers: np.ndarray) -> int | None:
    """How many periods a year has, if the numbers start again before 12 or go on past it."""
    first, last, most = np.nanmin(years), np.nanmax(years), np.nanmax(numbers)
    if last > first and most in (2, 4) and len(years) >= 0.8 * most * (last - first) + 2:
        return int(most)
    return 53 if 12 < most <= 53 and len(years) > 12 * (last - first) + 1 and last > first else None
