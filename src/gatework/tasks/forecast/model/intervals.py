"""Prediction intervals: how many expected errors wide one must be to hold a given share of outcomes."""

import numpy as np
import torch
from torch import Tensor

from gatework.base.errors import InputError
from gatework.base.wording import option

LEVELS = np.linspace(0, 0.99, 100)
PRIOR_WEIGHT = 10  # in independent errors


def as_share(level: float) -> float:
    """80 and 0.8 both mean 80%."""
    share = level / 100 if level >= 1 else level
    if not 0.05 <= share <= LEVELS[-1]:
        raise InputError(
            f"An interval cannot hold {level}% of outcomes. Give {option('level')} from 5 to 99."
        )
    return share


def calibrate(errors: np.ndarray, target: np.ndarray, targets: int) -> Tensor:
    """Half-widths (targets, LEVELS) from held-out `errors` (origins, H), each over its expected size.

    Few errors say little, so each target leans on all targets, and those on a normal distribution.
    """
    normal = torch.special.ndtri(torch.from_numpy(0.5 + LEVELS / 2)).numpy() * np.sqrt(np.pi / 2)
    pooled = _blend(errors, normal)
    return torch.tensor(np.array([_blend(errors[target == i], pooled) for i in range(targets)])).float()


def _blend(errors: np.ndarray, prior: np.ndarray) -> np.ndarray:
    known = np.abs(errors[~np.isnan(errors)])
    if not len(known):
        return prior
    independent = len(known) / errors.shape[1] ** 1.5  # horizons overlap, and errors within one go together
    return prior + (np.quantile(known, LEVELS) - prior) * independent / (independent + PRIOR_WEIGHT)


def half_width(widths: Tensor, share: float) -> Tensor:
    """(targets,) from a table that `calibrate` made."""
    return torch.tensor([np.interp(share, LEVELS, row) for row in widths.numpy()]).float()
