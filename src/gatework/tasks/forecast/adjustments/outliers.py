"""Finds values that are far from what their history led one to expect, and replaces them by that.

It is written in tensor operations that ONNX has, so an export does the same. Shapes: C targets; N rows, with
all series end to end.
"""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import torch
from torch import Tensor

LONGEST_RUN = 3  # a longer run of far values is a change of level
LEAST_AGE = 8  # rows that must come before an outlier
LEAST_THRESHOLD = 8.0  # in mean absolute residuals: about 6.4 standard deviations
SIMILAR = 0.4  # the share of a run's first residual that keeps the run going
UNFINISHED = 0.65  # the share of the expected value below which a last step may be only a part of its total
RARE_ZEROS = 0.08
NEVER = 1e30
LARGEST_MOVE = 8.0  # the factor by which a price may jump; more is likelier a misplaced decimal mark
LEAST_JUMP = 6.0  # of a price, in its mean absolute changes


@dataclass(frozen=True)
class OutlierRule:
    """A model file keeps it. Each target's thresholds are in mean absolute residuals of earlier rows."""

    periods: tuple[int, ...]
    ended: tuple[float, ...]  # for a run after which the series came back
    ongoing: tuple[float, ...]  # for a run that may yet prove to be a change of level
    unfinished: tuple[float, ...]  # for a last value that is much too low
    patience: int  # an ongoing run that is longer than this is followed
    closes: tuple[bool, ...] = ()  # for each target, whether a zero is so unusual that it means closed
    prices: tuple[bool, ...] = ()  # for each target, whether it is a price, whose jumps last
    bridges: bool = False  # whether a run goes on across a closed day or two
    unusual_runs: tuple[int, ...] = ()  # for each target, the zeros in a row that mean closed; 0 for never
    day: int = 0  # its steps, in data that also has a week
    season: int = 1  # that week, or else the shortest period

    @property
    def has_closures(self) -> bool:
        return any(self.closes + self.unusual_runs)


class Residuals:
    """Each value's distance from a robust one-step forecast.

    Args:
        actual: (C, N), NaN where missing.
        filled: (C, N), with gaps filled from earlier rows.
        first: (C, N), the row of the first value of each row's series.
        periods: The seasonal periods, shortest first.
    """

    def __init__(self, actual: Tensor, filled: Tensor, first: Tensor, periods: tuple[int, ...]) -> None:
        self.actual, self.filled, self.periods = actual, filled.nan_to_num(), periods
        self.rows = torch.arange(actual.shape[1]).expand(actual.shape[0], -1)
        self.age = self.rows - first
        self.level = self.expected = self._recent_median(self.filled)
        if periods:
            a = self.before(self.filled, periods[0], self.level)
            b = self.before(self.filled, 2 * periods[0], a)
            c = self.before(self.filled, 3 * periods[0], a)
            season = a.minimum(b).maximum(a.maximum(b).minimum(c))  # the median of the last three seasons
            self.expected = season + self._recent_median(self.filled - season)
        self.values = (actual - self.expected).nan_to_num()

    def before(self, x: Tensor, lag: int, otherwise: Tensor | float = 0.0) -> Tensor:
        """`x` at `lag` rows earlier in the same series."""
        return torch.where(self.age >= lag, x.gather(1, (self.rows - lag).clamp_min(0)), otherwise)

    def after(self, x: Tensor, lead: int) -> Tensor:
        """`x` at `lead` rows later in the same series, and otherwise NaN."""
        later = (self.rows + lead).clamp_max(self.rows.shape[1] - 1)
        return torch.where(self.age.gather(1, later) == self.age + lead, x.gather(1, later), torch.nan)

    @cached_property
    def sizes(self) -> Tensor:
        """Each residual over the mean absolute one of the rows before it; 0 where that cannot be told."""
        counted = ~self.actual.isnan() & (self.age >= max(self.periods[:1], default=1))
        sums, counts = self.before(self.values.abs() * counted, 1), self.before(counted.double(), 1)
        # Doubling spans, because a running sum would lose a small series' digits to a large one's.
        for power in range(min(max(6, (4 * max(self.periods[:1], default=1)).bit_length()), 10)):
            sums, counts = sums + self.before(sums, 2**power), counts + self.before(counts, 2**power)
        usual = (sums / counts.clamp_min(1)).maximum(1e-9 * self.expected.abs())
        return torch.where((counts >= LEAST_AGE) & (usual > 0), self.values.abs() / usual, 0)

    def _recent_median(self, x: Tensor) -> Tensor:
        """Of so many rows before that a run of outliers cannot move it."""
        lagged = [x]
        for lag in range(1, 2 * LONGEST_RUN + 2):
            lagged.append(self.before(x, lag, lagged[-1]))
        return torch.stack(lagged[1:], 2).sort(2).values[..., LONGEST_RUN]


