"""Which rows take which steps: a call's masks, checked and on the device, without waiting for it."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gatework.cells import Zoneout, noise
from gatework.engine.call import Layout, Masks, Setup
from gatework.engine.gpu.card import is_capturing

# How often a program asks for its team before it gives up. Each takes a trip to the L2 cache.
PATIENCE = 1 << 25


class Steps(NamedTuple):
    steps: int
    batch: int
    positions: int
    leading: tuple[int, ...]  # x's shape without its features
    present: Tensor | None  # (T, B) bool
    arguments: dict[str, Any]  # for the kernels


def sizes_of(layout: int, masks: Masks, x: Tensor) -> tuple[int, int]:
    """T and B."""
    if masks.batch_sizes is not None:
        return len(masks.batch_sizes), int(masks.batch_sizes[0])
    if layout == Layout.SINGLE_STEP:
        return 1, x.shape[0]
    return (x.shape[1], x.shape[0]) if layout == Layout.BATCH_MAJOR else (x.shape[0], x.shape[1])


def steps_of(setup: Setup, masks: Masks, x: Tensor, batch: int) -> Steps:
    """A segment of packed input may have fewer rows than the `batch`."""
    steps, device, positions = sizes_of(setup.layout, masks, x)[0], x.device, x.numel() // x.shape[-1]
    arguments: dict[str, Any] = {
        "steps": steps,
        "batch": batch,
        "positions": positions,
        "reverse": 0,  # whether the first direction goes back in time
        "origin": 0,  # the first position's index in the whole sequence
        "patience": PATIENCE,
        "timed_out": None,
    }
    present = None
    if (setup.layout == Layout.PACKED) != (masks.batch_sizes is not None):
        raise RuntimeError("packed input, and no other, needs batch_sizes")
    if masks.batch_sizes is not None:
        arguments["offsets"] = _uploaded(_offsets(masks.batch_sizes, batch, positions), device)
    elif masks.mask is not None or masks.lengths is not None:
        present = present_steps(masks, steps, batch, device)
        arguments["present"] = present.view(torch.int8)
    if masks.reset is not None:
        arguments["reset"] = _checked("reset", masks.reset, (steps, batch), device, torch.bool).view(
            torch.int8
        )
    if setup.variant.dropped or masks.keep is not None:
        shape = (setup.directions, batch, setup.width)
        arguments["keep"] = aligned(_checked("keep", masks.keep, shape, device, torch.float32))
    if setup.variant.zoneout:
        arguments |= {"rate": float(setup.zoneout), "threshold": noise.threshold(setup.zoneout)}
    if setup.variant.zoneout == Zoneout.SAMPLED:
        arguments["seeds"] = _checked("seeds", masks.seeds, (setup.directions,), device, torch.int32)
    return Steps(steps, batch, positions, x.shape[:-1], present, arguments)


def present_steps(masks: Masks, steps: int, batch: int, device: torch.device) -> Tensor:
    """(T, B), from a mask, lengths or both."""
    if masks.lengths is None:
        return _checked("mask", masks.mask, (steps, batch), device, torch.bool)
    lengths = _checked("lengths", _uploaded(masks.lengths, device), (batch,), device, torch.int64)
    within = torch.arange(steps, device=device)[:, None] < lengths
    return (
        within
        if masks.mask is None
        else within & _checked("mask", masks.mask, (steps, batch), device, torch.bool)
    )


def aligned(tensor: Any) -> Any:
    """Contiguous and aligned as the kernels assume. None stays None."""
    if tensor is None or (tensor.is_contiguous() and not tensor.data_ptr() % 16):
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def _checked(
    name: str, tensor: Tensor | None, shape: tuple[int, ...], device: torch.device, dtype: torch.dtype
) -> Tensor:
    if tensor is None or tensor.shape != shape or tensor.device != device:
        found = "none" if tensor is None else f"{tuple(tensor.shape)} on {tensor.device}"
        raise RuntimeError(f"expected {name} of shape {shape} on {device}, got {found}")
    return tensor.to(dtype).contiguous()


def _offsets(batch_sizes: Tensor, batch: int, positions: int) -> Tensor:
    """Where each step of packed input begins, where the last ends, and then each row's length."""
    sizes = batch_sizes.numpy().astype(np.int64)
    if sizes.sum() != positions or sizes[0] > batch or sizes[-1] < 0 or (sizes[1:] > sizes[:-1]).any():
        raise RuntimeError(f"batch_sizes must never grow, and must add up to the input's {positions} rows")
    return torch.from_numpy(np.concatenate([[0], sizes.cumsum(), np.searchsorted(-sizes, -np.arange(batch))]))


def _uploaded(integers: Tensor, device: torch.device) -> Tensor:
    if is_capturing(device) and integers.is_cpu:
        # A graph would replay a copy from memory that is long gone. These values travel as kernel arguments.
        table = torch.zeros(len(integers), dtype=torch.int64, device=device)
        torch._foreach_add_(table.split(1), integers.tolist())
        return table
    if integers.device == device:
        return integers
    # Only a copy from pinned memory leaves the host free.
    return integers.pin_memory().to(device, non_blocking=True) if integers.is_cpu else integers.to(device)
