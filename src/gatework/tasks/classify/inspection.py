"""Texts and signals through a classifier, as `inspect` and `compare` see them."""

from typing import Any

import torch

from gatework.data.signals import check_channels
from gatework.errors import InputError
from gatework.layers.anatomy import Passage, influence_of, only_row, watching
from gatework.tasks.classify.classifier import Classifier
from gatework.tasks.classify.model import MOST_TOKENS_READ, encode
from gatework.tasks.classify.vocabulary import tokenise
from gatework.tasks.labelling.scaling import Scaling
from gatework.tasks.passages import Quality, spread_over


def passages(classifier: Classifier, data: Any) -> list[Passage]:
    """They go through the first of the averaged networks. The prediction is the whole model's."""
    model, items = classifier.model_, classifier.read(data).items
    numbers = spread_over(len(items))
    chosen, network = [items[number] for number in numbers], model.network.members[0]
    if isinstance(model.encoder, Scaling):
        check_channels(chosen, len(model.encoder.centre), "Signal")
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
        influence = influence_of(score, layer, read).repeat(shown.get("stride", 1))[: len(x)]
        title = f"Example {number + 1:,}, predicted {classifier.classes_[best]}"
        found.append(Passage(title, layer, only_row(layer, read), influence=influence, **shown))
    return found


def _spaced(token: str) -> str:
    """Scripts that use spaces get them back."""
    return f" {token}" if token[0].isalnum() and ord(token[0]) < 0x2E80 else token


def quality(classifier: Classifier) -> Quality:
    if classifier.validation_ is None:
        raise InputError("There are too few examples to hold some out, so the cells cannot be compared.")
    return Quality("Validation accuracy", classifier.validation_.accuracy, higher_is_better=True)
