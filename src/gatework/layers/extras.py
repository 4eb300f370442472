"""Checks a call's side inputs, and lays each out like the input."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from gatework.layers.base import check_like

Extras = Mapping[str, Any] | None


def in_order(names: Sequence[str], given: Extras) -> list[Any]:
    """The values that the cell reads with `step.extra`."""
    given = {} if given is None else given
    if not isinstance(given, Mapping):
        raise TypeError(f"extras must be a dict of tensors by name, got {type(given).__name__}")
    if sorted(given) != sorted(names):
        wanted = f"extras={{{', '.join(f'{name!r}: ...' for name in names)}}}" if names else "no extras"
        raise ValueError(f"the cell reads {wanted}, but the call gives {sorted(given) or 'none'}")
    return [given[name] for name in names]


def laid_out(
    names: Sequence[str], given: Extras, input: Any, hidden: int, like: Tensor, batch_first: bool = False
) -> list[Tensor]:
    """Each side input with the shape of `input`'s data, but H features. Broadcasting makes no copy."""
    found = []
    for name, value in zip(names, in_order(names, given), strict=True):
        if not isinstance(input, PackedSequence):
            found.append(_broadcast(name, value, input.shape[:-1], hidden, like, batch_first))
        elif isinstance(value, PackedSequence):
            _check_packed_alike(name, value, input)
            data = value.data[:, None] if value.data.dim() == 1 else value.data
            found.append(_broadcast(name, data, input.data.shape[:-1], hidden, like, False))
        else:
            found.append(_packed(name, value, input, hidden, like, batch_first))
    return found


def _broadcast(
    name: str, value: Any, leading: Sequence[int], hidden: int, like: Tensor, batch_first: bool
) -> Tensor:
    if not isinstance(value, Tensor):
        value = torch.as_tensor(value, dtype=like.dtype, device=like.device)
    value = value if value.is_floating_point() else value.to(like.dtype)
    shape, sizes = (*leading, hidden), tuple(value.shape)
    fits = len(sizes) <= len(shape) and all(
        a in (1, b) for a, b in zip(sizes[::-1], shape[::-1], strict=False)
    )
    # Broadcasting would take these for other axes whenever two sizes happen to be equal.
    is_short = len(sizes) == len(leading) and value.numel() > 1
    is_doubtful = is_short and (sizes == tuple(leading) or (batch_first and sizes[0] == leading[0] > 1))
    if not fits or is_doubtful:
        raise ValueError(
            f"extras[{name!r}] has shape {sizes}, and must broadcast to {shape}, which is the input's shape "
            f"with {hidden} units last. Give it all {len(shape)} dimensions, with 1 where it is shared"
        )
    return check_like(f"extras[{name!r}]", value, like).expand(shape)


def _check_packed_alike(name: str, value: PackedSequence, input: PackedSequence) -> None:
    orders = [
        torch.arange(int(each.batch_sizes[0]), device="cpu")
        if each.sorted_indices is None
        else each.sorted_indices.cpu()
        for each in (value, input)
    ]
    if not (torch.equal(value.batch_sizes, input.batch_sizes) and torch.equal(*orders)):
        raise ValueError(f"extras[{name!r}] must be packed with the same lengths as the input")


def _packed(
    name: str, value: Any, input: PackedSequence, hidden: int, like: Tensor, batch_first: bool
) -> Tensor:
    """From a padded tensor, whose rows are in the order that they had before packing."""
    sizes = input.batch_sizes
    steps, batch = len(sizes), int(sizes[0])
    if isinstance(value, Tensor) and value.dim() == 3:
        steps = max(steps, value.shape[int(batch_first)])  # padding may go on past the longest row
    padded = _broadcast(
        name, value, (batch, steps) if batch_first else (steps, batch), hidden, like, batch_first
    )
    padded = padded.transpose(0, 1) if batch_first else padded
    times, ranks = (torch.arange(batch, device="cpu") < sizes[:, None]).nonzero().to(like.device).unbind(1)
    rows = ranks if input.sorted_indices is None else input.sorted_indices[ranks]
    return (padded[..., :1] if padded.stride(-1) == 0 else padded)[times, rows].expand(-1, hidden)
