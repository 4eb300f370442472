"""Finding the columns that tell the time, and reading them as one."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.wording import cell, count, option, quote
from gatework.data.time import dates
from gatework.data.time.dates import Order, Stamps
from gatework.data.time.frequency import DAY, SECOND
from gatework.data.time.periods import fiscal_years, iso_week, period_starts
from gatework.data.time.spacing import regularity
from gatework.data.values.missing import BLANKS
from gatework.data.values.names import fold, words
from gatework.data.values.numbers import read_numbers

_PARTS = {
    "year": "year yr yyyy jahr année año ano 年 年份",
    "quarter": "quarter qtr 季度",
    "month": "month mo mm monat mois mes 月 月份",
    "week": "week wk 周",
    "day": "day dy dd tag jour día dia 日",
    "hour": "hour hr hh stunde heure hora 时 小时",
    "minute": "minute min minuto 分 分钟",
    "second": "second sec 秒",
}
_PART_NAMED = {name: part for part, names in _PARTS.items() for name in names.split()}
_WITHIN_YEAR = (("month", "day"), ("month",), ("week",), ("quarter",), ("day",), ())
_CLOCK_PARTS = {"hour": 3600 * SECOND, "minute": 60 * SECOND, "second": SECOND}
_DATE_WORDS = {"date", "datetime", "timestamp", "ds", "ymd", "yyyymmdd", "datum", "fecha", "日期"}
_TIME_WORDS = _DATE_WORDS | {"time", "t", "ts", "step", "timestep", "period", "epoch", "zeit", "时间"}
_WORD_AND_YEAR = re.compile(r"(\d\d?\.? )?[^\W\d]{3,10}\.?( de)?[ -](19|20)\d\d")
_REMEDY = f"name the time column with {option('time')}, or use row order with {option('time', 'none')}"


@dataclass(frozen=True, eq=False)
class Times:
    stamps: Stamps  # NaN for the rows to leave out
    order: Order = None
    notes: tuple[str, ...] = ()


def find_time_columns(frame: pd.DataFrame, taken: Collection[str] = ()) -> list[str]:
    """A date column with any time of day beside it; or year, month and so on; or a numbered step."""
    free = {str(name): dtype for name, dtype in frame.dtypes.items() if name not in taken}
    texts = [name for name, dtype in free.items() if dtype.kind in "OUMm"][:100]
    parts = {part: name for name in reversed(free) if (part := _PART_NAMED.get(fold(name)))}
    named = [name for name in free if _TIME_WORDS & {*words(name)} or name in parts.values()]

    dated = [name for name in texts if _mostly(frame[name], dates.looks_like_date)]
    dated = dated or [name for name in named if name != parts.get("year") and _holds_dates(frame[name])]
    if len(dated) > 1:
        merits = {name: (_varies(frame[name]), name in named) for name in dated}
        dated = [max(merits, key=merits.__getitem__)]
    if not dated and "year" in parts and _holds_dates(frame[parts["year"]]):
        within = next(group for group in _WITHIN_YEAR if {*group} <= {*parts})
        dated = [parts[part] for part in ("year", *within)]
        if "day" not in within:
            return dated
    if not dated:
        first = [name for name in frame.columns[:1] if name in free and frame.shape[1] > 1]
        counting = [name for name in first if _counts_dates(frame[name])]
        return _find_step_column(frame, named, parts.values()) or counting
    clocks = [name for name in texts if name not in dated and _mostly(frame[name], dates.looks_like_clock)]
    hours = [parts[part] for part in _CLOCK_PARTS if part in parts and "hour" in parts]
    beside = sorted(clocks, key=lambda name: name not in named)[:1] or hours
    # A time of day that is not needed to tell rows apart is a measurement, such as the time of sunrise.
    needed = beside and frame[dated].dropna().duplicated().any() and not _has_time_of_day(frame[dated[0]])
    return dated + beside if needed and _tells_apart(frame, dated, beside) else dated


def doubtful_time_column(frame: pd.DataFrame, taken: Collection[str]) -> list[str]:
    """A column that is named as a date and written with digits, or holds a word and a year, as in another
    language's months. Row order might run against it, so `read_times` must read or refuse it."""
    for name in frame.columns[:100]:
        if name in taken or frame[name].dtype.kind not in "OU":
            continue
        is_named = {*_DATE_WORDS, *_PARTS["month"].split()} & {*words(name)}
        written = re.compile(r"\d").search if is_named else _WORD_AND_YEAR.fullmatch
        looks_so = _mostly(frame[name], written) and (is_named or frame[name].dropna().is_unique)
        if looks_so and _numbers(frame[name]) is None:
            return [name]
    _check_month_names(frame, taken)
    return []


