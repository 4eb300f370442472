"""Finds a stretch of dates, such as 1 to 24 December, that stands out in each year.

A running median follows so long a peak, and counts may be too noisy for any one of its days to stand out.
So a stretch's mean is compared with the means on both its sides. Shapes: K lengths, N days, Y years.
"""

import numpy as np

from gatework.tasks.forecast.adjustments.events import KEYS, Event

SHORTEST, LONGEST, SIDE = 7, 63, 28  # days in a stretch, and on each side of it
LEAST_STEPS = 3  # a shorter peak is found by its dates
LEAST_DAYS = 380  # in which a stretch can come twice
LEAST_SIZE = 3.5  # in robust deviations of all stretches of its length; a smooth season's crest has less
MOVES = range(-14, 15)  # days by which an edge may lie off
PLATEAU = 0.35  # of a stretch's height, which most of its steps must reach; a few spikes are no stretch
MOST_TRIES = 4


def find_stretch(days: np.ndarray, scores: np.ndarray, step: int) -> tuple[Event, np.ndarray] | None:
    """The clearest stretch, and (days,) whether each step lies beside it; None if there is none.

    Args:
        days: On which each step begins, in order.
        scores: Each step's residual, or NaN.
        step: The days in a step.
    """
    for _ in range(MOST_TRIES):
        if not (found := _likeliest(days, scores, step)):
            return None
        event, inside, beside = found
        above = scores[inside] - scores[beside].mean()
        if np.quantile(above * np.sign(above.mean()), 0.4) >= PLATEAU * abs(above.mean()):
            return event, beside
        scores = np.where(inside, np.median(scores[inside]), scores)  # the spikes may hide a true stretch
    return None


def _likeliest(
    days: np.ndarray, scores: np.ndarray, step: int
) -> tuple[Event, np.ndarray, np.ndarray] | None:
    """A stretch, and (days,) whether each known step lies in it, and beside it."""
    calendar, spans = np.arange(days[0], days[-1] + step), days[:, None] - days[0] + np.arange(step)
    daily, known = np.full(len(calendar), np.nan), ~np.isnan(scores)
    daily[spans] = scores[:, None]
    shortest = max(SHORTEST, LEAST_STEPS * step)
    if not (edges := _clearest(calendar, daily, np.arange(shortest, LONGEST + 1, max(step, 2)))):
        return None

    def counts(first: int, last: int) -> np.ndarray:
        return _between(first, last).falls_on(calendar)[spans].sum(1) * known

    def beside(first: int, last: int) -> np.ndarray:
        return (counts(first - SIDE, last + SIDE) > 0) & (counts(first, last) == 0)

    def explained(edges: tuple[int, int]) -> float:
        x = counts(*edges)
        return abs(x @ above) / np.sqrt(max(x @ x, 1))

    # Least squares place each edge. It may lie within a step, which then shows only a part of the height.
    above = np.nan_to_num(scores - scores[beside(*edges)].mean())
    for early, late in (1, 0), (0, 1):
        nearby = [(edges[0] + early * move, edges[1] + late * move) for move in sorted(MOVES, key=abs)]
        edges = max((each for each in nearby if each[1] - each[0] + 1 >= shortest), key=explained)
    return _between(*edges), counts(*edges) > 0, beside(*edges)


def _clearest(calendar: np.ndarray, daily: np.ndarray, lengths: np.ndarray) -> tuple[int, int] | None:
    """The first and last day of one turn of a stretch that stands out in nearly every year."""
    contrasts, heights = _contrasts(daily, lengths)
    if not (judged := ~np.isnan(heights).all(1)).any():
        return None
    lengths, contrasts, heights = lengths[judged], contrasts[judged], heights[judged]
    deviations = np.maximum(1.48 * np.nanmedian(np.abs(heights), 1), np.nanmax(np.abs(heights), 1) / 100)
    starts = _by_date(calendar)
    sizes, heights = (
        np.where(starts >= 0, each[:, starts], np.nan)  # (K, dates, Y)
        for each in (contrasts / np.maximum(deviations, 1e-100)[:, None], heights)
    )
    years, total = (~np.isnan(sizes)).sum(2), np.nansum(heights, 2)
    ordered = np.sort(sizes * np.sign(total)[..., None], 2)
    weakest = np.take_along_axis(ordered, (0.4 * (years - 1)).astype(int)[..., None], 2)[..., 0]
    passes = (years >= 2) & (weakest >= LEAST_SIZE)
    if not passes.any():
        return None
    gains = passes * total**2 / years.clip(1) * lengths[:, None]
    length, date = np.unravel_index(gains.argmax(), gains.shape)
    first = int(calendar[starts[date].max()])
    return first, first + int(lengths[length]) - 1


def _between(first: int, last: int) -> Event:
    return Event.of_dates(*KEYS["date"](np.array([first, last]))[:, 0].tolist())


def _contrasts(daily: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(K, N), for the stretch of each length from each day: its mean above the nearer side's, and above both.

    The first is 0 between the sides, as on a slope. Both are NaN where too little is known.
    """
    known, first = ~np.isnan(daily), np.arange(len(daily))
    sums, counts = (np.pad(np.cumsum(each), (1, 0)) for each in (np.nan_to_num(daily), known))

    def mean(begin: np.ndarray, size: np.ndarray | int, share: float) -> np.ndarray:
        begin, stop = (each.clip(0, len(daily)) for each in np.broadcast_arrays(begin, begin + size))
        count = counts[stop] - counts[begin]
        return (sums[stop] - sums[begin]) / np.where(count > share * known.mean() * size, count, np.nan)

    inside = mean(first, lengths[:, None], 0.8)
    left, right = inside - mean(first - SIDE, SIDE, 0.3), inside - mean(first + lengths[:, None], SIDE, 0.3)
    low, high = np.fmin(left, right), np.fmax(left, right)
    return np.clip(0, low, high), (low + high) / 2


def _by_date(calendar: np.ndarray) -> np.ndarray:
    """(dates, Y): each date's places in `calendar`; -1 in a year without one."""
    dates, date = np.unique(KEYS["date"](calendar)[:, 0], return_inverse=True)
    year = calendar.astype("datetime64[D]").astype("datetime64[Y]").astype(np.int64)
    places = np.full((len(dates), np.ptp(year) + 1), -1)
    places[date, year - year[0]] = np.arange(len(calendar))
    return places
