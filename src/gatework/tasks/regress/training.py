"""Training on recordings: one network for each of a few folds, by truncated backpropagation through time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import torch
from torch import Tensor

from gatework.tasks.cells import Cell
from gatework.tasks.classify.fitting import Effort, OutOfFold, train_members
from gatework.tasks.classify.sequences import Sequences
from gatework.tasks.model_file import inherit
from gatework.tasks.regress.inputs import Drift, noise_filter, starting_levels, with_averages
from gatework.tasks.regress.network import Shape, StepEnsemble, StepNetwork, outputs_of
from gatework.tasks.regress.objective import squared_error
from gatework.tasks.training import ranks
from gatework.tasks.training.loop import History, Run, Stage, seeded, train
from gatework.tasks.training.sampler import Sampler

FOLDS = 10
_TRIAL_FOLDS = 3
_STREAMS = 8  # rows of a batch
_WINDOW = 256  # steps that a gradient goes back
_WINDOWS = 8  # that a stream reads on for, before it starts afresh somewhere else
_WARM_UP = 1000  # steps that are read before a held-out stretch
_MOST_HELD_STEPS = 2**16  # that a network is scored on
_ANONYMOUS = 0.2  # the share of streams that are not told their series, so that a new one can be predicted


@dataclass(frozen=True, eq=False)
class Steps:
    """The training data.

    Attributes:
        recordings: Scaled, without gaps.
        targets: (all steps, targets), scaled, with NaN where they are missing.
        series_channels: Those that say which series a step belongs to.
    """

    recordings: Sequences
    targets: np.ndarray
    series_channels: Sequence[int] = ()

    @property
    def series(self) -> np.ndarray:
        """(all steps,), the number of each step's recording."""
        return np.repeat(np.arange(len(self.recordings)), self.recordings.lengths)

    @property
    def known(self) -> np.ndarray:
        """(all steps,), whether a step has a target."""
        return ~np.isnan(self.targets).all(1)

    @property
    def holds_out_series(self) -> bool:
        """Among many or short series, the model is for new ones. Among few long ones, for other times."""
        scored = len(np.unique(self.series[self.known]))
        return not self.series_channels and scored >= (4 if self._are_short else FOLDS)

    @property
    def has_short_series(self) -> bool:
        """Whether each is a whole short history, such as an engine's, which is best read from its start."""
        return self._are_short and self.holds_out_series

    @property
    def _are_short(self) -> bool:
        return bool(np.median(self.recordings.lengths) < _WARM_UP)


