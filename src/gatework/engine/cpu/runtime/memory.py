"""Large buffers are reused, because the page faults of a fresh one can cost more than the kernel."""

import threading
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gatework.engine.torch_internals import empty_on_cpu

Allocator = Callable[[], Tensor]

RETAINED_BYTES = 256 << 20  # for idle buffers at first, and for each thread's scratch
_GROWTH = 4  # a loop that asks again for what was just freed raises the first bound, up to this factor
_SMALL_BYTES = 256 << 10  # below this, the allocator reuses memory by itself
_ALIGNMENT, _HUGE_PAGE = 128, 2 << 20

_idle: dict[int, NDArray[np.uint8]] = {}  # by id, oldest first; each operation on a dict is atomic
_lent: dict[int, tuple[object, NDArray[np.uint8]]] = {}  # by the id of a weak reference to the borrower
_freed: deque[int] = deque(maxlen=8)  # the sizes of the last buffers that did not fit among the idle ones
_allowance = 0  # bytes beyond `RETAINED_BYTES`


class Buffer:
    def __init__(self, size: int) -> None:
        # Whole huge pages spread evenly over the sets of the second-level cache, so that all of it is used.
        is_large = size >= _HUGE_PAGE // 4
        self.size = -(-size // _HUGE_PAGE) * _HUGE_PAGE if is_large else size
        self._memory = _aligned(self.size, _HUGE_PAGE if is_large else _ALIGNMENT)
        self.address: int = self._memory.ctypes.data


def _aligned(size: int, alignment: int = _ALIGNMENT) -> NDArray[np.uint8]:
    # From 4 MB, NumPy asks the system for huge pages, which makes even a first use cheap.
    memory = np.empty(size + alignment, dtype=np.uint8)
    return memory[-memory.ctypes.data % alignment :][:size]


class _Scratch(threading.local):
    buffer = Buffer(0)


_scratch = _Scratch()


def scratch(size: int) -> Buffer:
    """At least `size` bytes, which are the caller's until this thread asks again."""
    buffer = _scratch.buffer
    if buffer.size < size:
        buffer = Buffer(size)
        if size <= RETAINED_BYTES:
            _scratch.buffer = buffer
    return buffer


def allocator(shape: tuple[int, ...], dtype: torch.dtype) -> Allocator:
    """Makes uninitialised tensors of this shape."""
    if _SMALL_BYTES <= (size := prod(shape) * dtype.itemsize) <= _GROWTH * RETAINED_BYTES:
        return partial(_reused, shape, np.dtype(f"f{dtype.itemsize}"), size)
    strides = tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return partial(empty_on_cpu, shape, strides, dtype)


def _reused(shape: tuple[int, ...], dtype: np.dtype, size: int) -> Tensor:
    """A tensor whose memory comes back here when its last user is gone."""
    global _allowance
    memory = None
    for key, candidate in reversed(_idle.copy().items()):
        if size <= len(candidate) <= size + size // 2 and (memory := _idle.pop(key, None)) is not None:
            break
    if memory is None:
        memory = _aligned(size)
        if size in _freed.copy():
            _allowance = min(_allowance + size, (_GROWTH - 1) * RETAINED_BYTES)
    array = np.ndarray(shape, dtype, memory)
    reference = weakref.ref(array, _retain)
    _lent[id(reference)] = reference, memory
    return torch.from_numpy(array)


def _retain(reference: object) -> None:
    _, memory = _lent.pop(id(reference))
    _idle[id(memory)] = memory
    idle = _idle.copy()
    excess = sum(map(len, idle.values())) - RETAINED_BYTES - _allowance
    for key, oldest in idle.items():
        if excess <= 0:
            break
        _idle.pop(key, None)
        _freed.append(len(oldest))
        excess -= len(oldest)
