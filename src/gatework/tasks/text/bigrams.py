"""How often each character follows another. Counts remember the rare pairs that a network forgets."""

import numpy as np
import torch
from torch import Tensor

from gatework.tasks.text.alphabet import UNKNOWN, Tokens

_DISCOUNT = 0.75
_BLOCK = 2**24
_SHIFT = 15  # a token has at most this many bits


def count_pairs(tokens: Tokens, earlier: Tensor | None = None) -> Tensor:
    """(P, 3): each pair's first token, second token and count, in order, added to any `earlier` counts."""
    first, second, counts = np.zeros((3, 0), np.int64) if earlier is None else earlier.numpy().T
    keys = first << _SHIFT | second
    for start in range(0, len(tokens) - 1, _BLOCK):
        block = tokens[start : start + _BLOCK + 1].astype(np.int32)
        new, times = np.unique(block[:-1] << _SHIFT | block[1:], return_counts=True)
        keys, places = np.unique(np.concatenate([keys, new]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([counts, times])).clip(max=2**31 - 1)
    return torch.from_numpy(np.stack([*np.divmod(keys, 1 << _SHIFT), counts], 1).astype(np.int32))


def are_pairs(pairs: Tensor, size: int) -> bool:
    """Whether a file's tensor could have come from `count_pairs`, with tokens below `size`."""
    first, second, counts = pairs.T
    is_sound = (pairs.min() >= 0) & (first.maximum(second).max() < size) & (counts.min() > 0)
    return pairs.dtype == torch.int32 and bool(is_sound & (first.diff() >= 0).all())


class Bigrams:
    """A bigram model with interpolated Kneser-Ney smoothing.

    Args:
        pairs: From `count_pairs`.
        size: V, the number of tokens.
    """

    def __init__(self, pairs: Tensor, size: int) -> None:
        first, self._second, counts = pairs.numpy().T
        self._starts = first.searchsorted(np.arange(size + 1))
        self._kept = ((counts - _DISCOUNT) / np.bincount(first, counts)[first]).astype(np.float32)
        self._spare = (1 - np.bincount(first, self._kept, size)).clip(1e-6).astype(np.float32)
        contexts = np.bincount(self._second, minlength=size) + 0.1
        contexts[UNKNOWN] += (contexts < 2).sum()  # unseen characters are about as frequent as the rarest
        self._lower = (contexts / contexts.sum()).astype(np.float32)

    def log_probabilities(self, tokens: np.ndarray) -> np.ndarray:
        """(B, V), for the token after each of these B."""
        rows = self._spare[tokens, None] * self._lower
        for row, token in zip(rows, tokens.tolist(), strict=True):
            own = slice(self._starts[token], self._starts[token + 1])
            row[self._second[own]] += self._kept[own]
        return np.log(rows, out=rows)
