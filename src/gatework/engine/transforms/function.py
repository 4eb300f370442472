"""One `autograd.Function` for a call and its backward pass, whose rules are all calls of itself."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from gatework.engine import reference
from gatework.engine.autograd import needs_gradients, through_reference
from gatework.engine.backend import PLAIN_TYPES, REFERENCE, Mode, Query
from gatework.engine.call import NO_MASKS, Masks, Tensors
from gatework.engine.torch_internals import any_autocast, dispatch_modes, is_legacy_batched, is_transformed
from gatework.engine.transforms import batching, tangents
from gatework.engine.transforms.sweep_call import Outcome, SweepCall, SweepSpec


@dataclass(frozen=True)
class _Header:
    """Comes before a call's tensors, of which each None is left out to save torch.func some time."""

    spec: SweepSpec
    given: tuple[bool, ...]  # for each of `_flat(call)`

    def call(self, arguments: Sequence[Any]) -> SweepCall:
        """From the arguments after this, or from anything of which there is one for each."""
        found, count = iter(arguments), len(self.spec.planned)
        mask, reset, keep, *rest = (next(found) if given else None for given in self.given)
        return SweepCall(self.spec, Masks(mask=mask, reset=reset, keep=keep), rest[:count], rest[count:])

    def arguments(self, call: SweepCall) -> Iterator[Any]:
        return compress(_flat(call), self.given)


def _flat(call: SweepCall) -> list[Any]:
    return [call.masks.mask, call.masks.reset, call.masks.keep, *call.tensors, *call.incoming]


def run(call: SweepCall) -> Outcome:
    """The outcome, differentiable to any order and under any transform."""
    if is_transformed() or (any(call.spec.planned) and needs_gradients([*call.tensors, *call.incoming])):
        return recorded(call)
    return _evaluate(call)


def recorded(call: SweepCall) -> Outcome:
    """`run`, always as a node of `_SweepFunction`."""
    header = _Header(call.spec, tuple(each is not None for each in _flat(call)))
    return _as_outcome(call, _SweepFunction.apply(header, *header.arguments(call)))


def _as_outputs(outcome: Outcome) -> tuple[Tensor, ...]:
    return *outcome[0], *(gradient for gradient in outcome[1] if gradient is not None)


def _as_outcome(call: SweepCall, outputs: Sequence[Any]) -> Outcome:
    gradients = iter(outputs[len(call.incoming) :])
    return list(outputs[: len(call.incoming)]), [
        next(gradients) if need else None for need in call.spec.needed
    ]


def _layer(call: SweepCall, tensors: Tensors) -> Sequence[Tensor]:
    backend, setup = call.spec.backend, call.spec.setup
    masks = NO_MASKS if all(each is None for each in call.masks) else call.masks
    mode = Mode.GRAPH if dispatch_modes() or not PLAIN_TYPES.issuperset(map(type, tensors)) else Mode.EAGER
    if backend.obstacle(Query(setup, masks, tensors[0], tensors[1:], 1, False, mode)):
        backend = REFERENCE
    if mode == Mode.GRAPH or backend.needs_states:
        tensors = call._replace(tensors=tensors).with_states().tensors
    return (backend.run_in_graph if mode == Mode.GRAPH else backend.run)(setup, masks, tensors)


def _forward_pass(call: SweepCall) -> tuple[list[Any], Sequence[Tensor]]:
    leaves = [
        None if each is None else each.detach().requires_grad_(need)
        for each, need in zip(call.tensors, call.spec.planned, strict=True)
    ]
    with torch.enable_grad():
        return leaves, _layer(call, leaves)


def _evaluate(call: SweepCall) -> Outcome:
    """On plain tensors. The gradients have no history."""
    spec, needed = call.spec, call.spec.needed
    if not any(spec.planned):
        return list(_layer(call, call.tensors)), [None] * len(needed)
    with torch.inference_mode(False):
        leaves, results = spec.kept.pop(spec.planned, None) or _forward_pass(call)
        if spec.later:
            spec.kept[spec.planned] = leaves, results
        used = [
            (result, gradient.detach())  # a tangent is the business of `_SweepFunction.jvp`
            for result, gradient in zip(results, call.incoming, strict=True)
            if gradient is not None and result.requires_grad
        ]
        wanted = list(compress(leaves, needed))
        if used:
            outputs, incoming = zip(*used, strict=True)
            found = iter(torch.autograd.grad(outputs, wanted, incoming, materialize_grads=True))
        else:
            found = map(torch.zeros_like, wanted)
    return [result.detach() for result in results], [next(found) if need else None for need in needed]


