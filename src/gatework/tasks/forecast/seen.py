"""Recognises the rows that a model was trained on, so that no later score counts them.

Names and times cannot tell: two files may share both. The model keeps hashes of a few runs of values.
"""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from gatework.data.series.reading import Dataset, Series

# A run's length, and the distinct values it needs so that it is unlikely to turn up in other data.
RUNS = ((6, 6), (32, 2))
MARKS = 12  # for each series and length of run
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def mark(data: Dataset) -> Tensor:
    """(marks, 2) int64: the hash of a run, and the rows from its start to the end of its series."""
    marks = [np.empty((0, 2), np.int64)]
    for series in data.series:
        bits = _bits(series, len(data.schema.targets))
        for length, variety in RUNS:
            if len(bits) >= length:
                starts = np.unique(np.linspace(0, len(bits) - length, MARKS).astype(np.int64))
                runs = np.sort(sliding_window_view(bits, length)[starts])
                starts = starts[(runs[:, 1:] != runs[:, :-1]).sum(1) + 1 >= variety]
                marks.append(np.stack([_hashes(bits, length)[starts], len(bits) - starts], 1))
    return torch.from_numpy(np.concatenate(marks))


def rows_seen(data: Dataset, marks: Tensor) -> np.ndarray:
    """(series,): how many first rows of each series training may have seen."""
    hashes, remaining = marks[marks[:, 0].argsort()].numpy().T
    seen = np.zeros(len(data.series), np.int64)
    for index, series in enumerate(data.series if len(hashes) else ()):
        bits = _bits(series, len(data.schema.targets))
        for length, _ in RUNS:
            own = _hashes(bits, length)
            nearest = np.searchsorted(hashes, own).clip(max=len(hashes) - 1)
            starts = np.flatnonzero(hashes[nearest] == own)
            # Data that repeats exactly matches again and again. The first match of each mark is the real one.
            _, first = np.unique(own[starts], return_index=True)
            ends = starts[first] + remaining[nearest[starts[first]]]
            seen[index] = min(ends.max(initial=seen[index]), len(bits))
    return seen


def _bits(series: Series, targets: int) -> np.ndarray:
    """One number for each row. Rounding off the last bits survives a trip through a text file."""
    bits = (np.nansum(series.values[:, :targets], axis=1) + 0.0).view(np.uint64)
    return (bits + np.uint64(2**11)) >> np.uint64(12)


def _hashes(bits: np.ndarray, length: int) -> np.ndarray:
    hashes = np.zeros(max(len(bits) - length + 1, 0), np.uint64)
    for offset in range(length):
        hashes = (hashes + bits[offset : offset + len(hashes)]) * MULTIPLIER
        hashes ^= hashes >> np.uint64(29)
    return hashes.view(np.int64)
