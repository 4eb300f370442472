"""`vmap` over a call: N calls as one with N times the rows or, if their weights differ, the heads."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice, starmap
from math import prod
from typing import Any

import torch
from torch import Tensor

from gatework.cells.transforms import probe_cell
from gatework.engine.autograd import needs_gradients
from gatework.engine.backend import PLAIN_TYPES
from gatework.engine.call import Masks, Setup, Tensors
from gatework.engine.cpu.runtime import per_sample
from gatework.engine.cpu.runtime.heads import kernel_heads
from gatework.engine.torch_internals import dispatch_modes, is_transformed
from gatework.engine.transforms.sweep_call import Outcome, Parts, SweepCall, SweepSpec

Run = Callable[[SweepCall], Outcome]

_MOST_JOINED_WEIGHTS = 3 << 18  # larger members are quicker in turn, each with its weights in the cache


def mapped(run: Run, call: SweepCall, dims: SweepCall, size: int) -> Outcome:
    """Everything in the outcome has the mapped dimension first. `dims` says where each tensor has it."""
    spec = call.spec.branch((size, *dims.masks, *dims.tensors))
    if any(dim is not None for dim in Parts.of(spec.setup, dims.tensors).weights()):
        way = _as_heads if _can_be_heads(spec, dims, size) else _one_by_one
        return way(run, call._replace(spec=spec), dims, size)

    def folded(tensors: Tensors, their_dims: Sequence[Any]) -> list[Any]:
        return [_fold(*pair, size) for pair in zip(tensors, their_dims, strict=False)]

    parts = Parts.of(spec.setup, call.tensors)
    masks = Masks(
        mask=_fold(call.masks.mask, dims.masks.mask, size, -1),
        reset=_fold(call.masks.reset, dims.masks.reset, size, -1),
        keep=_fold(call.masks.keep, dims.masks.keep, size),
    )
    rows = folded(parts.rows(), dims.tensors)
    whole = SweepCall(spec, masks, rows + parts.weights(), folded(call.incoming, dims.incoming))
    if any(spec.planned[len(rows) :]):
        results, gradients = _per_sample(run, whole, size)
    else:
        results, gradients = run(whole)
    gradients[: len(rows)] = [_unfold(gradient, size) for gradient in gradients[: len(rows)]]
    return [_unfold(result, size) for result in results], gradients


def _fold(tensor: Any, dim: Any, size: int, axis: int = -2) -> Any:
    """Merges the mapped dimension into the one at `axis`, which by default is the batch."""
    if tensor is None:
        return None
    if dim is None:
        tensor, dim = tensor.expand(size, *tensor.shape), 0
    return tensor.movedim(dim, axis - 1).flatten(axis - 1, axis)


def _unfold(tensor: Any, size: int) -> Any:
    return None if tensor is None else tensor.unflatten(-2, (size, -1)).movedim(-3, 0)


def _widened(setup: Setup, size: int) -> Setup:
    heads = setup.heads * size if setup.program.has_weight_hh else 1
    return setup._replace(hidden=setup.hidden * size, width=setup.width * size, heads=heads)


def _can_be_heads(spec: SweepSpec, dims: SweepCall, size: int) -> bool:
    """Whether the members share their input, and would stay apart as the heads of one layer."""
    program, whole = spec.setup.program, _widened(spec.setup, size)
    return (
        spec.backend.name == "cpu"
        and dims.tensors[0] is dims.masks.mask is dims.masks.reset is None
        and not (spec.planned[0] or program.mixes_units)  # each member would need its own gradient of x
        and all(product.blocked for product in program.products)
        and kernel_heads(whole) == whole.heads
        and sum(map(prod, whole.weight_shapes())) <= _MOST_JOINED_WEIGHTS
    )


def _as_heads(run: Run, call: SweepCall, dims: SweepCall, size: int) -> Outcome:
    """An ensemble as one layer, with the members' units side by side."""
    setup = call.spec.setup
    rows = len(Parts.of(setup, call.tensors).rows())

    def joined(weight: Tensor, dim: int | None) -> Tensor:  # to (blocks * N * H, ·)
        weight = weight.expand(size, *weight.shape) if dim is None else weight.movedim(dim, 0)
        return weight.unflatten(1, (-1, setup.hidden)).transpose(0, 1).flatten(0, 2)

    def by_member(tensor: Any, is_weight: bool = False) -> Any:
        if tensor is None:
            return None
        if is_weight:
            return tensor.unflatten(0, (-1, size, setup.hidden)).transpose(0, 1).flatten(1, 2)
        return tensor.unflatten(-1, (size, -1)).movedim(-2, 0)

    pairs = list(zip(call.tensors, dims.tensors, strict=True))
    results, gradients = run(
        SweepCall(
            replace(call.spec, setup=_widened(setup, size)),
            call.masks._replace(keep=_fold(call.masks.keep, dims.masks.keep, size, -1)),
            [
                call.tensors[0],
                *(_fold(*pair, size, -1) for pair in pairs[1:rows]),
                *starmap(joined, pairs[rows:]),
            ],
            [_fold(*pair, size, -1) for pair in zip(call.incoming, dims.incoming, strict=True)],
        )
    )
    return [*map(by_member, results)], [
        by_member(each, index >= rows) for index, each in enumerate(gradients)
    ]


