"""Which seasons a data set has."""

import itertools

import numpy as np

from gatework.data.series.reading import Dataset
from gatework.tasks.forecast.data.panel import LONGEST_LOOKBACK, Panel

MOST_SERIES = 200  # enough to find a season that the series share
LEAST_CORRELATION = 0.2
LEAST_CLOSED = 0.05  # the share of steps that open or close from one day to the next, where weekends are off
LEAST_SPIKES, SPIKE_SIZE, REGULAR = 5, 8.0, 0.8  # of a rota: its turns; in median changes; the share on time


def find_periods(data: Dataset, stops: np.ndarray, given: tuple[int, ...] | None = None) -> tuple[int, ...]:
    """The seasonal periods that come round twice before `stops`, in steps and shortest first.

    They are those that are `given`, or else the calendar's and a rota's, or else those that the values show.
    """
    usual = np.median(np.repeat(stops, stops)) if stops.any() else 0  # the length of the usual row's series
    longest = min(int(usual) // 2, LONGEST_LOOKBACK)
    periods = tuple(p for p in (data.schema.frequency.periods if given is None else given) if p <= longest)
    if given is not None:
        return periods
    chosen = np.unique(np.linspace(0, len(stops) - 1, MOST_SERIES).astype(int))
    targets = len(data.schema.targets)
    columns = [c for i in chosen if stops[i] > 2 for c in data.series[i].values[: stops[i], :targets].T]
    if periods:
        return tuple(
            sorted((*periods, *_rota(columns[:MOST_SERIES], data.schema.frequency.periods, longest)))
        )
    # Changes over a few steps, so that neither a trend nor one-step noise hides a season.
    curve, noise = _autocorrelation(columns[:MOST_SERIES], (1, 4), longest + 2)
    least, inner = np.clip(4 * noise, LEAST_CORRELATION, 0.5), curve[1:-1]
    is_peak = (inner > curve[:-2]) & (inner >= curve[2:]) & (inner > np.minimum.accumulate(inner) + least)
    lags = np.flatnonzero(is_peak & (inner > least)) + 1
    if not len(lags):
        return ()
    # The first peak that is nearly the highest is the season; later ones are its multiples.
    short = int(lags[curve[lags] >= 0.8 * curve[lags].max()][0])
    # With that season taken out, a longer one, such as a week of days, stands alone.
    curve, noise = _autocorrelation(columns[:MOST_SERIES], (short,), longest + 1)
    multiples = curve[2 * short :: short]
    if len(multiples) and multiples.max() > max(LEAST_CORRELATION / 2, 4 * noise * np.sqrt(short)):
        return short, short * (int(np.argmax(multiples >= 0.8 * multiples.max())) + 2)
    return (short,)


def are_day_and_week(periods: tuple[int, ...]) -> bool:
    """Whether the second period is a few whole turns of the first."""
    return len(periods) > 1 and periods[1] % periods[0] == 0 and periods[1] <= 7 * periods[0]


def switches(values: np.ndarray, lag: int) -> np.ma.MaskedArray:
    """Along the last axis, whether just one of two values `lag` steps apart is 0; masked at a gap."""
    is_zero = np.ma.masked_invalid(values) == 0
    return np.ma.asarray(is_zero[..., lag:] != is_zero[..., :-lag])


def least_switching(values: np.ndarray, periods: tuple[int, ...]) -> np.ndarray:
    """The share of `switches` at the lag that best explains the zeros: one step, or one of the periods."""
    lags = [lag for lag in (1, *periods) if lag < values.shape[-1]]
    return np.min([np.ma.filled(switches(values, lag).mean(-1), 1) for lag in lags], 0)


def closes_weekly(panel: Panel, stops: np.ndarray, periods: tuple[int, ...]) -> bool:
    """Whether the zeros before `stops` follow the week and not the day, as an office's hours do."""
    if not are_day_and_week(periods) or stops.max() < periods[0] + periods[1]:
        return False
    short, long = periods[:2]
    ends = panel.origins(np.maximum(stops, short + long), stops).sample(MOST_SERIES)
    history = panel.windows(panel.actual, ends, min(6 * long, int(stops.max())))
    near, far = switches(history, short), switches(history, long)
    holds = (far.count(1) >= short) & (near.mean(1) > LEAST_CLOSED) & (far.mean(1) < near.mean(1) / 2)
    return bool(holds.filled(False).mean() > 0.75)


def _rota(columns: list[np.ndarray], calendar: tuple[int, ...], longest: int) -> tuple[int, ...]:
    """The spacing of peaks or dips that most columns have and the calendar lacks, or nothing.

    The pretrained network finds a smooth cycle by itself, but these would be taken for outliers.
    """
    spacings = np.array([_spike_spacing(column, calendar[0]) for column in columns], np.int64)
    period = int(np.bincount(spacings, minlength=1).argmax())
    is_shared = 2 <= period <= longest and np.mean(spacings == period) >= 0.5
    if not is_shared or any(each % period == 0 or abs(each - period) < 0.01 * each for each in calendar):
        return ()
    return (period,)


def _spike_spacing(column: np.ndarray, season: int) -> int:
    """The steps between large rises over the last `season`, if they keep to one phase; otherwise 0."""
    changes = column[season:] - column[:-season]
    if np.isnan(changes).all():
        return 0
    changes = changes - np.nanmedian(changes)
    sizes = np.abs(changes[~np.isnan(changes)])
    rises = changes > SPIKE_SIZE * np.median(sizes) + 1e-6 * sizes.max()
    starts = np.flatnonzero(rises[1:] & ~rises[:-1])
    if len(starts) < LEAST_SPIKES:
        return 0
    period = int(np.bincount(np.diff(starts)).argmax())
    on_time = np.bincount(starts % period).max()
    return period if on_time >= max(LEAST_SPIKES, REGULAR * max(len(starts), len(sizes) // period)) else 0


def _autocorrelation(
    columns: list[np.ndarray], spans: tuple[int, ...], lags: int
) -> tuple[np.ndarray, float]:
    """The mean over columns, for changes over each span; and its standard error on white noise."""
    curves, values = [], 0
    for column, span in itertools.product(columns, spans):
        changes = column[span:] - column[:-span]
        known = changes[~np.isnan(changes)]
        if len(known) > 3 and known.std() > 1e-6 * np.abs(known).max():
            size = len(changes) + lags
            spectrum = np.fft.rfft(np.nan_to_num((changes - known.mean()) / known.std()), size)
            curves.append(np.fft.irfft(np.abs(spectrum) ** 2, size)[:lags] / len(known))
            values += len(known)
    return (np.mean(curves, axis=0), np.sqrt(len(spans) / values)) if curves else (np.zeros(lags), 1.0)
