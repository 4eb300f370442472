"""A one-way network that reads a recording in pieces, and labels each step a little after it has passed."""

from typing import Annotated, Any

import msgspec
import torch
from torch import Tensor, nn

from gatework.tasks.blocks.dense import Dense
from gatework.tasks.blocks.dropout import Dropout
from gatework.tasks.cells import LAYERS, Cell
from gatework.tasks.labelling.scaling import with_differences

DELAY = 32  # frames that the network reads beyond one before it labels it
TAPS = (0, 4, 16, DELAY)  # delays in frames: short ones locate an event, and long ones classify it
WINDOW = 4  # frames that the convolution sees

State = tuple[Tensor, Any, Tensor]  # the last inputs, the recurrent layers' state, and their last outputs


class Shape(msgspec.Struct, frozen=True):
    cell: Cell
    classes: int
    diff_std: tuple[float, ...]  # one for each channel
    frame: Annotated[int, msgspec.Meta(ge=1, le=64)]  # steps of the recording in one recurrent step
    hidden: int = 64
    layers: Annotated[int, msgspec.Meta(ge=1, le=8)] = 2


class TagNetwork(nn.Module):
    diff_std: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.lag = DELAY * shape.frame
        self.register_buffer("diff_std", torch.tensor(shape.diff_std))
        self.convolution = nn.Conv1d(2 * len(shape.diff_std), shape.hidden, WINDOW * shape.frame, shape.frame)
        self.recurrent = LAYERS[shape.cell](shape.hidden, shape.hidden, shape.layers, batch_first=True)
        self.dropout = Dropout(0.1)
        self.mixer = Dense(len(TAPS) * shape.hidden, shape.hidden)
        self.output = Dense(shape.hidden, shape.frame * shape.classes)

    def initial_state(self, x: Tensor) -> State:
        """As if the first step of `x` had always been there."""
        history = x[:, :1].expand(-1, (WINDOW - 1) * self.shape.frame + 1, -1)
        return history, None, x.new_zeros(x.shape[0], DELAY, self.shape.hidden)

    def forward(self, x: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """(B, T, channels) in whole frames to (B, T, classes) logits, each for the step `lag` earlier."""
        history, hx, earlier = state or self.initial_state(x)
        x = torch.cat([history, x], 1)
        frames = self.convolution(with_differences(x, self.diff_std)[..., 1:]).relu().transpose(1, 2)
        outputs, hx = self.recurrent(frames, hx)
        outputs = torch.cat([earlier, self.dropout(outputs)], 1)
        taps = torch.cat([outputs[:, tap : tap + frames.shape[1]] for tap in TAPS], 2)
        logits = self.output(self.mixer(taps).relu()).reshape(x.shape[0], -1, self.shape.classes)
        return logits, (x[:, -history.shape[1] :], hx, outputs[:, -DELAY:])
