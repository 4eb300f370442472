"""What a target cannot do: go below zero, pass 100%, or fall."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gatework.data.values.names import words

BOUNDS_LOOKBACK = 30  # the last rows of a history that must keep to a bound
LEAST_TOTAL_STEPS, LEAST_RISES = 20, 5  # that a total must have had, without a fall, since its first rise
LARGE_RISE, RECENT_RISES = 6.0, 10  # of a total, in usual ones; and the last steps in which one counts
_PER_CENT = {"pct", "percent", "percentage", "humidity", "utilisation", "utilization"}
_FRACTION = {"fraction", "probability", "proportion"}


@dataclass(frozen=True)
class Bounds:
    """For one target. A model file keeps it. A history that breaks a bound is not held to it."""

    counts: bool = False  # the forecast stays at zero or above
    positive: bool = False  # the interval does, for as long as the forecast does
    ceiling: float | None = None
    total: bool = False  # it never falls

    def __str__(self) -> str:
        if self.total:
            return "is a running total, and never falls"
        return f"stays at {self.ceiling:g} or below" if self.ceiling else ""


def find_bounds(values: np.ndarray, owner: np.ndarray, name: str, per_cent: bool) -> Bounds:
    """From a target's known values and the series of each, both (rows,), and whether they had a % sign."""
    if not len(values):
        return Bounds()
    changes = np.diff(values)[np.diff(owner) == 0]
    rises = np.flatnonzero(changes > 0)
    total = len(rises) >= LEAST_RISES and len(changes) - rises[0] >= LEAST_TOTAL_STEPS and changes.min() >= 0
    if values.min() < 0:
        return Bounds(total=bool(total))
    # Whole numbers count something, unless they lie on a straight line.
    counts = (values == 0).sum() > 1 or (not (values % 1).any() and len(np.unique(changes)) > 1)
    said = {*words(name)}
    named = {1.0: bool(said & _FRACTION), 100.0: per_cent or "%" in name or bool(said & _PER_CENT)}
    ceiling = next((c for c in named if values.max() <= c and (named[c] or _piles_up(values, c))), None)
    return Bounds(bool(counts), True, ceiling, bool(total))


def _piles_up(values: np.ndarray, ceiling: float) -> bool:
    """Whether values have long crowded just under the ceiling, as those of a series that is free do not."""
    near = np.flatnonzero(values >= ceiling - 0.5 * values.std())
    if (values == ceiling).sum() >= 3 and values.min() < ceiling:
        return bool(
            ceiling > 1 or (values % 1).any() or len(values) >= 100
        )  # a few rare counts may yet pass 1
    touches = values.max() >= ceiling - 0.2 * values.std()
    return bool(touches and len(near) >= max(6, 0.06 * len(values)) and near[0] < 0.75 * len(values))


def apply_bounds(bounds: tuple[Bounds, ...], target: Tensor, history: Tensor, paths: Tensor) -> Tensor:
    """Hold forecasts within their bounds.

    Args:
        bounds: For each target.
        target: (B,), the target of each forecast.
        history: (B, steps), its last values, with NaN only before the first.
        paths: (paths, B, H). The first is the median.
    """

    def column(values: list[float] | list[bool]) -> Tensor:
        return torch.tensor(values, dtype=torch.float64)[target, None]

    unbounded = torch.full_like(history[:, :1], torch.inf)
    is_positive = (column([each.positive for each in bounds]) > 0) & ~(history < 0).any(1, keepdim=True)
    is_positive = is_positive & ((paths[0] >= 0) | (column([each.counts for each in bounds]) > 0))
    floor = torch.where(is_positive, torch.zeros_like(unbounded), -unbounded)
    ceiling = column([each.ceiling or torch.inf for each in bounds])
    ceiling = torch.where((history > ceiling).any(1, keepdim=True), unbounded, ceiling)
    paths = paths.maximum(floor).minimum(ceiling)
    if not any(each.total for each in bounds):
        return paths
    falls = (history[:, 1:] < history[:, :-1]).any(1, keepdim=True)
    is_total = (column([each.total for each in bounds]) > 0) & ~falls
    return torch.where(is_total, _running_maximum(_growing(history, paths).maximum(history[:, -1:])), paths)


def _growing(history: Tensor, paths: Tensor) -> Tensor:
    """A total grows on as usual after one large addition, from which the members expect a return."""
    rises = history[:, 1:] - history[:, :-1]
    known, rises = ~rises.isnan(), rises.nan_to_num()
    count, largest = known.sum(1, keepdim=True), rises.amax(1, keepdim=True)
    usual = (rises.sum(1, keepdim=True) - largest) / (count - 1).clamp_min(1)
    is_recent = rises[:, -RECENT_RISES:].amax(1, keepdim=True) == largest
    steady = history[:, -1:] + usual * torch.arange(1, paths.shape[2] + 1)
    return paths + torch.where(is_recent & (largest > LARGE_RISE * usual), steady - paths[0], 0).clamp_min(0)


def _running_maximum(paths: Tensor) -> Tensor:
    """Along the last axis. By doubling spans, since ONNX has no operator for it."""
    steps = torch.arange(paths.shape[2])
    for power in range((paths.shape[2] - 1).bit_length()):
        paths = paths.maximum(paths.index_select(2, (steps - 2**power).clamp_min(0)))
    return paths
