"""Writing results so that a failure loses nothing and a spreadsheet runs nothing."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TextIO

from gatework.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only once it is whole and on disk."""
    target = Path(path)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a path that cannot be written. Call it before long work, not after."""
    if Path(path).is_dir() or not os.access(Path(path).parent, os.W_OK):
        raise InputError(f"Cannot write {path}. Choose another path.")


def write_csv(frame: pd.DataFrame, destination: str | os.PathLike[str] | TextIO) -> None:
    """Write a table, without its index, to a path (atomically) or to a text stream."""
    if isinstance(destination, str | os.PathLike):
        with atomic_write(destination) as file:
            frame.to_csv(file, index=False)
    else:
        frame.to_csv(destination, index=False)
