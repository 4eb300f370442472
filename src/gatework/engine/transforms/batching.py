"""`vmap` over a call: N calls as one with N times the rows, or one by one if their weights differ."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from gatework.cells.transforms import probe_cell
from gatework.engine.autograd import needs_gradients
from gatework.engine.backend import PLAIN_TYPES
from gatework.engine.call import Masks, Tensors
from gatework.engine.cpu.runtime import memory
from gatework.engine.torch_internals import dispatch_modes, is_transformed
from gatework.engine.transforms.sweep_call import Outcome, Parts, SweepCall

Run = Callable[[SweepCall], Outcome]


def mapped(run: Run, call: SweepCall, dims: SweepCall, size: int) -> Outcome:
    """Everything in the outcome has the mapped dimension first. `dims` says where each tensor has it."""
    spec = call.spec.branch((size, *dims.masks, *dims.tensors))
    if any(dim is not None for dim in Parts.of(spec.setup, dims.tensors).weights()):
        return _one_by_one(run, call._replace(spec=spec), dims, size)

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
    """Merges the mapped dimension into the batch, which is at `axis`."""
    if tensor is None:
        return None
    if dim is None:
        tensor, dim = tensor.expand(size, *tensor.shape), 0
    return tensor.movedim(dim, axis - 1).flatten(axis - 1, axis)


def _unfold(tensor: Any, size: int) -> Any:
    return None if tensor is None else tensor.unflatten(-2, (size, -1)).movedim(-3, 0)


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
    found = _weight_gradients(call, [_by_sample(each, size) for each in probed], operands, size)
    return own, gradients[:rows] + found


def _by_sample(tensor: Tensor, size: int) -> Tensor:
    """(N, T * B, ·) from (T, N * B, ·)."""
    return _unfold(tensor, size).flatten(1, 2)


def _joined(tensors: list[Tensor]) -> Tensor:
    shape = (*tensors[0].shape[:-1], sum(tensor.shape[-1] for tensor in tensors))
    return torch.cat(tensors, -1, out=_reused(shape, tensors))


def _reused(shape: tuple[int, ...], sources: list[Tensor]) -> Tensor | None:
    """Memory for a temporary, where `out=` is allowed. Page faults in fresh memory would add 60%."""
    like = sources[0]
    is_plain = like.is_cpu and PLAIN_TYPES.issuperset(map(type, sources)) and not dispatch_modes()
    if not is_plain or like.itemsize < 4 or is_transformed() or needs_gradients(sources):
        return None
    return memory.allocator(shape, like.dtype)()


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

    # Matrices with the same probes, as an LSTM's two have, share one product, which is twice as fast.
    groups: dict[tuple[tuple[int, ...], int], dict[int, Tensor]] = {}
    for index, ((blocks, operand, recurrent), need) in enumerate(
        zip(matrices, needed.weights(), strict=False)
    ):
        if need:
            operand = operand * call.masks.keep if recurrent and call.masks.keep is not None else operand
            groups.setdefault((blocks, setup.heads if recurrent else 1), {})[index] = _by_sample(
                operand, size
            )
    found: list[Any] = [None] * len(matrices)
    for (blocks, heads), members in groups.items():
        rows, columns = _joined([probed[block] for block in blocks]), _joined(list(members.values()))
        if heads == 1:
            shape = (size, rows.shape[-1], columns.shape[-1])
            whole = torch.bmm(rows.mT, columns, out=_reused(shape, [rows, columns]))
        else:
            rows, columns = rows.unflatten(-1, (len(blocks), heads, -1)), columns.unflatten(-1, (heads, -1))
            whole = torch.einsum("npgku,npkv->ngkuv", rows, columns).flatten(1, 3)
        widths = [operand.shape[-1] // heads for operand in members.values()]
        for index, part in zip(members, whole.split(widths, -1), strict=True):
            found[index] = part.contiguous()

    total, of_blocks = cache(lambda probe: probed[probe].sum(1)), iter(probes["parameter"])
    for parameter, need in zip(program.parameters, needed.parameters, strict=True):
        blocks = tuple(islice(of_blocks, parameter.blocks))
        found.append(torch.cat([total(block) for block in blocks], 1) if need else None)
    return found
