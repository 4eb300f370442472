"""Chooses the mix from held-out forecasts. Little evidence moves it little.

Shapes: B forecasts, H steps ahead.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch

from gatework.tasks.forecast.adjustments.adjuster import Adjusted
from gatework.tasks.forecast.data.panel import Origins
from gatework.tasks.forecast.model.ensemble import (
    Ensemble,
    Members,
    Mix,
    combine,
    disagreement,
    naive_forecasts,
)
from gatework.tasks.forecast.model.naive import Naive
from gatework.tasks.forecast.scoring import chance

WEIGHTS = np.linspace(0, 1, 21)
PRIOR_DEVIATION = 0.25  # of the pretrained network's weight
LEAST_WEIGHT = 0.07  # a member with less is left out
LEAST_TOLERANCE, TOLERANCE_MARGIN = 0.5, 1.5  # the second is a factor on the largest held-out disagreement
INTERVAL_PRIOR, MEAN_PRIOR = 25, 30  # the independent errors, and the sales, that earn half the say
SPARSE = 0.3  # the share of zeros from which the mean is calibrated
# A naive forecast takes over if the model has so many times its error: beyond chance, or regardless.
CLEARLY_WORSE, FAR_WORSE = 1.3, 2.0
CLOSED = 0.9  # the share of zeros from which a backtest has seen only a closure
FEW_ROWS = 12  # on fewer, it takes twice the second ratio
DRIFT_HANDICAP = 1.5  # on the error of a naive forecast with drift, which often looks good by luck


@dataclass(frozen=True, eq=False)
class Evidence:
    """The members' forecasts from held-out origins, and what happened."""

    adjusted: Adjusted
    origins: Origins
    members: Members
    outcomes: np.ndarray  # (B, H) in the data's units; NaN where unknown
    units: np.ndarray  # (B,): the standard deviation of each origin's series

    @classmethod
    def of(
        cls, model: Ensemble, adjusted: Adjusted, origins: Origins, stops: np.ndarray, share: float
    ) -> "Evidence":
        """No row from `stops` (series,) on is read."""
        panel = adjusted.original
        units = panel.spreads(panel.actual, stops)[origins.target, origins.series]
        return cls(
            adjusted,
            origins,
            model.members(adjusted.base, origins, share),
            panel.outcomes(origins, stops),
            units,
        )

    def __add__(self, other: "Evidence") -> "Evidence":
        """Both must be of one panel."""

        def joined(a: torch.Tensor | None, b: torch.Tensor | None) -> torch.Tensor | None:
            return None if a is None or b is None else torch.cat([a, b], 1)

        a, b = self.members, other.members
        members = Members(
            joined(a.pretrained, b.pretrained), joined(a.fitted, b.fitted), {}, joined(a.shocks, b.shocks)
        )
        outcomes, units = np.concatenate([self.outcomes, other.outcomes]), np.append(self.units, other.units)
        return Evidence(self.adjusted, self.origins + other.origins, members, outcomes, units)

    def combined(self, mix: Mix) -> torch.Tensor:
        """(4, B, H), as `combine` gives them."""
        naive = naive_forecasts({*filter(None, mix.naive)}, self.adjusted.base, self.origins)
        return combine(self.members._replace(naive=naive), mix, torch.from_numpy(self.origins.target))

    def paths(self, mix: Mix) -> np.ndarray:
        """The same in the data's units."""
        return self.adjusted.restore(self.origins, self.combined(mix)).numpy()

    def losses(self, forecast: np.ndarray) -> np.ndarray:
        """(B,): absolute errors, in standard deviations of each series."""
        return np.nansum(np.abs(forecast - self.outcomes), 1) / self.units

    def rows(self, target: int) -> int:
        """How many distinct values of the target were forecast."""
        own = self.origins.target == target
        ahead = self.adjusted.original.rows_ahead(self.origins[own])
        return len(np.unique(ahead[~np.isnan(self.outcomes[own])]))

    def independent(self, target: int) -> float:
        """About how many independent errors those are worth, since the steps of a horizon err together."""
        return self.rows(target) / self.outcomes.shape[1] ** 0.75


def prior_weight(values: int) -> float:
    """The pretrained network's weight before any evidence, beside a model fitted to so many values."""
    return float(np.interp(np.log10(max(values, 1)), (2.5, 3.5, 5.5), (0.85, 0.55, 0.45)))


def weigh(evidence: Evidence, prior: float, share: float) -> Mix:
    """The members' weights, and the interval and the mean calibrated under them."""
    targets, members = evidence.adjusted.base.targets, evidence.members
    if members.pretrained is None or members.fitted is None:
        return calibrate(evidence, Mix.of([float(members.fitted is None)] * targets), share)
    fitted, pretrained = (evidence.paths(Mix.of([weight] * targets))[0] for weight in (0.0, 1.0))
    losses = np.array([evidence.losses(fitted + weight * (pretrained - fitted)) for weight in WEIGHTS])
    weights, tolerance, apart = [], [], disagreement(members.pretrained, members.fitted).numpy()
    for target in range(targets):
        total = losses[:, evidence.origins.target == target].sum(1) + 1e-300
        # The likelihood of Laplace errors of unknown scale, times a normal prior.
        density = (
            -evidence.independent(target) * np.log(total) - ((WEIGHTS - prior) / PRIOR_DEVIATION) ** 2 / 2
        )
        weight = float(np.average(WEIGHTS, weights=np.exp(density - density.max())))
        weights.append(round(weight, 0 if min(weight, 1 - weight) < LEAST_WEIGHT else 2))
        largest = float(apart[evidence.origins.target == target].max(initial=0))
        tolerance.append(max(TOLERANCE_MARGIN * largest, LEAST_TOLERANCE))
    return calibrate(evidence, replace(Mix.of(weights), tolerance=tuple(tolerance)), share)