def _one_by_one(run: Run, call: SweepCall, dims: SweepCall, size: int) -> Outcome:
    def members(tensors: Tensors, their_dims: Sequence[Any]) -> Any:
        pairs = zip(tensors, their_dims, strict=True)
        return zip(*([each] * size if dim is None else each.unbind(dim) for each, dim in pairs), strict=True)

    outcomes = [
        run(SweepCall(call.spec.branch(member), Masks(*masks), tensors, incoming))
        for member, masks, tensors, incoming in zip(
            range(size), *map(members, call[1:], dims[1:]), strict=True
        )
    ]
    results, gradients = (
        [None if values[0] is None else torch.stack(values) for values in zip(*group, strict=True)]
        for group in zip(*outcomes, strict=True)
    )
    return results, gradients  # type: ignore[return-value]


def _per_sample(run: Run, call: SweepCall, size: int) -> Outcome:
    """The weights' gradients for each of `size` groups of rows, from the gradients of a probe cell."""
    setup, program = call.spec.setup, call.spec.setup.program
    value, probe = Parts.of(setup, call.tensors), probe_cell(program)
    rows = len(value.rows())
    zeros = value.x.new_zeros(()).expand(*value.x.shape[:-1], setup.hidden)
    tensors = value._replace(
        extras=value.extras + [zeros] * probe.extras,
        matrices=[value.matrices[index] for index in probe.cell.matrices],
    )
    wanted = [*call.spec.planned[:rows], *[True] * probe.extras, *[False] * len(tensors.weights())]
    spec = call.spec.branch("probe").derive(probe.cell, wanted)
    # The operands are records between the cell's own and those of its states.
    first = 1 + len(program.states) + (len(program.cell.records) if setup.traced else 0)
    last = first + len(program.products) + 1
    steps = call.incoming[first:] or [None] * (len(program.states) - 1)
    incoming = [*call.incoming[:first], *[None] * (last - first), *steps]
    results, gradients = run(SweepCall(spec, call.masks, tensors.flat(), incoming))
    own = results[:first] + (results[last:] if setup.traced else [])
    if call.spec.later:
        return own, list[Any]([None] * len(call.tensors))

    probed = [*gradients[rows:][: probe.extras], zeros]
    operands = [value.x, *(record.squeeze(0) for record in results[first:last])]
    return own, gradients[:rows] + _weight_gradients(call, probed, operands, size)


def _is_plain(tensors: list[Tensor]) -> bool:
    """Whether a kernel may stand in for torch's operations on these, since nothing follows those."""
    is_followed = dispatch_modes() or is_transformed() or needs_gradients(tensors)
    return not is_followed and tensors[0].itemsize >= 4 and PLAIN_TYPES.issuperset(map(type, tensors))


def _matrix_gradients(call: SweepCall, blocks: list[Tensor], x: Tensor, heads: int, size: int) -> Tensor:
    """(N, blocks * H, I / heads), from blocks of (T, N * B, H) and x of (T, N * B, I)."""
    if call.spec.backend.name == "cpu" and heads == 1 and x.numel() and _is_plain([x, *blocks]):
        return per_sample.matrix_gradients(blocks, x, size)
    rows = _unfold(torch.cat(blocks, -1), size).unflatten(-1, (len(blocks), heads, -1))
    columns = _unfold(x, size).unflatten(-1, (heads, -1))
    return torch.einsum("ntbgku,ntbkv->ngkuv", rows, columns).flatten(1, 3)


def _weight_gradients(call: SweepCall, probed: list[Tensor], operands: list[Tensor], size: int) -> list[Any]:
    """`probed` are the probes' gradients, and last zeros. `operands` are x and the probe cell's records."""
    setup, program = call.spec.setup, call.spec.setup.program
    needed, probes = Parts.of(setup, call.spec.needed), probe_cell(program).of_kind
    # For each matrix: the probes of its blocks of rows, its operand, and whether it is part of weight_hh.
    matrices = [(probes["input_sum"], operands[0], False)]
    if program.recurrent_gates:
        matrices.append((probes["hidden_sum" if program.split else "input_sum"], operands[-1], True))
    for probe, operand, product in zip(probes["product"], operands[1:], program.products, strict=False):
        matrices.append(((probe,), operand, product.blocked))

    found: list[Any] = []
    for (blocks, operand, recurrent), need in zip(matrices, needed.weights(), strict=False):
        if need and recurrent and call.masks.keep is not None:
            operand = operand * call.masks.keep
        own, heads = [probed[block] for block in blocks], setup.heads if recurrent else 1
        found.append(_matrix_gradients(call, own, operand, heads, size) if need else None)

    total = cache(lambda probe: probed[probe].sum(0).unflatten(0, (size, -1)).sum(1))
    of_blocks = iter(probes["parameter"])
    for parameter, need in zip(program.parameters, needed.parameters, strict=True):
        blocks = tuple(islice(of_blocks, parameter.blocks))
        found.append(torch.cat([total(block) for block in blocks], 1) if need else None)
    return found
