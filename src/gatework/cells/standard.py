"""The built-in cells. Gates are in torch's order, so that its weights load unchanged."""

from torch import Tensor

from gatework.cells.definition import cell
from gatework.cells.step import Step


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


@cell(gates=["hidden"])
def rnn_tanh(step: Step, hidden: Tensor) -> Tensor:
    return step.gates[0].tanh()


@cell(gates=["hidden"])
def rnn_relu(step: Step, hidden: Tensor) -> Tensor:
    return step.gates[0].relu()
