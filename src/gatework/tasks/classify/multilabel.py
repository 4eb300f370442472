"""Several labels for one example: choosing them from probabilities, and scoring the choice."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor

from gatework.data.labelled.labels import Label
from gatework.tasks.labelling.scores import rates


class LabelSets(msgspec.Struct, frozen=True):
    """What the training examples' sets of labels were like."""

    as_columns: bool  # whether they came as 0/1 columns, and not as lists
    never_empty: bool
    usual: tuple[int, ...]  # the baseline's answer

    @classmethod
    def of(cls, present: np.ndarray, as_columns: bool) -> "LabelSets":
        """`present` is (examples, labels) bool. The baseline gives the commonest, as many as are usual."""
        size = max(round(present.sum(1).mean()), 1)
        usual = np.argsort(-present.sum(0), kind="stable")[:size]
        return cls(as_columns, bool(present.any(1).all()), tuple(usual.tolist()))

    def choose(self, probabilities: Tensor) -> Tensor:
        """(B, labels) bool: each that is likelier than not, and the likeliest if no example had none."""
        chosen = probabilities > 0.5
        if not self.never_empty:
            return chosen
        return chosen | (torch.arange(probabilities.shape[1]) == probabilities.argmax(1, keepdim=True))

    def chosen(self, probabilities: np.ndarray) -> np.ndarray:
        """`choose`, on an array."""
        return self.choose(torch.from_numpy(probabilities)).numpy()

    def baseline(self, truth: np.ndarray) -> np.ndarray:
        """Its answers, in the shape of `truth`."""
        return np.broadcast_to(np.isin(np.arange(truth.shape[1]), self.usual), truth.shape)


def set_scores(truth: np.ndarray, chosen: np.ndarray) -> dict[str, float]:
    """Both are (examples, labels) bool. `accuracy` counts the examples that are right in every label."""
    hits, sizes = (truth & chosen).sum(0), truth.sum(0) + chosen.sum(0)
    return {
        "accuracy": float((truth == chosen).all(1).mean()),
        "micro_f1": float(2 * hits.sum() / sizes.sum()) if sizes.any() else 1.0,
        "macro_f1": float((2 * hits[sizes > 0] / sizes[sizes > 0]).mean()) if sizes.any() else 1.0,
    }


def multilabel_scores(
    truth: np.ndarray, chosen: np.ndarray, names: Sequence[Label], sets: LabelSets
) -> dict[str, Any]:
    """Plain JSON values. `truth` may have further columns, for labels that the model lacks."""
    chosen = np.pad(chosen, ((0, 0), (0, truth.shape[1] - chosen.shape[1])))
    totals = zip(names, (truth & chosen).sum(0), truth.sum(0), chosen.sum(0), strict=True)
    usual = {"labels": [str(names[label]) for label in sets.usual]}
    return {
        "count": len(truth),
        **set_scores(truth, chosen),
        "baseline": usual | set_scores(truth, sets.baseline(truth)),
        "classes": {str(name): rates(*counts) for name, *counts in totals},
    }
