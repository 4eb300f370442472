"""Recurring days, such as 11 November or the last working day of each month, and the steps that hold them.

A day is its number since 1 January 1970.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from gatework.data.time.frequency import Frequency

Rule = Literal["day of month", "next working day", "previous working day", "weekday of month", "date",
               "weekday after date", "month", "holiday", "dates", "rota"]  # fmt: skip
_LAST_DAY = 32  # the key of a month's last day; 33 is the day before it
_PAIR = 2**20  # a key that holds two numbers is the first times this, plus the second
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


@dataclass(frozen=True)
class Event:
    """The days to which a rule gives `key`. A holiday lists its days, so a model needs no calendar."""

    rule: Rule
    key: int = 0
    name: str = ""
    days: tuple[int, ...] = ()

    @classmethod
    def of_dates(cls, first: int, last: int) -> "Event":
        """The days from one date to another in each year. Both are keys of the rule "date"."""
        return cls("dates", first * _PAIR + last)

    @property
    def keeps_to_dates(self) -> bool:
        """Whether it comes once a year, in the same week."""
        return (
            np.ptp(_date(np.array(self.days))) < 7
            if self.days
            else self.rule in ("date", "weekday after date")
        )

    def __str__(self) -> str:
        if self.rule == "dates":
            return " to ".join(map(_date_name, divmod(self.key, _PAIR)))
        if self.rule == "rota":
            return f"one day in {self.key // _PAIR}"
        if self.rule == "holiday":
            side = "after" if self.key > 0 else "before"
            return f"day {abs(self.key)} {side} {self.name}" if self.key else self.name
        if self.rule == "month":
            return _date_name(32 * self.key + 1).split()[1]
        if self.rule == "date":
            return _date_name(self.key)
        if self.rule == "weekday after date":
            return f"the first {_WEEKDAYS[self.key % 7]} from {_date_name(self.key // 7)}"
        if self.rule == "weekday of month":
            which = ("first", "second", "third", "fourth", "fifth", "last")[self.key // 7]
            return f"the {which} {_WEEKDAYS[self.key % 7]} of each month"
        day = {_LAST_DAY: "the last day", _LAST_DAY + 1: "the last day but one"}.get(
            self.key, f"day {self.key}"
        )
        return f"{day} of each month" + ("" if self.rule == "day of month" else f" or the {self.rule}")

    def falls_on(self, days: np.ndarray) -> np.ndarray:
        """A bool for each day."""
        if self.rule == "holiday":
            return np.isin(days - self.key, self.days)
        if self.rule == "dates":
            first, last = divmod(self.key, _PAIR)
            return (_date(days) - first) % _PAIR <= (last - first) % _PAIR
        if self.rule == "rota":
            return rota_keys(days, max(self.key // _PAIR, 1)) == self.key
        return (KEYS[self.rule](days) == self.key).any(-1)


def rota_keys(days: np.ndarray, spacing: int) -> np.ndarray:
    """Each day's key under the rule "rota", for an event that comes every `spacing` days."""
    return spacing * _PAIR + days % spacing


def exposure(events: Sequence[Event], days: np.ndarray, frequency: Frequency) -> np.ndarray:
    """How many days of each event lie in the steps that begin on these days: (days, events) float32."""
    spans, inside = days_of_steps(days, frequency)
    distinct, index = np.unique(spans, return_inverse=True)
    counts = np.empty((len(days), len(events)), np.float32)
    for column, event in enumerate(events):
        counts[:, column] = (event.falls_on(distinct)[index] & inside).sum(1)
    return counts


def days_of_steps(days: np.ndarray, frequency: Frequency) -> tuple[np.ndarray, np.ndarray]:
    """The days in the step at each of these days, (steps, most days); and which entries count."""
    if frequency.unit == "month":
        months = days.astype("datetime64[D]").astype("datetime64[M]")
        first, stop = (
            each.astype("datetime64[D]").astype(np.int64)[:, None] for each in (months, months + 1)
        )
        return first + np.arange(31), first + np.arange(31) < stop
    spans = days[:, None] + np.arange(int(frequency.step) if frequency.unit == "day" else 1)
    return spans, np.ones(spans.shape, bool)


def _civil(days: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The month from 1, the day of the month from 1, and the days left in the month."""
    dates = days.astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    day, left = (dates - months).astype(np.int64) + 1, (months + 1 - dates).astype(np.int64) - 1
    return months.astype(np.int64) % 12 + 1, day, left


def weekday(days: np.ndarray) -> np.ndarray:
    """Monday is 0."""
    return (days + 3) % 7


def _day_of_month(days: np.ndarray) -> np.ndarray:
    _, day, left = _civil(days)
    return np.stack([day, np.where(left < 2, _LAST_DAY + left, -1)], -1)


def _moved_off_weekends(days: np.ndarray, receiver: int, direction: int) -> np.ndarray:
    """Days of the month, where the `receiver` weekday takes over those of the weekend beside it."""
    own = np.where(weekday(days)[..., None] < 5, _day_of_month(days), -1)
    receives = weekday(days)[..., None] == receiver
    taken = [np.where(receives, _day_of_month(days + direction * n), -1) for n in (1, 2)]
    return np.concatenate([own, *taken], -1)


def _weekday_of_month(days: np.ndarray) -> np.ndarray:
    _, day, left = _civil(days)
    return np.stack([(day - 1) // 7 * 7 + weekday(days), np.where(left < 7, 35 + weekday(days), -1)], -1)


def _date(days: np.ndarray) -> np.ndarray:
    month, day, _ = _civil(days)
    return 32 * month + day


def _month(days: np.ndarray) -> np.ndarray:
    month, day, _ = _civil(days)
    return np.where(day == 1, month, -1)[..., None]


def _date_name(key: int) -> str:
    return f"{key % 32} {pd.Timestamp(2000, key // 32, 1).month_name()}"


# For days of any shape, the keys that each has under a rule, on a further axis; -1 is none.
KEYS: dict[Rule, Callable[[np.ndarray], np.ndarray]] = {
    "day of month": _day_of_month,
    "next working day": lambda days: _moved_off_weekends(days, 0, -1),
    "previous working day": lambda days: _moved_off_weekends(days, 4, 1),
    "weekday of month": _weekday_of_month,
    "date": lambda days: _date(days)[..., None],
    "weekday after date": lambda days: 7 * _date(days[..., None] - np.arange(7)) + weekday(days)[..., None],
    "month": _month,
}
