"""Scoring found events against true ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gatework.data.labelled.labels import Label
from gatework.tasks.labelling.scores import class_scores, confusion_matrix, rates


def pair_events(true: np.ndarray, found: np.ndarray, tolerance: int) -> np.ndarray:
    """(pairs, 2): positions in two rising lists of steps. The nearest pair up first, and each only once."""
    nearest = np.searchsorted(found, true)[:, None] + np.arange(-3, 3)
    i, j = np.repeat(np.arange(len(true)), nearest.shape[1]), nearest.ravel()
    i, j = i[(j >= 0) & (j < len(found))], j[(j >= 0) & (j < len(found))]
    distance = np.abs(true[i] - found[j])
    order = np.argsort(distance, kind="stable")[: (distance <= tolerance).sum()]
    partner: dict[int, int] = {}
    taken = set()
    for one, other in zip(i[order].tolist(), j[order].tolist(), strict=True):
        if one not in partner and other not in taken:
            partner[one] = other
            taken.add(other)
    return np.array(list(partner.items()), np.int64).reshape(-1, 2)


def event_confusion(
    truth: np.ndarray, predicted: np.ndarray, classes: int, background: int, tolerance: int
) -> np.ndarray:
    """From each step's class. The background's column counts missed events, and its row false ones."""
    true, found = np.flatnonzero(truth != background), np.flatnonzero(predicted != background)
    i, j = pair_events(true, found, tolerance).T
    matrix = confusion_matrix(truth[true[i]], predicted[found[j]], classes)
    matrix[:, background] += np.bincount(truth[np.delete(true, i)], minlength=classes)
    matrix[background] += np.bincount(predicted[np.delete(found, j)], minlength=classes)
    return matrix


def event_scores(
    matrix: np.ndarray, names: Sequence[Label], background: int, tolerance: int
) -> dict[str, Any]:
    """`events` scores the finding alone, and `classes` the finding together with the label."""
    rows, columns = np.delete(matrix, background, 0), np.delete(matrix, background, 1)
    paired = np.delete(rows, background, 1).sum()
    overall = {"tolerance": tolerance, "events": rates(paired, rows.sum(), columns.sum())}
    return overall | class_scores(matrix, names, skip=background)
