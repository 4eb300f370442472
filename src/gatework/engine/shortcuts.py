"""Repeats an earlier, ordinary call with new tensors.

A small layer's step takes less time than checking its arguments and choosing its back end would.
"""

from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor
from torch.compiler import is_compiling

from gatework.engine.backend import TORCH, Backend, Mode, Query, Shortcut
from gatework.engine.call import Layout, Setup, Tensors
from gatework.engine.dispatch import Route
from gatework.engine.environment import forced_backend, forced_isa
from gatework.engine.gpu import cudnn
from gatework.engine.torch_internals import (
    any_autocast,
    cpu_matmul_precision,
    dispatch_modes,
    is_jit_tracing,
    is_transformed,
)

_MOST = 512
_known: dict[Hashable, Shortcut] = {}

find: Callable[[Hashable], Shortcut | None] = _known.get
forget = _known.clear


def surroundings() -> Hashable:
    """The settings that steer a call; None if a compiler, tracer, transform or autocast is at work."""
    if is_compiling() or is_transformed() or dispatch_modes() or is_jit_tracing() or any_autocast():
        return None
    return forced_backend(), forced_isa(), cpu_matmul_precision()


def remember(key: Hashable, route: Route) -> None:
    """For a call without masks or noise. `key` must determine its setup, its layers, and x's dtype and shape.

    The shortcut takes x, the whole stack's states and all layers' weights, and returns a layer's results.
    For packed input, x may have any length, and the batch sizes come last.
    """
    if route.query.mode != Mode.EAGER or (shortcut := _shortcut(route.backend, route.query)) is None:
        return
    if len(_known) >= _MOST:
        forget()
    _known[key] = shortcut


def _shortcut(backend: Backend, query: Query) -> Shortcut | None:
    def of(setup: Setup, x: Tensor, layers: int = 1) -> Shortcut | None:
        if setup.layout == Layout.PACKED:
            return backend.packed_shortcut(setup, x, layers)
        return backend.shortcut(setup, x) if layers == 1 else backend.stack_shortcut(setup, x, layers)

    if backend is TORCH:
        return cudnn.shortcut(query)
    setup, x, layers = query.setup, query.x, query.layers
    if (first := of(setup, x)) is None or layers == 1:
        return first
    upper = setup._replace(inputs=setup.directions * setup.width)
    if (above := of(upper, x.new_empty(()).expand(*x.shape[:-1], upper.inputs))) is None:
        return None
    return _stacked(setup, of(setup, x, layers), [first, *[above] * (layers - 1)])


def _stacked(first: Setup, whole: Shortcut | None, shortcuts: list[Shortcut]) -> Shortcut:
    layers = len(shortcuts)
    count, each = first.outline.states, first.directions * len(first.weight_shapes())
    weights = [slice(start, start + each) for start in range(1 + count, 1 + count + layers * each, each)]
    leading, zeros, end = (layers * first.directions,), (None,) * layers, weights[-1].stop

    def run(tensors: Tensors) -> Sequence[Tensor] | None:
        if whole is not None and (results := whole(tensors)) is not None:
            return results
        if len(tensors) != end + (first.layout == Layout.PACKED):
            return None
        x, states = tensors[0], list[Sequence[Tensor | None]]()
        for state in tensors[1 : 1 + count]:
            if state is not None and (type(state) is not Tensor or state.shape[:1] != leading):
                return None
            states.append(zeros if state is None else state.chunk(layers))
        finals = []
        for shortcut, own, *initial in zip(shortcuts, weights, *states, strict=True):
            if (results := shortcut((x, *initial, *tensors[own], *tensors[end:]))) is None:
                return None
            x = results[0]
            finals.append(results[1:])
        return x, *map(torch.cat, zip(*finals, strict=True))

    return run
