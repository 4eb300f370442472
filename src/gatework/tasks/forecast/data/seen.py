"""Recognises the rows that a model was trained on, by series and time, so that no later score counts them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from gatework.data.series.reading import Dataset, Series
from gatework.tasks.footprint import Footprint

Spans = dict[str, tuple[float, float]]  # by series, the first and the last time; for dates, in seconds


def spans_of(data: Dataset) -> Spans:
    return {
        series.name: (float(times[0]), float(times[-1]))
        for series in data.series
        for times in [_times(series)]
    }


def footprint_of(data: Dataset, rows: np.ndarray | None = None) -> Footprint:
    """Of the targets: in the first `rows` (series,) of each series, or in all."""
    stops = [None] * len(data.series) if rows is None else rows.tolist()
    targets = [
        each.values[:n, : len(data.schema.targets)] for each, n in zip(data.series, stops, strict=True)
    ]
    return Footprint.of([values for values in targets if len(values)])


def rows_seen(
    data: Dataset, spans: Mapping[str, tuple[float, float]], trained: Footprint | None
) -> np.ndarray:
    """(series,): how many first rows of each series training may have seen."""
    rows, named = (
        np.zeros(len(data.series), np.int64),
        {name.rpartition("/")[2]: span for name, span in spans.items()},
    )
    overall = (min(spans.values())[0], max(last for _, last in spans.values())) if spans else (np.inf, np.inf)
    for index, series in enumerate(data.series):
        times = _times(series)
        # Series are named after their files only when several files come together.
        name = series.name.rpartition("/")[2]
        first, last = named.get(name, overall if not name or "" in named else (np.inf, np.inf))
        if times[-1] >= first:
            rows[index] = np.searchsorted(times, last, side="right")
    if trained and rows.any():
        found = footprint_of(data, rows)
        same_size = (found.items, found.values) == (trained.items, trained.values)
        if (same_size or is_untimed(data)) and not found.matches(trained):  # other values: another data set
            rows[:] = 0
    return rows


def is_untimed(data: Dataset) -> bool:
    return not data.schema.time and not isinstance(data.series[0].times, pd.DatetimeIndex)


def _times(series: Series) -> np.ndarray:
    if isinstance(series.times, pd.DatetimeIndex):
        return (series.times.to_numpy("M8[us]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return series.times.to_numpy(float)
