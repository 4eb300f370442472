"""The kernels as `torch.library` operators, for `torch.compile` and other tracers.

A graph cannot change its path, so where the kernels fail their first use, these run the reference loop.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gatework.engine import reference
from gatework.engine.call import Masks, Setup, Tensors
from gatework.engine.gpu import card
from gatework.engine.gpu.autograd import for_higher_order
from gatework.engine.gpu.geometry import geometry_for
from gatework.engine.gpu.layer import Layer, mismatch, specs_for
from gatework.engine.gpu.recompute import checkpoints_shape
from gatework.engine.gpu.steps import aligned
from gatework.engine.operators import (
    MASKS_SCHEMA,
    SETUP_SCHEMA,
    SHARED_ARGUMENTS,
    arguments,
    count_flops,
    empty_gradients,
    parse,
)


def _layer(setup: Setup, masks: Masks, tensors: Tensors, training: bool, tf32: bool) -> Layer | None:
    """None where the kernels cannot run."""
    if card.card_for(tensors[0].device) is None:  # an exported program, moved to another device
        return None
    layer = Layer(setup, masks, tensors[0], setup_extras(setup, tensors), training, tf32)
    if problem := layer.mismatch(tensors):
        raise RuntimeError(problem)
    reason = layer.obstacle()
    if reason and not any(plan.failure for plan in layer.plans):
        raise RuntimeError(reason)  # it may pass later, and the backward pass would then trust an empty tape
    return None if reason else layer


def setup_extras(setup: Setup, tensors: Tensors) -> Tensors:
    outline = setup.outline
    return tensors[1 + outline.states :][: len(outline.extras)]


def _tape_like(setup: Setup, masks: Masks, tensors: Tensors, training: bool) -> tuple[Any, torch.dtype]:
    """Its shape, which may be symbolic, and its dtype."""
    x, batch, found = tensors[0], tensors[1].shape[-2], card.card_for(tensors[0].device)
    if not training or found is None:
        return (0,), x.dtype
    spec, *segmented = specs_for(setup, masks, x, (), True, False)
    positions = x.numel() // setup.inputs
    if segmented:
        steps = positions // batch if masks.batch_sizes is None else masks.batch_sizes.shape[0]
        return checkpoints_shape(setup, steps, batch), torch.float32
    return (geometry_for(spec, found).tape(positions, batch)[1],), spec.narrow


@torch.library.custom_op(
    "gatework::triton_layer",
    mutates_args=(),
    schema=f"({SETUP_SCHEMA}, {MASKS_SCHEMA}, Tensor[] tensors, bool training, bool tf32) -> Tensor[]",
)
def triton_layer(*args: Any) -> list[Tensor]:
    """The results, and last the tape, which is empty unless `training`."""
    setup, masks, tensors, training, tf32 = parse(*args)
    layer = _layer(setup, masks, tensors, training, tf32)
    results, tape = (layer and layer.forward(tensors)) or (None, None)
    if results is None:  # an operator's results may not share memory
        results = [
            each.clone(memory_format=torch.contiguous_format) for each in reference.run(setup, masks, tensors)
        ]
    if tape is None or not training:
        shape, dtype = _tape_like(setup, masks, tensors, training)
        tape = tensors[0].new_empty(shape, dtype=dtype)
    return [*results, tape]


@triton_layer.register_fake
def _(*args: Any) -> list[Tensor]:
    setup, masks, tensors, training, _ = parse(*args)
    x, (shape, dtype) = tensors[0], _tape_like(setup, masks, tensors, training)
    results = [x.new_empty(shape) for shape in setup.result_shapes(x.shape[:-1], tensors[1].shape[-2])]
    return [*results, x.new_empty(shape, dtype=dtype)]


@torch.library.custom_op(
    "gatework::triton_layer_backward",
    mutates_args=(),
    schema=f"({SETUP_SCHEMA}, {MASKS_SCHEMA}, Tensor[] tensors, Tensor tape, Tensor?[] gradients, bool tf32, "
    "bool[] needed) -> Tensor[]",
)
def triton_layer_backward(*args: Any) -> list[Tensor]:
    """The gradients that are `needed`."""
    setup, masks, tensors, tape, gradients, tf32, needed = parse(*args)
    layer, x, found = _layer(setup, masks, tensors, True, tf32), tensors[0], None
    if layer:
        shapes = setup.result_shapes(x.shape[:-1], layer.batch)
        if problem := mismatch(gradients, shapes, x, range(len(shapes))):
            raise RuntimeError(problem)
        if (tape.shape, tape.dtype) != _tape_like(setup, masks, tensors, True) or tape.device != x.device:
            raise RuntimeError("the tape is not that of this call")
        found = layer.backward(tensors, aligned(tape), gradients, needed)
    if found is None:  # autograd is switched off within an operator, but torch.func is not
        results, pull_back = torch.func.vjp(partial(reference.run, setup, masks), tensors)[:2]
        incoming = tuple(
            torch.zeros_like(r) if g is None else g for r, g in zip(results, gradients, strict=True)
        )
        found = [each.clone(memory_format=torch.contiguous_format) for each in pull_back(incoming)[0]]
    return [gradient for gradient, need in zip(found, needed, strict=True) if need and gradient is not None]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    *shared, tensors, ctx.training, ctx.tf32 = inputs
    ctx.settings, ctx.needed = shared[: -len(Masks._fields)], [tensor.requires_grad for tensor in tensors]
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(output[-1])
    ctx.save_for_backward(*shared[-len(Masks._fields) :], output[-1], *tensors)


def _differentiate(ctx: Any, gradients: list[Tensor | None]) -> tuple[Any, ...]:
    saved, count = ctx.saved_tensors, len(Masks._fields)
    shared, (tape, *tensors) = (*ctx.settings, *saved[:count]), saved[count:]
    if torch.is_grad_enabled():
        setup, masks = parse(*shared)
        found = for_higher_order(setup, masks, tensors, gradients[:-1], ctx.needed)
    else:
        if not ctx.training:  # exported under `no_grad`
            tape = triton_layer(*shared, tensors, True, ctx.tf32)[-1]
        wanted = iter(triton_layer_backward(*shared, tensors, tape, gradients[:-1], ctx.tf32, ctx.needed))
        found = [next(wanted) if need else None for need in ctx.needed]
    return *[None] * SHARED_ARGUMENTS, found, None, None


triton_layer.register_autograd(_differentiate, setup_context=_save)
triton_layer_backward.register_fake(empty_gradients)
count_flops(torch.ops.gatework.triton_layer, torch.ops.gatework.triton_layer_backward)


def run(setup: Setup, masks: Masks, tensors: Tensors, training: bool, tf32: bool) -> Sequence[Tensor]:
    """Initial states must be tensors here, since they give the batch size of packed input."""
    return triton_layer(*arguments(setup, masks), list(tensors), training, tf32)[:-1]
