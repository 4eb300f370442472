"""The size of the network and the length of training, from the size of the corpus."""

import math
from dataclasses import dataclass

from gatework.tasks.cells import Cell
from gatework.tasks.options import whole_number
from gatework.tasks.training.loop import Stage
from gatework.tasks.translate.network import HEADS, MOST_LAYERS, Shape

_FEWEST_STEPS = 300


@dataclass(frozen=True)
class Recipe:
    shape: Shape
    batch_tokens: int
    stage: Stage


def choose_recipe(
    tokens: int, vocabularies: tuple[int, int], cell: Cell, width: int | None, layers: int, epochs: int | None
) -> Recipe:
    """For a corpus with about this many `tokens` in each language."""
    if width is None:
        width = 128 if tokens < 100_000 else 256 if tokens < 5_000_000 else 384
    width = math.ceil(whole_number("hidden_size", width, 1, 2048) / HEADS) * HEADS
    layers = whole_number("layers", layers, 1, MOST_LAYERS)
    passes = (
        min(max(7_500_000 / tokens, 3), 20) if epochs is None else whole_number("epochs", epochs, 1, 10_000)
    )
    batch_tokens = min(max(tokens // 200, 256), 1024)
    steps = max(math.ceil(passes * tokens / batch_tokens), _FEWEST_STEPS if epochs is None else 1)
    shape = Shape(
        cell, *vocabularies, width, layers, dropout=0.25 if passes > 10 else 0.15 if passes > 3 else 0.1
    )
    rate = 0.003 * min(256 / width, 1) * (0.5 if cell == "rnn" else 1)
    check_every = min(max(steps // 20, 1), 1000)
    return Recipe(
        shape, batch_tokens, Stage("translate", steps, rate, 0.1, check_every=check_every, patience=steps)
    )
