"""Finds level shifts in windows, and moves the older values to the newest level.

A model that was fitted to a steady series forecasts about the mean of its window, which after a shift
is neither level. It is written in tensor operations that ONNX has. Shapes: B windows, L steps.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

SHIFTS = 2  # in one window: a change of level, and the return from it
LEAST_RUN = 4  # steps at the newest level; a shorter run is an outlier
MOST_EVIDENCE = 12  # steps; with more, a slow swing would count for as much as a large shift
LEAST_LIMIT, MARGIN = 25.0, 1.25  # white noise seldom passes the first; the second is a factor on a record


def find_shifts(history: Tensor, period: int) -> tuple[Tensor, Tensor]:
    """Stepwise regression of `history` (B, L) on step functions, beside a mean for each phase of `period`.

    Returns:
        Each shift's part in the history (B, SHIFTS, L), which is zero at the last step, and its F statistic
        (B, SHIFTS).
    """
    size = history.shape[1]
    age = torch.arange(size)  # all is newest first, so that a sum over the last steps is a running sum
    cycles = ((size - 1 - age % period) // period + 1).double()  # that have each step's phase

    def deseasonalised(x: Tensor) -> Tensor:
        totals = pad(x, (0, -size % period)).unflatten(1, (-1, period)).sum(1)
        return x - totals.index_select(1, age % period) / cycles

    residual = deseasonalised(history.flip(1))
    rounding = 1e-6 * residual.square().mean(1, keepdim=True) + 1e-20 * history[:, -1:].square()
    # The squared length of each step function, without what the phases and the chosen steps explain.
    free = (1 - (2 * (age // period) + 1) / cycles).cumsum(0).expand_as(residual)
    chosen: list[tuple[Tensor, Tensor]] = []  # a step function; and its unexplained part, of length 1
    parts, gains, runs = [], [], []
    for _ in range(SHIFTS):
        allowed = (age >= LEAST_RUN - 1) & (free > 0.01)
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
        runs.append(last)
    # A spike among the last steps explains as much as a shift does, but leaves them far from one level.
    squares = residual.square().cumsum(1)
    usual, run = squares[:, -1:] / max(size - period - SHIFTS, 1), torch.cat(runs, 1)
    variance = usual.maximum(squares.gather(1, run) / (run + 1)) + rounding
    return torch.stack(parts, 1).flip(2), torch.where(variance > 0, torch.cat(gains, 1) / variance, 0)


def limit_above(statistics: Tensor) -> float:
    """The F statistic from which a shift is unlike any that training showed."""
    return max(MARGIN * float(statistics.max()) if statistics.numel() else 0, LEAST_LIMIT)


def without_shifts(history: Tensor, period: int, limit: Tensor) -> Tensor:
    """(B, L). A shift is taken out in part above `limit` (B, 1), and in whole from 1.5 times that."""
    parts, statistics = find_shifts(history, period)
    return history - (parts * (2 * (statistics / limit - 1)).clamp(0, 1)[..., None]).sum(1)
