"""What rare large values, such as bulk orders, add to a target's mean.

The members take them for outliers, which suits the median but leaves a mean that does not add up.
"""

import numpy as np
import torch
from torch import Tensor

from gatework.tasks.forecast.adjustments.outliers import LONGEST_RUN, Residuals

SPIKE_SIZE = 8.0  # in median absolute residuals
LEAST_SPIKES = 3  # of like size; fewer may be slips
LEAST_SHARE = 0.05  # of the usual values' total; with less, the pretrained network's mean serves
MOST_ZEROS = 0.3  # the mean of sparser data is calibrated on held-out rows
MOST_SERIES = 200


def find_uplifts(residuals: Residuals, starts: np.ndarray) -> tuple[float, ...]:
    """For each target, the mean over the median, less 1, in its usual series; 0 without many spikes.

    `starts` are the series' first rows.
    """
    # The first rows at a higher level are no spikes.
    rise = (residuals.after(residuals.level, 2 * LONGEST_RUN + 2) - residuals.level).nan_to_num().clamp_min(0)
    judged = residuals.age >= max(residuals.periods[:1], default=1)
    actual, expected = residuals.actual.where(judged, torch.nan).numpy(), (residuals.expected + rise).numpy()
    spans = [*map(slice, starts, [*starts[1:], None])][:: 1 + len(starts) // MOST_SERIES]
    return tuple(
        float(np.median([_uplift(values[span], usual[span]) for span in spans]))
        for values, usual in zip(actual, expected, strict=True)
    )


def _uplift(actual: np.ndarray, expected: np.ndarray) -> float:
    known = ~np.isnan(actual)
    actual, errors = actual[known], (actual - expected)[known]
    if not len(actual) or np.mean(actual <= 0) >= MOST_ZEROS:
        return 0.0
    errors = errors - np.median(errors)
    far = SPIKE_SIZE * np.median(np.abs(errors))
    errors[(errors < -far) & (actual >= 0)] = 0  # where earlier spikes had raised the expected value
    spikes = np.sort(errors[errors > far])
    if len(spikes) < LEAST_SPIKES or (usual := (actual - errors).sum()) <= 0:
        return 0.0
    most = LEAST_SPIKES * spikes[-LEAST_SPIKES]  # so that a slip among them counts for little
    if spikes.clip(max=most).sum() < LEAST_SHARE * usual:
        return 0.0
    return max(float(errors.clip(max=most).sum() / usual), 0.0)


def lifted(uplifts: tuple[float, ...], target: Tensor, paths: Tensor) -> Tensor:
    """`paths` (4, B, H) of these targets (B,), of which the first is the median and the last the mean."""
    if not any(uplifts):
        return paths
    uplift = torch.tensor(uplifts, dtype=torch.float64)[target, None]
    return torch.cat([paths[:3], torch.where(uplift > 0, paths[:1] * (1 + uplift), paths[3:])])
