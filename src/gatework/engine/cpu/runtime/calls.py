"""Runs one call of one layer, forwards or backwards."""

import operator
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gatework.engine.call import NO_MASKS, Layout, Masks, Setup, Tensors
from gatework.engine.cpu import threads
from gatework.engine.cpu.codegen.target import required_host
from gatework.engine.cpu.runtime import memory, pointers, ragged
from gatework.engine.cpu.runtime.launch import Late, Launch
from gatework.engine.cpu.runtime.schedule import Schedule, choose_for_stack
from gatework.engine.cpu.runtime.shaped import FEATURE_VALUES, Ready, Shaped, placed, shaped_for

_NO_FEATURES = (0,) * FEATURE_VALUES


class Call(NamedTuple):
    shaped: Shaped
    masks: Masks = NO_MASKS
    features: tuple[int, ...] = _NO_FEATURES
    alive: Any = None  # what `features` point to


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
    shaped = shaped_for(required_host(), setup, leading, batch, steps, tables.is_ragged)
    if masks is NO_MASKS:
        return Call(shaped)
    alive: list[Any] = [tables]
    keep = pointers.of([masks.keep], [(setup.directions, batch, setup.width)], alive)
    seeds = [0] if masks.seeds is None else masks.seeds.tolist()
    return Call(shaped, masks, (*tables.addresses, *keep, seeds[0], seeds[-1]), alive)


def _table(tensor: Tensor | None, dtype: torch.dtype, shape: tuple[int, ...] | None) -> Any:
    if tensor is None:
        return None
    if tensor.dtype != dtype or tensor.shape != (shape or (tensor.numel() or 1,)):
        raise RuntimeError(
            f"expected {dtype} of shape {shape or '(T,)'}, got {tensor.dtype} of {tuple(tensor.shape)}"
        )
    return tensor.numpy()


def addresses(shaped: Shaped, tensors: Tensors, alive: list[Any]) -> list[int]:
    found = pointers.of(tensors, shaped.shapes, alive)
    if 0 in found[1 + shaped.states :] or not found[0]:
        raise RuntimeError("the input or a weight is missing")
    return found


def _launch(shaped: Shaped, backward: bool, training: bool, values: tuple[int, ...], most: int = 0) -> None:
    launch, size, _ = shaped.ready(backward, training, most or threads.available())
    scratch = memory.scratch(size)
    if not launch.run(launch.pack(scratch.address, *values)):  # OpenMP granted fewer threads than it said
        _launch(shaped, backward, training, values, most=1)


def forward(call: Call, given: list[int], tape: Tensor | None = None) -> list[Tensor]:
    """`given` are the tensors' `addresses`."""
    shaped = call.shaped
    results = list(map(operator.call, shaped.new_results))
    if shaped.padded:
        for result in (results[0], *results[1 + shaped.states :]):
            result.zero_()
    kept = 0 if tape is None else tape.data_ptr()
    _launch(shaped, False, tape is not None, (*call.features, *given, kept, *map(Tensor.data_ptr, results)))
    return results


def backward(call: Call, given: list[int], gradients: Tensors, needed: Tensors) -> list[Any]:
    """The gradients of the tensors that are `needed`, from those of the results (None for zeros).

    `given` are the addresses of the tensors, the tape and the output.
    """
    shaped = call.shaped
    alive: list[Any] = []
    if shaped.single:
        finals, incoming = pointers.of(gradients, shaped.result_shapes, alive), shaped.no_output_gradient
    else:
        finals, incoming = _incoming(shaped, gradients, alive)
    results: list[Any] = [
        new() if need else None for new, need in zip(shaped.new_gradients, needed, strict=True)
    ]
    second: Any = shaped.new_gradients[0]() if needed[0] and shaped.setup.directions == 2 else None
    if shaped.padded and needed[0]:
        for x_gradient in (results[0], second)[: shaped.setup.directions]:
            x_gradient.zero_()
    made = [0 if result is None else result.data_ptr() for result in (*results, second)]
    _launch(shaped, True, True, (*call.features, *given, *finals, *made, *incoming))
    if second is not None:
        results[0].add_(second)
    return results


def _incoming(shaped: Shaped, gradients: Tensors, alive: list[Any]) -> tuple[list[int], list[int]]:
    """The final states' gradients, and those of the output and the records with their strides."""
    shapes, first_record = shaped.result_shapes, 1 + shaped.states
    address, *strides = pointers.of_gradient(gradients[0], shapes[0], alive)
    strides = strides[::-1] if shaped.setup.layout == Layout.BATCH_MAJOR else strides
    sequences = [address, strides[0], strides[-1]]
    for index in range(first_record, len(shapes)):
        address, by_direction, *strides = pointers.of_gradient(gradients[index], shapes[index], alive)
        sequences += [address, address + 4 * by_direction, strides[0], strides[-1]]
    return pointers.of(gradients[1:first_record], shapes[1:first_record], alive), sequences


def forward_as_wavefront(setups: list[Setup], x: Tensor, tensors: list[Tensors]) -> list[list[Tensor]] | None:
    """Run one-way layers side by side, each a few steps behind the one below. None if that is slower.

    `tensors` are each layer's, without x. Nothing is kept for a backward pass.
    """
    first = begin(setups[0], NO_MASKS, x).shaped
    upper = shaped_for(first.target, setups[1], x.shape[:-1], first.batch, first.steps, False)
    layers = (first, *[upper] * (len(setups) - 1))
    if (ready := _wavefront(layers, threads.available())) is None:
        return None
    results, values, alive = [], [], list[Any]()
    for shaped, own in zip(layers, tensors, strict=True):
        results.append([new() for new in shaped.new_results])
        values += [*_NO_FEATURES, *addresses(shaped, (x, *own), alive), 0, *map(Tensor.data_ptr, results[-1])]
        x = results[-1][0]
    scratch = memory.scratch(ready.scratch_bytes)
    return results if ready.launch.run(ready.launch.pack(scratch.address, *values)) else None


@lru_cache(maxsize=128)
def _wavefront(layers: tuple[Shaped, ...], available: int) -> Ready | None:
    if not choose_for_stack(tuple(shaped.work for shaped in layers), available)[1]:
        return None
    slots, jobs, size = count(1), [], 0
    below: Any = 0
    plans = [shaped.prepare(False, False, Schedule()) for shaped in layers]
    for index, (shaped, prepared) in enumerate(zip(layers, plans, strict=True)):
        ((job, rest),) = shaped.forward_jobs(slots)
        jobs.append([*placed(job._replace(below=below), prepared, size, index % available), *rest])
        below, size = Late(0, size), size + prepared.scratch_bytes + prepared.packed_bytes
    launch = Launch(layers[0].target, plans[0].kernel, jobs, min(len(layers), available), next(slots))
    return Ready(launch, size, plans)
