"""Measures of what a layer's units do on real input."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gatework.layers.flow import gradient_flow
from gatework.layers.sequence import SequenceLayer

SATURATED = 0.02  # this close to an end of its range, a gate passes almost no gradient
DEAD = 1e-3  # a unit whose output has a smaller standard deviation carries no information
RANGES = dict.fromkeys(["input", "forget", "output", "reset", "update"], (0.0, 1.0)) | {
    "candidate": (-1.0, 1.0)
}
_FORGET_GATES = ("forget", "update")


@dataclass(frozen=True, eq=False)
class InspectedSequence:
    """One sequence on its way through one layer, with what a reader needs to recognise it.

    An input step is a token or a sample. Recurrent step k covers `stride` of them, from `first + k * stride`.

    Args:
        title: Names the example. Consecutive sequences with one title are one example in several layers.
        layer: The recurrent layer.
        x: (T, I), the layer's input.
        part: Names the layer, in a model that has several.
        influence: (input steps,), each step's saliency: how strongly it moves the prediction, either way.
        predicts_at_end: Whether the prediction follows the last step, so that the influence shows how far
            back the model looks.
        tokens: The text of each input step.
        signal: (input steps, channels), the values to draw above the gates.
        channels: The name of each of the signal's channels.
        stride: Input steps in one recurrent step.
        first: The input step at which the first recurrent step starts.
        attention: (tokens, source tokens), a decoder's attention weights.
        source: The text of each source token.
        remark: What a reader must know to judge the rest.
        attribution: (input steps,), positive where a step speaks for the prediction, and negative against.
        prediction: What was predicted, in words that can follow "for" and "against".
    """

    title: str
    layer: SequenceLayer
    x: Tensor
    part: str = ""
    influence: np.ndarray | None = None
    predicts_at_end: bool = False
    tokens: Sequence[str] | None = None
    signal: np.ndarray | None = None
    channels: Sequence[str] = ()
    stride: int = 1
    first: int = 0
    attention: np.ndarray | None = None
    source: Sequence[str] = ()
    remark: str = ""
    attribution: np.ndarray | None = None
    prediction: str = "the prediction"


@contextmanager
def watching(network: nn.Module) -> Iterator[list[tuple[SequenceLayer, Tensor]]]:
    """Collect each call of the network's layers, as (layer, input), with the input ready for a gradient.

    Args:
        network: The module whose recurrent layers get a forward hook while the block runs.
    """
    calls: list[tuple[SequenceLayer, Tensor]] = []

    def note(layer: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        x = arguments[0] if arguments[0].requires_grad else arguments[0].detach().requires_grad_()
        calls.append((layer, x))
        return x, *arguments[1:]

    hooks = [
        each.register_forward_pre_hook(note) for each in network.modules() if isinstance(each, SequenceLayer)
    ]
    try:
        with torch.enable_grad():
            yield calls
    finally:
        for hook in hooks:
            hook.remove()


def only_row(layer: SequenceLayer, x: Tensor) -> Tensor:
    """(T, I) from a batch of one.

    Args:
        layer: Says whether the batch comes first.
        x: (T, 1, I) or (1, T, I), as the layer takes it.
    """
    return layer._time_major(x)[:, 0].detach()


def influence_of(score: Tensor, layer: SequenceLayer, x: Tensor) -> np.ndarray:
    """(T,): the saliency of each step of a layer's input, which is the norm of the score's gradient.

    Args:
        score: A scalar that rises with the model's confidence in its prediction.
        layer: The layer that read `x`.
        x: Its input, a batch of one, from `watching`.
    """
    (gradient,) = torch.autograd.grad(score, x, retain_graph=True, materialize_grads=True)
    return only_row(layer, gradient).double().norm(dim=1).numpy(force=True)


def attribution_of(score: Tensor, layer: SequenceLayer, x: Tensor) -> np.ndarray:
    """(T,): gradient times input, which estimates how much the score would fall if a step were zeros.

    Args:
        score: A scalar that rises with the model's confidence in its prediction.
        layer: The layer that read `x`.
        x: Its input, a batch of one, from `watching`.
    """
    (gradient,) = torch.autograd.grad(score, x, retain_graph=True, materialize_grads=True)
    return only_row(layer, gradient * x).double().sum(1).numpy(force=True)


@contextmanager
def evaluating(layer: nn.Module) -> Iterator[None]:
    """Put `layer` in evaluation mode while the block runs."""
    was_training = layer.training
    try:
        layer.eval()
        yield
    finally:
        layer.train(was_training)


def traced(sequence: InspectedSequence) -> dict[str, np.ndarray]:
    """Each gate and state of `sequence`, by name, as (layers * directions, T, H)."""
    with torch.no_grad(), evaluating(sequence.layer):
        return {
            name: value.float().numpy(force=True) for name, value in sequence.layer.trace(sequence.x).items()
        }


@dataclass(frozen=True, eq=False)
class Units:
    """Statistics of a layer's hidden units. S is layers * directions.

    Attributes:
        half_life: (S, H), in recurrent steps; infinite for a unit that forgets nothing.
        dead: (S, H), or the projection's width: whether the unit's output is constant.
        saturated: For each gate, the share of its values that lie at an end of its range.
        forget_gate: The gate that gives the half-lives; empty if they come from perturbing the state.
    """

    half_life: np.ndarray
    dead: np.ndarray
    saturated: dict[str, float]
    forget_gate: str


def measure(sequences: Sequence[InspectedSequence]) -> Units:
    """The half-lives, dead units and saturation of a layer.

    Args:
        sequences: Examples that all go through that layer.
    """
    traces = [traced(sequence) for sequence in sequences]
    values = {name: np.concatenate([trace[name] for trace in traces], 1) for name in traces[0]}
    # A user's cell may give a familiar name to something else, such as an exponential gate.
    gates = {
        n: RANGES[n] for n, v in values.items() if n in RANGES and RANGES[n][0] <= v.min() <= v.max() <= 1
    }
    saturated = {
        name: float(np.mean((values[name] < low + SATURATED) | (values[name] > high - SATURATED)))
        for name, (low, high) in gates.items()
    }
    forget_gate = next((name for name in _FORGET_GATES if name in gates), "")
    with np.errstate(divide="ignore"):
        if forget_gate:  # what is left after n steps is the product of n gates
            half_life = math.log(2) / np.abs(np.log(values[forget_gate].clip(1e-7)).mean(1, dtype=np.float64))
        else:
            half_life = _half_life_of_perturbation(max(sequences, key=lambda sequence: len(sequence.x)))
    return Units(half_life, values["hidden"].std(1, dtype=np.float64) < DEAD, saturated, forget_gate)


@torch.no_grad()
def _half_life_of_perturbation(sequence: InspectedSequence, trials: int = 16) -> np.ndarray:
    """Without a gate to read, perturb the state at random and see how fast each unit's deviation fades."""
    layer, x, generator = sequence.layer, sequence.x[:512], torch.Generator().manual_seed(0)
    x = x.unsqueeze(0 if layer.batch_first else 1).repeat_interleave(
        trials + 1, 0 if layer.batch_first else 1
    )
    states = [x.new_zeros(shape) for shape in layer._state_shapes(trials + 1)]
    states[0][:, 1:] = 0.01 * torch.randn(states[0][:, 1:].shape, generator=generator).sign().to(x)
    with evaluating(layer):
        hidden = layer.trace(x, states)["hidden"].double()
    if layer.bidirectional:
        hidden[1::2] = hidden[1::2].flip(1)
    left = ((hidden[:, :, 1:] - hidden[:, :, :1]).square().mean(2).sqrt() / 0.01).numpy(
        force=True
    )  # (S, T, H)
    steps = np.where((left < 0.5).any(1), (left < 0.5).argmax(1), left.shape[1] - 1)
    remaining = np.take_along_axis(left, steps[:, None], 1)[:, 0]
    return (steps + 1) * math.log(2) / np.abs(np.log(remaining.clip(1e-7, 1)))


def steps_used(sequences: Sequence[InspectedSequence], share: float = 0.95) -> int:
    """How many last input steps hold this share of the influence, on average.

    Args:
        sequences: Examples, of which one at least has an influence.
        share: From 0 to 1.
    """
    total = np.zeros(max(len(p.influence) for p in sequences if p.influence is not None))
    for influence in (p.influence for p in sequences if p.influence is not None and p.influence.sum() > 0):
        total[: len(influence)] += influence[::-1] / influence.sum()
    return int(np.searchsorted(total.cumsum(), share * total.sum())) + 1 if total.any() else 0


def reach(sequence: InspectedSequence, fraction: float = 0.01) -> int:
    """How many input steps back the last output's gradient is still this fraction of its peak.

    Args:
        sequence: The layer and its input.
        fraction: From 0 to 1.
    """
    flow = gradient_flow(sequence.layer, sequence.x, log=True)
    return (len(flow) - int((flow >= flow.max() + math.log10(fraction)).int().argmax())) * sequence.stride
