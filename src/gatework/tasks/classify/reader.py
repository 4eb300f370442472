"""From whatever a `Classifier` is given to examples and their labels."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.progress import Progress
from gatework.base.wording import count, listing, option
from gatework.data.labelled.example_tables import Examples, ExampleSchema
from gatework.data.labelled.examples import as_examples, read_examples
from gatework.data.labelled.label_sets import (
    as_lists,
    given_lists,
    holds_lists,
    merged_rows,
    with_commas,
)
from gatework.data.labelled.labels import BLANK, Label, LabelOptions
from gatework.data.labelled.signals import check_channels
from gatework.tasks.labelling.estimator import is_path


@dataclass(frozen=True)
class Reader:
    """Reads for a new model, or as a trained one's data was read.

    Attributes:
        options: What the user has said about the data.
        progress: Receives the notes.
        several: Whether an example may have several labels, or None to detect it.
        like: The trained model's schema, as are the `classes`.
        channels: How many it takes, if it reads signals.
    """

    options: LabelOptions
    progress: Progress
    several: bool | None
    like: ExampleSchema | None = None
    classes: Sequence[Label] = ()
    channels: int | None = None

    def examples(self, X: Any, tables: bool = False) -> Examples:
        """`tables` says that X holds the labels too, so that strings in it are paths."""
        if hasattr(X, "nnz"):
            raise InputError("Cannot classify a sparse matrix. Give the texts themselves, or a dense array.")
        if hasattr(X, "__array__") and not hasattr(X, "__iter__"):
            X = np.asarray(X)
        sources = list(X) if isinstance(X, list | tuple) and X else [X]
        options, like, classes = self.options, self.like, self.classes
        framed = isinstance(X, pd.DataFrame) and X.shape[1] > 1
        worded = framed and any(dtype.kind in "OU" for dtype in X.dtypes)
        if (
            is_path(X)
            or isinstance(sources[0], os.PathLike)
            or (framed and like and like.values and (like.label or like.series))
            or (
                tables
                and all(isinstance(s, pd.DataFrame) or (is_path(s) and os.path.exists(s)) for s in sources)
            )
        ):
            examples = read_examples(sources, options, like, classes)
        elif worded:
            examples = read_examples(sources, options, like or ExampleSchema("text"), classes)
        else:
            examples = as_examples(X, like)
        if like and examples.schema.kind != like.kind:
            raise InputError(f"This model reads {like.kind}s, and these are {examples.schema.kind}s.")
        if self.channels is not None:
            check_channels(examples.items, self.channels, "Signal")
        self.progress.show(examples.notes)
        return examples

    def labelled(self, X: Any, y: Any) -> Examples:
        """The examples that have labels. Where one may have several, the labels are tuples."""
        examples = self.examples(X, y is None)
        like, classes, several = self.like, self.classes, self.several
        labels: np.ndarray | None
        if lists := None if y is None else given_lists(y):
            labels, columns = lists
            if like and not isinstance(y, pd.DataFrame) and len(columns or ()) == len(classes):
                named = (tuple(classes[at] for at in row) for row in labels)
                labels, columns = np.fromiter(named, object, len(labels)), [*classes]
            schema = replace(examples.schema, label_columns=tuple(map(str, columns or ())))
            examples = replace(examples, schema=schema)
        else:
            labels = examples.labels if y is None else np.asarray(y, object)
        if labels is None and like and like.label_columns:
            raise InputError(f"The labels need all the columns {listing(like.label_columns, 20)}. Add them.")
        if labels is None:
            raise InputError(
                f"There are no labels. Name their column with {option('label')}, or give the folder that "
                "holds the folders of the classes. In Python, give y, or check the paths."
            )
        if labels.shape not in ((len(examples.items),), (len(examples.items), 1)):
            raise InputError(
                f"X has {len(examples.items):,} examples, and y the shape {labels.shape}. "
                "Give one label for each."
            )
        labels = labels.ravel()
        if several is False and (lists or examples.schema.label_columns):
            raise InputError(
                "This model gives each example one label, and these have several. Train a new one."
            )
        if not lists and (
            several or examples.schema.label_columns or self._detects_lists(labels, y, several)
        ):
            spaced = several and not examples.schema.label_columns
            labels = as_lists(with_commas(labels, classes) if spaced else labels)
        kept = np.flatnonzero(pd.Series(labels).fillna(BLANK) != BLANK)
        if not len(kept):
            raise InputError(
                f"Every label is blank. Fill them in, or name another column with {option('label')}."
            )
        if len(kept) < len(labels):
            self.progress.warn(f"Left out {count(len(labels) - len(kept), 'example')} with no label.")
        examples = replace(
            examples, items=[examples.items[row] for row in kept.tolist()], labels=labels[kept]
        )
        if several is None and y is None and not like and _repeats_with_other_labels(examples):
            self.progress.warn(
                "Many texts come again with another label. If a text may have several, add --multilabel / "
                "multilabel=True."
            )
        return merged_rows(examples) if several and y is None else examples

    def _detects_lists(self, labels: np.ndarray, y: Any, several: bool | None) -> bool:
        if found := several is None and y is None and holds_lists(labels):
            self.progress.note(
                "Took the labels for lists. If each is one label, add --single-label / multilabel=False."
            )
        return found


def _repeats_with_other_labels(examples: Examples) -> bool:
    """Whether that adds a twentieth to the texts, which is more than slips in labelling do."""
    if examples.schema.kind != "text":
        return False
    return len({*zip(examples.items, np.asarray(examples.labels), strict=True)}) > 1.05 * len(
        {*examples.items}
    )
