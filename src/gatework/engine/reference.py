"""A cell's function run on torch tensors, step by step: any device, dtype and order of derivative."""

import torch
from torch import Tensor
from torch.nn.functional import linear

from gatework.cells import Cell, Step, noise
from gatework.cells.step import Initial, Values
from gatework.engine import padded
from gatework.engine.call import Masks, Setup, Tensors
from gatework.engine.padded import Sweep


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


class Stepper:
    """One direction of one layer, a step at a time. `weights` are those after `weight_ih`."""

    def __init__(self, setup: Setup, weights: Tensors) -> None:
        self.setup, self._weights, self._dtype = setup, weights, weights[0].dtype
        own = zip(setup.outline.parameters, weights[1 + setup.variant.projected :], strict=True)
        self._parameters = {name: values.chunk(blocks) for (name, blocks), values in own}
        self._state_names, self._record_names = Cell.find(setup.cell).states, setup.outline.records

    def __call__(
        self, from_input: Tensor, states: Values, keep: Tensor | None = None, key: Tensor | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The new states, and the records if the setup is traced."""
        fed = states[0] if keep is None else states[0] * keep
        # Under autocast, only the products are narrow.
        products = from_input.to(self._dtype), linear(fed, self._weights[0]).to(self._dtype)
        step = _TensorStep(self.setup, self._parameters, products, key)
        new = list(step.advance(states))
        if self.setup.variant.projected:
            new[0] = linear(new[0], self._weights[1]).to(self._dtype)
        records = step.records | dict(zip(self._state_names, new, strict=True))
        return new, [records[name].to(self._dtype) for name in self._record_names]


def run(setup: Setup, masks: Masks, tensors: Tensors) -> tuple[Tensor, ...]:
    return padded.run(_sweep, setup, masks, tensors)


def _sweep(sweep: Sweep, x: Tensor, states: list[Tensor], weights: list[Tensor]) -> tuple[Tensor, ...]:
    return steps(sweep, Stepper(sweep.setup, weights[1:]), linear(x, weights[0]), states)


def steps(sweep: Sweep, stepper: Stepper, input_sums: Tensor, states: list[Tensor]) -> tuple[Tensor, ...]:
    """One direction's output, final states and records."""
    from_input, order, shown = input_sums.unbind(), -1 if sweep.reverse else 1, []
    for time in range(len(from_input))[::order]:
        if sweep.reset is not None:
            states = [torch.where(sweep.reset[time, :, None], 0, state) for state in states]
        real = None if sweep.present is None else sweep.present[time, :, None]
        # A masked row computes on zeros, so that a NaN in its state cannot reach the weights' gradients.
        old = tuple(states if real is None else (torch.where(real, state, 0) for state in states))
        new, records = stepper(
            from_input[time], old, sweep.keep, None if sweep.keys is None else sweep.keys[time]
        )
        values = [new[0], *records]
        if real is not None:
            values = [torch.where(real, value, 0) for value in values]
            new = [torch.where(real, *pair) for pair in zip(new, states, strict=True)]
        states = new
        shown.append(values)
    output, *recorded = (torch.stack(values[::order]) for values in zip(*shown, strict=True))
    return output, *states, *recorded
