"""A forecaster's last windows, as `inspect` and `compare` see them."""

from typing import Any

import numpy as np
import torch

from gatework.layers.anatomy import Passage, only_row, watching
from gatework.tasks.forecast.data import sources
from gatework.tasks.forecast.data.windows import Windows
from gatework.tasks.forecast.forecaster import Forecaster
from gatework.tasks.inspection import MOST_EXAMPLES, spread_over

_UNUSED = "The recurrent layer gained nothing in training, so the forecast comes from the linear path alone."


def sequences(forecaster: Forecaster, data: sources.Data, **reading: Any) -> list[Passage]:
    """The influence is that on the whole forecast, through the linear path as well as the network."""
    data = forecaster.read(data, **reading)
    (dataset, panel), model, lookback = forecaster._panel(data), forecaster.model_, forecaster.lookback_
    last = sources.final_origins(dataset, panel, lookback, forecaster.progress)
    last = last[np.array(spread_over(len(last)))]
    windows, network, found = Windows(panel, model.blueprint.recipe.view), model.network, []
    for number in range(MOST_EXAMPLES):  # where there are few series, earlier windows make up the number
        turn, index = divmod(number, len(last))
        origin, back = last[np.array([index])], turn * (lookback // 2 + 1)
        origin.row[0] -= back
        if turn and not (
            origin.row[0] >= lookback and panel.count(origin, 0, origin.row)[0] >= lookback // 2
        ):
            continue
        batch = windows.gather(origin)
        with watching(network) as calls:
            history = batch.history.requires_grad_()
            # The window's roughness is a yardstick here, not a way for an input to act.
            batch.roughness = batch.roughness.detach()
            linear = model.linear(batch)
            correction = network(network.inputs(batch, linear))[0].cpu()
            forecast = linear + correction * model.trust * batch.roughness
            (gradient,) = torch.autograd.grad(forecast.sum(), history)
        ((layer, x),), target = calls, dataset.schema.targets[origin.target[0]]
        names = [dataset.series[origin.series[0]].name, target, f"{back:,} steps earlier" * bool(back)]
        signal = torch.full((lookback + panel.horizon, 2), torch.nan)
        signal[:lookback, 0], signal[lookback:, 1] = history[0].detach(), forecast[0].detach()
        found.append(
            Passage(
                " · ".join(filter(None, names)),
                layer,
                only_row(layer, x),
                influence=gradient[0].double().abs().numpy(),
                predicts_at_end=True,
                signal=signal.numpy(),
                channels=["History, scaled", "Forecast"],
                stride=network.shape.patch,
                first=lookback - network.back * network.shape.patch,
                remark="" if model.trust else _UNUSED,
            )
        )
    return found
