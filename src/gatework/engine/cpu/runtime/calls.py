"""Runs one call, forwards or backwards."""

import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gatework.engine.call import NO_MASKS, Layout, Masks, Setup, Tensors
from gatework.engine.cpu import threads
from gatework.engine.cpu.codegen.target import required_host
from gatework.engine.cpu.runtime import memory, pointers, ragged, weight_cache
from gatework.engine.cpu.runtime.call_plan import CallPlan, plan_call
from gatework.engine.cpu.runtime.jobs import (
    MaskArguments,
    SequenceGradient,
    SideStrides,
    backward_arguments,
    forward_arguments,
)

_NO_MASK_ARGUMENTS = MaskArguments()


class Call(NamedTuple):
    plan: CallPlan
    masks: Masks = NO_MASKS
    mask_arguments: MaskArguments = _NO_MASK_ARGUMENTS
    alive: Any = None  # what `mask_arguments` point to


def begin(setup: Setup, masks: Masks, x: Tensor, layers: int = 1) -> Call:
    leading, tables = x.shape[:-1], ragged.DENSE
    if len(leading) != (2 if setup.layout < Layout.PACKED else 1):
        raise RuntimeError(f"the input has the wrong number of dimensions: {tuple(x.shape)}")
    if setup.layout == Layout.SINGLE_STEP:
        steps, batch = 1, leading[0]
    elif setup.layout == Layout.PACKED:
        batch_sizes = _table(masks.batch_sizes, torch.int64, None)
        tables = ragged.from_batch_sizes(batch_sizes, leading[0])
        steps, batch = len(batch_sizes), batch_sizes.item(0)
    else:
        steps, batch = leading if setup.layout == Layout.TIME_MAJOR else leading[::-1]
        if masks is not NO_MASKS:
            flags = (_table(each, torch.bool, (steps, batch)) for each in (masks.mask, masks.reset))
            tables = ragged.from_flags(steps, _table(masks.lengths, torch.int64, (batch,)), *flags)
    plan = plan_call(
        required_host(), setup, x.dtype, leading, batch, steps, tables.ranks != 0, tables.is_empty, layers
    )
    if masks is NO_MASKS:
        return Call(plan)
    alive: list[Any] = [tables]
    keep, seeds = 0, [0] if masks.seeds is None else masks.seeds.tolist()
    if masks.keep is not None:
        alive.append(masks.keep.to(plan.dtype))
        (keep,) = pointers.of(alive[-1:], [(setup.directions, batch, setup.width)], plan.dtype, alive)
    return Call(plan, masks, MaskArguments(*tables[:4], keep, seeds[0], seeds[-1]), alive)


def _table(tensor: Tensor | None, dtype: torch.dtype, shape: tuple[int, ...] | None) -> Any:
    if tensor is None:
        return None
    if tensor.dtype != dtype or tensor.shape != (shape or (tensor.numel() or 1,)):
        raise RuntimeError(
            f"expected {dtype} of shape {shape or '(T,)'}, got {tensor.dtype} of {tuple(tensor.shape)}"
        )
    return tensor.numpy()


def addresses(plan: CallPlan, tensors: Tensors, alive: list[Any]) -> list[int]:
    """Of a call's tensors, which the tape and the output follow in the backward pass. Then `SideStrides`.

    If the tensors stop before the weights, the weights' addresses are 0.
    """
    count, given = len(plan.shapes), len(tensors)
    if not plan.extras:
        if given == count:
            found = plan.checker.if_ready(tensors)
        elif given < count:
            found = plan.leading_checker.if_ready(tensors)
        else:
            found = plan.saved_checker.if_ready(tensors[:-1] if plan.single else tensors)
        if found and found[0] and 0 not in found[plan.first_weight : count]:
            return found if len(found) == given >= count else found + [0] * (max(given, count) - len(found))
    shapes = (
        plan.saved_shapes
        if given > count
        else plan.shapes
        if given == count
        else plan.shapes[: plan.first_weight]
    )
    strides: list[int] = []
    if plan.extras:
        tensors, shapes = list(tensors), list(shapes)
        for index in plan.extras:
            tensors[index], (*leading, unit) = pointers.without_repeats(tensors[index], shapes[index])
            shapes[index] = tuple(tensors[index].shape)
            leading = leading[::-1] if plan.setup.layout == Layout.BATCH_MAJOR else leading
            strides += SideStrides(time=leading[0], row=leading[-1], unit=unit)
    found = pointers.of(tensors, shapes, plan.dtype, alive)
    if 0 in found[1 + plan.states : count] or not found[0]:
        raise RuntimeError("the input or a weight is missing")
    return found + [0] * (count - len(found)) + strides


def _launch(plan: CallPlan, backward: bool, training: bool, values: tuple[int, ...], most: int = 0) -> None:
    prepared = plan.launch(backward, training, False, most or threads.available())
    launch, scratch = prepared.launch, memory.scratch(prepared.scratch_bytes)
    # OpenMP may grant fewer threads than it said.
    if not launch.run(launch.pack(scratch.address, 0, 0, *plan.lengths, *values)):
        _launch(plan, backward, training, values, most=1)


def _new_results(plan: CallPlan) -> list[Tensor]:
    results = list(map(operator.call, plan.new_results))
    if plan.padded:
        for result in (results[0], *results[1 + plan.states :]):
            result.zero_()
    return results


