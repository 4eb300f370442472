"""The kernels in eager autograd. A classic `Function` has half the overhead of an operator."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gatework.engine import reference
from gatework.engine.autograd import is_batched, through_reference
from gatework.engine.call import Masks, Setup, Tensors
from gatework.engine.gpu.layer import Layer
from gatework.engine.torch_internals import direct_apply
from gatework.engine.transforms import differentiable_gradients


class TritonLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: Layer, *tensors: Any) -> tuple[Tensor, ...]:
        results, tape = layer.forward(tensors) or (reference.run(layer.setup, layer.masks, tensors), None)
        ctx.layer = layer
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(tape, *tensors, *layer.masks)  # the masks only so that a change is noticed
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        layer, needed, saved = ctx.layer, ctx.needs_input_grad[1:], ctx.saved_tensors
        tape, tensors, found = saved[0], saved[1 : 1 + len(needed)], None
        if torch.is_grad_enabled() or any(map(is_batched, gradients)):
            return None, *for_higher_order(layer.setup, layer.masks, tensors, gradients, needed)
        if tape is not None:
            if problem := layer.mismatch(tensors):  # a weight's `.data` can be replaced unseen
                raise RuntimeError(problem)
            found = layer.backward(tensors, tape, gradients, needed)
        if found is None:  # the kernels have failed since the call began
            found = through_reference(
                partial(reference.run, layer.setup, layer.masks), tensors, gradients, needed
            )
        return None, *found


def for_higher_order(
    setup: Setup, masks: Masks, tensors: Tensors, gradients: Tensors, needed: Tensors
) -> list[Tensor | None]:
    from gatework.engine.gpu.backend import BACKEND  # which imports this module

    return differentiable_gradients(BACKEND, setup, masks, tensors, gradients, needed)


_apply = direct_apply(TritonLayer)


def run(layer: Layer, tensors: Tensors) -> Sequence[Tensor]:
    """The layer has no obstacle, and its tensors no mismatch."""
    if layer.plans[-1].spec.training:
        return _apply(layer, *tensors)
    found = layer.forward(tensors)
    return found[0] if found else reference.run(layer.setup, layer.masks, tensors)
