"""Finds the long part of each year in which a seasonal business sells little or nothing.

Its edges are abrupt, so the members, which learn a year from smooth curves, would never reopen it.
"""

import numpy as np

from gatework.tasks.forecast.adjustments.events import KEYS, Event
from gatework.tasks.forecast.adjustments.stretches import LONGEST

EDGE_DAYS, LEAST_BUSY = 14, 21  # on each side of an edge; and in the rest of the year
QUIET = 0.35  # the most that the quiet side of an edge has, as a share of the busy side
IDLE = 0.08  # the same, where the busy part is short enough to be a stretch on top of the usual level


def find_off_season(days: np.ndarray, values: np.ndarray) -> Event | None:
    """From each day, in order, and its value, which is not negative."""
    dates, date, years = np.unique(KEYS["date"](days)[:, 0], return_inverse=True, return_counts=True)
    size = len(dates)
    if size <= LONGEST + LEAST_BUSY:
        return None
    # Least squares for two levels around the year: (lengths, first dates).
    profile = np.bincount(date, values) / years
    sums = np.pad(np.tile(profile - profile.mean(), 2).cumsum(), (1, 0))
    lengths, firsts = np.arange(1, size)[:, None], np.arange(size)
    gains = (sums[firsts] - sums[firsts + lengths]) / np.sqrt(lengths * (size - lengths))
    others, first = np.unravel_index(gains.argmax(), gains.shape)
    if not LONGEST <= others < size - LEAST_BUSY:
        return None
    event = Event.of_dates(int(dates[first]), int(dates[(first + others) % size]))
    quiet, most = event.falls_on(days), QUIET if size - others > LONGEST + EDGE_DAYS else IDLE
    abrupt: dict[bool, list[bool]] = {True: [], False: []}  # at each closing, and at each opening
    for edge in np.flatnonzero(np.diff(quiet)) + 1:
        near = (days >= days[edge] - EDGE_DAYS) & (days < days[edge] + EDGE_DAYS)
        low, high = values[near & quiet], values[near & ~quiet]
        if min(len(low), len(high)) > 3:
            is_steady = np.median(high) > high.mean() / 2  # a few sales on the busy side may be chance
            abrupt[bool(quiet[edge])].append(is_steady and low.mean() < most * high.mean())
    return event if all(sum(each) >= max(2, len(each) - 1) for each in abrupt.values()) else None
