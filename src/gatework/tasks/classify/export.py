"""A classifier with all its networks: from tokens, with their n-grams, or from raw signals."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gatework.tasks.classify import ngrams
from gatework.tasks.classify.classifier import Classifier
from gatework.tasks.classify.model import MOST_TOKENS_READ, Model
from gatework.tasks.classify.multilabel import LabelSets
from gatework.tasks.classify.vocabulary import TOKEN, UNKNOWN, Vocabulary, tokenise
from gatework.tasks.export.graph import Graph, Port, Run, Table, choice_gap, largest_gap, stacked
from gatework.tasks.export.signals import signal_like
from gatework.tasks.export.steps import Scale, at, length_of, nearest_known, positions
from gatework.tasks.labelling.scaling import Scaling

_PADDING = -1


def graph(model: Classifier) -> Graph:
    sets = model.label_sets_
    return example_graph(model.model_, _SeveralLabels(model, sets) if sets else _OneClass(model))


class Answer(Graph):
    """The end of a graph: `forward` takes the model's outputs (B, outputs)."""

    def gap(self, found: dict[str, np.ndarray], source: Model, items: list[Any]) -> float:
        """How far what the file `found` for these items is from the model's own answer."""
        raise NotImplementedError


def example_graph(source: Model, answer: Answer) -> Graph:
    """From texts or signals to the `answer`."""
    if isinstance(source.encoder, Scaling):
        return _Signals(source, answer, source.encoder)
    return _Texts(source, answer, source.encoder)


