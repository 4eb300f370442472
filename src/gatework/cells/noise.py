"""Zoneout's random draws, as a hash of where they are used.

Nothing is stored, and every back end and every recomputation sees the same draws. The functions
take anything with wrapping 32-bit integer operators: int32 tensors, or a back end's registers.
"""

from typing import Any

RESOLUTION = 1 << 24


def threshold(probability: float) -> int:
    return round(probability * RESOLUTION)


def row_key(seed: Any, position: Any) -> Any:
    """One key for each (step, row); `position` is its index in the flattened input."""
    return _mix(_mix(position) ^ seed)


def draw(key: Any, unit: Any, state: int) -> Any:
    """A uniform integer below `RESOLUTION`."""
    return _mix(key + unit * 0x3C6EF35F + (state * 0x2545F491 & 0x7FFFFFFF)) & (RESOLUTION - 1)


def _mix(bits: Any) -> Any:
    # The masks turn arithmetic shifts into logical ones.
    bits = (bits ^ ((bits >> 16) & 0xFFFF)) * 0x21F0AAAD
    bits = (bits ^ ((bits >> 15) & 0x1FFFF)) * 0x735A2D97
    return bits ^ ((bits >> 15) & 0x1FFFF)
