"""Fine-tunes the pretrained network on the user's series, where they hold enough to learn from.

Shapes: B windows, O origins in each, K steps ahead of each origin.
"""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gatework.data.time.frequency import YEAR
from gatework.tasks.forecast.data.panel import Origins, Panel
from gatework.tasks.forecast.data.splits import Splits, learning_origins
from gatework.tasks.forecast.model.ensemble import Ensemble
from gatework.tasks.forecast.pretrained import context_length, pinball_loss
from gatework.tasks.forecast.pretrained.features import Features
from gatework.tasks.forecast.pretrained.filters import WINDOW
from gatework.tasks.training import ranks
from gatework.tasks.training.loop import Run, Stage, train

LEAST_VALUES = 20_000  # in the training rows; fewer teach the network their noise
LONG_ROWS, LONG_YEARS = 1800, 4  # one such series is enough too, as it shows each time of year often
LEAST_SECONDS = 5.0  # of a time limit
VALUES_A_STEP, LEAST_STEPS, MOST_STEPS = 250, 40, 1000
LEAST_RATE, LEARNING_RATE = 3e-4, 2e-3  # the second at the most steps; fewer get less in proportion
KEPT = 0.7  # of each weight's change; the point between the two networks forecasts better than either
CATCH_UP = 0.3  # the steps on all rows, as a share of those on the training rows
TOKENS, STEPS_AHEAD = 2048, 3  # the LSTM's steps in a batch, and the forecasts from each
WARM_UP, LEAST_HISTORY = 24, 4  # the steps of a window, and of a series, before the first origin
VALIDATION_FORECASTS = 1000


