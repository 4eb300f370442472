"""Keeps packed weights from call to call, for as long as the weights have not changed.

A version counter misses writes through `.data`. So each weight's storage is marked copy-on-write, with
no copy in existence: torch then clears the mark, at no cost, before anything gets a pointer through which
it could write. Pointers that were handed out earlier, as to NumPy, escape that. So memory that another
tensor or process shares, or that torch does not own, is checksummed at every call instead.
"""

import ctypes
import os
import threading
import weakref
from collections import Counter
from collections.abc import Hashable
from functools import cache
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from gatework.engine.call import Tensors
from gatework.engine.cpu.codegen.target import required_host
from gatework.engine.cpu.kernels.checksum import MOST_BYTES, checksum
from gatework.engine.cpu.runtime.memory import Buffer
from gatework.engine.torch_internals import (
    is_unwritten,
    read_address,
    storage_users,
    tensor_guard,
    watch_for_writes,
)

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _Entry:
    """What is known of one list of weights, with its present values."""

    def __init__(self, key: tuple[Any, ...], weights: Tensors) -> None:
        self.packed: dict[Hashable, Buffer] = {}
        self.kinds, self.guard = _kinds(weights), tensor_guard(weights)
        storages = [weight.untyped_storage() for weight in weights]
        self.storages = set(map(id, storages))
        self.checksums = {index: _checksum(weights[index]) for index in _watch(weights)}
        self._references = [weakref.ref(each, lambda _: _entries.pop(key, None)) for each in storages]

    def is_current(self, weights: Tensors) -> bool:
        if not self.checksums:
            return all(map(is_unwritten, weights))
        if not all(
            _checksum(weight) == self.checksums[index] if index in self.checksums else is_unwritten(weight)
            for index, weight in enumerate(weights)
        ):
            return False
        with _lock:  # what shared the memory, such as a state dict, may have gone since
            self.checksums = {
                index: self.checksums[index] for index in _watch(weights, self) if index in self.checksums
            }
        return True


_entries: dict[tuple[Any, ...], _Entry] = {}


def find(weights: Tensors) -> dict[Hashable, Buffer] | None:
    """A place for packed forms of these weights, which is emptied when they change.

    None unless they are parameters or views of them: a computed weight is new at every call.
    """
    try:
        key = tuple(map(read_address, weights))
    except (TypeError, RuntimeError):  # a weight is missing, or has no memory
        return None
    entry = _entries.get(key)
    if entry is not None and entry.guard(*weights) and entry.is_current(weights):
        return entry.packed
    if not all(map(_can_be_kept, weights)):
        return None
    with _lock:
        if entry is None or entry.kinds != _kinds(weights) or not entry.is_current(weights):
            entry = _entries[key] = _Entry(key, weights)
        else:  # a guard also tells autograd's modes apart
            entry.guard = tensor_guard(weights)
    return entry.packed


def _can_be_kept(weight: Tensor) -> bool:
    return (
        (type(weight) is Parameter or (type(weight) is Tensor and type(weight._base) is Parameter))
        and weight.is_cpu
        and weight.is_contiguous()
        and not weight.is_neg()
        and weight.untyped_storage().nbytes() >= weight.nbytes
    )


def _kinds(weights: Tensors) -> list[tuple[Any, ...]]:
    return [(weight.shape, weight.dtype) for weight in weights]


def _watch(weights: Tensors, keeping: _Entry | None = None) -> list[int]:
    """Marks the weights that can be watched for writes, and returns the indices of the others."""
    known = {id(each): each for weight in weights for each in (weight, weight._base) if each is not None}
    users, unwatched = Counter(id(each.untyped_storage()) for each in known.values()), []
    for index, weight in enumerate(weights):
        if is_unwritten(weight):  # every earlier pointer was gone when it was marked
            continue
        storage = id(weight.untyped_storage())
        if storage_users(weight) > users[storage] or not watch_for_writes(weight):
            unwatched.append(index)
            continue
        # The new mark hides any write since the last one from other lists that have this weight.
        for key, entry in _entries.copy().items():
            if entry is not keeping and (storage in entry.storages or read_address(weight) in key):
                _entries.pop(key, None)
    return unwatched


def _checksum(weight: Tensor) -> bytes:
    digest = ctypes.create_string_buffer(MOST_BYTES)
    _checksum_function(required_host())(digest, read_address(weight), weight.nbytes)
    return digest.raw


_checksum_function: Any = cache(checksum.function)
