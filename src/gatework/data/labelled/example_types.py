"""Labelled examples, and the record of how they were read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from gatework.base.notes import Note


@dataclass(frozen=True)
class ExampleSchema:
    """How examples were read. A model file keeps it, so that later tables are read the same way.

    Attributes:
        kind: What each example is.
        label: The column of the labels.
        values: The columns of the text; of the steps; or, with `series`, of the channels.
        series: The columns that tell the signals apart, where a row is one step.
        label_first: Whether to look for unnamed labels from the left.
        missing: The codes for missing values.
        label_columns: The 0/1 columns, where each label has one.
    """

    kind: Literal["text", "signal"]
    label: str | None = None
    values: tuple[str, ...] = ()
    series: tuple[str, ...] = ()
    label_first: bool = True
    missing: tuple[str, ...] = ()
    label_columns: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Examples:
    """Texts or signals.

    Attributes:
        items: Strings, or (steps, channels) arrays with NaN in their gaps.
        labels: (items,) strings, blank where an item has none.
        schema: How they were read.
        notes: What the user should be told about that.
        item_of_row: (rows,), where an item takes several rows of a table.
        names: Of such items.
        identifiers: The ids and times of the input, as written, with a row for each of its rows or files.
    """

    items: Sequence[Any]
    labels: np.ndarray | None
    schema: ExampleSchema
    notes: tuple[Note, ...] = ()
    item_of_row: np.ndarray | None = None
    names: Sequence[str] = ()
    identifiers: pd.DataFrame | None = None
