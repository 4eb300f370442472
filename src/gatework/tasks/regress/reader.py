"""From whatever a `Regressor` is given to observations and their targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.progress import Progress
from gatework.base.wording import count, listing, option, quote
from gatework.data.labelled.signals import check_channels
from gatework.data.regression.arrays import as_observations, with_target_columns
from gatework.data.regression.reading import read_observations
from gatework.data.regression.types import MOST_TARGETS, Observations, RegressionSchema, TargetOptions
from gatework.tasks.labelling.estimator import is_path

LARGEST_TARGET = 1e100


@dataclass(frozen=True)
class Reader:
    """Reads for a new model, or as a trained one's data was read.

    Attributes:
        options: What the user has said about the data.
        progress: Receives the notes.
        cap: On the targets.
        like: The trained model's schema.
        channels: How many it takes, unless it reads texts.
    """

    options: TargetOptions
    progress: Progress
    cap: float | None
    like: RegressionSchema | None = None
    channels: int | None = None

    def observations(self, X: Any, y: Any = None, with_targets: bool = False) -> Observations:
        options, like = self.options, self.like
        sources = list(X) if isinstance(X, list | tuple) and X else [X]
        if isinstance(X, pd.DataFrame) and y is not None and (like is None or like.columns):
            table, names = with_target_columns(X, y, like)
            data = read_observations([table], replace(options, target=names), like)
        elif y is None and _are_sources(X, like, with_targets):
            data = read_observations(sources, options, like, with_targets=with_targets)
        else:
            data = as_observations(X, y, options.per, like)
        if like and data.schema.kind != like.kind:
            raise InputError(f"This model reads {like.kind}s, and these are {data.schema.kind}s.")
        if data.schema.kind != "text":
            channels = self.channels or data.items[0].shape[1]
            check_channels(data.items, channels, "Signal" if data.schema.kind == "signal" else "Recording")
        self.progress.show(data.notes)
        return data

    def with_targets(self, X: Any, y: Any) -> tuple[Observations, np.ndarray]:
        """The targets are (rows, targets), with NaN where they are missing."""
        data, like = self.observations(X, y, True), self.like
        if (targets := data.targets) is None:
            raise InputError("There are no targets. Give y, or check the paths.")
        if like and targets.shape[1] != len(like.targets):
            raise InputError(
                f"The model predicts {listing(like.targets)}, and these are "
                f"{count(targets.shape[1], 'target')}. Give the same."
            )
        targets = np.where(np.isfinite(targets), targets, np.nan)
        if np.isnan(targets).all():
            raise InputError(
                f"Every target is blank. Fill some in, or name another column with {option('target')}."
            )
        if np.nanmax(np.abs(targets)) > LARGEST_TARGET:
            raise InputError(
                f"A target is past ±{LARGEST_TARGET:g}, which is the limit. If it stands for a missing "
                f"value, name it with {option('missing')}."
            )
        return data, targets if self.cap is None else np.minimum(targets, self.cap)


def _are_sources(X: Any, like: RegressionSchema | None, with_targets: bool) -> bool:
    """Whether these are tables and paths to read, and not the texts or the values themselves."""
    items = X if isinstance(X, list | tuple) and X else [X]
    if all(isinstance(each, pd.DataFrame) for each in items):
        return with_targets or bool(like and like.columns)
    are_texts = items is X and isinstance(items[0], str) and not with_targets and like and like.kind == "text"
    return all(map(is_path, items)) and not are_texts


def check_learnable(targets: np.ndarray, names: Sequence[str], warm_start: bool) -> None:
    if len(names) > MOST_TARGETS:
        raise InputError(f"There are {len(names):,} targets, and the limit is {MOST_TARGETS}. Use fewer.")
    for name, low, high in zip(names, np.fmin.reduce(targets), np.fmax.reduce(targets), strict=True):
        if np.isnan(low) or (low == high and not warm_start):
            cause = "is blank" if np.isnan(low) else f"is always {low:g}"
            raise InputError(
                f"The target {quote(name)} {cause}, so there is nothing to learn. Check {option('target')}."
            )
