"""Training with the CTC loss."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gatework.base.errors import InputError
from gatework.base.wording import count
from gatework.data.media.clips import Clip
from gatework.data.media.decoding import Medium
from gatework.tasks.blocks.batches import group_by_size
from gatework.tasks.training import ranks
from gatework.tasks.training.loop import History, Run, Stage, train
from gatework.tasks.training.sampler import Sampler
from gatework.tasks.transcribe import augmentation
from gatework.tasks.transcribe.decoding import best_path
from gatework.tasks.transcribe.network import TranscriptionNetwork
from gatework.tasks.transcribe.pictures import log_probabilities, padded
from gatework.tasks.transcribe.scores import error_rate

MOST_TRAINING_FRAMES = 12_000  # of one clip; the loss takes memory for frames times characters
_SHORTCUT_WEIGHT = 0.3
_HELD_OUT, _MOST_HELD_OUT = 0.06, 300
_LEAST_STEPS = 1500  # CTC gives nothing but blanks for its first few hundred
_FRAMES_MULTIPLE = 16  # torch prepares a convolution anew for each shape


class Recipe(NamedTuple):
    stride: Literal[2, 4]
    layers: int
    dropout: float
    epochs: int
    batch_frames: int
    distortions: augmentation.Distortions


RECIPES: dict[Medium, Recipe] = {
    "sound": Recipe(2, 1, 0.15, 22, 1200, augmentation.SOUNDS),
    "image": Recipe(4, 2, 0.35, 76, 3200, augmentation.LINES),
}


def steps_needed(transcript: str) -> int:
    """One for each character, and a blank between two that are the same."""
    return len(transcript) + sum(first == second for first, second in pairwise(transcript))


def check_lengths(clips: Sequence[Clip], pictures: Sequence[Tensor], stride: int) -> None:
    for clip, picture in zip(clips, pictures, strict=True):
        frames, text = picture.shape[1], clip.transcript or ""
        if frames > MOST_TRAINING_FRAMES:
            raise InputError(
                f"{clip.name} has {frames:,} frames, and the limit for training is {MOST_TRAINING_FRAMES:,}, "
                "which is two minutes of sound. Cut it into sentences or lines."
            )
        if steps_needed(text) > frames // stride:
            raise InputError(
                f"The transcript of {clip.name} has {count(len(text), 'character')}, but the signal has room "
                f"for at most {frames // stride:,}. Check that they belong together, and that an image holds "
                "a single line."
            )


def split(clips: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The training and the held-out rows."""
    order = np.random.default_rng(seed).permutation(clips)
    held = min(math.ceil(_HELD_OUT * clips), _MOST_HELD_OUT, clips - 1)
    return order[held:], order[:held]


def train_network(
    network: TranscriptionNetwork,
    characters: str,
    pictures: Sequence[Tensor],
    transcripts: Sequence[str],
    rows: tuple[np.ndarray, np.ndarray],
    recipe: Recipe,
    epochs: float | None,
    run: Run,
) -> History:
    (training, held_out), stride, device = rows, network.shape.stride, network.head.weight.device
    tokens = {character: token for token, character in enumerate(characters, 1)}
    targets = [torch.tensor([tokens[character] for character in text]) for text in transcripts]
    least = torch.tensor([stride * steps_needed(text) for text in transcripts])
    sizes = np.array([picture.shape[1] for picture in pictures])

    def plan(epoch: int, generator: np.random.Generator) -> list[np.ndarray]:
        noisy = sizes[training] * np.exp(0.1 * generator.normal(size=len(training)))
        batches = group_by_size(training[noisy.argsort()], sizes, recipe.batch_frames)
        return [batches[index] for index in generator.permutation(len(batches))]

    sampler = Sampler(plan)

    def loss(generator: np.random.Generator) -> Tensor:
        batch = sampler.next(generator)
        batch = batch[ranks.shard(len(batch))]
        x, widths = padded([pictures[row] for row in batch])
        x, widths = augmentation.distorted(x, widths, least[batch], recipe.distortions)
        features = network.features(functional.pad(x, (0, -x.shape[2] % _FRAMES_MULTIPLE)).to(device), widths)
        wanted, lengths = torch.cat([targets[row] for row in batch]), [len(targets[row]) for row in batch]
        main, local = (
            functional.ctc_loss(
                scores, wanted.to(device), widths // stride, torch.tensor(lengths), reduction="sum"
            )
            for scores in (network.classify(features, widths), network.classify_locally(features))
        )
        return (main + _SHORTCUT_WEIGHT * local) / len(wanted)

    def validate() -> float:
        """The character error rate. The loss breaks ties, as when all is still blank or all is right."""
        scores = log_probabilities(network, [pictures[row] for row in held_out])
        references = [transcripts[row] for row in held_out]
        nats = 0.0
        for each, row in zip(scores, held_out, strict=True):
            lengths = torch.tensor(len(each)), torch.tensor(len(targets[row]))
            nats += functional.ctc_loss(torch.from_numpy(each), targets[row], *lengths).item() / len(scores)
        return error_rate([best_path(each, characters) for each in scores], references) + 0.05 * nats

    per_epoch = len(plan(0, np.random.default_rng(0)))
    steps = math.ceil(epochs * per_epoch) if epochs else max(recipe.epochs * per_epoch, _LEAST_STEPS)
    check = min(math.ceil(steps / 8), 2000)
    # A few held-out clips often favour weights from before the learning rate has fallen, by chance.
    stage = Stage("Training", steps, 6e-3, 0.1, check_every=check, patience=8, tolerance=0.015)
    return train(network, loss, validate if len(held_out) else None, stage, run, sampler)
