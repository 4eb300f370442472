"""A language model: code points and a state in, the chances of the next character out."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gatework.tasks.export.graph import Graph, Port, Run, Table, choice_gap, largest_gap, stacked
from gatework.tasks.export.steps import StateLayout, length_of, positions
from gatework.tasks.text.alphabet import UNKNOWN
from gatework.tasks.text.language_model import LanguageModel


def graph(model: LanguageModel) -> Graph:
    return TextGraph(model)


class TextGraph(Graph):
    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        self.source, self.network = model, model.network_
        self.alphabet = characters = model.alphabet_.characters
        self.layout = StateLayout(self.network.recurrent, started=(1,))
        self.tokens = self.add_table(
            Table([*map(ord, characters)], model.alphabet_.encode(characters).tolist(), UNKNOWN)
        )
        self.names = self.add_names([*characters])
        state = Port(np.float32, ("batch", self.layout.size))
        self.inputs = {"characters": Port(np.int64, ("batch", "steps")), "state": state}
        self.outputs = {
            "prediction": Port(str, ("batch",)),
            "probabilities": Port(np.float32, ("batch", len(characters))),
            "next_state": state,
        }
        self.description = {"alphabet": characters}

    def forward(self, characters: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        network, (hx, others) = self.network, self.layout.unpack(state)
        # A text starts with the unknown token. Rows that are past their start skip it.
        started = others["started"].long()
        characters = functional.pad(characters, (0, 1), value=-1)
        tokens = functional.pad(self.tokens(characters), (1, 0), value=UNKNOWN)
        tokens = tokens.gather(1, positions(characters) + started)
        lengths = length_of(characters >= 0) + 1 - started[:, 0]
        _, hx = network.recurrent(network.embedding(tokens.T), hx, lengths=lengths)
        last = (hx[0] if isinstance(hx, tuple) else hx)[-1]
        features = last if network.projection is None else network.projection(last)
        chances = functional.linear(features, network.output_weight, network.bias).softmax(1)[:, 1:]
        next_state = self.layout.pack(hx, {"started": torch.ones_like(started)})
        return self.names(chances.argmax(1)), chances, next_state

    def difference(self, run: Run, random: np.random.Generator) -> float:
        """On the model's own writing, in pieces of several lengths, with an unknown character among them."""
        written = self.source.generate(length=2000, temperature=1, seed=0).replace("\r", "") + "\U0010ffff"
        texts, state, gaps = [""] * 8, np.zeros((8, self.layout.size), np.float32), []
        for longest in (1, 200, 0, 9):
            starts, sizes = (
                random.integers(len(written), size=8),
                np.linspace(0, longest, 8).round().astype(int),
            )
            pieces = [(2 * written)[start:][:size] for start, size in zip(starts, sizes, strict=True)]
            pieces[-2] += written[-1] * bool(longest)
            found = run(
                characters=stacked([np.array([*map(ord, p)], np.int64) for p in pieces], -1), state=state
            )
            texts, state = [*map(str.__add__, texts, pieces)], found["next_state"]
            offers = [dict(self.source.suggest(text, len(self.alphabet))) for text in texts]
            expected = np.array([[offer[each] for each in self.alphabet] for offer in offers])
            gaps.append(largest_gap(found["probabilities"], expected))
            gaps.append(choice_gap(found["prediction"], [*self.alphabet], expected))
        return max(gaps)
