"""A front end, a bidirectional recurrent layer, pooling over the real steps, and a score for each class."""

import math
from collections.abc import Callable
from typing import Annotated

import msgspec
import torch
from torch import Tensor, nn

from gatework.tasks.blocks.dropout import Dropout
from gatework.tasks.cells import LAYERS, Cell
from gatework.tasks.labelling.scaling import with_differences


class Block(msgspec.Struct, frozen=True):
    """A convolution, and the number of its outputs that are then averaged into one."""

    kernel: int
    stride: Annotated[int, msgspec.Meta(ge=1, le=2**16)] = 1
    pool: Annotated[int, msgspec.Meta(ge=1, le=16)] = 1


class Shape(msgspec.Struct, frozen=True):
    cell: Cell
    classes: int
    width: int  # of the embedding or the convolutions
    hidden: int
    tokens: int = 0  # for text
    diff_std: tuple[float, ...] = ()  # for signals, one for each channel
    blocks: Annotated[tuple[Block, ...], msgspec.Meta(max_length=4)] = ()


def real_steps(lengths: Tensor, steps: int) -> Tensor:
    """(B, T), false on padding."""
    return torch.arange(steps, device=lengths.device) < lengths[:, None]


def pool(x: Tensor, lengths: Tensor) -> Tensor:
    """(B, T, D), which is 0 on padding and never below -1, to its mean and its maximum, (B, 2D)."""
    padding = ~real_steps(lengths, x.shape[1])[..., None]
    lowered = x - 2.0 * padding
    if x.requires_grad:
        # As an image with its channels last: several times faster than `max`, or `amax` backwards.
        highest = nn.functional.adaptive_max_pool2d(lowered[:, None].permute(0, 3, 1, 2), 1).flatten(1)
    else:
        highest = lowered.amax(1)
    return torch.cat([x.sum(1) / lengths[:, None], highest], 1)


class TextNetwork(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        table = torch.empty(shape.tokens, shape.width).uniform_(-0.05, 0.05)
        self.embedding = nn.Embedding.from_pretrained(table, freeze=False)
        self.recurrent = LAYERS[shape.cell](shape.width, shape.hidden, batch_first=True, bidirectional=True)
        self.dropout = Dropout(0.3)
        self.output = nn.Linear(4 * shape.hidden, shape.classes)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """(B, T) tokens to (B, classes) logits."""
        return self.from_vectors(self.dropout(self.embedding(tokens)), lengths)

    def from_vectors(self, x: Tensor, lengths: Tensor) -> Tensor:
        x, _ = self.recurrent(x, lengths=lengths)
        return self.output(self.dropout(pool(x, lengths)))

    def adversarial_logits(
        self, tokens: Tensor, lengths: Tensor, loss: Callable[[Tensor], Tensor], size: float
    ) -> Tensor:
        """The logits once each text's embeddings have moved by `size` along the gradient of the loss.

        Adversarial training (Miyato, Dai and Goodfellow, 2017) keeps a network from overfitting few texts.
        """
        clean = self.embedding(tokens)
        x = self.dropout(clean)
        probe = x.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(loss(self.from_vectors(probe, lengths)), probe)
        scale = (
            size * clean.detach().square().mean().sqrt() / (gradient.norm(dim=(1, 2), keepdim=True) + 1e-12)
        )
        return self.from_vectors(x + scale * gradient, lengths)


class SignalNetwork(nn.Module):
    """The convolutions find local features and shorten the signal. The recurrent layer reads their order."""

    diff_std: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.blocks = shape.blocks
        self.stride = math.prod(block.stride * block.pool for block in shape.blocks)
        self.register_buffer("diff_std", torch.tensor(shape.diff_std))
        widths = [2 * len(shape.diff_std)] + [shape.width] * len(shape.blocks)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(inputs, shape.width, block.kernel, block.stride, block.kernel // 2, bias=False)
            for inputs, block in zip(widths, shape.blocks, strict=False)
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(shape.width) for _ in shape.blocks)
        self.recurrent = LAYERS[shape.cell](shape.width, shape.hidden, batch_first=True, bidirectional=True)
        self.dropout = Dropout(0.1)
        self.output = nn.Linear(2 * (2 * shape.hidden + shape.width), shape.classes)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """(B, T, channels) scaled values to (B, classes) logits."""
        x, lengths = self.features(x, lengths)
        ordered, _ = self.recurrent(x, lengths=lengths)
        return self.output(self.dropout(pool(torch.cat([ordered, x], 2), lengths)))

    def features(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The recurrent layer's input (B, T / stride, width), and its lengths."""
        x = nn.functional.pad(with_differences(x, self.diff_std), (0, -x.shape[1] % self.stride))
        x = x * real_steps(lengths, x.shape[2])[:, None]
        for block, convolution, norm in zip(self.blocks, self.convolutions, self.norms, strict=True):
            x, lengths = convolution(x), (lengths + block.stride - 1) // block.stride
            real = real_steps(lengths, x.shape[2])[:, None]
            x = self._normalised(norm, x, real).relu() * real
            if block.pool > 1:
                x = x.unflatten(2, (-1, block.pool)).mean(3)
                lengths = (lengths + block.pool - 1) // block.pool
        return x.transpose(1, 2), lengths

    def _normalised(self, norm: nn.Module, x: Tensor, real: Tensor) -> Tensor:
        """Padding takes the mean of the real steps, so that it does not move the batch's mean."""
        if self.training and real.float().mean() < 0.9:
            x = torch.where(real, x, (x * real).sum((0, 2), keepdim=True) / real.sum())
        return norm(x)


def build_network(shape: Shape) -> TextNetwork | SignalNetwork:
    return TextNetwork(shape) if shape.tokens else SignalNetwork(shape)
