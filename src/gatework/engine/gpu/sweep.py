"""One direction of one layer on Triton kernels. The products outside the time loop are torch's."""

from functools import partial
from math import isqrt
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.utils.checkpoint import checkpoint

from gatework.cells import noise
from gatework.engine import reference
from gatework.engine.autograd import is_batched, needs_gradients, through_reference
from gatework.engine.call import Setup
from gatework.engine.gpu import strategy
from gatework.engine.gpu.table import Table
from gatework.engine.padded import Sweep

_SHORTEST_SEGMENT = 64


def work_for(setup: Setup, like: Tensor) -> strategy.Pass:
    """Products take autocast's dtype, or else the weights'. TF32 is used where cuDNN's RNNs would use it."""
    kind = like.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else like.dtype
    tf32 = like.is_cuda and torch.backends.cudnn.rnn.fp32_precision == "tf32"  # type: ignore[attr-defined]
    return strategy.Pass(setup.program, setup.hidden, setup.width, dtype, "tf32" if tf32 else "ieee")


def run(sweep: Sweep, x: Tensor, states: list[Tensor], weights: list[Tensor]) -> tuple[Tensor, ...]:
    """The output, final states and records, in the weights' dtype. The state is float32 throughout."""
    for tensor, shape in zip(weights, sweep.setup.weight_shapes(), strict=True):
        if tensor.shape != shape or tensor.device != x.device:
            raise RuntimeError(
                f"expected a weight of shape {shape} on {x.device}, "
                f"got {tuple(tensor.shape)} on {tensor.device}"
            )
    work, states = work_for(sweep.setup, weights[0]), [state.float() for state in states]
    if not (sweep.setup.recompute and needs_gradients([x, *states, *weights])):
        results = _whole(sweep, work, x, *states, *weights)
        return tuple(result.to(weights[0].dtype) for result in results)
    size, order, pieces = max(isqrt(len(x)), _SHORTEST_SEGMENT), -1 if sweep.reverse else 1, []
    for start in range(0, len(x), size)[::order]:
        part = slice(start, start + size)
        output, *rest = checkpoint(
            _whole, sweep.during(part), work, x[part], *states, *weights, use_reentrant=False
        )
        states = rest[: len(states)]
        pieces.append([output, *rest[len(states) :]])
    output, *records = (torch.cat(values[::order]) for values in zip(*pieces, strict=True))
    return tuple(result.to(weights[0].dtype) for result in (output, *states, *records))


