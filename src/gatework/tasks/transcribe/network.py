"""Convolutions under bidirectional recurrent layers, with a distribution over characters at each step."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal, cast

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional

from gatework.tasks.blocks.dense import Dense
from gatework.tasks.blocks.dropout import Dropout
from gatework.tasks.cells import LAYERS, Cell
from gatework.tasks.transcribe.features import HEIGHT

BLANK = 0
_CHANNELS = (1, 32, 48, 64)
_FEATURES = _CHANNELS[-1] * HEIGHT // 8


@dataclass(frozen=True)
class Shape:
    cell: Cell
    classes: int  # the blank, and then the characters
    stride: Literal[2, 4]  # frames in a recurrent step
    hidden: int
    layers: Annotated[int, msgspec.Meta(ge=1, le=8)]


class TranscriptionNetwork(nn.Module):
    def __init__(self, shape: Shape, dropout: float = 0.0) -> None:
        super().__init__()
        self.shape = shape
        self.convolutions = nn.ModuleList(
            nn.Conv2d(before, after, 3 if index else 5, bias=False)
            for index, (before, after) in enumerate(pairwise(_CHANNELS))
        )
        self.norms = nn.ModuleList(nn.BatchNorm2d(channels) for channels in _CHANNELS[1:])
        between = dropout if shape.layers > 1 else 0.0
        self.recurrent = LAYERS[shape.cell](
            _FEATURES, shape.hidden, shape.layers, dropout=between, bidirectional=True
        )
        self.feature_dropout, self.output_dropout = Dropout(dropout / 2), Dropout(dropout)
        self.head = Dense(2 * shape.hidden, shape.classes)
        self.shortcut = Dense(3 * _FEATURES, shape.classes)

    def features(self, pictures: Tensor, widths: Tensor) -> Tensor:
        """(B, HEIGHT, frames) to (steps, B, features). `widths` are multiples of the stride."""
        x, frames_each = pictures[:, None], 2
        for index, (convolution, norm) in enumerate(zip(self.convolutions, self.norms, strict=True)):
            # With channels last, a CPU needs no reordering between the layers.
            weight = cast(Tensor, convolution.weight).to(memory_format=torch.channels_last)
            x = functional.conv2d(x, weight, None, *((1, 1) if index else (2, 2)))
            if index:
                x = functional.max_pool2d(x, (2, self.shape.stride // frames_each))
                frames_each = self.shape.stride
            x = norm(x).relu_()
            if not self.training:  # so that a result does not depend on the others in its batch
                columns = torch.arange(x.shape[3], device=x.device) * frames_each
                x = x * (columns < widths.to(x.device)[:, None])[:, None, None]
        return self.feature_dropout(x.permute(3, 0, 2, 1).flatten(2))

    def classify(self, features: Tensor, widths: Tensor) -> Tensor:
        """(steps, B, classes) log-probabilities."""
        output = self.recurrent(features, lengths=widths // self.shape.stride)[0]
        return self.head(self.output_dropout(output)).log_softmax(-1)

    def classify_locally(self, features: Tensor) -> Tensor:
        """The same from three steps' features alone. Its loss speeds up training (Retsinas et al., 2022)."""
        padded = functional.pad(features, (0, 0, 0, 0, 1, 1))
        return self.shortcut(torch.cat([padded[:-2], features, padded[2:]], -1)).log_softmax(-1)

    def forward(self, pictures: Tensor, widths: Tensor) -> Tensor:
        return self.classify(self.features(pictures, widths), widths)