def _by_reference(call: SweepCall, values: Tensors) -> tuple[Tensor, ...]:
    """`_SweepFunction`'s outputs from its tensors and incoming gradients, in torch's own operations."""
    needed, layer = call.spec.needed, partial(reference.run, call.spec.setup, call.masks)
    tensors, incoming = values[: len(needed)], values[len(needed) :]
    gradients = through_reference(layer, tensors, incoming, needed) if any(needed) else [None] * len(needed)
    filled = [
        torch.zeros_like(tensor) if need and gradient is None else gradient
        for tensor, gradient, need in zip(tensors, gradients, needed, strict=True)
    ]
    return _as_outputs((list(layer(tensors)), filled))


def _tangents_by_reference(call: SweepCall, tangent: SweepCall) -> Any:
    """By two backward passes, which is all that the older batching supports."""
    values, tangents = [*call.tensors, *call.incoming], [*tangent.tensors, *tangent.incoming]
    moving = [index for index, each in enumerate(tangents) if each is not None]

    def outputs(*moved: Tensor) -> tuple[Tensor, ...]:
        changed = dict(zip(moving, moved, strict=True))
        return _by_reference(call, [changed.get(index, value) for index, value in enumerate(values)])

    with torch.enable_grad():
        at = [_tracked(values[index]) for index in moving]
        seeds = [torch.zeros_like(result, requires_grad=True) for result in outputs(*at)]

    def pulled_back(seeds: list[Tensor]) -> list[Any]:
        return through_reference(lambda moved: outputs(*moved), at, seeds, [True] * len(at))

    found = through_reference(pulled_back, seeds, [tangents[index] for index in moving], [True] * len(seeds))
    return tuple(
        torch.zeros_like(seed) if each is None else each for each, seed in zip(found, seeds, strict=True)
    )


def _tracked(tensor: Tensor) -> Tensor:
    return tensor if tensor.requires_grad else tensor.detach().requires_grad_()


def _is_legacy(tensor: Tensor | None) -> bool:
    return tensor is not None and is_legacy_batched(tensor)


def _without_autocast(call: SweepCall) -> Any:
    return torch.autocast(call.tensors[0].device.type, enabled=False) if any_autocast() else nullcontext()


def _backward(call: SweepCall, needs: SweepCall, gradients: Tensors) -> tuple[Tensors, Tensors]:
    """From the gradients of `_SweepFunction`'s outputs, those of the call's tensors and of its `incoming`."""
    count = len(call.tensors)
    if any(map(_is_legacy, gradients)):
        values, needed = [*call.tensors, *call.incoming], [*needs.tensors, *needs.incoming]
        found = through_reference(partial(_by_reference, call), values, gradients, needed)
        return found[:count], found[count:]
    of_results, of_gradients = _as_outcome(call, gradients)
    call = call._replace(spec=replace(call.spec, planned=tuple(map(bool, needs.tensors)), later=False))
    if all(each is None for each in of_gradients):
        return run(call._replace(incoming=of_results))[1], [None] * len(of_results)
    # <v, gradients> is <incoming, the results' tangents along v>.
    return tangents.along(run, call, of_gradients, of_results)[::-1]


class _SweepFunction(torch.autograd.Function):
    """Returns a call's results, and then the gradients that are needed."""

    @staticmethod
    def forward(*arguments: Any) -> tuple[Tensor, ...]:
        return _as_outputs(_evaluate(arguments[0].call(arguments[1:])))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.header = inputs[0]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        header, needs = ctx.header, ctx.needs_input_grad[1:]
        call = header.call(ctx.saved_tensors)
        with _without_autocast(call):
            found = SweepCall(call.spec, NO_MASKS, *_backward(call, header.call(needs), gradients))
        return None, *(
            each if need else None for each, need in zip(header.arguments(found), needs, strict=True)
        )

    @staticmethod
    def jvp(ctx: Any, *given: Any) -> tuple[Tensor, ...]:
        call, tangent = ctx.header.call(ctx.saved_tensors), ctx.header.call(given[1:])
        if any(map(_is_legacy, given[1:])):
            return _tangents_by_reference(call, tangent)
        with _without_autocast(call):  # the Hessian is symmetric, so this is `backward` with roles exchanged
            return _as_outputs(tangents.along(run, call, tangent.tensors, tangent.incoming))

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], header: _Header, *arguments: Any) -> tuple[Any, int]:
        call = header.call(arguments)
        with _without_autocast(call):
            return _as_outputs(batching.mapped(run, call, header.call(dims[1:]), info.batch_size)), 0
