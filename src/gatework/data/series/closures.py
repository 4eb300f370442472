"""What says when a target is zero, as a column `open` or the calendar does for a shop's sales."""

import numpy as np

from gatework.data.time.frequency import DAY
from gatework.data.time.holidays import is_holiday

_MOST_CHANCE = 0.01  # that so many rows would all be zeros by coincidence


def find_closures(target: np.ndarray, covariates: np.ndarray) -> dict[int, float]:
    """The covariates at whose lowest or highest value the target is zero, each with that value.

    Args:
        target: (rows,), NaN where missing.
        covariates: (rows, covariates).
    """
    known = ~np.isnan(target)
    is_zero, found = target[known] == 0, {}
    for column, values in enumerate(covariates[known].T if is_zero.any() else ()):
        present = values[~np.isnan(values)]
        for value in (present.min(), present.max()) if len(present) else ():
            zeros = is_zero[values == value]
            is_marker = len(zeros) >= 3 or np.isin(present, (present.min(), present.max())).all()
            if is_marker and zeros.mean() >= 0.95 and is_zero.mean() ** zeros.sum() < _MOST_CHANCE:
                found[column] = float(value)
    return found


def closed_by_calendar(target: np.ndarray, ticks: np.ndarray, holidays: str | None) -> bool:
    """Whether most zeros of a target (rows,) fall on holidays, or at the same times of each week."""
    is_zero = target == 0
    if is_zero.sum() < 2:
        return False
    _, slot, counts = np.unique(ticks % (7 * DAY), return_inverse=True, return_counts=True)
    closed = ((np.bincount(slot, is_zero) >= 0.9 * counts) & (counts > 2))[slot[is_zero]]
    if holidays:
        closed |= is_holiday(holidays, ticks[is_zero] // DAY)
    return bool(closed.mean() > 0.5)
