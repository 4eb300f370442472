"""The fused kernels in eager autograd. A classic `Function` has half the overhead of an operator."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gatework.engine.call import Masks, Setup, Tensors
from gatework.engine.cpu.runtime import calls, unrolled
from gatework.engine.torch_internals import direct_apply, has_storage, is_transformed, version

_NOTHING = torch.empty(0, dtype=torch.float32, device="cpu")
_COPIED_BYTES = 8192


class FusedLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: calls.Call, made: Any, *tensors: Any) -> tuple[Tensor, ...]:
        """The kernel has run already, and has `made` the results and the tape."""
        results, tape = made
        ctx.set_materialize_grads(False)
        # Backward reads earlier hidden states from the output, which torch lets a user change in
        # place. A small output is copied. A large one is saved out of autograd's sight, and `changes`,
        # which shares its version counter but not its memory, tells whether it must be computed again.
        output, changes = None if call.plan.steps == 1 else results[0], None
        if output is not None and output.nbytes <= _COPIED_BYTES:
            output = output.clone()
        elif output is not None:
            changes, output = output.detach(), output.data
            changes.data = _NOTHING
        ctx.save_for_backward(*tensors, tape, output)
        ctx.forward_pass = call, changes, 0 if changes is None else version(changes)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        call, changes, seen = ctx.forward_pass
        plan, saved, needed = call.plan, ctx.saved_tensors, ctx.needs_input_grad[2:]
        is_plain = not torch.is_grad_enabled() and not (is_transformed() and _have_tangents(gradients))
        is_changed = changes is not None and version(changes) != seen
        for function in plan.backwards.functions if is_plain and not is_changed else ():
            if found := function(call, saved, gradients, needed):
                return None, None, *found
        if not is_plain or any(map(is_batched, gradients)):
            return None, None, *for_higher_order(plan.setup, call.masks, saved[:-2], gradients, needed)
        alive: list[Any] = []
        if is_changed:
            saved = (*saved[:-1], calls.forward(call, calls.addresses(plan, saved[:-2], alive))[0])
        found = calls.backward(call, calls.addresses(plan, saved, alive), gradients, needed)
        plan.backwards.missed(unrolled.backward, call, saved, gradients, needed)
        return None, None, *found


def for_higher_order(
    setup: Setup, masks: Masks, tensors: Tensors, gradients: Tensors, needed: Tensors
) -> list[Tensor | None]:
    from gatework.engine.cpu.backend import BACKEND  # both import this module
    from gatework.engine.transforms import differentiable_gradients

    return differentiable_gradients(BACKEND, setup, masks, tensors, gradients, needed)


def _have_tangents(gradients: Tensors) -> bool:
    return any(each is not None and forward_ad.unpack_dual(each).tangent is not None for each in gradients)


def is_batched(gradient: Tensor | None) -> bool:
    """As `is_grads_batched` and `vmap` make them."""
    return gradient is not None and not has_storage(gradient)


record = direct_apply(FusedLayer)


def needs_gradients(tensors: Tensors) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if getattr(tensor, "requires_grad", False):  # a shortcut may be given anything
                return True
    return False


def run(call: calls.Call, tensors: Tensors, given: list[int] | None = None) -> Sequence[Tensor]:
    """For a call that needs gradients. `given` are the tensors' addresses, if those are known."""
    alive: list[Any] = []
    given, tape = given or calls.addresses(call.plan, tensors, alive), call.plan.new_tape()
    return record(call, (calls.forward(call, given, tape), tape), *tensors)


def through_reference(
    function: Callable[[list[Tensor]], Sequence[Tensor]],
    tensors: Tensors,
    gradients: Tensors,
    needed: Tensors,
) -> list[Tensor | None]:
    """Gradients that can be differentiated again, which a kernel's cannot."""
    again = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(tensors[0].device.type, enabled=False):
        # Fresh views, or a weight would also collect the gradient that flows through an input's history.
        views = [each.view_as(each) if need else each for each, need in zip(tensors, needed, strict=True)]
        results = function(views)
    used = [
        (result, gradient)
        for result, gradient in zip(results, gradients, strict=True)
        if gradient is not None and result is not None and result.requires_grad
    ]
    if not used:
        return [None] * len(needed)
    wanted = [view for view, need in zip(views, needed, strict=True) if need]
    outputs, incoming = zip(*used, strict=True)
    found = iter(torch.autograd.grad(outputs, wanted, incoming, create_graph=again, allow_unused=True))
    return [next(found) if need else None for need in needed]
