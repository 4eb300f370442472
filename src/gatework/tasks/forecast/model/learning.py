"""Trains the network on what the linear path leaves."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gatework.tasks.cells import Cell
from gatework.tasks.forecast.data.panel import Origins, Panel
from gatework.tasks.forecast.data.splits import Splits, learning_origins, scoring_origins
from gatework.tasks.forecast.data.windows import View, Windows
from gatework.tasks.forecast.model.fitted import FittedModel
from gatework.tasks.forecast.model.linear import window_weights
from gatework.tasks.forecast.model.network import Inputs, Shape, patch_length
from gatework.tasks.forecast.scoring import chance
from gatework.tasks.training import ranks
from gatework.tasks.training.loop import History, Run, Stage, train

BATCH = 128
VALIDATION_VALUES, VALIDATION_WINDOWS = 400_000, 4096
CAUTION = 0.7  # of the 95% margin
SHRINKAGES = (0.0, 0.25, 0.5, 0.75, 1.0)  # a correction that is partly noise is still worth a part
SCALE_LOSS_WEIGHT = 0.1


def plan(values: int, view: View, horizon: int, cell: Cell) -> tuple[Shape, Stage]:
    """The network's size and its schedule, for so many training values."""
    scarce = values < 150_000
    hidden = 32 if values < 20_000 else 64 if scarce else 128
    steps = int(np.clip(values // 40, 1000, 6000))
    stage = Stage(
        "Training",
        steps,
        rate=2e-3,
        weight_decay=0.05,
        average_over=100,
        check_every=steps // 40,
        patience=7 if hidden == 32 else 14,
    )
    return Shape(cell, hidden, patch_length(view, horizon), 0.2 if scarce else 0.1, scarce), stage


class _Examples(NamedTuple):
    """Each tensor is (B, H), on the network's device. Errors are divided by the window's `mean_change`."""

    inputs: Inputs
    residual: Tensor  # what the linear path leaves; 0 where the outcome is unknown
    known: Tensor
    weight: Tensor  # from that unit to standard deviations of the series; 0 where the outcome is unknown
    usual: Tensor  # the linear path's usual error


class Learner:
    """The model's network, and the rows before `stops` to learn from."""

    def __init__(self, model: FittedModel, panel: Panel, stops: np.ndarray) -> None:
        self.model, self.panel, self.stops = model, panel, stops
        self.windows = Windows(panel, model.blueprint.recipe.view)
        self.spreads = panel.spreads(self.windows.values.numpy(), stops)
        # Half a window is enough, so that the network also learns from short histories.
        self.origins = learning_origins(panel, (self.windows.view.lookback + 1) // 2, stops, 1)

    def train(self, stage: Stage, splits: Splits, run: Run) -> History:
        """Stop early on the validation rows, and there choose how far to shrink the correction."""
        most = min(VALIDATION_VALUES // self.panel.horizon, VALIDATION_WINDOWS)
        origins = scoring_origins(self.panel, splits.training, splits.validation, most)
        held_out = [self._examples(part, splits.validation) for part in origins.batches(512)]

        def validate() -> float:
            return float(self._errors(held_out)[1:].sum(1).min())  # at the best shrinkage above zero

        history = train(self.model.network, self._loss, validate, stage, run)
        errors, groups = self._errors(held_out), chance.blocks(self.panel, origins, splits.validation)
        # Early stopping has picked the luckiest step, so a gain counts only where it is well clear of chance.
        gains, bounds = errors[0] - errors, []
        for gain in gains:
            margin = chance.margin(gain, groups)
            bounds.append(gain.sum() - CAUTION * (np.abs(gain).sum() if margin is None else margin))
        best = gains.sum(1).argmax()
        beyond_doubt = bounds[best] > gains[best].sum() / 2
        self.model.shrinkage.fill_(SHRINKAGES[ranks.broadcast(best if beyond_doubt else np.argmax(bounds))])
        return history

    def catch_up(self, stage: Stage, history: History, run: Run) -> None:
        """Go on briefly, now with the rows that were held out."""
        if self.model.shrinkage > 0 and (steps := int(history.best_step * 0.4)):
            stage = replace(
                stage, name="Adding the newest rows", steps=steps, rate=stage.rate / 2, check_every=steps
            )
            train(self.model.network, self._loss, None, stage, run)

    def _examples(self, origins: Origins, stops: np.ndarray) -> _Examples:
        batch, model = self.windows.gather(origins), self.model
        linear = model.linear(batch)
        residual = (batch.scaling.scaled(self.panel.outcomes(origins, stops)) - linear) / batch.mean_change
        known = ~residual.isnan()
        weight = window_weights(self.spreads, origins, batch.scaling) * batch.mean_change * known
        tensors = residual.nan_to_num(), known, weight, model.linear.error[batch.target]
        inputs = model.network.inputs(batch, linear)
        return _Examples(inputs, *(tensor.to(inputs.target.device) for tensor in tensors))

    def _loss(self, generator: np.random.Generator) -> Tensor:
        """Absolute error, so the forecast is a median. The scale learns by its Laplace likelihood."""
        drawn = generator.integers(len(self.origins), size=BATCH)[ranks.shard(BATCH)]
        batch = self._examples(self.origins[drawn], self.stops)
        correction, log_scale = self.model.network(batch.inputs)
        error = (batch.residual - correction).abs()
        laplace_nll = (error.detach() / batch.usual).clamp_max(50) * (-log_scale).exp() + log_scale
        # The scale's loss adds its gradient and not its value, so the learning curve shows plain error.
        laplace_nll = (
            SCALE_LOSS_WEIGHT
            * (batch.weight * batch.usual).mean()
            * batch.known
            * (laplace_nll - laplace_nll.detach())
        )
        return (error * batch.weight + laplace_nll).sum() / batch.known.sum()

    @torch.no_grad()
    def _errors(self, batches: list[_Examples]) -> np.ndarray:
        """(SHRINKAGES, origins): each origin's part in the mean absolute error."""
        errors = []
        for batch in batches:
            correction, _ = self.model.network(batch.inputs)
            shrinkages = correction.new_tensor(SHRINKAGES)[:, None, None]
            errors.append(((batch.residual - shrinkages * correction).abs() * batch.weight).sum(2))
        known = sum(int(batch.known.sum()) for batch in batches)  # none in a closed season
        return torch.cat(errors, 1).cpu().double().numpy() / max(known, 1)
