"""Sequences of unequal lengths, kept end to end and taken out in padded batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

_STEPS_IN_A_BATCH = 2**14  # when predicting


@dataclass(frozen=True, eq=False)
class Sequences:
    values: np.ndarray  # (all steps, ...): tokens, or scaled channels
    lengths: np.ndarray  # (sequences,), each at least 1
    starts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, lengths: Sequence[int] | np.ndarray) -> "Sequences":
        sizes = np.asarray(lengths, np.int64)
        return cls(values, sizes, np.cumsum(sizes) - sizes)

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(np.split(self.values, self.starts[1:]))

    def padded(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """(B, T, ...) and the lengths (B,). The padding repeats each sequence's last step."""
        lengths = self.lengths[rows]
        steps = np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
        return torch.from_numpy(self.values[self.starts[rows, None] + steps]), torch.from_numpy(lengths)

    def ends(self, most: int) -> "Sequences":
        """Each without its middle, if it has more than `most` steps."""
        step = np.arange(len(self.values)) - np.repeat(self.starts, self.lengths)
        kept = (step < most // 2) | (np.repeat(self.lengths, self.lengths) - step <= most // 2)
        return Sequences.of(self.values[kept], np.minimum(self.lengths, most))


def by_length(lengths: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Positions in `rows`, in batches of like lengths and of bounded size."""
    order, start = np.argsort(-lengths[rows], kind="stable"), 0
    while start < len(order):
        size = max(_STEPS_IN_A_BATCH // lengths[rows[order[start]]], 1)
        yield order[start : start + size]
        start += size


@torch.no_grad()
def logits_of(network: nn.Module, sequences: Sequences, rows: np.ndarray) -> np.ndarray:
    """(rows, classes), from a network in eval mode."""
    device, batches = next(network.parameters()).device, list(by_length(sequences.lengths, rows))
    parts = [network(*(each.to(device) for each in sequences.padded(rows[batch]))) for batch in batches]
    return torch.cat(parts).cpu().double().numpy()[np.argsort(np.concatenate(batches))]
