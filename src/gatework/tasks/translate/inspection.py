"""Sentences through a translator, as `inspect` and `compare` see them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gatework.layers.anatomy import InspectedSequence, influence_of, only_row, watching
from gatework.tasks.inspection import spread_over
from gatework.tasks.translate.subwords import END, START
from gatework.tasks.translate.translator import Translator


def sequences(model: Translator, data: Any, **reading: Any) -> list[InspectedSequence]:
    """For each sentence, the decoder's layers over the translation, and the encoder's over the source."""
    sentences = [line for line in model.read(data, **reading) if line]
    sentences = [sentences[index] for index in spread_over(len(sentences))]
    network, layers, found = model.network_, model.network_.shape.layers, []
    for sentence, target in zip(sentences, model._search(sentences, 5, 64), strict=True):
        (source,) = model.source_subwords_.encode([sentence])
        rows = (source, [START, *target], [*target, END])
        read, previous, written = (torch.tensor([row], device=network.bias.device) for row in rows)
        with watching(network) as calls:
            logits, attention = network(read, previous)
            score = -torch.nn.functional.cross_entropy(logits[0], written[0])
        sources = _shown(model.source_subwords_.pieces(source))
        targets = _shown(model.target_subwords_.pieces(rows[2]))
        title = sentence if len(sentence) <= 40 else f"{sentence[:39]}…"
        for number, (layer, x) in reversed(list(enumerate(calls[layers:]))):
            weights, part = attention[0, number].mean(0).numpy(force=True), f"Decoder layer {number + 1}"
            found.append(
                InspectedSequence(
                    title, layer, only_row(layer, x), part, tokens=targets, attention=weights, source=sources
                )
            )
        for number, (layer, x) in enumerate(calls[:layers]):
            shown: dict[str, Any] = {"tokens": sources, "prediction": "this translation"}
            if not number:
                shown |= {
                    "influence": influence_of(score, layer, x),
                    "attribution": _by_leaving_out(model, read, previous, written),
                }
            found.append(
                InspectedSequence(title, layer, only_row(layer, x), f"Encoder layer {number + 1}", **shown)
            )
    return found


@torch.no_grad()
def _by_leaving_out(model: Translator, source: Tensor, previous: Tensor, written: Tensor) -> np.ndarray:
    """How far the translation's log-probability falls without each piece of the source but its end."""

    def loss(read: Tensor) -> float:
        return float(torch.nn.functional.cross_entropy(model.network_(read, previous)[0][0], written[0]))

    shorter = (torch.cat([source[:, :step], source[:, step + 1 :]], 1) for step in range(source.shape[1] - 1))
    losses = np.array([*map(loss, shorter), loss(source)])
    return losses - losses[-1]


def _shown(pieces: list[str]) -> list[str]:
    return [piece.replace("▁", " ") for piece in pieces[:-1]] + [" [end]"]
