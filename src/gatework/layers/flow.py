"""How much gradient reaches each earlier step."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gatework.engine import Layout, Setup
from gatework.engine.reference import Stepper
from gatework.layers.conversion import as_sequence_layer
from gatework.layers.extras import Extras, laid_out


class _Scaled(NamedTuple):
    """Tensors times 2 ** exponent, so that no length of sequence can underflow or overflow them."""

    values: tuple[Tensor, ...]
    exponent: float  # minus infinity if they are all zero

    @classmethod
    def of(cls, values: tuple[Tensor, ...], exponent: float) -> "_Scaled":
        largest = max(float(value.abs().max()) for value in values)
        if not 0 < largest < math.inf:
            return cls(values, exponent if largest else -math.inf)
        shift = max(math.frexp(largest)[1], -1000)
        return cls(tuple(value * 2.0**-shift for value in values), exponent + shift)

    def plus(self, other: "_Scaled") -> "_Scaled":
        """`other` is added to the first tensor."""
        if other.exponent == -math.inf:
            return self
        exponent = max(self.exponent, other.exponent)
        first, *rest = (value * 2.0 ** (self.exponent - exponent) for value in self.values)
        return _Scaled((first + other.values[0] * 2.0 ** (other.exponent - exponent), *rest), exponent)

    def log10_norm(self) -> float:
        (value,), exponent = self.of(self.values, self.exponent)
        return float(value.norm().log10()) + exponent * math.log10(2)


_NOTHING = _Scaled((), -math.inf)


def gradient_flow(layer: nn.Module, x: Tensor, *, log: bool = False, extras: Extras = None) -> Tensor:
    """For each step t, the norm of d sum(last output) / d x[t], as in eval mode.

    The work is done in float64 and rescaled at every step, so a vanishing gradient is not lost.

    Args:
        layer: a recurrent layer, Gatework's or torch's.
        x: its input: (T, B, I), (B, T, I) with `batch_first`, or (T, I).
        log: give base-10 logarithms. Otherwise norms below 1e-308 round to 0.
        extras: the side inputs that its cell reads, by name.

    Returns:
        (T,) float64.
    """
    fused = as_sequence_layer(layer)
    given, x = x, fused._time_major(x)
    side = laid_out(
        fused._extra_names, extras, given, fused.hidden_size, x, fused.batch_first and given.dim() == 3
    )
    side = [fused._time_major(extra, fused.hidden_size) for extra in side]
    x, *side = (each.detach().to("cpu", torch.float64) for each in (x, *side))
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        inputs, stack = list(x.clone()), []
        for setup, weights in fused._frozen(Layout.SINGLE_STEP, torch.float64):
            stack.append([_Sweep(setup, own, inputs, side, reverse) for reverse, own in enumerate(weights)])
            inputs = [torch.cat(outputs, -1) for outputs in zip(*(s.outputs for s in stack[-1]), strict=True)]
        gradients = [_NOTHING] * (len(x) - 1) + [_Scaled((torch.ones_like(inputs[-1]),), 0)]
        for sweeps in reversed(stack):
            first, *others = (sweep.pull_back(gradients) for sweep in sweeps)
            gradients = [a.plus(b) for a, b in zip(first, others[0], strict=True)] if others else first
    logarithms = torch.tensor([gradient.log10_norm() for gradient in gradients], dtype=torch.float64)
    return logarithms if log else 10**logarithms


class _Sweep:
    """One direction of one layer, with a separate graph for each step."""

    def __init__(
        self, setup: Setup, weights: list[Tensor], inputs: list[Tensor], extras: list[Tensor], reverse: int
    ) -> None:
        stepper = Stepper(setup, weights[1:])
        self._order = range(len(inputs))[:: -1 if reverse else 1]
        self._columns = slice(reverse * setup.width, (reverse + 1) * setup.width)
        self._steps: dict[int, tuple[list[Tensor], list[Tensor]]] = {}
        states = [inputs[0].new_zeros(shape) for shape in setup.state_shapes(len(inputs[0]))]
        for time in self._order:
            x, *old = leaves = [each.detach().requires_grad_() for each in (inputs[time], *states)]
            states, _ = stepper(x @ weights[0].T, old, extras=[extra[time] for extra in extras])
            self._steps[time] = leaves, states
        self.outputs = [self._steps[time][1][0].detach() for time in range(len(inputs))]

    def pull_back(self, incoming: list[_Scaled]) -> list[_Scaled]:
        """From the gradients of the layer's outputs to this direction's share of its inputs'."""
        results = [_NOTHING] * len(incoming)
        carried = _Scaled(tuple(map(torch.zeros_like, self._steps[0][1])), -math.inf)
        for time in reversed(self._order):
            leaves, states = self._steps.pop(time)
            own = tuple(value[:, self._columns] for value in incoming[time].values)
            total = carried.plus(incoming[time]._replace(values=own))
            product = sum((state * value).sum() for state, value in zip(states, total.values, strict=True))
            x, *earlier = torch.autograd.grad(product, leaves, materialize_grads=True)  # type: ignore[arg-type]
            results[time], carried = (
                _Scaled.of((x,), total.exponent),
                _Scaled.of(tuple(earlier), total.exponent),
            )
        return results