def with_naive(evidence: Evidence, mix: Mix, seasons: tuple[int, ...]) -> Mix:
    """The mix with a naive forecast for each target on which it does much better.

    Args:
        evidence: From the backtest.
        mix: Without any.
        seasons: The periods that the series may have, whether or not they show them yet.
    """
    adjusted, origins = evidence.adjusted, evidence.origins
    trends = (False, False), (True, False), (True, True)
    # Of those that tie, as in a closed season, the longest knows most of what comes after these rows.
    whole = [period for period in seasons if period <= adjusted.base.lengths.max()]
    periods = sorted({1, *adjusted.base.framing.periods, *whole}, reverse=True)
    candidates = [Naive(period, *trend) for trend in trends for period in periods]
    made = naive_forecasts(candidates, adjusted.base, origins)
    rivals = np.array([evidence.losses(adjusted.restore(origins, made[each]).numpy()) for each in candidates])
    own = evidence.losses(evidence.paths(mix)[0])
    blocks, chosen = chance.blocks(adjusted.original, origins, adjusted.original.lengths), []
    for target in range(adjusted.base.targets):
        rows = origins.target == target
        totals = rivals[:, rows].sum(1) * [DRIFT_HANDICAP if each.drift else 1 for each in candidates]
        totals[_untested(candidates, evidence, target, seasons)] = np.inf
        best = int((totals <= totals.min() + 1e-9).argmax())
        ratio = (own[rows].sum() + 1e-9) / (totals[best] + 1e-9)
        margin = chance.margin(own[rows] - rivals[best, rows], blocks[rows])
        clear = margin is not None and (own[rows] - rivals[best, rows]).sum() > margin
        # The pretrained network cannot have overfitted. Where it lost for a horizon or two, as it does at
        # a turning point, it still wins the next one on most real series.
        is_brief = evidence.rows(target) < FEW_ROWS or (margin is None and evidence.members.fitted is None)
        needed = 2 * FAR_WORSE if is_brief else CLEARLY_WORSE if clear else FAR_WORSE
        chosen.append(candidates[best] if ratio >= needed else None)
    return replace(mix, naive=tuple(chosen))


def _untested(
    candidates: list[Naive], evidence: Evidence, target: int, seasons: tuple[int, ...]
) -> list[bool]:
    """Which of them ignore a season of which the backtest holds only a part, such as a weekend."""
    outcomes = evidence.outcomes[evidence.origins.target == target]
    longer = [period for period in seasons if period > evidence.rows(target)]
    if longer and (outcomes == 0).sum() >= CLOSED * (~np.isnan(outcomes)).sum():
        return [each.period < min(longer) for each in candidates]
    # A fitted model may have overfitted, and so always has these rivals.
    seen = (
        evidence.members.fitted is None
        and min(longer, default=np.inf) <= evidence.adjusted.base.lengths.max()
    )
    return [seen and each.period < min(longer) and not each.drift for each in candidates]


def calibrate(evidence: Evidence, mix: Mix, share: float) -> Mix:
    """Scale the interval towards holding this `share` of outcomes, and a sparse mean towards theirs."""
    ones, actual = (1.0,) * len(mix.pretrained), evidence.outcomes
    median, lower, upper, mean = evidence.paths(replace(mix, interval_scale=ones, mean_scale=ones))
    reach = np.where(actual > median, upper - median, median - lower)
    interval_scale, mean_scale = list(ones), list(ones)
    for target in range(len(ones)):
        known = ~np.isnan(actual) & (evidence.origins.target == target)[:, None]
        if not known.any():
            continue
        zeros, skew = np.mean(actual[known] == 0), (mean - median)[known].sum()
        if zeros >= SPARSE and skew > 0:
            sales = evidence.rows(target) * (1 - zeros)
            wanted = np.clip((actual - median)[known].sum() / skew, 0, 4)
            mean_scale[target] = float(1 + (wanted - 1) * sales / (sales + MEAN_PRIOR))
        elif zeros < SPARSE and (counted := known & (reach > 0)).any():  # zeros lie on an edge at any scale
            wanted = np.clip(np.quantile(np.abs(actual - median)[counted] / reach[counted], share), 1e-3, 1e3)
            errors = evidence.independent(target)
            interval_scale[target] = float(wanted ** (errors / (errors + INTERVAL_PRIOR)))
    return replace(mix, interval_scale=tuple(interval_scale), mean_scale=tuple(mean_scale))