def forward(call: Call, given: list[int], tape: Tensor | None = None) -> list[Tensor]:
    """`given` are the tensors' `addresses`."""
    results, kept = _new_results(call.plan), 0 if tape is None else tape.data_ptr()
    values = forward_arguments(
        masks=call.mask_arguments, tensors=given, tape=kept, results=map(Tensor.data_ptr, results)
    )
    _launch(call.plan, False, tape is not None, values)
    return results


def infer(call: Call, tensors: Tensors) -> list[Tensor]:
    """The results, with no tape. Weights that need converting are packed once, and kept."""
    plan = call.plan
    alive: list[Any] = []
    if not plan.keeps_weights:
        return forward(call, addresses(plan, tensors, alive))
    if plan.is_empty or (kept := weight_cache.find(tensors[plan.first_weight :])) is None:
        widened = _widened(plan, tensors)
        results = forward(call, addresses(plan, widened, alive))
    else:
        results = _forward_keeping(call, tensors, kept, threads.available())
    return results if plan.stored_dtype is plan.dtype else [each.to(plan.stored_dtype) for each in results]


def _widened(plan: CallPlan, tensors: Tensors, copy: bool = False) -> Tensors:
    if plan.stored_dtype is plan.dtype and not copy:
        return tensors
    if any(each is not None and each.dtype is not plan.stored_dtype for each in tensors):
        raise RuntimeError(f"expected tensors of {plan.stored_dtype}")
    return [None if each is None else each.detach().to(plan.dtype, copy=copy) for each in tensors]


def _forward_keeping(
    call: Call, tensors: Tensors, kept: dict[Any, memory.Buffer], available: int
) -> list[Tensor]:
    """The kernel packs weights as it first uses them, so the first call fills the buffer that is kept."""
    plan, results = call.plan, _new_results(call.plan)
    prepared, others = (
        plan.launch(False, False, True, available),
        _widened(plan, tensors[: plan.first_weight]),
    )
    packed, alive = kept.get((prepared.packing, plan.stored_dtype)), list[Any]()
    prepacked = packed is not None
    if packed is not None:
        given = addresses(plan, others, alive)
    else:
        # From copies, since taking a weight's own pointer would count as writing to it.
        packed, weights = (
            memory.Buffer(prepared.packed_bytes),
            _widened(plan, tensors[plan.first_weight :], True),
        )
        given = addresses(plan, (*others, *weights), alive)
    values = forward_arguments(
        masks=call.mask_arguments, tensors=given, tape=0, results=map(Tensor.data_ptr, results)
    )
    launch, scratch = prepared.launch, memory.scratch(prepared.scratch_bytes)
    if not launch.run(launch.pack(scratch.address, packed.address, prepacked, *plan.lengths, *values)):
        return _forward_keeping(call, tensors, kept, 1)
    kept[prepared.packing, plan.stored_dtype] = packed
    return results


def backward(call: Call, given: list[int], gradients: Tensors, needed: Tensors) -> list[Any]:
    """The gradients of the tensors that are `needed`, from those of the results (None for zeros).

    `given` are the addresses of the tensors, the tape and the output.
    """
    plan = call.plan
    alive: list[Any] = []
    first = 0 if plan.single else 1  # a single step's only results are its states
    states = gradients[first : first + plan.states]
    finals = plan.state_checker.if_ready(states) or pointers.of(states, plan.state_shapes, plan.dtype, alive)
    incoming = plan.no_output_gradient if plan.single else sequence_gradients(plan, gradients, alive)
    results: list[Any] = [
        new() if need else None for new, need in zip(plan.new_gradients, needed, strict=True)
    ]
    # The two directions run side by side, so each has its own gradient of x and of the side inputs.
    inputs, both = (0, *plan.extras), plan.setup.directions == 2
    seconds: list[Any] = [None] * len(inputs)
    reverse = [0] * len(inputs)
    if both:
        seconds = [plan.new_gradients[index]() if needed[index] else None for index in inputs]
        reverse = [0 if second is None else second.data_ptr() for second in seconds]
    if plan.padded:
        for gradient in (*(results[index] for index in inputs), *seconds):
            if gradient is not None:
                gradient.zero_()
    values = backward_arguments(
        masks=call.mask_arguments,
        saved=given,
        final_gradients=finals,
        sequence_gradients=incoming,
        gradients=[0 if result is None else result.data_ptr() for result in results],
        reverse_gradients=reverse,
    )
    _launch(plan, True, True, values)
    for index, second in zip(inputs, seconds, strict=True) if both else ():
        if second is not None:
            results[index].add_(second)
    return results


def sequence_gradients(plan: CallPlan, gradients: Tensors, alive: list[Any]) -> list[SequenceGradient]:
    """Those of the output and of the records."""
    shapes, first_record, dtype = plan.result_shapes, 1 + plan.states, plan.dtype
    start, *strides = pointers.of_gradient(gradients[0], shapes[0], dtype, alive)
    strides = strides[::-1] if plan.setup.layout == Layout.BATCH_MAJOR else strides
    sequences = [SequenceGradient(start, start + dtype.itemsize * plan.setup.width, strides[0], strides[-1])]
    for index in range(first_record, len(shapes)):
        start, by_direction, *strides = pointers.of_gradient(gradients[index], shapes[index], dtype, alive)
        sequences.append(
            SequenceGradient(start, start + dtype.itemsize * by_direction, strides[0], strides[-1])
        )
    return sequences
