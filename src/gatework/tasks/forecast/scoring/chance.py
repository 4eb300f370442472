"""How much of a difference between two forecasts' errors may be chance."""

import numpy as np

from gatework.tasks.forecast.data.panel import Origins, Panel

MOST_BLOCKS, LEAST_BLOCKS = 20, 3


def blocks(panel: Panel, origins: Origins, stops: np.ndarray) -> np.ndarray:
    """Groups of origins whose errors are about independent: stretches of time, or failing that, series."""
    age = stops[origins.series] - origins.row
    span = int(np.ptp(age)) + 1
    stretches = min(span // panel.horizon, MOST_BLOCKS)
    if stretches >= LEAST_BLOCKS:
        return (age - age.min()) * stretches // span
    return origins.series % MOST_BLOCKS


def margin(differences: np.ndarray, groups: np.ndarray) -> float | None:
    """The 95% margin on the sum of `differences`, by Student's t on their `groups`; None with too few."""
    totals = np.bincount(np.unique(groups, return_inverse=True)[1], differences)
    if len(totals) < LEAST_BLOCKS:
        return None
    freedom = len(totals) - 1
    quantile = 1.96 + 2.4 / freedom + 4.5 / freedom**2  # within 3%, and spares importing SciPy
    return float(quantile * totals.std(ddof=1) * np.sqrt(len(totals)))
