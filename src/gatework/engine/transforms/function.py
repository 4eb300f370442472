"""One `autograd.Function` for a call and its backward pass, whose rules are all calls of itself."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gatework.engine import reference
from gatework.engine.autograd import needs_gradients, through_reference
from gatework.engine.backend import PLAIN_TYPES, REFERENCE, Mode, Query
from gatework.engine.call import NO_MASKS, Masks, Tensors
from gatework.engine.torch_internals import dispatch_modes, is_legacy_batched, is_transformed
from gatework.engine.transforms import batching, tangents
from gatework.engine.transforms.job import Call, Job, Outcome

_FIRST_TENSOR = 4  # after the job and its three masks


def run(call: Call) -> Outcome:
    """The outcome, differentiable to any order and under any transform."""
    if is_transformed() or (any(call.job.needed) and needs_gradients([*call.tensors, *call.incoming])):
        return recorded(call)
    return _evaluate(call)


def recorded(call: Call) -> Outcome:
    """`run`, always as a node of `_Sweep`."""
    masks = call.masks
    outputs = _Sweep.apply(call.job, masks.mask, masks.reset, masks.keep, *call.tensors, *call.incoming)
    return _as_outcome(call, outputs)


def _as_call(job: Job, arguments: Sequence[Any]) -> Call:
    """From `_Sweep`'s arguments after the job, or from anything of which there is one for each."""
    mask, reset, keep, *rest = arguments
    count = len(job.needed)
    return Call(job, Masks(mask=mask, reset=reset, keep=keep), rest[:count], rest[count:])


def _as_outputs(outcome: Outcome) -> tuple[Tensor, ...]:
    return *outcome[0], *(gradient for gradient in outcome[1] if gradient is not None)


def _as_outcome(call: Call, outputs: Sequence[Any]) -> Outcome:
    gradients = iter(outputs[len(call.incoming) :])
    return list(outputs[: len(call.incoming)]), [
        next(gradients) if need else None for need in call.job.needed
    ]


def _layer(call: Call, tensors: Tensors) -> Sequence[Tensor]:
    backend, setup = call.job.backend, call.job.setup
    masks = NO_MASKS if all(each is None for each in call.masks) else call.masks
    mode = Mode.GRAPH if dispatch_modes() or not PLAIN_TYPES.issuperset(map(type, tensors)) else Mode.EAGER
    if backend.obstacle(Query(setup, masks, tensors[0], tensors[1:], 1, False, mode)):
        backend = REFERENCE
    return (backend.run_in_graph if mode == Mode.GRAPH else backend.run)(setup, masks, tensors)


def _evaluate(call: Call) -> Outcome:
    """On plain tensors. The gradients have no history."""
    needed = call.job.needed
    if not any(needed):
        return list(_layer(call, call.tensors)), [None] * len(needed)
    with torch.inference_mode(False):
        leaves = [each.detach().requires_grad_(need) for each, need in zip(call.tensors, needed, strict=True)]
        with torch.enable_grad():
            results = _layer(call, leaves)
        used = [
            (result, gradient)
            for result, gradient in zip(results, call.incoming, strict=True)
            if gradient is not None and result.requires_grad
        ]
        wanted = [each for each in leaves if each.requires_grad]
        if used:
            outputs, incoming = zip(*used, strict=True)
            found = iter(torch.autograd.grad(outputs, wanted, incoming, materialize_grads=True))
        else:
            found = map(torch.zeros_like, wanted)
    return [result.detach() for result in results], [next(found) if need else None for need in needed]


def _by_reference(call: Call, values: Tensors) -> tuple[Tensor, ...]:
    """`_Sweep`'s outputs from its tensors and incoming gradients, in torch's own operations."""
    needed, layer = call.job.needed, partial(reference.run, call.job.setup, call.masks)
    tensors, incoming = values[: len(needed)], values[len(needed) :]
    gradients = through_reference(layer, tensors, incoming, needed) if any(needed) else [None] * len(needed)
    filled = [
        torch.zeros_like(tensor) if need and gradient is None else gradient
        for tensor, gradient, need in zip(tensors, gradients, needed, strict=True)
    ]
    return _as_outputs((list(layer(tensors)), filled))


def _without_autocast(call: Call) -> Any:
    return torch.autocast(call.tensors[0].device.type, enabled=False)


class _Sweep(torch.autograd.Function):
    """Takes a `Call`, flattened. Returns its results, and then the gradients that are needed."""

    @staticmethod
    def forward(*arguments: Any) -> tuple[Tensor, ...]:
        return _as_outputs(_evaluate(_as_call(arguments[0], arguments[1:])))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.job = inputs[0]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        call, needs = _as_call(ctx.job, ctx.saved_tensors), ctx.needs_input_grad[_FIRST_TENSOR:]
        if any(each is not None and is_legacy_batched(each) for each in gradients):
            values = [*call.tensors, *call.incoming]
            found = through_reference(partial(_by_reference, call), values, gradients, needs)
            return *[None] * _FIRST_TENSOR, *found
        of_results, of_gradients = _as_outcome(call, gradients)
        call = call._replace(job=replace(call.job, needed=needs[: len(call.tensors)]))
        with _without_autocast(call):
            if all(each is None for each in of_gradients):
                of_incoming: Any = [None] * len(of_results)
                found = run(call._replace(incoming=of_results))[1]
            else:  # <v, gradients> is <incoming, the results' tangents along v>
                of_incoming, found = tangents.along(run, call, of_gradients, of_results)
        pairs = zip([*found, *of_incoming], needs, strict=True)
        return *[None] * _FIRST_TENSOR, *(gradient if need else None for gradient, need in pairs)

    @staticmethod
    def jvp(ctx: Any, *given: Any) -> tuple[Tensor, ...]:
        call, tangent = _as_call(ctx.job, ctx.saved_tensors), _as_call(ctx.job, given[1:])
        with _without_autocast(call):  # the Hessian is symmetric, so this is `backward` with roles exchanged
            return _as_outputs(tangents.along(run, call, tangent.tensors, tangent.incoming))

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], job: Job, *arguments: Any) -> tuple[tuple[Tensor, ...], int]:
        call = _as_call(job, arguments)
        with _without_autocast(call):
            return _as_outputs(batching.mapped(run, call, _as_call(job, dims[1:]), info.batch_size)), 0
