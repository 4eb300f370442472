"""What the search expects of a transcript before it has heard it: character language models."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import torch
from scipy.special import log_softmax
from torch import Tensor

from gatework.tasks.text.language_model import LanguageModel

ORDER = 5
_LEAST_CLIPS = 3  # in which a kept n-gram occurs, so that the model holds nothing from a single transcript
_MOST_NGRAMS = 100_000
_DISCOUNT = 0.8

Context = tuple[Any, np.ndarray]  # a model's state, and its score for each class that may follow


class Prior(Protocol):
    def start(self) -> Context: ...

    def advance(self, state: Any, token: int) -> Context: ...


def _centred(log_probabilities: np.ndarray) -> np.ndarray:
    """With the entropy added, a typical character costs nothing, so short transcripts are not favoured."""
    return log_probabilities - np.exp(log_probabilities) @ log_probabilities


def count_ngrams(transcripts: Iterable[str], characters: str, earlier: Tensor | None = None) -> Tensor:
    """(n-grams, 1 + ORDER) int32: a count, and then tokens. 0 is a text's start, and -1 pads on the left."""
    tokens = {character: token for token, character in enumerate(characters, 1)}
    counts, clips = Counter[tuple[int, ...]](), Counter[tuple[int, ...]]()
    for text in transcripts:
        row = (0, *map(tokens.__getitem__, text))
        found = [row[end - n : end] for end in range(2, len(row) + 1) for n in range(1, min(end, ORDER) + 1)]
        counts.update(found)
        clips.update({*found})
    kept = Counter({ngram: count for ngram, count in counts.items() if clips[ngram] >= _LEAST_CLIPS})
    kept.update(_as_counts(earlier) if earlier is not None else {})
    rows = [(count, *[-1] * (ORDER - len(ngram)), *ngram) for ngram, count in kept.most_common(_MOST_NGRAMS)]
    return torch.tensor(rows, dtype=torch.int32).view(-1, 1 + ORDER)


def _as_counts(table: Tensor) -> dict[tuple[int, ...], int]:
    return {tuple(token for token in ngram if token >= 0): count for count, *ngram in table.tolist()}


class NgramPrior:
    """Interpolated absolute discounting. What was too rare to keep goes to the shorter context."""

    def __init__(self, table: Tensor, classes: int, weight: float) -> None:
        self._counts, self._classes, self._weight = _as_counts(table), classes, weight
        self._following: dict[tuple[int, ...], dict[int, int]] = defaultdict(dict)
        for ngram, count in self._counts.items():
            self._following[ngram[:-1]][ngram[-1]] = count
        self._scores = lru_cache(maxsize=2**22 // classes)(self._compute)

    def start(self) -> Context:
        return self.advance((), 0)

    def advance(self, state: tuple[int, ...], token: int) -> Context:
        history = (*state, token)[1 - ORDER :]
        return history, self._scores(history)

    def _compute(self, history: tuple[int, ...]) -> np.ndarray:
        chances = np.full(self._classes, 1 / self._classes)
        for start in range(len(history), -1, -1):
            if following := self._following.get(history[start:]):
                seen = np.zeros(self._classes)
                seen[[*following]] = np.array([*following.values()]) - _DISCOUNT
                total = max(self._counts.get(history[start:], 0), sum(following.values()))
                chances = (seen + (total - seen.sum()) * chances) / total
        return self._weight * _centred(np.log(chances))


class RecurrentPrior:
    """A `LanguageModel`, with a forked stream for each prefix."""

    def __init__(self, model: LanguageModel, characters: str, weight: float) -> None:
        self._reader, self._weight = model._reader.copy(), weight
        self._tokens = np.array([0, *map(model.alphabet_.token, characters)])
        self._newline = model.alphabet_.token("\n")

    def start(self) -> Context:
        reader = self._reader.copy()
        output = reader.restart()
        return self._scored(reader, reader.step(self._newline) if self._newline else output)

    def advance(self, state: Any, token: int) -> Context:
        reader = state.copy()
        return self._scored(reader, reader.step(self._tokens[token]))

    def _scored(self, reader: Any, output: np.ndarray) -> Context:
        return reader, self._weight * _centred(log_softmax(reader.logits(output)))[self._tokens]
