"""Drawing text from a model."""

import random
from collections.abc import Iterator

import numpy as np

from gatework.tasks.text.alphabet import Alphabet
from gatework.tasks.text.reader import Logits, Reader

_COLDEST = 1e-6  # at this temperature or below, the likeliest character is taken
_LOWEST_LOGIT = -80.0  # a little lower, exp gives denormal numbers, which are slow


def draw(logits: Logits, temperature: float, top_p: float, chance: float) -> int:
    """The index that `chance`, uniform in [0, 1), picks. It overwrites `logits`."""
    best = int(logits.argmax())
    if temperature <= _COLDEST:
        return best
    logits -= logits[best]
    logits *= 1 / temperature
    weights = np.exp(np.maximum(logits, _LOWEST_LOGIT, out=logits), out=logits)
    if top_p < 1:  # keep the fewest likeliest that hold this share
        falling = np.sort(weights)[::-1]
        held = falling.cumsum()
        weights *= weights >= falling[held.searchsorted(top_p * held[-1])]
    bounds = weights.cumsum()
    index = int(bounds.searchsorted(chance * bounds[-1], "right"))
    return index if index < len(bounds) else best  # rounding can land on the very end


def continuation(
    reader: Reader, alphabet: Alphabet, prompt: str, temperature: float, top_p: float, seed: int | None
) -> Iterator[str]:
    """The characters after `prompt`, without end. With no prompt they start a line."""
    chance = random.Random(seed).random
    output = reader.restart()
    if context := prompt or "\n" * ("\n" in alphabet.characters):
        reader.skim(alphabet.encode(context[:-1]))
        output = reader.step(alphabet.token(context[-1]))
    while True:
        index = draw(reader.logits(output)[1:], temperature, top_p, chance())  # never the unknown token
        yield alphabet.characters[index]
        output = reader.step(index + 1)
