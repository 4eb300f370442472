"""Running text, from files or from strings."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from gatework.data.formats.files import decode, read_bytes
from gatework.errors import InputError

Text = str | os.PathLike[str]
_FILE_NAME = re.compile(r"[^\n]{1,250}\.[A-Za-z][A-Za-z0-9]{1,4}|[~.\w:-]*[/\\][\w./\\-]{1,250}")


def read_text(path: Text) -> str:
    """A file's text, packed or not, with every line ending as a line feed."""
    return as_text(read_bytes(path), str(path))


def as_text(data: bytes, name: str) -> str:
    try:
        text = decode(data, name)
    except InputError as error:
        raise InputError(
            f"{name} is not plain text in a known encoding. Save it as text, in UTF-8."
        ) from error
    return with_line_feeds(text).removeprefix("\ufeff").removesuffix("\x1a")


def with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def split_lines(text: str) -> list[str]:
    """The lines that an editor shows. `str.splitlines` also cuts at form feeds and other separators."""
    return text.removesuffix("\n").split("\n") if text else []


def gather_text(*data: Text | Iterable[Text]) -> str:
    """One text from paths, strings or lists of them, each starting on a new line.

    A string counts as a path if there is such a file. Outside a list, it also does if it is spelled like one,
    so that a mistyped name is reported and not taken for a very short text.
    """
    parts: list[str] = []
    for each in data:
        if isinstance(each, str):
            items: Iterable[object] = [Path(each) if _FILE_NAME.fullmatch(each) else each]
        else:  # a DataFrame would yield the names of its columns
            items = each if isinstance(each, Iterable) and not hasattr(each, "columns") else [each]
        for item in items:
            if parts and not parts[-1].endswith("\n"):
                parts.append("\n")
            parts.append(_text_of(item))
    return "".join(parts)


def _text_of(item: object) -> str:
    if not isinstance(item, str | os.PathLike):
        raise InputError(
            f"Cannot read a {type(item).__name__} as text. Give paths, strings or lists of them."
        )
    if isinstance(item, str) and not os.path.isfile(os.path.expanduser(item[:4096])):
        return with_line_feeds(item)
    return read_text(item)
