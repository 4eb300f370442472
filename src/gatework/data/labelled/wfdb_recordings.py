"""WFDB records as recordings, with the channels, rate and units of a model's training data."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.wording import listing, option, quote
from gatework.data.formats.physionet import Annotations, Record, unit_factor
from gatework.data.formats.record_files import record_files, segments
from gatework.data.labelled.labels import LabelOptions, categorical, check_classes
from gatework.data.labelled.recording_types import Moment, Recording, RecordingSchema, step_range
from gatework.data.sources import Folder
from gatework.data.values.names import find_columns


def read_record(
    stem: Path,
    options: LabelOptions,
    like: RecordingSchema | None,
    labelled: bool,
    start: Moment,
    stop: Moment,
) -> Recording:
    """Read one record, at the rate of its fastest channel. The arguments are those of `read_recordings`."""
    record, notes = Record(stem), list[Note]()
    chosen = _choose_channels(record, options, like, notes)
    steps_per_frame = _steps_per_frame(record, chosen, like)
    rate = record.frame_rate * steps_per_frame
    first, last = step_range(record.frames * steps_per_frame, rate, start, stop)
    values = record.values(first, last, chosen, steps_per_frame)
    units = _convert_units(values, record, chosen, like, notes)
    annotations = record.annotations(str(options.label) if options.label else None) if labelled else None
    return Recording(
        values,
        None if annotations is None else _step_labels(annotations, rate, first, last),
        RecordingSchema(tuple(record.channels[i] for i in chosen), rate=rate, units=units),
        stem.name,
        first,
        annotated=annotations is None or not annotations.lasting,
        notes=tuple(notes),
        files=record_files(stem),
    )


def read_records(
    folder: Folder,
    options: LabelOptions,
    like: RecordingSchema | None,
    labelled: bool,
    start: Moment,
    stop: Moment,
) -> list[Recording]:
    """Read every record in a folder or an archive. Without `like`, each is read like the first."""
    recordings: list[Recording] = []
    with folder.on_disk() as root:
        headers = [file.path.with_suffix("") for file in folder.files if file.path.suffix == ".hea"]
        stems = {str(path): (root / path).absolute() for path in headers}
        parts = {segment for stem in stems.values() for segment in segments(stem)}
        for name, stem in stems.items():
            if stem not in parts:
                recording = read_record(stem, options, like, labelled, start, stop)
                recordings.append(replace(recording, name=name, files=recording.files if folder.root else ()))
                like = like or recording.schema
    if not recordings:
        raise InputError(f"{folder.name} holds no whole WFDB record. Check that each header is there.")
    return recordings


def _choose_channels(
    record: Record, options: LabelOptions, like: RecordingSchema | None, notes: list[Note]
) -> list[int]:
    channels = record.channels
    if options.channels:
        return [
            *map(channels.index, find_columns(options.channels, channels, f"Check {option('channels')}."))
        ]
    if like is None or not like.channels or list(like.channels) == channels:
        return list(range(len(channels)))
    if {*like.channels} <= {*channels}:
        return [*map(channels.index, like.channels)]
    if not like.rate or len(like.channels) != len(channels):
        return list(range(len(channels)))
    # Leads that both have go where the model knows them, and the others fill the gaps in order.
    spare = iter([i for i, name in enumerate(channels) if name not in like.channels] + [0] * len(channels))
    chosen = [channels.index(name) if name in channels else next(spare) for name in like.channels]
    names = listing(channels[i] for i in chosen)
    notes.append(Note(f"Took the channels {names} of {record.stem.name} for {listing(like.channels)}."))
    return chosen


def _steps_per_frame(record: Record, chosen: list[int], like: RecordingSchema | None) -> int:
    fastest = max((record.samples_per_frame[i] for i in chosen), default=1)
    if not (like and like.rate):
        return fastest
    for steps in (fastest, 1):
        if abs(record.frame_rate * steps / like.rate - 1) <= 0.01:
            return steps
    raise InputError(
        f"The record {record.stem.name} has {record.frame_rate * fastest:g} samples a second, where "
        f"{like.rate:g} are expected. Resample it, or train a model at its rate."
    )


def _convert_units(
    values: np.ndarray, record: Record, chosen: list[int], like: RecordingSchema | None, notes: list[Note]
) -> tuple[str, ...]:
    """Bring `values`, (steps, channels), to the units of `like`, in place. Returns their units."""
    name, units = record.stem.name, tuple(record.units[i] for i in chosen)
    if like is None or len(like.units) != len(units):
        odd = {unit for unit in units if unit_factor(unit, "mV") not in (None, 1)}
        if like and like.rate and odd and not like.units:
            text = f"{name} is in {listing(sorted(odd))}, and this model does not record its units."
            notes.append(Note(f"{text} If it was trained on others, train it again.", "warning"))
        return units
    for column, (unit, wanted) in enumerate(zip(units, like.units, strict=True)):
        factor = unit_factor(unit, wanted)
        if factor is None:
            raise InputError(
                f"The channel {quote(record.channels[chosen[column]])} of {name} is in {quote(unit)}, where "
                f"{quote(wanted)} is expected. Name the right channels with {option('channels')}, or correct "
                "the unit in the header."
            )
        if factor != 1:
            values[:, column] *= factor
            notes.append(Note(f"Converted {name} from {unit} to {wanted}."))
    return like.units


def _step_labels(annotations: Annotations, rate: float, first: int, last: int) -> pd.Categorical:
    steps = np.round(annotations.seconds * rate).clip(-1, 2**62).astype(np.int64)
    order = np.argsort(steps, kind="stable")
    steps, labels = steps[order], annotations.labels[order]
    begin, end = np.searchsorted(steps, [first, last])
    if annotations.lasting and begin:  # the rhythm in which this part starts
        begin -= 1
    found, distinct = pd.factorize(labels[begin:end])
    check_classes(len(distinct))
    starts = np.maximum(steps[begin:end] - first, 0)
    codes = np.full(last - first, -1, np.int16)
    if annotations.lasting and len(starts):
        codes[starts[0] :] = np.repeat(found, np.diff(starts, append=len(codes)))
    else:
        codes[starts] = found
    return categorical(codes, distinct)
