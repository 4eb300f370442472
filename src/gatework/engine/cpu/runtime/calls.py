"""Runs one call of one layer, forwards or backwards."""

import operator
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gatework.engine.call import NO_MASKS, Layout, Masks, Setup, Tensors
from gatework.engine.cpu import threads
from gatework.engine.cpu.codegen.target import required_host
from gatework.engine.cpu.runtime import memory, pointers, ragged
from gatework.engine.cpu.runtime.call_plan import SCRATCH, CallPlan, PreparedLaunch, placed, plan_call
from gatework.engine.cpu.runtime.jobs import (
    MaskArguments,
    SequenceGradient,
    SideStrides,
    backward_arguments,
    forward_arguments,
)
from gatework.engine.cpu.runtime.launch import Launch
from gatework.engine.cpu.runtime.schedule import Schedule, choose_for_stack

_NO_MASK_ARGUMENTS = MaskArguments()


class Call(NamedTuple):
    plan: CallPlan
    masks: Masks = NO_MASKS
    mask_arguments: MaskArguments = _NO_MASK_ARGUMENTS
    alive: Any = None  # what `mask_arguments` point to


def begin(setup: Setup, masks: Masks, x: Tensor) -> Call:
    leading, tables = x.shape[:-1], ragged.DENSE
    if len(leading) != (2 if setup.layout < Layout.PACKED else 1):
        raise RuntimeError(f"the input has the wrong number of dimensions: {tuple(x.shape)}")
    if setup.layout == Layout.SINGLE_STEP:
        steps, batch = 1, leading[0]
    elif setup.layout == Layout.PACKED:
        batch_sizes = _table(masks.batch_sizes, torch.int64, None)
        tables = ragged.from_batch_sizes(batch_sizes.tobytes(), leading[0])
        steps, batch = len(batch_sizes), int(batch_sizes[0])
    else:
        steps, batch = leading if setup.layout == Layout.TIME_MAJOR else leading[::-1]
        if masks is not NO_MASKS:
            flags = (_table(each, torch.bool, (steps, batch)) for each in (masks.mask, masks.reset))
            tables = ragged.from_flags(steps, _table(masks.lengths, torch.int64, (batch,)), *flags)
    plan = plan_call(required_host(), setup, x.dtype, leading, batch, steps, tables.is_ragged)
    if masks is NO_MASKS:
        return Call(plan)
    alive: list[Any] = [tables]
    (keep,) = pointers.of([masks.keep], [(setup.directions, batch, setup.width)], plan.dtype, alive)
    seeds = [0] if masks.seeds is None else masks.seeds.tolist()
    arguments = MaskArguments(**tables.addresses, keep=keep, forward_seed=seeds[0], reverse_seed=seeds[-1])
    return Call(plan, masks, arguments, alive)


def _table(tensor: Tensor | None, dtype: torch.dtype, shape: tuple[int, ...] | None) -> Any:
    if tensor is None:
        return None
    if tensor.dtype != dtype or tensor.shape != (shape or (tensor.numel() or 1,)):
        raise RuntimeError(
            f"expected {dtype} of shape {shape or '(T,)'}, got {tensor.dtype} of {tuple(tensor.shape)}"
        )
    return tensor.numpy()


def addresses(plan: CallPlan, tensors: Tensors, alive: list[Any]) -> list[int]:
    """Of a call's tensors, which the tape and the output follow in the backward pass. Then `SideStrides`."""
    shapes, strides = plan.shapes if len(tensors) <= len(plan.shapes) else plan.saved_shapes, list[int]()
    if plan.extras:
        tensors, shapes = list(tensors), list(shapes)
        for index in plan.extras:
            tensors[index], (*leading, unit) = pointers.without_repeats(tensors[index], shapes[index])
            shapes[index] = tuple(tensors[index].shape)
            leading = leading[::-1] if plan.setup.layout == Layout.BATCH_MAJOR else leading
            strides += SideStrides(time=leading[0], row=leading[-1], unit=unit)
    found = pointers.of(tensors, shapes, plan.dtype, alive)
    if 0 in found[1 + plan.states : len(plan.shapes)] or not found[0]:
        raise RuntimeError("the input or a weight is missing")
    return found + strides


def _launch(plan: CallPlan, backward: bool, training: bool, values: tuple[int, ...], most: int = 0) -> None:
    launch, size, _ = plan.launch(backward, training, most or threads.available())
    scratch = memory.scratch(size)
    if not launch.run(launch.pack(scratch.address, *values)):  # OpenMP granted fewer threads than it said
        _launch(plan, backward, training, values, most=1)


