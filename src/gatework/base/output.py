"""Writing results so that a failure loses nothing and a spreadsheet runs nothing."""

from __future__ import annotations

import errno
import hashlib
import io
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TextIO

from gatework.base.errors import InputError
from gatework.base.overwriting import LINES, FilePath, Kind, check_kind, stamp

if sys.platform != "win32":
    import fcntl
if TYPE_CHECKING:
    import pandas as pd

# What a spreadsheet would evaluate. A plain signed number, such as the label -1, is harmless.
_FORMULA = re.compile(r"(?![-+]\d+(\.\d+)?\Z)(\s*[-+=@]|[\t\r])")


@contextmanager
def atomic_write(path: FilePath, kind: Kind | None = None) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only once it is whole and on disk.

    Links are followed and permissions kept. A pipe or a device is written in place. An existing file
    must be of this `kind`.
    """
    with _explaining(path):
        if _is_stream(path):
            with open(path, "ab") as file:
                yield file
            return
        with _draft(path, kind) as (file, draft, target):
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # it cannot rename an open file; elsewhere the lock must last
                file.close()
            if kind == LINES:
                with suppress(OSError):  # some shared folders do not let a time be set
                    stamp(draft)
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)


def check_writable(path: FilePath, kind: Kind | None = None) -> None:
    """Refuse a path that cannot be written. Call it before long work, not after."""
    if not _is_stream(path):
        with _explaining(path), _draft(path, kind):
            pass


def write_csv(frame: pd.DataFrame, destination: FilePath | TextIO) -> None:
    """Write a table, without its index, to a path (UTF-8, atomically) or to a text stream."""
    safe = frame.rename(columns=_as_text)
    for position, dtype in enumerate(safe.dtypes):
        if dtype.kind in "OU":
            column = safe.iloc[:, position].astype(object)
            changed = {text: _as_text(text) for text in column.unique() if _as_text(text) is not text}
            if changed:
                safe.isetitem(position, column.map(changed).where(column.isin(changed), column).to_numpy())
    if isinstance(destination, str | os.PathLike):
        with atomic_write(destination) as file:
            safe.to_csv(
                _LineFeeds(lambda row: file.write(row.encode(errors="replace"))),
                index=False,
                lineterminator="\r\n",
            )
    else:
        safe.to_csv(_LineFeeds(destination.write), index=False, lineterminator="\r\n")


class _LineFeeds(io.TextIOBase):
    """The csv module quotes only the line breaks that end its rows. So it ends them with both, a row to
    each `write`, and this takes the carriage return off again."""

    def __init__(self, write: Callable[[str], int]) -> None:
        self._write = write

    def write(self, row: str) -> int:
        return self._write(row[:-2] + "\n")


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _is_stream(path: FilePath) -> bool:
    # /dev/stdout may lead to a regular file, which the shell owns and we must not replace.
    special = os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    return special or os.fspath(path).startswith(("/dev/std", "/dev/fd/"))


@contextmanager
def _draft(path: FilePath, kind: Kind | None) -> Iterator[tuple[BinaryIO, Path, Path]]:
    """Yield a new file beside the target, its path, and the target's path; then remove what is left."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if target.is_dir():
        raise OSError(errno.EISDIR, "it is a folder")
    if not target.parent.is_dir():
        raise OSError(errno.ENOENT, "its folder does not exist")
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only")
    check_kind(target, kind)
    prefix = f".gatework-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}-"
    _remove_abandoned(target.parent, prefix)
    while True:
        draft = target.with_name(f"{prefix}{os.urandom(8).hex()}.tmp")
        try:
            with open(draft, "xb") as file:
                with suppress(OSError):  # where there are no locks, nothing is taken for abandoned either
                    _lock(file, wait=True)
                if draft.exists():  # or else another writer removed it just before it was locked
                    yield file, draft, target
                    return
        finally:
            draft.unlink(missing_ok=True)


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """Remove the drafts of one target that killed processes left. A live process has its draft locked."""
    for draft in folder.glob(f"{prefix}*.tmp"):
        with suppress(OSError):
            if sys.platform == "win32":  # it refuses while the file is open
                draft.unlink()
            else:
                with open(draft, "r+b") as file:
                    _lock(file, wait=False)
                    draft.unlink()


def _lock(file: BinaryIO, wait: bool) -> None:
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


@contextmanager
def _explaining(path: FilePath) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has gone, as with `| head`: not the user's mistake
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Choose another path.") from error
