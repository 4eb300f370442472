"""Regression data from Python values and NumPy files."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.wording import option
from gatework.data.labelled.examples import as_examples
from gatework.data.labelled.recordings import as_recordings, is_several
from gatework.data.labelled.text_tables import MANY_STEPS
from gatework.data.regression.types import Kind, Observations, RegressionSchema


def as_observations(X: Any, y: Any, per: str | None, like: RegressionSchema | None) -> Observations:
    """Observations from arrays or strings.

    Args:
        X: Strings; signals or recordings, each (steps,) or (steps, channels); or one recording.
        y: (examples,) or (examples, targets); for recordings, (steps,) or (steps, targets) for each; or None.
        per: "step" or "example", where the shapes leave doubt.
        like: How a model's training data was read.
    """
    if hasattr(X, "nnz") or isinstance(X, str | bytes | dict) or not hasattr(X, "__len__") or not len(X):
        raise InputError(f"Cannot read this {type(X).__name__}. Give strings, or dense arrays of numbers.")
    items: Sequence[Any]
    kind: Kind
    if like.kind == "step" if like else per == "step" if per else _has_steps(X, y):
        kind, items = "step", [each.values for each in as_recordings(X)]
        parts = None if y is None else [*y] if is_several(X) else [y]
        if parts is not None and len(parts) != len(items):
            raise InputError(
                f"There are {len(items)} recordings and {len(parts)} sets of targets. Give one for each."
            )
        columns = [
            as_targets(part, len(item), "step") for part, item in zip(parts or (), items, strict=False)
        ]
        if len({each.shape[1] for each in columns}) > 1:
            raise InputError("The recordings have different numbers of targets. Give each the same.")
        targets, y = (np.concatenate(columns), parts[0]) if parts else (None, None)
    else:
        examples = as_examples(X)
        kind, items = examples.schema.kind, examples.items
        targets = None if y is None else as_targets(y, len(items), "example")
    names = () if targets is None else target_names(y, targets.shape[1])
    return Observations(items, targets, RegressionSchema(kind, names))


def as_targets(y: Any, rows: int, noun: str) -> np.ndarray:
    """(rows, targets) float64, with NaN for what is missing or infinite. `noun` says what a row is."""
    try:
        given = np.asarray(y)
        if given.dtype.kind in "cMm":
            raise TypeError(f"they are {given.dtype}")
        targets = (
            np.where(pd.isna(given), np.nan, given).astype(np.float64)
            if given.dtype == object
            else given.astype(np.float64)
        )
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The targets are not all numbers ({error}). For classes, use a Classifier."
        ) from error
    if targets.ndim not in (1, 2) or len(targets) != rows or not targets.size:
        raise InputError(
            f"There are {rows:,} {noun}s, and targets in the shape {targets.shape}. Give a number or a row "
            f"of numbers for each, or say what gets one with {option('per')}."
        )
    return np.where(np.isfinite(targets), targets, np.nan).reshape(rows, -1)


def with_target_columns(
    frame: pd.DataFrame, y: Any, like: RegressionSchema | None
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The frame with `y` in further columns, and their names, which are those of `like` if they fit."""
    targets = as_targets(y, len(frame), "row")
    names = target_names(y, targets.shape[1])
    if like and len(names) == len(like.targets) and {*names} != {*like.targets}:
        names = like.targets
    table = frame.rename(columns=str).assign(**dict(zip(names, targets.T, strict=True)))
    return table, like.targets if like and {*names} == {*like.targets} else names


def target_names(y: Any, targets: int) -> tuple[str, ...]:
    """Those of a DataFrame or a Series, and otherwise "target 1" and so on."""
    names = list(y.columns) if isinstance(y, pd.DataFrame) else [getattr(y, "name", None)]
    if len({*names}) == targets and all(isinstance(name, str) for name in names):
        return tuple(map(str, names))
    return ("target",) if targets == 1 else tuple(f"target {number + 1}" for number in range(targets))


def _has_steps(X: Any, y: Any) -> bool:
    """Whether each recording has as many targets as steps, or a matrix is too narrow to hold signals."""
    first = next(iter(X))
    if isinstance(first, str) or first is None or y is None:
        return False
    if is_several(X):
        sized = hasattr(y, "__len__") and len(y) == len(X) and not isinstance(y, pd.DataFrame)
        return sized and all(np.shape(each)[:1] == np.shape(x)[:1] for x, each in zip(X, y, strict=True))
    if not hasattr(first, "__len__"):
        return not any(isinstance(item, str) for item in X)
    return len(first) < MANY_STEPS and all(
        np.size(row) == len(first) and not isinstance(row[0], str) for row in X[:100]
    )
