"""`explain`: which path a call would take, and why."""

from typing import Any

from torch import nn

from gatework import engine
from gatework.layers.sequence import SequenceLayer
from gatework.layers.single_step import StepLayer
from gatework.layers.stream import Stream


def explain(
    layer: nn.Module | Stream,
    x: Any = None,
    hx: Any = None,
    *,
    lengths: Any = None,
    mask: Any = None,
    reset: Any = None,
) -> str:
    """One line on how `layer(x, ...)` would run here and now. Nothing is computed. A stream needs no `x`."""
    if isinstance(layer, Stream):
        return layer._explain(x)
    if isinstance(layer, SequenceLayer | StepLayer) and x is None:
        raise TypeError("explain needs an input, since the path depends on its dtype, device and size")
    if isinstance(layer, SequenceLayer):
        return engine.describe(layer._request(x, hx, lengths, mask, reset, traced=False).route)
    if isinstance(layer, StepLayer):
        return engine.describe(layer._request(x, hx)[0])
    if isinstance(layer, nn.RNNBase | nn.RNNCellBase):
        return "torch's own operator, because this is torch's module; gatework.accelerate converts it"
    raise TypeError(f"explain takes a recurrent layer or a Stream, got {type(layer).__name__}")
