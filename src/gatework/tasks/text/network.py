"""Embedding, recurrent layers, and a score for each character that may come next."""

from typing import Annotated, Any

import msgspec
import torch
from torch import Tensor, nn

from gatework.tasks.blocks.dense import Dense, linear
from gatework.tasks.blocks.dropout import Dropout
from gatework.tasks.blocks.embedding import ScaledEmbedding
from gatework.tasks.cells import LAYERS, Cell

MOST_LAYERS = 8


class Shape(msgspec.Struct, frozen=True):
    cell: Cell
    tokens: int
    embedding: int
    hidden: int
    layers: Annotated[int, msgspec.Meta(ge=1, le=MOST_LAYERS)] = 1
    tied: bool = False  # the embedding is also the output layer, behind a projection to its size
    dropout: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0


class TextNetwork(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = ScaledEmbedding(shape.tokens, shape.embedding)
        between = shape.dropout if shape.layers > 1 else 0.0
        self.recurrent = LAYERS[shape.cell](shape.embedding, shape.hidden, shape.layers, dropout=between)
        self.dropout = Dropout(shape.dropout)
        self.projection = Dense(shape.hidden, shape.embedding, bias=False) if shape.tied else None
        self.output = None if shape.tied else Dense(shape.hidden, shape.tokens, bias=False)
        self.bias = nn.Parameter(torch.zeros(shape.tokens))

    @property
    def output_weight(self) -> Tensor:
        """(V, D), where D is the size of the features."""
        return self.embedding.weight if self.output is None else self.output.weight

    def features(self, tokens: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        """(T, B) tokens to (T, B, D), what the output layer reads, and the state after them."""
        x = self.embedding(tokens)
        x, state = self.recurrent(self.dropout(x) if self.shape.tied else x, state)
        x = self.dropout(x)
        return x if self.projection is None else self.projection(x), state

    def forward(self, tokens: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        """(T, B) tokens to (T, B, V) logits for the token after each, and the state after them."""
        features, state = self.features(tokens, state)
        return linear(features, self.output_weight, self.bias), state
