"""The encoder and the decoder.

Attention follows each recurrent layer of the decoder and never feeds back into it. So training runs each
layer over a whole sentence in one kernel call, and the second layer still remembers what was attended to.
"""

from typing import Annotated, Any, NamedTuple

import msgspec
import torch
from torch import Tensor, nn

from gatework.tasks.blocks.dense import Dense, linear
from gatework.tasks.blocks.dropout import Dropout
from gatework.tasks.blocks.embedding import ScaledEmbedding
from gatework.tasks.cells import LAYERS, Cell
from gatework.tasks.translate.subwords import PAD

HEADS = 4
MOST_LAYERS = 8


class Shape(msgspec.Struct, frozen=True):
    cell: Cell
    source_tokens: int
    target_tokens: int
    width: Annotated[int, msgspec.Meta(gt=0, multiple_of=HEADS)]
    layers: Annotated[int, msgspec.Meta(ge=1, le=MOST_LAYERS)] = 2
    dropout: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0


class Memory(NamedTuple):
    """The encoded source, as the decoder's attention reads it. S is its length."""

    keys: tuple[Tensor, ...]  # for each layer, (B, HEADS, S, width / HEADS)
    values: tuple[Tensor, ...]
    padding: Tensor  # (B, 1, 1, S): 0, or minus infinity past a sentence's end


def padding_of(source: Tensor, like: Tensor) -> Tensor:
    return like.new_zeros(source.shape).masked_fill(source == PAD, -torch.inf)[:, None, None]


class Decoded(NamedTuple):
    features: Tensor  # (B, T, width), what the output layer reads
    states: list[Any]  # for each layer
    attention: list[Tensor]  # for each layer, (B, HEADS, T, S)


class EncoderLayer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(shape.width), Dropout(shape.dropout)
        self.recurrent = LAYERS[shape.cell](
            shape.width, shape.width // 2, batch_first=True, bidirectional=True
        )
        self.mix = Dense(shape.width, shape.width)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        return x + self.dropout(self.mix(self.recurrent(self.norm(x), lengths=lengths)[0]))


class DecoderLayer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width = shape.width
        self.norm, self.dropout = nn.LayerNorm(width), Dropout(shape.dropout)
        self.recurrent = LAYERS[shape.cell](width, width, batch_first=True)
        self.query, self.key_and_value = Dense(width, width), Dense(width, 2 * width)
        self.mix = Dense(2 * width, width)

    def forward(
        self, x: Tensor, state: Any, keys: Tensor, values: Tensor, padding: Tensor
    ) -> tuple[Tensor, Any, Tensor]:
        hidden, state = self.recurrent(self.norm(x), state)
        # In a search, x has a row for each beam. The beams of a sentence attend as its steps would.
        queries = self.query(hidden).view(keys.shape[0], -1, HEADS, keys.shape[-1]).transpose(1, 2)
        attention = (queries @ keys.mT * keys.shape[-1] ** -0.5 + padding).softmax(-1)
        context = (attention @ values).transpose(1, 2).reshape(hidden.shape)
        return x + self.dropout(self.mix(torch.cat([hidden, context], -1))), state, attention


class TranslationNetwork(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.source_embedding = ScaledEmbedding(shape.source_tokens, shape.width)
        self.target_embedding = ScaledEmbedding(shape.target_tokens, shape.width)  # also the output layer
        self.encoder = nn.ModuleList(EncoderLayer(shape) for _ in range(shape.layers))
        self.decoder = nn.ModuleList(DecoderLayer(shape) for _ in range(shape.layers))
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(shape.width), nn.LayerNorm(shape.width)
        self.dropout = Dropout(shape.dropout)
        self.bias = nn.Parameter(torch.zeros(shape.target_tokens))

    def encode(self, source: Tensor) -> Memory:
        """source: (B, S) tokens, padded on the right."""
        x, lengths = self.dropout(self.source_embedding(source)), (source != PAD).sum(1)
        for layer in self.encoder:
            x = layer(x, lengths)
        x = self.encoder_norm(x)
        both = [layer.get_submodule("key_and_value")(x) for layer in self.decoder]
        keys, values = zip(
            *(each.unflatten(-1, (2, HEADS, -1)).permute(2, 0, 3, 1, 4).contiguous() for each in both),
            strict=True,
        )
        return Memory(keys, values, padding_of(source, x))

    def decode(self, previous: Tensor, memory: Memory, states: list[Any] | None = None) -> Decoded:
        """previous: (B, T), the token before each one that is to be predicted."""
        x = self.dropout(self.target_embedding(previous))
        after, attention = [], []
        for i, layer in enumerate(self.decoder):
            x, state, weights = layer(
                x, states and states[i], memory.keys[i], memory.values[i], memory.padding
            )
            after.append(state)
            attention.append(weights)
        return Decoded(self.decoder_norm(x), after, attention)

    def logits(self, features: Tensor) -> Tensor:
        return linear(features, self.target_embedding.weight, self.bias)

    def forward(self, source: Tensor, previous: Tensor) -> tuple[Tensor, Tensor]:
        """(B, T, V) logits, and (B, layers, HEADS, T, S) attention weights."""
        decoded = self.decode(previous, self.encode(source))
        return self.logits(decoded.features), torch.stack(decoded.attention, 1)
