"""Repeats a call that was handed to cuDNN. Choosing again would take as long as a short call itself."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gatework.engine.backend import PLAIN_TYPES, Query, Shortcut
from gatework.engine.call import Layout, Tensors
from gatework.engine.gpu.card import is_capturing
from gatework.engine.gpu.spec import allows_tf32


def shortcut(query: Query) -> Shortcut | None:
    """For the whole stack, without dropout."""
    setup, shape, device, layers = query.setup, query.x.shape, query.x.device, query.layers
    # During a capture, the kernels may have been passed over only because they are not checked yet.
    if query.x.is_cpu or setup.layout > Layout.BATCH_MAJOR or is_capturing(device):
        return None
    if setup.variant.projected:  # torch has its weights in another order
        return None
    batch_first, settings = setup.layout == Layout.BATCH_MAJOR, _settings()
    state_shapes = [(layers * n, *rest) for n, *rest in setup.state_shapes(shape[0 if batch_first else 1])]
    upper = setup._replace(inputs=setup.directions * setup.width)
    weight_shapes = setup.weight_shapes() * setup.directions
    weight_shapes += upper.weight_shapes() * setup.directions * (layers - 1)
    operator, first_weight = getattr(torch, setup.cell), 1 + len(state_shapes)
    options = setup.variant.bias, layers, 0.0, torch.is_grad_enabled(), setup.directions == 2, batch_first

    def run(tensors: Tensors) -> Sequence[Tensor] | None:
        x, states, weights = tensors[0], tensors[1:first_weight], tensors[first_weight:]
        if _settings() != settings or not PLAIN_TYPES.issuperset(map(type, tensors)):
            return None
        if x.shape != shape or x.device != device or [weight.shape for weight in weights] != weight_shapes:
            return None
        if states[-1] is None:
            states = [x.new_zeros(each) for each in state_shapes]
        elif [state is not None and state.shape for state in states] != state_shapes:
            return None
        if any(each.dtype is not x.dtype or each.device != device for each in (*states, weights[0])):
            return None
        return operator(x, states if len(states) > 1 else states[0], weights, *options)

    return run


def _settings() -> tuple[bool, ...]:
    """Those on which the choice rests."""
    return allows_tf32(), torch.is_grad_enabled(), torch.backends.cudnn.enabled
