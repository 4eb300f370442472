"""Finds level shifts in windows, and moves the older values to the newest level.

A model that has learned from steady series forecasts about the mean of its window, which after a shift
is neither level. It is written in tensor operations that ONNX has. Shapes: B windows, L steps.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from gatework.tasks.forecast.pretrained.filters import carried

SHIFTS = 2  # in one window: a change of level, and the return from it
LEAST_RUN = 3  # steps at the newest level; a shorter run is an outlier
MOST_EVIDENCE = 12  # steps; with more, a slow swing would count for as much as a large shift
LEAST_LIMIT, LEAST_JUMP = 25.0, 6.0  # an F statistic and a jump's size that noise seldom passes
MARGIN = 1.25  # a factor on the record of the training rows
CLEAR = 100.0  # the F statistic of a jump; with less, the pretrained network does better alone
ABRUPT = 0.6  # the share of a shift that one step must make; a trend or a random walk makes less
LEAST_FREEDOM = 8  # the degrees of freedom without which a jump cannot be told from noise


class Shifts(NamedTuple):
    parts: Tensor  # (B, SHIFTS, L): each shift's part in the history, which is zero at the last step
    statistics: Tensor  # (B, SHIFTS): its F statistic
    jumps: Tensor  # (B, SHIFTS): its first step over the usual one; 0 unless it is clear and abrupt
    runs: Tensor  # (B, SHIFTS): the steps since it


def find_shifts(history: Tensor, period: int) -> Shifts:
    """Stepwise regression of `history` (B, L) on step functions, beside a mean for each phase of `period`.

    NaN marks a gap.
    """
    size = history.shape[1]
    age = torch.arange(size)  # all is newest first, so that a sum over the last steps is a running sum
    known = (~history.isnan()).double().flip(1)
    values, count = history.nan_to_num().flip(1), known.cumsum(1)

    def by_cycle(x: Tensor) -> Tensor:
        return pad(x, (0, -size % period)).unflatten(1, (-1, period))

    def phase_totals(x: Tensor) -> Tensor:
        return by_cycle(x).sum(1).index_select(1, age % period)

    def deseasonalised(x: Tensor) -> Tensor:
        return (x - phase_totals(x * known) / cycles) * known

    cycles = phase_totals(known).clamp_min(1)
    residual = deseasonalised(values)
    rounding = 1e-6 * residual.square().mean(1, keepdim=True) + 1e-20 * values[:, :1].square()
    # The squared length of each step function, without what the phases and the chosen steps explain.
    free = (known - known * (2 * by_cycle(known).cumsum(1).flatten(1)[:, :size] - 1) / cycles).cumsum(1)
    chosen: list[tuple[Tensor, Tensor]] = []  # a step function; and its unexplained part, of length 1
    parts, gains, places = [], [], []
    for _ in range(SHIFTS):
        allowed = (count * known >= LEAST_RUN) & (free > 0.01)
        gain, last = torch.where(allowed, residual.cumsum(1).square() / free, 0).max(1, keepdim=True)
        step = (age <= last).double()
        unexplained = deseasonalised(step)
        for earlier_step, direction in chosen:
            overlap = (unexplained * direction).sum(1, keepdim=True)
            step, unexplained = step - overlap * earlier_step, unexplained - overlap * direction
        length = unexplained.square().sum(1, keepdim=True).clamp_min(0.01).sqrt()
        step, direction = step / length, unexplained / length
        height = (residual * direction).sum(1, keepdim=True) * (gain > 0)
        residual, free = residual - height * direction, free - direction.cumsum(1).square()
        chosen.append((step, direction))
        parts.append(height * (step - step[:, :1]))
        gains.append(height.square() * (MOST_EVIDENCE / length.square()).clamp_max(1))
        places.append(last)
    # A spike among the last steps explains as much as a shift does, but leaves them far from one level.
    squares, place = residual.square().cumsum(1), torch.cat(places, 1)
    freedom = (count[:, -1:] - period - SHIFTS).clamp_min(1)
    variance = (squares[:, -1:] / freedom).maximum(squares.gather(1, place) / (place + 1)) + rounding
    statistics = torch.where(variance > 0, torch.cat(gains, 1) / variance, 0)

    # A first step is judged beside other cycles' steps, since in few cycles a trend passes for a sawtooth.
    stacked, paired = torch.stack(parts, 1), known * (count < count[:, -1:])
    changes, heights = _changes(carried(history).flip(1)) * paired, _changes(stacked.sum(1)).gather(1, place)
    others = (phase_totals(changes) - changes) / (phase_totals(paired) - 1).clamp_min(1)
    first_steps = (changes - others).gather(1, place) * heights.sign()
    usual = _changes(residual).abs().sum(1, keepdim=True) / (freedom * count[:, -1:]).sqrt() + rounding.sqrt()
    counts = (first_steps > ABRUPT * heights.abs()) & (statistics > CLEAR) & (freedom >= LEAST_FREEDOM)
    return Shifts(stacked.flip(2), statistics, torch.where(counts, first_steps / usual, 0), place + 1)


def _changes(newest_first: Tensor) -> Tensor:
    return pad(newest_first[:, :-1] - newest_first[:, 1:], (0, 1))


def limit_above(found: Tensor, least: float) -> float:
    """The statistic or jump from which a shift is unlike any that training showed."""
    return max(MARGIN * float(found.max()) if found.numel() else 0, least)


def _taken(found: Tensor, limit: Tensor) -> Tensor:
    """A shift is taken out in part above `limit` (B, 1), and in whole from 1.5 times that."""
    return (2 * (found / limit - 1)).clamp(0, 1)[..., None]


def without_shifts(history: Tensor, period: int, limit: Tensor) -> Tensor:
    """(B, L), without the shifts whose F statistic is above `limit` (B, 1)."""
    shifts = find_shifts(history, period)
    return history - (shifts.parts * _taken(shifts.statistics, limit)).sum(1)


def jump_window(period: int) -> int:
    """The last steps in which a jump is sought. The pretrained network follows an older one by itself."""
    return max(56, 4 * period)


def recent_scale(history: Tensor, period: int) -> tuple[Tensor, Tensor, Tensor]:
    """The `jump_window` of (B, any steps); the same to measure moves in; and (B, 1) whether that is relative.

    It is, as logarithms, where no value is negative. A zero, as on a closed day, then counts as a gap.
    """
    size = jump_window(period)
    recent = pad(history, (size, 0), value=torch.nan).index_select(1, torch.arange(size) + history.shape[1])
    is_relative = ~(recent < 0).any(1, keepdim=True)
    logarithms = torch.where(recent > 0, recent, torch.nan).log()
    return recent, torch.where(is_relative, logarithms, recent), is_relative


def find_jumps(history: Tensor, period: int) -> tuple[Shifts, Tensor]:
    """The shifts in the last steps of (B, any steps), and (B, 1) whether they are of its logarithms."""
    _, values, is_relative = recent_scale(history, period)
    return find_shifts(values, period), is_relative


def without_jumps(history: Tensor, period: int, limit: Tensor) -> Tensor:
    """(B, any steps), without the shifts whose jump is above `limit` (B, 1). Its trends stay."""
    shifts, is_relative = find_jumps(history, period)
    steps = history.shape[1]
    within = (torch.arange(steps) - steps + jump_window(period)).clamp_min(0)
    moved = (shifts.parts * _taken(shifts.jumps, limit)).sum(1).index_select(1, within)
    return torch.where(is_relative, history * (-moved).exp(), history - moved)
