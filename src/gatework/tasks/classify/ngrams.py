"""Linear scores from the runs of one to three tokens in a text. They learn well from few texts."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from gatework.tasks.classify.sequences import Sequences
from gatework.tasks.classify.vocabulary import UNKNOWN
from gatework.tasks.training.clock import Clock

LONGEST = 3
BITS = 16  # of a token in an n-gram's key
_MOST_WEIGHTS = 4_000_000
_FEW_TEXTS = 300  # among fewer, even an n-gram that occurs once is kept


@dataclass(frozen=True, eq=False)
class NGrams:
    keys: np.ndarray  # (F,) int64
    weight: np.ndarray  # (F + 1, classes) float32; the last row is the bias

    def logits(self, texts: Sequences) -> np.ndarray:
        return apply(presence(texts, self.keys), self.weight)

    def weight_for(self, keys: np.ndarray, classes: int) -> np.ndarray:
        """(len(keys) + 1, classes): the weights, with zeros for further n-grams and classes."""
        weight = np.zeros((len(keys) + 1, classes), np.float32)
        weight[np.append(np.searchsorted(keys, self.keys), len(keys)), : self.weight.shape[1]] = self.weight
        return weight


def common_keys(texts: Sequences, classes: int) -> np.ndarray:
    counts = pd.Series(_occurrences(texts)[1]).value_counts(sort=False)
    kept = counts[counts >= (1 if len(texts) < _FEW_TEXTS else 2)].nlargest(_MOST_WEIGHTS // classes)
    return np.sort(kept.index.to_numpy(np.int64))


def presence(texts: Sequences, keys: np.ndarray) -> sparse.csr_array:
    """(texts, F): which n-grams each has, scaled to a norm of 1."""
    rows, found = _occurrences(texts)
    columns = pd.Index(keys).get_indexer(pd.Index(found)).astype(np.int32)
    cells = rows[columns >= 0], columns[columns >= 0]
    matrix = sparse.csr_array((np.ones(len(cells[0]), np.float32), cells), (len(texts), len(keys)))
    sizes = np.diff(matrix.indptr)
    matrix.data[:] = np.repeat(np.maximum(sizes, 1) ** -0.5, sizes)
    return matrix


def apply(features: sparse.csr_array, weight: np.ndarray) -> np.ndarray:
    return (features @ weight[:-1] + weight[-1]).astype(np.float64)


def fit_weights(
    features: sparse.csr_array, members: sparse.csr_array, clock: Clock, exclusive: bool
) -> np.ndarray:
    """(3, F + 1, classes): a regression, naive Bayes and the prior, for validation to weigh.

    The regression is on features that are scaled by naive Bayes' log ratios (Wang and Manning, 2012).
    It is left at 0 if time runs out. `members` (classes, texts) marks the texts of each class, and
    `exclusive` says that each text has exactly one.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    (classes, texts), counts = members.shape, members.sum(1)
    weights = np.zeros((3, features.shape[1] + 1, classes), np.float32)
    inside = (members @ (features > 0)).toarray()
    outside = inside.sum(0) - inside
    ratios = np.log((inside + 1) / (outside + 1))
    ratios -= np.log(((inside + 1).sum(1, keepdims=True) + 1) / ((outside + 1).sum(1, keepdims=True) + 1))
    others = texts if exclusive else (texts - counts).clip(0.5)
    weights[1, :-1], weights[2, -1] = ratios.T, np.log(counts.clip(0.5) / others)
    separable = np.flatnonzero((counts > 0) & (counts < texts) & (features.nnz > 0))
    binary = exclusive and classes == 2
    for label in separable[1:] if binary else separable:
        if clock.used >= 1:
            weights[0] = 0
            break
        scaled = features.astype(np.float64)
        scaled.data *= ratios[label, scaled.indices]
        regression = LogisticRegression(
            C=10, solver="liblinear", dual=True, tol=0.1, max_iter=40, random_state=0
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            regression.fit(scaled, members[[label]].toarray()[0] > 0)
        weights[0, :, label] = np.append(regression.coef_[0] * ratios[label], regression.intercept_)
    if binary:  # one regression serves both, so naive Bayes must not count twice either
        weights[1, :, 0] = 0
    return weights


def _occurrences(texts: Sequences) -> tuple[np.ndarray, np.ndarray]:
    """The text and the key of each n-gram of known tokens. A key is the tokens' bits side by side."""
    tokens, text = texts.values, np.repeat(np.arange(len(texts), dtype=np.int32), texts.lengths)
    key, whole, rows, keys = tokens, tokens != UNKNOWN, [], []
    for size in range(1, LONGEST + 1):
        rows.append(text[: len(whole)][whole])
        keys.append(key[whole])
        key = (key[:-1] << BITS) | tokens[size:]
        whole = whole[:-1] & (tokens[size:] != UNKNOWN) & (text[size:] == text[:-size])
    return np.concatenate(rows), np.concatenate(keys)
