"""Other packages' recurrent models, trained from one seed with and without `gatework.accelerate`.

Needs: pip install neuralforecast darts sb3-contrib

Each model has its package's default size. A time is the whole `fit` or `learn` call, and
includes compiling the kernels. Differences are the largest, as a share of the largest output.
"""

import argparse
import logging
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import nn

import gatework
from benchmarks.rows import print_table

HORIZON, WINDOW, SERIES, HOURS = 24, 72, 8, 1000
QUIET = {
    "accelerator": "cpu",
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "enable_progress_bar": False,
    "logger": False,
}


class Subject(NamedTuple):
    train: Callable[[], object]
    network: Callable[[], nn.Module]  # asked for after training, since packages copy or build it late
    outputs: Callable[[], np.ndarray]


def hourly_series():
    """(SERIES, HOURS): a daily and a weekly wave, with noise."""
    random, hours = np.random.default_rng(0), np.arange(HOURS)
    waves = sum(np.sin(2 * np.pi * (hours / period + random.random((SERIES, 1)))) for period in (24, 168))
    return (waves + random.normal(0, 0.2, waves.shape)).astype(np.float32)


def neuralforecast(kind, updates, convert, **options):
    from neuralforecast import NeuralForecast, models

    index = pd.MultiIndex.from_product([range(SERIES), range(HOURS)], names=["unique_id", "ds"])
    frame = pd.DataFrame({"y": hourly_series().ravel()}, index).reset_index()
    model = getattr(models, kind)(HORIZON, WINDOW, max_steps=updates, **options, **QUIET)
    forecaster = NeuralForecast([convert(model)], freq=1)
    return Subject(
        lambda: forecaster.fit(frame),
        lambda: forecaster.models[0],
        lambda: forecaster.predict()[kind].to_numpy(),
    )


def darts(kind, updates, convert):
    from darts import TimeSeries
    from darts.models import BlockRNNModel
    from pytorch_lightning.callbacks import LambdaCallback

    series = [TimeSeries.from_values(values) for values in hourly_series()]
    hook = LambdaCallback(on_fit_start=lambda trainer, module: convert(module))
    trainer = {"callbacks": [hook], "max_steps": updates, **QUIET}
    model = BlockRNNModel(WINDOW, HORIZON, model=kind, random_state=0, pl_trainer_kwargs=trainer)
    return Subject(
        lambda: model.fit(series),
        lambda: model.model,
        lambda: np.stack([each.values() for each in model.predict(HORIZON, series)]),
    )


def recurrent_ppo(updates, convert):
    from sb3_contrib import RecurrentPPO

    model = RecurrentPPO("MlpLstmPolicy", "Pendulum-v1", seed=0, device="cpu")
    convert(model.policy)

    def actions():
        state, taken = None, []
        for observation in np.random.default_rng(0).uniform(-1, 1, (50, 3)):
            action, state = model.predict(observation, state, deterministic=True)
            taken.append(action)
        return np.stack(taken)

    rollouts = -(-updates // model.n_epochs)  # a rollout is one batch, seen once in each epoch
    return Subject(lambda: model.learn(rollouts * model.n_steps), lambda: model.policy, actions)


# name: (title, the module that it needs, updates, what builds it)
ROWS = {
    "lstm": ("neuralforecast `LSTM`", "neuralforecast", 200, partial(neuralforecast, "LSTM")),
    "gru": ("neuralforecast `GRU`", "neuralforecast", 100, partial(neuralforecast, "GRU")),
    "projected": (
        "neuralforecast `LSTM(recurrent=True)`",
        "neuralforecast",
        100,
        partial(neuralforecast, "LSTM", recurrent=True),
    ),
    "darts-lstm": ("Darts `BlockRNNModel`, LSTM", "darts", 1000, partial(darts, "LSTM")),
    "darts-gru": ("Darts `BlockRNNModel`, GRU", "darts", 1000, partial(darts, "GRU")),
    "ppo": ("sb3-contrib `RecurrentPPO`", "sb3_contrib", 100, recurrent_ppo),
}


def unchanged(model):
    return model


@torch.no_grad()
def nudged(model):
    """Moves every weight to the next float."""
    for weight in model.parameters():
        weight.copy_(weight.nextafter(weight + 1))
    return model


def training_seconds(subject):
    start = time.perf_counter()
    subject.train()
    return time.perf_counter() - start


def recurrent_layers(subject):
    return [module for module in subject.network().modules() if isinstance(module, nn.RNNBase)]


def difference(found, expected):
    return f"{np.abs(found - expected).max() / np.abs(expected).max():.0e}"


def control(title, updates, build):
    """How far rounding alone carries two of torch's own runs apart."""
    outputs = []
    for convert in (nudged, unchanged):
        subject = build(updates, convert)
        subject.train()
        outputs.append(subject.outputs())
    return {"Model": title, "Difference, torch from itself": difference(*outputs)}


def compare(title, updates, build):
    build(1, unchanged).train()  # the package's own first-call costs fall on neither side
    theirs = build(updates, unchanged)
    before, expected = training_seconds(theirs), theirs.outputs()
    ours = build(updates, gatework.accelerate)
    after = training_seconds(ours)
    layers = recurrent_layers(ours)
    if not all(isinstance(layer, gatework.LSTM | gatework.GRU) for layer in layers):
        sys.exit(f"{title} did not keep its accelerated layers")
    gatework.accelerate(theirs.network())
    return {
        "Model": title,
        "Layers, H": f"{sum(layer.num_layers for layer in layers)}, {layers[0].hidden_size}",
        "Updates": f"{updates:,}",
        "torch": f"{before:.1f} s",
        "Accelerated": f"{after:.1f} s",
        "Gain": f"{before / after:.1f}x",
        "Difference, same weights": difference(theirs.outputs(), expected),
        "Difference, trained apart": difference(ours.outputs(), expected),
    }


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.adoption", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}; by default all")
    parser.add_argument("--control", action="store_true", help=control.__doc__)
    options = parser.parse_args()
    names = options.rows or list(ROWS)
    if unknown := set(names) - set(ROWS):
        parser.error(f"no row is called {', '.join(unknown)}")
    if missing := {ROWS[name][1] for name in names if not find_spec(ROWS[name][1])}:
        parser.error(f"these rows need: pip install {' '.join(sorted(missing)).replace('_', '-')}")
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    measure = control if options.control else compare
    print_table(measure(title, updates, build) for title, _, updates, build in map(ROWS.get, names))


if __name__ == "__main__":
    main()
