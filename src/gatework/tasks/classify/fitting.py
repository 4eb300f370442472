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
from gatework.tasks.model_file import inherit
from gatework.tasks.training import ranks
from gatework.tasks.training.clock import Clock
from gatework.tasks.training.loop import History, Run, seeded, train

_USUAL_GAINS = np.array([0.5, 0.5, 0.2, 0.0, 1.0])  # network, regression, naive Bayes, prior, earlier


class Validation(msgspec.Struct, frozen=True):
    """Accuracy on examples that the part which scored them was not trained on."""

    examples: int
    accuracy: float
    recurrent: float | None = None  # for text, each part alone
    ngrams: float | None = None
    baseline: float = 0.0  # the share of the commonest label


@dataclass(frozen=True)
class Effort:
    """None leaves the choice to the size of the data."""

    epochs: float | None = None
    members: int | None = None


def fit_model(
    items: Sequence[Any],
    labels: np.ndarray,
    classes: int,
    cell: Cell,
    effort: Effort,
    run: Run,
    device: torch.device,
    earlier: Model | None,
) -> tuple[Model, Validation | None, History]:
    """`labels` (items,) are the numbers of the classes. A warm start begins from an `earlier` model."""
    labels, encoder = labels.astype(np.int64), _encoder(items, earlier)
    whole = read = encode(encoder, items)
    if isinstance(encoder, Scaling):
        recipe = recipes.signal_recipe(read, cell, classes, encoder.diff_std, effort.epochs)
    elif encoder.tokens:
        read = whole.ends(MOST_TOKENS_READ)
        recipe = recipes.text_recipe(read, cell, classes, len(encoder), effort.epochs)
    else:
        raise InputError("The texts are empty, or no word occurs twice. Check which column holds them.")
    members = effort.members or recipe.members
    if earlier:
        shape = msgspec.structs.replace(earlier.network.shape, classes=classes, tokens=recipe.shape.tokens)
        recipe, members = replace(recipe, shape=shape), len(earlier.network.members)
    fold = assign_folds(whole, labels, max(recipe.folds, members), run.seed)
    linear = None
    if recipe.shape.tokens:
        known = earlier.ngrams if earlier else None
        linear = _Linear(whole, labels, classes, fold, members, run.clock.share(0.4), known)
    with seeded(run.seed):
        ensemble = Ensemble(recipe.shape, members).to(device)
    if earlier:
        inherit(ensemble, earlier.network.state_dict())
    elif linear:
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
        if number + 1 < members and ranks.broadcast(run.clock.share(1).seconds < began.elapsed):
            run.progress.note(f"There was time for {number + 1} of the {members} networks.")
            break
    del ensemble.members[len(histories) :]

    held = [np.flatnonzero(fold == number) for number in range(len(histories))]
    scored = [logits_of(m, read, rows) for m, rows in zip(ensemble.members, held, strict=True) if len(rows)]
    truth = labels[np.concatenate(held)]
    scores = np.concatenate([*scored, np.zeros((0, classes))])[None]  # (parts, held, classes)
    if linear:
        scores = np.concatenate([scores, np.concatenate(linear.scores[: len(held)], axis=1)])
    gains = _fit_gains(scores, truth, _USUAL_GAINS[: len(scores)] if linear else np.ones(1))
    ensemble.gain.fill_(gains[0])
    model = Model(encoder, ensemble.eval(), linear.joined(gains[1:]) if linear else None)
    return model, _validation(scores, truth, gains) if len(truth) else None, histories[0]


def _encoder(items: Sequence[Any], earlier: Model | None) -> Vocabulary | Scaling:
    if isinstance(items[0], str):
        return Vocabulary.of(items, earlier.blueprint.tokens if earlier else ())
    return earlier.encoder if earlier else Scaling.of(items)


class _Linear:
    """The n-gram weights from all rows, and the scores of each fold under weights fitted without it.

    The weights of an `earlier` model are one more part, for validation to weigh with the new ones.
    """

    def __init__(
        self,
        texts: Sequences,
        labels: np.ndarray,
        classes: int,
        fold: np.ndarray,
        folds: int,
        clock: Clock,
        earlier: ngrams.NGrams | None,
    ) -> None:
        self.keys = ngrams.common_keys(texts, classes)
        if earlier:
            self.keys = np.union1d(self.keys, earlier.keys)
        inherited = [earlier.weight_for(self.keys, classes)] if earlier else []
        features = ngrams.presence(texts, self.keys)
        self.scores = []
        for number in range(folds):
            held = fold == number
            weights = [*ngrams.fit_weights(features[~held], labels[~held], classes, clock), *inherited]
            self.scores.append(np.stack([ngrams.apply(features[held], weight) for weight in weights]))
        self.weights = np.stack([*ngrams.fit_weights(features, labels, classes, clock), *inherited])
        if not self.weights[0].any():  # time ran out, so validation must not count on the regression
            for scores in self.scores:
                scores[0] = 0

    def joined(self, gains: np.ndarray) -> ngrams.NGrams:
        return ngrams.NGrams(self.keys, np.tensordot(gains.astype(np.float32), self.weights, 1))


def _train_member(
    network: nn.Module, sequences: Sequences, labels: np.ndarray, held: np.ndarray, recipe: Recipe, run: Run
) -> History:
    device, rows = next(network.parameters()).device, np.flatnonzero(~held)
    sampler = validate = None
    if recipe.shape.tokens:
        sampler = recipes.text_sampler(sequences, rows, recipe.batch, run.seed)
        draw = recipes.text_batches(sequences, labels, sampler)
        validate = _validator(network, sequences, labels, np.flatnonzero(held))
    else:  # augmentation keeps these from overfitting, and a few signals would pick a step by chance
        draw = recipes.signal_batches(sequences, labels, rows, recipe)

    def loss(generator: np.random.Generator) -> Tensor:
        x, lengths, targets = (each[ranks.shard(len(each))].to(device) for each in draw(generator))
        if recipe.perturbation and isinstance(network, TextNetwork):
            logits = network.adversarial_logits(x, lengths, targets, recipe.perturbation)
        else:
            logits = network(x, lengths)
        return nn.functional.cross_entropy(logits, targets, label_smoothing=recipe.smoothing)

    return train(network, loss, validate, recipe.stage, run, sampler)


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
    gradient = np.exp(logs)
    gradient[rows, truth] -= 1
    return -float(logs[rows, truth].sum()), (scores * gradient).sum((1, 2))


def _fit_gains(scores: np.ndarray, truth: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """They are drawn towards `usual`, which is what a handful of validation examples leaves them near."""
    from scipy.optimize import minimize

    def objective(gains: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = _loss(gains, scores, truth)
        return loss + 2 * float(((gains - usual) ** 2).sum()), gradient + 4 * (gains - usual)

    bounds = [(0.05 if gain else None, None) for gain in usual]
    return minimize(objective, usual, jac=True, bounds=bounds).x


def _validation(scores: np.ndarray, truth: np.ndarray, gains: np.ndarray) -> Validation:
    def accuracy(parts: np.ndarray, weights: np.ndarray) -> float:
        return float((np.tensordot(weights, parts, 1).argmax(1) == truth).mean())

    baseline = float(np.bincount(truth).max() / len(truth))
    if len(scores) == 1:
        return Validation(len(truth), accuracy(scores, gains), baseline=baseline)
    alone = accuracy(scores[1:], _fit_gains(scores[1:], truth, _USUAL_GAINS[1 : len(scores)]))
    return Validation(len(truth), accuracy(scores, gains), accuracy(scores[:1], gains[:1]), alone, baseline)
