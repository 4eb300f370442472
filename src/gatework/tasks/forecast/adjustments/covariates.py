"""What the known-future covariates do to each target."""

import numpy as np

LEAST_T = 2.0  # an effect is shrunk by (LEAST_T / t) squared, and so is 0 below this t statistic


def find_effects(
    values: np.ndarray, covariates: np.ndarray, owner: np.ndarray, lags: tuple[int, ...]
) -> tuple[np.ndarray, bool]:
    """The effect of one unit of each covariate, (covariates,); and whether it is on the target's logarithm.

    Changes are regressed on changes, so that a shared trend or season is not taken for an effect. The lag
    and the scale are those that leave the least error.

    Args:
        values: (rows,), NaN where missing or held out.
        covariates: (rows, covariates).
        owner: (rows,), the series of each row.
        lags: The distances over which to try changes.
    """
    known = values[~np.isnan(values)]
    positive = len(known) > 0 and known.min() >= 0 and np.mean(known > 0) > 0.9
    best = np.inf, np.zeros(covariates.shape[1]), False
    for lag in lags:
        x, earlier, later = covariates[lag:] - covariates[:-lag], values[:-lag], values[lag:]
        rows = (owner[lag:] == owner[:-lag]) & ~np.isnan(x).any(1) & ~np.isnan(earlier + later)
        if positive:
            rows &= (earlier > 0) & (later > 0)
        x, earlier, later = x[rows], earlier[rows], later[rows]
        if len(x) < np.count_nonzero(x.any(0)) + 4:
            continue
        for logarithmic in (False, True) if positive else (False,):
            effects = _regress(x, np.log(later / earlier) if logarithmic else later - earlier)
            change = x @ effects
            predicted = earlier * np.exp(change.clip(-30, 30)) if logarithmic else earlier + change
            if (error := np.abs(later - predicted).mean()) < best[0]:
                best = error, effects, logarithmic
    return best[1], best[2]


def _regress(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Huber regression, with an intercept for the trend. Each coefficient is shrunk by its uncertainty."""
    scale = np.where(x.any(0), np.abs(x).max(0), 1)
    x, weights = np.column_stack([x / scale, np.ones(len(x))]), np.ones(len(x))
    for _ in range(6):
        inverse = np.linalg.inv((x.T * weights) @ x + 1e-3 * np.eye(x.shape[1]))
        solution = inverse @ (x.T @ (weights * y))
        errors = np.abs(y - x @ solution)
        deviation = max(np.median(errors) / 0.675, errors.mean() / 2, 1e-100)
        weights = 1 / np.maximum(errors / (1.5 * deviation), 1)
    # Each is judged with the others held fixed, since the levels of a text column are collinear.
    precision = np.diag((x.T * weights) @ x)
    squared_t = solution**2 * precision / deviation**2
    return (solution * np.maximum(1 - LEAST_T**2 / np.maximum(squared_t, 1e-12), 0))[:-1] / scale
