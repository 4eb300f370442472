"""A classifier's scores on the examples that training held out."""

import msgspec
import numpy as np
import torch

from gatework.base.wording import count
from gatework.tasks.classify.fitting import OutOfFold
from gatework.tasks.classify.multilabel import LabelSets, set_scores
from gatework.tasks.estimator import HeldOut


class Validation(msgspec.Struct, frozen=True):
    """Accuracy, or with several labels micro F1, on examples that were held out of what scored them."""

    examples: int
    accuracy: float
    recurrent: float | None = None  # for text, each part alone
    ngrams: float | None = None
    baseline: float = 0.0  # that of always giving the commonest

    def as_held_out(self, several_labels: bool) -> HeldOut:
        parts = ""
        if self.ngrams is not None:
            parts = f"network alone {self.recurrent:.3f}, n-grams alone {self.ngrams:.3f}"
        sample = count(self.examples, "held-out example")
        name, baseline = "Accuracy", "The commonest label"
        if several_labels:
            name, baseline = "Micro F1", "Choosing the commonest labels"
        return HeldOut(name, self.accuracy, True, sample, self.baseline, baseline, parts)


def validate(held: OutOfFold, truth: np.ndarray, sets: LabelSets | None) -> Validation:
    def score(logits: np.ndarray) -> float:
        if sets:
            return set_scores(truth, sets.chosen(torch.from_numpy(logits).sigmoid().numpy()))["micro_f1"]
        return float((logits.argmax(1) == truth).mean())

    recurrent, ngrams = (None if part is None else score(part) for part in (held.recurrent, held.ngrams))
    usual = (
        set_scores(truth, sets.baseline(truth))["micro_f1"] if sets else np.bincount(truth).max() / len(truth)
    )
    return Validation(len(truth), score(held.outputs), recurrent, ngrams, float(usual))
