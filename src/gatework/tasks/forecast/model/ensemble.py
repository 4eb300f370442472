"""The whole forecaster: the pretrained network and the fitted model, between the adjustments and the bounds.

Shapes: B forecasts, H steps ahead.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gatework.data.schema import Schema
from gatework.tasks.forecast.adjustments.adjuster import Adjusted, Adjuster, Adjustments
from gatework.tasks.forecast.adjustments.bounds import BOUNDS_LOOKBACK, Bounds, apply_bounds
from gatework.tasks.forecast.adjustments.events import Event
from gatework.tasks.forecast.adjustments.outliers import NEVER, follow_jumps
from gatework.tasks.forecast.adjustments.spikes import lifted
from gatework.tasks.forecast.data.level_shifts import (
    find_jumps,
    jump_window,
    limit_above,
    without_jumps,
)
from gatework.tasks.forecast.data.panel import Framing, Origins, Panel
from gatework.tasks.forecast.data.seasons import are_day_and_week
from gatework.tasks.forecast.data.shocks import (
    RECENT,
    Moves,
    Shocks,
    allowances,
    allowing_for,
    find_moves,
    find_shocks,
)
from gatework.tasks.forecast.data.splits import learning_origins
from gatework.tasks.forecast.model.fitted import Blueprint, FittedModel
from gatework.tasks.forecast.model.naive import Naive
from gatework.tasks.forecast.pretrained import (
    ARCHITECTURE,
    PretrainedNetwork,
    context_length,
    load_pretrained,
)
from gatework.tasks.forecast.pretrained.features import usable_periods
from gatework.tasks.forecast.pretrained.filters import WINDOW

Point = Literal["median", "mean"]
PRETRAINED_VALUES = 2**17  # in one call of that network; a step of its window or horizon counts as four
JUMP_VALUES = 2_000_000  # in the windows that show how large jumps get


@dataclass(frozen=True)
class Mix:
    """How the members' forecasts are combined. Each tuple has an entry for each target."""

    pretrained: tuple[float, ...]  # the pretrained network's weight; the fitted model has the rest
    interval_scale: tuple[float, ...]  # a factor on the interval's distances from the median
    mean_scale: tuple[float, ...]  # and one on the mean
    naive: tuple[Naive | None, ...]  # delivered in place of both members
    # The most `disagreement` for which the weights hold; at twice that, the pretrained network has them all.
    tolerance: tuple[float, ...] = ()  # empty where they always hold

    @classmethod
    def of(cls, weights: list[float]) -> "Mix":
        """With nothing calibrated."""
        ones = (1.0,) * len(weights)
        return cls(tuple(weights), ones, ones, (None,) * len(weights))

    @property
    def uses_pretrained(self) -> bool:
        return any(self.pretrained) or bool(self.tolerance)

    def only(self, pretrained: bool) -> "Mix":
        """With one member in all cases."""
        return replace(self, pretrained=(float(pretrained),) * len(self.pretrained), tolerance=())


@dataclass(frozen=True)
class Design:
    """Every setting that a forecast depends on. A model file keeps it."""

    framing: Framing
    mix: Mix
    bounds: tuple[Bounds, ...]
    adjustments: Adjustments | None = None
    fitted: Blueprint | None = None
    architecture: int | None = None  # of the pretrained network; None where there is none
    periods: tuple[int, ...] = ()  # that the series may have, whether or not they show them yet
    fine_tuned: bool = False  # whether that network has also learned from the user's rows
    asinh_scale: float = 0.0  # as in `View`, for that network and all targets
    # For each target, the jump above which a change of level is taken out of its history; empty for never.
    jump_limits: tuple[float, ...] = ()
    shock_limits: tuple[float, ...] = ()  # likewise, the size above which a move is a shock
    closes_weekly: bool = False  # whether their zeros follow the second period, and not the first

    @property
    def told_periods(self) -> tuple[int, ...]:
        """For the pretrained network. Until it is fine-tuned, it trusts the shorter one too much."""
        return (
            usable_periods(self.periods)[1:] if self.closes_weekly and not self.fine_tuned else self.periods
        )

    @property
    def season(self) -> int:
        """The shortest of `periods` that the network uses, or 1."""
        return min(usable_periods(self.periods), default=1)

    def check_against(self, schema: Schema) -> None:
        """A model file is not trusted."""
        mix, adjustments = self.mix, self.adjustments
        each_target = [mix.pretrained, mix.interval_scale, mix.mean_scale, mix.naive, self.bounds]
        sound = [
            {len(each) for each in each_target} == {len(schema.targets)},
            all(0 <= weight <= 1 for weight in mix.pretrained),
            all(scale >= 0 for scale in mix.interval_scale + mix.mean_scale),
            len(mix.tolerance) in (0, len(schema.targets)) and all(each > 0 for each in mix.tolerance),
            self.architecture == ARCHITECTURE or (self.architecture is None and not mix.uses_pretrained),
            self.fitted.framing == self.framing if self.fitted else {*mix.pretrained} == {1},
            0 <= self.asinh_scale < np.inf,
            {len(self.jump_limits), len(self.shock_limits)} <= {0, len(schema.targets)},
            all(each > 0 for each in self.jump_limits + self.shock_limits),
            all(2 <= period <= 10**7 for period in self.periods),
            adjustments is None
            or (len(adjustments.relative), len(adjustments.ranges))
            == (len(schema.targets), len(schema.future)),
        ]
        if not all(sound):
            raise ValueError("its parts do not match its columns")
        if self.fitted:
            self.fitted.check_against(schema)


