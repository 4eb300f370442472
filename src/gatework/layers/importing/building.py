"""From a `Recurrence` to a layer: a built-in one where the equations are the standard ones."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gatework.layers.custom import Recurrent
from gatework.layers.importing import cells
from gatework.layers.importing.adapted import Adapted
from gatework.layers.importing.recurrence import (
    GATES,
    Activation,
    Equations,
    Recurrence,
    Unrepresentable,
    Weights,
)
from gatework.layers.sequence import SequenceLayer
from gatework.layers.standard import GRU, LSTM, RNN


def build(recurrence: Recurrence) -> nn.Module:
    equations, directions = recurrence.equations, recurrence.directions
    inputs, hidden = directions[0].weight_ih.shape[-1], directions[0].weight_hh.shape[-1]
    for weights in directions:
        _check_shapes(weights, GATES[equations.kind] * hidden, inputs, hidden)
    dtype = torch.float64 if directions[0].weight_ih.dtype == np.float64 else torch.float32
    options = {
        "bias": any(each.bias_ih is not None or each.bias_hh is not None for each in directions),
        "peephole": any(each.peephole_input is not None for each in directions),
        "bidirectional": len(directions) == 2,
        "batch_first": recurrence.batch_first,
    }
    with torch.random.fork_rng(devices=[]):  # the first weights are thrown away
        layer = _layer(equations, inputs, hidden, **options, init="torch", dtype=dtype, device="cpu")
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.zero_()
        for suffix, weights in zip(("_l0", "_l0_reverse"), directions, strict=False):
            for name, array in weights._asdict().items():
                if array is not None:
                    getattr(layer, name + suffix).copy_(_tensor(array, dtype))
    initial = [_tensor(state, dtype) for state in recurrence.initial_state]
    if recurrence.reverse_input or recurrence.merge != "concat" or initial:
        around = recurrence.reverse_input, recurrence.reverse_output, recurrence.merge, initial
        return Adapted(layer, *around).eval()
    return layer.eval()


def _check_shapes(weights: Weights, rows: int, inputs: int, hidden: int) -> None:
    shapes = [(rows, inputs), (rows, hidden), (rows,), (rows,), *[(hidden,)] * 3]
    for name, array, shape in zip(Weights._fields, weights, shapes, strict=True):
        if array is not None and (array.shape != shape or not array.size):
            raise Unrepresentable(f"its {name} has shape {array.shape}, where {shape} would fit")


def _tensor(array: np.ndarray, dtype: torch.dtype) -> Tensor:
    return torch.from_numpy(array.astype(np.float64)).to(dtype)


def _layer(equations: Equations, inputs: int, hidden: int, **options: Any) -> SequenceLayer:
    kind, gate, candidate, output, reset_after, clip, coupled = equations
    if kind == "LSTM" and equations == Equations(kind):
        return LSTM(inputs, hidden, **options)
    if kind == "GRU" and equations == Equations(kind, reset_after=reset_after):
        return GRU(inputs, hidden, **options, reset_after=reset_after)
    if kind == "RNN" and not clip and candidate in (Activation("tanh"), Activation("relu")):
        return RNN(inputs, hidden, nonlinearity=candidate.name, **options)
    cell, constants = {
        "LSTM": (cells.imported_lstm, {"gate": gate, "output": output, "coupled": coupled}),
        "GRU": (cells.imported_gru, {"gate": gate, "reset_after": reset_after}),
        "RNN": (cells.imported_rnn, {}),
    }[kind]
    return Recurrent(
        cell, inputs, hidden, **options, constants={"candidate": candidate, "clip": clip, **constants}
    )
