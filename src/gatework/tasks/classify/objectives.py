"""What a network's outputs stand for: one class, or several labels. `tasks/regress` adds numbers."""

from abc import ABC, abstractmethod

import numpy as np
import pandas as pd
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from gatework.tasks.classify import ngrams
from gatework.tasks.training.clock import Clock


class Objective(ABC):
    """The answers to the training examples, and how outputs are judged against them.

    Attributes:
        outputs: Of a network.
        strata: (examples,) whole numbers. Each fold gets its share of each.
        weights: (examples,), how often each signal is drawn.
        mixup: Whether a blend of two signals has the blend of their answers, and a louder one the same.
    """

    outputs: int
    strata: np.ndarray
    weights: np.ndarray
    mixup = True

    @abstractmethod
    def targets(self, rows: np.ndarray) -> np.ndarray:
        """(rows, outputs) float32"""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """The mean over the batch. Both are (B, outputs)."""

    @abstractmethod
    def ngram_weights(self, features: sparse.csr_array, rows: np.ndarray, clock: Clock) -> np.ndarray:
        """(parts, F + 1, outputs): linear models of these rows. The first is 0 if time runs out."""

    def usual_gains(self, parts: int) -> np.ndarray:
        """(parts,): of the network, of each linear model, and after a warm start of the earlier one."""
        return np.array([0.5, 0.5, 0.2, 0.0, 1.0])[:parts]


class OneClass(Objective):
    """`labels` (examples,) are the numbers of the classes. Rare ones are drawn more often."""

    def __init__(self, labels: np.ndarray, classes: int) -> None:
        self.outputs, self.strata = classes, labels.astype(np.int64)
        self.weights = np.bincount(self.strata)[self.strata] ** -0.5

    def targets(self, rows: np.ndarray) -> np.ndarray:
        return (self.strata[rows, None] == np.arange(self.outputs)).astype(np.float32)

    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        return functional.cross_entropy(outputs, targets, label_smoothing=smoothing)

    def ngram_weights(self, features: sparse.csr_array, rows: np.ndarray, clock: Clock) -> np.ndarray:
        cells = self.strata[rows], np.arange(len(rows))
        members = sparse.csr_array((np.ones(len(rows)), cells), (self.outputs, len(rows)))
        return ngrams.fit_weights(features[rows], members, clock, exclusive=True)


class SeveralLabels(Objective):
    """`present` (examples, labels) bool says which each example has."""

    def __init__(self, present: np.ndarray) -> None:
        self.present, self.outputs, self.weights = present, present.shape[1], np.ones(len(present))
        by_rarity = present[:, np.argsort(present.sum(0), kind="stable")]
        self.strata = pd.factorize(np.where(present.any(1), by_rarity.argmax(1), -1))[0]

    def targets(self, rows: np.ndarray) -> np.ndarray:
        return self.present[rows].astype(np.float32)

    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """Without smoothing, which would drown a rare label."""
        return functional.binary_cross_entropy_with_logits(outputs, targets) * self.outputs

    def ngram_weights(self, features: sparse.csr_array, rows: np.ndarray, clock: Clock) -> np.ndarray:
        members = sparse.csr_array(self.present[rows].T, dtype=np.float64)
        return ngrams.fit_weights(features[rows], members, clock, exclusive=False)
