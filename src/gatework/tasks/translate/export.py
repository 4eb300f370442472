"""A translator as two files: the encoder, and one step of the decoder. The search is left to the caller."""

from base64 import b64encode
from typing import cast

import numpy as np
import torch
from torch import Tensor

from gatework.tasks.export.graph import Graph, Port, Run, largest_gap, stacked
from gatework.tasks.export.steps import StateLayout
from gatework.tasks.translate.network import HEADS, DecoderLayer, Memory, TranslationNetwork, padding_of
from gatework.tasks.translate.search import SPARE_TOKENS
from gatework.tasks.translate.subwords import END, LONGEST_SENTENCE, PAD, PLAIN_QUOTES, START, UNKNOWN
from gatework.tasks.translate.translator import Translator

_SOURCE = Port(np.int64, ("batch", "steps"))


def graph(model: Translator) -> Graph:
    return EncoderGraph(model)


class EncoderGraph(Graph):
    def __init__(self, model: Translator) -> None:
        super().__init__()
        self.network, shape = model.network_, model.network_.shape
        memory = Port(np.float32, ("batch", shape.layers, HEADS, "steps", shape.width // HEADS))
        self.inputs, self.outputs = {"source": _SOURCE}, {"keys": memory, "values": memory}
        self.companions = {"decoder": DecoderGraph(self.network, self.inputs | self.outputs)}
        self.description = {
            "source_tokenizer": b64encode(model.source_subwords_.data).decode(),
            "source_replacements": {chr(old): chr(new) for old, new in PLAIN_QUOTES.items()},
            "longest_source": LONGEST_SENTENCE,
            "target_subwords": model.target_subwords_.pieces(range(shape.target_tokens)),
            "tokens": {"pad": PAD, "unknown": UNKNOWN, "start": START, "end": END},
            "stretch": model._stretch,
            "spare_tokens": SPARE_TOKENS,
        }

    def forward(self, source: Tensor) -> tuple[Tensor, ...]:
        keys, values, _ = self.network.encode(source)
        return torch.stack(keys, 1), torch.stack(values, 1)

    @torch.no_grad()
    def difference(self, run: Run, random: np.random.Generator) -> float:
        """On sentences of unequal lengths, along the tokens that the files find likeliest."""
        sentences = [random.integers(END + 1, self.network.shape.source_tokens, size) for size in (1, 6, 25)]
        source = stacked([np.append(sentence, END) for sentence in sentences], PAD)
        memory, tokens, found = run(source=source), [np.full(len(source), START)], []
        state = np.zeros((len(source), int(self.companions["decoder"].inputs["state"].shape[1])), np.float32)
        for _ in range(12):
            step = self.companions["decoder"].run(source=source, **memory, previous=tokens[-1], state=state)
            found.append(np.exp(step["log_probabilities"]))
            tokens, state = [*tokens, found[-1].argmax(1)], step["next_state"]
        logits, _ = self.network(torch.from_numpy(source), torch.from_numpy(np.stack(tokens[:-1], 1)))
        return largest_gap(np.stack(found, 1), logits.softmax(2).numpy())


class DecoderGraph(Graph):
    def __init__(self, network: TranslationNetwork, encoded: dict[str, Port]) -> None:
        super().__init__()
        self.network, self.description = network, {}
        self.layout = StateLayout(cast(DecoderLayer, network.decoder[0]).recurrent)  # each layer's
        state = Port(np.float32, ("batch", network.shape.layers * self.layout.size))
        self.inputs = encoded | {"previous": Port(np.int64, ("batch",)), "state": state}
        scores = Port(np.float32, ("batch", network.shape.target_tokens))
        self.outputs = {"log_probabilities": scores, "next_state": state}

    def forward(
        self, source: Tensor, keys: Tensor, values: Tensor, previous: Tensor, state: Tensor
    ) -> tuple[Tensor, ...]:
        memory = Memory(keys.unbind(1), values.unbind(1), padding_of(source, keys))
        states = [self.layout.unpack(part)[0] for part in state.split(self.layout.size, 1)]
        features, states, _ = self.network.decode(previous[:, None], memory, states)
        next_state = torch.cat([self.layout.pack(each, {}) for each in states], 1)
        return self.network.logits(features[:, 0]).log_softmax(1), next_state
