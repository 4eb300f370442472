"""A cell's function run on torch tensors, step by step: any device, dtype and order of derivative."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from gatework.cells import Step, noise
from gatework.cells.step import Initial, Values
from gatework.engine.call import Extras, Layout, Setup, Tensors


class _TensorStep(Step):
    def __init__(
        self, setup: Setup, parameters: dict[str, Values], products: Values, key: Tensor | None
    ) -> None:
        super().__init__(setup.program.cell, setup.variant)
        self._setup, self._values, self._key = setup, parameters, key
        self._sides = dict(zip(("input", "hidden"), products, strict=True))

    def _products(self, side: str | None) -> Values:
        product = self._sides[side] if side else self._sides["input"] + self._sides["hidden"]
        return product.chunk(len(self._cell.gates), -1)

    def _parameters(self, name: str, count: int, init: Initial) -> Values:
        # Expanded, so that a mean or a state made from a parameter alone has the usual shape.
        return tuple(block.expand(len(self._sides["input"]), -1) for block in self._values[name])

    def _keeps_old(self, state: int) -> Tensor:
        assert self._key is not None
        units = torch.arange(self._setup.hidden, dtype=torch.int32, device=self._key.device)
        return noise.draw(self._key[:, None], units, state) < noise.threshold(self._setup.zoneout)

    def _zoneout_rate(self) -> float:
        return self._setup.zoneout


def run(setup: Setup, extras: Extras, tensors: Tensors) -> tuple[Tensor, ...]:
    x, count = tensors[0], len(setup.program.states)
    single, packed = setup.layout == Layout.SINGLE_STEP, setup.layout == Layout.PACKED
    x, present, positions = _as_padded(setup, extras, x)
    shapes = setup._replace(layout=Layout.TIME_MAJOR).state_shapes(x.shape[1])
    initial = [
        x.new_zeros(shape) if state is None else state.reshape(shape)
        for state, shape in zip(tensors[1 : 1 + count], shapes, strict=True)
    ]
    weights, each = tensors[1 + count :], len(setup.weight_shapes())
    sweeps = [
        _sweep(
            setup,
            extras,
            d,
            x,
            present,
            positions,
            [s[d] for s in initial],
            weights[d * each : (d + 1) * each],
        )
        for d in range(setup.directions)
    ]
    outputs, *others = zip(*sweeps, strict=True)
    output, finals, records = torch.cat(outputs, -1), others[:count], others[count:]
    if single:
        return tuple(final[0] for final in finals)
    output = (
        output[present]
        if packed
        else output.transpose(0, 1)
        if setup.layout == Layout.BATCH_MAJOR
        else output
    )
    stacked = (torch.stack(record)[:, present] if packed else torch.stack(record) for record in records)
    return output.contiguous(), *map(torch.stack, finals), *stacked


def _as_padded(setup: Setup, extras: Extras, x: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
    """x as (T, B, I), which steps are real, and their positions in the flattened input."""
    present = extras.mask
    if (sizes := extras.batch_sizes) is not None:
        rows = torch.arange(int(sizes[0]))
        present = (rows < sizes[:, None]).to(x.device)
        positions = ((sizes.cumsum(0) - sizes)[:, None] + rows).to(x.device)
        x = x[positions * present]
    else:
        x = x[None] if setup.layout == Layout.SINGLE_STEP else x
        x = x.transpose(0, 1) if setup.layout == Layout.BATCH_MAJOR else x
        positions = torch.arange(x.shape[0] * x.shape[1], device=x.device).view(x.shape[:2])
    if extras.lengths is not None:
        within = torch.arange(len(x), device=x.device)[:, None] < extras.lengths.to(x.device)
        present = within if present is None else present & within
    return x if present is None else torch.where(present[..., None], x, 0), present, positions


def _sweep(
    setup: Setup,
    extras: Extras,
    direction: int,
    x: Tensor,
    present: Tensor | None,
    positions: Tensor,
    states: list[Tensor],
    weights: Tensors,
) -> tuple[Tensor, ...]:
    """One direction's output, final states and records."""
    program, projected = setup.program, setup.variant.projected
    parameters = {
        parameter.name: values.chunk(parameter.blocks)
        for parameter, values in zip(program.parameters, weights[2 + projected :], strict=True)
    }
    keys: Any = (
        [None] * len(x) if extras.seeds is None else noise.row_key(extras.seeds[direction], positions.int())
    )
    dtype, shown = weights[0].dtype, []
    from_input = linear(x, weights[0]).to(dtype).unbind()
    for time in range(len(x))[:: -1 if direction else 1]:
        if extras.reset is not None:
            states = [torch.where(extras.reset[time, :, None], 0, state) for state in states]
        real = None if present is None else present[time, :, None]
        # A masked row computes on zeros, so that a NaN in its state cannot reach the weights' gradients.
        old = tuple(states if real is None else (torch.where(real, state, 0) for state in states))
        fed = old[0] if extras.keep is None else old[0] * extras.keep[direction]
        step = _TensorStep(
            setup, parameters, (from_input[time], linear(fed, weights[1]).to(dtype)), keys[time]
        )
        new = list(step.advance(old))
        if projected:
            new[0] = linear(new[0], weights[2]).to(dtype)
        records = step.records | dict(zip(program.cell.states, new, strict=True))
        values = [new[0], *(records[name].to(dtype) for name in program.record_names)]
        if real is not None:
            values = [torch.where(real, value, 0) for value in values]
            new = [torch.where(real, *pair) for pair in zip(new, states, strict=True)]
        states = new
        shown.append(values)
    output, *recorded = (
        torch.stack(values[:: -1 if direction else 1]) for values in zip(*shown, strict=True)
    )
    return output, *states, *recorded