def fit_steps(
    data: Steps, cell: Cell, effort: Effort, run: Run, device: torch.device, earlier: StepEnsemble | None
) -> tuple[StepEnsemble, OutOfFold, History]:
    """A warm start begins from an `earlier` ensemble."""
    size = len(data.targets)
    window = int(np.clip(min(size // 4, 2 * data.recordings.lengths.max()), 16, _WINDOW))
    streams = int(np.clip(size // window, 4, _STREAMS * _WINDOW // window))
    batches = size / (streams * window)
    usual = int(np.clip(30 * batches, 500 if size >= 2000 else 300, 10_000))
    steps = math.ceil(max(batches, 1) * effort.epochs) if effort.epochs else usual
    members = effort.members or int(np.clip(8000 // usual, 1, FOLDS))
    shape = Shape(cell, data.recordings.values.shape[1], data.targets.shape[1], 64, members)
    if earlier:
        shape = earlier.shape
    elif data.has_short_series:
        shape = _better_shape(data, shape, (streams, window), steps // 2 + 1, run, device)
    ensemble = _new_ensemble(data, shape, run.seed).to(device)
    if earlier:
        inherit(ensemble, earlier.state_dict())
    fold = assign_folds(data, max(FOLDS, shape.members), run.seed)
    folds = max(fold.max() + 1, 1)  # fewer than the members, among a few series
    held = [_HeldOut(data, fold == number % folds) for number in range(shape.members)]

    def train_member(number: int, name: str, own: Run) -> History:
        return _train(ensemble[number], data, held[number], (streams, window), _stage(name, steps), own)

    history = train_members(ensemble.members, train_member, run)
    ensemble.shape = msgspec.structs.replace(shape, members=len(ensemble.members))
    scored = held[: min(folds, len(ensemble.members))]
    outputs = np.concatenate([each.outputs(ensemble[number]) for number, each in enumerate(scored)])
    return ensemble.eval(), OutOfFold(np.concatenate([each.rows for each in scored]), outputs), history


def _stage(name: str, steps: int) -> Stage:
    average, check = steps // 10 + 1, steps // 6 + 1
    return Stage(name, steps, 1e-2, 0.1, average_over=average, check_every=check, patience=3, tolerance=0.1)


def _new_ensemble(data: Steps, shape: Shape, seed: int) -> StepEnsemble:
    with seeded(seed):
        ensemble = StepEnsemble(shape)
    if drifts := [module for module in ensemble.modules() if isinstance(module, Drift)]:
        matrix = noise_filter(data.recordings)
        for drift in drifts:
            drift.filter.copy_(matrix)
    return ensemble


def _better_shape(
    data: Steps, shape: Shape, batch: tuple[int, int], steps: int, run: Run, device: torch.device
) -> Shape:
    """With or without drift, by a short trial of each. What its filter takes for noise may be the cause."""
    held, losses = _HeldOut(data, assign_folds(data, _TRIAL_FOLDS, run.seed) == 0), []
    for drift in (False, True):
        trial = msgspec.structs.replace(shape, members=1, drift=drift)
        network, stage = (
            _new_ensemble(data, trial, run.seed).to(device)[0],
            _stage(f"Trial {drift + 1} of 2", steps),
        )
        _train(network, data, held, batch, stage, replace(run, clock=run.clock.share(0.15)))
        losses.append(ranks.broadcast(held.loss(network)))
    return msgspec.structs.replace(shape, drift=losses[1] < losses[0])


def assign_folds(data: Steps, folds: int, seed: int) -> np.ndarray:
    """The fold (all steps,) of each step: whole series, or else the same stretch of every series.

    The latest stretch is the first fold, so that a lone network is judged on what follows its training.
    """
    series, known = data.series, data.known
    if data.holds_out_series:
        scored, fold = np.unique(series[known]), np.full(len(data.recordings), -1)
        fold[np.random.default_rng(seed).permutation(scored)] = np.arange(len(scored)) % folds
        return fold[series]
    totals = np.bincount(series, known).astype(np.int64)
    after = totals.cumsum()[series] - known.cumsum()  # targets still to come in the series
    return np.where(known & (totals[series] > 1), after * folds // totals[series].clip(1), -1)


class _HeldOut:
    """The steps that one network does not learn from, and the stretches on which it is scored."""

    def __init__(self, data: Steps, held: np.ndarray) -> None:
        self.mask, self.targets = held, data.targets
        rows, series = np.flatnonzero(held & data.known), data.series
        groups = [each for each in np.split(rows, np.flatnonzero(np.diff(series[rows])) + 1) if len(each)]
        stretches, longest, size = [], max(_MOST_HELD_STEPS // max(len(groups), 1), 4 * _WARM_UP), 0
        for group in groups:
            start = max(group[0] - _WARM_UP, data.recordings.starts[series[group[0]]])
            stretches.append(np.arange(start, min(group[-1] + 1, start + longest)))
            if (size := size + len(stretches[-1])) >= _MOST_HELD_STEPS:
                break
        read = np.concatenate([*stretches, rows[:0]])
        self.stretches = Sequences.of(data.recordings.values[read], [*map(len, stretches)])
        self.scored = np.isin(read, rows)
        self.rows = read[self.scored]

    def outputs(self, network: StepNetwork) -> np.ndarray:
        """(rows, targets)"""
        return outputs_of(network, self.stretches)[self.scored] if len(self.rows) else self.targets[:0]

    def loss(self, network: StepNetwork) -> float:
        return squared_error(*map(torch.from_numpy, (self.outputs(network), self.targets[self.rows]))).item()


def _train(
    network: StepNetwork, data: Steps, held: _HeldOut, batch: tuple[int, int], stage: Stage, run: Run
) -> History:
    """Streams start at a random step, or a short series' first, and read on through series after series."""
    (streams, window), device, series = batch, next(network.parameters()).device, data.series
    targets = np.where(held.mask[:, None], np.float32("nan"), data.targets)
    taught = np.bincount(series, ~np.isnan(targets).all(1)) > 0
    pool = np.flatnonzero(taught[series])
    is_first = np.zeros(len(series), bool)
    is_first[data.recordings.starts] = True
    origins = np.arange(len(pool))
    if data.has_short_series:  # entered in the middle, one would teach wrong averages and starting levels
        read_before = pool - data.recordings.starts[series[pool]]
        origins -= read_before % max(_WINDOWS * window // 2, _WARM_UP)  # a long one has several entries
    named, unnamed = list(data.series_channels), data.recordings.values[:, list(data.series_channels)].min(0)

    def plan(_: int, generator: np.random.Generator) -> list[tuple[Tensor, ...]]:
        own, steps = ranks.shard(streams), np.arange(_WINDOWS * window)
        rows = pool[(generator.choice(origins, (streams, 1))[own] + steps) % len(pool)]
        x, anonymous = data.recordings.values[rows], generator.random((streams, 1, 1))[own] < _ANONYMOUS
        x[..., named] = np.where(anonymous, unnamed, x[..., named])
        read = steps + 1 - np.maximum.accumulate(is_first[rows] * steps, 1)
        stream = torch.from_numpy(x), torch.from_numpy(read)
        inputs = with_averages(*stream)
        if network.shape.drift:
            inputs = torch.cat([inputs, starting_levels(*stream)], 2)
        parts = inputs, torch.from_numpy(is_first[rows]), torch.from_numpy(targets[rows])
        return list(zip(*(each.split(window, 1) for each in parts), strict=True))

    sampler = Sampler(plan)

    def loss(generator: np.random.Generator) -> Tensor:
        inputs, reset, truth = (each.to(device) for each in sampler.next(generator))
        outputs, state = network(inputs, sampler.carried, reset)
        sampler.carry(state)
        return squared_error(outputs, truth)

    validate = (lambda: held.loss(network)) if len(held.rows) >= 10 else None
    return train(network, loss, validate, stage, run, sampler)
