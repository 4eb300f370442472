"""Truncated backpropagation: rows read on through the recordings, each carrying its state between pieces."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gatework.layers import truncated
from gatework.tasks.tag.network import DELAY, Shape, TagNetwork
from gatework.tasks.tag.timing import Events
from gatework.tasks.training import ranks
from gatework.tasks.training.loop import History, Run, Stage, seeded, train

PIECE = 128  # frames that a gradient flows back
PIECES = 6  # that a row reads before it starts afresh somewhere else
ROWS = 16
_MOST_HELD_BLOCKS = 128


@dataclass(frozen=True, eq=False)
class _Windows:
    x: Tensor  # (B, T, channels)
    labels: Tensor  # (B, T): the class that each output should give, which lags behind x
    shares: Tensor  # (B, T): its probability; the rest goes to the background
    counted: Tensor  # (B, T), false where the loss does not count


class _Tape:
    """The recordings end to end. Blocks are held out all through them, as classes may come in turn."""

    def __init__(
        self, values: Sequence[np.ndarray], labels: Sequence[np.ndarray], events: Events | None, frame: int
    ) -> None:
        self.values, self.labels = np.concatenate(values), np.concatenate(labels)
        self.bounds = np.cumsum([0, *map(len, values)])
        self.frame, self.events, self.shares = frame, events, np.ones(len(self.labels), np.float16)
        classes = int(self.labels.max()) + 1
        self.background = events.background if events else 0
        self.block = max(min(2 * PIECE * frame, len(self.labels) // 100), 1)
        self.held, self.held_starts = self._hold_out(classes)
        order = np.argsort(np.where(self.held, classes, self.labels), kind="stable")
        ends = np.cumsum(np.bincount(self.labels[~self.held], minlength=classes))
        self.examples = [steps[:: len(steps) // 10_000 + 1].copy() for steps in np.split(order, ends)[:-1]]
        if events:
            self._spread(events)

    def _hold_out(self, classes: int) -> tuple[np.ndarray, np.ndarray]:
        blocks = len(self.labels) // self.block
        every = max(10, blocks // _MOST_HELD_BLOCKS)
        spare = np.bincount(self.labels, minlength=classes) // 2  # at least half of each class is trained on
        held, starts = np.zeros(len(self.labels), bool), []
        for start in np.arange(every // 2, blocks, every) * self.block:
            stop = min(start + self.block, self._recording_of(start)[1])
            inside = np.bincount(self.labels[start:stop], minlength=classes)
            if np.all(inside <= spare):
                spare -= inside
                held[start:stop] = True
                starts.append(start)
        return held, np.array(starts, np.int64)

    def _spread(self, events: Events) -> None:
        steps = np.flatnonzero(self.labels != events.background)
        kinds, (first, end) = self.labels[steps], self._recording_of(steps)
        for offset in sorted(
            range(-events.reach, events.reach + 1), key=abs, reverse=True
        ):  # the nearer wins
            inside = (first <= steps + offset) & (steps + offset < end)
            self.labels[steps[inside] + offset] = kinds[inside]
            self.shares[steps[inside] + offset] = events.pulse[offset + events.reach]

    def _recording_of(self, steps: np.ndarray | np.integer) -> tuple[np.ndarray, np.ndarray]:
        number = np.searchsorted(self.bounds, steps, side="right")
        return self.bounds[number - 1], self.bounds[number]

    def _windows(self, anchors: np.ndarray, before: np.ndarray | int, frames: int, held: bool) -> _Windows:
        """Windows that start `before` their anchors. Past a recording's end, its last step is repeated."""
        first, end = (each[:, None] for each in self._recording_of(anchors))
        starts = np.maximum((anchors - before)[:, None], first)
        frames = min(frames, -(-int((end - starts).max()) // self.frame) + DELAY)
        read = starts + np.arange(frames * self.frame)
        told = read - DELAY * self.frame
        counted = (starts <= told) & (told < end)
        if held:
            counted &= (anchors[:, None] <= told) & (told < anchors[:, None] + self.block)
        told = told.clip(starts, end - 1)
        parts = self.labels[told].astype(np.int64), self.shares[told].astype(np.float32)
        x = self.values[np.minimum(read, end - 1)]
        return _Windows(*map(torch.from_numpy, (x, *parts, counted & (self.held[told] == held))))

    def draw(self, generator: np.random.Generator) -> _Windows:
        """A quarter of the rows are sure to hold a class picked at random, however rare it is."""
        anchors = generator.integers(len(self.labels), size=ROWS)
        picked = generator.integers(len(self.examples), size=ROWS // 4)
        anchors[: ROWS // 4] = [generator.choice(self.examples[label]) for label in picked]
        before = generator.integers((PIECES * PIECE - DELAY) * self.frame, size=ROWS)
        whole = self._windows(anchors, before, PIECES * PIECE, held=False)
        windows = _Windows(*(each[ranks.share(ROWS)] for each in vars(whole).values()))
        if self.events:  # an event is a shape, whereas a state may well be a level
            gain, offset = torch.randn(2, len(windows.x), 1, self.values.shape[1])
            windows.x.mul_(1 + 0.15 * gain).add_(0.3 * offset)
        return windows

    def validation(self) -> _Windows:
        frames = 2 * PIECE + -(-self.block // self.frame) + DELAY
        return self._windows(self.held_starts, 2 * PIECE * self.frame, frames, held=True)


def _losses(network: TagNetwork, windows: _Windows, background: int) -> Iterator[tuple[Tensor, Tensor]]:
    """For each piece in turn, the summed cross-entropy and the number of steps in it."""
    device = network.roughness.device
    for part, logits in truncated(network, windows.x.to(device), PIECE * network.shape.frame):
        labels, shares, counted = (
            t[:, part].to(device) for t in (windows.labels, windows.shares, windows.counted)
        )
        logs = logits.transpose(1, 2).log_softmax(1)  # torch is slow on a short last axis
        own = logs.gather(1, labels[:, None])[:, 0]
        yield -(torch.lerp(logs[:, background], own, shares) * counted).sum(), counted.sum()


def train_network(
    values: Sequence[np.ndarray],
    labels: Sequence[np.ndarray],
    shape: Shape,
    events: Events | None,
    epochs: float | None,
    run: Run,
    device: torch.device,
) -> tuple[TagNetwork, History]:
    """`values` are scaled and have no gaps."""
    tape = _Tape(values, labels, events, shape.frame)
    with seeded(run.seed):
        network = TagNetwork(shape)
    prior = np.log(np.bincount(tape.labels) / len(tape.labels))
    network.output.bias.data.copy_(torch.from_numpy(np.tile(prior, shape.frame)))
    network.to(device)
    pieces: Iterator[tuple[Tensor, Tensor]] = iter(())
    left = 0  # pieces of the batch in hand

    def loss(generator: np.random.Generator) -> Tensor:
        nonlocal pieces, left
        if not left:
            windows = tape.draw(generator)
            pieces = _losses(network, windows, tape.background)
            left = math.ceil(windows.x.shape[1] / (PIECE * shape.frame))
        piece, left = next(pieces), left - 1
        return piece[0] / piece[1].clamp_min(1)

    held = tape.validation() if len(tape.held_starts) else None

    def validate() -> float:
        assert held
        totals, counts = zip(*_losses(network, held, tape.background), strict=True)
        return float(sum(totals) / sum(counts))

    batches = len(tape.labels) / (ROWS * PIECE * shape.frame)
    steps = math.ceil(epochs * max(batches, 1)) if epochs else int(np.clip(40 * batches, 600, 8000))
    stage = Stage(
        "Training", steps, 5e-3, 0.05, average_over=steps // 20 + 1, check_every=steps // 15 + 1, patience=8
    )
    return network, train(network, loss, validate if held else None, stage, run, settled=lambda: not left)
