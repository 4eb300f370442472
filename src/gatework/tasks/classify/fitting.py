"""Training: one network for each of a few folds, and then the weights that join them to the n-grams."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from gatework.base.errors import InputError
from gatework.tasks.cells import Cell
from gatework.tasks.classify import ngrams, recipes
from gatework.tasks.classify.embedding import initial_embedding
from gatework.tasks.classify.folds import assign_folds
from gatework.tasks.classify.model import MOST_TOKENS_READ, Ensemble, Model, encode
from gatework.tasks.classify.networks import TextNetwork
from gatework.tasks.classify.recipes import Recipe
from gatework.tasks.classify.sequences import Sequences, logits_of
from gatework.tasks.classify.vocabulary import Vocabulary
from gatework.tasks.labelling.scaling import Scaling
from gatework.tasks.training import ranks
from gatework.tasks.training.clock import Clock
from gatework.tasks.training.loop import History, Run, seeded, train

_USUAL_GAINS = np.array([0.5, 0.5, 0.2, 0.0])  # network, regression, naive Bayes, prior


class Validation(msgspec.Struct, frozen=True):
    """Accuracy on examples that the part which scored them was not trained on."""

    examples: int
    accuracy: float
    recurrent: float | None = None  # for text, each part alone
    ngrams: float | None = None


@dataclass(frozen=True)
class Effort:
    """None leaves the choice to the size of the data."""

    epochs: float | None = None
    members: int | None = None


def fit_model(
    items: Sequence[Any], labels: np.ndarray, cell: Cell, effort: Effort, run: Run, device: torch.device
) -> tuple[Model, Validation | None, list[History]]:
    """`labels` (items,) are the numbers of the classes, each of which occurs."""
    labels, classes = labels.astype(np.int64), int(labels.max()) + 1
    encoder = Vocabulary.of(items) if isinstance(items[0], str) else Scaling.of(items)
    whole = read = encode(encoder, items)
    if isinstance(encoder, Scaling):
        recipe = recipes.signal_recipe(read, cell, classes, encoder.roughness, effort.epochs)
    elif encoder.tokens:
        read = whole.ends(MOST_TOKENS_READ)
        recipe = recipes.text_recipe(read, cell, classes, len(encoder), effort.epochs)
    else:
        raise InputError("The texts are empty, or no word occurs twice. Check which column holds them.")
    members = effort.members or recipe.members
    fold = assign_folds(whole, labels, max(recipe.folds, members), run.seed)
    linear = _Linear(whole, labels, fold, members, run.clock.share(0.4)) if recipe.shape.tokens else None
    with seeded(run.seed):
        ensemble = Ensemble(recipe.shape, members).to(device)
    if linear:
        start = torch.from_numpy(initial_embedding(read, recipe.shape.tokens, recipe.shape.width))
        for table in (module for module in ensemble.modules() if isinstance(module, nn.Embedding)):
            table.weight.data[:, : start.shape[1]].add_(start.to(device))
    histories: list[History] = []
    for number, member in enumerate(ensemble.members):
        began = Clock()
        stage = replace(recipe.stage, name=f"Network {number + 1} of {members}")
        own = replace(run, clock=run.clock.share(0.95))
        histories.append(
            _train_member(member, read, labels, fold == number, replace(recipe, stage=stage), own)
        )
        # Fewer networks, but well trained.
        if number + 1 < members and ranks.agreed(run.clock.share(1).seconds < began.elapsed):
            run.progress.note(f"There was time for {number + 1} of the {members} networks.")
            break
    del ensemble.members[len(histories) :]

    held = [np.flatnonzero(fold == number) for number in range(len(histories))]
    scored = [logits_of(m, read, rows) for m, rows in zip(ensemble.members, held, strict=True) if len(rows)]
    truth = labels[np.concatenate(held)]
    scores = np.concatenate([*scored, np.zeros((0, classes))])[None]  # (parts, held, classes)
    if linear:
        scores = np.concatenate([scores, np.concatenate(linear.scores[: len(held)], axis=1)])
    gains = _fit_gains(scores, truth, _USUAL_GAINS if linear else np.ones(1))
    ensemble.gain.fill_(gains[0])
    model = Model(encoder, ensemble.eval(), linear.joined(gains[1:]) if linear else None)
    return model, _validation(scores, truth, gains) if len(truth) else None, histories


class _Linear:
    """The n-gram weights from all rows, and the scores of each fold under weights fitted without it."""

    def __init__(
        self, texts: Sequences, labels: np.ndarray, fold: np.ndarray, folds: int, clock: Clock
    ) -> None:
        classes = int(labels.max()) + 1
        self.keys = ngrams.common_keys(texts, classes)
        features = ngrams.presence(texts, self.keys)
        self.scores = []
        for number in range(folds):
            held = fold == number
            weights = ngrams.fit_weights(features[~held], labels[~held], classes, clock)
            self.scores.append(np.stack([ngrams.apply(features[held], weight) for weight in weights]))
        self.weights = ngrams.fit_weights(features, labels, classes, clock)
        if not self.weights[0].any():  # time ran out, so validation must not count on the regression
            for scores in self.scores:
                scores[0] = 0

    def joined(self, gains: np.ndarray) -> ngrams.NGrams:
        return ngrams.NGrams(self.keys, np.tensordot(gains.astype(np.float32), self.weights, 1))


class _Counted(nn.Module):
    """A network and the number of batches that it has seen: a buffer, so that a checkpoint holds it."""

    step: Tensor

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("step", torch.tensor(0))


def _train_member(
    network: nn.Module, sequences: Sequences, labels: np.ndarray, held: np.ndarray, recipe: Recipe, run: Run
) -> History:
    counted, device = _Counted(network), next(network.parameters()).device
    rows, validate = np.flatnonzero(~held), None
    if recipe.shape.tokens:
        draw = recipes.text_batches(sequences, labels, rows, recipe.batch, counted.step, run.seed)
        validate = _validator(network, sequences, labels, np.flatnonzero(held))
    else:  # augmentation keeps these from overfitting, and a few signals would pick a step by chance
        draw = recipes.signal_batches(sequences, labels, rows, recipe)

    def loss(generator: np.random.Generator) -> Tensor:
        x, lengths, targets = (each[ranks.share(len(each))].to(device) for each in draw(generator))
        attacked = recipe.attack and isinstance(network, TextNetwork)
        logits = network.under_attack(x, lengths, targets, recipe.attack) if attacked else network(x, lengths)  # type: ignore[operator]
        return nn.functional.cross_entropy(logits, targets, label_smoothing=recipe.smoothing)

    return train(counted, loss, validate, recipe.stage, run)


def _validator(
    network: nn.Module, sequences: Sequences, labels: np.ndarray, rows: np.ndarray
) -> Callable[[], float] | None:
    def validate() -> float:
        """The loss once the network's confidence is rescaled, as it will be."""
        scores = logits_of(network, sequences, rows)[None]
        return min(_loss(np.array([gain]), scores, labels[rows])[0] for gain in (0.35, 0.5, 0.7, 1, 1.4, 2))

    return (lambda: validate() / len(rows)) if len(rows) >= 50 else None


