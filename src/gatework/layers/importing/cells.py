"""LSTM, GRU and RNN with the other activations and options that ONNX and Keras allow."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from gatework.cells import Step, cell
from gatework.layers.importing.recurrence import SIGMOID, TANH, Activation

# name: function of (x, alpha, beta)
ACTIVATIONS: dict[str, Callable[[Tensor, float, float], Tensor]] = {
    "sigmoid": lambda x, alpha, beta: x.sigmoid(),
    "tanh": lambda x, alpha, beta: x.tanh(),
    "relu": lambda x, alpha, beta: x.relu(),
    "relu6": lambda x, alpha, beta: functional.hardtanh(x, 0.0, 6.0),
    "affine": lambda x, alpha, beta: alpha * x + beta,
    "leaky_relu": lambda x, alpha, beta: functional.leaky_relu(x, alpha),
    "thresholded_relu": lambda x, alpha, beta: torch.where(x > alpha, x, 0.0),
    "scaled_tanh": lambda x, alpha, beta: alpha * (beta * x).tanh(),
    "hard_sigmoid": lambda x, alpha, beta: (alpha * x + beta).clamp(0.0, 1.0),
    "elu": lambda x, alpha, beta: functional.elu(x, alpha),
    "selu": lambda x, alpha, beta: 1.0507009873554805 * functional.elu(x, 1.6732632423543772),
    "softsign": lambda x, alpha, beta: x / (1 + x.abs()),
    "softplus": lambda x, alpha, beta: functional.softplus(x),
    "silu": lambda x, alpha, beta: functional.silu(x),
    "gelu": lambda x, alpha, beta: functional.gelu(x),
    "exp": lambda x, alpha, beta: x.exp(),
}


def _apply(activation: Activation, x: Tensor, clip: float = 0.0) -> Tensor:
    name, alpha, beta = activation
    return ACTIVATIONS[name](x.clamp(-clip, clip) if clip else x, alpha, beta)


@cell(gates=["input", "forget", "candidate", "output"])
def imported_lstm(
    step: Step,
    hidden: Tensor,
    cell: Tensor,
    *,
    gate: Activation = SIGMOID,
    candidate: Activation = TANH,
    output: Activation = TANH,
    clip: float = 0.0,
    coupled: bool = False,
) -> tuple[Tensor, Tensor]:
    i, f, g, o = step.gates
    i, f = i + step.peephole("input", cell), f + step.peephole("forget", cell)
    i, g = _apply(gate, i, clip), _apply(candidate, g, clip)
    f = 1 - i if coupled else _apply(gate, f, clip)
    cell = f * cell + i * g
    o = _apply(gate, o + step.peephole("output", cell), clip)
    step.record(input=i, forget=f, candidate=g, output=o)
    return o * _apply(output, cell), cell


@cell(gates=["reset", "update", "candidate"])
def imported_gru(
    step: Step,
    hidden: Tensor,
    *,
    gate: Activation = SIGMOID,
    candidate: Activation = TANH,
    clip: float = 0.0,
    reset_after: bool = True,
) -> Tensor:
    (x_r, x_z, x_n), (h_r, h_z, h_n) = step.from_input, step.from_hidden
    r, z = _apply(gate, x_r + h_r, clip), _apply(gate, x_z + h_z, clip)
    n = _apply(candidate, x_n + (r * h_n if reset_after else step.recurrent("candidate", r * hidden)), clip)
    step.record(reset=r, update=z, candidate=n)
    return (1 - z) * n + z * hidden


@cell(gates=["hidden"])
def imported_rnn(step: Step, hidden: Tensor, *, candidate: Activation = TANH, clip: float = 0.0) -> Tensor:
    return _apply(candidate, step.gates[0], clip)
