"""What `Classifier`, `Tagger` and `Regressor` have in common: the options for reading, and classes."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from gatework.base.errors import InputError
from gatework.base.wording import listing, option, quote
from gatework.data.labelled.labels import (
    BLANK,
    Label,
    LabelOptions,
    check_classes,
    encode_labels,
    match_labels,
)
from gatework.data.values.names import Names, says
from gatework.tasks.estimator import Estimator


@dataclass(kw_only=True, eq=False, repr=False)
class TableEstimator(Estimator[nn.Module]):
    """A task that learns from a table of examples or of steps.

    Args:
        epochs: Passes over the data. By default it follows from the size of the data.
        series: The columns that tell signals or recordings apart, or "none".
        time: The time's columns, or "none" for row order.
        channels: The channels' columns. By default, the other numbers.
        missing: Codes that stand for a missing value, such as -200.
        decimal: The decimal mark, "." or ",".
        sheet: The sheet of a workbook.
    """

    epochs: float | None = None
    series: Names = None
    time: Names = None
    channels: Names = None
    missing: str | float | Sequence[str | float] | None = None
    decimal: str | None = None
    sheet: str | None = None

    @property
    def _kept_options(self) -> list[str]:
        """Later data keeps only those options of training that name no column."""
        unused = [role for role in ("time", "series") if says(getattr(self, role), "none")]
        return ["missing", "decimal", "sheet", *unused]


@dataclass(kw_only=True, eq=False, repr=False)
class LabelEstimator(TableEstimator):
    """A task that learns classes from a labelled table. It also takes the options of `TableEstimator`.

    Args:
        label: The labels' column: a name, a number from 1, "first" or "last". For WFDB, an annotator.
            A classifier also takes several 0/1 columns.

    Attributes:
        classes_: The labels, (classes,).
        class_counts_: How often each came in training, (classes,).
    """

    label: Names = None

    def _later_options(self, given: dict[str, Any]) -> LabelOptions:
        return self._reading(LabelOptions, given, kept=self._kept_options)

    def _encode(self, labels: Any, from_python: bool, warm_start: bool) -> tuple[np.ndarray, ...]:
        """Each label's class number (labels,), the classes, and their counts. New classes come last."""
        if not warm_start:
            codes, classes, notes = (*_given_classes(labels), []) if from_python else encode_labels(labels)
            self.progress.show(notes)
            return codes, class_array(classes), np.bincount(codes)
        codes, classes = match_labels(labels, self.classes_.tolist())
        if self.classes_.dtype.kind == "i":
            classes = [int(name) if re.fullmatch(r"-?\d{1,15}", str(name)) else name for name in classes]
        counts, known = np.bincount(codes, minlength=len(classes)), len(self.classes_)
        if classes[known:]:
            self.progress.note(f"New labels: {listing(classes[known:])}.")
        if absent := self.classes_[counts[:known] == 0].tolist():
            self.progress.warn(
                f"The data has no example of {listing(absent)}, so the model will forget them. Add some."
            )
        counts[:known] += self.class_counts_
        return codes, class_array(classes), counts

    def _adopt_classes(self, classes: Sequence[Label], counts: Sequence[int], outputs: int) -> None:
        """From a model file."""
        if not len({*classes}) == len(classes) == len(counts) == outputs:
            raise ValueError("the classes do not match the network")
        self.classes_, self.class_counts_ = class_array(classes), np.array(counts)

    def _warn_of_new(self, names: Sequence[Label]) -> None:
        """`names` are the model's classes, and then any others that the data has."""
        if new := names[len(self.classes_) :]:
            self.progress.warn(
                f"The model was not trained on the labels {listing(new)}, so it gets those wrong."
            )


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _given_classes(labels: Any) -> tuple[np.ndarray, list[Label]]:
    """Like `encode_labels`, for labels from Python: these keep their type and their spelling."""
    codes, distinct = pd.factorize(pd.Series(labels), use_na_sentinel=False)
    check_classes(len(distinct))
    values = [BLANK if pd.isna(label) else getattr(label, "item", lambda: label)() for label in distinct]  # noqa: B023
    if not all(isinstance(value, Label) for value in values):
        raise InputError("Each label must be a string, a whole number or a bool. Convert them.")
    if any(isinstance(value, float) and value % 1 != 0 for value in values):
        raise InputError("The labels are continuous numbers, not classes. Round them, or make them strings.")
    classes = sorted(set(values), key=lambda value: (isinstance(value, str), value))
    return np.array([classes.index(value) for value in values], np.int16)[codes], classes


def class_array(classes: Sequence[Label]) -> np.ndarray:
    if len(classes) < 2 or len(set(classes)) < len(classes):
        raise InputError(
            f"Training needs two different labels, but has one class: {listing(classes) or 'blanks'}. "
            f"Check the data, or name the column with {option('label')}."
        )
    return np.array(classes, None if len({*map(type, classes)}) == 1 else object)


def refuse_bare_text(X: Any) -> None:
    """A string is a path, even to a model that reads texts."""
    if isinstance(X, str) and not os.path.exists(os.path.expanduser(X)):
        raise InputError(f"There is no file {quote(X)}. Check the path; in Python, put a text in a list.")
