"""An output replaces only a file of its own kind, and never an input or another output."""

import csv
import errno
import os
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gatework.base.errors import InputError
from gatework.base.wording import listing

FilePath = str | os.PathLike[str]


class Kind(NamedTuple):
    """A kind of output. An existing file is one if it starts like `signature`, or its name fits `suffix`."""

    name: str
    signature: bytes  # a regular expression
    suffix: str | None = None  # likewise; it lets a damaged file be replaced


MODEL = Kind("a Gatework model", rb'(?s).{8}\{"__metadata__":\{"gatework"', r"\.gw")
PAGE = Kind(
    "a page by Gatework",
    rb"(?s)<!doctype html>.{0,400}default-src 'none'; script-src 'unsafe-inline'; style-src",
)
ONNX = Kind("an ONNX file by Gatework", rb"(?s)\x08.\x12\x08gatework")
# After the input's ids come our own columns alone: one that a user has added makes the file theirs.
_NAMED = rb'(?:prediction|lower|upper|p)\([^,\n]*\)|"(?:prediction|lower|upper|p)\((?:[^"]|"")*\)"'
_COLUMN = rb"(?:prediction|confidence|lower|upper|series|text|%s)" % _NAMED
TABLE = Kind(
    "a table of predictions",
    rb'(?:[^\n]*,)?(?:(?="?prediction)%s(?:,%s)*|time,target,forecast,lower,upper)\r?\n' % (_COLUMN, _COLUMN),
)
_OURS = re.compile(r"(?s)(prediction|lower|upper|p)(\(.*\))?|confidence|series")
LINES = Kind("an unchanged earlier result", rb"(?!)")  # it looks like any other text, so `stamp` marks it
_SECOND = 10**9  # in nanoseconds


def is_result(start: bytes) -> bool:
    """Whether a file that starts so is a model, a page or a table of predictions that Gatework wrote."""
    return any(re.match(kind.signature, start) for kind in (MODEL, TABLE, PAGE))


def check_kind(target: Path, kind: Kind | None) -> None:
    """Raise OSError if `target` holds something else. Without a `kind`, only a model is protected."""
    if not (target.is_file() and target.stat().st_size):
        return
    with open(target, "rb") as file:
        start = file.read(2**16)
    if kind != MODEL and re.match(MODEL.signature, start):
        raise OSError(errno.EEXIST, "it is a Gatework model, and this would destroy it")
    if kind is None or (kind.suffix and re.fullmatch(kind.suffix, target.suffix.lower())):
        return
    if kind == LINES and target.stat().st_mtime_ns % _SECOND == _checksum(target):
        return
    if not re.match(kind.signature, start):
        raise OSError(errno.EEXIST, f"it exists and is not {kind.name}, so it may be a data file")


def check_columns(target: Path, columns: Sequence[object]) -> None:
    """Refuse to replace a table that has a column which is neither ours nor among these `columns`.

    Only the result shows which ids come before the predictions, so `check_kind` cannot see one added there.
    """
    if not target.is_file():
        return
    with open(target, encoding="utf-8-sig", errors="replace", newline="") as file:
        names = next(csv.reader(file), [])
    kept = {"time", "target", "forecast", *(str(name).lstrip("'") for name in columns)}
    if lost := [name for name in names if name.lstrip("'") not in kept and not _OURS.fullmatch(name)]:
        raise InputError(f"Writing {target} would erase its column {listing(lost, 4)}. Choose another path.")


def stamp(path: Path) -> None:
    """Mark a file of `LINES` as a result: the fraction of a second in its time becomes its checksum.

    That leaves the text as it is. An edit undoes it, as does a file system with coarser times than NTFS's
    100 ns, and the file is then protected like any other.
    """
    status = path.stat()
    earlier = (status.st_mtime_ns - _checksum(path)) % _SECOND
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns - earlier))


def _checksum(path: Path) -> int:
    """In nanoseconds below a second. It is never 0, which archives and coarse file systems give."""
    with open(path, "rb") as file:
        start = file.read(2**24)
    return 100 * (1 + zlib.crc32(start, path.stat().st_size) % (_SECOND // 100 - 1))


def refuse_overwriting(outputs: Sequence[FilePath], inputs: Sequence[FilePath]) -> None:
    """Raise InputError if one of the `outputs` is also one of the `inputs`, or is named twice."""
    for position, output in enumerate(outputs):
        if any(_same(output, source) for source in inputs):
            raise InputError(
                f"{output} is an input, and writing to it would destroy it. Choose another path."
            )
        if any(_same(output, earlier) for earlier in outputs[:position]):
            raise InputError(f"{output} is named for two results. Give each its own path.")


def _same(first: FilePath, second: FilePath) -> bool:
    """Sees through links, and through letter case where the file system ignores it."""
    first, second = (os.path.realpath(os.path.expanduser(path)) for path in (first, second))
    if os.path.exists(first) and os.path.exists(second):
        return os.path.isfile(first) and os.path.samefile(first, second)  # /dev/null may serve twice
    return first == second
