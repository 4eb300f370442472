"""WFDB records, as PhysioNet publishes them: a header, signal files and annotation files."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.wording import option
from gatework.data.formats.files import import_extra, read_bytes

BEATS = frozenset("NLRBAaJSVrFejnE/fQ?")  # the other symbols mark rhythms, noise and comments
_SUFFIXES = (".hea", ".dat", ".atr", ".mat")
_BLOCK = 2**20  # steps that are decoded at once


def find_stem(path: str | os.PathLike[str]) -> Path | None:
    """The record that a path names: by its header, its signal or annotation file, or their stem."""
    given = Path(path).expanduser().absolute()  # so that wfdb never takes it for an address
    if given.suffix.lower() in _SUFFIXES:
        given = given.with_suffix("")
    elif os.path.isfile(given):
        return None
    return given if os.path.isfile(f"{given}.hea") else None


def record_files(stem: Path | None) -> tuple[Path, ...]:
    return () if stem is None else tuple(Path(f"{stem}{suffix}") for suffix in _SUFFIXES)


def with_record_files(paths: Sequence[Path]) -> list[Path]:
    """All that reading `paths` reads, so that no result is written over it."""
    return [file for path in paths for file in (path, *record_files(find_stem(path)))]


class Record:
    """A record on this computer."""

    def __init__(self, stem: Path) -> None:
        self.stem, self.wfdb = stem, import_extra("wfdb", "wfdb")
        # wfdb sets memory aside for as many signals as the first line declares.
        if declared := re.search(rb"(?m)^[ \t]*+[^#\s]\S*+[ \t]++(\d{1,99})", read_bytes(f"{stem}.hea")):
            check_size(f"The record {stem.name}", int(declared[1]), "columns")
        with self._refusing_damage():
            header = self.wfdb.read_header(stem)
            self.rate = float(header.fs)
            self.steps: int = header.n_frames or self._count_steps()
            self.channels = [signal.name or "" for signal in self._read(0, 1).metadata.signals]

    def values(self, start: int, stop: int) -> np.ndarray:
        """(steps, channels) in physical units, with NaN for invalid samples."""
        check_size(f"The record {self.stem.name}", (stop - start) * len(self.channels), "cells")
        values = np.empty((stop - start, len(self.channels)), np.float32)
        with self._refusing_damage():
            for first in range(start, stop, _BLOCK):
                last = min(first + _BLOCK, stop)
                values[first - start : last - start] = self._read(first, last).signals.values
        return values

    def annotations(self, annotator: str | None) -> tuple[np.ndarray, np.ndarray]:
        """Their steps and symbols: only the beats, if there are any."""
        path = Path(f"{self.stem}.{annotator or 'atr'}")
        if not path.is_file():
            raise InputError(
                f"There is no annotation file {path.name} beside the record. "
                f"If it has another extension, give that with {option('label')}."
            )
        with self._refusing_damage():
            found = self.wfdb.read_annotations(self.stem, annotator=annotator or "atr")
        symbols = np.array(found.symbols, object)
        beats = np.array([symbol in BEATS for symbol in symbols], bool)
        kept = beats if beats.any() else ~beats
        return np.asarray(found.sample_indices, np.int64)[kept], symbols[kept]

    def _count_steps(self) -> int:
        """Where the header does not say, the whole record has to be read."""
        for path in filter(Path.is_file, record_files(self.stem)):
            check_size(path.name, path.stat().st_size, "bytes")
        return len(self._read(0, None).signals.values)

    def _read(self, start: int, stop: int | None) -> Any:
        return self.wfdb.read_record(self.stem, layout="uniform", start=start, stop=stop, resolution=32)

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
