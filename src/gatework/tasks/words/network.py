"""A recurrent layer over each word's characters, one over each sentence's words, and a CRF's scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, cast

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from gatework.tasks.blocks.dense import Dense
from gatework.tasks.blocks.dropout import Dropout
from gatework.tasks.cells import LAYERS, Cell
from gatework.tasks.words.corpus import Batch
from gatework.tasks.words.lexicon import WORD

MOST_MEMBERS = 32
_EMBEDDING, _CHARACTER_EMBEDDING, _CHARACTER_HIDDEN = 64, 32, 48


@dataclass(frozen=True)
class Shape:
    cell: Cell
    characters: int
    features: int
    labels: int
    hidden: int
    layers: Annotated[int, msgspec.Meta(ge=1, le=8)]
    by_character: bool  # each "word" is one character, so pairs of neighbours are features too
    members: Annotated[int, msgspec.Meta(ge=1, le=MOST_MEMBERS)] = 1


class Member(nn.Module):
    def __init__(self, shape: Shape, dropout: float = 0.0) -> None:
        super().__init__()
        layer = LAYERS[shape.cell]
        self.character_embedding = nn.Embedding(shape.characters, _CHARACTER_EMBEDDING)
        self.speller = layer(_CHARACTER_EMBEDDING, _CHARACTER_HIDDEN, bidirectional=True)
        self.embedding = nn.Embedding(shape.features, _EMBEDDING)
        nn.init.normal_(self.embedding.weight, std=0.05)  # a rare feature keeps much of its initial value
        inputs, between = 2 * _EMBEDDING + 2 * _CHARACTER_HIDDEN, dropout if shape.layers > 1 else 0.0
        self.recurrent = layer(inputs, shape.hidden, shape.layers, dropout=between, bidirectional=True)
        self.dropout = Dropout(dropout)
        self.head = Dense(2 * shape.hidden, shape.labels)
        self.transitions = nn.Parameter(torch.zeros(shape.labels + 1, shape.labels + 1))

    def spell(self, batch: Batch) -> Tensor:
        """(N, 2 * hidden): each direction's output once it has read the whole word."""
        at, device = batch.character_packing, self.transitions.device
        output = self.speller(at.pack(self.character_embedding(batch.characters.to(device))))[0].data
        ends = torch.from_numpy(np.stack([2 * at.last, 2 * at.first + 1], 1))[batch.spellings]
        return (
            output.reshape(-1, _CHARACTER_HIDDEN)
            .index_select(0, ends.flatten().to(device))
            .view(len(ends), -1)
        )

    def embed(self, features: Tensor, spelled: Tensor) -> Tensor:
        """(N, inputs): the word, the sum of its other features, and its characters."""
        features = features.to(spelled.device)
        bags = torch.arange(len(features), device=spelled.device)[:, None] * features.shape[1]
        bags = torch.cat([bags + WORD, bags + WORD + 1], 1).flatten()
        sums = nn.functional.embedding_bag(features.flatten(), self.embedding.weight, bags, mode="sum")
        return torch.cat([sums.view(len(features), -1), spelled], 1)

    def encode(self, batch: Batch, x: Tensor) -> Tensor:
        """(N, 2 * hidden), from what `embed` gave."""
        return self.dropout(self.recurrent(batch.packing.pack(self.dropout(x)))[0].data)

    def forward(self, batch: Batch) -> Tensor:
        """(N, labels) emission scores."""
        return self.head(self.encode(batch, self.embed(batch.features, self.spell(batch))))


class WordNetwork(nn.Module):
    """The mean of its members' scores defines one CRF. They are trained apart."""

    def __init__(self, shape: Shape, dropout: float = 0.0) -> None:
        super().__init__()
        self.shape = shape
        self.members = cast(
            Sequence[Member], nn.ModuleList(Member(shape, dropout) for _ in range(shape.members))
        )

    def forward(self, batch: Batch) -> Tensor:
        """(N, labels), the mean emission scores."""
        return torch.stack([member(batch) for member in self.members]).mean(0)

    def transitions(self, allowed: np.ndarray) -> Tensor:
        """The mean transition scores, with minus infinity for those that are not `allowed`."""
        return constrained(torch.stack([member.transitions for member in self.members]).mean(0), allowed)


def constrained(transitions: Tensor, allowed: np.ndarray) -> Tensor:
    return transitions.masked_fill(torch.from_numpy(~allowed).to(transitions.device), -torch.inf)
