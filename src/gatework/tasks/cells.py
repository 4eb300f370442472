"""The recurrent layers that a task's `cell` option names."""

from typing import Literal

from gatework.layers import GRU, LSTM, RNN

Cell = Literal["lstm", "gru", "rnn"]
LAYERS: dict[str, type[LSTM] | type[GRU] | type[RNN]] = {"lstm": LSTM, "gru": GRU, "rnn": RNN}
