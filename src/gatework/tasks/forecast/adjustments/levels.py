"""Each day's distance from a series' usual level, in which events are sought. Shapes: S series, D days."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gatework.tasks.forecast.adjustments.events import weekday

YEARS = 5  # of history that count
BLOCK, BLOCKS = 14, 13  # the slow level is a running median of so many means of so many days
STEADY = 0.5  # the most that this level falls from one block to the next

Series = list[tuple[np.ndarray, np.ndarray]]  # for each, the day of each known value and those values


def daily_residuals(
    series: Series, from_level: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """The days (D,), and each series' distance from its usual level on them: (S, D), NaN where unknown."""
    begin = max((own.max(initial=-(10**9)) for own, _ in series)) - YEARS * 366
    parts = []
    for own, values in series:
        own, index, counts = np.unique(own, return_inverse=True, return_counts=True)
        means = np.bincount(index, values) / np.maximum(counts, 1)
        whole = (own > begin) & (counts >= 0.8 * counts.max(initial=0))
        parts.append(from_level(own[whole], means[whole]))
    days = np.unique(np.concatenate([own for own, _ in parts]))
    residuals = np.full((len(parts), len(days)), np.nan)
    for row, (own, values) in zip(residuals, parts, strict=True):
        row[np.searchsorted(days, own)] = values
    return days, residuals


def from_near_level(
    days: np.ndarray, values: np.ndarray, window: int, relative: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The days that can be judged, and their residuals. Each weekday has its own level."""
    if len(days) >= 2 * window and np.median(np.diff(days)) < 7:
        level, which = _running_median(values, window), weekday(days)
        offsets = values / np.where(level > 0, level, np.inf) if relative else values - level
        usual = np.array([np.median(offsets[which == n]) if (which == n).any() else 0 for n in range(7)])[
            which
        ]
        is_open = usual > 0.05 if relative else np.ones(len(days), bool)
        days, values = days[is_open], values[is_open] / usual[is_open] if relative else values - usual
    if len(days) < 2 * window or (relative and np.mean(values == 0) > 0.25):  # sparse, so it has no level
        return days[:0], values[:0]
    level = _running_median(values, window)
    return days, values / np.where(level > 0, level, np.nan) - 1 if relative else values - level


def from_slow_level(days: np.ndarray, values: np.ndarray, relative: bool) -> tuple[np.ndarray, np.ndarray]:
    """The days that can be judged, and their residuals from a level that no stretch moves."""
    if len(days):
        which = weekday(days)
        usual = (np.bincount(which, values) / np.maximum(np.bincount(which), 1))[which]
        is_open = usual > 0.05 * values.mean() if relative else np.ones(len(days), bool)
        days, values = days[is_open], values[is_open] / usual[is_open] if relative else values - usual
    _, block, counts = np.unique(days // BLOCK, return_inverse=True, return_counts=True)
    if len(counts) < BLOCKS:
        return days[:0], values[:0]
    middles, means = (np.bincount(block, each) / counts for each in (days, values))
    medians = np.median(sliding_window_view(means, BLOCKS), 1)
    if relative and (np.abs(np.diff(medians)) > STEADY * np.maximum(medians[1:], medians[:-1])).any():
        return days[:0], values[:0]  # the sides of such a jump would pass for stretches
    level = np.interp(days, middles[BLOCKS // 2 :][: len(medians)], medians)
    return days, values / np.where(level > 0, level, np.nan) - 1 if relative else values - level


def _running_median(values: np.ndarray, window: int) -> np.ndarray:
    return np.median(sliding_window_view(np.pad(values, window // 2, "reflect"), window), 1)
