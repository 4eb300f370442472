"""Gzip and zip. Each is measured before it is unpacked, and the sizes that it declares are not trusted."""

import gzip
import io
import os
import zipfile
import zlib
from copy import copy
from typing import IO

from gatework.base.errors import InputError
from gatework.base.limits import LIMITS, check_size
from gatework.base.wording import listing

_ZIP, _GZIP, _OLD_EXCEL = b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0"
_DAMAGE = (OSError, EOFError, RuntimeError, ValueError, OverflowError, zipfile.BadZipFile, zlib.error)
_BLOCK = 2**20


def unpack(data: bytes, name: str) -> bytes:
    """The one file in a gzip or a zip. Anything else stays as it is, and so does a workbook."""
    try:
        if data.startswith(_GZIP):
            _check_stream(gzip.GzipFile(fileobj=io.BytesIO(data)), name)
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read()
        if data.startswith(_ZIP) and not is_workbook(data):
            data = _only_member(zipfile.ZipFile(io.BytesIO(data)), name)
        if data.startswith(_ZIP):
            check_archive(zipfile.ZipFile(io.BytesIO(data)), name)
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"Cannot unpack {name}: {error}. Unpack it yourself, or copy it again.") from error
    return data


def is_workbook(data: bytes) -> bool:
    if data.startswith(_ZIP):
        names = zipfile.ZipFile(io.BytesIO(data)).namelist()
        return "[Content_Types].xml" in names or "content.xml" in names
    return data.startswith(_OLD_EXCEL)


def check_archive(archive: zipfile.ZipFile, name: str) -> None:
    """Refuse a zip that unpacks to more than the limit. One that understates its size is a `BadZipFile`."""
    check_size(f"{name}, once unpacked,", sum(member.file_size for member in archive.infolist()), "bytes")
    for member in archive.infolist():
        # zipfile cannot unpack the other methods a block at a time.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile("it is packed with a method other than deflate")
        longer = copy(member)
        longer.file_size += 1  # zipfile stops at the declared size, where other readers go on
        with archive.open(longer) as stream:
            if _check_stream(stream, name) != member.file_size:
                raise zipfile.BadZipFile(f"{member.filename} is not of the size that it declares")


def _only_member(archive: zipfile.ZipFile, name: str) -> bytes:
    # Folders end in a slash; macOS adds hidden files of its own.
    members = [member for member in archive.namelist() if os.path.basename(member)[:1] not in ("", ".")]
    if len(members) != 1:
        raise InputError(f"{name} holds {len(members)} files ({listing(members)}). Unpack it and name one.")
    check_archive(archive, name)
    return archive.read(members[0])


def _check_stream(stream: IO[bytes] | gzip.GzipFile, name: str) -> int:
    """Its size, found without keeping any of it."""
    size = 0
    while size <= LIMITS["bytes"] and (block := stream.read(_BLOCK)):
        size += len(block)
    check_size(f"{name}, once unpacked,", size, "bytes")
    return size
