"""Recognises the rows that a model was trained on, by series and time, so that no later score counts them."""

import math

import numpy as np
import pandas as pd

from gatework.base.notes import Note
from gatework.data.series.reading import Dataset, Series
from gatework.tasks.footprint import Footprint

ROUNDING = 0.6  # how far rounding may move a footprint's first two moments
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


def merged(earlier: Spans | None, later: Spans) -> Spans:
    """The spans of a model that went on training."""
    spans = dict(earlier or {})
    for name, (first, last) in later.items():
        begin, end = spans.get(name, (first, last))
        spans[name] = min(first, begin), max(last, end)
    return spans


def rows_seen(data: Dataset, spans: Spans | None, trained: Footprint | None) -> tuple[np.ndarray, list[Note]]:
    """How many first rows of each series training saw, (series,); and a warning where that is in doubt."""
    rows = np.zeros(len(data.series), np.int64)
    if spans is None:
        text = "This older model does not record which rows it was trained on. Any that are here flatter it."
        return rows, [Note(text, "warning")]
    for index, series in enumerate(data.series):
        times = _times(series)
        # A lone series is named after its file only when it comes with others.
        first, last = spans.get(series.name, spans.get("", (np.inf, np.inf)))
        if times[-1] >= first and times[0] <= last:
            rows[index] = np.searchsorted(times, last, side="right")
    if not rows.any():
        return rows, _renamed(data, spans)
    found = footprint_of(data, rows)
    if trained and (found.items, found.values) == (trained.items, trained.values):
        if found.matches(trained):
            return rows, []
        # The first moments are the coarsest. They survive heavy rounding, but other data may share them.
        if math.dist(found.moments[:2], trained.moments[:2]) < ROUNDING:
            text = "These rows have training's series and times, and similar values, as a rounded copy would."
            remedy = "If they are another series, give it a name of its own, or train a model for it."
            return rows, [Note(f"{text} They count as seen. {remedy}", "warning")]
        text = "These rows are in the places of training's, but hold other values, so they are scored as new."
        return 0 * rows, [Note(f"{text} If they are an altered copy, the scores flatter the model.")]
    if data.schema.time or (data.schema.layout != "long" and data.schema.many_series):
        return rows, []
    text = "Without times, these rows cannot be told from training's, so all are scored."
    return 0 * rows, [Note(f"{text} Any that the model was trained on flatter it.", "warning")]


def _renamed(data: Dataset, spans: Spans) -> list[Note]:
    """A series without a name may be one of those that had names in training."""
    times, last = _times(data.series[0]), max(end for _, end in spans.values())
    if data.series[0].name or "" in spans or times[0] > last:
        return []
    text = "The model was trained on named series. If this is one of them, its older rows flatter the model."
    return [Note(text, "warning")]


def _times(series: Series) -> np.ndarray:
    if isinstance(series.times, pd.DatetimeIndex):
        return (series.times.to_numpy("M8[us]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return series.times.to_numpy(float)