def find_rule(residuals: Residuals, coarse: bool, exempt: list[bool], traded: list[bool]) -> OutlierRule:
    """Set the thresholds above the tails that each target usually has.

    Args:
        residuals: Of the rows to learn from.
        coarse: Whether a step is a week or longer.
        exempt: For each target, whether it is a running total, which has no outliers.
        traded: For each target, whether its name or its days suggest a price.
    """
    guides = residuals.before(residuals.filled, 1), residuals.level, residuals.expected
    distances = [residuals.actual - guide for guide in guides]
    thresholds, closes, prices = [], [False] * len(exempt), [False] * len(exempt)
    for target, spared in enumerate(exempt):
        counted = residuals.sizes[target] > 0
        values = residuals.actual[target][~residuals.actual[target].isnan()]
        if spared or not counted.any() or (values == 0).double().mean() > 0.3:  # sparse data is all spikes
            # A total's last row may yet be unfilled.
            thresholds.append((NEVER, NEVER, LEAST_THRESHOLD if spared else NEVER))
            continue
        rows = counted & (residuals.actual[target] > 0) & (residuals.level[target] > 0)
        if rows.any() and values.min() >= 0 and (values == 0).double().mean() < RARE_ZEROS:
            shares = residuals.actual[target][rows] / residuals.level[target][rows]
            closes[target] = bool(np.quantile(shares.numpy(), 0.02) > 0.2)  # well above zero
            # Small counts reach zero by chance.
            closes[target] &= bool((values % 1).any() or np.quantile(values[values > 0].numpy(), 0.02) >= 5)
        sizes = residuals.sizes[target][counted].numpy()
        ended = max(LEAST_THRESHOLD, 3 * float(np.quantile(sizes, 0.95, method="lower")))
        # Where the last value is the better guide, as with prices, a jump usually lasts.
        step, from_level, residual = (each[target][counted].abs().median() for each in distances)
        is_seasonal = residual < 0.8 * from_level and not coarse
        wanders = bool(step < 0.7 * residual and not is_seasonal)
        ongoing = ended * (5 if wanders else 1)
        prices[target] = wanders and traded[target] and bool(values.min() > 0)
        thresholds.append((ended, ongoing, (ended if coarse else ongoing) / 2))
    ended_, ongoing_, unfinished = zip(*thresholds, strict=True)
    patience = 1 if coarse else 2
    return OutlierRule(
        residuals.periods, ended_, ongoing_, unfinished, patience, (*closes,), (*prices,), True
    )


def follow_jumps(rule: OutlierRule | None, target: Tensor, history: Tensor, paths: Tensor) -> Tensor:
    """After a jump, a price is forecast to stay at its last value. The members expect it to come back.

    Args:
        rule: Says which targets are prices.
        target: (B,), the target of each forecast.
        history: (B, steps), its last values, with NaN only before the first.
        paths: (paths, B, H). The first is the median.
    """
    if rule is None or not any(rule.prices):
        return paths
    changes, last = (history[:, 1:] - history[:, :-1]).abs(), history[:, -1:]
    usual = changes.nan_to_num().sum(1, keepdim=True) / (~changes.isnan()).sum(1, keepdim=True)
    jumped = (changes > LEAST_JUMP * usual).any(1, keepdim=True) & torch.tensor(rule.prices)[target, None]
    return torch.where(jumped & _within_a_move(last, paths[0]), paths * (last / paths[0]), paths)