class _OneClass(Answer):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.classes = model.classes_.tolist()
        self.names = self.add_names(self.classes)
        self.outputs = {
            "prediction": Port(str, ("batch",)),
            "probabilities": Port(np.float32, ("batch", len(self.classes))),
        }
        self.description = {"classes": self.classes, "columns": model.schema_.values}

    def forward(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        return self.names(logits.argmax(1)), logits.softmax(1)

    def gap(self, found: dict[str, np.ndarray], source: Model, items: list[Any]) -> float:
        expected = source.probabilities(items)
        chosen = choice_gap(found["prediction"], self.classes, expected)
        return max(largest_gap(found["probabilities"], expected), chosen)


class _SeveralLabels(Answer):
    def __init__(self, model: Classifier, sets: LabelSets) -> None:
        super().__init__()
        self.sets, shape = sets, ("batch", len(model.classes_))
        self.outputs = {"prediction": Port(np.bool_, shape), "probabilities": Port(np.float32, shape)}
        self.description = {"classes": model.classes_.tolist(), "columns": model.schema_.values}

    def forward(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = logits.sigmoid()
        return self.sets.choose(probabilities), probabilities

    def gap(self, found: dict[str, np.ndarray], source: Model, items: list[Any]) -> float:
        """The choice is judged on the file's own probabilities, so that a near tie may go either way."""
        if not np.array_equal(found["prediction"], self.sets.chosen(found["probabilities"])):
            return np.inf
        return largest_gap(found["probabilities"], source.probabilities(items, exclusive=False))


class _Examples(Graph):
    def __init__(self, source: Model, answer: Answer) -> None:
        super().__init__()
        self.source, self.network, self.answer = source, source.network, answer
        self.tables, self.outputs, self.unit = answer.tables, answer.outputs, answer.unit
        self.description = answer.description

    def _gap(self, found: dict[str, np.ndarray], items: list[Any]) -> float:
        return self.answer.gap(found, self.source, items)


class _Signals(_Examples):
    def __init__(self, source: Model, answer: Answer, scaling: Scaling) -> None:
        super().__init__(source, answer)
        self.scaling, self.scale = scaling, Scale(scaling)
        self.stride = int(self.network.members[0].stride)  # type: ignore[arg-type]
        self.example_steps = 7 * self.stride + 3
        self.inputs = {"signals": Port(np.float64, ("batch", "steps", len(scaling.mean)))}

    def forward(self, signals: Tensor) -> tuple[Tensor, ...]:
        x = self.scale(signals)
        known = ~x.isnan()
        before, after = nearest_known(known)
        before, after = torch.where(before < 0, after, before), torch.where(after < 0, before, after)
        share = (positions(x) - before) / (after - before).clamp_min(1)
        left, right = at(x, before), at(x, after)
        bridged = (left + share * (right - left)).nan_to_num()
        return self.answer(self.network(bridged, length_of(known.any(2)).clamp_min(1)))

    def difference(self, run: Run, random: np.random.Generator) -> float:
        sizes = [1, *random.integers(10 * self.stride, 40 * self.stride, 11)]
        items = [signal_like(self.scaling, steps, random) for steps in sizes]
        return max(self._gap(run(signals=stacked(some, np.nan)), some) for some in (items, items[:1]))


class _Texts(_Examples):
    def __init__(self, source: Model, answer: Answer, vocabulary: Vocabulary) -> None:
        super().__init__(source, answer)
        assert self.source.ngrams is not None
        self.vocabulary, self.keys = vocabulary, self.source.ngrams.keys
        self.numbers = self.add_table(
            Table(["", *vocabulary.tokens], [_PADDING, *range(1, len(vocabulary))], UNKNOWN)
        )
        # Row 0 of the weights serves every n-gram that has none.
        self.rows = self.add_table(Table(self.keys.tolist(), range(1, len(self.keys) + 1), 0))
        weight = torch.from_numpy(self.source.ngrams.weight)
        self.weight, self.bias = functional.pad(weight[:-1], (0, 0, 1, 0)), weight[-1].clone()
        self.inputs = {"tokens": Port(str, ("batch", "steps"))}
        self.description["token_pattern"] = TOKEN.pattern

    def forward(self, tokens: Tensor) -> tuple[Tensor, ...]:
        numbers = functional.pad(self.numbers(tokens), (0, 1), value=_PADDING)
        lengths = length_of(numbers != _PADDING).clamp_min(1)  # an empty text is one unknown token
        numbers = torch.where(numbers == _PADDING, UNKNOWN, numbers)
        steps = torch.arange(torch.sym_min(numbers.shape[1], MOST_TOKENS_READ))
        middle = (lengths[:, None] - MOST_TOKENS_READ).clamp_min(0)
        ends = numbers.gather(1, steps + middle * (steps >= MOST_TOKENS_READ // 2))
        return self.answer(self.network(ends, lengths - middle[:, 0]) + self._ngram_logits(numbers))

    def _ngram_logits(self, numbers: Tensor) -> Tensor:
        keys, following = [numbers], numbers
        for _ in range(1, ngrams.LONGEST):
            following = functional.pad(following, (0, 1), value=UNKNOWN)[:, 1:]
            whole = (keys[-1] != UNKNOWN) & (following != UNKNOWN)
            keys.append(torch.where(whole, keys[-1] * 2**ngrams.BITS + following, UNKNOWN))
        rows = self.rows(torch.cat(keys, 1)).sort(1).values
        rows = rows * (rows != functional.pad(rows, (1, 0))[:, :-1])  # each counts once
        present = (rows > 0).float().sum(1, keepdim=True)
        return functional.embedding(rows, self.weight).sum(1) / present.clamp_min(1).sqrt() + self.bias

    def difference(self, run: Run, random: np.random.Generator) -> float:
        """On texts that are strung together from known n-grams, some of them twice."""
        words = np.array(["", *self.vocabulary.tokens], object)
        shifts = ngrams.BITS * np.arange(ngrams.LONGEST)[::-1]
        texts = ["", "\U0010ffff"]
        for size in (*range(1, 21), 2 * MOST_TOKENS_READ) if len(self.keys) else ():
            keys = random.choice(random.choice(self.keys, size), size)
            text = " ".join(words[(keys[:, None] >> shifts).ravel() % 2**ngrams.BITS]) + " \U0010ffff"
            texts.append(text.encode(errors="replace").decode())  # onnxruntime takes no lone surrogate
        return max(
            self._gap(run(tokens=stacked([np.array(tokenise(text), object) for text in some], "")), some)
            for some in (texts, texts[:1])
        )