def plan(panel: Panel, splits: Splits) -> Stage | None:
    """The schedule for these training rows; None if they are too few."""
    values = int((~np.isnan(panel.actual[:, panel.before(splits.training)])).sum())
    spans = panel.ticks[panel.starts + splits.training] - panel.ticks[panel.starts]
    if values < LEAST_VALUES and not ((splits.training >= LONG_ROWS) & (spans >= LONG_YEARS * YEAR)).any():
        return None
    steps = min(max(values // VALUES_A_STEP, LEAST_STEPS), MOST_STEPS)
    rate = max(LEARNING_RATE * steps / MOST_STEPS, LEAST_RATE)
    return Stage("Fine-tuning", steps, rate, clip=0.3, check_every=steps)


def fine_tune(
    model: Ensemble, panel: Panel, splits: Splits, checking: Origins, stage: Stage, run: Run
) -> bool:
    """Give `model` a fine-tuned copy of its pretrained network, if that does better on the validation rows.

    Args:
        model: With both members.
        panel: The base of the data.
        splits: Its training, validation and backtest rows.
        checking: Origins among the validation rows.
        stage: From `plan`.
        run: The seed, clock and checkpoint.

    Returns:
        Whether the copy was kept.
    """
    if ranks.broadcast(run.clock.seconds < LEAST_SECONDS):
        return False
    design = replace(model.design, fine_tuned=True, asinh_scale=_asinh_scale(model, panel, splits.training))
    tuned = Ensemble(design, None, None, copy.deepcopy(model.pretrained))
    checking = checking.sample(VALIDATION_FORECASTS)
    before = _error(model, panel, checking, splits.validation)
    _Tuner(tuned, panel, splits.training).train(stage, run)
    if not ranks.broadcast(_error(tuned, panel, checking, splits.validation) < before):
        return False
    model.design, model.pretrained = tuned.design, tuned.pretrained
    return True


def catch_up(model: Ensemble, panel: Panel, stage: Stage, run: Run) -> None:
    """Go on briefly with the copy that `fine_tune` made, now with the rows that were held out."""
    steps = max(int(CATCH_UP * stage.steps), 1)
    stage = replace(stage, name="Fine-tuning on the newest rows", steps=steps, rate=stage.rate / 2)
    _Tuner(model, panel, panel.lengths).train(stage, run)


def _asinh_scale(model: Ensemble, panel: Panel, stops: np.ndarray) -> float:
    """Logarithms, if the linear path chose them and all values are positive. It is chosen only once."""
    assert model.fitted is not None
    if model.design.fine_tuned:
        return model.design.asinh_scale
    least = float(np.nanmin(panel.actual[:, panel.before(stops)]))
    return least / 2 if least > 0 and all(model.fitted.blueprint.recipe.view.asinh_scales) else 0.0


def _error(model: Ensemble, panel: Panel, origins: Origins, stops: np.ndarray) -> float:
    """The pretrained network's absolute error, in standard deviations of each series."""
    median = model.pretrained_forecasts(panel, origins, share=0.8)[0].numpy()
    errors = np.nansum(np.abs(median - panel.outcomes(origins, stops)), 1)
    return float((errors / panel.spreads(panel.actual, stops)[origins.target, origins.series]).sum())


class _Tuner:
    """The model's pretrained network, and the rows before `stops` to learn from."""

    def __init__(self, model: Ensemble, panel: Panel, stops: np.ndarray) -> None:
        assert model.pretrained is not None
        self.network, self.periods = model.pretrained, model.design.periods
        self.panel, self.stops = panel, stops
        self.values = model.compressed(torch.from_numpy(panel.actual)).numpy()
        self.spreads = panel.spreads(self.values, stops)
        self.origins = learning_origins(panel, LEAST_HISTORY, stops, 1)
        self.context = min(context_length(self.periods), int(stops.max()))
        self.window = min(self.context, WINDOW)
        self.places = np.arange(WARM_UP if self.context > WINDOW else 0, self.window)  # (O,) in the window

    def train(self, stage: Stage, run: Run) -> None:
        if len(self.origins):
            before = [weight.detach().clone() for weight in self.network.parameters()]
            train(self.network.requires_grad_(True), self._loss, None, stage, run)
            for weight, earlier in zip(self.network.requires_grad_(False).parameters(), before, strict=True):
                weight.lerp_(earlier, 1 - KEPT)

    def _loss(self, generator: np.random.Generator) -> Tensor:
        """Nearly every step of a window is an origin, so one pass of the LSTM serves many forecasts."""
        rows = TOKENS // self.window
        drawn = self.origins[generator.integers(len(self.origins), size=rows)[ranks.shard(rows)]]
        ends = replace(drawn, row=np.minimum(drawn.row + self.window // 2, self.stops[drawn.series] - 1))
        steps = generator.integers(1, self.panel.horizon + 1, (len(self.places), STEPS_AHEAD))
        history = self.panel.windows(self.values, ends, self.context)
        history[np.isnan(history).all(1)] = 0  # a constant row counts for nothing, but NaN would spread
        features = Features(torch.from_numpy(history), self.periods)
        places = torch.from_numpy(self.places)
        states = self.network.states(features)[:, places]
        made = self.network.decode(features, states, places, torch.from_numpy(steps))

        # A history that is very short or has not yet moved says nothing of its scale.
        moved = (features.x != features.x[:, :1]).cumsum(1) > 0
        usable = (moved & (features.age >= LEAST_HISTORY - 1))[:, places, None]
        actual = (self._outcomes(ends, steps) - features.centre[..., None]) / features.unit[..., None]
        actual = torch.where(usable, actual, torch.nan).clamp(-1e6, 1e6).float()
        # Series that are hard to forecast hold most of the error, and so count for more.
        unit = features.unit / torch.from_numpy(self.spreads[ends.target, ends.series, None])
        width = (made.quantile(0.9) - made.quantile(0.1)).detach() * unit[..., None].float()
        return pinball_loss(made, actual, width.nan_to_num().clamp(0, 3))

    def _outcomes(self, ends: Origins, steps: np.ndarray) -> Tensor:
        """(B, O, K): the values `steps` (O, K) after each place of the windows; NaN from `stops` on."""
        rows = (ends.row - self.window)[:, None, None] + self.places[:, None] + steps
        series, target = ends.series[:, None, None], ends.target[:, None, None]
        values = self.values[target, self.panel.starts[series] + rows.clip(0)]
        return torch.from_numpy(np.where(rows < self.stops[series], values, np.nan))
