"""Events such as order lines: when they may be averaged, and which steps they leave unfinished."""

import numpy as np

from gatework.base.errors import InputError
from gatework.base.wording import option
from gatework.data.time.dates import Stamps, to_ticks
from gatework.data.time.frequency import Frequency
from gatework.data.time.spacing import infer_frequency

_RECENT_STEPS = 60  # that show how near to its edges a step's rows usually come


def check_even(stamps: Stamps, series: np.ndarray, hits: np.ndarray, frequency: Frequency) -> None:
    """Only regular readings are averaged unasked. `hits` (steps,) counts the rows in each step."""
    inner = hits[1:-1] if len(hits) > 4 else hits
    if hits.max() == 1 or np.mean(inner == np.median(inner)) >= 0.9:
        return
    own = infer_frequency(stamps, series)
    places = own.locate(stamps) / own.stride
    order = np.lexsort((places, series))
    gaps = np.diff(places[order])[np.diff(series[order]) == 0]
    # Days and months are located in whole steps, so several rows in one of them show as a gap of 0.
    if np.mean(np.abs(gaps - 1) < 0.25) < 0.8 or np.mean(gaps == 0) > 0.02:
        raise InputError(
            f"The rows come at uneven times: made {frequency}, a step holds from {hits.min():,} to "
            f"{hits.max():,} of them. Say how to combine them with {option('aggregate')}: sum for sales, "
            "count for the number of rows, mean for readings, or last for a balance."
        )


def unfinished_ends(stamps: Stamps, steps: np.ndarray, frequency: Frequency) -> tuple[bool, bool]:
    """Whether the rows cover only a part of the first step, and of the last.

    They do if they stay further from that step's outer edge than in the other steps.
    `steps` (rows,) counts strides from the place 0 of `Frequency.locate`.
    """
    distinct, index = np.unique(steps, return_inverse=True)
    if len(distinct) < 4 or not stamps.dated:
        return False, False
    earliest, latest = np.full(len(distinct), np.inf), np.full(len(distinct), -np.inf)
    np.minimum.at(earliest, index, stamps.wall)
    np.maximum.at(latest, index, stamps.wall)
    begins, ends = (to_ticks(frequency.times((distinct + n) * frequency.stride)) for n in (0, 1))

    def falls_short(margins: np.ndarray) -> bool:
        """The step in question comes first, and has its own margin from the edge."""
        usual = np.quantile(margins[1:-1][:_RECENT_STEPS], 0.95)
        return bool(margins[0] > 1.25 * usual + 0.02 * frequency.length)

    return falls_short(earliest - begins), falls_short((ends - latest)[::-1])


def suggest_sum(targets: np.ndarray, gaps: int) -> str:
    """Advice for counts whose many gaps probably stand for zeros. `targets` holds the rows' values."""
    known = targets[~np.isnan(targets)]
    if gaps < 0.1 * (len(targets) + gaps) or known.min() <= 0 or (known % 1).any() or known.min() > 3:
        return ""
    return (
        f"{gaps / (len(targets) + gaps):.0%} of the steps have no row, and no row holds 0. If nothing "
        f"happened in them, the forecast is too high: count them as 0 with {option('aggregate', 'sum')}, and "
        f"for forecasts that add up to the expected total give {option('point', 'mean')}."
    )
