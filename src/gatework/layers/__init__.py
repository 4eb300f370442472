"""The torch modules."""

from gatework.layers import interop
from gatework.layers.conversion import accelerate, restore
from gatework.layers.custom import SLSTM, MinGRU, Recurrent, RecurrentCell
from gatework.layers.explanation import explain
from gatework.layers.flow import gradient_flow
from gatework.layers.single_step import GRUCell, LSTMCell, RNNCell
from gatework.layers.standard import GRU, LSTM, RNN
from gatework.layers.stream import Stream
from gatework.layers.trace import Trace
from gatework.layers.truncation import truncated

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "SLSTM",
    "GRUCell",
    "LSTMCell",
    "MinGRU",
    "RNNCell",
    "Recurrent",
    "RecurrentCell",
    "Stream",
    "Trace",
    "accelerate",
    "explain",
    "gradient_flow",
    "restore",
    "truncated",
]

interop.register()
