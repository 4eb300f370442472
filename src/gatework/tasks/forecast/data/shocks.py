"""Finds a recent move larger than any in training, or a closure, and makes the forecast allow for it.

After such a shock a real series may stay or return, and the members' intervals allow for one of the two at
most. It is written in tensor operations that ONNX has. Shapes: B windows, L steps, H steps ahead.
"""

from statistics import NormalDist
from typing import NamedTuple

import torch
from torch import Tensor

from gatework.tasks.forecast.data.level_shifts import LEAST_RUN, recent_scale
from gatework.tasks.forecast.pretrained.filters import by_cycle, carried, lagged

SPAN = 3  # the steps over which a move is measured, since a collapse seldom takes just one
LEAST_SHOCK = 6.0  # in usual moves
LEAST_MOVES = 12  # from which the usual one is known
RECENT = 12  # the last values, among which a move is a shock
FOLLOWED = 5.0  # the factor from which the median stays at the new level; below it, the members do better
RETURN = 0.3  # the share of the way back that an 80% interval reaches in one step


class Moves(NamedTuple):
    """Levels are without the season, and are logarithms where `is_relative`."""

    recent: Tensor  # (B, L): the window itself
    is_relative: Tensor  # (B, 1)
    levels: Tensor  # (B, L), NaN in a gap
    season: Tensor  # (B, period), from the first step ahead; NaN for a phase that is new, or may be closed
    usual: Tensor  # (B, 1): the upper quartile of the moves
    sizes: Tensor  # (B, L): each step's move in that unit; 0 unless the step before has moved too


class Shocks(NamedTuple):
    """Each is (B, 1)."""

    lasts: Tensor  # whether there is one, and the series has not come back
    is_followed: Tensor  # whether it is so large that the median stays at its level
    before: Tensor  # the window's usual level
    level: Tensor  # and its last
    calm: Tensor  # the values since the last large move
    closed: Tensor  # the steps for which the series has been 0, if that is unusual and has lasted; or 0


def find_moves(history: Tensor, period: int) -> Moves:
    """In the last steps of (B, any steps), where NaN marks a gap."""
    recent, values, is_relative = recent_scale(history, period)
    known, steps = ~values.isnan(), torch.arange(values.shape[1]) - values.shape[1]
    rank, held = known.long().cumsum(1), carried(values)

    # The season comes from each phase's median change, which a shock leaves as it is. With a zero beside
    # an even number of them, a change counts only as far as most cycles share it.
    changes = by_cycle(torch.where(known & (rank > 1), held - lagged(held, 1), torch.nan), period)
    cycles = (~changes.isnan()).sum(1)
    tie_breaker = torch.where(cycles % 2 == 0, 0.0, torch.nan).double()[:, None]
    typical = _quantile(torch.cat([changes, tie_breaker], 1), 0.5)[:, 0]
    trend = typical.mean(1, keepdim=True)
    season, rise = (typical - trend).cumsum(1), trend * (rank - rank[:, -1:])
    levels = values - season.index_select(1, steps % period) - rise

    counted = known & (rank > SPAN + 1) & (cycles.index_select(1, steps % period) > 1)

    def moves_of(x: Tensor) -> tuple[Tensor, Tensor]:
        moves = x - lagged(x, SPAN)
        return moves, _quantile(torch.where(counted, moves.abs(), torch.nan), 0.75).nan_to_num()

    filled = carried(levels)
    moves, usual = moves_of(filled)
    lasting = moves.abs().minimum(lagged(moves, 1) * moves.sign()).clamp_min(0)  # one odd value is no shock
    is_measured = (counted.sum(1, keepdim=True) >= LEAST_MOVES) & (usual > 1e-9 * held[:, -1:].abs())
    # Near zero, an ordinary step is a large share of the level.
    amounts, usual_amount = moves_of(torch.where(is_relative, (filled + rise).exp(), filled))
    sizes = torch.where(counted & is_measured & (amounts.abs() > 2 * usual_amount), lasting / usual, 0)

    is_unknown = (cycles == 0) | (
        is_relative & (by_cycle(torch.where(rank < rank[:, -1:], recent, 1.0), period) == 0).any(1)
    )
    return Moves(recent, is_relative, levels, torch.where(is_unknown, torch.nan, season), usual, sizes)


