"""The model that is fitted to the user's data: the linear path, the network's correction, and their interval.

Shapes: B forecasts, H steps ahead.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from gatework.data.schema import Schema
from gatework.tasks.forecast.data.panel import LONGEST_LOOKBACK, Framing, Origins, Panel
from gatework.tasks.forecast.data.windows import Batch, Windows
from gatework.tasks.forecast.model import intervals
from gatework.tasks.forecast.model.linear import LinearPath, Recipe
from gatework.tasks.forecast.model.network import Network, Shape

STEEPEST_GROWTH = 0.75  # the highest power of the step by which errors are taken to grow past the horizon


@dataclass(frozen=True)
class Blueprint:
    """Every setting of a `FittedModel`, other than the weights."""

    framing: Framing
    recipe: Recipe
    shape: Shape
    floored: tuple[bool, ...]  # for each target, whether it stops at zero, as rain and sales do
    # For each target, the F statistic above which a level shift is taken out of a window; empty for never.
    shift_limits: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        """A model file is not trusted. Sizes that its tensors do not pin down are checked here."""
        view = self.recipe.view
        sound = [
            2 <= view.lookback <= LONGEST_LOOKBACK,
            1 <= self.shape.patch <= view.lookback,
            1 <= view.recent <= LONGEST_LOOKBACK,
            0 <= self.recipe.anchor < view.naive_count,
            0 <= self.recipe.past_lags <= view.lookback,
            0 <= self.recipe.harmonics <= 16,
            0 < view.covariate_limit <= 1e6,
            all(2 <= season <= view.lookback for season in view.seasons),
            all(scale > 0 for scale in view.past_scales + view.future_scales),
            len(self.floored) == len(view.asinh_scales),
            len(self.shift_limits) in (0, len(self.floored)) and all(each > 0 for each in self.shift_limits),
            np.shape(view.effects) in ((0,), (len(view.asinh_scales), len(view.future_scales))),
        ]
        if not all(sound):
            raise ValueError("its sizes are out of range")

    def check_against(self, schema: Schema) -> None:
        view = self.recipe.view
        sound = [
            len(view.asinh_scales) == len(schema.targets),
            len(view.past_scales) in (0, len(schema.past)),
            len(view.future_scales) == len(schema.future),
            all(0 <= cycle < schema.frequency.calendar_size // 2 for cycle in view.cycles),
        ]
        if not all(sound):
            raise ValueError("its sizes do not match its columns")


class FittedModel(nn.Module):
    shrinkage: Tensor  # the factor on the network's correction, from 0 to 1
    widths: Tensor  # see `intervals.calibrate`

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint, horizon = blueprint, blueprint.framing.horizon
        self.linear = LinearPath(blueprint.recipe, horizon)
        self.network = Network(blueprint.shape, blueprint.recipe.view, horizon)
        self.register_buffer("shrinkage", torch.zeros(()))
        self.register_buffer("widths", torch.zeros(len(blueprint.floored), len(intervals.LEVELS)))

    @property
    def lookback(self) -> int:
        return self.blueprint.recipe.view.lookback

    def windows(self, panel: Panel) -> Windows:
        """The panel as a forecast sees it."""
        blueprint = self.blueprint
        return Windows(panel, blueprint.recipe.view, blueprint.framing.horizon, blueprint.shift_limits)

    def forward(self, batch: Batch, linear: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The median and the expected absolute error, (B, H) in the windows' units; and the floor, (B, 1)."""
        floored = torch.tensor(self.blueprint.floored)[batch.target, None] & (batch.lowest >= 0)
        floor = torch.where(floored, 0.0, -torch.inf).double()
        outputs = self.network(self.network.inputs(batch, linear))
        correction, log_scale = (each.cpu() * self.shrinkage for each in outputs)
        median = (linear + correction * batch.mean_change).maximum(batch.scaling.scaled(floor))
        return median, self.linear.error[batch.target] * batch.mean_change * log_scale.exp(), floor

    def paths(self, batch: Batch, median: Tensor, reach: Tensor, linear: Tensor, floor: Tensor) -> Tensor:
        """(4, B, H) in the data's units: the median, the interval's ends, and the linear path alone."""
        return batch.scaling.unscaled(torch.stack([median, median - reach, median + reach, linear])).maximum(
            floor
        )

    @torch.no_grad()
    def forecast(self, panel: Panel, origins: Origins, share: float) -> np.ndarray:
        """As `paths`, with an interval for this `share` of outcomes.

        The panel's horizon may be a multiple of the model's, if the origins are the series' ends. The model
        then reads its own forecasts, and the interval widens on as it did within the first horizon.
        """
        horizon, width = self.blueprint.framing.horizon, intervals.half_width(self.widths, share)
        if panel.horizon > horizon:
            panel = replace(panel, filled=panel.filled.copy())
        blocks: list[np.ndarray] = []
        last_scales: list[Tensor] = []  # for each batch, the expected error at the horizon's end
        for begin in range(0, panel.horizon, horizon):
            windows, parts = self.windows(panel), []
            moved = replace(origins, row=origins.row + begin)
            for number, chosen in enumerate(moved.batches(windows.batch_size)):
                batch = windows.gather(chosen)
                linear = self.linear(batch)
                median, scale, floor = self(batch, linear)
                if begin:
                    scale = (
                        last_scales[number] * self._growth(begin)[batch.target] / batch.scaling.scale
                    ).float()
                else:
                    usual = self.linear.error[batch.target]
                    last_scales.append(
                        (scale / usual).mean(1, keepdim=True) * usual[:, -1:] * batch.scaling.scale
                    )
                parts.append(self.paths(batch, median, scale * width[batch.target, None], linear, floor))
            blocks.append(torch.cat(parts, 1).numpy())
            if begin + horizon < panel.horizon:
                panel.filled[origins.target[:, None], panel.rows_ahead(moved)[:, :horizon]] = blocks[-1][0]
        return np.concatenate(blocks, 2)

    @torch.no_grad()
    def scaled_errors(self, panel: Panel, origins: Origins, stops: np.ndarray) -> np.ndarray:
        """(B, H): each error over its expected size. NaN where unknown, and from `stops` on."""
        windows, parts = self.windows(panel), []
        for chosen in origins.batches(windows.batch_size):
            batch = windows.gather(chosen)
            median, scale, _ = self(batch, self.linear(batch))
            errors = batch.scaling.scaled(panel.outcomes(chosen, stops)) - median
            errors[(batch.history == batch.history[:, :1]).all(1)] = torch.nan  # flat, so it has no scale
            parts.append((errors / scale).numpy())
        return np.concatenate(parts)

    def _growth(self, begin: int) -> Tensor:
        """(targets, H): the errors of the steps after `begin`, over that of the horizon's last step."""
        error, horizon = self.linear.error, self.linear.error.shape[1]
        power = torch.full_like(error[:, :1], 0.5)  # a random walk's, where one or two steps show no growth
        if horizon > 2:
            earlier = horizon // 3
            power = (error[:, -1:] / error[:, earlier - 1 : earlier]).log() / np.log(horizon / earlier)
        return (torch.arange(begin + 1, begin + horizon + 1) / horizon) ** power.clamp(0, STEEPEST_GROWTH)
