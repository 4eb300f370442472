"""Truncated backpropagation: rows read on through the recordings, each carrying its state between pieces."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gatework.base.wording import count
from gatework.layers import truncated
from gatework.tasks.estimator import HeldOut
from gatework.tasks.model_file import inherit
from gatework.tasks.tag.model import peaks
from gatework.tasks.tag.network import DELAY, Shape, TagNetwork
from gatework.tasks.tag.scores import pair_events
from gatework.tasks.tag.timing import Events
from gatework.tasks.training import ranks
from gatework.tasks.training.loop import History, Run, Stage, seeded, train
from gatework.tasks.training.sampler import Sampler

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

    def __getitem__(self, index: slice | tuple[slice, slice]) -> "_Windows":
        return _Windows(*(each[index] for each in vars(self).values()))

    def to(self, device: torch.device) -> "_Windows":
        return _Windows(*(each.to(device) for each in vars(self).values()))


class _Corpus:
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
        by_class = np.split(order, ends)[:-1]
        self.examples = [steps[:: len(steps) // 10_000 + 1].copy() for steps in by_class if len(steps)]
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
        labelled = read - DELAY * self.frame
        counted = (starts <= labelled) & (labelled < end)
        if held:
            counted &= (anchors[:, None] <= labelled) & (labelled < anchors[:, None] + self.block)
        labelled = labelled.clip(starts, end - 1)
        parts = self.labels[labelled].astype(np.int64), self.shares[labelled].astype(np.float32)
        x = self.values[np.minimum(read, end - 1)]
        return _Windows(*map(torch.from_numpy, (x, *parts, counted & (self.held[labelled] == held))))

    def draw(self, generator: np.random.Generator) -> _Windows:
        """A quarter of the rows are sure to hold a class picked at random, however rare it is."""
        anchors = generator.integers(len(self.labels), size=ROWS)
        picked = generator.integers(len(self.examples), size=ROWS // 4)
        anchors[: ROWS // 4] = [generator.choice(self.examples[label]) for label in picked]
        before = generator.integers((PIECES * PIECE - DELAY) * self.frame, size=ROWS)
        windows = self._windows(anchors, before, PIECES * PIECE, held=False)[ranks.shard(ROWS)]
        if self.events:  # an event is a shape, whereas a state may well be a level
            gain, offset = torch.randn(2, len(windows.x), 1, self.values.shape[1])
            windows.x.mul_(1 + 0.15 * gain).add_(0.3 * offset)
        return windows

    def validation(self) -> _Windows:
        frames = 2 * PIECE + -(-self.block // self.frame) + DELAY
        return self._windows(self.held_starts, 2 * PIECE * self.frame, frames, held=True)


def _loss(logits: Tensor, windows: _Windows, background: int) -> tuple[Tensor, Tensor]:
    """The summed cross-entropy of (B, T, classes) logits, and the number of steps in it."""
    logs = logits.transpose(1, 2).log_softmax(1)  # torch is slow on a short last axis
    own = logs.gather(1, windows.labels[:, None])[:, 0]
    return -(
        torch.lerp(logs[:, background], own, windows.shares) * windows.counted
    ).sum(), windows.counted.sum()


def _new_network(shape: Shape, labels: np.ndarray, seed: int, earlier: TagNetwork | None) -> TagNetwork:
    with seeded(seed):
        network = TagNetwork(shape)
    prior = np.log(np.bincount(labels, minlength=shape.classes).clip(1) / len(labels))
    network.output.bias.data.copy_(torch.from_numpy(np.tile(prior, shape.frame)))
    if earlier:
        weights = earlier.state_dict()
        for name, tensor in network.output.state_dict(prefix="output.").items():  # its rows: frame by class
            known = weights[name].unflatten(0, (shape.frame, -1))
            tensor.unflatten(0, (shape.frame, -1))[:, : known.shape[1]].copy_(known)
            weights[name] = tensor
        inherit(network, weights)
    return network


def train_network(
    values: Sequence[np.ndarray],
    labels: Sequence[np.ndarray],
    shape: Shape,
    events: Events | None,
    epochs: float | None,
    run: Run,
    device: torch.device,
    earlier: TagNetwork | None,
) -> tuple[TagNetwork, History, HeldOut | None]:
    """`values` are scaled and have no gaps. A warm start begins from an `earlier` network."""
    corpus, piece = _Corpus(values, labels, events, shape.frame), PIECE * shape.frame
    network = _new_network(shape, corpus.labels, run.seed, earlier).to(device)

    def plan(_: int, generator: np.random.Generator) -> list[_Windows]:
        windows = corpus.draw(generator).to(device)
        return [windows[:, start : start + piece] for start in range(0, windows.x.shape[1], piece)]

    sampler = Sampler(plan)

    def loss(generator: np.random.Generator) -> Tensor:
        windows = sampler.next(generator)
        logits, state = network(windows.x, sampler.carried)
        sampler.carry(state)
        total, steps = _loss(logits, windows, corpus.background)
        return total / steps.clamp_min(1)

    held = corpus.validation().to(device) if len(corpus.held_starts) else None

    def validate() -> float:
        assert held
        pieces = truncated(network, held.x, piece)
        totals, steps = zip(*(_loss(y, held[:, part], corpus.background) for part, y in pieces), strict=True)
        return float(sum(totals) / sum(steps))

    batches = len(corpus.labels) / (ROWS * piece)
    steps = math.ceil(epochs * max(batches, 1)) if epochs else int(np.clip(40 * batches, 600, 8000))
    stage = Stage(
        "Training", steps, 5e-3, 0.05, average_over=steps // 20 + 1, check_every=steps // 15 + 1, patience=8
    )
    history = train(network, loss, validate if held else None, stage, run, sampler)
    return network, history, _held_out(network, held, corpus) if held else None


@torch.no_grad()
def _held_out(network: TagNetwork, held: _Windows, corpus: _Corpus) -> HeldOut | None:
    """The accuracy on the held-out blocks, or the F1 of their events."""
    labels, shares, counted = (each.cpu().numpy() for each in (held.labels, held.shares, held.counted))
    rows = (network(x[None])[0][0].softmax(1).cpu().numpy() for x in held.x)  # each (T, classes)
    if (events := corpus.events) is None:
        right = np.stack([row.argmax(1) for row in rows]) == labels
        commonest = labels == np.bincount(corpus.labels).argmax()
        sample, baseline = count(counted.sum(), "held-out step"), float(commonest[counted].mean())
        return HeldOut(
            "Accuracy", float(right[counted].mean()), True, sample, baseline, "The commonest label"
        )
    truth = np.where(shares == 1, labels, events.background)  # the peaks of the pulses
    if not len(kinds := truth[counted & (truth != events.background)]):
        return None
    found = np.stack([np.concatenate([tags for tags, _ in peaks(iter([row]), events)]) for row in rows])
    even = np.full_like(truth, events.background)
    even[:, :: counted.sum() // len(kinds)] = np.bincount(kinds).argmax()
    score, baseline = (_event_f1(truth, each, counted, events) for each in (found, even))
    sample = count(len(kinds), "held-out event")
    return HeldOut("F1", score, True, sample, baseline, "The commonest label at even intervals")


def _event_f1(truth: np.ndarray, predicted: np.ndarray, counted: np.ndarray, events: Events) -> float:
    """From (B, T) classes. An event at the edge of a block may be paired with one just outside it."""
    truth, predicted, counted = truth.ravel(), predicted.ravel(), counted.ravel()
    true, found = np.flatnonzero(truth != events.background), np.flatnonzero(predicted != events.background)
    i, j = pair_events(true, found, events.reach).T
    same = truth[true[i]] == predicted[found[j]]
    hits, false = counted[true[i[same]]].sum(), counted[np.delete(found, j[same])].sum()
    return float(2 * hits / (counted[true].sum() + hits + false))