def find_shocks(moves: Moves, limit: Tensor, unusual_run: Tensor) -> Shocks:
    """With (B, 1) the size above which a move is a shock, and the zeros in a row that mean closed, or 0."""
    known = ~moves.levels.isnan()
    later = known.long().flip(1).cumsum(1).flip(1) - known.long()  # the values after each step
    before, level = _quantile(moves.levels, 0.5), carried(moves.levels)[:, -1:]
    is_followed = moves.is_relative & ((level - before).abs().exp() > FOLLOWED)

    # A closure hides the move from the level before it to the one after.
    rank, away = known.long().cumsum(1), max(moves.season.shape[1], LEAST_RUN)
    was_away = (rank > 1) & (rank - lagged(rank, away + 1) == 1) & ~(moves.recent == 0).any(1, keepdim=True)
    reopened = (unusual_run > 0) & is_followed & known & was_away & (later > 0)
    large = ((moves.sizes > limit) | reopened) & (later < RECENT)
    is_far = is_followed | ((level - before).abs() > limit * moves.usual / 2)
    zeros = ((moves.recent == 0) & ~known & (later == 0)).sum(1, keepdim=True)
    return Shocks(
        large.any(1, keepdim=True) & is_far & (zeros < LEAST_RUN),
        is_followed,
        before,
        level,
        torch.where(large, later, RECENT).amin(1, keepdim=True),
        zeros * ((unusual_run > 0) & (zeros >= unusual_run)),
    )


def allowances(moves: Moves, shocks: Shocks, horizon: int, share: float) -> Tensor:
    """(4, B, H): the least and the greatest median, and two values for the interval to hold; or NaN.

    That interval should hold this `share` of outcomes.
    """
    steps, level = torch.arange(horizon), shocks.level
    season, root = moves.season.index_select(1, steps % moves.season.shape[1]), (steps + 1).double().sqrt()
    stretch = NormalDist().inv_cdf(0.5 + share / 2) / NormalDist().inv_cdf(0.9)

    def in_units(x: Tensor) -> Tensor:
        return torch.where(moves.is_relative, x.exp(), x)

    near, margin = torch.where(shocks.is_followed, moves.usual * root, torch.nan), stretch * moves.usual
    starts = level, shocks.before, level - near, level + near, level - margin, level + margin
    stays, old, least, greatest, low, high = (in_units(start + season) for start in starts)
    # The longer a level has held, the less likely is a return.
    way_back = (RETURN * stretch * root / (1 + shocks.calm).double().sqrt()).clamp_max(1)
    returns = stays + way_back * (old - stays)
    found = torch.stack([least, greatest, low.minimum(returns), high.maximum(returns)])

    # A closure is as likely as not to last as long again. One that fills most of the window may be for good.
    is_shut = (steps < shocks.closed) | (2 * shocks.closed > moves.levels.shape[1])
    chance = (steps + 1) / (steps + 1 + shocks.closed).double()  # that it has reopened
    zero = torch.zeros_like(stays)
    median = torch.where(is_shut, zero, stays)
    reopens = torch.where(is_shut, (chance / (0.5 - share / 2)).clamp_max(1) * old, high.maximum(old))
    closed = torch.stack([median, median, zero, reopens])
    return torch.where(shocks.closed > 0, closed, torch.where(shocks.lasts, found, torch.nan))


def allowing_for(allowed: Tensor, paths: Tensor) -> Tensor:
    """(4, B, H): the median, the interval's ends and the mean, within what `allowances` gives."""
    least, greatest, low, high = allowed
    median = torch.where(paths[0] < least, least, torch.where(paths[0] > greatest, greatest, paths[0]))
    lower, upper, mean = paths[1:] + (median - paths[0])
    lower, upper = torch.where(low < lower, low, lower), torch.where(high > upper, high, upper)
    return torch.stack([median, lower, upper, mean])


def _quantile(x: Tensor, level: float) -> Tensor:
    """Of the known values along axis 1, which it keeps; NaN where there are none."""
    count = (~x.isnan()).sum(1, keepdim=True)
    ordered = torch.where(x.isnan(), torch.inf, x).sort(1).values
    return torch.where(count > 0, ordered.gather(1, ((count - 1).clamp_min(0) * level).long()), torch.nan)