def _check_month_names(frame: pd.DataFrame, taken: Collection[str]) -> None:
    """Refuse a column of month names with a slip in it, which would otherwise pass for any other words."""

    def is_month(text: str) -> bool:
        return text.rstrip(".") in dates.MONTHS

    for name in frame.columns[:100]:
        if name not in taken and frame[name].dtype.kind in "OU" and _mostly(frame[name], is_month):
            column = frame[name].dropna()
            for position, text in enumerate(map(fold, column)):
                if not (is_month(text) or text in BLANKS):
                    raise InputError(
                        f"{cell(column, position)}, which is not a month. Correct it, {_REMEDY}."
                    )


def read_times(
    frame: pd.DataFrame, columns: Sequence[str], dayfirst: bool | None, usual: Order = None
) -> Times:
    """The time of each row. `usual` settles day against month only where the spacing does not."""
    parts = {_PART_NAMED.get(fold(name), name): frame[name] for name in columns}
    if "year" in parts and len(parts) > 1:
        readings: dict[Order, Stamps] = {None: Stamps(_assemble(parts))}
        clocks = {
            part: column for part, column in parts.items() if part in _CLOCK_PARTS or part not in _PARTS
        }
    else:
        clock_first = len(columns) > 1 and _mostly(frame[columns[0]], dates.looks_like_clock)
        first = columns[-1] if clock_first else columns[0]
        readings = _read_column(frame[first])
        clocks = {part: column for part, column in parts.items() if column.name != first}
    clock = sum(_read_time_of_day(column, part) for part, column in clocks.items())
    readings = {order: replace(stamps, wall=stamps.wall + clock) for order, stamps in readings.items()}
    order = _choose_order(readings, frame[columns[0]], dayfirst, usual)
    return Times(readings[order], order, _check_unread(frame, columns, np.isnan(readings[order].wall)))


