"""Models with every part in use, and exports that several tests share."""

import copy
import json
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import gatework
from gatework.data.schema import Column
from gatework.tasks.forecast.data.windows import View
from gatework.tasks.forecast.model.ensemble import Ensemble, Mix
from gatework.tasks.forecast.model.fitted import FittedModel
from gatework.tasks.forecast.model.linear import Recipe
from gatework.tasks.forecast.model.naive import Naive
from tests.support.tasks import GOLDEN
from tests.tasks.forecast.samples import fit, noise, table

WRITER = GOLDEN / "text.gw"
HORIZON = 5


class Exported:
    """A model's file, opened as its user would open it."""

    def __init__(self, model, **options):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.onnx"
            self.report, self.content = gatework.export(model, path, **options), path.read_bytes()
        self.model, self.session = model, onnxruntime.InferenceSession(self.content)
        self.about = json.loads(self.session.get_modelmeta().custom_metadata_map["gatework"])

    def __call__(self, **inputs):
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, inputs), strict=True))

    def blank_state(self, batch):
        return np.zeros((batch, self.session.get_inputs()[-1].shape[1]), np.float32)


def shaken(module, size=0.2):
    """With random weights, so that every one of them counts."""
    with torch.no_grad():
        for weight in module.parameters():
            weight.normal_(0, size)
    return module.eval()


def shop(rows, seed=0):
    """Daily sales `y`, the `rain`, the `visits`, and a `price` that goes on for the horizon."""
    total = rows + HORIZON
    price, wave = 3 + 0.2 * noise(total, seed), np.sin(2 * np.pi * np.arange(total) / 7)
    rain, visits = noise(total, seed + 1).clip(0), 1e6 + 50 * noise(total, seed + 2)
    frame = table(np.exp(5 + wave - 0.3 * price + 0.1 * noise(total, seed + 3)), rain=rain, visits=visits)
    frame.loc[rows:, ["y", "rain", "visits"]] = np.nan
    return frame.assign(price=price)


@cache
def _fitted():
    return fit(shop(90), HORIZON, target=["y", "rain"], future="price", lookback=14, max_time=0.5)


def forecaster(everything, cell="lstm"):
    """With logarithms, seasons, the calendar, both kinds of covariate and a floor, or with few of them."""
    torch.manual_seed(0)
    made = copy.deepcopy(_fitted())
    old = made.model_.fitted.blueprint
    if everything:
        view = View(23, (7,), (2.0, 0.0), (0, 1), (50.0,), (0.2,), ((-0.3,), (0.1,)), recent=9)
        recipe, framing = Recipe(view, anchor=2, separate=True, past_lags=3), old.framing
    else:
        recipe, framing = (
            Recipe(View(8, (), (0.0, 0.0), future_scales=(0.2,))),
            replace(old.framing, periods=()),
        )
    shape = replace(old.shape, cell=cell, patch=3)
    model = shaken(
        FittedModel(replace(old, framing=framing, recipe=recipe, shape=shape, floored=(False, everything)))
    )
    model.linear.weight.normal_(0, 0.005)
    model.linear.error.uniform_(0.5, 1)
    model.shrinkage, model.widths = torch.tensor(0.3), made.model_.fitted.widths
    past = (Column("visits", "past"),) * everything
    targets, future = made.schema_.columns[:2], made.schema_.columns[-1:]
    mix = (
        Mix((0, 0), (1.1, 0.9), (1.0, 1.2), (None, Naive(7, True, compound=True)))
        if everything
        else Mix.of([0, 0])
    )
    design = replace(made.model_.design, framing=framing, fitted=model.blueprint, mix=mix)
    adjuster = made.model_.adjuster if everything else None
    made.model_ = Ensemble(design, adjuster, model, made.model_.pretrained)
    made.schema_ = replace(made.schema_, columns=targets + past + future)
    return made
