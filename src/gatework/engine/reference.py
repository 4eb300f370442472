"""A cell's function run on torch tensors, step by step: any device, dtype and order of derivative."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from gatework.cells import Cell, Step, noise
from gatework.cells.step import Initial, Values
from gatework.engine.call import Extras, Layout, Setup, Tensors


class _TensorStep(Step):
    def __init__(
        self, setup: Setup, parameters: dict[str, Values], products: Values, key: Tensor | None
    ) -> None:
        super().__init__(Cell.find(setup.cell), setup.variant)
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
    x, count = tensors[0], setup.outline.states
    single, packed = setup.layout == Layout.SINGLE_STEP, setup.layout == Layout.PACKED
    x, present, _ = padded = _as_padded(setup, extras, x)
    shapes = setup._replace(layout=Layout.TIME_MAJOR).state_shapes(x.shape[1])
    initial = [
        x.new_zeros(shape) if state is None else state.reshape(shape)
        for state, shape in zip(tensors[1 : 1 + count], shapes, strict=True)
    ]
    weights, each = tensors[1 + count :], len(setup.weight_shapes())
    steppers = [Stepper(setup, weights[d * each : (d + 1) * each]) for d in range(setup.directions)]
    sweeps = [
        _sweep(one, extras, d, padded, [state[d] for state in initial]) for d, one in enumerate(steppers)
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


class _Padded(NamedTuple):
    x: Tensor  # (T, B, I), zero where a step is not real
    present: Tensor | None  # (T, B): the real steps, unless all are
    positions: Tensor  # (T, B): indices into the flattened input


def _as_padded(setup: Setup, extras: Extras, x: Tensor) -> _Padded:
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
    return _Padded(x if present is None else torch.where(present[..., None], x, 0), present, positions)


class Stepper:
    """One direction of one layer, a step at a time."""

    def __init__(self, setup: Setup, weights: Tensors) -> None:
        self.setup, self._weights, self._dtype = setup, weights, weights[0].dtype
        own = zip(setup.outline.parameters, weights[2 + setup.variant.projected :], strict=True)
        self._parameters = {name: values.chunk(blocks) for (name, blocks), values in own}
        self._state_names, self._record_names = Cell.find(setup.cell).states, setup.outline.records

    def from_input(self, x: Tensor) -> Tensor:
        return linear(x, self._weights[0]).to(self._dtype)  # under autocast, only products are narrow

    def __call__(
        self, from_input: Tensor, states: Values, keep: Tensor | None = None, key: Tensor | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The new states, and the records if the setup is traced."""
        fed = states[0] if keep is None else states[0] * keep
        products = from_input, linear(fed, self._weights[1]).to(self._dtype)
        step = _TensorStep(self.setup, self._parameters, products, key)
        new = list(step.advance(states))
        if self.setup.variant.projected:
            new[0] = linear(new[0], self._weights[2]).to(self._dtype)
        records = step.records | dict(zip(self._state_names, new, strict=True))
        return new, [records[name].to(self._dtype) for name in self._record_names]


def _sweep(
    stepper: Stepper, extras: Extras, direction: int, padded: _Padded, states: list[Tensor]
) -> tuple[Tensor, ...]:
    """One direction's output, final states and records."""
    (x, present, positions), order = padded, -1 if direction else 1
    keep = None if extras.keep is None else extras.keep[direction]
    keys = None if extras.seeds is None else noise.row_key(extras.seeds[direction], positions.int())
    from_input, shown = stepper.from_input(x).unbind(), []
    for time in range(len(x))[::order]:
        if extras.reset is not None:
            states = [torch.where(extras.reset[time, :, None], 0, state) for state in states]
        real = None if present is None else present[time, :, None]
        # A masked row computes on zeros, so that a NaN in its state cannot reach the weights' gradients.
        old = tuple(states if real is None else (torch.where(real, state, 0) for state in states))
        new, records = stepper(from_input[time], old, keep, None if keys is None else keys[time])
        values = [new[0], *records]
        if real is not None:
            values = [torch.where(real, value, 0) for value in values]
            new = [torch.where(real, *pair) for pair in zip(new, states, strict=True)]
        states = new
        shown.append(values)
    output, *recorded = (torch.stack(values[::order]) for values in zip(*shown, strict=True))
    return output, *states, *recorded
