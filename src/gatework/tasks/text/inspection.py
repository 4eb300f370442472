"""Stretches of text through a language model, as `inspect` and `compare` see them."""

from collections.abc import Iterable
from typing import Any

import torch

from gatework.base.wording import quote
from gatework.data.text.running_text import Text
from gatework.layers.anatomy import InspectedSequence, attribution_of, influence_of, only_row, watching
from gatework.tasks.inspection import MOST_EXAMPLES, spread_over
from gatework.tasks.text.language_model import LanguageModel

_STRETCH = 400  # characters


def sequences(model: LanguageModel, data: Text | Iterable[Text], **reading: Any) -> list[InspectedSequence]:
    """The prediction is the likeliest character after each stretch."""
    text, network, found = model.read(data, **reading), model.network_, []
    for number in spread_over(max(len(text) // _STRETCH, len(text) > 0), MOST_EXAMPLES):
        stretch = text[number * _STRETCH :][:_STRETCH]
        tokens = torch.from_numpy(model.alphabet_.encode(stretch)).long().to(network.bias.device)
        with watching(network) as calls:
            score, best = network(tokens[:, None])[0][-1, 0].log_softmax(0).max(0)
        ((layer, x),) = calls
        title, influence = f"From character {number * _STRETCH + 1:,}", influence_of(score, layer, x)
        found.append(
            InspectedSequence(
                title,
                layer,
                only_row(layer, x),
                influence=influence,
                predicts_at_end=True,
                tokens=list(stretch),
                attribution=attribution_of(score, layer, x),
                prediction=f"{quote(model.alphabet_.character(int(best)))} as the next character",
            )
        )
    return found
