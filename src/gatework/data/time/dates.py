"""Dates and times of day, from text or from numbers."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from gatework.base.wording import moment
from gatework.data.values.names import fold

Order = Literal["day", "month"] | None  # what 01/02/2024 starts with; None where it does not arise

_MONTH_NAMES = "january february march april may june july august september october november december"
MONTHS = {name[:size]: n for n, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
_CLOCK = r"\d{1,2}[:.h]\d\d(?:[:.]\d\d(?:[.,]\d+)?)?(?:\s*[ap]\.?m\.?)?|\d{1,2}\s*[ap]m"
_DURATION = re.compile(r"([01]) days?,? (\d.*)")  # as pandas and Python write one
_CLOCK_AT_END = re.compile(
    rf"[T\s_]({_CLOCK})\s*((?:[a-z]{{3,4}})?[-+]\d\d?(?::?\d\d)?|z|[a-z]{{3,4}})?\s*$", re.I
)
_WEEKDAY = re.compile(r"\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,\s]*")
_FILLER = re.compile(rf"{_WEEKDAY.pattern}|(?<=\d)(?:st|nd|rd|th|m)(?![a-z])|\b(?:of|at)\b")
_MONTH = "|".join(MONTHS)
_LOOKS = re.compile(
    rf"""\d{{4}}\s*(?:[-/年]|\.(?=\s*\d\d?\s*\.))\s*\d\d?(?!\d)  # 2024-01-31
    | (?:1[89]|20)\d\d\.(?:0[1-9]|1[0-2])$                   # 2024.01, but not the number 1202.5
    | \d\d?(?:[-/]|\.\s?)\d\d?(?:[-/]|\.\s?)\d\d          # 31.01.24
    | \d\d?[-/]\d{{4}}$ | \d{{8}}[t\s]\d                    # 01/2024, 20240131T12
    | (?:\d\d?(?:st|nd|rd|th)?[-/.\s]*)?(?:{_MONTH})[-/.,\s]*(?:\d\d|\d\D)  # 31 Jan 2024, Jan-24
    | \d{{4}}[-/\s]*(?:{_MONTH}|[qwm]\d) | q[1-4][-/\s']?\d\d  # 2024 Jan, 2024-W05, Q1 2024
    | [1-4]q[-/\s']?\d\d(?:\d\d)?$ | \d{{4}}[-/\s]*(?:[1-4]q|h[12])$ | h[12][-/\s]\d{{4}}$  # 1Q24, 2024H1
    | fy[\s'-]?\d\d(?:\d\d)?(?:[-/]\d+)?$ | (?:19|20)\d\d[-/–](?:19|20)\d\d$  # FY21, 2010/2011
    | \d{{4}}年第?[1-4一二三四]季
    """,
    re.VERBOSE,
)
_CLEAR_FORMATS = (
    *("%Y-%m-%d", "%d-%b-%Y", "%b-%d-%Y", "%Y-%b-%d", "%Y-%m", "%m-%Y", "%b-%Y", "%Y-%b"),
    *("%d-%b-%y", "%b-%d-%y", "%b-%y", "%G-w-%V-%u"),
)
_COMPACT_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


@dataclass(frozen=True, eq=False)
class Stamps:
    """The time of each row, in millionths: of a second since 1970 if `dated`, or else of a plain number."""

    wall: np.ndarray  # (rows,) float64, as a clock on the wall shows it; NaN where unreadable
    offset: np.ndarray | None = None  # (rows,) ahead of UTC, where the data says
    zone: str | None = None  # a name such as Europe/Paris, where the data has one
    dated: bool = True

    def take(self, rows: np.ndarray) -> "Stamps":
        return Stamps(
            self.wall[rows], None if self.offset is None else self.offset[rows], self.zone, self.dated
        )

    def show(self, tick: float) -> str:
        return moment(pd.Timestamp(int(tick), unit="us")) if self.dated else f"{tick / 1e6:.12g}"


def looks_like_date(text: str) -> bool:
    """A quick look at folded text."""
    return len(text) < 60 and bool(_LOOKS.match(_WEEKDAY.sub("", text)))


def looks_like_clock(text: str) -> bool:
    is_clock = re.fullmatch(_CLOCK, text) and not re.fullmatch(r"\d+\.\d+", text)
    return bool(is_clock or _DURATION.fullmatch(text))


def to_ticks(times: pd.Index | np.ndarray) -> np.ndarray:
    """Microseconds since 1970 on the wall clock. float64 holds them exactly, and has a NaN."""
    index = times if isinstance(times, pd.DatetimeIndex) else pd.DatetimeIndex(times)
    wall = (index.tz_localize(None) if index.tz else index).values.astype("datetime64[us]")
    return np.where(np.isnat(wall), np.nan, wall.view(np.int64))


def stamps_of(times: pd.DatetimeIndex) -> Stamps:
    wall = to_ticks(times)
    if times.tz is None:
        return Stamps(wall)
    name = getattr(times.tz, "key", None) or getattr(times.tz, "zone", None)  # zoneinfo or pytz
    return Stamps(wall, wall - to_ticks(times.tz_convert("UTC")), name)


def read_dates(texts: Sequence[str]) -> dict[Order, Stamps]:
    """Each way to read these texts: one, or two if they could start with the day or the month."""
    if re.fullmatch(r"\d{4}-\d\d-\d\d(?:[T ][\d:.]+Z?)?|\d{8}T.*", texts[0]):
        with suppress(ValueError):  # the common case, and many times faster
            return {None: stamps_of(pd.to_datetime(np.asarray(texts, object), format="ISO8601", cache=False))}
    parts = np.array([_split(text) for text in texts], object)
    clock, offset = _per_distinct(parts[:, 1], read_clock), _per_distinct(parts[:, 2], _read_offset)
    day_of_text, days = pd.factorize(parts[:, 0])
    offsets = None if np.isnan(offset).all() else pd.Series(offset).ffill().bfill().to_numpy()
    return {order: Stamps(ticks[day_of_text] + clock, offsets) for order, ticks in _read_days(days).items()}


def read_clock(text: str) -> float:
    """Microseconds since midnight, from 18:30, 18.30.00, 6:30 pm, 24:00 or 0 days 18:30:00."""
    text = fold(text)
    if duration := _DURATION.fullmatch(text):
        return int(duration[1]) * 86_400e6 + read_clock(duration[2])
    if not re.fullmatch(_CLOCK, text):
        return np.nan
    hour, minute, second, fraction = [*re.findall(r"\d+", text), "0", "0", "0"][:4]
    hours = int(hour) % 12 + 12 * ("p" in text) if "m" in text else int(hour)
    if hours > 24 or int(minute) > 59 or int(second) > 60:
        return np.nan
    return round(1e6 * (3600 * hours + 60 * int(minute) + float(f"{second}.{fraction}")))


def dates_from_numbers(numbers: np.ndarray, *, years: bool, serials: bool) -> np.ndarray | None:
    """Ticks from 20240131 or Unix time, and if allowed from 2024 or a spreadsheet's day count."""
    low, high = np.nanmin(numbers), np.nanmax(numbers)
    whole = not np.nansum(numbers % 1)
    digits = len(f"{low:.0f}")
    layout = "%Y" if years and digits == 4 else _COMPACT_FORMATS.get(digits)
    if layout and whole and 1500 <= low // 10 ** (digits - 4) <= high // 10 ** (digits - 4) <= 2200:
        ticks = _parse(np.array([f"{number:.0f}" for number in numbers], object), [layout])
        if np.mean(np.isnan(ticks) & ~np.isnan(numbers)) < 0.05:
            return ticks
    for per_second in (1, 1e3, 1e6, 1e9):
        if low >= 1e8 * per_second and high < 5e9 * per_second:
            return np.round(numbers * (1e6 / per_second))
    if serials and low > 10_000 and high < 80_000:
        return np.round((numbers - 25_569) * 86_400) * 1e6  # 25,569 is 1 January 1970
    return None


def _split(text: str) -> tuple[str, str, str]:
    match = _CLOCK_AT_END.search(text, len(text) - 100)  # over all of a long cell, the search is quadratic
    return (text[: match.start()], match[1], match[2] or "") if match else (text, "0:00", "")


def _per_distinct(texts: np.ndarray, read: Callable[[str], float]) -> np.ndarray:
    codes, distinct = pd.factorize(texts)
    return np.array([read(text) for text in distinct], np.float64)[codes]


def _read_offset(text: str) -> float:
    """Abbreviations such as CST name several zones, so those times stay as the wall clock shows them."""
    if match := re.search(r"([-+])(\d\d?):?(\d\d)?$", text):
        minutes = 60 * int(match[2]) + int(match[3] or 0)
        return float(f"{match[1]}{minutes}") * 60e6 if minutes < 1440 else np.nan
    return 0 if text.upper() in ("Z", "UTC", "GMT") else np.nan


def _read_days(texts: np.ndarray) -> dict[Order, np.ndarray]:
    plain = np.array([_plain(text) for text in texts], object)
    clear = _parse(plain, _CLEAR_FORMATS)
    layouts: dict[Order, tuple[str, ...]] = {
        "day": ("%d-%m-%Y", "%d-%m-%y"),
        "month": ("%m-%d-%Y", "%m-%d-%y"),
    }
    readings = {order: _parse(plain, formats, clear) for order, formats in layouts.items()}
    if np.array_equal(readings["day"], readings["month"], equal_nan=True):
        readings = {None: readings["day"]}
    # 24-01-31 may start with the year. A wrong reading takes days for years, and so spans far longer.
    year_first = _parse(plain, ["%y-%m-%d"], clear)

    def badness(ticks: np.ndarray) -> tuple[int, float]:
        read = ticks[~np.isnan(ticks)]
        return -len(read), np.ptp(read) if len(read) else 0

    return {None: year_first} if badness(year_first) < min(map(badness, readings.values())) else readings


def _plain(text: str) -> str:
    """`Mon, 1st March 2024` gives `1-mar-2024`; quarters, half-years and weeks give their first day."""
    text = re.sub(
        r"第?([1-4一二三四])季度?", lambda found: f"q{'1一2二3三4四'.index(found[1]) // 2 + 1}", fold(text)
    )
    parts = re.findall(r"[a-z]+|\d+", _FILLER.sub(" ", re.sub(r"(?<!\d)([1-4])q", r"q\1 ", text)))
    plain = "-".join(part[:3] if part in MONTHS else part for part in parts)
    if part := re.fullmatch(r"(?:(\d{4})-)?(q-[1-4]|h-[12])(?:-(\d{4}|\d\d))?", plain):
        month = (int(part[2][-1]) - 1) * (3 if "q" in part[2] else 6)
        return f"{_MONTH_NAMES.split()[month][:3]}-{part[1] or part[3]}"
    if re.fullmatch(r"\d{8}", plain):
        return f"{plain[:4]}-{plain[4:6]}-{plain[6:]}"
    return f"{plain}-1" if re.fullmatch(r"\d{4}-w-\d\d?", plain) else plain


def _parse(texts: np.ndarray, formats: Sequence[str], known: np.ndarray | None = None) -> np.ndarray:
    """Ticks by the first format that fits each text, for those that are not yet `known`."""
    ticks = np.full(len(texts), np.nan) if known is None else known.copy()
    for layout in formats:
        todo = np.isnan(ticks)
        if not todo.any():
            break
        dates = pd.to_datetime(texts[todo], format=layout, errors="coerce")
        if "%y" in layout:  # a year of two digits is at most 15 years ahead
            dates = dates.where(
                ~(dates.year > pd.Timestamp.now().year + 15), dates - pd.DateOffset(years=100)
            )
        ticks[todo] = to_ticks(dates)
    return ticks
