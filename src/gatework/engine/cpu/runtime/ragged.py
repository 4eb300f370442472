"""Turns lengths, masks, resets and packed batches into the tables that kernels walk."""

from array import array
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gatework.engine.cpu.codegen.compiler import Routine
from gatework.engine.cpu.codegen.target import required_host
from gatework.engine.cpu.kernels import ranking

Integers = NDArray[np.int64]


class Ragged(NamedTuple):
    """The addresses of int64 tables, or 0. With no `ranks`, every row takes every step."""

    ranks: int = 0  # (B, 3), longest row first: its index, its length, and the total length above it
    offsets: int = 0  # (T + 1,): the number of slots before each step
    times: int = 0  # each ranked row's unmasked times in turn; for packed input, each step's first position
    resets: int = 0  # (T + 1, B) of bool; the last row applies to the final state
    is_empty: bool = False  # no row has a step
    memory: Any = None  # that holds the tables


DENSE = Ragged()

_function = cache(Routine.function)


def _ranked(routine: Routine, counts: Integers, batch: int, steps: int) -> tuple["array[int]", int, int, int]:
    """The table, the addresses of its ranks and offsets, and the total length."""
    table = array("q", bytes(8 * ranking.table_words(batch, steps)))
    ranks = table.buffer_info()[0]
    total = _function(routine, required_host())(ranks, counts.tobytes(), batch, steps)
    return table, ranks, ranks + 8 * 3 * batch, total


def from_batch_sizes(batch_sizes: Integers, positions: int) -> Ragged:
    if 0 < (batch := batch_sizes.item(0)) <= positions:
        table, ranks, offsets, total = _ranked(ranking.from_batch_sizes, batch_sizes, batch, len(batch_sizes))
        if total == positions:
            return Ragged(ranks, offsets, offsets, 0, False, table)
    raise RuntimeError("batch_sizes must be positive, never grow, and add up to the rows of the packed data")


def from_flags(
    steps: int, lengths: Integers | None, mask: NDArray[np.bool_] | None, reset: NDArray[np.bool_] | None
) -> Ragged:
    """`lengths` is (B,), and `mask` and `reset` are (T, B)."""
    resets = None
    if reset is not None:
        resets = np.zeros((steps + 1, reset.shape[1]), dtype=np.bool_)
        resets[:-1] = reset
    if lengths is not None:
        table, ranks, offsets, total = _ranked(ranking.from_lengths, lengths, len(lengths), steps)
        if total == ranking.INVALID:
            raise ValueError(
                f"lengths must be between 0 and the {steps} steps of the input, got {lengths.tolist()}"
            )
        if mask is None and reset is None:
            return Ragged(ranks, offsets, 0, 0, total == 0, table)
        within = np.arange(steps)[:, None] < lengths
        mask = within if mask is None else mask & within
    if mask is None:
        return Ragged(resets=_address(resets), memory=resets)
    lengths, batch = np.count_nonzero(mask, axis=0).astype(np.int64, copy=False), mask.shape[1]
    table, ranks, offsets, total = _ranked(ranking.from_lengths, lengths, batch, steps)
    order = np.frombuffer(table, np.int64)[: 3 * batch : 3]
    times = np.flatnonzero(mask.T[order]) - np.repeat(np.arange(batch) * steps, lengths[order])
    resets = resets if resets is None else _postponed(resets, mask)
    return Ragged(ranks, offsets, _address(times), _address(resets), total == 0, (table, times, resets))


def _address(table: NDArray[Any] | None) -> int:
    return 0 if table is None else table.ctypes.data


def _postponed(resets: NDArray[np.bool_], mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Move each reset at a masked step to the row's next real step, or to its end."""
    seen = np.cumsum(resets, axis=0)
    applied = np.maximum.accumulate(seen[:-1] * mask, axis=0)
    resets[1:] = seen[1:] > applied
    return resets
