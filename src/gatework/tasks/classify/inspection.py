"""Texts and signals through a classifier, as `inspect` and `compare` see them."""

from typing import Any

import numpy as np
import torch

from gatework.layers.anatomy import InspectedSequence, influence_of, only_row, watching
from gatework.tasks.classify.classifier import Classifier
from gatework.tasks.classify.model import MOST_TOKENS_READ, Model, encode
from gatework.tasks.classify.vocabulary import tokenise
from gatework.tasks.inspection import spread_over


def sequences(classifier: Classifier, data: Any, **reading: Any) -> list[InspectedSequence]:
    """They go through the first of the averaged networks. The prediction is the whole model's."""
    model, items = classifier.model_, classifier.read(data, **reading).items
    numbers = spread_over(len(items))
    chosen, network = [items[number] for number in numbers], model.network.members[0]
    predictions, found = model.probabilities(chosen).argmax(1), []
    for number, item, best, values in zip(
        numbers, chosen, predictions, encode(model.encoder, chosen), strict=True
    ):
        if isinstance(item, str):
            steps, half = list(range(len(values))), MOST_TOKENS_READ // 2
            steps = steps if len(steps) <= MOST_TOKENS_READ else steps[:half] + steps[-half:]
            words, values = tokenise(item) or [" "], values[steps]
            shown: dict[str, Any] = {"tokens": [_spaced(words[step]) for step in steps]}
        else:
            shown = {"signal": values, "stride": network.stride}
        x = torch.from_numpy(values).to(model.network.gain.device)
        with watching(network) as calls:
            logits = network(x[None], torch.tensor([len(x)], device=x.device))[0]
            score = logits[best] - logits.mean()
        ((layer, read),) = calls
        if isinstance(item, str):
            influence = _by_leaving_out(model, [words[step] for step in steps], best)
        else:
            influence = influence_of(score, layer, read).repeat(shown["stride"])[: len(x)]
        title = f"Example {number + 1:,}, predicted {classifier.classes_[best]}"
        found.append(InspectedSequence(title, layer, only_row(layer, read), influence=influence, **shown))
    return found


def _by_leaving_out(model: Model, words: list[str], best: int) -> np.ndarray:
    """How far the odds of the prediction move without each word. A gradient would miss the n-grams."""
    texts = [
        " ".join(words[:index] + words[index + 1 :]) for index in range(len(words) + 1)
    ]  # the last is whole
    probabilities = model.probabilities(texts).clip(1e-12)
    odds = np.log(probabilities[:, best] / np.delete(probabilities, best, 1).sum(1).clip(1e-12))
    return np.abs(odds[:-1] - odds[-1])


def _spaced(token: str) -> str:
    """Scripts that use spaces get them back."""
    return f" {token}" if token[0].isalnum() and ord(token[0]) < 0x2E80 else token
