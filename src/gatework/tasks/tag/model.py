"""A trained tagger, and labelling with it in chunks: nothing here holds more than a chunk at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.ndimage import correlate1d, maximum_filter1d

from gatework.data.labelled.signals import as_signal, check_channels
from gatework.tasks.labelling.scaling import Scaling
from gatework.tasks.tag.network import TagNetwork
from gatework.tasks.tag.timing import Events

CHUNK = 2048  # frames
PEAK_THRESHOLD = 0.4  # of a perfect pulse; uncertainty in an event's exact time lowers its peak too

Tags = tuple[np.ndarray, np.ndarray]  # each step's class, and the probability of that class


@dataclass(frozen=True, eq=False)
class Model:
    scaling: Scaling
    network: TagNetwork
    events: Events | None

    def tags(self, blocks: Iterable[np.ndarray]) -> Iterator[Tags]:
        """The steps of consecutive blocks, in order. They come out later, and in other portions."""
        chunks = self.probabilities(blocks)
        if self.events:
            return peaks(chunks, self.events)
        return ((chunk.argmax(1), chunk.max(1)) for chunk in chunks)

    def runs(self, blocks: Iterable[np.ndarray]) -> pd.DataFrame:
        """The events, or else the runs of one class: step, steps, prediction, and their mean confidence."""
        parts, done = [], 0
        for labels, confidence in self.tags(blocks):
            changes = np.diff(labels, prepend=-1) != 0
            starts = np.flatnonzero(changes | (labels != self.events.background) if self.events else changes)
            sizes = np.diff(starts, append=len(labels))
            parts.append(
                (done + starts, sizes, labels[starts], np.add.reduceat(confidence, starts, dtype=float))
            )
            done += len(labels)
        step, steps, label, total = map(np.concatenate, zip(*parts, strict=True))
        if self.events:
            kept = label != self.events.background
            step, steps, label, total = step[kept], steps[kept], label[kept], total[kept]
        else:  # join the runs that a chunk's end has cut
            firsts = np.flatnonzero(np.diff(label, prepend=-1))
            step, label = step[firsts], label[firsts]
            steps, total = np.add.reduceat(steps, firsts), np.add.reduceat(total, firsts)
        return pd.DataFrame({"step": step, "steps": steps, "prediction": label, "confidence": total / steps})

    def probabilities(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """(steps, classes) for consecutive steps."""
        network, state = self.network, None
        frame, early, owed = network.shape.frame, network.lag, 0
        waiting = last = np.zeros((0, len(self.scaling.mean)), np.float32)

        def advance(x: np.ndarray) -> Iterator[np.ndarray]:
            nonlocal state, early, owed
            with torch.no_grad():
                logits, state = network(torch.from_numpy(x)[None].to(network.diff_std.device), state)
            chunk = logits[0].T.softmax(0).T[early:][:owed].cpu().numpy()
            early, owed = max(early - len(x), 0), owed - len(chunk)
            if len(chunk):
                yield chunk

        for chunk in prepared(blocks, self.scaling, CHUNK * frame):
            waiting, last, owed = np.concatenate([waiting, chunk]), chunk[-1:], owed + len(chunk)
            if whole := len(waiting) // frame * frame:
                yield from advance(waiting[:whole])
                waiting = waiting[whole:]
        if owed:  # as in training, the last step is held until every step has its label
            yield from advance(np.concatenate([waiting, last.repeat(network.lag + -len(waiting) % frame, 0)]))


def prepared(blocks: Iterable[np.ndarray], scaling: Scaling, size: int) -> Iterator[np.ndarray]:
    """Scaled chunks of up to `size` steps. A gap repeats the value before it, or at first the mean."""
    last = np.zeros((1, len(scaling.mean)), np.float32)
    for block in blocks:
        if not len(block):
            continue
        block = as_signal(block, "The recording")
        check_channels([block], len(scaling.mean), "Recording")
        for start in range(0, len(block), size):
            chunk = scaling(block[start : start + size])
            if np.isnan(chunk).any():
                chunk = np.concatenate([last, chunk])
                source = np.where(np.isnan(chunk), 0, np.arange(len(chunk))[:, None])
                chunk = np.take_along_axis(chunk, np.maximum.accumulate(source), 0)[1:]
            last = chunk[-1:]
            yield chunk


def peaks(chunks: Iterator[np.ndarray], events: Events) -> Iterator[Tags]:
    """A step is judged once `margin` steps on each side of it are known."""
    margin, window = events.margin, None
    for chunk in chunks:
        if window is None:
            window = silence = np.zeros((margin, chunk.shape[1]), np.float32)
        window = np.concatenate([window, chunk])
        if len(window) > 2 * margin:
            yield _peaks_within(window, margin, events)
            window = window[-2 * margin :]
    if window is not None:
        yield _peaks_within(np.concatenate([window, silence]), margin, events)


def _peaks_within(window: np.ndarray, margin: int, events: Events) -> Tags:
    pulse, inner = events.pulse, slice(margin, -margin)
    marked = window.copy()
    marked[:, events.background] = 0
    strength = correlate1d(marked.sum(1), pulse / (pulse @ pulse), mode="constant")
    highest = (strength == maximum_filter1d(strength, 2 * events.apart + 1)) & (strength >= PEAK_THRESHOLD)
    if events.apart:
        highest[1:] &= strength[1:] > strength[:-1]  # a flat top is one peak
    steps = np.flatnonzero(highest[inner])
    votes = np.einsum(
        "w,ewc->ec", pulse, marked[steps[:, None] + margin + np.arange(len(pulse)) - events.reach]
    )
    labels, confidence = np.full(len(strength[inner]), events.background), 1 - strength[inner].clip(0, 1)
    labels[steps] = votes.argmax(1)
    confidence[steps] = (1 - confidence[steps]) * votes.max(1) / votes.sum(1)
    return labels, confidence
