"""Texts and signals through a classifier, as `inspect` and `compare` see them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gatework.base.wording import quote
from gatework.layers.anatomy import InspectedSequence, attribution_of, influence_of, only_row, watching
from gatework.tasks.classify.classifier import Classifier
from gatework.tasks.classify.model import MOST_TOKENS_READ, Model, encode
from gatework.tasks.classify.vocabulary import tokenise
from gatework.tasks.inspection import spread_over

Score = Callable[[Tensor], Tensor]  # from outputs (..., outputs) to the number that is explained (...)


class Explained(NamedTuple):
    """A prediction as a title words it, a score, and the words for what a higher score speaks for."""

    prediction: str
    score_of: Score
    meaning: str


def sequences(classifier: Classifier, data: Any, **reading: Any) -> list[InspectedSequence]:
    """Each is explained by the log odds of its likeliest label."""

    def explain(logits: Tensor) -> Explained:
        best, classes = int(logits.argmax()), classifier.classes_
        others = [label for label in range(len(logits)) if label != best]
        if sets := classifier.label_sets_:
            chosen = ", ".join(map(str, classes[sets.choose(logits.sigmoid()[None])[0].numpy()]))
            return Explained(chosen or "no label", lambda found: found[..., best], quote(classes[best]))
        return Explained(
            str(classes[best]),
            lambda found: found[..., best] - found[..., others].logsumexp(-1),
            quote(classes[best]),
        )

    return example_sequences(classifier.model_, classifier.read(data, **reading).items, explain)


def example_sequences(
    model: Model, items: Sequence[Any], explain: Callable[[Tensor], Explained]
) -> list[InspectedSequence]:
    """They go through the first of the averaged networks. `explain` words the whole model's outputs."""
    numbers = spread_over(len(items))
    chosen, network = [items[number] for number in numbers], model.network.members[0]
    explained, found = map(explain, torch.from_numpy(model.outputs(chosen))), []
    for number, item, (prediction, score_of, meaning), values in zip(
        numbers, chosen, explained, encode(model.encoder, chosen), strict=True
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
            score = score_of(network(x[None], torch.tensor([len(x)], device=x.device))[0])
        ((layer, read),) = calls
        if isinstance(item, str):
            attribution = _by_leaving_out(model, [words[step] for step in steps], score_of)
            influence = np.abs(attribution)
        else:
            influence = influence_of(score, layer, read).repeat(shown["stride"])[: len(x)]
            attribution = attribution_of(score, layer, read).repeat(shown["stride"])[: len(x)]
        shown |= {"attribution": attribution, "prediction": meaning}
        title = f"Example {number + 1:,}, predicted {prediction}"
        found.append(InspectedSequence(title, layer, only_row(layer, read), influence=influence, **shown))
    return found


def _by_leaving_out(model: Model, words: list[str], score_of: Score) -> np.ndarray:
    """How far the score falls without each word. A gradient would miss the n-grams."""
    texts = [
        " ".join(words[:index] + words[index + 1 :]) for index in range(len(words) + 1)
    ]  # the last is whole
    scores = score_of(torch.from_numpy(model.outputs(texts))).numpy()
    return scores[-1] - scores[:-1]


def _spaced(token: str) -> str:
    """Scripts that use spaces get them back."""
    return f" {token}" if token[0].isalnum() and ord(token[0]) < 0x2E80 else token