def forward(call: Call, given: list[int], tape: Tensor | None = None) -> list[Tensor]:
    """`given` are the tensors' `addresses`."""
    plan = call.plan
    results = list(map(operator.call, plan.new_results))
    if plan.padded:
        for result in (results[0], *results[1 + plan.states :]):
            result.zero_()
    kept = 0 if tape is None else tape.data_ptr()
    values = forward_arguments(
        masks=call.mask_arguments, tensors=given, tape=kept, results=map(Tensor.data_ptr, results)
    )
    _launch(plan, False, tape is not None, values)
    return results


def backward(call: Call, given: list[int], gradients: Tensors, needed: Tensors) -> list[Any]:
    """The gradients of the tensors that are `needed`, from those of the results (None for zeros).

    `given` are the addresses of the tensors, the tape and the output.
    """
    plan = call.plan
    alive: list[Any] = []
    if plan.single:
        finals, incoming = (
            pointers.of(gradients, plan.result_shapes, plan.dtype, alive),
            plan.no_output_gradient,
        )
    else:
        finals, incoming = _incoming(plan, gradients, alive)
    results: list[Any] = [
        new() if need else None for new, need in zip(plan.new_gradients, needed, strict=True)
    ]
    # The two directions run side by side, so each has its own gradient of x and of the side inputs.
    inputs, both = (0, *plan.extras), plan.setup.directions == 2
    seconds = [plan.new_gradients[index]() if both and needed[index] else None for index in inputs]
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
        reverse_gradients=[0 if second is None else second.data_ptr() for second in seconds],
    )
    _launch(plan, True, True, values)
    for index, second in zip(inputs, seconds, strict=True) if both else ():
        if second is not None:
            results[index].add_(second)
    return results


def _incoming(
    plan: CallPlan, gradients: Tensors, alive: list[Any]
) -> tuple[list[int], list[SequenceGradient]]:
    """The final states' gradients, and those of the output and the records."""
    shapes, first_record, dtype = plan.result_shapes, 1 + plan.states, plan.dtype
    start, *strides = pointers.of_gradient(gradients[0], shapes[0], dtype, alive)
    strides = strides[::-1] if plan.setup.layout == Layout.BATCH_MAJOR else strides
    sequences = [SequenceGradient(start, start + dtype.itemsize * plan.setup.width, strides[0], strides[-1])]
    for index in range(first_record, len(shapes)):
        start, by_direction, *strides = pointers.of_gradient(gradients[index], shapes[index], dtype, alive)
        sequences.append(
            SequenceGradient(start, start + dtype.itemsize * by_direction, strides[0], strides[-1])
        )
    return pointers.of(gradients[1:first_record], shapes[1:first_record], dtype, alive), sequences


def forward_as_wavefront(setups: list[Setup], x: Tensor, tensors: list[Tensors]) -> list[list[Tensor]] | None:
    """Run one-way layers side by side, each a few steps behind the one below. None if that is slower.

    `tensors` are each layer's, without x. Nothing is kept for a backward pass.
    """
    first = begin(setups[0], NO_MASKS, x).plan
    upper = plan_call(required_host(), setups[1], x.dtype, x.shape[:-1], first.batch, first.steps, False)
    layers = (first, *[upper] * (len(setups) - 1))
    if (ready := _wavefront(layers, threads.available())) is None:
        return None
    results, values, alive = [], list[int](), list[Any]()
    for plan, own in zip(layers, tensors, strict=True):
        results.append([new() for new in plan.new_results])
        given, made = addresses(plan, (x, *own), alive), map(Tensor.data_ptr, results[-1])
        values += forward_arguments(masks=_NO_MASK_ARGUMENTS, tensors=given, tape=0, results=made)
        x = results[-1][0]
    scratch = memory.scratch(ready.scratch_bytes)
    return results if ready.launch.run(ready.launch.pack(scratch.address, *values)) else None


@lru_cache(maxsize=128)
def _wavefront(layers: tuple[CallPlan, ...], available: int) -> PreparedLaunch | None:
    if not choose_for_stack(tuple(plan.work for plan in layers), available)[1]:
        return None
    jobs, arguments, size = [], [SCRATCH], 0
    below: Any = 0
    plans = [plan.compile(False, False, Schedule()) for plan in layers]
    for index, (plan, compiled) in enumerate(zip(layers, plans, strict=True)):
        (job,), own = plan.jobs(f"layers[{index}].").forward()
        jobs.append(placed(job._replace(below=below), compiled, size, index % available))
        arguments += own
        below, size = SCRATCH.plus(size), size + compiled.scratch_bytes + compiled.packed_bytes
    launch = Launch(layers[0].target, plans[0].kernel, jobs, min(len(layers), available), arguments)
    return PreparedLaunch(launch, size, plans)
