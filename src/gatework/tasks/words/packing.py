"""Sequences of unequal lengths without padding, in the order of torch's `PackedSequence`."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence


class Packing:
    """The N items of B sequences: every first item, then every second, with the longest sequence in front.

    Args:
        lengths: (B,), each at least 1.

    Attributes:
        sizes: (T,), the sequences that reach each step.
        starts: (T,), the place of each step's first item.
        rows: (N,), the sequence of each item.
        steps: (N,), its position in that sequence.
        first: (B,), the place of each sequence's first item.
        last: (B,), that of its last.
        previous: (N - B,), for each item from place B on, the place of the one before it in its sequence.
    """

    def __init__(self, lengths: np.ndarray) -> None:
        order = np.argsort(-lengths, kind="stable")
        self.sizes = len(lengths) - np.bincount(lengths).cumsum()[:-1]
        self.starts = self.sizes.cumsum() - self.sizes
        self.steps = np.repeat(np.arange(len(self.sizes)), self.sizes)
        rank = np.arange(len(self.steps)) - self.starts[self.steps]
        self.rows, self.first = order[rank], order.argsort()
        self.last = self.starts[lengths - 1] + self.first
        self.previous = (self.starts[self.steps - 1] + rank)[len(lengths) :]

    def pack(self, x: Tensor) -> PackedSequence:
        """`x` is (N, features)."""
        return PackedSequence(x, torch.from_numpy(self.sizes))

    def links(self) -> list[tuple[slice, slice]]:
        """For each step but the first: the places of the items before its own, and of its own."""
        starts, sizes = self.starts.tolist(), self.sizes.tolist()
        return [
            (slice(before, before + size), slice(start, start + size))
            for before, start, size in zip(starts, starts[1:], sizes[1:], strict=False)
        ]
