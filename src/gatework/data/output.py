"""Writing results so that a failure loses nothing and a spreadsheet runs nothing."""

from __future__ import annotations

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TextIO

from gatework.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

# What a spreadsheet would evaluate. A plain signed number, such as the label -1, is harmless.
_FORMULA = re.compile(r"(?![-+]\d+(\.\d+)?\Z)(\s*[-+=@]|[\t\r])")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only once it is whole and on disk.

    Links are followed and permissions kept. A pipe or a device is written in place.
    """
    with _explaining(path):
        if _is_stream(path):
            with open(path, "ab") as file:
                yield file
            return
        with _draft(path) as (file, draft, target):
            yield file
            file.flush()
            os.fsync(file.fileno())
            file.close()  # Windows cannot rename an open file
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a path that cannot be written. Call it before long work, not after."""
    if not _is_stream(path):
        with _explaining(path), _draft(path):
            pass


def write_csv(frame: pd.DataFrame, destination: str | os.PathLike[str] | TextIO) -> None:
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
            safe.to_csv(file, index=False, lineterminator="\n")
    else:
        safe.to_csv(destination, index=False, lineterminator="\n")


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _is_stream(path: str | os.PathLike[str]) -> bool:
    # /dev/stdout may lead to a regular file, which the shell owns and we must not replace.
    special = os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    return special or os.fspath(path).startswith(("/dev/std", "/dev/fd/"))


@contextmanager
def _draft(path: str | os.PathLike[str]) -> Iterator[tuple[BinaryIO, Path, Path]]:
    """Yield a new file beside the target, its path, and the target's path; then remove what is left."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if target.is_dir():
        raise OSError(errno.EISDIR, "it is a folder")
    if not target.parent.is_dir():
        raise OSError(errno.ENOENT, "its folder does not exist")
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only")
    draft = target.with_name(f".gatework-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            yield file, draft, target
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _explaining(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has gone, as with `| head`: not the user's mistake
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Choose another path.") from error
