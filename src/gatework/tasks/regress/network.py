"""One-way networks that give numbers for each step of a recording, from that step and those before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, cast

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from gatework.base.notes import Note
from gatework.base.wording import quote
from gatework.data.regression.types import RegressionSchema
from gatework.tasks.blocks.dense import Dense
from gatework.tasks.blocks.dropout import Dropout
from gatework.tasks.cells import LAYERS, Cell
from gatework.tasks.classify.model import MOST_MEMBERS
from gatework.tasks.classify.sequences import Sequences, by_length
from gatework.tasks.labelling.scaling import Scaling
from gatework.tasks.regress.inputs import WINDOWS, Drift, inputs_of, prepared

_MAX_LAG = 100  # steps, for the chrono initialisation
_HEAD = 32  # units
_PIECE = 2**14  # steps of a long recording that are read at once


class Shape(msgspec.Struct, frozen=True):
    cell: Cell
    channels: int
    targets: int
    hidden: int
    members: Annotated[int, msgspec.Meta(ge=1, le=MOST_MEMBERS)]
    drift: bool = False


class StepNetwork(nn.Module):
    """The gates start with long memories. Soil and wear change slowly, and short ones learn that badly."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        chrono = {"init": "chrono", "max_lag": _MAX_LAG} if shape.cell in ("lstm", "gru", "mingru") else {}
        inputs = shape.channels * (1 + len(WINDOWS) + shape.drift)
        self.shape, self.drift = shape, Drift(shape.channels) if shape.drift else nn.Identity()
        self.recurrent = LAYERS[shape.cell](inputs, shape.hidden, batch_first=True, **chrono)
        self.dropout = Dropout(0.25)
        self.linear = nn.Linear(shape.hidden, shape.targets)
        self.head = nn.Sequential(Dense(shape.hidden, _HEAD), nn.SiLU(), nn.Linear(_HEAD, shape.targets))

    def forward(self, x: Tensor, state: Any = None, reset: Tensor | None = None) -> tuple[Tensor, Any]:
        """(B, T, inputs), from `inputs_of`, to (B, T, targets). `reset` (B, T) marks a series' start."""
        hidden, state = self.recurrent(self.drift(x), state, reset=reset)
        hidden = self.dropout(hidden)
        return self.linear(hidden) + self.head(hidden), state


class StepEnsemble(nn.Module):
    """The mean of its members. Its state is a list of theirs."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.members = nn.ModuleList(StepNetwork(shape) for _ in range(shape.members))

    def __getitem__(self, number: int) -> StepNetwork:
        return cast(StepNetwork, self.members[number])

    def forward(self, x: Tensor, states: Sequence[Any] | None = None) -> tuple[Tensor, list[Any]]:
        pairs = zip(self.members, states or [None] * len(self.members), strict=True)
        results = [member(x, state) for member, state in pairs]
        return torch.stack([outputs for outputs, _ in results]).mean(0), [state for _, state in results]


@dataclass(frozen=True, eq=False)
class StepModel:
    """The counterpart for recordings of the classifier's `Model`."""

    encoder: Scaling
    network: StepEnsemble

    def outputs(self, items: Sequence[np.ndarray]) -> np.ndarray:
        """(the steps of all items, targets), scaled."""
        return outputs_of(self.network, prepared(items, self.encoder))

    def doubts(self, items: Sequence[np.ndarray], schema: RegressionSchema) -> list[Note]:
        """Warnings of unfamiliar values, and of series whose start is missing where it is needed."""
        notes = self.encoder.doubts(items, schema.channels)
        clocks = [place for place, name in enumerate(schema.inputs) if name in schema.time]
        for clock in clocks if self.network.shape.drift else ():
            # Where ages are spread evenly, this is a fifth of the way through a usual series.
            early = self.encoder.mean[clock] - self.encoder.std[clock]
            if late := sum(item[0, clock] > early for item in items):
                text = (
                    f"{late:,} of {len(items):,} series begin late in {quote(schema.inputs[clock])}. "
                    "The model compares each series with its first rows, so give them from their start."
                )
                notes.append(Note(text, "warning"))
        return notes


@torch.no_grad()
def outputs_of(network: StepNetwork | StepEnsemble, recordings: Sequences) -> np.ndarray:
    """(all steps, targets), from a network in eval mode. Each recording starts afresh."""
    device, found, places = next(network.parameters()).device, [], []
    for rows in by_length(recordings.lengths, np.arange(len(recordings))):
        (x, lengths), state, pieces = recordings.padded(rows), None, []
        for start in range(0, x.shape[1], _PIECE):
            inputs = inputs_of(x, network.shape.drift, start, start + _PIECE)
            outputs, state = network(inputs.to(device), state)
            pieces.append(outputs.cpu())
        steps = np.arange(x.shape[1])
        real = steps < lengths.numpy()[:, None]
        found.append(torch.cat(pieces, 1).numpy()[real])
        places.append((recordings.starts[rows, None] + steps)[real])
    return np.concatenate(found)[np.argsort(np.concatenate(places), kind="stable")]
