"""The properties of a GPU from which the kernels are sized."""

import os
from functools import cache
from typing import NamedTuple

import torch


class Card(NamedTuple):
    name: str
    capability: int  # 86 for sm_86
    processors: int  # multiprocessors
    shared_bytes: int  # the most shared memory that one program may have


# It runs programs one after another, so none may wait for another.
INTERPRETER = Card("Triton's interpreter", 90, 1, 1 << 30)


def is_interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def card_for(device: torch.device) -> Card | None:
    """None where Triton's kernels cannot run."""
    if device.type == "cuda" and not torch.version.hip:
        return INTERPRETER if is_interpreted() else _measured(device)
    return INTERPRETER if device.type == "cpu" and is_interpreted() else None


@cache
def _measured(device: torch.device) -> Card:
    found = torch.cuda.get_device_properties(device)
    capability = 10 * found.major + found.minor
    shared_bytes = found.shared_memory_per_block_optin  # type: ignore[attr-defined]
    return Card(found.name, capability, found.multi_processor_count, shared_bytes)


def is_capturing(device: torch.device) -> bool:
    """Whether the work is being recorded into a CUDA graph."""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()
