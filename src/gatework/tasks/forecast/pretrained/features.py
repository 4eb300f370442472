"""What the network sees of a history: simple forecasts, called candidates, and how each has just fared.

The weights in saved models were trained on exactly these features, so their values must never change.
A new feature needs a migration that gives it no weight in those models.
Nothing at a step depends on a later step, and so every step of a training series serves as an origin.

Shapes: B series, T steps, W steps of the LSTM's window, O origins, K steps ahead, C candidates.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from gatework.tasks.forecast.pretrained import cycles, filters, harmonics, seasonal
from gatework.tasks.forecast.pretrained.filters import FAST, FLOOR, RECENT, SLOW, WINDOW, lagged, signed_log

LONGEST_PERIOD = 2200
SLOWEST = 0.01
GAP_WEIGHT = 0.05  # of a filled value in a mean, against a known one
LEVELS = 8  # the candidates that have no season
AVERAGES = slice(2, 5)  # those of them that are means of many steps
CANDIDATES = LEVELS + cycles.CANDIDATES + 2 * (seasonal.CANDIDATES + harmonics.CANDIDATES)
DAMPING = (8.0, 16.0, 64.0, 256.0, 256.0, 64.0, 32.0, 256.0)  # the steps over which each slope dies away
SLOPES = len(DAMPING)
STEP_INPUTS = 20 + SLOPES + cycles.STEP_INPUTS  # the LSTM's inputs, besides four for each candidate
HORIZON_INPUTS = 10
_NAMED_PERIODS = (4, 7, 12, 24, 52)


def usable_periods(periods: Sequence[int]) -> tuple[int, ...]:
    """The periods that the network uses: the two shortest from 2 to `LONGEST_PERIOD`."""
    return tuple(sorted({round(period) for period in periods if 2 <= period <= LONGEST_PERIOD})[:2])


def context_length(periods: Sequence[int]) -> int:
    """How many of a history's last steps the network reads.

    Args:
        periods: The seasonal periods, in steps.
    """
    return max(512, min(6 * max(usable_periods(periods), default=1), 2 * LONGEST_PERIOD))


class Features:
    """The features of a batch of histories.

    Args:
        history: (B, T) values, with NaN for gaps and for padding on the left.
        periods: The seasonal periods, in steps.

    Attributes:
        centre: (B, 1) the last known value, in float64.
        unit: (B, 1) the mean absolute change. Values here are `(value - centre) / unit`, in float32.
        age: (B, W) steps since the first known value; negative in the padding.
        scale: (B, W) a usual one-step error, which an outlier moves little.
        inputs: (B, W, STEP_INPUTS + 4C) for the LSTM.
        record: (B, W, C) the logarithm of each candidate's usual one-step error, in scales.
    """

    def __init__(self, history: Tensor, periods: Sequence[int]) -> None:
        self.periods, context = usable_periods(periods), context_length(periods)
        if torch.compiler.is_exporting():  # one length, so that the graph has no sizes to work out
            padded = functional.pad(history, (context, 0), value=torch.nan)
            history = padded.index_select(1, torch.arange(context) + history.shape[1])
        history = history[:, -context:].double()
        known = history.abs() < torch.inf
        history = torch.where(known, history, torch.nan)
        age = (known.long().cumsum(1) > 0).long().cumsum(1) - 1
        weight = torch.where(known, 1.0, GAP_WEIGHT) * (age >= 0)

        held = filters.carried(history)
        self.centre = held[:, -1:]
        moved = ((held - lagged(held, 1)).abs() * (age > 0)).sum(1, keepdim=True)
        self.unit = moved / age[:, -1:].clamp_min(1)
        divisor = torch.where(self.unit > 0, self.unit, 1)
        x, zero = ((held - self.centre) / divisor).float(), (-self.centre / divisor).clamp(-1e9, 1e9).float()
        if self.periods:
            x = _filled_by_season(x, known, self.periods[0])

        self.seasons = [seasonal.decompose(x, zero, weight, age, period) for period in self.periods[:1]]
        adjusted = x - self.seasons[0].profile if self.seasons else x
        # A longer period that is no multiple of the first is sought in what the first leaves.
        self.stacked = len(self.periods) == 2 and self.periods[1] % self.periods[0] != 0
        for period in self.periods[1:]:
            self.seasons.append(
                seasonal.decompose(adjusted if self.stacked else x, zero, weight, age, period)
            )

        self.age, self.known = age[:, -WINDOW:], known[:, -WINDOW:]
        self.is_zero = history[:, -WINDOW:] == 0
        self.was_negative = (history < 0).long().cumsum(1)[:, -WINDOW:] > 0
        self.x = x[:, -WINDOW:]
        self.cycle = cycles.find(x, weight, age)
        self._measure_scale(x, known, weight, age)
        self._measure_trend(x, adjusted, zero, weight, age)
        self.inputs, self.record = self._step_inputs()

    def _measure_scale(self, x: Tensor, known: Tensor, weight: Tensor, age: Tensor) -> None:
        """Set `scale`, the mean absolute change `long_run`, and how far the season explains changes."""
        change = unseasonal = (x - lagged(x, 1)) * (age > 0)
        for period in self.periods[:1]:
            unseasonal = torch.where(age > period, (change - lagged(change, period)) / math.sqrt(2), change)
        # A gap takes the mean change so far, or a long one would look calm.
        so_far = (change.abs() * known).cumsum(1) / (known.long().cumsum(1) - 1).clamp_min(1)
        changes = torch.where(known[:, None], torch.stack([change, unseasonal], 1).abs(), so_far[:, None])
        changes, paired = changes[..., -RECENT:], weight * (age > 0)
        # The square of a mean of roots, since one outlier would rule a plain mean.
        usual = filters.smoothed(changes.sqrt(), paired, SLOW).square()
        # A second pass shrinks each change that is far above what was usual two steps before it.
        judged = (self.age > 8) & (torch.arange(usual.shape[2], device=x.device) > 1)
        excess = (changes[..., -WINDOW:] - 10 * lagged(usual, 2)).clamp_min(0) * judged[:, None]
        shrunk = changes - 0.95 * functional.pad(excess, (changes.shape[2] - usual.shape[2], 0))
        usual = filters.smoothed(shrunk.sqrt(), paired, SLOW).square()
        self.long_run = filters.smoothed(changes[:, :1], paired, SLOWEST)[:, 0]
        self.scale = usual.amin(1) + 0.05 * self.long_run + FLOOR
        self.seasonality = (usual[:, 0] + FLOOR) / (usual[:, 1] + FLOOR)

    def _measure_trend(self, x: Tensor, adjusted: Tensor, zero: Tensor, weight: Tensor, age: Tensor) -> None:
        """Set `levels` (B, W, LEVELS), `slopes` (B, W, SLOPES), and `size`, the distance from zero."""
        period = min(self.periods, default=1)
        size = filters.moving_sum((x - zero).abs() * (age >= 0), period + 1) / (age + 1).clamp(1, period + 1)
        self.size = size[:, -WINDOW:]

        median = filters.moving_median(x, age)
        time = torch.arange(-x.shape[1], 0, device=x.device).float().expand_as(x)
        values = torch.stack([x, adjusted, time, median], 1)
        fast, slow, slowest = (filters.smoothed(values, weight, rate) for rate in (FAST, SLOW, SLOWEST))
        towards_zero = slowest[:, 0] + (zero - slowest[:, 0]).clamp(-10 * self.scale, 10 * self.scale)
        levels = [self.x, filters.smoothed(x[:, None], weight, 0.6)[:, 0], fast[:, 0], slow[:, 0]]
        self.levels = torch.stack([*levels, slowest[:, 0], median[:, -WINDOW:], fast[:, 3], towards_zero], 2)

        # Growth for each step: as it is, relative to the size, and as a root, which resists outliers.
        growth, whole = (x - lagged(x, period)) * (age >= period) / period, weight * (age >= period)
        rates = torch.stack([growth, growth / (size + FLOOR), growth.sign() * growth.abs().sqrt()], 1)
        quick, steady, lasting = (filters.smoothed(rates, whole, rate) for rate in (FAST, SLOW, SLOWEST))
        slopes = [growth[:, -WINDOW:], quick[:, 0], steady[:, 0], lasting[:, 0], lasting[:, 1] * self.size]
        slopes.append(steady[:, 2] * steady[:, 2].abs())
        # Two means of a straight line differ by its slope times the distance between their mean times.
        for newer, older in (fast, slow), (slow, slowest):
            slopes.append((newer[:, 1] - older[:, 1]) / (newer[:, 2] - older[:, 2]).clamp_min(0.1))
        self.slopes = (torch.stack(slopes, 2) / self.scale[..., None]).clamp(-4, 4)

    def candidates(self, origins: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        """The candidates (B, O, K, C), and the one (B, O, K, 1) from which the others are measured.

        Args:
            origins: (O,) places in the window.
            steps: (O, K) how far ahead of each, from 1.
        """
        levels = self.levels.index_select(1, origins)[:, :, None]
        parts = [levels.expand(-1, -1, steps.shape[1], -1), self.cycle.candidates(origins, steps)]
        reference = parts[0][..., :1]
        for index, season in enumerate(self.seasons):
            found = season.candidates(origins, steps)
            if index and self.stacked:
                level = self.seasons[0].level.index_select(1, origins)[:, :, None, seasonal.REFERENCE, None]
                found = found + (reference - level)
            # These leave out a shorter season, whose profile is only noise in a series like weather.
            found = torch.cat([found, season.smooth.candidates(origins, steps)], 3)
            parts.append(torch.where(season.seen.index_select(1, origins)[..., None, None], found, reference))
            if not index:
                reference = parts[-1][..., seasonal.REFERENCE, None]
        return torch.cat(parts, 3), reference

    def trends(self, origins: Tensor, steps: Tensor) -> Tensor:
        """(B, O, K, SLOPES): how far each damped slope leads, in scales."""
        damping = torch.tensor(DAMPING, device=steps.device)
        reach = damping * (1 - torch.exp(-steps[..., None] / damping))
        return self.slopes.index_select(1, origins)[:, :, None] * reach

    def horizon_inputs(self, steps: Tensor) -> Tensor:
        """(O, K, HORIZON_INPUTS): the distance ahead, in steps and in cycles, and its phase."""
        ahead = steps.float()
        inputs = [ahead.log() / 2 - 1, 2 / ahead - 0.5]
        for period in self.periods:
            angle = (steps % period) * (2 * math.pi / period)
            inputs += [angle.sin(), angle.cos(), (steps % period == 0).float(), (ahead / period).log1p()]
        return functional.pad(torch.stack(inputs, 2), (0, HORIZON_INPUTS - len(inputs)))

    def _step_inputs(self) -> tuple[Tensor, Tensor]:
        """`inputs` and `record`. A candidate gives its next forecast, and its last and usual errors."""
        origins = torch.arange(self.x.shape[1], device=self.x.device)
        found, reference = (
            each[:, :, 0] for each in self.candidates(origins, torch.ones_like(origins)[:, None])
        )
        scale, follows = self.scale[..., None], (self.age > 0) & (origins > 0)
        earlier = functional.pad(found, (0, 0, 1, -1))
        scored = follows & self.known
        missed = (self.x[..., None] - earlier) * scored[..., None]
        errors = signed_log(missed / scale)
        bounded = missed.abs().minimum(10 * scale)
        usual = filters.smoothed(bounded.sqrt().mT, scored.float(), 0.025).mT.square()
        record = (usual / scale + 0.05).log()
        by_candidate = torch.stack(
            [signed_log((found - reference) / scale), errors, errors.abs() - 0.5, record], 3
        )

        age, log_scale = self.age.clamp_min(0).float(), self.scale.log()
        varying = [
            (log_scale - lagged(log_scale, 1)).clamp(-1, 1) * follows * 4,
            (log_scale - (self.size + FLOOR).log()).clamp(-7, 2) / 2 + 1.5,
            (log_scale - (self.long_run + FLOOR).log()),
            self.seasonality.log().clamp(-4, 4),
            age.log1p() / 2 - 1.5,
            3 / (age + 1),
            (~self.known).float(),
            self.is_zero.float(),
            self.was_negative.float(),
        ]
        for period in self.periods:
            varying += [(age / period).clamp_max(64).log1p() / 2, (self.age >= period - 1).float()]
        varying += [torch.zeros_like(age)] * (4 - 2 * len(self.periods))
        first, second = (*self.periods, 1, 1)[:2]
        fixed = [
            math.log(first) / 3,
            math.log(second) / 5,
            *(float(first == each) for each in _NAMED_PERIODS),
        ]
        constants = torch.tensor(fixed, device=age.device).expand(age.shape[0], age.shape[1], -1)
        return torch.cat(
            [torch.stack(varying, 2), constants, 2 * self.slopes, self.cycle.inputs, by_candidate.flatten(2)],
            2,
        ), record


def _filled_by_season(x: Tensor, known: Tensor, period: int) -> Tensor:
    """In a gap, `x` holds the last value. Move that as the same phases moved when they were last known."""
    cycles = filters.by_cycle(torch.where(known, x, torch.nan), period).mT
    happened = (~cycles.isnan()).long().cumsum(2) > 0
    latest = torch.where(happened, filters.carried(cycles), torch.nan).mT.flatten(1)
    before = functional.pad(latest, (period, 0), value=torch.nan)[:, -x.shape[1] - period : -period]
    steps = torch.arange(x.shape[1], device=x.device, dtype=x.dtype)
    last_known = filters.carried(torch.where(known, steps, torch.nan))
    moved = before - before.gather(1, torch.where(last_known.isnan(), 0, last_known).long())
    return torch.where(moved.isnan(), x, x + moved)
