"""What `Classifier` and `Tagger` have in common: reading options, notes, and their classes."""

import hashlib
import numbers
import os
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.wording import listing, option, quote
from gatework.data.labelled.labels import BLANK, Label, LabelOptions, check_classes
from gatework.tasks.estimator import Estimator


class Labeller(Estimator):
    classes_: np.ndarray
    epochs: float | None
    _digest: str  # of the training data

    def _reading(self, given: dict[str, Any] | None = None) -> LabelOptions:
        """Without `given`, the options for training. A later file keeps only those that name no column."""
        names = [field.name for field in fields(LabelOptions)]
        own = LabelOptions(**{name: value for name, value in self.get_params().items() if name in names})
        if given is None:
            return own
        if unknown := given.keys() - names:
            raise InputError(f"There is no option {listing(sorted(unknown))}. Choose from {listing(names)}.")
        kept = {role: "none" for role in ("time", "series") if getattr(own, role) in ("none", ["none"])}
        return replace(
            LabelOptions(missing=own.missing, decimal=own.decimal, sheet=own.sheet), **kept | given
        )

    def _say(self, notes: Iterable[str]) -> tuple[str, ...]:
        distinct = tuple(dict.fromkeys(notes))
        self.progress.show(distinct)
        return distinct

    def _check_epochs(self) -> None:
        if self.epochs is not None and not (
            isinstance(self.epochs, numbers.Real) and 0 < self.epochs <= 10**6
        ):
            raise InputError(f"{option('epochs')} cannot be {quote(self.epochs)}. Give a number above 0.")

    def _warn_if_trained_on(self, content: Iterable[str | np.ndarray]) -> None:
        if digest(content) == self._digest:
            self.progress.warn("The model was trained on this very data, so these scores flatter it.")


def digest(content: Iterable[str | np.ndarray]) -> str:
    whole = hashlib.sha256()
    for part in content:
        whole.update(str(len(part)).encode())
        for start in range(0, len(part), 2**16):
            piece = part[start : start + 2**16]
            whole.update(piece.encode(errors="replace") if isinstance(piece, str) else piece.tobytes())
    return whole.hexdigest()


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def given_classes(labels: Any) -> tuple[np.ndarray, list[Label]]:
    """Like `number_labels`, for labels from Python: these keep their type and their spelling."""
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
            f"Training needs two different labels, and found only {listing(classes) or 'blanks'}. "
            f"Check the data, or name the column with {option('label')}."
        )
    return np.array(classes, None if len({*map(type, classes)}) == 1 else object)
