"""A trained forecaster: the linear path, the network and the bands, on arrays."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gatework.data.schema import Schema
from gatework.tasks.forecast.data.panel import Framing, Origins, Panel
from gatework.tasks.forecast.data.seasons import LONGEST_LOOKBACK
from gatework.tasks.forecast.data.windows import Batch, Windows
from gatework.tasks.forecast.model import bands
from gatework.tasks.forecast.model.linear import LinearPath, Recipe
from gatework.tasks.forecast.model.network import Network, Shape

LONGEST_HORIZON = 2_000


@dataclass(frozen=True)
class Blueprint:
    """Every setting that a forecast depends on, other than the weights."""

    framing: Framing
    recipe: Recipe
    shape: Shape
    floored: tuple[bool, ...]  # for each target, whether it stops at zero, as rain and sales do

    def __post_init__(self) -> None:
        """A model file is not trusted. Sizes that its tensors do not pin down are checked here."""
        view, framing = self.recipe.view, self.framing
        sound = [
            1 <= framing.horizon <= LONGEST_HORIZON,
            2 <= view.lookback <= LONGEST_LOOKBACK,
            1 <= self.shape.patch <= view.lookback,
            1 <= view.recent <= LONGEST_LOOKBACK,
            0 <= self.recipe.anchor < view.drafts,
            0 <= self.recipe.past_lags <= view.lookback,
            0 <= self.recipe.harmonics <= 16,
            0 < view.covariate_limit <= 1e6,
            1 <= framing.short_gap <= LONGEST_LOOKBACK,
            all(2 <= period <= LONGEST_LOOKBACK for period in framing.periods),
            all(2 <= season <= view.lookback for season in view.seasons),
            all(scale > 0 for scale in view.past_scales + view.future_scales),
            len(self.floored) == len(view.knees),
            np.shape(view.effects) in ((0,), (len(view.knees), len(view.future_scales))),
        ]
        if not all(sound):
            raise ValueError("its sizes are out of range")

    def check_against(self, schema: Schema) -> None:
        view = self.recipe.view
        sound = [
            len(view.knees) == len(schema.targets),
            len(view.past_scales) in (0, len(schema.past)),
            len(view.future_scales) == len(schema.future),
            all(0 <= cycle < schema.frequency.calendar_size // 2 for cycle in view.cycles),
        ]
        if not all(sound):
            raise ValueError("its sizes do not match its columns")


class Forecasts(NamedTuple):
    """Each is (origins, horizon), in the data's units."""

    forecast: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    linear: np.ndarray  # what the linear path alone gives
    errors: np.ndarray  # in spreads, for calibration; NaN where the outcome is not known


class Model(nn.Module):
    trust: Tensor  # the share of the network's correction that is applied, from 0 to 1
    widths: Tensor  # see `bands.calibrate`

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint, horizon = blueprint, blueprint.framing.horizon
        self.linear = LinearPath(blueprint.recipe, horizon)
        self.network = Network(blueprint.shape, blueprint.recipe.view, horizon)
        self.register_buffer("trust", torch.zeros(()))
        self.register_buffer("widths", torch.zeros(len(blueprint.floored), len(bands.LEVELS)))

    def band(self, batch: Batch, linear: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Its middle and its spread, (B, H) in the windows' units, and its floor, (B, 1) in the data's."""
        floored = torch.tensor(self.blueprint.floored)[batch.target, None] & (batch.lowest >= 0)
        floor = torch.where(floored, 0.0, -torch.inf).double()
        correction, doubt = (t.cpu() * self.trust for t in self.network(self.network.inputs(batch, linear)))
        middle = (linear + correction * batch.roughness).maximum(batch.scaling.scaled(floor))
        return middle, self.linear.error[batch.target] * batch.roughness * doubt.exp(), floor

    @torch.no_grad()
    def forward(
        self, panel: Panel, origins: Origins, share: float, stops: np.ndarray | None = None
    ) -> Forecasts:
        """Forecasts with a band for this `share` of outcomes. Errors count only on rows before `stops`."""
        windows, width = Windows(panel, self.blueprint.recipe.view), bands.half_width(self.widths, share)
        parts = []
        for chosen in origins.batches(windows.batch_size):
            batch = windows.gather(chosen)
            linear = self.linear(batch)
            middle, spread, floor = self.band(batch, linear)
            reach = spread * width[batch.target, None]
            paths = (middle, middle - reach, middle + reach, linear)
            outcomes = batch.scaling.scaled(panel.outcomes(chosen, panel.lengths if stops is None else stops))
            restored = [np.maximum(batch.scaling.restored(path), floor.numpy()) for path in paths]
            errors = outcomes - middle
            errors[(batch.history == batch.history[:, :1]).all(1)] = torch.nan  # flat, so it has no spread
            parts.append([*restored, (errors / spread).numpy()])
        return Forecasts._make(np.concatenate(columns) for columns in zip(*parts, strict=True))
