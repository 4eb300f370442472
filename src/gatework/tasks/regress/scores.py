"""Scores of predicted numbers, as plain JSON values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gatework.tasks.estimator import HeldOut


def errors(truth: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """Of (rows,) known values. R², which hydrology calls NSE, is None if the truth never changes."""
    squared, variance = np.square(truth - predicted).mean(), truth.var()
    return {
        "rmse": float(np.sqrt(squared)),
        "mae": float(np.abs(truth - predicted).mean()),
        "r2": float(1 - squared / variance) if np.ptp(truth) and variance else None,
    }


def regression_scores(
    truth: np.ndarray, found: Sequence[np.ndarray], names: Sequence[str], means: Sequence[float]
) -> dict[str, Any]:
    """Each target's scores, and their means over the targets.

    Args:
        truth: (rows, targets), with NaN where it is missing.
        found: The predictions, and the lower and upper ends of their intervals, in that shape.
        names: Of the targets.
        means: Of the targets in training, which the baseline always predicts.
    """
    targets = {}
    for column, (name, mean) in enumerate(zip(names, means, strict=True)):
        if (known := ~np.isnan(truth[:, column])).any():
            true, predicted, lower, upper = (each[known, column] for each in (truth, *found))
            targets[name] = {
                "count": len(true),
                **errors(true, predicted),
                "coverage": float(((lower <= true) & (true <= upper)).mean()),
                "baseline": errors(true, np.array(mean)),
            }
    each = list(targets.values())
    return {
        "count": int((~np.isnan(truth)).any(1).sum()),
        **{name: _mean([scores[name] for scores in each]) for name in ("rmse", "mae", "r2", "coverage")},
        "baseline": {
            name: _mean([scores["baseline"][name] for scores in each]) for name in ("rmse", "mae", "r2")
        },
        "targets": targets,
    }


def held_out_score(truth: np.ndarray, predicted: np.ndarray, sample: str) -> HeldOut | None:
    """Both are (rows, targets). The score is R², which needs no unit."""
    columns = zip(truth.T, predicted.T, ~np.isnan(truth.T), strict=True)
    scores = [errors(true[known], found[known]) for true, found, known in columns if known.any()]
    if len(truth) < 5 or (r2 := _mean([each["r2"] for each in scores])) is None:
        return None
    detail = "RMSE " + ", ".join(f"{each['rmse']:.4g}" for each in scores[:8])
    return HeldOut("R²", r2, True, sample, 0.0, "Always predicting the mean", detail)


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
