"""Sentences of unequal length, stored end to end."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from gatework.tasks.blocks.batches import Rows
from gatework.tasks.translate.subwords import PAD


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
