"""Texts, signals and stretches of recordings through a regressor, as `inspect` and `compare` see them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gatework.data.regression.types import Observations
from gatework.layers.anatomy import InspectedSequence, attribution_of, influence_of, only_row, watching
from gatework.tasks.classify.inspection import Explained, example_sequences
from gatework.tasks.classify.model import Model
from gatework.tasks.inspection import spread_over
from gatework.tasks.regress.inputs import inputs_of, prepared
from gatework.tasks.regress.network import StepModel
from gatework.tasks.regress.regressor import Regressor

_MEANING = "a higher estimate"
_STEPS = 400  # in a stretch


def sequences(regressor: Regressor, data: Any, **reading: Any) -> list[InspectedSequence]:
    """They go through the first of the averaged networks, and the influence is on the first target."""
    found, model = regressor.read(data, **reading), regressor.model_
    if isinstance(model, Model):
        return example_sequences(model, found.items, partial(_explain, regressor))
    return _stretches(regressor, model, found)


def _explain(regressor: Regressor, outputs: Tensor) -> Explained:
    worded = f"{regressor.targets_[0]} {regressor.calibration_.predictions(outputs)[0]:.4g}"
    return Explained(worded, lambda found: found[..., 0], _MEANING)


def _stretches(regressor: Regressor, model: StepModel, data: Observations) -> list[InspectedSequence]:
    """Each is read from a fresh state, and explained at its last step."""
    network, names, found = model.network.members[0], data.names or [""] * len(data.items), []
    stretches: Sequence[tuple[int, int]] = [
        (number, stop)
        for number, item in enumerate(data.items)
        for stop in range(len(item), 0, -_STEPS)[::-1]
        if stop >= _STEPS or stop == len(item)
    ]
    for number, stop in (stretches[place] for place in spread_over(len(stretches))):
        start = max(stop - _STEPS, 0)
        values = prepared([data.items[number][:stop]], model.encoder).values
        inputs = inputs_of(torch.from_numpy(values)[None], model.network.shape.drift, start)
        with watching(network) as calls:
            score = network(inputs.to(next(network.parameters()).device))[0][0, -1, 0]
        ((layer, x),) = calls
        found.append(
            InspectedSequence(
                " · ".join(filter(None, [names[number], f"steps {start + 1:,} to {stop:,}"])),
                layer,
                only_row(layer, x),
                influence=influence_of(score, layer, x),
                attribution=attribution_of(score, layer, x),
                prediction=_MEANING,
                predicts_at_end=True,
                signal=values[start:],
                channels=regressor.schema_.channels,
            )
        )
    return found
