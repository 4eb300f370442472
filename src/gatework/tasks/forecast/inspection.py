"""A forecaster's last windows, as `inspect` and `compare` see them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gatework.base.errors import InputError
from gatework.layers.anatomy import InspectedSequence, only_row, watching
from gatework.tasks.forecast.data import sources
from gatework.tasks.forecast.data.panel import Origins, Panel
from gatework.tasks.forecast.forecaster import Forecaster
from gatework.tasks.forecast.model.ensemble import Ensemble
from gatework.tasks.forecast.model.fitted import FittedModel
from gatework.tasks.inspection import MOST_EXAMPLES, spread_over

_UNUSED = (
    "The layer that was trained on your data gained nothing in training, so the forecast does without it."
)


def sequences(forecaster: Forecaster, data: sources.Data, **reading: Any) -> list[InspectedSequence]:
    """Each window through the trained network and the pretrained one, with the one that counts more first."""
    dataset = sources.by_frequency(forecaster.read(data, **reading))[0]
    if not dataset.series:
        raise InputError(
            f"Only series that are {dataset.schema.frequency} can be inspected, and there is none."
        )
    model, framing = forecaster.model_, forecaster.model_.design.framing
    panel = Panel.of(sources.on_clock(dataset, framing.local_time), framing)
    last = sources.final_origins(dataset, panel, model.fitted_lookback, forecaster.progress)
    base, found = model.adjust(panel).base, []
    both = model.fitted is not None and model.design.mix.uses_pretrained
    idle = both and model.fitted is not None and not model.fitted.shrinkage and forecaster.cell == "lstm"
    for origin, back in _windows(
        base, last, model.fitted.lookback if model.fitted else 16, MOST_EXAMPLES // (1 + both)
    ):
        names = [panel.names[origin.series[0]], dataset.schema.targets[origin.target[0]]]
        title = " · ".join(filter(None, [*names, f"{back:,} steps earlier" if back else ""]))
        views = []
        if model.fitted:
            views.append(
                _trained(
                    model.fitted, base, origin, title, f"Trained {forecaster.cell.upper()}" if both else ""
                )
            )
        if model.design.mix.uses_pretrained:
            views.append(_pretrained(model, base, origin, title))
        found += views[::-1] if idle else views
    return found


def _windows(panel: Panel, last: Origins, lookback: int, most: int) -> Iterator[tuple[Origins, int]]:
    """Origins, and their distances from the end. Where series are few, earlier ones make up the number."""
    last = last[np.array(spread_over(len(last)))]
    for number in range(most):
        turn, index = divmod(number, len(last))
        origin, back = last[np.array([index])], turn * (lookback // 2 + 1)
        origin.row[0] -= back
        if not turn or (origin.row[0] >= lookback and panel.count(origin, 0, origin.row)[0] >= lookback // 2):
            yield origin, back


def _trained(model: FittedModel, panel: Panel, origin: Origins, title: str, part: str) -> InspectedSequence:
    """The influence is that on the fitted model's forecast, through the linear path and the network."""
    network, batch = model.network, model.windows(panel).gather(origin)
    with watching(network) as calls:
        history = batch.history.requires_grad_()
        batch.mean_change = batch.mean_change.detach()  # a unit here, and not a way for an input to act
        linear = model.linear(batch)
        correction = network(network.inputs(batch, linear))[0].cpu()
        forecast = linear + correction * model.shrinkage * batch.mean_change
        (gradient,) = torch.autograd.grad(forecast.sum(), history)
    ((layer, x),) = calls
    return InspectedSequence(
        title,
        layer,
        only_row(layer, x),
        part,
        influence=gradient[0].double().abs().numpy(),
        predicts_at_end=True,
        signal=_signal(history[0], forecast[0]),
        channels=["History, scaled", "Forecast"],
        stride=network.shape.patch,
        first=model.lookback - network.back * network.shape.patch,
        remark="" if model.shrinkage else _UNUSED,
    )


def _pretrained(model: Ensemble, panel: Panel, origin: Origins, title: str) -> InspectedSequence:
    """The influence is that of each step of the LSTM's input, in whose averages earlier rows act."""
    assert model.pretrained is not None
    history = model.history(panel, origin)
    with watching(model.pretrained) as calls:
        forecast = model.ask_pretrained(history, panel.horizon, 0.8)[0]
        ((layer, x),) = calls
        (gradient,) = torch.autograd.grad(forecast.sum(), x)
    steps = min(x.shape[1], int((history[0].isfinite().cumsum(0) > 0).sum()))
    return InspectedSequence(
        title,
        layer,
        only_row(layer, x)[:steps],
        "Pretrained LSTM",
        influence=gradient[0, :steps].double().norm(dim=1).numpy(),
        predicts_at_end=True,
        signal=_signal(history[0, -steps:], forecast[0]),
        channels=["History", "Forecast"],
    )


def _signal(history: Tensor, forecast: Tensor) -> np.ndarray:
    signal = np.full((len(history) + len(forecast), 2), np.nan)
    signal[: len(history), 0], signal[len(history) :, 1] = history.detach().numpy(), forecast.detach().numpy()
    return signal
