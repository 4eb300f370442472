"""Reads one table or several as a data set, and checks that it can be forecast from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.progress import Progress
from gatework.base.wording import count, listing, quote
from gatework.data.schema import Schema
from gatework.data.series.arrays import is_array
from gatework.data.series.clock import on_local_clock
from gatework.data.series.reading import Dataset, Series, SeriesOptions, read_consecutive, read_series
from gatework.data.table import Source
from gatework.data.time.frequency import Frequency
from gatework.tasks.forecast.data.panel import Origins, Panel

Data = Source | ArrayLike | Sequence[Source | ArrayLike] | Mapping[str, ArrayLike] | Dataset
LEAST_VALUES = 3  # to forecast from
LARGEST = 1e100  # squares of sums of such values still fit in float64


def read(data: Data, options: SeriesOptions, like: Schema | None, progress: Progress) -> Dataset:
    """Files that follow one another in time are joined.

    Other tables are read like the first, and their series stay apart, named after their files.
    """
    if isinstance(data, Dataset):
        return data
    sources = _each(data)
    are_files = len(sources) > 1 and all(isinstance(source, str | PathLike) for source in sources)
    if are_files and (joined := read_consecutive(sources, options, like)):
        parts = [joined]
    else:
        parts = [read_series(sources[0], options, like)]
        parts += [read_series(source, options, like or parts[0].schema) for source in sources[1:]]
    found = parts[0]
    if len(parts) > 1:
        labels = [f"table {i}" if isinstance(s, pd.DataFrame) else str(s) for i, s in enumerate(sources, 1)]
        stems = [Path(label).stem for label in labels]
        named = list(zip(stems if len(set(stems)) == len(stems) else labels, parts, strict=True))
        series = [
            replace(s, name=f"{name}/{s.name}" if s.name else name)
            for name, part in named
            for s in part.series
        ]
        found = Dataset(
            series,
            found.schema,
            tuple(n._replace(text=f"{name}: {n}") for name, part in named for n in part.notes),
        )
        found = replace(found, notes=found.notes + _consecutive(parts))
    progress.show(found.notes)
    for one in found.series:
        if (np.abs(one.values) > LARGEST).any():
            raise InputError(
                f"The data holds a value beyond {LARGEST:g}. If it means missing, name it with --missing."
            )
    return found


def _each(data: Data) -> list[Any]:
    return list(data) if isinstance(data, list | tuple) and data and not is_array(data) else [data]


def _consecutive(parts: list[Dataset]) -> tuple[Note, ...]:
    """A warning if these tables follow one another in time, as a run of exports does."""
    if parts[0].schema.frequency.unit == "step":
        return ()
    spans = sorted((min(s.times[0] for s in p.series), max(s.times[-1] for s in p.series)) for p in parts)
    if any(earlier[1] >= later[0] for earlier, later in pairwise(spans)):
        return ()
    text = "These tables follow one another in time, but each is read as a series of its own."
    return (Note(f"{text} To join them, give them as one folder or table.", "warning"),)


def on_clock(data: Dataset, local: bool) -> Dataset:
    """The data on the grid of a model that follows `local` time, or else as it is."""
    return replace(data, series=[on_local_clock(series) for series in data.series]) if local else data


def by_frequency(data: Dataset) -> list[Dataset]:
    """The series with the schema's frequency, which may be none; then those of each other frequency."""
    groups: dict[Frequency, list[Series]] = {data.schema.frequency: []}
    for series in data.series:
        groups.setdefault(series.frequency, []).append(series)
    return [Dataset(group, replace(data.schema, frequency=own), ()) for own, group in groups.items()]


def content(data: Dataset) -> Iterator[bytes]:
    """All that training reads, for a checkpoint to recognise."""
    yield repr(data.schema).encode()
    for series in data.series:
        yield repr((series.name, str(series.times[0]), series.values.shape)).encode()
        yield series.values.tobytes()


def check_length(data: Dataset) -> None:
    targets = len(data.schema.targets)
    most = max(int((~np.isnan(series.values[:, :targets])).sum(0).max()) for series in data.series)
    if most < LEAST_VALUES:
        raise InputError(
            f"Found {count(most, 'value')}, and a forecast needs {LEAST_VALUES}. Give more rows."
        )


def check_future(data: Dataset, steps: int | np.ndarray) -> None:
    """Known-future columns need values for so many steps of each series. A gap repeats the last one."""
    for series, horizon in zip(data.series, np.broadcast_to(steps, len(data.series)), strict=True):
        for column, name in enumerate(data.schema.future):
            given = int(np.flatnonzero(~np.isnan(series.ahead[:, column])).max(initial=-1)) + 1
            if given < horizon:
                where = f" in {quote(series.name)}" * bool(series.name)
                raise InputError(
                    f"{quote(name)} is known ahead, but{where} it has "
                    f"{count(given, 'row')} after the last target value, and the horizon needs {horizon}. "
                    "Add rows that hold the time and that column, with the target left empty."
                )


def final_origins(data: Dataset, panel: Panel, lookback: int, progress: Progress) -> Origins:
    """The end of each series that has enough values. The others are named."""
    origins = panel.origins(panel.lengths, panel.lengths)
    values = panel.count(origins, 0, origins.row)

    def naming(chosen: np.ndarray) -> str:
        labels = [
            " ".join(filter(None, [data.series[series].name, data.schema.targets[target]])) + f": {found}"
            for series, target, found in zip(
                origins.series[chosen], origins.target[chosen], values[chosen], strict=True
            )
        ]
        return listing(labels, 20)

    enough = values >= LEAST_VALUES
    if not enough.all():
        message = (
            f"A forecast needs {LEAST_VALUES} values. These have fewer, and get none: {naming(~enough)}."
        )
        if not enough.any():
            raise InputError(f"{message} Give more rows.")
        progress.warn(message)
    if (short := enough & (origins.row < lookback)).any():
        progress.warn(
            f"The model reads {lookback} rows. These have fewer, so expect more error: {naming(short)}."
        )
    return origins[enough]
