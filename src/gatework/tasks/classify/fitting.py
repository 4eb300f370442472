"""Training: one network for each of a few folds, and then the weights that join them to the n-grams."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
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
from gatework.tasks.classify.objectives import Objective
from gatework.tasks.classify.recipes import Recipe
from gatework.tasks.classify.sequences import Sequences, logits_of
from gatework.tasks.classify.vocabulary import Vocabulary
from gatework.tasks.labelling.scaling import Scaling
from gatework.tasks.model_file import inherit
from gatework.tasks.training import ranks
from gatework.tasks.training.clock import Clock
from gatework.tasks.training.loop import History, Run, seeded, train


@dataclass(frozen=True, eq=False)
class OutOfFold:
    """Outputs (rows, outputs) for examples that the parts which gave them were not trained on."""

    rows: np.ndarray
    outputs: np.ndarray
    recurrent: np.ndarray | None = None  # for text, each part alone
    ngrams: np.ndarray | None = None


@dataclass(frozen=True)
class Effort:
    """None leaves the choice to the size of the data."""

    epochs: float | None = None
    members: int | None = None


def fit_model(
    items: Sequence[Any],
    objective: Objective,
    cell: Cell,
    effort: Effort,
    run: Run,
    device: torch.device,
    earlier: Model | None,
) -> tuple[Model, OutOfFold, History]:
    """`items` are texts or signals. A warm start begins from an `earlier` model."""
    classes, encoder = objective.outputs, _encoder(items, earlier)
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
    fold = assign_folds(whole, objective.strata, max(recipe.folds, members), run.seed)
    linear = None
    if recipe.shape.tokens:
        known = earlier.ngrams if earlier else None
        linear = _Linear(whole, objective, fold, members, run.clock.share(0.4), known)
    with seeded(run.seed):
        ensemble = Ensemble(recipe.shape, members).to(device)
    if earlier:
        inherit(ensemble, earlier.network.state_dict())
    elif linear:
        start = torch.from_numpy(initial_embedding(read, recipe.shape.tokens, recipe.shape.width))
        for table in (module for module in ensemble.modules() if isinstance(module, nn.Embedding)):
            table.weight.data[:, : start.shape[1]].add_(start.to(device))

    def train_member(number: int, name: str, own: Run) -> History:
        named = replace(recipe, stage=replace(recipe.stage, name=name))
        return _train_member(ensemble.members[number], read, objective, fold == number, named, own)

    history = train_members(ensemble.members, train_member, run)
    held = [np.flatnonzero(fold == number) for number in range(len(ensemble.members))]
    scored = [logits_of(m, read, own) for m, own in zip(ensemble.members, held, strict=True) if len(own)]
    rows = np.concatenate(held)
    scores = np.concatenate([*scored, np.zeros((0, classes))])[None]  # (parts, held, classes)
    if linear:
        scores = np.concatenate([scores, np.concatenate(linear.scores[: len(held)], axis=1)])
    usual = objective.usual_gains(len(scores)) if linear else np.ones(1)
    gains = _fit_gains(scores, objective, rows, usual)
    ensemble.gain.fill_(gains[0])
    model = Model(encoder, ensemble.eval(), linear.joined(gains[1:]) if linear else None)
    held_out = OutOfFold(rows, np.tensordot(gains, scores, 1))
    if linear:
        alone = np.tensordot(_fit_gains(scores[1:], objective, rows, usual[1:]), scores[1:], 1)
        held_out = replace(held_out, recurrent=scores[0], ngrams=alone)
    return model, held_out, history


def train_members(
    members: nn.ModuleList, train_member: Callable[[int, str, Run], History], run: Run
) -> History:
    """Train each in turn, given its number and its stage's name. Returns the first one's history.

    Those for which no time is left are removed: it is better to have fewer networks, but well trained.
    """
    histories: list[History] = []
    for number in range(len(members)):
        began, own = Clock(), replace(run, clock=run.clock.share(0.95))
        histories.append(train_member(number, f"Network {number + 1} of {len(members)}", own))
        if number + 1 < len(members) and ranks.broadcast(run.clock.share(1).seconds < began.elapsed):
            run.progress.note(f"There was time for {number + 1} of the {len(members)} networks.")
            break
    del members[len(histories) :]
    return histories[0]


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
        objective: Objective,
        fold: np.ndarray,
        folds: int,
        clock: Clock,
        earlier: ngrams.NGrams | None,
    ) -> None:
        self.keys = ngrams.common_keys(texts, objective.outputs)
        if earlier:
            self.keys = np.union1d(self.keys, earlier.keys)
        inherited = [earlier.weight_for(self.keys, objective.outputs)] if earlier else []
        features = ngrams.presence(texts, self.keys)
        self.scores = []
        for number in range(folds):
            held = fold == number
            weights = [*objective.ngram_weights(features, np.flatnonzero(~held), clock), *inherited]
            self.scores.append(np.stack([ngrams.apply(features[held], weight) for weight in weights]))
        self.weights = np.stack(
            [*objective.ngram_weights(features, np.arange(len(texts)), clock), *inherited]
        )
        if not self.weights[0].any():  # time ran out, so validation must not count on the regression
            for scores in self.scores:
                scores[0] = 0

    def joined(self, gains: np.ndarray) -> ngrams.NGrams:
        return ngrams.NGrams(self.keys, np.tensordot(gains.astype(np.float32), self.weights, 1))


def _train_member(
    network: nn.Module, sequences: Sequences, objective: Objective, held: np.ndarray, recipe: Recipe, run: Run
) -> History:
    device, rows = next(network.parameters()).device, np.flatnonzero(~held)
    sampler = validate = None
    if recipe.shape.tokens:
        sampler = recipes.text_sampler(sequences, rows, recipe.batch, run.seed)
        draw = recipes.text_batches(sequences, objective, sampler)
        validate = _validator(network, sequences, objective, np.flatnonzero(held))
    else:  # augmentation keeps these from overfitting, and a few signals would pick a step by chance
        draw = recipes.signal_batches(sequences, objective, rows, recipe)

    def loss(generator: np.random.Generator) -> Tensor:
        x, lengths, targets = (each[ranks.shard(len(each))].to(device) for each in draw(generator))
        if recipe.perturbation and isinstance(network, TextNetwork):
            logits = network.adversarial_logits(
                x, lengths, partial(objective.loss, targets=targets), recipe.perturbation
            )
        else:
            logits = network(x, lengths)
        return objective.loss(logits, targets, recipe.smoothing)

    return train(network, loss, validate, recipe.stage, run, sampler)


def _validator(
    network: nn.Module, sequences: Sequences, objective: Objective, rows: np.ndarray
) -> Callable[[], float] | None:
    def validate() -> float:
        """The loss once the network's confidence is rescaled, as it will be."""
        outputs = torch.from_numpy(logits_of(network, sequences, rows))
        targets = torch.from_numpy(objective.targets(rows)).double()
        return min(objective.loss(gain * outputs, targets).item() for gain in (0.35, 0.5, 0.7, 1, 1.4, 2))

    return validate if len(rows) >= 50 else None


def _fit_gains(scores: np.ndarray, objective: Objective, rows: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """(parts,) for `scores` (parts, rows, outputs). A handful of rows leaves them near `usual`."""
    from scipy.optimize import minimize

    if not len(rows):
        return usual
    targets = torch.from_numpy(objective.targets(rows)).double()

    @torch.enable_grad()
    def penalised(gains: np.ndarray) -> tuple[float, np.ndarray]:
        outputs = torch.from_numpy(np.tensordot(gains, scores, 1)).requires_grad_()
        loss = objective.loss(outputs, targets) * len(rows)
        gradient = (scores * torch.autograd.grad(loss, outputs)[0].numpy()).sum((1, 2))
        return loss.item() + 2 * float(((gains - usual) ** 2).sum()), gradient + 4 * (gains - usual)

    bounds = [(0.05 if gain else None, None) for gain in usual]
    return minimize(penalised, usual, jac=True, bounds=bounds).x