def _loss(gains: np.ndarray, scores: np.ndarray, truth: np.ndarray) -> tuple[float, np.ndarray]:
    """The summed cross-entropy of the weighted scores, and its gradient."""
    logs, rows = (
        torch.from_numpy(np.tensordot(gains, scores, 1)).log_softmax(1).numpy(),
        np.arange(len(truth)),
    )
    slope = np.exp(logs)
    slope[rows, truth] -= 1
    return -float(logs[rows, truth].sum()), (scores * slope).sum((1, 2))


def _fit_gains(scores: np.ndarray, truth: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """They are drawn towards `usual`, which is what a handful of validation examples leaves them near."""
    from scipy.optimize import minimize

    def objective(gains: np.ndarray) -> tuple[float, np.ndarray]:
        loss, slope = _loss(gains, scores, truth)
        return loss + 2 * float(((gains - usual) ** 2).sum()), slope + 4 * (gains - usual)

    bounds = [(0.05 if gain else None, None) for gain in usual]
    return minimize(objective, usual, jac=True, bounds=bounds).x


def _validation(scores: np.ndarray, truth: np.ndarray, gains: np.ndarray) -> Validation:
    def accuracy(parts: np.ndarray, weights: np.ndarray) -> float:
        return float((np.tensordot(weights, parts, 1).argmax(1) == truth).mean())

    if len(scores) == 1:
        return Validation(len(truth), accuracy(scores, gains))
    alone = accuracy(scores[1:], _fit_gains(scores[1:], truth, _USUAL_GAINS[1:]))
    return Validation(len(truth), accuracy(scores, gains), accuracy(scores[:1], gains[:1]), alone)
