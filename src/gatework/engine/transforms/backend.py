"""Brings any call into the form that the rules take, with torch operations that transforms see through."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from gatework.cells import Zoneout, noise
from gatework.cells.transforms import has_linear_backward, has_symmetric_hessian, plain_cell
from gatework.engine import padded, reference
from gatework.engine.autograd import through_reference
from gatework.engine.backend import Backend, Mode, Query
from gatework.engine.call import Layout, Masks, Setup, Tensors
from gatework.engine.torch_internals import forward_mode_depth, is_legacy_batched, transforms
from gatework.engine.transforms.function import recorded
from gatework.engine.transforms.sweep_call import Parts, SweepCall, SweepSpec


class Transformed(Backend):
    """A back end under `torch.func` or forward-mode differentiation."""

    def __init__(self, inner: Backend) -> None:
        self.inner, self.name = inner, inner.name

    def obstacle(self, query: Query) -> str:
        if torch.compiler.is_compiling() or "Functionalize" in transforms():
            return "compiled or functionalized torch.func transforms need torch's own operations"
        # As in a graph, the tensors have shapes but no memory.
        if obstacle := self.inner.obstacle(query._replace(mode=Mode.GRAPH)):
            return obstacle
        program, depth = query.setup.program, forward_mode_depth()
        if not has_linear_backward(program):
            return "the cell has a backward function that is not linear in its gradient"
        if depth > 1:
            return "torch cannot nest forward-mode derivatives of an autograd.Function"
        if depth and not has_symmetric_hessian(program):
            return "forward-mode derivatives of a cell that changes its gradient need torch's own operations"
        return ""

    def run(self, setup: Setup, masks: Masks, tensors: Tensors) -> Sequence[Tensor]:
        is_ready = setup.directions == 1 and setup.layout == Layout.TIME_MAJOR and _is_plain(setup)
        if is_ready and masks.lengths is None:
            return _results(self.inner, setup, masks, tensors)  # under a transform, even a view takes 10 µs
        return padded.run(partial(_sweep, self.inner), setup, masks, tensors)

    def describe(self, query: Query) -> str:
        return f"fused {'CPU' if query.x.is_cpu else 'GPU'} kernels, with their own rules for torch.func"


def differentiable_gradients(
    backend: Backend, setup: Setup, masks: Masks, tensors: Tensors, gradients: Tensors, needed: Tensors
) -> list[Tensor | None]:
    """A call's backward pass under `create_graph` or `vmap`, which a kernel's cannot serve."""
    is_linear = has_linear_backward(setup.program)
    if torch.is_grad_enabled() and not is_linear:
        # With the forward pass run again, that function would see a gradient's parts, and not their sum.
        raise RuntimeError(
            f"the cell {setup.outline.name} has a backward function that is not linear in its gradient, so "
            "create_graph=True needs the reference loop from the start: set GATEWORK_BACKEND=reference"
        )
    is_legacy = any(each is not None and is_legacy_batched(each) for each in gradients)
    run = Transformed(backend).run if is_linear and not is_legacy else reference.run
    return through_reference(partial(run, setup, masks), tensors, gradients, needed)


def _is_plain(setup: Setup) -> bool:
    return setup.variant.zoneout == Zoneout.OFF and not setup.variant.projected


def _results(backend: Backend, setup: Setup, masks: Masks, tensors: Tensors) -> list[Tensor]:
    incoming = [None] * (1 + len(setup.program.states) + len(setup.program.records))
    # Inside a vmap, any backward pass will be that of the folded call, and not of this one.
    expects_backward = torch.is_grad_enabled() and transforms()[-1:] in ([], ["Grad"])
    planned = tuple(expects_backward and each is not None and each.requires_grad for each in tensors)
    return recorded(SweepCall(SweepSpec(backend, setup, planned, later=True), masks, tensors, incoming))[0]


def _sweep(
    backend: Backend, sweep: padded.Sweep, x: Tensor, states: list[Tensor], weights: list[Tensor]
) -> tuple[Tensor, ...]:
    setup = sweep.setup._replace(directions=1, layout=Layout.TIME_MAJOR)
    if not _is_plain(setup):
        return _plain_sweep(backend, sweep._replace(setup=setup), x, states, weights)

    def in_order(tensor: Any) -> Any:
        return tensor.flip(0) if sweep.reverse and tensor is not None else tensor

    keep = None if sweep.keep is None else sweep.keep[None]
    masks = Masks(mask=in_order(sweep.present), reset=in_order(sweep.reset), keep=keep)
    tensors = [in_order(x), *(state[None] for state in states), *map(in_order, sweep.extras), *weights]
    output, *rest = _results(backend, setup, masks, tensors)
    finals, records = rest[: len(states)], rest[len(states) :]
    return in_order(output), *(each.squeeze(0) for each in finals), *(in_order(each[0]) for each in records)


def _plain_sweep(
    backend: Backend, sweep: padded.Sweep, x: Tensor, states: list[Tensor], weights: list[Tensor]
) -> tuple[Tensor, ...]:
    """Zoneout's draws become side inputs, since they depend on a row's place in the batch."""
    setup, program, heads = sweep.setup, sweep.setup.program, sweep.setup.heads
    cell, drawn = plain_cell(program, setup.zoneout)
    draws = []
    for state in drawn:
        assert sweep.keys is not None
        units = torch.arange(setup.hidden, dtype=torch.int32, device=x.device)
        draws.append((noise.draw(sweep.keys[..., None], units, state) < noise.threshold(setup.zoneout)).to(x))
    head_width, missing = setup.width // heads, (setup.hidden - setup.width) // heads

    def widened(tensor: Tensor) -> Tensor:
        return pad(tensor.unflatten(-1, (heads, -1)), (0, missing)).flatten(-2)

    def narrowed(tensor: Tensor) -> Tensor:
        return tensor.unflatten(-1, (heads, -1))[..., :head_width].flatten(-2) if missing else tensor

    keep, projection = sweep.keep, []
    if setup.variant.projected:  # an LSTM, so these are weight_hh and weight_hr
        projection = [widened(weights[2].T).T]
        weights = [weights[0], pad(weights[1], (0, missing)), *weights[3:]]
        states, keep = [widened(states[0]), *states[1:]], None if keep is None else widened(keep)
    parts = Parts.of(setup, [x, *states, *sweep.extras, *weights])
    candidates = parts.matrices + projection
    weights = parts._replace(matrices=[candidates[index] for index in cell.matrices]).weights()
    plain = setup._replace(cell=cell.key, variant=cell.variant, width=setup.hidden, zoneout=0.0)
    sweep = sweep._replace(setup=plain, keep=keep, keys=None, extras=(*sweep.extras, *draws))
    output, hidden, *rest = _sweep(backend, sweep, x, states, weights)
    return narrowed(output), narrowed(hidden), *rest