class Members(NamedTuple):
    """Each member's forecast of the base; None for one that is absent or was not needed."""

    pretrained: Tensor | None  # (5, B, H): the median, the interval's ends, the mean, and the width at 80%
    fitted: Tensor | None  # (4, B, H): the median, those ends, and the linear path alone
    naive: dict[Naive, Tensor]  # each (B, H)
    shocks: Tensor | None  # (4, B, H), as `allowances` gives them


class Forecasts(NamedTuple):
    """Each is (B, H), in the data's units."""

    forecast: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@cache
def shipped_network() -> PretrainedNetwork:
    """One instance serves every model of a process, so it must never be trained."""
    return load_pretrained().requires_grad_(False)


class Ensemble(nn.Module):
    def __init__(
        self,
        design: Design,
        adjuster: Adjuster | None,
        fitted: FittedModel | None,
        pretrained: PretrainedNetwork | None,
    ) -> None:
        super().__init__()
        self.design, self.adjuster, self.fitted, self.pretrained = design, adjuster, fitted, pretrained

    @classmethod
    def untrained(cls, design: Design, schema: Schema) -> "Ensemble":
        """For a model file's tensors to fill."""
        adjuster = Adjuster(design.adjustments, schema.frequency) if design.adjustments else None
        fitted = FittedModel(design.fitted) if design.fitted else None
        return cls(design, adjuster, fitted, PretrainedNetwork() if design.architecture else None)

    @property
    def uses_fitted(self) -> bool:
        return min(self.design.mix.pretrained) < 1

    @property
    def events(self) -> tuple[Event, ...]:
        return self.adjuster.settings.events if self.adjuster else ()

    @property
    def fitted_lookback(self) -> int:
        """The rows without which a forecast suffers. The pretrained network takes as many as there are."""
        return self.fitted.lookback if self.fitted and self.uses_fitted else 0

    @property
    def lookback(self) -> int:
        """How many last rows a forecast reads."""
        lookbacks = [naive.lookback for naive in self.design.mix.naive if naive]
        if self.fitted:
            lookbacks.append(self.fitted.lookback)
        if self.design.mix.uses_pretrained:
            lookbacks.append(context_length(self.design.periods))
        return max(lookbacks)

    @torch.inference_mode()
    def adjust(self, panel: Panel, hindsight: bool = False) -> Adjusted:
        return self.adjuster(panel, hindsight) if self.adjuster else Adjusted(panel, panel)

    @torch.no_grad()
    def members(self, base: Panel, origins: Origins, share: float, every: bool = True) -> Members:
        """Forecasts with intervals for this `share` of outcomes.

        Unless `every` member is wanted, a pretrained network that has no say is skipped.
        """
        mix, pretrained, fitted, shocks = self.design.mix, None, None, None
        if self.pretrained and (every or mix.uses_pretrained):
            pretrained = self.pretrained_forecasts(base, origins, share)
        if self.fitted:
            fitted = torch.from_numpy(self.fitted.forecast(base, origins, share))
        if self.design.shock_limits:
            shocks = torch.cat(
                [allowances(*each, base.horizon, share) for each in self.shocks_at(base, origins)], 1
            )
        return Members(pretrained, fitted, naive_forecasts({*filter(None, mix.naive)}, base, origins), shocks)

    @torch.inference_mode()
    def pretrained_forecasts(self, base: Panel, origins: Origins, share: float) -> Tensor:
        """As `Members.pretrained`."""
        context = self._context(origins)
        size = max(PRETRAINED_VALUES // (context + 4 * (min(context, WINDOW) + base.horizon)), 1)
        parts = origins.batches(size)
        return torch.cat(
            [self.ask_pretrained(self.history(base, part), base.horizon, share) for part in parts], 1
        )

    def compressed(self, values: Tensor) -> Tensor:
        """On the scale that the pretrained network works on."""
        return (values / self.design.asinh_scale).asinh() if self.design.asinh_scale else values

    def history(self, base: Panel, origins: Origins) -> Tensor:
        """(B, steps) for the pretrained network. Where a window is all gaps, it ends in a filled value."""
        history = base.windows(base.actual, origins, self._context(origins))
        empty = np.isnan(history).all(1)
        history[empty, -1:] = base.windows(base.filled, origins[empty], 1)
        return self.levelled(torch.from_numpy(history), torch.from_numpy(origins.target))

    def levelled(self, history: Tensor, target: Tensor) -> Tensor:
        """(B, steps) of these targets (B,). The pretrained network expects a return from any recent jump."""
        if not (limits := self.design.jump_limits):
            return history
        return without_jumps(history, self.design.season, torch.tensor(limits).double()[target, None])

    def shocks(self, history: Tensor, target: Tensor) -> tuple[Moves, Shocks]:
        """Of (B, steps) of these targets (B,).

        Neither a price nor a running total returns from one, and a weekend's first hours would pass for one.
        """
        design, rule = self.design, self.adjuster and self.adjuster.settings.outliers
        none = (0,) * len(design.bounds)
        runs, prices = (rule.unusual_runs or none, rule.prices or none) if rule else (none, none)
        has_weekends = are_day_and_week(usable_periods(design.periods))
        limits = [
            NEVER if is_price or bounds.total or has_weekends else limit
            for limit, is_price, bounds in zip(design.shock_limits, prices, design.bounds, strict=True)
        ]
        moves = find_moves(history, design.season)
        return moves, find_shocks(
            moves, torch.tensor(limits).double()[target, None], torch.tensor(runs)[target, None]
        )

    @torch.inference_mode()
    def shocks_at(self, base: Panel, origins: Origins) -> Iterator[tuple[Moves, Shocks]]:
        """For one batch of the origins after another."""
        size = jump_window(self.design.season)
        for part in origins.batches(JUMP_VALUES // size + 1):
            yield self.shocks(
                torch.from_numpy(base.windows(base.actual, part, size)), torch.from_numpy(part.target)
            )

    @torch.inference_mode()
    def learn_limits(self, base: Panel, stops: np.ndarray) -> None:
        """Raise the limits above the jumps and the shocks in the rows before `stops`."""
        season = self.design.season
        origins = learning_origins(base, 1, stops, 0).sample(JUMP_VALUES // jump_window(season))
        history = torch.from_numpy(base.windows(base.actual, origins, jump_window(season)))
        jumps, target = find_jumps(history, season)[0].jumps, torch.from_numpy(origins.target)
        # A window shows the move of each of its steps, so a few windows show them all.
        some = torch.from_numpy((stops[origins.series] - origins.row) % (RECENT // 2) == 0)
        sizes = find_moves(history[some], season).sizes
        self.design = replace(
            self.design,
            jump_limits=_raised(self.design.jump_limits, jumps, target),
            shock_limits=_raised(self.design.shock_limits, sizes, target[some]),
        )

    def ask_pretrained(self, history: Tensor, horizon: int, share: float) -> Tensor:
        """As `Members.pretrained`, from (B, steps)."""
        assert self.pretrained is not None
        made = self.pretrained(self.compressed(history), self.design.told_periods, horizon)
        if scale := self.design.asinh_scale:
            made = made.transformed(lambda values: scale * values.clamp(-300, 300).sinh())
        ends = made.quantile(0.5 - share / 2), made.quantile(0.5 + share / 2)
        return torch.stack([made.median, *ends, made.mean, made.quantile(0.9) - made.quantile(0.1)])

    def deliver(
        self,
        adjusted: Adjusted,
        origins: Origins,
        paths: Tensor,
        point: Point = "median",
        events: bool = True,
    ) -> Forecasts:
        """From the result of `combine` to the data's units, within the targets' bounds."""
        panel, target = adjusted.original, torch.from_numpy(origins.target)
        history = torch.from_numpy(panel.windows(panel.filled, origins, BOUNDS_LOOKBACK))
        paths = self.constrain(target, history, adjusted.restore(origins, paths, events))
        return Forecasts._make(path.numpy() for path in choose_point(paths, point))

    def constrain(self, target: Tensor, history: Tensor, paths: Tensor) -> Tensor:
        """Allow for spikes and the jumps of prices, and keep to the bounds, as in `apply_bounds`."""
        if self.adjuster:
            settings = self.adjuster.settings
            paths = follow_jumps(settings.outliers, target, history, lifted(settings.uplifts, target, paths))
        return apply_bounds(self.design.bounds, target, history, paths)

    def linear_alone(
        self, adjusted: Adjusted, origins: Origins, members: Members, point: Point = "median"
    ) -> np.ndarray | None:
        """(B, H): the forecast without any recurrent network; None where no model was fitted."""
        if members.fitted is None:
            return None
        return self.deliver(adjusted, origins, members.fitted[3].expand(4, -1, -1), point).forecast

    def forward(self, adjusted: Adjusted, origins: Origins, share: float, point: Point) -> Forecasts:
        members = self.members(adjusted.base, origins, share, every=point == "mean")
        paths = combine(members, self.design.mix, torch.from_numpy(origins.target))
        return self.deliver(adjusted, origins, paths, point)

    def _context(self, origins: Origins) -> int:
        return min(context_length(self.design.periods), int(origins.row.max()))


def _raised(limits: tuple[float, ...], found: Tensor, target: Tensor) -> tuple[float, ...]:
    return tuple(limit_above(found[target == i], limit) for i, limit in enumerate(limits))


def naive_forecasts(wanted: set[Naive] | list[Naive], panel: Panel, origins: Origins) -> dict[Naive, Tensor]:
    return {
        naive: naive(torch.from_numpy(panel.windows(panel.filled, origins, naive.lookback)), panel.horizon)
        for naive in wanted
    }


def disagreement(pretrained: Tensor, fitted: Tensor) -> Tensor:
    """(B, 1): how far apart the members' medians stay over the first steps, in widths of an 80% interval.

    It is large after a change of level, from which a model fitted to a steady series expects a return.
    """
    gap, width = (pretrained[0] - fitted[0])[:, :3].abs(), pretrained[4, :, :3]
    return torch.where(width > 0, gap / width, 0).amin(1, keepdim=True)


def combine(members: Members, mix: Mix, target: Tensor) -> Tensor:
    """(4, B, H): the median, the interval's ends and the mean, for forecasts of these targets (B,).

    Quantiles are averaged. Only the pretrained network knows how far the mean lies from the median.
    """

    def column(values: tuple[float, ...] | list[bool]) -> Tensor:
        return torch.tensor(values, dtype=torch.float64)[target, None]

    pretrained, fitted = members.pretrained, members.fitted
    if pretrained is not None and fitted is not None:
        weight = column(mix.pretrained)
        if mix.tolerance:
            excess = (disagreement(pretrained, fitted) / column(mix.tolerance) - 1).clamp(0, 1)
            weight = weight + (1 - weight) * excess
        quantiles = fitted[:3] + weight * (pretrained[:3] - fitted[:3])
    else:
        quantiles = next(each for each in (pretrained, fitted) if each is not None)[:3]
    median = quantiles[0]
    mean = median if pretrained is None else median + (pretrained[3] - pretrained[0]) * column(mix.mean_scale)
    for naive in dict.fromkeys(filter(None, mix.naive)):
        is_naive = column([each == naive for each in mix.naive]) > 0
        median, mean = (torch.where(is_naive, members.naive[naive], each) for each in (median, mean))
    lower, upper = median + (quantiles[1:] - quantiles[0]) * column(mix.interval_scale)
    paths = torch.stack([median, lower, upper, mean])
    return paths if members.shocks is None else allowing_for(members.shocks, paths)


def choose_point(paths: Tensor, point: Point) -> tuple[Tensor, Tensor, Tensor]:
    """The forecast and its interval from `combine`'s paths. The interval widens to hold the mean."""
    median, lower, upper, mean = paths
    return (median, lower, upper) if point == "median" else (mean, lower.minimum(mean), upper.maximum(mean))
