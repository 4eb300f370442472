"""Writing results so that a failure loses nothing and a spreadsheet runs nothing."""

from __future__ import annotations

import errno
import hashlib
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TextIO

from gatework.base.errors import InputError

if sys.platform != "win32":
    import fcntl
if TYPE_CHECKING:
    import pandas as pd

FilePath = str | os.PathLike[str]

# What a spreadsheet would evaluate. A plain signed number, such as the label -1, is harmless.
_FORMULA = re.compile(r"(?![-+]\d+(\.\d+)?\Z)(\s*[-+=@]|[\t\r])")
_DATA_SUFFIX = re.compile(r"\.(csv|tsv|txt|xlsx?|parquet|gz|zip|ts|np[yz]|dat|hea|atr)", re.IGNORECASE)


@contextmanager
def atomic_write(path: str | os.PathLike[str], model: bool = False) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only once it is whole and on disk.

    Links are followed and permissions kept. A pipe or a device is written in place. `model` says
    that a model file is being written: nothing else replaces one, and it replaces no data file.
    """
    with _explaining(path):
        if _is_stream(path):
            with open(path, "ab") as file:
                yield file
            return
        with _draft(path, model) as (file, draft, target):
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # it cannot rename an open file; elsewhere the lock must last
                file.close()
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)


def check_writable(path: str | os.PathLike[str], model: bool = False) -> None:
    """Refuse a path that cannot be written. Call it before long work, not after."""
    if not _is_stream(path):
        with _explaining(path), _draft(path, model):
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
def _draft(path: str | os.PathLike[str], model: bool) -> Iterator[tuple[BinaryIO, Path, Path]]:
    """Yield a new file beside the target, its path, and the target's path; then remove what is left."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if target.is_dir():
        raise OSError(errno.EISDIR, "it is a folder")
    if not target.parent.is_dir():
        raise OSError(errno.ENOENT, "its folder does not exist")
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only")
    if target.is_file() and target.stat().st_size:
        with open(target, "rb") as file:
            is_model = b'{"__metadata__":{"gatework"' in file.read(64)
        if is_model and not model:
            raise OSError(errno.EEXIST, "it is a Gatework model, and this would destroy it")
        if model and not is_model and _DATA_SUFFIX.fullmatch(target.suffix):
            raise OSError(errno.EEXIST, "it looks like a data file, which a model would destroy")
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
def _explaining(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has gone, as with `| head`: not the user's mistake
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Choose another path.") from error
