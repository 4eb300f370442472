"""Checks `lengths`, `mask` and `reset`, and brings them into the engine's form."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gatework.engine import Masks
from gatework.engine.torch_internals import has_storage

Lengths = Tensor | Sequence[int] | int | None


def as_masks(x: Tensor, batch_first: bool, batched: bool, lengths: Lengths, mask: Any, reset: Any) -> Masks:
    """`x` has its batch dimension by now, though the caller's input may have had none."""
    steps, batch = (x.shape[1], x.shape[0]) if batch_first else (x.shape[0], x.shape[1])

    def flags(name: str, given: Any) -> Tensor | None:
        if given is None:
            return None
        tensor, shape = torch.as_tensor(given, device=x.device), tuple(x.shape[:2]) if batched else (steps,)
        if tensor.shape != shape:
            raise ValueError(
                f"{name} must have shape {shape}, one entry a step of the input, got {tuple(tensor.shape)}"
            )
        # Always a copy: a backward pass may read it after the caller has changed theirs in place.
        tensor = tensor.clone() if tensor.dtype is torch.bool else tensor != 0
        return tensor[:, None] if not batched else tensor.t() if batch_first else tensor

    return Masks(None, _lengths(lengths, steps, batch, x.device), flags("mask", mask), flags("reset", reset))


def _lengths(given: Lengths, steps: int, batch: int, device: torch.device) -> Tensor | None:
    if given is None:
        return None
    # Lengths that are on the input's GPU stay there, unread, since reading them would wait for it.
    stays = isinstance(given, Tensor) and not given.is_cpu and given.device == device
    lengths = torch.as_tensor(given, device=device if stays else "cpu")
    lengths = lengths if lengths.dim() else lengths[None]
    if lengths.shape != (batch,):
        raise ValueError(
            f"lengths must have one entry for each of the {batch} rows, got shape {tuple(lengths.shape)}"
        )
    whole = lengths.clone() if lengths.dtype is torch.int64 else lengths.long()
    # Values are out of a tracer's sight; the fused kernels check the range again when they run.
    if not (stays or torch.compiler.is_compiling() or torch.jit.is_tracing() or not has_storage(lengths)):
        check_lengths(lengths, steps)
    return whole


def check_lengths(lengths: Tensor, steps: int) -> None:
    values = lengths.tolist()
    if lengths.dtype is torch.bool or (lengths.is_floating_point() and values != lengths.long().tolist()):
        raise ValueError(f"lengths must be whole numbers, got {lengths}")
    if values and not 0 <= min(values) <= max(values) <= steps:
        raise ValueError(f"lengths must be between 0 and the {steps} steps of the input, got {lengths}")
