"""Seven published cells, each fused from the few lines below, checked against a plain loop and timed.

python -m examples.cell_gallery
"""

import copy
import statistics
import timeit

import torch

import gatework
from examples.plain_loop import plain_loop


@gatework.cell(gates=["forget", "input", "candidate"])
def min_lstm(step, hidden):
    """Feng et al., 2024: Were RNNs All We Needed?"""
    f, i, candidate = step.from_input
    f, i = f.sigmoid(), i.sigmoid()
    return (f * hidden + i * candidate) / (f + i)


@gatework.cell(gates=1)
def ind_rnn(step, hidden):
    """Li et al., 2018: Independently Recurrent Neural Network."""
    recurrent = step.parameter("recurrent", init=lambda tensor: tensor.uniform_(0, 1))
    return (step.from_input[0] + recurrent * hidden).relu()


@gatework.cell(gates=["factor", "input", "forget", "candidate", "output"])
def multiplicative_lstm(step, hidden, cell):
    """Krause et al., 2016: Multiplicative LSTM for Sequence Modelling."""
    factor, i, f, g, o = step.from_input
    m = factor * step.from_hidden[0]
    i, f = (i + step.linear("to_input", m)).sigmoid(), (f + step.linear("to_forget", m)).sigmoid()
    cell = f * cell + i * (g + step.linear("to_candidate", m)).tanh()
    return (o + step.linear("to_output", m)).sigmoid() * cell.tanh(), cell


@gatework.cell(gates=["forget", "candidate", "output"])
def ea_lstm(step, hidden, cell):
    """Kratzert et al., 2019: Towards Learning Universal, Regional, and Local Hydrological Behaviors.

    The input gate is the same at every step: a sigmoid of a linear layer over the basin's attributes.
    """
    f, g, o = step.gates
    cell = f.sigmoid() * cell + step.extra("input_gate") * g.tanh()
    return o.sigmoid() * cell.tanh(), cell


@gatework.cell(gates=["input", "forget", "candidate", "output"])
def time_aware_lstm(step, hidden, cell):
    """Baytas et al., 2017: Patient Subtyping via Time-Aware LSTM Networks."""
    i, f, g, o = step.gates
    short_term = (step.linear("decomposition", cell) + step.parameter("decomposition_bias")).tanh()
    cell = cell - short_term + short_term / (torch.e + step.extra("gap")).log()
    cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
    return o.sigmoid() * cell.tanh(), cell


@gatework.cell(gates=["z_rate", "y_rate", "z_target", "y_target"])
def lem(step, y, z, *, dt=1.0):
    """Rusch et al., 2022: Long Expressive Memory for Sequence Modeling."""
    x, h = step.from_input, step.from_hidden
    z = z + dt * (x[0] + h[0]).sigmoid() * ((x[2] + h[2]).tanh() - z)
    return y + dt * (x[1] + h[1]).sigmoid() * ((x[3] + step.linear("from_z", z)).tanh() - y), z


class Spike(torch.autograd.Function):
    """A step forwards, and the slope of a fast sigmoid backwards."""

    @staticmethod
    def forward(ctx, potential):
        ctx.save_for_backward(potential)
        return (potential > 0).to(potential.dtype)

    @staticmethod
    def backward(ctx, gradient):
        (potential,) = ctx.saved_tensors
        return gradient / (1 + 10 * potential.abs()) ** 2


@gatework.cell(gates=1)
def spiking(step, spikes, potential, *, decay=0.9):
    """Neftci et al., 2019: Surrogate Gradient Learning in Spiking Neural Networks."""
    potential = decay * potential + step.gates[0] - spikes.detach()
    return Spike.apply(potential - 1), potential


GALLERY = (min_lstm, ind_rnn, multiplicative_lstm, ea_lstm, time_aware_lstm, lem, spiking)


def side_inputs(cell, steps, batch, hidden):
    shapes = {ea_lstm: {"input_gate": (1, batch, hidden)}, time_aware_lstm: {"gap": (steps, batch, 1)}}
    return {name: torch.rand(shape) for name, shape in shapes.get(cell, {}).items()}


def fused(layer, x, extras):
    return layer(x, extras=extras)


def training_step(run, layer, x, extras, gradient):
    output = run(layer, x, extras=extras)[0]
    return output.detach(), *torch.autograd.grad(output, list(layer.parameters()), gradient)


def milliseconds(*arguments):
    """The median time of a training step, on one thread or on all, whichever is faster."""
    most, medians = torch.get_num_threads(), []
    for threads in (1, most):
        torch.set_num_threads(threads)
        medians.append(
            statistics.median(timeit.repeat(lambda: training_step(*arguments), number=1, repeat=9))
        )
    return 1000 * min(medians)


def main(steps=200, batch=32, inputs=32, hidden=128):
    print("| Cell | Plain loop, ms | Fused, ms | Gain | Error |\n|---|---|---|---|---|")
    for cell in GALLERY:
        layer, x = gatework.Recurrent(cell, inputs, hidden), torch.randn(steps, batch, inputs)
        extras, gradient = side_inputs(cell, steps, batch, hidden), torch.randn(steps, batch, hidden)
        # In float64, where rounding puts no neuron on the other side of its threshold.
        wide = copy.deepcopy(layer).double(), x.double(), {name: v.double() for name, v in extras.items()}
        results = (training_step(run, *wide, gradient.double()) for run in (fused, plain_loop))
        error = max(float((a - b).norm() / b.norm()) for a, b in zip(*results, strict=True))
        loop, ours = (milliseconds(run, layer, x, extras, gradient) for run in (plain_loop, fused))
        print(f"| `{cell.name}` | {loop:.1f} | {ours:.1f} | {loop / ours:.1f}x | {error:.0e} |")


if __name__ == "__main__":
    torch.manual_seed(0)
    main()
