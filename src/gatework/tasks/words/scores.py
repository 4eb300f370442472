"""Accuracy for words, and precision, recall and F1 for spans as conlleval counts them."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from gatework.tasks.words.scheme import MOST_LABELS, spans_of

Tags = Sequence[Sequence[str]]


def score(found: Tags, true: Tags, has_spans: bool) -> dict[str, Any]:
    """A span is right only if its type and both its ends are. `classes` has each type, or each tag."""
    pairs = Counter(zip(chain.from_iterable(found), chain.from_iterable(true), strict=True))
    scores: dict[str, Any] = {"accuracy": sum(n for (a, b), n in pairs.items() if a == b) / pairs.total()}
    given, wanted, right = Counter[str](), Counter[str](), Counter[str]()
    if has_spans:
        for first, second in zip(map(spans_of, found), map(spans_of, true), strict=True):
            for counter, spans in ((given, first), (wanted, second), (right, {*first} & {*second})):
                counter.update(span.type for span in spans)
        scores |= _rates(right.total(), given.total(), wanted.total()) | {"spans": wanted.total()}
    else:
        for (answer, tag), number in pairs.items():
            given[answer] += number
            wanted[tag] += number
            right[tag] += number if answer == tag else 0
    classes = {
        name: {"count": wanted[name]} | _rates(right[name], given[name], wanted[name])
        for name in sorted(given | wanted)
    }
    return scores | {"classes": classes}


def headline(scores: dict[str, Any]) -> float:
    """F1 where there are spans to find, and otherwise accuracy."""
    return scores["f1" if scores.get("spans") else "accuracy"]


def _rates(right: int, given: int, wanted: int) -> dict[str, float]:
    return {
        "precision": right / max(given, 1),
        "recall": right / max(wanted, 1),
        "f1": 2 * right / max(given + wanted, 1),
    }


def commonest_labels(words: np.ndarray, labels: np.ndarray, size: int) -> np.ndarray:
    """(size,), the baseline: each word's commonest label, and for the other indices the commonest of all."""
    pairs, counts = np.unique(words * MOST_LABELS + labels, return_counts=True)
    pairs = pairs[np.argsort(-counts, kind="stable")]
    seen, first = np.unique(pairs // MOST_LABELS, return_index=True)
    commonest = np.full(size, np.bincount(labels).argmax())
    commonest[seen] = pairs[first] % MOST_LABELS
    return commonest
