"""Sentences of unequal length, gathered into batches with little padding."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gatework.tasks.translate.subwords import PAD

Rows = NDArray[np.intp]


class Sentences:
    """Lists of tokens, end to end in one array."""

    def __init__(self, sentences: Sequence[Sequence[int]]) -> None:
        self.lengths = np.fromiter(map(len, sentences), np.intp, len(sentences))
        self.tokens = np.fromiter(chain.from_iterable(sentences), np.int32)
        self._starts = self.lengths.cumsum() - self.lengths

    def padded(self, rows: Rows) -> Tensor:
        """(len(rows), the longest one's length)"""
        steps = np.arange(self.lengths[rows].max())
        tokens = self.tokens.take(self._starts[rows, None] + steps, mode="clip")
        return torch.from_numpy(np.where(steps < self.lengths[rows, None], tokens, PAD)).long()


def group_by_size(order: Rows, sizes: NDArray[np.number], budget: float) -> list[Rows]:
    """Cut `order` into runs whose rows, each padded to the largest of their `sizes`, stay within `budget`."""
    cuts, largest = [0], 0
    for position, size in enumerate(sizes[order].tolist()):
        largest = max(largest, size)
        if largest * (position + 1 - cuts[-1]) > budget and position > cuts[-1]:
            cuts.append(position)
            largest = size
    return np.split(order, cuts[1:]) if len(order) else []