def _mostly(column: pd.Series, test: Callable[[str], object]) -> bool:
    sample = pd.concat([column.iloc[:25], column.iloc[25 :: len(column) // 50 + 1]]).dropna()
    texts = [text for text in map(fold, sample) if text not in BLANKS]
    return bool(texts) and sum(bool(test(text)) for text in texts) >= 0.7 * len(texts)


def _has_time_of_day(column: pd.Series) -> bool:
    wall = next(iter(_read_column(column.iloc[:500]).values())).wall
    return bool(np.nansum(wall % DAY))


def _tells_apart(frame: pd.DataFrame, dated: list[str], beside: list[str]) -> bool:
    return frame[dated + beside].duplicated().sum() < frame[dated].duplicated().sum()


def _varies(column: pd.Series) -> bool:
    return column.count() > len(column) / 2 and column.nunique() > 1


def _numbers(column: pd.Series) -> np.ndarray | None:
    column = column.dt.total_seconds() if column.dtype.kind == "m" else column
    found = read_numbers({"": column}, usual=".")[0].get("")
    return None if found is None or np.isnan(found.values).all() else found.values


def _from_numbers(numbers: np.ndarray, name: object) -> np.ndarray | None:
    """Under `t`, 2024 is a step and not a year. 45,000 is a date only under a name that says so."""
    said = {*words(str(name))}
    is_date = bool(_DATE_WORDS & said)
    serials = is_date or _PART_NAMED.get(fold(name)) in ("month", "week", "day")
    return dates.dates_from_numbers(numbers, years=is_date or not _TIME_WORDS & said, serials=serials)


def _holds_dates(column: pd.Series) -> bool:
    if _period_starts(column.dropna().drop_duplicates()) is not None:
        return True
    numbers = _numbers(column.iloc[:: len(column) // 500 + 1])
    return numbers is not None and _from_numbers(numbers, column.name) is not None


def _period_starts(distinct: pd.Series) -> np.ndarray | None:
    """As a float, the week 2024.10 would have become 2024.1, so only quarters may be floats."""
    if distinct.dtype.kind in "OU" and (ticks := fiscal_years(distinct.iloc[:500].tolist())) is not None:
        return ticks
    if (
        not re.fullmatch(r"\d[-/._: \d]{4,8}", "".join(map(fold, distinct.iloc[:1])))
        or len(distinct) > 20_000
    ):
        return None
    if distinct.dtype.kind == "f":
        tenths = np.round(np.modf(distinct.to_numpy())[0] * 10, 6)
        if not np.isin(tenths, range(5)).all():
            return None
        return period_starts([f"{number:.12g}" for number in distinct], str(distinct.name))
    return period_starts([*map(str, distinct)], str(distinct.name))


def _counts_dates(column: pd.Series) -> bool:
    """Whether a column that has no telling name holds evenly spaced years, Unix times or 20240131s."""
    numbers = _numbers(column.iloc[:500])
    ticks = None if numbers is None else _from_numbers(numbers, column.name)
    if ticks is None or len(ticks) < 6:
        return False
    gaps = np.diff(ticks)
    in_order = (gaps > 0).all() or (gaps < 0).all()
    return bool(in_order and len(set(gaps)) <= max(4, len(gaps) / 10) and regularity(Stamps(ticks)) > 0.9)


def _find_step_column(frame: pd.DataFrame, named: list[str], cyclic: Collection[str]) -> list[str]:
    """Without dates, a column such as `t` counts if it is evenly spaced, and so is not a measurement."""
    for name in named if frame.shape[1] > 1 else ():
        numbers = _numbers(frame[name])
        if numbers is None:
            if _mostly(frame[name], re.compile(r"\d\D+\d").search) and not _mostly(
                frame[name], dates.looks_like_clock
            ):
                raise InputError(
                    f"{cell(frame[name].dropna(), 0)}, which is not a known way to write a date. "
                    f"Write dates like 2024-01-31, {_REMEDY}."
                )
            continue
        known = pd.Series(numbers).dropna()
        ordered = known.is_monotonic_increasing or known.is_monotonic_decreasing
        repeats_evenly = name not in cyclic and (known.diff() == known.diff().median()).mean() > 0.7
        is_axis = known.nunique() > 1 and (ordered or known.is_unique or repeats_evenly)
        least = 0.5 if ordered else 0.9
        if is_axis and regularity(_as_steps(numbers)) > least:
            return [name]
    return []


def _as_steps(numbers: np.ndarray) -> Stamps:
    """Past 9e9, ticks are no longer exact."""
    return Stamps(np.round(np.where(np.abs(numbers) < 9e9, numbers, np.nan) * SECOND), dated=False)


def _read_column(column: pd.Series) -> dict[Order, Stamps]:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "M":
        return {None: dates.stamps_of(pd.DatetimeIndex(column))}
    codes, distinct = pd.factorize(column)
    if not len(distinct):
        return {None: Stamps(np.full(len(column), np.nan))}
    readings: dict[Order, Stamps]
    if (ticks := _period_starts(pd.Series(distinct, name=column.name))) is not None:
        readings = {None: Stamps(ticks)}
    elif (numbers := _numbers(pd.Series(distinct))) is None:
        readings = dates.read_dates(list(map(str, distinct.to_numpy(object))))
    elif (ticks := _from_numbers(numbers, column.name)) is None:
        readings = {None: _as_steps(numbers)}
    else:
        readings = {None: Stamps(ticks)}
    readings = {order: stamps.take(codes) for order, stamps in readings.items()}
    for stamps in readings.values():
        stamps.wall[codes < 0] = np.nan
    return readings


def _read_time_of_day(column: pd.Series, part: str) -> np.ndarray:
    codes, distinct = pd.factorize(column)
    numbers = None if column.dtype.kind == "m" else _numbers(pd.Series(distinct))
    if numbers is None:
        ticks = np.array([dates.read_clock(str(text)) for text in distinct], float)
    elif part in ("minute", "second") or np.nanmax(numbers) <= 24:
        ticks = numbers * _CLOCK_PARTS.get(part, DAY if np.nanmax(numbers) < 1 else _CLOCK_PARTS["hour"])
    else:  # 1830
        ticks = numbers // 100 * _CLOCK_PARTS["hour"] + numbers % 100 * _CLOCK_PARTS["minute"]
    return np.append(np.round(ticks), np.nan)[codes]


def _assemble(parts: dict[str, pd.Series]) -> np.ndarray:
    """Ticks from a year and a month and day, a quarter, an ISO week, or a day of the year."""

    def numbers(part: str, most: int) -> np.ndarray:
        if part not in parts:
            return np.ones(len(parts["year"]))
        codes, distinct = pd.factorize(parts[part])
        texts = [dates.MONTHS.get(text, text.lstrip("qw")) for text in map(fold, distinct)]
        found = pd.to_numeric(pd.Series(texts, dtype=object), errors="coerce").to_numpy(float)
        return np.append(np.where((found >= 1) & (found <= most), found, np.nan), np.nan)[codes]

    year, month = (
        numbers("year", 9999),
        numbers("month", 12) if "month" in parts else 3 * numbers("quarter", 4) - 2,
    )
    months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
    first, following = (dates.to_ticks(start.astype("datetime64[us]")) for start in (months, months + 1))
    if "week" in parts and "month" not in parts:
        return iso_week(first, numbers("week", 53))
    ticks = first + (numbers("day", 366) - 1) * DAY
    return np.where(ticks < following, ticks, np.nan) if "month" in parts else ticks


def _choose_order(
    readings: dict[Order, Stamps], column: pd.Series, dayfirst: bool | None, usual: Order
) -> Order:
    if None in readings:
        return None
    if dayfirst is not None:
        return "day" if dayfirst else "month"
    unread = {order: np.isnan(stamps.wall).sum() for order, stamps in readings.items()}
    if unread["day"] != unread["month"] or unread["day"] == len(column):
        return min(unread, key=unread.__getitem__)
    scores = {order: regularity(stamps) for order, stamps in readings.items()}
    worse, better = sorted(scores, key=scores.__getitem__)
    if scores[better] >= 0.8 and scores[worse] < 0.7 * scores[better]:
        return better
    if usual:
        return usual
    differs = np.abs(readings["day"].wall - readings["month"].wall) > 0
    raise InputError(
        f"{cell(column, int(differs.argmax()))}, which could start with the day or with the month. "
        "Say which with --dayfirst or --monthfirst / dayfirst=True or False."
    )


def _check_unread(frame: pd.DataFrame, columns: Sequence[str], unread: np.ndarray) -> tuple[str, ...]:
    """Rows without a time may be empty, footnotes or a rare blank. Anything else is a mistake to correct."""
    if not unread.any():
        return ()
    rows = np.flatnonzero(unread & frame.notna().any(axis=1).to_numpy())
    last_read = np.flatnonzero(~unread)[-1] if not unread.all() else len(frame)
    for row in rows[:1000]:
        texts = [fold(text) for text in frame[list(columns)].iloc[row].dropna()]
        footnote = row > last_read and not any(re.match(r"\d", text) for text in texts)
        harmless = footnote or all(text in BLANKS for text in texts) or texts == [*map(fold, columns)]
        if not harmless or len(rows) > 5 + len(frame) / 20 or unread.all():
            found = quote(" ".join(map(str, frame[list(columns)].iloc[row].dropna())))
            raise InputError(
                f"Row {frame.index[row]} of column {quote(' '.join(columns))} holds {found}, which is not a "
                f"date or time. Correct it, {_REMEDY}."
            )
    if not len(rows):
        return ()
    return (f"Left out {count(len(rows), 'row')} without a time, starting at row {frame.index[rows[0]]}.",)
