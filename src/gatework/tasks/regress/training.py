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
from gatework.tasks.regress.network import Shape, StepEnsemble, StepNetwork, outputs_of, with_averages
from gatework.tasks.regress.objective import squared_error
from gatework.tasks.training import ranks
from gatework.tasks.training.loop import History, Run, Stage, seeded, train
from gatework.tasks.training.sampler import Sampler

FOLDS = 10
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
        scored, are_short = (
            len(np.unique(self.series[self.known])),
            np.median(self.recordings.lengths) < _WARM_UP,
        )
        return not self.series_channels and scored >= (4 if are_short else FOLDS)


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
    shape = earlier.shape if earlier else shape
    with seeded(run.seed):
        ensemble = StepEnsemble(shape).to(device)
    if earlier:
        inherit(ensemble, earlier.state_dict())
    fold = assign_folds(data, max(FOLDS, shape.members), run.seed)
    stage = Stage(
        "",
        steps,
        1e-2,
        0.1,
        average_over=steps // 10 + 1,
        check_every=steps // 6 + 1,
        patience=3,
        tolerance=0.1,
    )
    folds = max(fold.max() + 1, 1)  # fewer than the members, among a few series
    held = [_HeldOut(data, fold == number % folds) for number in range(shape.members)]

    def train_member(number: int, name: str, own: Run) -> History:
        network = ensemble.members[number]
        assert isinstance(network, StepNetwork)
        return _train(network, data, held[number], (streams, window), replace(stage, name=name), own)

    history = train_members(ensemble.members, train_member, run)
    ensemble.shape = msgspec.structs.replace(shape, members=len(ensemble.members))
    pairs = list(zip(ensemble.members, held[:folds], strict=False))
    outputs = np.concatenate([each.outputs(member) for member, each in pairs])
    return ensemble.eval(), OutOfFold(np.concatenate([each.rows for _, each in pairs]), outputs), history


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

    def outputs(self, network: torch.nn.Module) -> np.ndarray:
        """(rows, targets)"""
        return outputs_of(network, self.stretches)[self.scored] if len(self.rows) else self.targets[:0]

    def loss(self, network: torch.nn.Module) -> float:
        return squared_error(*map(torch.from_numpy, (self.outputs(network), self.targets[self.rows]))).item()


def _train(
    network: StepNetwork, data: Steps, held: _HeldOut, batch: tuple[int, int], stage: Stage, run: Run
) -> History:
    """Streams start at random steps, and read on through one series after another."""
    (streams, window), device, series = batch, next(network.parameters()).device, data.series
    targets = np.where(held.mask[:, None], np.float32("nan"), data.targets)
    taught = np.bincount(series, ~np.isnan(targets).all(1)) > 0
    pool = np.flatnonzero(taught[series])
    is_first = np.zeros(len(series), bool)
    is_first[data.recordings.starts] = True
    named, unnamed = list(data.series_channels), data.recordings.values[:, list(data.series_channels)].min(0)

    def plan(_: int, generator: np.random.Generator) -> list[tuple[Tensor, ...]]:
        own, steps = ranks.shard(streams), np.arange(_WINDOWS * window)
        rows = pool[(generator.integers(len(pool), size=(streams, 1))[own] + steps) % len(pool)]
        x, anonymous = data.recordings.values[rows], generator.random((streams, 1, 1))[own] < _ANONYMOUS
        x[..., named] = np.where(anonymous, unnamed, x[..., named])
        read = steps + 1 - np.maximum.accumulate(is_first[rows] * steps, 1)
        inputs = with_averages(torch.from_numpy(x), torch.from_numpy(read))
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
