"""A path in, its unpacked bytes or text out."""

import gzip
import io
import os
import zipfile
import zlib
from importlib import import_module
from types import ModuleType

import chardet

from gatework.data.limits import LIMITS, check_size
from gatework.data.wording import listing
from gatework.errors import InputError

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "cp1252")
_ZIP, _GZIP, _OLD_EXCEL = b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0"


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
    try:
        return _unpack(data, str(path))
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot unpack {path}: {error}. Unpack it yourself, or copy it again.") from error


def is_workbook(data: bytes) -> bool:
    if data.startswith(_ZIP):
        names = zipfile.ZipFile(io.BytesIO(data)).namelist()
        return "[Content_Types].xml" in names or "content.xml" in names
    return data.startswith(_OLD_EXCEL)


def decode(data: bytes, name: str) -> str:
    encoding = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"]
    if encoding is None:
        raise InputError(f"{name} is not text, a workbook or Parquet. Save it as CSV.")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is in an encoding that is not supported. Save it as UTF-8.") from error


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f'This needs an extra package: pip install "gatework[{extra}]"') from error


def _unpack(data: bytes, name: str) -> bytes:
    unpacked = f"{name}, once unpacked,"
    if data.startswith(_GZIP):
        data = _read_within_limit(gzip.GzipFile(fileobj=io.BytesIO(data)), unpacked)
    if not data.startswith(_ZIP):
        return data
    archive = zipfile.ZipFile(io.BytesIO(data))
    check_size(unpacked, sum(member.file_size for member in archive.infolist()), "bytes")
    if is_workbook(data):
        return data
    # Folders end in a slash; macOS adds hidden files of its own.
    members = [member for member in archive.namelist() if os.path.basename(member)[:1] not in ("", ".")]
    if len(members) != 1:
        raise InputError(f"{name} holds {len(members)} files ({listing(members)}). Unpack it and name one.")
    return _unpack(content, name) if is_workbook(content := archive.read(members[0])) else content


def _read_within_limit(file: io.BufferedIOBase, what: str) -> bytes:
    content = io.BytesIO()
    while content.tell() <= LIMITS["bytes"] and (chunk := file.read(2**24)):
        content.write(chunk)
    check_size(what, content.tell(), "bytes")
    return content.getvalue()
