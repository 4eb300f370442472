"""Training with the CRF's likelihood."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from gatework.tasks.training import ranks
from gatework.tasks.training.loop import History, Run, Stage, train
from gatework.tasks.training.sampler import Sampler
from gatework.tasks.words.corpus import Corpus
from gatework.tasks.words.crf import negative_log_likelihood
from gatework.tasks.words.decoding import cut_into_batches
from gatework.tasks.words.lexicon import AFFIXES, WORD
from gatework.tasks.words.network import Member, WordNetwork, constrained

DROPOUT = 0.4
_RATE, _DECAY = 8e-3, 0.1
_RARE = 1.5  # a word seen n times is hidden with probability _RARE / (_RARE + n), as an unknown one would be
_WORD_DROPOUT = 0.1  # and any word with this probability
_SPELLING_DROPOUT = 0.02  # its characters and affixes too, which leaves its shape and its context
_CHARACTER_DROPOUT = 0.02  # so that the unknown character is learned
_LONGEST = 100  # words; a longer sentence is trained on in pieces
_EPOCHS, _MOST_WORDS, _LEAST_STEPS = 14, 6_000_000, 200
_HELD_OUT, _MOST_HELD_OUT, _STRETCHES = 0.04, 400, 8


def choose_members(words: int) -> int:
    """On little data a network soon stops improving, and the time is better spent on several."""
    return int(np.clip(_MOST_WORDS // (_EPOCHS * words), 1, 3))


def held_out_rows(sentences: int) -> np.ndarray:
    """(sentences,) flags. They come in stretches, since neighbours share their names and their topic."""
    held, number = np.zeros(sentences, bool), min(math.ceil(_HELD_OUT * sentences), _MOST_HELD_OUT)
    if sentences >= 10:
        stretches = min(_STRETCHES, number)
        middles = (2 * np.arange(stretches) + 1) * sentences // (2 * stretches)
        held[middles[:, None] + np.arange(number // stretches)] = True
    return held


def pieces_of(corpus: Corpus, may_start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The starts and lengths of the sentences, with long ones cut where `may_start` says that no span is."""
    cuts, openings = [corpus.starts], np.append(np.flatnonzero(may_start), len(may_start))
    for row in np.flatnonzero(corpus.lengths > _LONGEST):
        parts = math.ceil(corpus.lengths[row] / _LONGEST)
        wanted = corpus.starts[row] + np.arange(1, parts) * corpus.lengths[row] // parts
        cuts.append(openings[openings.searchsorted(wanted)])
    edges = np.unique(np.concatenate([*cuts, [len(may_start)]]))
    return edges[:-1], np.diff(edges)


def train_network(
    network: WordNetwork,
    allowed: np.ndarray,
    corpus: Corpus,
    labels: np.ndarray,
    validate: Callable[[], float] | None,
    epochs: float | None,
    run: Run,
) -> History:
    """`labels` has one for each word of the corpus, and `allowed` says which may follow which."""
    starts, lengths = pieces_of(corpus, allowed[0, labels + 1])
    seen = np.bincount(corpus.words.numpy(), minlength=network.shape.features)
    if corpus.pairs is not None:
        seen += np.bincount(corpus.pairs.numpy().ravel(), minlength=len(seen))
    kept = (1 - _WORD_DROPOUT) * seen / (seen + _RARE)
    whole = [WORD, -2, -1] if corpus.pairs is not None else [WORD]  # the features that `kept` is for
    # The spellings of a few dozen words are soon memorised, and the context would then never be learned.
    spelling_dropout = np.clip(20 / len(corpus.features), _SPELLING_DROPOUT, 0.3)
    character_dropout = max(spelling_dropout, _CHARACTER_DROPOUT)
    budget = int(np.clip(2.5 * math.sqrt(len(labels)), 64, 2048))

    def plan(epoch: int, generator: np.random.Generator) -> list[tuple[np.ndarray, ...]]:
        """Each member reads the sentences in an order of its own."""
        orders = [generator.permutation(len(starts)) for _ in network.members]
        return [*zip(*(cut_into_batches(order, lengths, budget) for order in orders), strict=False)]

    sampler = Sampler(plan)

    def member_loss(member: Member, rows: np.ndarray, generator: np.random.Generator) -> Tensor:
        rows = rows[ranks.shard(len(rows))]
        batch = corpus.batch(starts[rows], lengths[rows])
        features, characters, size = batch.features.numpy(), batch.characters.numpy(), len(batch.places)
        features[:, whole] *= generator.random((size, len(whole))) < kept[features[:, whole]]
        characters[generator.random(len(characters)) < character_dropout] = 0
        hidden = generator.random(size) < spelling_dropout
        features[hidden, WORD] = features[hidden, AFFIXES] = 0
        spelled = member.spell(batch) * torch.from_numpy(~hidden[:, None]).to(member.transitions.device)
        emissions = member.head(member.encode(batch, member.embed(batch.features, spelled)))
        transitions = constrained(member.transitions, allowed)
        return negative_log_likelihood(emissions, transitions, labels[batch.places], batch.packing) / size

    def loss(generator: np.random.Generator) -> Tensor:
        batches = zip(network.members, sampler.next(generator), strict=True)
        return torch.stack([member_loss(member, rows, generator) for member, rows in batches]).mean()

    per_epoch = min(math.ceil(len(labels) / budget), len(starts))
    if epochs is None:
        steps = max(round(np.clip(_MOST_WORDS / len(labels), 3, _EPOCHS) * per_epoch), _LEAST_STEPS)
    else:
        steps = math.ceil(epochs * per_epoch)
    stage = Stage(
        "Training", steps, _RATE, _DECAY, average_over=max(steps // 10, 1), check_every=math.ceil(steps / 4)
    )
    return train(network, loss, validate, stage, run, sampler)
