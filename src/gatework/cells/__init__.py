"""Cells: their equations, and everything derived from them. No back end is imported here."""

from gatework.cells.definition import Cell, cell
from gatework.cells.standard import gru, gru_reset_before, lstm, min_gru, rnn_relu, rnn_tanh, slstm
from gatework.cells.step import Step, Variant, Zoneout
from gatework.cells.symbol import UnsupportedOperation

__all__ = [
    "Cell",
    "Step",
    "UnsupportedOperation",
    "Variant",
    "Zoneout",
    "cell",
    "gru",
    "gru_reset_before",
    "lstm",
    "min_gru",
    "rnn_relu",
    "rnn_tanh",
    "slstm",
]
