"""A path in, its unpacked bytes or text out."""

import io
import os
from importlib import import_module
from types import ModuleType

import chardet

from gatework.base.errors import InputError
from gatework.base.limits import LIMITS, check_size
from gatework.data.formats.unpacking import is_workbook, unpack

__all__ = ["decode", "import_extra", "is_workbook", "read_bytes"]

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "cp1252")
_GLANCE = 2**20  # bytes; a large file that does not start as text is refused without a look at the rest


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """The content of a file, or of the one file in a gzip or zip. The content decides, not the extension."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            check_size(str(path), os.fstat(file.fileno()).st_size, "bytes")
            data = _read_within_limit(file, str(path))
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check the path.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the path of a data file.") from error
    return unpack(data, str(path))


def decode(data: bytes, name: str) -> str:
    if len(data) > 16 * _GLANCE:
        _detect(data, name, _GLANCE)
    try:
        return data.decode(_detect(data, name, len(data) + 1))
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is in an encoding that is not supported. Save it as UTF-8.") from error


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        from importlib.metadata import requires

        # The packages are named, because Gatework itself is on no index. Lines read "a>=1; extra == 'b'".
        lines = (line.partition(";") for line in requires("gatework") or ())
        packages = " ".join(f'"{name}"' for name, _, marker in lines if f"'{extra}'" in marker)
        raise InputError(
            f"This needs Gatework's {extra} extra. Add it with: pip install {packages}"
        ) from error


def _detect(data: bytes, name: str, size: int) -> str:
    encoding = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=size)["encoding"]
    if encoding is None:
        raise InputError(f"{name} is not text, a workbook or Parquet. Save it as CSV.")
    return encoding


def _read_within_limit(file: io.BufferedIOBase, what: str) -> bytes:
    """A pipe or a device does not say how long it is."""
    content = io.BytesIO()
    while content.tell() <= LIMITS["bytes"] and (chunk := file.read(2**20)):
        content.write(chunk)
    check_size(what, content.tell(), "bytes")
    return content.getvalue()
