"""Recognises a model's training data when it is offered for scoring, though the model keeps none of it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gatework.base.notes import Note
from gatework.base.overwriting import FilePath
from gatework.base.wording import listing

_FREQUENCIES = (2, 3, 5, 7, 9, 12)
_MOST_VALUES = 2**19  # that are summarised
_MOST_FILES = 100
_TOLERANCE = 0.3  # independent samples differ by about 1, and a rounded copy by far less


@dataclass(frozen=True)
class Footprint:
    """The size of a data set, six averages over it to two decimals, and the names of its files.

    The averages are of sines of the standardised values: samples of the empirical characteristic function.
    Unlike a hash they survive rounding, and they are too few and too coarse to give a value back.
    """

    items: int
    values: int
    moments: tuple[float, ...]
    files: tuple[str, ...] = ()

    @classmethod
    def of(cls, items: Sequence[str] | Sequence[np.ndarray], files: Iterable[FilePath] = ()) -> "Footprint":
        """`items` are texts, or arrays of (steps, channels)."""
        sizes = np.array([getattr(item, "size", len(item)) for item in items])
        first = items[: int(np.searchsorted(sizes.cumsum(), _MOST_VALUES)) + 1]
        if isinstance(first[0], str):
            text = "".join(map(str, first))[:_MOST_VALUES].encode("utf-32-le", "surrogatepass")
            values = np.frombuffer(text, "<u4")[:, None] * 0.618034 % 1  # spreads any script evenly
        else:
            rows = _MOST_VALUES // np.shape(first[0])[1] + 1
            values = np.concatenate([item[:rows] for item in first], dtype=float).clip(-1e30, 1e30)
        known = [column[~np.isnan(column)] for column in values.T]
        scaled = np.concatenate([(x - x.mean()) / (x.std() or 1) for x in known if len(x)] or [np.zeros(1)])
        moments = [np.sin(k * scaled + k).sum() / math.sqrt(len(scaled)) for k in _FREQUENCIES]
        names = sorted({Path(file).name for file in files})[:_MOST_FILES]
        return cls(len(items), int(sizes.sum()), tuple(np.round(moments, 2).tolist()), tuple(names))

    def matches(self, other: "Footprint") -> bool:
        if (self.items, self.values, len(self.moments)) != (other.items, other.values, len(other.moments)):
            return False
        return math.dist(self.moments, other.moments) <= _TOLERANCE * math.sqrt(len(self.moments))


def overlap_note(trained: Footprint | None, scored: Footprint) -> Note:
    """What can be said on whether the data that is being scored was trained on."""
    if trained and trained.matches(scored):
        return Note("The model was trained on this very data, so these scores flatter it.", "warning")
    if trained and (same := sorted({*trained.files} & {*scored.files})):
        text = (
            f"Training read a file called {listing(same)} too. Any rows that they share flatter these scores."
        )
        return Note(text, "warning")
    return Note("These scores assume new data: the model keeps no rows, so it cannot tell which it has seen.")
