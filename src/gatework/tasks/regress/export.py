"""A regressor with all its networks and its intervals. One for recordings is a stream, with a state."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gatework.tasks.classify.export import Answer, example_graph
from gatework.tasks.classify.model import Model
from gatework.tasks.export.graph import Graph, Port, Run, largest_gap
from gatework.tasks.export.signals import signal_like
from gatework.tasks.export.steps import Scale, StateLayout, carried
from gatework.tasks.regress.inputs import FIRST_STEPS, WINDOWS, starting_levels, with_averages
from gatework.tasks.regress.network import StepModel
from gatework.tasks.regress.regressor import Regressor

_OUTPUTS = ("prediction", "lower", "upper")


def graph(model: Regressor) -> Graph:
    if isinstance(model.model_, Model):
        return example_graph(model.model_, _Numbers(model, ("batch",)))
    return _Steps(model.model_, _Numbers(model, ("batch", "steps")))


class _Numbers(Answer):
    unit = "standard deviations of the target"

    def __init__(self, model: Regressor, leading: tuple[str, ...]) -> None:
        super().__init__()
        share = model._share(None)
        self.calibration, self.offsets = model.calibration_, model.calibration_.offsets(share)
        self.outputs = dict.fromkeys(_OUTPUTS, Port(np.float64, (*leading, len(model.targets_))))
        self.description = {
            "targets": model.targets_,
            "columns": model.schema_.channels,
            "level": round(100 * share, 6),
        }

    def forward(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.calibration(outputs, self.offsets)

    def gap(self, found: dict[str, np.ndarray], source: Model | StepModel, items: list[Any]) -> float:
        """The interval is judged at the file's own prediction, since its width may change steeply."""
        mean, std = self.calibration.mean.numpy(), self.calibration.std.numpy()
        predicted = self(torch.from_numpy(source.outputs(items)))[0]
        _, *ends = self(torch.from_numpy((found["prediction"] - mean) / std))
        pairs = zip(_OUTPUTS, [predicted, *ends], strict=True)
        return max(largest_gap(found[name] / std, expected.numpy() / std) for name, expected in pairs)


class _Steps(Graph):
    def __init__(self, source: StepModel, answer: _Numbers) -> None:
        super().__init__()
        self.source, self.network, self.answer = source, source.network, answer
        self.scale, channels = Scale(source.encoder), len(source.encoder.mean)
        self.layout = StateLayout(self.network.members[0].recurrent)  # type: ignore[arg-type]
        # The state holds the number of steps that were read, the last inputs, and each network's own.
        # With drift, the starting levels come last.
        self.history, self.drift = (max(WINDOWS), channels), self.network.shape.drift
        self.sizes = [1, math.prod(self.history), *[self.layout.size] * len(self.network.members)]
        self.sizes += [channels] * self.drift
        state = Port(np.float32, ("batch", sum(self.sizes)))
        self.inputs = {"signals": Port(np.float64, ("batch", "steps", channels)), "state": state}
        self.outputs = answer.outputs | {"next_state": state}
        self.description, self.unit = answer.description, answer.unit

    def forward(self, signals: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        done, history, *packed = state.split(self.sizes, 1)
        kept = self.history[0]
        x = carried(torch.cat([history.unflatten(1, self.history), self.scale(signals)], 1))
        read = done.long() + torch.arange(signals.shape[1]) + 1
        inputs, last_levels = with_averages(x, read, kept), []
        if self.drift:
            levels = starting_levels(x[:, kept:], read, (packed.pop() * done.clamp_max(FIRST_STEPS))[:, None])
            inputs, last_levels = torch.cat([inputs, levels], 2), [levels[:, -1]]
        outputs, states = self.network(inputs, [self.layout.unpack(each)[0] for each in packed])
        parts = [
            read[:, -1:].clamp_max(kept).float(),
            x[:, -kept:].flatten(1),
            *(self.layout.pack(each, {}) for each in states),
            *last_levels,
        ]
        return *self.answer(outputs), torch.cat(parts, 1)

    def difference(self, run: Run, random: np.random.Generator) -> float:
        """On recordings with gaps, in blocks of unequal sizes."""
        items = [signal_like(self.source.encoder, 300, random) for _ in range(3)]
        state, blocks = np.zeros((len(items), sum(self.sizes)), np.float32), []
        for block in np.split(np.stack(items), [1, 4, 100], 1):
            blocks.append(run(signals=block, state=state))
            state = blocks[-1]["next_state"]
        found = {
            name: np.concatenate(np.concatenate([block[name] for block in blocks], 1)) for name in _OUTPUTS
        }
        return self.answer.gap(found, self.source, items)
