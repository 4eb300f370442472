"""Sentences through a word tagger, as `inspect` and `compare` see them."""

from typing import Any

import torch

from gatework.base.wording import quote
from gatework.layers.anatomy import InspectedSequence, attribution_of, influence_of
from gatework.tasks.inspection import spread_over
from gatework.tasks.words.crf import viterbi
from gatework.tasks.words.word_tagger import WordTagger

_LONGEST = 500


@torch.enable_grad()
def sequences(model: WordTagger, data: Any, **reading: Any) -> list[InspectedSequence]:
    """Each word is shown with its tag. The gradient is that of one tag, near the sentence's middle."""
    sentences = [each for each in model.read(data, **reading).words if each]
    network, scheme, found = model.network_.members[0], model.scheme_, []
    transitions = model.network_.transitions(scheme.allowed()).numpy(force=True)
    for index in spread_over(len(sentences)):
        corpus = model._corpus([words := sentences[index][:_LONGEST]])
        batch = corpus.batch(corpus.starts, corpus.lengths)
        x = network.embed(batch.features, network.spell(batch)).detach().requires_grad_()
        emissions = network.head(network.recurrent(x)[0])
        labels = viterbi(model.network_(batch).numpy(force=True), transitions, batch.packing)
        [tags] = scheme.decode(labels, corpus.lengths)
        places = [at for at, label in enumerate(labels) if label or not scheme.has_spans] or range(len(words))
        place = places[len(places) // 2]
        score = emissions[place, labels[place]] - emissions[place].mean()
        found.append(
            InspectedSequence(
                f"Sentence {index + 1}",
                network.recurrent,
                x.detach(),
                influence=influence_of(score, network.recurrent, x),
                attribution=attribution_of(score, network.recurrent, x),
                prediction=f"{quote(tags[place])} at {quote(words[place])}",
                tokens=[f"{word}/{tag} " for word, tag in zip(words, tags, strict=True)],
                remark="This is the first network's layer over the words, each with the model's tag.",
            )
        )
    return found
