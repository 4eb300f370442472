"""The files of a WFDB record, found without the library that reads them."""

import os
from pathlib import Path

from gatework.data.formats.files import read_bytes

_SUFFIXES = (".hea", ".dat", ".atr", ".mat")


def find_stem(path: str | os.PathLike[str]) -> Path | None:
    """The record that a path names: by its header, its signal or annotation file, or their stem."""
    given = Path(os.path.expanduser(path)).absolute()  # so that wfdb never takes it for an address
    if given.suffix.lower() in _SUFFIXES:
        given = given.with_suffix("")
    elif os.path.isfile(given):
        return None
    return given if os.path.isfile(f"{given}.hea") else None


def record_files(stem: Path | None) -> tuple[Path, ...]:
    """A record's header and annotations, the files that the header names, and those of any segments."""
    if stem is None:
        return ()
    headers = [stem, *segments(stem)]
    files = [Path(f"{stem}{suffix}") for suffix in _SUFFIXES] + [Path(f"{each}.hea") for each in headers]
    return tuple(dict.fromkeys(files + [file for each in headers for file in _named_files(each)]))


def segments(stem: Path) -> list[Path]:
    """The stems of the segments of a multi-segment record."""
    return [each for each in _named_files(stem) if each != stem and os.path.isfile(f"{each}.hea")]


def _named_files(stem: Path) -> list[Path]:
    """Each line after the first starts with the name of a signal file or of a segment."""
    lines = [line.split(None, 1) for line in read_bytes(f"{stem}.hea").replace(b"\0", b"").splitlines()]
    names = [line[0].decode(errors="replace") for line in lines if line and not line[0].startswith(b"#")]
    return [stem.parent / name for name in dict.fromkeys(names[1:])]
