"""From a data set to a trained model: choose, train, calibrate, backtest, and then learn the newest rows."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np
import pandas as pd
import torch

from gatework.base.errors import InputError
from gatework.base.wording import listing
from gatework.data.series.reading import Dataset
from gatework.layers import explain
from gatework.tasks.cells import Cell
from gatework.tasks.forecast.data import tables
from gatework.tasks.forecast.data.panel import Framing, Origins, Panel
from gatework.tasks.forecast.data.seasons import find_periods
from gatework.tasks.forecast.data.splits import Splits, scoring_origins
from gatework.tasks.forecast.model import bands
from gatework.tasks.forecast.model.combined import Blueprint, Model
from gatework.tasks.forecast.model.learning import BATCH, Learner, plan
from gatework.tasks.forecast.model.linear import Recipe, Trial
from gatework.tasks.forecast.model.search import STAGE, Search, solve
from gatework.tasks.forecast.scoring import backtest
from gatework.tasks.forecast.scoring.scores import Backtest
from gatework.tasks.training import ranks
from gatework.tasks.training.loop import History, Run, seeded


@dataclass(frozen=True, eq=False)
class Fitted:
    model: Model
    backtest: Backtest
    history: History
    table: pd.DataFrame  # backtest forecasts, one horizon after another


def fit(
    data: Dataset,
    horizon: int,
    lookback: int | None,
    share: float,
    cell: Cell,
    device: torch.device,
    run: Run,
) -> Fitted:
    splits = Splits.of(data, horizon)
    framing = Framing(horizon, find_periods(data, splits.training))
    panel = Panel.of(data, framing)
    checking = _held_out(panel, splits.training, splits.validation, backtest.MOST_VALUES // 4)
    testing = _held_out(panel, splits.validation, splits.backtest, backtest.MOST_VALUES)
    searching = _within(run, 0.25)
    trial = _choose(Search(panel, framing, splits, lookback), searching)
    hurried = ranks.broadcast(searching.clock.used >= 1)

    known = panel.actual[:, panel.before(splits.training)]
    shape, stage = plan(int((~np.isnan(known)).sum()), trial.recipe.view, horizon, cell)
    with seeded(run.seed):
        model = Model(Blueprint(framing, trial.recipe, shape, _floored(known)))
    model.network.to(device)
    model.linear = solve(panel, trial, splits.training, hurried)
    run.progress.note(describe(model.blueprint, data))
    run.progress.note(f"The {cell.upper()} runs on {_path(model)}.")
    history = Learner(model, panel, splits.training).train(stage, splits, _within(run, 0.6))

    # The band and the backtest's model may use the validation rows, but no later ones.
    errors = model(panel, checking, share, splits.validation).errors
    model.widths = bands.calibrate(errors, checking.target, panel.targets)
    model.linear = solve(panel, trial, splits.validation, hurried)
    made = model(panel, testing, share)
    scores = backtest.score(model, data, panel, testing, made, share)
    scores = replace(scores, out_of_time=history.ran_out_of_time)
    tiles = panel.usable(panel.origins(splits.validation, panel.lengths - 1, horizon), panel.lengths)
    tiles = tiles if len(tiles) else testing[:1]
    table = tables.backtest_table(data, panel, tiles, model(panel, tiles, share))

    # The scores are fixed, so the final model takes in every row.
    targets = np.concatenate([checking.target, testing.target])
    model.widths = bands.calibrate(np.concatenate([errors, made.errors]), targets, panel.targets)
    model.blueprint = replace(model.blueprint, floored=_floored(panel.actual))
    model.linear = solve(panel, trial, panel.lengths, hurried)
    Learner(model, panel, panel.lengths).catch_up(stage, history, _within(run, 0.95))
    return Fitted(model.eval(), scores, history, table)


def describe(blueprint: Blueprint, data: Dataset) -> str:
    """What the model reads, in one line."""
    view, schema = blueprint.recipe.view, data.schema
    parts = {
        f"looks back {view.lookback} steps": True,
        f"sees seasons of {' and '.join(map(str, view.seasons))} steps": view.seasons,
        "uses the calendar": view.cycles,
        "works on logarithms": any(view.knees),
        f"uses the past of {listing(schema.past, 4)}": view.past_scales,
        f"uses the future of {listing(schema.future, 4)}": schema.future,
    }
    unused = " It does without the past covariates." * bool(schema.past and not view.past_scales)
    return f"The model {'; '.join(part for part, applies in parts.items() if applies)}.{unused}"


def _within(run: Run, share: float) -> Run:
    """The run, with this share of the time that is left."""
    return replace(run, clock=run.clock.share(share))


def _held_out(panel: Panel, begins: np.ndarray, stops: np.ndarray, values: int) -> Origins:
    origins = scoring_origins(panel, begins, stops, values)
    if not len(origins):
        raise InputError(
            "The newest rows, which are held out to check the model, are almost all gaps. "
            "Give a stretch of the data that has values up to its end."
        )
    return origins


def _choose(search: Search, run: Run) -> Trial:
    """The checkpoint keeps the choice, because a time limit could cut a second search at another place."""
    kept, _ = run.checkpoint.get(STAGE)
    if kept is not None:
        return search.trial(msgspec.convert(kept, Recipe))
    trial = ranks.broadcast(search.best(run))
    run.checkpoint.put(STAGE, msgspec.to_builtins(trial.recipe))
    return trial


def _floored(values: np.ndarray) -> tuple[bool, ...]:
    """For (targets, rows): which never go below zero, though they reach it more than once."""
    return tuple((((values == 0).sum(1) > 1) & ~(values < 0).any(1)).tolist())


def _path(model: Model) -> str:
    network = model.network
    size = (network.back + network.ahead, BATCH, network.recurrent.input_size)
    with torch.enable_grad():
        return explain(network.recurrent, torch.empty(size, device=network.targets.device))
