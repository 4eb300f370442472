"""Clips as the network's pictures, and those in batches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.progress import Progress
from gatework.base.wording import count
from gatework.data.media.clips import Clip, name_some
from gatework.data.media.decoding import Signal, decode
from gatework.tasks.blocks.batches import group_by_size
from gatework.tasks.transcribe import features
from gatework.tasks.transcribe.network import TranscriptionNetwork

MOST_FRAMES = 10_000_000  # in all: 28 hours of sound, in 1.3 GB
_PROBED = 50  # clips that decide a new model's sampling rate
_BATCH_FRAMES = 8192


class Pictures(NamedTuple):
    items: list[Tensor]  # each (HEIGHT, frames)
    rate: int  # at which sounds were analysed, or 0 for images


def pictures_of(clips: Sequence[Clip], rate: int | None, progress: Progress) -> Pictures:
    """`rate` is the model's, or None for a new model, which takes it from these clips."""
    if rate is None:
        rates = sorted(decode(clip.source, clip.name).rate for clip in clips[:: len(clips) // _PROBED + 1])
        usual = [each for each in rates if bool(each) == bool(rates[len(rates) // 2])]
        rate = min(usual[len(usual) // 10], features.MOST_RATE)
    items, frames, narrower = [], 0, []
    for number, clip in enumerate(clips):
        signal = decode(clip.source, clip.name)
        if bool(signal.rate) != bool(rate):
            wanted = Signal(signal.values, rate).medium
            raise InputError(
                f"{clip.name} is no {wanted}, and this model is for {wanted}s. One model reads one kind."
            )
        if signal.rate < 0.9 * rate:
            narrower.append(clip.name)
        items.append(features.of_sound(*signal, rate) if rate else features.of_line(signal.values))
        if (frames := frames + items[-1].shape[1]) > MOST_FRAMES:
            raise InputError(f"The data is past the limit of {MOST_FRAMES:,} frames. Use a part of it.")
        if len(clips) > _PROBED:
            progress.advance("Reading", (number + 1) / len(clips))
    if narrower:
        text = f"The model hears {rate:,} Hz, but the rate is lower in {count(len(narrower), 'sound')}"
        progress.show([Note(f"{text}, so expect more errors there: {name_some(narrower)}.", "warning")])
    return Pictures(items, rate)


def padded(pictures: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """(B, HEIGHT, frames), and the (B,) widths."""
    batch = pad_sequence([picture.T for picture in pictures], batch_first=True).transpose(1, 2).contiguous()
    return batch, torch.tensor([picture.shape[1] for picture in pictures])


@torch.no_grad()
def log_probabilities(network: TranscriptionNetwork, pictures: Sequence[Tensor]) -> list[np.ndarray]:
    """(steps, classes) for each picture."""
    sizes, found = np.array([picture.shape[1] for picture in pictures]), dict[int, np.ndarray]()
    for rows in group_by_size(sizes.argsort(kind="stable"), sizes, _BATCH_FRAMES):
        batch, widths = padded([pictures[row] for row in rows])
        scores = network(batch.to(network.head.weight.device), widths).numpy(force=True)
        found |= {row: scores[: sizes[row] // network.shape.stride, n] for n, row in enumerate(rows.tolist())}
    return [found[row] for row in range(len(pictures))]
