"""The options with which regression data is read, the data, and the record of how it was read."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.wording import option, quote
from gatework.data.labelled.labels import LabelOptions
from gatework.data.values.names import Names

Kind = Literal["text", "signal", "step"]
LIFE = "remaining life"  # the name of a target that is counted, and not read
MOST_TARGETS = 100


@dataclass(frozen=True)
class TargetOptions(LabelOptions):
    """Each field is the `Regressor`'s option of that name."""

    target: Names = None
    per: str | None = None
    remaining_life: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.per not in (None, "step", "example"):
            raise InputError(f"{option('per')} cannot be {quote(self.per)}. Choose 'step' or 'example'.")
        cap = math.inf if self.remaining_life is None else self.remaining_life
        if isinstance(cap, bool) or not (isinstance(cap, numbers.Real) and cap > 0):
            raise InputError(
                f"{option('remaining_life')} cannot be {quote(cap)}. Give the most that is told apart, "
                "such as 125, or inf."
            )


@dataclass(frozen=True)
class RegressionSchema:
    """How data was read. A model file keeps it, so that later data is read the same way.

    Attributes:
        kind: What gets a number.
        targets: Their names.
        inputs: The columns of the text; of the channels; or, where a row is a signal, of its steps.
        series: The columns that tell the signals or the recordings apart.
        time: The columns that order the steps.
        categories: For each column of words, its values. Each becomes a 0/1 channel.
        seasons: Each adds two channels, the sine and the cosine of the time within it.
        columns: All those of the training table, by which a table without a header is understood.
        missing: The codes for missing values.
        spacing: The usual seconds from step to step, where the times are dates.
    """

    kind: Kind
    targets: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    series: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    seasons: tuple[Literal["year", "week", "day"], ...] = ()
    columns: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    spacing: float | None = None

    @property
    def channels(self) -> list[str]:
        """The names of a recording's channels, in order."""
        marks = [f"{name}={value}" for name, values in self.categories.items() for value in values]
        return [
            *self.inputs,
            *marks,
            *(f"{wave}({name})" for name in self.seasons for wave in ("sin", "cos")),
        ]

    @property
    def series_channels(self) -> list[int]:
        """The channels that say which series a step belongs to."""
        owners = [name for name, values in self.categories.items() for _ in values]
        return [place for place, name in enumerate(owners, len(self.inputs)) if name in self.series]


@dataclass(frozen=True, eq=False)
class Observations:
    """Texts, signals or recordings, with their targets.

    Attributes:
        items: Strings, or (steps, channels) arrays with NaN in their gaps.
        targets: (items, targets), or for steps (the steps of all items, targets), with NaN where missing.
        schema: How they were read.
        notes: What the user should be told about that.
        order: (rows,), the prediction that belongs to each row of the input, unless they are in order.
        identifiers: The ids and times of the input, as written, with a row for each of its rows or files.
        names: Of the items.
    """

    items: Sequence[Any]
    targets: np.ndarray | None
    schema: RegressionSchema
    notes: tuple[Note, ...] = ()
    order: np.ndarray | None = None
    identifiers: pd.DataFrame | None = None
    names: Sequence[str] = ()
