"""A trained model of whole examples: how its input is prepared, its networks, and its n-gram weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from gatework.base.notes import Note
from gatework.tasks.classify.networks import Shape, build_network
from gatework.tasks.classify.ngrams import NGrams
from gatework.tasks.classify.sequences import Sequences, logits_of
from gatework.tasks.classify.vocabulary import Vocabulary
from gatework.tasks.labelling.scaling import Scaling
from gatework.tasks.model_file import prefixed, rebuild, section

MOST_TOKENS_READ = 400  # by the networks: the first and the last half of so many. N-grams cover all the text.
MOST_MEMBERS = 32
_AT_ONCE = 2**21  # characters or values that are prepared together


class Blueprint(msgspec.Struct, frozen=True):
    """All that makes a model, but for its weights."""

    shape: Shape
    members: Annotated[int, msgspec.Meta(ge=1, le=MOST_MEMBERS)]
    tokens: tuple[str, ...]
    scaling: Scaling | None

    def __post_init__(self) -> None:
        expected = (0, self.scaling.diff_std) if self.scaling else (len(self.tokens) + 1, ())
        if (self.shape.tokens, self.shape.diff_std) != expected:
            raise ValueError("the network does not match its input")


class Ensemble(nn.Module):
    """The mean of the members' logits, times a gain that was fitted on validation data."""

    gain: Tensor

    def __init__(self, shape: Shape, members: int) -> None:
        super().__init__()
        self.shape = shape
        self.members = nn.ModuleList(build_network(shape) for _ in range(members))
        self.register_buffer("gain", torch.ones(()))

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        return self.gain * torch.stack([member(x, lengths) for member in self.members]).mean(0)


@dataclass(frozen=True, eq=False)
class Model:
    encoder: Vocabulary | Scaling
    network: Ensemble
    ngrams: NGrams | None = None

    def probabilities(self, items: Sequence[Any], exclusive: bool = True) -> np.ndarray:
        """(items, classes). They add up to 1 if the classes are `exclusive`."""
        logits = torch.from_numpy(self.outputs(items))
        return (logits.softmax(1) if exclusive else logits.sigmoid()).numpy()

    def outputs(self, items: Sequence[Any]) -> np.ndarray:
        """(items, outputs): logits, or scaled numbers."""
        parts, sizes = [], np.cumsum([getattr(item, "size", len(item)) + 1 for item in items])
        bounds = [0, *np.flatnonzero(np.diff(sizes // _AT_ONCE)) + 1, len(items)]
        for start, stop in pairwise(bounds):
            sequences = encode(self.encoder, items[start:stop])
            read = sequences.ends(MOST_TOKENS_READ) if self.ngrams else sequences
            logits = logits_of(self.network, read, np.arange(stop - start))
            parts.append(logits + self.ngrams.logits(sequences) if self.ngrams else logits)
        return np.concatenate(parts)

    def doubts(self, items: Sequence[Any], trained: tuple[int, int] | None) -> list[Note]:
        """A warning for items that are unlike those of training, whose `length_range` was `trained`."""
        if isinstance(self.encoder, Vocabulary):
            return self.encoder.doubts(items)
        (shortest, longest), lengths = trained or (0, 2**62), np.array([*map(_length, items)])
        if not len(odd := lengths[(2 * lengths < shortest) | (lengths / 2 > longest)]):
            return self.encoder.doubts(items)
        text = (
            f"The model was trained on signals of {_range(shortest, longest)} steps, and "
            f"{len(odd):,} of these {len(items):,} have {_range(odd.min(), odd.max())}. "
            "Its results there mean little. Cut or resample them as for training."
        )
        return [Note(text, "warning")]

    @property
    def blueprint(self) -> Blueprint:
        tokens = self.encoder.tokens if isinstance(self.encoder, Vocabulary) else ()
        scaling = self.encoder if isinstance(self.encoder, Scaling) else None
        return Blueprint(self.network.shape, len(self.network.members), tokens, scaling)

    def tensors(self) -> dict[str, Tensor]:
        arrays = vars(self.ngrams) if self.ngrams else {}
        ngrams = prefixed({name: torch.from_numpy(array) for name, array in arrays.items()}, "ngrams")
        return prefixed(self.network.state_dict(), "network") | ngrams

    @classmethod
    def rebuild(cls, blueprint: Blueprint, tensors: Mapping[str, Tensor]) -> "Model":
        network = rebuild(lambda: Ensemble(blueprint.shape, blueprint.members), section(tensors, "network"))
        if blueprint.scaling:
            return cls(blueprint.scaling, network)
        keys, weight = tensors["ngrams/keys"].long(), tensors["ngrams/weight"].float()
        if weight.shape != (len(keys) + 1, blueprint.shape.classes) or not weight.isfinite().all():
            raise ValueError("the n-grams do not match their weights")
        if keys.dim() != 1 or (keys.diff() <= 0).any():
            raise ValueError("the n-grams are out of order")
        return cls(Vocabulary(blueprint.tokens), network, NGrams(keys.numpy(), weight.numpy()))


def encode(encoder: Vocabulary | Scaling, items: Sequence[Any]) -> Sequences:
    if isinstance(encoder, Vocabulary):
        return encoder.encode(items)
    scaled = Sequences.of(encoder(np.concatenate(items)), [*map(len, items)])
    if not np.isnan(scaled.values).any():
        return scaled
    filled = [*map(_without_gaps, scaled)]
    return Sequences.of(np.concatenate(filled), [*map(len, filled)])


def length_range(signals: Sequence[np.ndarray], earlier: Sequence[int] | None = None) -> tuple[int, int]:
    """The steps of the shortest and the longest signal, those of an `earlier` range among them."""
    lengths = [*map(_length, signals), *(earlier or ())]
    return min(lengths), max(lengths)


def _length(signal: np.ndarray) -> int:
    """Without the padding of NaN at its end."""
    if signal[-1, 0] == signal[-1, 0]:
        return len(signal)
    return int(np.flatnonzero(~np.isnan(signal).all(1)).max(initial=0)) + 1


def _range(least: int, most: int) -> str:
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"


def _without_gaps(signal: np.ndarray) -> np.ndarray:
    """Gaps at the end are padding, and are cut. Others are bridged, and an empty channel takes the mean."""
    known = ~np.isnan(signal)
    steps = np.arange(np.flatnonzero(known.any(axis=1)).max(initial=0) + 1)
    signal, known = signal[steps], known[steps]
    for channel in np.flatnonzero(~known.all(axis=0)):
        have = known[:, channel]
        signal[:, channel] = np.interp(steps, steps[have], signal[have, channel]) if have.any() else 0
    return signal
