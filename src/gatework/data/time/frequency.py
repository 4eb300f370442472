"""The spacing of a series: its grid, its seasons and its calendar features."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.wording import option, quote
from gatework.data.time.dates import Stamps, to_ticks

SECOND, DAY = 1e6, 86_400e6  # in ticks
YEAR = 365.2425 * DAY
EVERY_DAY, WEEKDAYS = (0, 1, 2, 3, 4, 5, 6), (0, 1, 2, 3, 4)
MONDAY = -3 * DAY  # the last one before 1970

Unit = Literal["step", "second", "day", "month"]
# Each span's unit, its size in that unit, its adjective, and its short forms.
_SPANS: dict[str, tuple[Unit, int, str, str]] = {
    "year": ("month", 12, "yearly", "y a ys ye annual"),
    "quarter": ("month", 3, "quarterly", "q qs qe"),
    "month": ("month", 1, "monthly", "m ms me mo"),
    "week": ("day", 7, "weekly", "w"),
    "day": ("day", 1, "daily", "d"),
    "hour": ("second", 3600, "hourly", "h"),
    "minute": ("second", 60, "every minute", "min t"),
    "second": ("second", 1, "every second", "s sec"),
    "step": ("step", 1, "in steps", ""),
}


@dataclass(frozen=True)
class Frequency:
    """A grid of times, `step` units apart. `str(frequency)` is a plain phrase such as "hourly".

    Seconds run on through a change of daylight saving; days and months follow the wall clock.
    A grid of days skips what is always closed, so trading days and opening hours leave no holes.
    """

    unit: Unit = "step"
    step: float = 1
    days: tuple[int, ...] = EVERY_DAY  # the open days; Monday is 0
    clock: tuple[int, ...] = (0,)  # for days and months, the times of day in seconds
    day_of_month: int = 1  # 31 is the month's end
    timezone: str | None = None

    def __post_init__(self) -> None:
        if (
            not 1e-6 <= self.step <= (1e12 if self.unit == "step" else 1e5)
            or not 1 <= self.day_of_month <= 31
        ):
            raise ValueError("the step or the day of the month is out of range")
        if self.unit in ("day", "month") and self.step % 1:
            raise ValueError("days and months come in whole steps")
        for values, end in ((self.days, 7), (self.clock, 86_400)):
            if not values or list(values) != sorted(set(values)) or values[0] < 0 or values[-1] >= end:
                raise ValueError("days and times of day must be in range and in order")
        if self.timezone is not None:
            try:
                pd.Timestamp(0, tz=self.timezone.replace("dateutil/", "?"))  # that prefix would open a path
            except (KeyError, OSError, ValueError):
                raise ValueError(f"the time zone {quote(self.timezone)} is unknown") from None

    @classmethod
    def parse(cls, text: str) -> "Frequency":
        """From a user's `15min`, `h`, `daily`, `B` (weekdays), `2 weeks` or `M`."""
        match = re.fullmatch(r"([1-9]\d{0,3})? ?([a-z]+)", text.strip().lower())
        if match and match[0] in ("b", "weekday", "weekdays"):
            return cls("day", 1, WEEKDAYS)
        for span, (unit, size, adjective, short) in _SPANS.items():
            if match and match[2] in (span, f"{span}s", adjective, *short.split()):
                step = size * int(match[1] or 1)
                whole_days = unit == "second" and step % 86_400 == 0
                if whole_days or step <= 1e5:
                    return cls("day", step // 86_400) if whole_days else cls(unit, step)
        raise InputError(
            f"{quote(text)} is not a frequency. "
            f"Give {option('frequency')} one like 15min, h, D, B, W, M, Q or Y."
        )

    def __str__(self) -> str:
        if self.unit == "day" and (self.days != EVERY_DAY or len(self.clock) > 1):
            names = ", ".join(("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")[day] for day in self.days)
            days = {EVERY_DAY: "", WEEKDAYS: "on weekdays"}.get(self.days, f"on {names}")
            return f"{len(self.clock)} times a day {days}".strip() if len(self.clock) > 1 else days
        for span, (unit, size, adjective, _) in _SPANS.items():
            if unit == self.unit and (self.step % size == 0 or size == 1):
                return adjective if self.step == size else f"every {self.step / size:g} {span}s"
        raise AssertionError("every unit has a span of size 1")

    @property
    def stride(self) -> float:
        """One step, in the units that `locate` counts."""
        return self.step if self.unit in ("day", "month") else round(self.step * SECOND, 6)

    @property
    def length(self) -> float:
        """The usual distance between neighbouring rows, in ticks."""
        if self.unit == "day" and len(self.clock) > 1:
            return float(np.median(np.diff(self.clock))) * SECOND
        return self.step * {"day": DAY, "month": YEAR / 12}.get(self.unit, SECOND)

    @property
    def periods(self) -> tuple[int, ...]:
        """Seasonal periods in steps, shortest first: (24, 168) if hourly, () without dates."""
        if self.unit == "day":
            week = len(self.clock) * len(self.days) / self.step
            spans = [len(self.clock) / self.step, week, round(week * YEAR / DAY / 7)]
        else:
            lengths = {"step": (), "second": (3600 * (self.step < 300), 86_400, 604_800), "month": (12,)}
            spans = [length / self.step for length in lengths[self.unit]]
        return tuple(sorted({int(span) for span in spans if span >= 2 and span % 1 == 0}))[:2]

    @property
    def calendar_size(self) -> int:
        """The number of calendar features; 0 without dates."""
        return 2 * len(self.cycles)

    def calendar(self, times: pd.Index | np.ndarray) -> np.ndarray:
        """Sines and cosines of the place in the day, week and year: float32 (len(times), calendar_size)."""
        if not self.cycles:
            return np.zeros((len(times), 0), np.float32)
        angles = (2 * np.pi * (to_ticks(times)[:, None] / self.cycles % 1)).astype(np.float32)
        return np.hstack([np.sin(angles), np.cos(angles)])

    def after(self, last: pd.Timestamp | float, count: int) -> pd.Index:
        """The `count` times that follow `last`, which is on the grid."""
        if isinstance(last, pd.Timestamp):
            ahead = np.array([(last.utcoffset() or timedelta()).total_seconds() * SECOND])
            stamps = Stamps(last.asm8.astype("datetime64[us]").astype(np.float64) + ahead, ahead)
        else:
            stamps = Stamps(np.array([last * SECOND], np.float64))
        return self.times(self.locate(stamps) + self.stride * np.arange(1, count + 1))

    def locate(self, stamps: Stamps) -> np.ndarray:
        """Each time's place on an axis where the grid is even: in ticks, open times of day, or months."""
        if self.unit == "month":
            return stamps.wall.astype("datetime64[us]").astype("datetime64[M]").astype(np.float64)
        if self.unit == "day":
            days, ticks = np.divmod(stamps.wall - MONDAY, DAY)
            weeks, weekday = np.divmod(days, 7)
            day = weeks * len(self.days) + np.searchsorted(self.days, weekday, "right") - 1
            slot = np.maximum(np.searchsorted(self.clock, ticks / SECOND, "right") - 1, 0)
            return day * len(self.clock) + slot
        if self.timezone is None:
            return stamps.wall
        if stamps.offset is None:
            return to_ticks(self._on_wall(stamps.wall).tz_convert("UTC"))
        return stamps.wall - stamps.offset

    def times(self, places: np.ndarray) -> pd.Index:
        """The reverse of `locate`."""
        if self.unit == "step":
            numbers = np.round(places) / SECOND
            return pd.Index(numbers if (numbers % 1).any() else numbers.astype(np.int64))
        if self.unit == "second":
            times = pd.DatetimeIndex(np.round(places).astype("datetime64[us]"))
            return times.tz_localize("UTC").tz_convert(self.timezone) if self.timezone else times
        if self.unit == "day":
            day, slot = np.divmod(places.astype(np.int64), len(self.clock))
            weeks, weekday = np.divmod(day, len(self.days))
            days = 7 * weeks + np.take(self.days, weekday)
            return self._on_wall(MONDAY + days * DAY + np.take(self.clock, slot) * SECOND)
        months = places.astype(np.int64).astype("datetime64[M]")
        dates = (
            np.minimum(
                months.astype("datetime64[D]") + self.day_of_month, (months + 1).astype("datetime64[D]")
            )
            - 1
        )
        is_open = [day in self.days for day in EVERY_DAY]
        dates = np.busday_offset(dates, 0, "modifiedfollowing", weekmask=is_open)
        return self._on_wall(dates.astype(np.float64) * DAY + self.clock[0] * SECOND)

    @property
    def cycles(self) -> list[float]:
        return [cycle for cycle in (DAY, 7 * DAY, YEAR) if self.unit != "step" and cycle >= 1.9 * self.length]

    def _on_wall(self, ticks: np.ndarray) -> pd.DatetimeIndex:
        times = pd.DatetimeIndex(ticks.astype("datetime64[us]"))
        if self.timezone is None:
            return times
        return times.tz_localize(
            self.timezone, ambiguous=np.ones(len(times), bool), nonexistent="shift_forward"
        )
