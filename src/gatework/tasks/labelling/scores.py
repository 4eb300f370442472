"""Scores that follow from a confusion matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gatework.data.labelled.labels import Label


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """(classes, classes), with a row for each true class."""
    return np.bincount(truth.astype(np.int64) * classes + predicted, minlength=classes**2).reshape(
        classes, -1
    )


def rates(hits: int, true: int, predicted: int) -> dict[str, Any]:
    """A rate is None where it has nothing to be a share of."""
    return {
        "count": int(true),
        "precision": float(hits / predicted) if predicted else None,
        "recall": float(hits / true) if true else None,
        "f1": float(2 * hits / (true + predicted)) if true + predicted else None,
    }


def class_scores(matrix: np.ndarray, names: Sequence[Label], skip: int | None = None) -> dict[str, Any]:
    """Plain JSON values. `skip` is a class that has a place in the matrix only."""
    totals = zip(names, matrix.diagonal(), matrix.sum(1), matrix.sum(0), strict=True)
    classes = {str(name): rates(*counts) for number, (name, *counts) in enumerate(totals) if number != skip}
    return {"classes": classes, "confusion": {"labels": [*map(str, names)], "matrix": matrix.tolist()}}


def label_scores(matrix: np.ndarray, names: Sequence[Label], commonest: int) -> dict[str, Any]:
    """The baseline always answers with the class that was commonest in training."""
    true, present = matrix.sum(1), matrix.sum(1) > 0
    return {
        "count": int(true.sum()),
        "accuracy": float(matrix.trace() / true.sum()),
        "balanced_accuracy": float((matrix.diagonal()[present] / true[present]).mean()),
        "macro_f1": float((2 * matrix.diagonal()[present] / (true + matrix.sum(0))[present]).mean()),
        "baseline": {
            "label": str(names[commonest]),
            "accuracy": float(true[commonest] / true.sum()),
            "balanced_accuracy": float(present[commonest] / present.sum()),
        },
    } | class_scores(matrix, names)