def _whole(sweep: Sweep, work: strategy.Pass, x: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
    count = len(work.program.states)
    tensors = linear(x, rest[count]).to(work.dtype), *rest[:count], *rest[count + 1 :]
    return _Recurrence.apply(sweep, work._replace(keeps_tape=needs_gradients(tensors)), *tensors)


def _table(
    sweep: Sweep, work: strategy.Pass, like: Tensor, weights: tuple[Tensor, ...], **buffers: Any
) -> Table:
    (steps, batch, _), device, matrices = like.shape, like.device, 1 + work.program.variant.projected
    flags = torch.ones(steps, batch, dtype=torch.int8, device=device)
    if sweep.present is not None:
        flags *= sweep.present
    if sweep.reset is not None:
        flags += 2 * sweep.reset
    weight_hh, *weight_hr = (weight.to(work.dtype, copy=True).contiguous() for weight in weights[:matrices])
    keep = torch.ones(batch, work.width, device=device) if sweep.keep is None else sweep.keep
    return Table(
        first=0,
        arrived=0,
        steps=steps,
        batch=batch,
        reverse=int(sweep.reverse),
        zoneout=noise.threshold(sweep.setup.zoneout),
        flags=flags,
        keys=torch.zeros_like(flags, dtype=torch.int32)
        if sweep.keys is None
        else _fresh(sweep.keys, torch.int32),
        keep=_fresh(keep),
        weight_hh=weight_hh,
        weight_hr=weight_hr[0] if weight_hr else 0,
        parameters=torch.cat(weights[matrices:]).float() if weights[matrices:] else 0,
        **buffers,
    )


def _fresh(tensor: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """A contiguous copy, which is also aligned as the kernels assume."""
    return tensor.to(dtype, copy=True, memory_format=torch.contiguous_format)


def _planes(tensors: Any, like: Tensor) -> Tensor:
    return torch.stack(list(tensors)).float().contiguous() if len(tensors) else like.new_empty(0)


class _Recurrence(torch.autograd.Function):
    """Takes the input's products (T, B, gates * H), the states, and the weights after `weight_ih`."""

    @staticmethod
    def forward(
        ctx: Any, sweep: Sweep, work: strategy.Pass, input_sums: Tensor, *rest: Tensor
    ) -> tuple[Tensor, ...]:
        program, (steps, batch, columns) = work.program, input_sums.shape
        states, weights = rest[: len(program.states)], rest[len(program.states) :]
        new, projected = (
            partial(torch.empty, dtype=torch.float32, device=input_sums.device),
            program.variant.projected,
        )
        kept = {
            "previous": new(steps * (work.keeps_tape or projected), batch, work.width),
            "unprojected": new(steps * projected, batch, work.hidden),
            "tape": new(len(program.saved) * work.keeps_tape, steps, batch, work.hidden),
            "statistics": new(len(program.saved_per_row) * work.keeps_tape, steps, batch),
        }
        table = _table(
            sweep,
            work,
            input_sums,
            weights,
            input_sums=input_sums.contiguous(),
            hidden_sums=new(batch, columns),
            hidden=_planes(states[:1] * 2, input_sums),
            memory=_planes(states[1:], input_sums),
            output=new(steps, batch, work.width),
            records=new(len(program.records), steps, batch, work.hidden),
            **kept,
        )
        strategy.run(work, table, input_sums.device)
        ctx.sweep, ctx.work, ctx.kept_names = sweep, work, list(kept)
        ctx.save_for_backward(*kept.values(), input_sums, *rest)
        return table.output, table.hidden[steps % 2].clone(), *map(_fresh, table.memory), *table.records

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        sweep, work, program, saved = (
            ctx.sweep,
            ctx.work._replace(backward=True),
            ctx.work.program,
            ctx.saved_tensors,
        )
        kept, tensors, count = (
            dict(zip(ctx.kept_names, saved, strict=False)),
            saved[len(ctx.kept_names) :],
            len(program.states),
        )
        if torch.is_grad_enabled() or any(map(is_batched, gradients)):
            return (
                None,
                None,
                *through_reference(
                    partial(_by_reference, sweep), tensors, gradients, ctx.needs_input_grad[2:]
                ),
            )
        like, weights = tensors[0], tensors[1 + count :]
        (steps, batch, _), zeros = like.shape, partial(torch.zeros, dtype=torch.float32, device=like.device)
        input_sums = like.new_empty(like.shape)
        table = _table(
            sweep,
            work,
            like,
            weights,
            input_sums=input_sums,
            hidden_sums=like.new_empty(like.shape) if program.split else input_sums,
            hidden=_fresh(gradients[1]),
            memory=_planes(gradients[2 : 1 + count], like),
            output=_fresh(gradients[0]),
            records=_planes(gradients[1 + count :], like),
            projected_gradient=zeros(steps * program.variant.projected, batch, work.width),
            unprojected_gradient=zeros(batch, work.hidden),
            parameter_gradients=zeros(program.parameter_blocks, batch, work.hidden),
            **kept,
        )
        strategy.run(work, table, like.device)
        pairs = [(table.hidden_sums, table.previous if sweep.keep is None else table.previous * table.keep)]
        pairs += [(table.projected_gradient, table.unprojected)] * program.variant.projected
        matrices = [dy.flatten(0, 1).T.to(work.dtype) @ x.flatten(0, 1).to(work.dtype) for dy, x in pairs]
        sizes = [parameter.blocks * work.hidden for parameter in program.parameters]
        vectors = table.parameter_gradients.sum(1).flatten().split(sizes) if sizes else ()
        return None, None, input_sums, table.hidden, *table.memory, *matrices, *vectors


def _by_reference(sweep: Sweep, tensors: list[Tensor]) -> tuple[Tensor, ...]:
    input_sums, *rest = (tensor.float() for tensor in tensors)
    count = sweep.setup.outline.states
    return reference.steps(sweep, reference.Stepper(sweep.setup, rest[count:]), input_sums, rest[:count])
