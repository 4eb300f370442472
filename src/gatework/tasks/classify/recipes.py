"""How large a network to train on a set of examples, for how long, and on which batches."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gatework.tasks.cells import Cell
from gatework.tasks.classify.networks import Block, Shape
from gatework.tasks.classify.objectives import Objective
from gatework.tasks.classify.sequences import Sequences
from gatework.tasks.classify.vocabulary import UNKNOWN
from gatework.tasks.training.loop import Stage
from gatework.tasks.training.sampler import Sampler

USUAL_MEMBERS = 5
_RECURRENT_STEPS = 40  # a typical signal is shortened to at most so many
_SIGNAL_BATCH = 32

Batch = tuple[Tensor, Tensor, Tensor]  # inputs, lengths, and targets (B, outputs)
Draw = Callable[[np.random.Generator], Batch]


@dataclass(frozen=True)
class Recipe:
    shape: Shape
    stage: Stage
    members: int  # networks, each with another fold held out; small sets get more
    folds: int
    batch: int
    smoothing: float = 0.0
    perturbation: float = 0.0  # the size of adversarial noise


def text_recipe(texts: Sequences, cell: Cell, classes: int, tokens: int, epochs: float | None) -> Recipe:
    batch = 32 if len(texts) < 4000 else 64
    passes = float(np.clip(12e6 / len(texts.values), 1, 10))
    steps = (
        math.ceil(math.ceil(len(texts) / batch) * epochs)
        if epochs
        else max(round(len(texts) / batch * passes), 200)
    )
    members = int(np.clip(12e6 // (passes * len(texts.values)), 1, USUAL_MEMBERS))
    stage = Stage("", steps, 5e-3, 0.1, average_over=steps // 20 + 1, check_every=steps // 10 + 1, patience=4)
    folds = int(np.clip(len(texts) // 2500, 10 if len(texts) > 2000 else 5, 100))
    return Recipe(
        Shape(cell, classes, 64, 64, tokens),
        stage,
        members,
        folds,
        batch,
        perturbation=1.5 if passes >= 6 else 0,
    )


def signal_recipe(
    signals: Sequences, cell: Cell, classes: int, diff_std: tuple[float, ...], epochs: float | None
) -> Recipe:
    halvings = max(math.ceil(math.log2(np.quantile(signals.lengths, 0.6) / _RECURRENT_STEPS)), 0)
    stride, pooled = 2 ** max(halvings - 4, 0), min(halvings, 4)
    pools = [2 ** ((pooled + offset) // 3) for offset in (1, 2, 0)]
    kernels = (max(9, 4 * stride + 1), 7, 5) if halvings else (3, 3, 1)
    blocks = tuple(map(Block, kernels, (stride, 1, 1), pools))
    batches = len(signals) / _SIGNAL_BATCH
    usual = int(np.clip(25 * batches, 600, 8000))
    width = 32 if len(signals) < 2000 and classes <= 16 else 64
    steps = math.ceil(max(batches, 1) * epochs) if epochs else usual
    shape = Shape(cell, classes, width, width, diff_std=diff_std, blocks=blocks)
    stage = Stage("", steps, 6e-3, 0.05, check_every=steps // 10 + 1)
    members = int(np.clip(6000 // usual, 1, USUAL_MEMBERS))
    return Recipe(shape, stage, members, 5 if members == USUAL_MEMBERS else 10, _SIGNAL_BATCH, 0.1)


def text_sampler(texts: Sequences, rows: np.ndarray, size: int, seed: int) -> Sampler[np.ndarray]:
    """Each epoch takes every row once, in batches of like lengths."""

    def plan(epoch: int, _: np.random.Generator) -> list[np.ndarray]:
        order, count = np.random.default_rng([seed, epoch]), -(-len(rows) // size)
        jittered = (texts.lengths[rows] + 3) * order.uniform(0.7, 1.4, len(rows))
        batches = np.array_split(rows[np.argsort(jittered)], count)
        return [batches[index] for index in order.permutation(count)]

    return Sampler(plan)


def text_batches(texts: Sequences, objective: Objective, sampler: Sampler[np.ndarray]) -> Draw:
    """With word dropout: a tenth of the tokens are shown as unknown."""

    def draw(generator: np.random.Generator) -> Batch:
        batch = sampler.next(generator)
        tokens, lengths = texts.padded(batch)
        dropped = torch.from_numpy(generator.random(tokens.shape, np.float32) < 0.1)
        return tokens.masked_fill_(dropped, UNKNOWN), lengths, torch.from_numpy(objective.targets(batch))

    return draw


def signal_batches(signals: Sequences, objective: Objective, rows: np.ndarray, recipe: Recipe) -> Draw:
    """Signals get time warping and noise, and where the objective allows it scaling and mixup.

    These batches mix all lengths, since length often goes with class and would bias the batch norm.
    """
    cumulative = np.cumsum(objective.weights[rows])
    longest = int(2 * np.quantile(signals.lengths, 0.9))
    diff_std = np.array(recipe.shape.diff_std, np.float32)
    # Resampling would smooth a signal whose neighbouring steps have little in common, such as a sound.
    varied = _stretched if np.median(diff_std) < 1 else _shifted

    def draw(generator: np.random.Generator) -> Batch:
        pairs = rows[np.searchsorted(cumulative, generator.random((2, recipe.batch)) * cumulative[-1])]
        lengths = np.minimum(signals.lengths[pairs[0]], longest)
        x, targets = varied(signals, pairs[0], lengths, generator), objective.targets(pairs[0])
        if objective.mixup:
            second = varied(signals, pairs[1], lengths, generator)
            share = generator.beta(0.4, 0.4, (recipe.batch, 1)).astype(np.float32)
            share = np.minimum(share, 1 - share)
            x = x + share[..., None] * (second - x)
            targets = (1 - share) * targets + share * objective.targets(pairs[1])
        strength = 0.2 * generator.random((len(x), 1, 1), np.float32) ** 2  # many stay nearly as they are
        if objective.mixup:
            x *= 1 + strength * generator.standard_normal((len(x), 1, x.shape[2]), np.float32)
        x += strength * diff_std * generator.standard_normal(x.shape, np.float32)
        return torch.from_numpy(x), torch.from_numpy(lengths), torch.from_numpy(targets)

    return draw


def _shifted(
    signals: Sequences, rows: np.ndarray, lengths: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """(B, T, channels): each signal moved by a few whole steps, and repeated if it is too short."""
    own = signals.lengths[rows, None]
    shift = (0.015 * generator.standard_normal(own.shape) * own).astype(np.int64)
    return signals.values[signals.starts[rows, None] + (np.arange(lengths.max()) + shift) % own]


def _stretched(
    signals: Sequences, rows: np.ndarray, lengths: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """(B, T, channels): each signal resampled to its entry in `lengths`, with a little time warping."""
    even = np.minimum(np.arange(lengths.max()) / np.maximum(lengths[:, None] - 1, 1), 1).astype(np.float32)
    start, end, slow, quick = 0.015 * generator.standard_normal((4, len(rows), 1), np.float32)
    pace = (
        even
        + start * (1 - even)
        + end * even
        + slow * np.sin(np.pi * even)
        + quick / 2 * np.sin(2 * np.pi * even)
    )
    last = signals.lengths[rows, None] - 1
    place = pace.clip(0, 1) * last
    before = place.astype(np.int64)
    left, right = (
        signals.values[signals.starts[rows, None] + step] for step in (before, np.minimum(before + 1, last))
    )
    return left + (place - before).astype(np.float32)[..., None] * (right - left)