def _within_a_move(price: Tensor, expected: Tensor) -> Tensor:
    return (price * LARGEST_MOVE > expected) & (price < LARGEST_MOVE * expected)


def find_outliers(residuals: Residuals, rule: OutlierRule, is_last: Tensor | None) -> Tensor:
    """(C, N) bool.

    Args:
        residuals: Of the rows to judge.
        rule: The thresholds.
        is_last: (N,) bool, the last row of each series. Given it, later rows help to judge a value. With None
            only earlier rows do, so that a forecast can start from any row; a change of level then loses its
            first `patience` rows.
    """
    values, sizes, actual = residuals.values, residuals.sizes, residuals.actual
    bridged = None
    if rule.bridges and is_last is not None:
        bridged, values = _across_closed_days(residuals)
    ended, ongoing, unfinished = (
        torch.tensor(each, dtype=torch.float64)[:, None]
        for each in (rule.ended, rule.ongoing, rule.unfinished)
    )
    if any(rule.prices):
        moved = torch.tensor(rule.prices)[:, None] & _within_a_move(actual, residuals.expected)
        ongoing, unfinished = ongoing + NEVER * moved.double(), unfinished + NEVER * moved.double()

    def similar(residual: Tensor) -> Tensor:
        return residual * values.sign() > SIMILAR * values.abs()

    # A value that the last rows share, or the same step of another season, is part of a pattern.
    novel = similar(actual - residuals.level) & ~similar(residuals.before(values, 1))
    # Nor does one that takes a far value further, as in a collapse, begin a run of its own.
    novel = novel & ~((residuals.before(sizes, 1) > ongoing) & (residuals.before(values, 1) * values > 0))
    for period in rule.periods:
        others = [residuals.before(residuals.filled, period, residuals.expected)]
        if is_last is not None:
            later = residuals.after(actual, period)
            others.append(torch.where(later.isnan(), residuals.expected, later))
        novel = reduce(torch.logical_and, [similar(actual - other) for other in others], novel)
    # runs[n] marks the first row of each run that has more than n rows.
    runs = [novel]
    for lead in range(1, LONGEST_RUN + 1):
        runs.append(runs[-1] & similar(residuals.after(values, lead)))
    if is_last is None:
        taken = [run & (sizes > ongoing) for run in runs[: rule.patience]]
    else:
        last = is_last.double().expand(values.shape[0], -1)
        goes_on = reduce(
            torch.logical_or, [run & (residuals.after(last, n) == 1) for n, run in enumerate(runs)]
        )
        passes = torch.where(goes_on, sizes - ongoing, sizes - ended) > 0
        too_long = runs[LONGEST_RUN] | (goes_on & runs[rule.patience])
        short = (actual >= 0) & (actual < UNFINISHED * residuals.expected) & is_last & (sizes > unfinished)
        taken = [run & ((passes & ~too_long) | short) for run in runs[:LONGEST_RUN]]
    far = reduce(torch.logical_or, [residuals.before(run.double(), n) > 0 for n, run in enumerate(taken)])
    return far if bridged is None else far & ~bridged


def _across_closed_days(residuals: Residuals) -> tuple[Tensor, Tensor]:
    """The closed or missing steps between like residuals, and the residuals with those filled in.

    Otherwise a weekend would cut the start of a change of level into runs that pass for outliers.
    """
    values, is_closed = residuals.values, residuals.actual.isnan()
    for period in residuals.periods[:1]:
        is_closed = is_closed | (
            (residuals.actual == 0) & (residuals.before(residuals.actual, period, 1) == 0)
        )
    open_values = torch.where(is_closed, torch.nan, values)
    earlier, later = (
        torch.where((near := look(open_values, 1)).isnan(), look(open_values, 2), near)
        for look in (residuals.before, residuals.after)
    )
    bridged = is_closed & (later * earlier.sign() > SIMILAR * earlier.abs())
    return bridged, torch.where(bridged, earlier, values)
