"""Numbers as the answers to texts and signals, which the classifier's networks then learn."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gatework.tasks.classify.objectives import Objective
from gatework.tasks.training.clock import Clock

_STRATA = 5


def squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    """The mean over the `targets` that are not NaN."""
    known = ~targets.isnan()
    return torch.where(known, outputs - targets.nan_to_num(), 0).square().sum() / known.sum().clamp_min(1)


class Numbers(Objective):
    """`scaled` (examples, targets) has NaN where a target is missing."""

    mixup = False

    def __init__(self, scaled: np.ndarray) -> None:
        self.scaled, self.outputs, self.weights = scaled, scaled.shape[1], np.ones(len(scaled))
        ranks = np.argsort(np.argsort(scaled[:, 0], kind="stable"))
        self.strata = ranks * min(len(scaled) // 10 + 1, _STRATA) // len(scaled)

    def targets(self, rows: np.ndarray) -> np.ndarray:
        return self.scaled[rows]

    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        return squared_error(outputs, targets)

    def ngram_weights(self, features: sparse.csr_array, rows: np.ndarray, clock: Clock) -> np.ndarray:
        """One part: a ridge regression for each target."""
        from sklearn.linear_model import Ridge

        weights = np.zeros((1, features.shape[1] + 1, self.outputs), np.float32)
        for target, column in enumerate(self.scaled.T):
            if clock.used >= 1:
                return np.zeros_like(weights)
            known = rows[~np.isnan(column[rows])]
            if len(known) and features.shape[1]:
                ridge = Ridge(1.0, solver="lsqr", tol=1e-3).fit(features[known], column[known])
                weights[0, :, target] = np.append(ridge.coef_, ridge.intercept_)
        return weights

    def usual_gains(self, parts: int) -> np.ndarray:
        return np.array([0.5, 0.5] if parts == 2 else [0.5, 0.3, 0.2])
