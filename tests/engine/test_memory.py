"""Idle buffers stay within a bound, which only a loop that needs more raises."""

from collections import deque

import torch

from gatework.engine.cpu.runtime import memory


def idle_megabytes_after(*sizes):
    tensors = [memory.allocator((size << 18,), torch.float32)() for size in sizes]
    del tensors
    return sum(map(len, memory._idle.values())) >> 20


def test_only_recurring_sizes_raise_the_bound(monkeypatch):
    for name, value in {"RETAINED_BYTES": 4 << 20, "_idle": {}, "_freed": deque(), "_allowance": 0}.items():
        monkeypatch.setattr(memory, name, value)
    assert idle_megabytes_after(6, 2) <= 4
    assert [idle_megabytes_after(6, 2) for _ in range(3)][-1] == 8
    assert max(idle_megabytes_after(15, 14, 13) for _ in range(4)) <= 16
