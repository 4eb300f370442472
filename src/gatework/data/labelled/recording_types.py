"""A recording, the record of how it was read, and the choice of a part of it."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.wording import option, quote

Moment = int | str | None  # a step, or with a known rate a time such as "90s" or "20min"


@dataclass(frozen=True)
class RecordingSchema:
    """How a recording was read. A model file keeps it, so that later ones are read the same way.

    Attributes:
        channels: Their names.
        label: The column of the labels.
        series: The columns that tell the recordings of a table apart.
        rate: Steps a second, where the file says.
        missing: The codes for missing values.
        units: Of each channel, where the file says.
    """

    channels: tuple[str, ...] = ()
    label: str | None = None
    series: tuple[str, ...] = ()
    rate: float | None = None
    missing: tuple[str, ...] = ()
    units: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Recording:
    """One long signal.

    Attributes:
        values: (steps, channels), with NaN in gaps.
        labels: (steps,); missing or blank where a step has none.
        schema: How it was read.
        name: That of its series or its file.
        first: The number of its first step, where it is a part of a longer one.
        rows: (steps,), the position of each step in its table.
        annotated: Whether its format says that the labels are events.
        notes: What the user should be told about the reading.
        files: Those that it was read from, where it takes several.
        identifiers: The ids and times of its table, as written, with a row for each step.
    """

    values: np.ndarray
    labels: pd.Categorical | None = None
    schema: RecordingSchema = RecordingSchema()
    name: str = ""
    first: int = 0
    rows: np.ndarray | None = None
    annotated: bool = False
    notes: tuple[Note, ...] = ()
    files: tuple[Path, ...] = ()
    identifiers: pd.DataFrame | None = None

    def part(self, start: Moment, stop: Moment) -> "Recording":
        """The steps from `start` up to `stop`."""
        steps = slice(*step_range(len(self.values), None, start, stop))
        return replace(
            self,
            values=self.values[steps],
            labels=None if self.labels is None else self.labels[steps],
            rows=None if self.rows is None else self.rows[steps],
            identifiers=None if self.identifiers is None else self.identifiers.iloc[steps],
            first=steps.start,
        )


def steps_of(moment: int | str, rate: float | None, name: str) -> int:
    """A number of steps, from one or from a time at `rate` steps a second. `name` is that of the option."""
    text = str(moment).strip()
    if re.fullmatch(r"[0-9]{1,15}", text):
        return int(text)
    units = {"ms": 0.001, "s": 1, "min": 60, "h": 3600}
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?(ms|s|min|h)", text.lower())
    if not match or rate is None:
        times = ", or a time such as 150ms, 90s or 20min" if rate else " (only WFDB records take a time)"
        raise InputError(f"{option(name)} cannot be {quote(moment)}. Give a number of steps{times}.")
    return round(float(match[1]) * units[match[2]] * rate)


def step_range(steps: int, rate: float | None, start: Moment, stop: Moment) -> tuple[int, int]:
    """The first step and the one after the last, within a recording of so many `steps`."""
    first = 0 if start is None else steps_of(start, rate, "start")
    last = steps if stop is None else min(steps_of(stop, rate, "stop"), steps)
    if first >= last:
        raise InputError(
            f"A recording of {steps:,} steps has none from {first:,} up to {last:,}. "
            f"Check {option('start')} and {option('stop')}."
        )
    return first, last
