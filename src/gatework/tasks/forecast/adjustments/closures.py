"""Finds zeros that mean a passing closure, and say nothing of what comes after it.

It is written in tensor operations that ONNX has. Shapes: C targets; N rows, with all series end to end.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gatework.tasks.forecast.adjustments.outliers import LEAST_AGE, LONGEST_RUN, OutlierRule
from gatework.tasks.forecast.data.seasons import are_day_and_week, least_switching

IRREGULAR = 0.08  # the share of steps that open or close against the season, from which zeros are chance


def with_long_closures(
    rule: OutlierRule, actual: np.ndarray, periods: tuple[int, ...], exempt: list[bool]
) -> OutlierRule:
    """The rule with the run of zeros that is far too long for each target, as a week is for a shop.

    Args:
        rule: Without those.
        actual: (C, N), the rows to learn from; otherwise NaN.
        periods: Those that the series may have, shortest first.
        exempt: For each target, whether it never closes, as a running total does not.
    """
    has_days, unusual = are_day_and_week(periods), []
    for values, spared, closes in zip(actual, exempt, rule.closes, strict=True):
        usual = 0 if closes else _usual_run(values, periods)
        least = periods[1] if has_days and not closes else LONGEST_RUN  # a first weekend far outlasts a night
        unusual.append(0 if spared or usual is None else max(3 * usual + 1, least))
    day, season = periods[:2] if has_days else (0, min(periods, default=1))
    return replace(rule, unusual_runs=tuple(unusual), day=day, season=season)


def _usual_run(values: np.ndarray, periods: tuple[int, ...]) -> int | None:
    """Of the zeros in (N,), but for their longest run. None where they come by chance, as dry days do."""
    positive = values[values > 0]
    if (
        len(positive) < LEAST_AGE
        or (values < 0).any()
        or (np.median(positive) < 5 and not (positive % 1).any())
    ):
        return None
    starts, stops = np.flatnonzero(np.diff(values == 0, prepend=False, append=False)).reshape(-1, 2).T
    if len(starts) < 2:
        return 0
    longest = (stops - starts).argmax()
    others = values.copy()
    others[starts[longest] : stops[longest]] = np.nan
    if least_switching(others, periods) > IRREGULAR:
        return None
    return int(np.quantile(np.delete(stops - starts, longest), 0.8, method="lower"))


def without_closures(actual: Tensor, first: Tensor, rule: OutlierRule, last: Tensor | None) -> Tensor:
    """(C, N): the values, with NaN or another week's value in place of a closure's zeros.

    Args:
        actual: (C, N), NaN where missing.
        first: As for `Residuals`.
        rule: Says which zeros are unusual.
        last: (N,), the last row of each row's series. Given it, a closure counts once it has ended. With
            None, only rare zeros count, until they have lasted for two seasons.
    """
    rows, is_zero = torch.arange(actual.shape[1]), actual == 0
    positives = (actual > 0).long().cumsum(1)

    def earlier(x: Tensor, lag: int) -> Tensor:
        return x.gather(1, (rows - lag).maximum(first).minimum(rows))

    is_rare = is_zero & torch.tensor(rule.closes)[:, None]
    for period in rule.periods:  # a zero that comes back in each season is a pattern
        is_rare = is_rare & ~((earlier(actual, period) == 0) & (positives > earlier(positives, period)))
    if last is None:
        is_brief = positives > earlier(positives, 2 * min(rule.periods, default=LONGEST_RUN))
        return torch.where(is_rare & is_brief, torch.nan, actual)
    has_ended = positives.index_select(1, last) > positives
    if not any(rule.unusual_runs):
        return torch.where(is_rare & has_ended, torch.nan, actual)

    # A run's rows share their count of positive values, so a sum by that count gives its length.
    runs = positives + (rows == first).long().cumsum(1)
    zeros = torch.zeros_like(torch.cat([runs, runs, runs[:, :1]], 1)).scatter_add(1, runs, is_zero.long())
    lengths, unusual = zeros.gather(1, runs) * is_zero, torch.tensor(rule.unusual_runs)[:, None]
    # Zeros for less than a whole season may be that season's own.
    is_long = (unusual > 0) & (lengths >= unusual.clamp_min(rule.season))
    if not rule.day:
        return torch.where((is_rare | is_long) & has_ended, torch.nan, actual)
    hours = (first + (rows - first) % rule.season).minimum(rows)  # the same row of the first week
    ever_open = torch.zeros_like(hours).scatter_add(1, hours, (actual > 0).long()).gather(1, hours) > 0
    kept = torch.where((is_rare | (is_long & ever_open)) & has_ended, torch.nan, actual)

    # A holiday: a day or more of zeros, at hours when the weeks on either side are open.
    before = torch.where(rows - rule.season >= first, earlier(actual, rule.season), torch.nan)
    after = torch.where(
        rows + rule.season <= last, actual.index_select(1, (rows + rule.season).minimum(last)), torch.nan
    )
    usual = torch.where(before.isnan(), after, before)
    is_holiday = (unusual > 0) & (lengths >= rule.day) & (lengths < rule.season) & (usual > 0) & (after != 0)
    return torch.where(is_holiday & ~is_rare, usual, kept)
