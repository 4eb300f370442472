"""Compressed files and archives. Each is measured before it is unpacked; declared sizes are not trusted."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import IO, Any, NamedTuple

from gatework.base.errors import InputError
from gatework.base.limits import LIMITS, check_size

MOST_FILES = 1_000_000  # in a folder or an archive
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_COMPRESSORS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_DAMAGE = (
    *(OSError, EOFError, RuntimeError, ValueError, OverflowError),
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
)
_UTF8_NAME = 0x800  # a zip's flag
_BLOCK = 2**20


class Member(NamedTuple):
    """A file in a folder or an archive. `read` is None for a link, a device or the like."""

    name: str
    size: int
    read: Callable[[], bytes] | None


def decompress(data: bytes, name: str) -> bytes:
    """The content of a gzip, bzip2 or xz file. Anything else stays as it is."""
    for magic, open_stream in _COMPRESSORS.items():
        if re.match(magic, data):
            with _refusing_damage(name):
                _measure(open_stream(io.BytesIO(data)), name)
                return open_stream(io.BytesIO(data)).read()
    return data


def archive_members(data: bytes, name: str, encoding: str | None = None) -> list[Member] | None:
    """The files in a zip or a tar, or None for anything else, a workbook included.

    Args:
        data: The archive, not compressed as a whole.
        name: What messages call it.
        encoding: That of the names in a zip that does not declare UTF-8.
    """
    with _refusing_damage(name):
        if data[257:262] == b"ustar" and data[262:265] in (b"\x0000", b"  \0"):
            return _tar_members(data, name)
        if not data.startswith(_ZIP):
            return None
        archive = zipfile.ZipFile(io.BytesIO(data))
        check_archive(archive, name)
        if is_workbook(data):
            return None
        files = [info for info in archive.infolist() if not info.filename.endswith(("/", "\\"))]
        return [
            Member(_zip_name(info, encoding), info.file_size, partial(archive.read, info)) for info in files
        ]


def is_workbook(data: bytes) -> bool:
    """Whether these are the bytes of an Excel or OpenDocument file."""
    if data.startswith(_ZIP):
        names = zipfile.ZipFile(io.BytesIO(data)).namelist()
        return "[Content_Types].xml" in names or "content.xml" in names
    return data.startswith(_OLD_EXCEL)


def check_archive(archive: zipfile.ZipFile, name: str) -> None:
    """Refuse a zip that unpacks to more than the limit. One that understates its size is a `BadZipFile`."""
    check_file_count(name, len(archive.infolist()))
    check_size(f"{name}, once unpacked,", sum(member.file_size for member in archive.infolist()), "bytes")
    for member in archive.infolist():
        # zipfile cannot unpack the other methods a block at a time.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile("it is packed with a method other than deflate")
        longer = copy(member)
        longer.file_size += 1  # zipfile stops at the declared size, where other readers go on
        with archive.open(longer) as stream:
            if _measure(stream, name) != member.file_size:
                raise zipfile.BadZipFile(f"{member.filename} is not of the size that it declares")


def check_file_count(name: str, files: int) -> None:
    """Refuse a folder or an archive of too many files."""
    if files > MOST_FILES:
        raise InputError(f"{name} has more than {MOST_FILES:,} files, which is the limit. Use a part of it.")


def _zip_name(info: zipfile.ZipInfo, encoding: str | None) -> str:
    name = info.filename
    if not info.flag_bits & _UTF8_NAME:  # zipfile has read it as code page 437, which loses nothing
        name = name.encode("cp437", "replace").decode(encoding or "utf-8", "backslashreplace")
    return re.sub(r"\\(?!x[89a-f][0-9a-f])", "/", name)


def _tar_members(data: bytes, name: str) -> list[Member]:
    archive, members, size = tarfile.open(fileobj=io.BytesIO(data), mode="r:"), [], 0  # noqa: SIM115

    def read(info: tarfile.TarInfo) -> bytes:
        with _refusing_damage(name):
            stream = archive.extractfile(info)
            return stream.read() if stream else b""

    for number, info in enumerate(archive, 1):
        check_file_count(name, number)
        check_size(f"{name}, once unpacked,", size := size + info.size, "bytes")  # a member may be sparse
        if not info.isdir():
            members.append(Member(info.name, info.size, partial(read, info) if info.isfile() else None))
    # tarfile takes a damaged or missing header for the end of the archive.
    if data[archive.offset : archive.offset + 512] != bytes(512):
        raise tarfile.ReadError("it is damaged or cut short")
    return members


def _measure(stream: IO[bytes], name: str) -> int:
    """Its size, found without keeping any of it."""
    size = 0
    while size <= LIMITS["bytes"] and (block := stream.read(_BLOCK)):
        size += len(block)
    check_size(f"{name}, once unpacked,", size, "bytes")
    return size


@contextmanager
def _refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"Cannot unpack {name}: {error}. Unpack it yourself, or copy it again.") from error
