"""`vmap` over a call: N calls as one with N times the rows, or one by one if their weights differ."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from gatework.cells.transforms import probe_cell
from gatework.engine.call import Masks, Tensors
from gatework.engine.transforms.job import Call, Outcome, Parts

Run = Callable[[Call], Outcome]


def mapped(run: Run, call: Call, dims: Call, size: int) -> Outcome:
    """Everything in the outcome has the mapped dimension first. `dims` says where each tensor has it."""
    job = call.job
    if any(dim is not None for dim in Parts.of(job.setup, dims.tensors).weights()):
        return _one_by_one(run, call, dims, size)

    def folded(tensors: Tensors, their_dims: Sequence[Any]) -> list[Any]:
        return [_fold(*pair, size) for pair in zip(tensors, their_dims, strict=False)]

    parts = Parts.of(job.setup, call.tensors)
    masks = Masks(
        mask=_fold(call.masks.mask, dims.masks.mask, size, -1),
        reset=_fold(call.masks.reset, dims.masks.reset, size, -1),
        keep=_fold(call.masks.keep, dims.masks.keep, size),
    )
    rows = folded(parts.rows(), dims.tensors)
    whole = Call(job, masks, rows + parts.weights(), folded(call.incoming, dims.incoming))
    if any(job.needed[len(rows) :]):
        results, gradients = _per_sample(run, whole, size)
    else:
        results, gradients = run(whole)
    gradients[: len(rows)] = [_unfold(gradient, size) for gradient in gradients[: len(rows)]]
    return [_unfold(result, size) for result in results], gradients


def _fold(tensor: Any, dim: Any, size: int, axis: int = -2) -> Any:
    """Merges the mapped dimension into the batch, which is at `axis`."""
    if tensor is None:
        return None
    if dim is None:
        tensor, dim = tensor.expand(size, *tensor.shape), 0
    return tensor.movedim(dim, axis - 1).flatten(axis - 1, axis)


def _unfold(tensor: Any, size: int) -> Any:
    return None if tensor is None else tensor.unflatten(-2, (size, -1)).movedim(-3, 0)


def _one_by_one(run: Run, call: Call, dims: Call, size: int) -> Outcome:
    def members(tensors: Tensors, their_dims: Sequence[Any]) -> Any:
        pairs = zip(tensors, their_dims, strict=True)
        return zip(*([each] * size if dim is None else each.unbind(dim) for each, dim in pairs), strict=True)

    outcomes = [
        run(Call(call.job, Masks(*masks), tensors, incoming))
        for masks, tensors, incoming in zip(*map(members, call[1:], dims[1:]), strict=True)
    ]
    results, gradients = (
        [None if values[0] is None else torch.stack(values) for values in zip(*group, strict=True)]
        for group in zip(*outcomes, strict=True)
    )
    return results, gradients  # type: ignore[return-value]


def _per_sample(run: Run, call: Call, size: int) -> Outcome:
    """The weights' gradients for each of `size` groups of rows, from the gradients of a probe cell."""
    setup, program = call.job.setup, call.job.setup.program
    value, needed, probe = (
        Parts.of(setup, call.tensors),
        Parts.of(setup, call.job.needed),
        probe_cell(program),
    )
    zeros = value.x.new_zeros(()).expand(*value.x.shape[:-1], setup.hidden)
    tensors = value._replace(
        extras=value.extras + [zeros] * probe.count,
        matrices=[value.matrices[index] for index in probe.cell.matrices],
    )
    wanted = needed.rows() + [True] * probe.count + [False] * len(tensors.weights())
    job = call.job.derive(probe.cell, wanted)
    # The operands are records between the cell's own and those of its states.
    first = 1 + len(program.states) + (len(program.cell.records) if setup.traced else 0)
    last = first + len(program.products) + 1
    steps = call.incoming[first:] or [None] * (len(program.states) - 1)
    incoming = [*call.incoming[:first], *[None] * (last - first), *steps]
    results, gradients = run(Call(job, call.masks, tensors.flat(), incoming))

    def by_sample(tensor: Tensor) -> Tensor:
        """(N, T * B, ·) from (T, N * B, ·)."""
        return _unfold(tensor, size).flatten(1, 2)

    @cache
    def gradient_of(index: int | None) -> Tensor:
        return by_sample(zeros if index is None else gradients[len(value.rows()) + index])

    @cache
    def of_vector(index: int | None) -> Tensor:
        return gradient_of(index).sum(1)

    def of_matrix(probes: Sequence[int | None], operand: Tensor, blocked: bool) -> Tensor:
        if blocked and call.masks.keep is not None:
            operand = operand * call.masks.keep
        operand = by_sample(operand)
        if not blocked or setup.heads == 1:
            return torch.cat([torch.bmm(gradient_of(index).mT, operand) for index in probes], 1)
        by_head = (each.unflatten(-1, (setup.heads, -1)) for each in (operand, *map(gradient_of, probes)))
        operand = next(by_head)
        return torch.cat(
            [torch.einsum("npku,npkv->nkuv", each, operand).flatten(1, 2) for each in by_head], 1
        )

    of_kind, operands = probe.of_kind, [record[0] for record in results[first:last]]
    of_hidden, of_blocks = of_kind["hidden_sum" if program.split else "input_sum"], iter(of_kind["parameter"])
    matrices = [(of_kind["input_sum"], value.x, False)]
    matrices += [(of_hidden, operands[-1], True) for _ in value.weight_hh]
    matrices += [
        ((of_kind["product"][n],), operands[n], each.blocked) for n, each in enumerate(program.products)
    ]
    found = [
        of_matrix(*each) if need else None for each, need in zip(matrices, needed.weights(), strict=False)
    ]
    for parameter, need in zip(program.parameters, needed.parameters, strict=True):
        probes = [next(of_blocks) for _ in range(parameter.blocks)]
        found.append(torch.cat([of_vector(index) for index in probes], 1) if need else None)
    return results[:first] + (results[last:] if setup.traced else []), gradients[: len(value.rows())] + found
