"""The recurrent layers that a task's `cell` option names."""

from collections.abc import Callable
from typing import Literal

from gatework.base.errors import InputError
from gatework.base.wording import listing, option, quote
from gatework.layers import GRU, LSTM, RNN, SLSTM, MinGRU
from gatework.layers.sequence import SequenceLayer

Cell = Literal["lstm", "gru", "rnn", "mingru", "slstm"]
LAYERS: dict[str, Callable[..., SequenceLayer]] = {
    "lstm": LSTM,
    "gru": GRU,
    "rnn": RNN,
    "mingru": MinGRU,
    "slstm": SLSTM,
}


def check_cell(cell: str) -> None:
    if cell not in LAYERS:
        raise InputError(f"{option('cell')} cannot be {quote(cell)}. Choose from {listing(LAYERS)}.")
