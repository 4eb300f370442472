"""Divides each series in time: training rows, then validation rows, then backtest rows."""

from dataclasses import dataclass

import numpy as np

from gatework.base.errors import InputError
from gatework.base.wording import count, option
from gatework.data.series.reading import Dataset
from gatework.tasks.forecast.data.panel import Origins, Panel

HELD_OUT = 0.12  # of the usual series, for validation and again for the backtest
MOST_HELD_OUT = 0.2  # even where that is less than one horizon
ENOUGH_ROWS = 20_000  # over all series; holding out more would only leave less to learn from
BRIEF_SHARE, BRIEF_HISTORY = 0.3, 6  # of a series in a backtest without training; and the rows before that
BRIEF_TILES, BRIEF_ORIGINS = 16, 8  # its least rows and most horizons; and its least origins
SHOWN_SERIES, SHOWN_ROWS = 40, 300  # as many as a report shows
MOST_STEPS = 2_000_000  # that are forecast for one score
MOST_ORIGINS = 4_000_000  # listed at once; past this, only every so many rows are origins


@dataclass(frozen=True, eq=False)
class Splits:
    """Each is (series,): the row at which a part ends."""

    training: np.ndarray
    validation: np.ndarray
    backtest: np.ndarray

    @classmethod
    def of(cls, data: Dataset, horizon: int) -> "Splits":
        lengths = np.array([len(series.values) for series in data.series])
        if lengths.max() < (needed := 2 * horizon + 10):
            most = (lengths.max() - 10) // 2
            remedy = f"Use {option('horizon', int(most))} or less, or give" if most > 0 else "Give"
            where = " in the longest series" * (len(lengths) > 1)
            raise InputError(
                f"Found {count(int(lengths.max()), 'row')}{where}, and "
                f"learning and checking a horizon of {horizon} needs {needed}. {remedy} more rows."
            )
        long = np.flatnonzero(lengths >= needed)
        usual = np.median(lengths[long])
        wanted = max(min(HELD_OUT * usual, ENOUGH_ROWS / len(long)), horizon, *data.schema.frequency.periods)
        held = max(int(min(wanted, MOST_HELD_OUT * usual)), 1)
        if data.schema.frequency.unit == "step":
            return cls(np.maximum(lengths - 2 * held, 0), np.maximum(lengths - held, 0), lengths)
        # One date cuts all series, or a model could learn from one series how another goes on.
        middle = sorted((data.series[i] for i in long), key=lambda s: (s.times[-1], len(s.times)))[
            len(long) // 2
        ]
        held = min(held, int(MOST_HELD_OUT * len(middle.times)))
        training, validation = (
            np.array([series.times.searchsorted(middle.times[-back]) for series in data.series])
            for back in (2 * held, held)
        )
        return cls(training, validation, lengths)


def learning_origins(panel: Panel, history: int, stops: np.ndarray, ahead: int) -> Origins:
    """Origins with `history` rows before them, and `ahead` rows after them that come before `stops`."""
    return _spaced(panel, np.full(len(stops), history), stops - ahead, stops)


def scoring_origins(panel: Panel, begins: np.ndarray, stops: np.ndarray, most: int) -> Origins:
    """At `most` so many rolling origins from `begins` to `stops`.

    The whole horizon fits after each, unless the stretch is too short to give many such.
    """
    whole = stops - begins >= 2 * panel.horizon
    last = np.where(whole, stops - panel.horizon, begins + (stops - begins - 1) // 2)
    origins = _spaced(panel, np.maximum(begins, 1), last, stops)
    return origins.sample(min(most, MOST_STEPS // panel.horizon))


def held_out_origins(panel: Panel, begins: np.ndarray, stops: np.ndarray, most: int) -> Origins:
    """As `scoring_origins`, where training cannot do without them."""
    origins = scoring_origins(panel, begins, stops, most)
    if not len(origins):
        raise InputError(
            "The newest rows, which are held out to check the model, are almost all gaps. "
            "Give a stretch of the data that has values up to its end."
        )
    return origins


def tiling_origins(panel: Panel, begins: np.ndarray, most: int) -> Origins:
    """One horizon after another from `begins`, for a report: about `most` of the first series' last ones."""
    series = min(-(-SHOWN_SERIES // panel.targets), len(begins))
    each = np.clip(most // (series * panel.targets), 4, max(SHOWN_ROWS // panel.horizon, 12))
    skipped = np.maximum((panel.lengths - begins) // panel.horizon - each, 0) * panel.horizon
    last = np.where(np.arange(len(begins)) < series, panel.lengths - 1, -1)
    return panel.usable(panel.origins(begins + skipped, last, panel.horizon), panel.lengths)


def brief_origins(panel: Panel, most: int) -> tuple[np.ndarray, Origins]:
    """For a backtest without training: the row at which it begins in each series, and a few origins.

    They are one horizon apart, with others between them where that gives too few.
    """
    held = (
        np.round(BRIEF_SHARE * panel.lengths).astype(np.int64).clip(BRIEF_TILES, BRIEF_TILES * panel.horizon)
    )
    begins = np.maximum(panel.lengths - held, BRIEF_HISTORY)
    begins = np.where(panel.lengths - begins < 2, panel.lengths, begins)  # one error says nothing
    origins = panel.origins(begins, panel.lengths - 1)
    since, held = origins.row - begins[origins.series], (panel.lengths - begins)[origins.series]
    between = (held < BRIEF_ORIGINS * panel.horizon) & (since % np.maximum(held // BRIEF_ORIGINS, 1) == 0)
    origins = panel.usable(origins[between | (since % panel.horizon == 0)], panel.lengths)
    return begins, origins.sample(min(most, MOST_STEPS // panel.horizon))


def _spaced(panel: Panel, first: np.ndarray, last: np.ndarray, stops: np.ndarray) -> Origins:
    stride = 1 + int(np.maximum(last - first, 0).sum()) * panel.targets // MOST_ORIGINS
    while stride > 1 and np.gcd(stride, 2 * 3 * 5 * 7) > 1:  # a stride that divides a season hides most of it
        stride += 1
    return panel.usable(panel.origins(first, last, stride), stops)
