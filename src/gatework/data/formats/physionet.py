"""WFDB records, as PhysioNet publishes them: a header, signal files and annotation files."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gatework.base.errors import InputError
from gatework.base.extras import import_extra
from gatework.base.limits import check_size
from gatework.base.wording import option
from gatework.data.formats.files import read_bytes
from gatework.data.formats.record_files import record_files
from gatework.data.values.names import fold

BEATS = frozenset("NLRBAaJSVrFejnE/fQ?")  # the other symbols mark rhythms, noise and comments
_RHYTHM, _COMMENT = "+", '"'  # their labels are in their notes
_BLOCK = 2**20  # frames that are decoded at once
_PREFIXES = {"": 0, "k": 3, "m": -3, "u": -6, "μ": -6, "n": -9}
_SCALED_UNIT = re.compile(r"([kmuμn]?)(v|a|s|pa|g|l|ohm)")


class Annotations(NamedTuple):
    """The labels of a record."""

    seconds: np.ndarray  # (annotations,) from the start of the record
    labels: np.ndarray  # (annotations,) strings
    lasting: bool  # whether each holds until the next, as a rhythm does


def unit_factor(unit: str, wanted: str) -> float | None:
    """What turns a value in `unit` into one in `wanted`, as 0.001 does µV into mV. None if nothing does."""
    if fold(unit) == fold(wanted):
        return 1.0
    have, want = _SCALED_UNIT.fullmatch(fold(unit)), _SCALED_UNIT.fullmatch(fold(wanted))
    return 10.0 ** (_PREFIXES[have[1]] - _PREFIXES[want[1]]) if have and want and have[2] == want[2] else None


class Record:
    """A record on this computer. It is a run of frames, each with one sample or more of every channel.

    Args:
        stem: Its path, without an extension.
    """

    def __init__(self, stem: Path) -> None:
        self.stem, self.wfdb = stem, import_extra("wfdb", "wfdb")
        # wfdb sets memory aside for as many signals as the first line declares.
        if declared := re.search(rb"(?m)^[ \t]*+[^#\s]\S*+[ \t]++(\d{1,99})", read_bytes(f"{stem}.hea")):
            check_size(f"The record {stem.name}", int(declared[1]), "columns")
        with self._refusing_damage():
            header = self.wfdb.read_header(stem)
            self.frame_rate = float(header.fs)
            if not 0 < self.frame_rate < np.inf:
                raise ValueError("its rate is not a positive number")
            most = max(
                (signal.samples_per_frame or 1 for signal in getattr(header, "signals", ())), default=1
            )
            check_size(f"The record {stem.name}", most * header.n_signals, "cells")
            self.frames: int = header.n_frames or self._count_frames()
            frame = self._read(0, 1, "expanded")
        self.channels = [signal.name or "" for signal in frame.metadata.signals]
        self.units = [signal.units or "mV" for signal in frame.metadata.signals]
        self.samples_per_frame = [len(samples) for samples in frame.signals.values]

    def values(self, start: int, stop: int, channels: Sequence[int], steps_per_frame: int) -> np.ndarray:
        """(steps, channels) in physical units, with NaN for invalid samples.

        Args:
            start: The first step.
            stop: The step after the last.
            channels: Their positions.
            steps_per_frame: A slower channel holds each of its samples. With 1, a faster one is averaged.
        """
        check_size(f"The record {self.stem.name}", (stop - start) * len(channels), "cells")
        values = np.empty((stop - start, len(channels)), np.float32)
        with self._refusing_damage():
            for first in range(start, stop, _BLOCK):
                last = min(first + _BLOCK, stop)
                block = values[first - start : last - start]
                if steps_per_frame == 1:
                    block[:] = self._read(first, last, "uniform").signals.values[:, list(channels)]
                    continue
                frame = first // steps_per_frame
                signals = self._read(frame, -(-last // steps_per_frame), "expanded").signals.values
                steps = np.arange(first, last) - frame * steps_per_frame
                for column, channel in enumerate(channels):
                    samples = steps * self.samples_per_frame[channel] // steps_per_frame
                    block[:, column] = signals[channel][samples]
        return values

    def annotations(self, annotator: str | None) -> Annotations:
        """The beats, if there are any; or else the rhythms; or else all annotations.

        Args:
            annotator: The extension of their file, by default `atr`.
        """
        path = Path(f"{self.stem}.{annotator or 'atr'}")
        if not path.is_file():
            raise InputError(
                f"There is no annotation file {path.name} beside the record. "
                f"If it has another extension, give that with {option('label')}."
            )
        with self._refusing_damage():
            found = self.wfdb.read_annotations(self.stem, annotator=annotator or "atr")
            # An annotation file may count at a rate of its own.
            seconds = np.asarray(found.sample_indices, np.float64) / float(found.fs or self.frame_rate)
        symbols = np.array(found.symbols, object)
        notes = [""] * len(symbols) if found.notes is None else found.notes
        texts = np.array([(note or "").strip("\0 ").removeprefix("(") for note in notes], object)
        beats = np.array([symbol in BEATS for symbol in symbols], bool)
        rhythms = (symbols == _RHYTHM) & (texts != "")
        kept = beats if beats.any() else rhythms if rhythms.any() else ~beats
        labels = np.where(rhythms | ((symbols == _COMMENT) & (texts != "")), texts, symbols)
        return Annotations(seconds[kept], labels[kept], bool(rhythms.any() and not beats.any()))

    def _count_frames(self) -> int:
        """Where the header does not say, the whole record has to be read."""
        for path in filter(Path.is_file, record_files(self.stem)):
            check_size(path.name, path.stat().st_size, "bytes")
        return len(self._read(0, None, "uniform").signals.values)

    def _read(self, start: int, stop: int | None, layout: str) -> Any:
        return self.wfdb.read_record(self.stem, layout=layout, start=start, stop=stop, resolution=32)

    @contextmanager
    def _refusing_damage(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # wfdb raises many kinds
            raise InputError(
                f"Cannot read the WFDB record {self.stem.name} ({str(error)[:200]}). "
                "Check that its header and signal files are whole, and in one folder."
            ) from error
