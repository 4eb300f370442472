"""A cell's function in a plain Python loop: what a fused layer is checked against and timed beside."""

import torch
import torch.nn.functional as F


class PlainStep:
    """What `gatework.Step` offers, in plain torch, for one layer with biases and no variants."""

    def __init__(self, layer, from_input, hidden, extras):
        self.layer, self.hidden, self.extras = layer, hidden, extras
        self.input_sums, self.count = from_input, len(layer.cell.gates)

    @property
    def gates(self):
        return (self.input_sums + self._hidden_sums(self.hidden)).chunk(self.count, -1)

    @property
    def from_input(self):
        return self.input_sums.chunk(self.count, -1)

    @property
    def from_hidden(self):
        return self._hidden_sums(self.hidden).chunk(self.count, -1)

    def _hidden_sums(self, value):
        return F.linear(value, self.layer.weight_hh_l0, self.layer.bias_hh_l0)

    def linear(self, name, value, init=None):
        return F.linear(value, getattr(self.layer, f"{name}_l0"))

    def parameter(self, name, init=0.0):
        return getattr(self.layer, f"{name}_l0")

    def extra(self, name):
        return self.extras[name]

    def record(self, **values):
        pass


def plain_loop(layer, x, hx=None, extras=None, **constants):
    """What `layer(x, hx, extras=extras)` returns. x is (T, B, I), and each side input has 3 dimensions."""
    zeros = x.new_zeros(x.shape[1], layer.hidden_size)
    given = (hx,) if isinstance(hx, torch.Tensor) else hx
    states = [zeros] * len(layer.cell.states) if hx is None else [state[0] for state in given]
    by_step = {name: each.expand(len(x), *zeros.shape).unbind() for name, each in (extras or {}).items()}
    outputs = []
    for time, from_input in enumerate(F.linear(x, layer.weight_ih_l0, layer.bias_ih_l0).unbind()):
        step = PlainStep(layer, from_input, states[0], {name: each[time] for name, each in by_step.items()})
        new = layer.cell.function(step, *states, **constants)
        states = new if isinstance(new, tuple) else (new,)
        outputs.append(states[0])
    finals = tuple(state[None] for state in states)
    return torch.stack(outputs), finals if len(finals) > 1 else finals[0]
