"""A tagger as a stream: a block and a state in, as many labels out, for the steps `delay` earlier."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gatework.tasks.classify.networks import real_steps
from gatework.tasks.export.graph import Graph, Port, Run, largest_gap, stacked
from gatework.tasks.export.signals import signal_like
from gatework.tasks.export.steps import Scale, StateLayout, carried
from gatework.tasks.tag.model import PEAK_THRESHOLD, peaks
from gatework.tasks.tag.tagger import Tagger
from gatework.tasks.tag.timing import Events

_MOST_TIES = 4  # steps at which rounding may decide between two neighbours for a peak


def graph(model: Tagger) -> Graph:
    return TagGraph(model)


class TagGraph(Graph):
    def __init__(self, model: Tagger) -> None:
        super().__init__()
        self.source, self.network, self.events = model.model_, model.model_.network, model.model_.events
        self.classes, self.scale = model.classes_.tolist(), Scale(self.source.scaling)
        self.names, self.frame = self.add_names(self.classes), self.network.shape.frame
        self.example_steps = 7 * self.frame
        channels, classes = len(self.source.scaling.mean), len(self.classes)
        self.margin = self.events.margin if self.events else 0
        self.delay = self.network.lag + self.margin
        history, _, earlier = self.network.initial_state(torch.zeros(1, 1, channels))
        shapes = {"history": history.shape[1:], "earlier": earlier.shape[1:], "real": (self.delay,)}
        shapes |= {"started": (1, 1)} | ({"window": (2 * self.margin, classes)} if self.events else {})
        self.layout = StateLayout(self.network.recurrent, **shapes)
        steps, state = ("batch", "steps"), Port(np.float32, ("batch", self.layout.size))
        self.inputs = {
            "signals": Port(np.float64, (*steps, channels)),
            "lengths": Port(np.int64, ("batch",)),
            "state": state,
        }
        self.outputs = {
            "prediction": Port(str, steps),
            "confidence": Port(np.float32, steps),
            "probabilities": Port(np.float32, (*steps, classes)),
            "valid": Port(np.bool_, steps),
            "next_state": state,
        }
        self.description = {
            "classes": self.classes,
            "background": self.classes[self.events.background] if self.events else None,
            "channels": model.schema_.channels,
            "rate": model.schema_.rate,
            "frame": self.frame,
            "delay": self.delay,
        }

    def forward(self, signals: Tensor, lengths: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        hx, kept = self.layout.unpack(state)
        batch, steps, _ = signals.shape
        real = real_steps(lengths, steps)
        # A gap repeats the value before it, and so do the steps after a recording's end.
        x = torch.where(real[..., None], self.scale(signals), torch.nan)
        x = carried(torch.cat([kept["history"][:, -1:], x], 1))[:, 1:]
        history = torch.where(kept["started"] > 0, kept["history"], self.network.initial_state(x)[0])
        logits, (kept["history"], hx, kept["earlier"]) = self.network(x, (history, hx, kept["earlier"]))
        # This fails unless the block is whole frames. A shorter answer would shift all later labels.
        chances = logits.reshape(batch, steps, len(self.classes)).softmax(2)
        real = torch.cat([kept["real"], real.float()], 1)
        kept["real"], kept["started"] = real[:, steps:], torch.ones_like(kept["started"])
        chances = chances * real[:, self.margin : self.margin + steps, None]
        if self.events:
            window = torch.cat([kept["window"], chances], 1)
            kept["window"], chances = window[:, steps:], window[:, self.margin : -self.margin]
            labels, confidence = _peaks(window, self.margin, self.events)
        else:
            labels, confidence = chances.argmax(2), chances.amax(2)
        valid = real[:, :steps] > 0
        named = self.names(torch.where(valid, labels, -1))
        return named, confidence * valid, chances, valid, self.layout.pack(hx, kept)

    def difference(self, run: Run, random: np.random.Generator) -> float:
        """On recordings of unequal lengths, in blocks of unequal sizes."""
        sizes = np.array([1, 150 * self.frame + 1, 400 * self.frame])
        items = [signal_like(self.source.scaling, steps, random) for steps in sizes]
        total = sizes.max() + self.delay + -self.delay % self.frame
        signals = stacked([*items, np.zeros((total, items[0].shape[1]))], 0.0)[:-1]
        state, done, blocks = np.zeros((len(items), self.layout.size), np.float32), 0, []
        for block in np.split(signals, np.array([1, 4, 100]) * self.frame, 1):
            blocks.append(run(signals=block, lengths=sizes - done, state=state))
            state, done = blocks[-1].pop("next_state"), done + block.shape[1]
        whole = {name: np.concatenate([block[name] for block in blocks], 1) for name in blocks[0]}
        found = {name: values[whole["valid"]] for name, values in whole.items()}
        expected = np.concatenate([chunk for item in items for chunk in self.source.probabilities([item])])
        gap = largest_gap(found["probabilities"], expected)
        if np.isinf(gap):
            return gap
        number = {str(name): index for index, name in enumerate(self.classes)}
        labels = np.array([number.get(name, -1) for name in found["prediction"]])
        recordings = np.split(found["probabilities"], sizes.cumsum()[:-1])
        return max(gap, labels_gap(labels, found["confidence"], recordings, self.events))


def labels_gap(
    labels: np.ndarray, confidence: np.ndarray, recordings: list[np.ndarray], events: Events | None
) -> float:
    """How far an export's first labels are from those that its own probabilities call for.

    The model's probabilities would not do, since a peak may move at the slightest change.
    """
    if events is None:
        probabilities = np.concatenate(recordings)
        chosen = probabilities[np.arange(len(labels)), labels]
        return largest_gap(np.stack([chosen, confidence]), np.stack([probabilities.max(1)] * 2))
    tags = [pair for recording in recordings for pair in peaks(iter([recording]), events)]
    expected, sureness = (np.concatenate(part)[: len(labels)] for part in zip(*tags, strict=True))
    same = labels == expected
    if (~same).sum() > _MOST_TIES + 0.02 * (expected != events.background).sum():
        return np.inf
    return largest_gap(confidence[: len(labels)][same], sureness[same])


def _peaks(window: Tensor, margin: int, events: Events) -> tuple[Tensor, Tensor]:
    """The labels and their confidence, (B, T), from probabilities (B, margin + T + margin, classes)."""
    pulse, classes = torch.from_numpy(events.pulse), window.shape[2]
    marked = (window * (torch.arange(classes) != events.background)).transpose(1, 2)
    votes = functional.conv1d(marked, pulse.expand(classes, 1, -1), padding=events.reach, groups=classes)
    total = votes.sum(1, keepdim=True)
    strength = total / float(events.pulse @ events.pulse)
    # As an image, because `max_pool1d` fixes the length of an export.
    highest = functional.max_pool2d(strength[:, None], (1, 2 * events.apart + 1), 1, (0, events.apart))[:, 0]
    is_peak = (strength == highest) & (strength >= PEAK_THRESHOLD)
    if events.apart:
        is_peak = is_peak & (strength > functional.pad(strength, (1, 0))[..., :-1])
    labels = torch.where(is_peak, votes.argmax(1, keepdim=True), events.background)
    strength = strength.clamp(0, 1)
    confidence = torch.where(is_peak, strength * votes.amax(1, keepdim=True) / total, 1 - strength)
    return labels[:, 0, margin:-margin], confidence[:, 0, margin:-margin]
