"""Trains the fitted model: chooses its inputs, solves the linear path, trains the network, and calibrates."""

import copy
from dataclasses import replace

import msgspec
import numpy as np
import torch

from gatework.base.progress import Progress
from gatework.layers import explain
from gatework.tasks.cells import Cell
from gatework.tasks.forecast.data.level_shifts import LEAST_LIMIT, find_shifts, limit_above
from gatework.tasks.forecast.data.panel import Origins, Panel
from gatework.tasks.forecast.data.splits import Splits, learning_origins
from gatework.tasks.forecast.data.windows import Windows
from gatework.tasks.forecast.model import intervals
from gatework.tasks.forecast.model.fitted import Blueprint, FittedModel
from gatework.tasks.forecast.model.learning import BATCH, Learner, plan
from gatework.tasks.forecast.model.linear import Recipe, Trial
from gatework.tasks.forecast.model.search import STAGE, Search, solve
from gatework.tasks.training import ranks
from gatework.tasks.training.loop import Run, seeded

SHIFT_VALUES = 2_000_000  # in the windows that show how large level shifts get


class Training:
    """A model that has learned from the rows before the backtest. `finish` then gives it the others.

    Args:
        panel: The base of the data.
        splits: Its training, validation and backtest rows.
        checking: Origins among the validation rows.
        search: For the linear path's inputs.
        cell: The network's.
        device: Where it trains.
        run: The seed, clock and checkpoint.
        earlier: A model to go on from, whose inputs and sizes are kept. It is left as it is.
    """

    def __init__(
        self,
        panel: Panel,
        splits: Splits,
        checking: Origins,
        search: Search,
        cell: Cell,
        device: torch.device,
        run: Run,
        earlier: FittedModel | None,
    ) -> None:
        self.run, searching = run, _within(run, 0.25)
        self.trial = (
            search.trial(earlier.blueprint.recipe, earlier.linear) if earlier else _choose(search, searching)
        )
        self.hurried = ranks.broadcast(searching.clock.used >= 1)
        known = panel.actual[:, panel.before(splits.training)]
        shape, self.stage = plan(int((~np.isnan(known)).sum()), self.trial.recipe.view, panel.horizon, cell)
        with seeded(run.seed):
            model = copy.deepcopy(earlier) or FittedModel(
                Blueprint(panel.framing, self.trial.recipe, shape, _floored(known))
            )
        self.model = model
        model.blueprint = replace(model.blueprint, shift_limits=_shift_limits(model, panel, splits.training))
        model.network.to(device)
        model.linear = solve(panel, self.trial, splits.training, self.hurried)
        run.progress.note(f"The {cell.upper()} runs on {_path(model)}.")
        self.history = Learner(model, panel, splits.training).train(self.stage, splits, _within(run, 0.6))
        # The interval and the backtest's model may use the validation rows, but no later ones.
        errors = model.scaled_errors(panel, checking, splits.validation)
        model.widths = intervals.calibrate(errors, checking.target, panel.targets)

    def learn_rows(self, panel: Panel, stops: np.ndarray) -> None:
        """Solve the linear path again, on the rows before `stops`."""
        self.model.linear = solve(panel, self.trial, stops, self.hurried)

    def finish(self, panel: Panel, share: float) -> None:
        """Take in every row, in this share of the time that is left."""
        self.model.blueprint = replace(self.model.blueprint, floored=_floored(panel.actual))
        self.learn_rows(panel, panel.lengths)
        Learner(self.model, panel, panel.lengths).catch_up(
            self.stage, self.history, side_run(self.run, share)
        )


class _StagesOnly(Progress):
    def __init__(self, shown: Progress) -> None:
        self.shown = shown

    def warn(self, text: str) -> None:
        """A stage that only adds to a trained network may be cut short without harm."""

    def advance(self, stage: str, done: float, detail: str = "") -> None:
        self.shown.advance(stage, done, detail)


def side_run(run: Run, share: float) -> Run:
    """For a stage after the main one: it has this share of the time that is left, and gives no warning."""
    return replace(_within(run, share), progress=_StagesOnly(run.progress))


def _within(run: Run, share: float) -> Run:
    """The run, with this share of the time that is left."""
    return replace(run, clock=run.clock.share(share))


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


def _shift_limits(model: FittedModel, panel: Panel, stops: np.ndarray) -> tuple[float, ...]:
    """Above the shifts in the rows before `stops`, and in any rows that the model has learned from before."""
    windows = Windows(panel, model.blueprint.recipe.view)
    origins = learning_origins(panel, model.lookback, stops, 1).sample(SHIFT_VALUES // model.lookback)
    found = [
        find_shifts(windows.gather(part).history.double(), windows.view.change_lag).statistics
        for part in origins.batches(windows.batch_size)
    ]
    statistics, target = torch.cat(found), torch.from_numpy(origins.target)
    earlier = model.blueprint.shift_limits or (LEAST_LIMIT,) * panel.targets
    return tuple(limit_above(statistics[target == i], limit) for i, limit in enumerate(earlier))


def _path(model: FittedModel) -> str:
    network = model.network
    size = (network.back + network.ahead, BATCH, network.recurrent.input_size)
    with torch.enable_grad():
        return explain(network.recurrent, torch.empty(size, device=network.targets.device))
