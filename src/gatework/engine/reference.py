"""A cell's graph run on torch tensors, step by step: any device, dtype and order of derivative."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from gatework.cells import Variant, noise
from gatework.cells.evaluation import evaluate
from gatework.cells.program import program_for
from gatework.engine import padded
from gatework.engine.call import Masks, Setup, Tensors
from gatework.engine.padded import Sweep
from gatework.engine.torch_internals import constant_to_compiler


@constant_to_compiler
def _equations(cell: str, traced: bool, *variant: Any) -> tuple[Any, ...]:
    program = program_for(cell, Variant(*variant), traced)
    return program.equations, program.split


class Stepper:
    """One direction of one layer, a step at a time. `weights` are those after `weight_ih`."""

    def __init__(self, setup: Setup, weights: Tensors) -> None:
        self.setup, self._outline, rest = setup, setup.outline, list(weights)
        self._equations, self._split = _equations(setup.cell, setup.traced, *setup.variant)
        self._recurrent = rest.pop(0) if self._outline.recurrent_gates else None
        self._projection = rest.pop(0) if setup.variant.projected else None
        self._matrices = [rest.pop(0) for _ in self._outline.blocked]
        own = zip(self._outline.parameters, rest, strict=True)
        self._parameters = [block for (_, blocks), values in own for block in values.chunk(blocks)]

    def __call__(
        self,
        from_input: Tensor,
        states: Sequence[Tensor],
        keep: Tensor | None = None,
        key: Tensor | None = None,
        extras: Sequence[Tensor] = (),
        real: Tensor | None = None,
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The new states, and the records if the setup is traced. `real` is (B, 1): the rows that count."""
        setup, outline, like = self.setup, self._outline, states[-1]

        def guarded(value: Tensor) -> Tensor:
            # A masked row computes on zeros, and no NaN that it makes reaches a gradient.
            return value if real is None else torch.where(real, value, 0)

        sums, hidden_sums = from_input.to(like.dtype), like  # under autocast, only the products are narrow
        if self._recurrent is not None:
            fed = guarded(states[0] if keep is None else states[0] * keep)
            hidden_sums = guarded(self._multiply(fed, self._recurrent, setup.heads))
            sums = sums if self._split else sums + hidden_sums
        leaves: dict[str, Sequence[Any]] = {
            "input_sum": guarded(sums).split(setup.hidden, -1),
            "hidden_sum": hidden_sums.split(setup.hidden, -1) if self._split else (),
        }
        others: dict[str, Sequence[Any]] = {"state": states, "parameter": self._parameters, "extra": extras}

        def read(kind: str, index: int) -> Tensor:
            if kind == "keeps_old":
                assert key is not None
                units = torch.arange(setup.hidden, dtype=torch.int32, device=key.device)
                return noise.draw(key[:, None], units, index) < noise.threshold(setup.zoneout)
            if kind == "rate":
                return like.new_full((), setup.zoneout)
            if kind == "keep":
                return like.new_ones(()) if keep is None else keep
            return leaves[kind][index] if kind in leaves else guarded(others[kind][index])

        def multiply(index: int, operand: Tensor) -> Tensor:
            heads = setup.heads if outline.blocked[index] else 1
            return guarded(self._multiply(guarded(operand), self._matrices[index], heads))

        results = evaluate(self._equations, leaves["input_sum"][0], read, multiply)
        if self._projection is not None:
            results[0] = self._multiply(guarded(results[0]), self._projection, 1)
        return results[: outline.states], results[outline.states :]

    def _multiply(self, x: Tensor, weight: Tensor, heads: int) -> Tensor:
        """`x @ weight.T`, where each block of H rows in `weight` is block-diagonal with `heads` blocks."""
        if heads == 1:
            return linear(x, weight).to(x.dtype)
        blocks = weight.unflatten(0, (-1, heads, self.setup.hidden // heads))
        return torch.einsum("bnk,gnuk->bgnu", x.unflatten(1, (heads, -1)), blocks).flatten(1).to(x.dtype)


def run(setup: Setup, masks: Masks, tensors: Tensors) -> tuple[Tensor, ...]:
    return padded.run(_sweep, setup, masks, tensors)


def _sweep(sweep: Sweep, x: Tensor, states: list[Tensor], weights: list[Tensor]) -> tuple[Tensor, ...]:
    return steps(sweep, Stepper(sweep.setup, weights[1:]), linear(x, weights[0]), states)


def steps(sweep: Sweep, stepper: Stepper, input_sums: Tensor, states: list[Tensor]) -> tuple[Tensor, ...]:
    """One direction's output, final states and records."""
    from_input, order, shown = input_sums.unbind(), -1 if sweep.reverse else 1, []
    extras = [extra.unbind() for extra in sweep.extras]
    for time in range(len(from_input))[::order]:
        if sweep.reset is not None:
            states = [torch.where(sweep.reset[time, :, None], 0, state) for state in states]
        real = None if sweep.present is None else sweep.present[time, :, None]
        key = None if sweep.keys is None else sweep.keys[time]
        new, records = stepper(from_input[time], states, sweep.keep, key, [e[time] for e in extras], real)
        values = [new[0], *records]
        if real is not None:
            values = [torch.where(real, value, 0) for value in values]
            new = [torch.where(real, *pair) for pair in zip(new, states, strict=True)]
        states = new
        shown.append(values)
    output, *recorded = (torch.stack(values[::order]) for values in zip(*shown, strict=True))
    return output, *states, *recorded
