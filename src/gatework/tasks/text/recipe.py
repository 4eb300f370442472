"""The size of the network and the length of training, from the size of the text."""

import math
from dataclasses import dataclass

from gatework.tasks.cells import Cell
from gatework.tasks.options import whole_number
from gatework.tasks.text.network import MOST_LAYERS, Shape
from gatework.tasks.training.loop import Stage

CHUNK = 32  # steps that a gradient flows back
_LARGE_ALPHABET = 500  # past this, most characters are too rare to learn an input and an output apart
_FEWEST_STEPS = 200


@dataclass(frozen=True)
class Recipe:
    shape: Shape
    rows: int
    stage: Stage


def choose_recipe(
    length: int, tokens: int, cell: Cell, hidden: int | None, layers: int, epochs: int | None
) -> Recipe:
    """For a text of `length` characters, with an alphabet of `tokens`."""
    tied = tokens > _LARGE_ALPHABET
    if hidden is None:
        hidden = 128 if length < 50_000 else 256 if tied or length < 500_000 else 384
        hidden = 512 if length > 10_000_000 else hidden
    hidden, layers = (
        whole_number("hidden_size", hidden, 1, 4096),
        whole_number("layers", layers, 1, MOST_LAYERS),
    )
    if epochs is None:  # about a minute's work on two cores, but every character once
        reading = max(length, min((8 if tied else 20) * length, 4_300_000))
    else:
        reading = whole_number("epochs", epochs, 1, 10_000) * length
    rows = min(max(reading // (1000 * CHUNK), 8), 64)
    steps = max(math.ceil(reading / (rows * CHUNK)), _FEWEST_STEPS if epochs is None else 1)
    # The more often the text is read, the more the network would overfit.
    dropout = round(min(0.05 * math.log2(reading / length) * (2 if tied else 1), 0.4), 2)
    rate = 0.01 * min(256 / hidden, 1) ** 0.5 * (rows / 64) ** 0.25 * (0.3 if cell == "rnn" else 1)
    shape = Shape(cell, tokens, 128 if tied else 32, hidden, layers, tied, dropout)
    check_every = min(max(steps // 20, 1), 1000)
    return Recipe(shape, rows, Stage("text", steps, rate, 0.25, check_every=check_every, patience=steps))
