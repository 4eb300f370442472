"""The built-in cells. Gates are in torch's order, so that its weights load unchanged."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from gatework.cells.definition import cell
from gatework.cells.step import Step, Values


@cell(gates=["input", "forget", "candidate", "output"])
def lstm(step: Step, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    i, f, g, o = step.gates
    i = (i + step.peephole("input", cell)).sigmoid()
    f = (f + step.peephole("forget", cell)).sigmoid()
    g = g.tanh()
    cell = f * cell + i * g
    o = (o + step.peephole("output", cell)).sigmoid()
    step.record(input=i, forget=f, candidate=g, output=o)
    return o * step.normalize("cell", cell).tanh(), cell


@cell(gates=["reset", "update", "candidate"])
def gru(step: Step, hidden: Tensor) -> Tensor:
    x_r, x_z, x_n = step.from_input
    h_r, h_z, h_n = step.from_hidden
    r = (x_r + h_r).sigmoid()
    z = (x_z + h_z).sigmoid()
    n = (x_n + r * h_n).tanh()
    step.record(reset=r, update=z, candidate=n)
    return (1 - z) * n + z * hidden


@cell(gates=["reset", "update", "candidate"])
def gru_reset_before(step: Step, hidden: Tensor) -> Tensor:
    """The first GRU (Cho et al., 2014), whose reset gate acts before the recurrent product."""
    x_r, x_z, x_n = step.from_input
    h_r, h_z, _ = step.from_hidden
    r = (x_r + h_r).sigmoid()
    z = (x_z + h_z).sigmoid()
    n = (x_n + step.recurrent("candidate", r * hidden)).tanh()
    step.record(reset=r, update=z, candidate=n)
    return (1 - z) * n + z * hidden


@cell(gates=["input", "candidate"])
def min_gru(step: Step, hidden: Tensor) -> Tensor:
    """minGRU (Feng et al., 2024). Its gate says how much is written, so it is named "input"."""
    z, n = step.from_input
    z = z.sigmoid()
    step.record(input=z, forget=1 - z, candidate=n)
    return (1 - z) * hidden + z * n


@cell(gates=["input", "forget", "candidate", "output"])
def slstm(step: Step, hidden: Tensor, cell: Tensor, normalizer: Tensor, stabilizer: Tensor) -> Values:
    """sLSTM (Beck et al., 2024): an exponential input gate, kept in range by a running maximum."""
    i, f, z, o = step.gates
    f = logsigmoid(f) + stabilizer
    # An empty memory has no scale yet, so the first write sets it.
    stabilizer = torch.where(normalizer == 0, i, torch.maximum(f, i))
    i, f = (i - stabilizer).exp(), (f - stabilizer).clamp(max=0).exp()
    z, o = z.tanh(), o.sigmoid()
    cell, normalizer = f * cell + i * z, f * normalizer + i
    step.record(input=i, forget=f, candidate=z, output=o)
    return o * (cell / normalizer), cell, normalizer, stabilizer


@cell(gates=["hidden"])
def rnn_tanh(step: Step, hidden: Tensor) -> Tensor:
    return step.gates[0].tanh()


@cell(gates=["hidden"])
def rnn_relu(step: Step, hidden: Tensor) -> Tensor:
    return step.gates[0].relu()


BUILT_IN = {each.name: each for each in (lstm, gru, gru_reset_before, min_gru, slstm, rnn_tanh, rnn_relu)}
