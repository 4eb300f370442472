"""Turns lengths, masks, resets and packed batches into the tables that kernels walk."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


class Ragged:
    """Any table may be None. With no `ranks`, every row takes every step.

    ranks    (B, 3), longest row first: its index, its length, and the total length of the rows above it
    offsets  (longest + 1,): the number of slots before each step
    times    each ranked row's unmasked times in turn; for packed input, each step's first position
    resets   (T + 1, B); the last row applies to the final state
    """

    def __init__(self, ranks: Any = None, offsets: Any = None, times: Any = None, resets: Any = None) -> None:
        self._tables = {"ranks": ranks, "offsets": offsets, "times": times, "resets": resets}
        self.is_ragged, self.is_empty = ranks is not None, offsets is not None and len(offsets) == 1
        self.addresses = {
            name: table.ctypes.data for name, table in self._tables.items() if table is not None
        }


DENSE = Ragged()


@lru_cache(maxsize=1)  # each layer of a stack asks for the same
def from_batch_sizes(as_bytes: bytes, positions: int) -> Ragged:
    batch_sizes = np.frombuffer(as_bytes, np.int64)
    offsets = _running_total(batch_sizes)
    if (
        batch_sizes[-1] < 1
        or offsets[-1] != positions
        or batch_sizes[0] > positions
        or (batch_sizes[1:] > batch_sizes[:-1]).any()
    ):
        raise RuntimeError(
            "batch_sizes must be positive, never grow, and add up to the rows of the packed data"
        )
    lengths = _count_above(batch_sizes)
    return Ragged(_ranks(np.arange(len(lengths)), lengths), offsets, offsets)


def from_flags(
    steps: int, lengths: Integers | None, mask: NDArray[np.bool_] | None, reset: NDArray[np.bool_] | None
) -> Ragged:
    """`lengths` is (B,), and `mask` and `reset` are (T, B)."""
    resets = None
    if reset is not None:
        resets = np.zeros((steps + 1, reset.shape[1]), dtype=np.bool_)
        resets[:-1] = reset
    if lengths is not None:
        if lengths.min() < 0 or lengths.max() > steps:
            raise ValueError(
                f"lengths must be between 0 and the {steps} steps of the input, got {lengths.tolist()}"
            )
        if mask is not None or reset is not None:
            within = np.arange(steps)[:, None] < lengths
            mask = within if mask is None else mask & within
    if mask is not None:
        lengths = np.count_nonzero(mask, axis=0)
    if lengths is None:
        return Ragged(resets=resets)
    order = np.argsort(-lengths, kind="stable")
    lengths = lengths[order]
    times = None
    if mask is not None:
        times = np.flatnonzero(mask.T[order]) - np.repeat(np.arange(len(order)) * steps, lengths)
        resets = resets if resets is None else _postponed(resets, mask)
    return Ragged(_ranks(order, lengths), _running_total(_count_above(lengths)), times, resets)


def _postponed(resets: NDArray[np.bool_], mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Move each reset at a masked step to the row's next real step, or to its end."""
    seen = np.cumsum(resets, axis=0)
    applied = np.maximum.accumulate(seen[:-1] * mask, axis=0)
    resets[1:] = seen[1:] > applied
    return resets


def _count_above(descending: Integers) -> Integers:
    """For each n below the first value, how many values exceed n: lengths from batch sizes, and back."""
    return np.searchsorted(-descending, -np.arange(descending[0]))


def _running_total(counts: Integers) -> Integers:
    totals = np.zeros(len(counts) + 1, dtype=np.int64)
    counts.cumsum(out=totals[1:])
    return totals


def _ranks(order: Integers, lengths: Integers) -> Integers:
    ranks = np.empty((len(order), 3), dtype=np.int64)
    ranks[:, 0], ranks[:, 1], ranks[:, 2] = order, lengths, _running_total(lengths)[:-1]
    return ranks
