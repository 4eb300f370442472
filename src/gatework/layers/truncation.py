"""Truncated backpropagation through time."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from gatework.engine.torch_internals import map_tensors


def truncated(
    model: Callable[..., Any],
    x: Tensor,
    steps: int = 500,
    *,
    hx: Any = None,
    batch_first: bool | None = None,
    lengths: Any = None,
    mask: Tensor | None = None,
    reset: Tensor | None = None,
    extras: Mapping[str, Any] | None = None,
) -> Iterator[tuple[slice, Any]]:
    """Run a long sequence in pieces, carrying the state on without its history.

    The caller runs backward on each piece, so memory does not depend on the length of `x`.

    Args:
        model: a layer, or any callable for which `model(piece, state)` returns `(output, state)`.
        x: the whole input, (T, B, ...) or (B, T, ...).
        steps: the length of a piece.
        hx: the initial state, as the model takes it.
        batch_first: whether time is the second axis. By default it follows the model's recurrent layers.
        lengths: (B,), the real steps of each row in the whole sequence.
        mask: (T, B) or (B, T), as for a layer. The model gets each piece's part, as it does of `lengths`.
        reset: likewise.
        extras: side inputs by name. Those that have a time axis are cut into pieces too.

    Yields:
        For each piece, its slice of the time axis and the model's output.
    """
    if isinstance(steps, bool) or not isinstance(steps, int) or steps < 1:
        raise ValueError(f"steps must be a positive integer, got {steps!r}")
    if not isinstance(x, Tensor):
        raise TypeError(
            f"truncated takes a padded tensor, with lengths= if it is ragged, got {type(x).__name__}"
        )
    modules = list(model.modules()) if isinstance(model, torch.nn.Module) else []
    layers = [
        module for module in modules if hasattr(module, "bidirectional") and hasattr(module, "batch_first")
    ]
    if any(layer.bidirectional for layer in layers):
        raise ValueError("a bidirectional layer needs the whole sequence, so it cannot be truncated")
    if batch_first is None:
        # A 2-D input is one sequence for a bare layer, but a batch of tokens for a model with an embedding.
        unbatched = x.dim() == 1 or (x.dim() == 2 and x.is_floating_point() and model in layers)
        batch_first = not unbatched and bool(layers and layers[0].batch_first)
    axis = int(batch_first)
    flags = {
        name: torch.as_tensor(each) for name, each in (("mask", mask), ("reset", reset)) if each is not None
    }
    for name, flag in flags.items():
        if flag.shape != x.shape[: max(flag.dim(), axis + 1)]:
            raise ValueError(f"{name} has shape {tuple(flag.shape)}, but the input has {tuple(x.shape)}")
    if lengths is not None:
        lengths = torch.as_tensor(lengths)
        if ((lengths < 0) | (lengths > x.shape[axis])).any():
            raise ValueError(
                f"lengths must be between 0 and the {x.shape[axis]} steps of the input, got {lengths}"
            )
    return _pieces(model, x, steps, hx, axis, lengths, flags, extras)


def _pieces(
    model: Callable[..., Any],
    x: Tensor,
    steps: int,
    state: Any,
    axis: int,
    lengths: Tensor | None,
    flags: dict[str, Tensor],
    extras: Mapping[str, Any] | None,
) -> Iterator[tuple[slice, Any]]:
    for start in range(0, x.shape[axis], steps):
        size = min(steps, x.shape[axis] - start)
        options: dict[str, Any] = {name: flag.narrow(axis, start, size) for name, flag in flags.items()}
        if lengths is not None:
            options["lengths"] = (lengths - start).clamp(0, size)
        if extras is not None:
            options["extras"] = {name: _part(each, x, axis, start, size) for name, each in extras.items()}
        output, state = model(x.narrow(axis, start, size), state, **options)
        state = map_tensors(Tensor.detach, state)
        yield slice(start, start + size), output


def _part(extra: Any, x: Tensor, axis: int, start: int, size: int) -> Any:
    """A side input's part of a piece. One that lacks the time axis is shared by all steps."""
    dimensions = x.dim() if x.is_floating_point() else x.dim() + 1  # tokens gain theirs in an embedding
    is_timed = isinstance(extra, Tensor) and extra.dim() >= dimensions - axis
    if is_timed and extra.shape[axis - dimensions] == x.shape[axis]:
        return extra.narrow(axis - dimensions, start, size)
    return extra
