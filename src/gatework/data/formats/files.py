"""Bytes from a path, and text from bytes."""

import io
import os
import re
from typing import NamedTuple

import chardet

from gatework.base.errors import InputError
from gatework.base.limits import LIMITS, check_size
from gatework.base.notes import Note
from gatework.base.wording import option, quote

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "cp1252")
_PROBE = 2**20  # bytes; a large file that does not start as text is refused without a look at the rest


class Decoded(NamedTuple):
    """A file's text, with every line ending as a line feed."""

    text: str
    encoding: str
    notes: tuple[Note, ...] = ()  # names a detected encoding other than UTF-8


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """The content of a file, a pipe or a device, within the limit on size."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            check_size(str(path), size := os.fstat(file.fileno()).st_size, "bytes")
            if size and file.seekable():
                return file.read(size)
            content = io.BytesIO()  # a pipe does not say how long it is
            while content.tell() <= LIMITS["bytes"] and (chunk := file.read(2**20)):
                content.write(chunk)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"There is no file {path}. Check the path.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the path of a data file.") from error
    check_size(str(path), content.tell(), "bytes")
    return content.getvalue()


def decode(data: bytes, name: str, encoding: str | None = None) -> Decoded:
    """Turn bytes into text.

    Args:
        data: The content of a file.
        name: What messages call it.
        encoding: Any that Python knows, or None to detect it.
    """
    check_encoding(encoding)
    if not encoding and len(data) > 16 * _PROBE:
        _detect(data, name, _PROBE)
    used = encoding or _detect(data, name, len(data) + 1)
    try:
        text = data.decode(used)
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"Line {line} of {name} is not valid {used}. Correct it, or name the file's encoding with "
            f"{option('encoding')}."
        ) from error
    text = with_line_feeds(text).removeprefix("\ufeff").removesuffix("\x1a")
    if encoding:
        return Decoded(text, encoding)
    used = "utf-8" if text.isascii() and not used.lower().startswith("utf") else used.lower()
    return Decoded(text, used, _name_encoding(text, used, name))


def check_encoding(encoding: str | None) -> None:
    """Refuse a name that is not that of a text encoding."""
    try:
        "a".encode("utf-8" if encoding is None else encoding)
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"{option('encoding')} cannot be {quote(encoding)}. Give one such as utf-8, cp1252 or gbk."
        ) from None


def with_line_feeds(text: str) -> str:
    """The text with each Windows or old Mac line ending as a line feed."""
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _detect(data: bytes, name: str, size: int) -> str:
    encoding = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=size)["encoding"]
    if encoding is None:
        raise InputError(
            f"{name} is not text, or not plain text in a known encoding. Save it as text or CSV in UTF-8, "
            f"or name its encoding with {option('encoding')}."
        )
    return encoding


def _name_encoding(text: str, encoding: str, name: str) -> tuple[Note, ...]:
    """Detection is a guess, and only the user can tell whether the text looks right."""
    if encoding.startswith("utf-8"):
        return ()
    found = re.search(r"[^\x00-\x7f]", text)
    position = found.start() if found else 0
    start = max(text.rfind("\n", 0, position) + 1, position - 20)
    sample = quote(text[start : position + 30].partition("\n")[0])
    remedy = f"If that is garbled, name the encoding with {option('encoding')}."
    return (
        Note(f"Read {name} as {encoding}: {sample}. {remedy}", "info" if "utf" in encoding else "warning"),
    )
