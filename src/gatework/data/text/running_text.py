"""Running text, from files or from strings."""

import os
import re
from collections.abc import Iterable
from typing import Any

from gatework.base.errors import InputError
from gatework.data.formats.files import decode, read_bytes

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

    Strings are paths only if all of them name files, or are spelled like names of files. So a mistyped name
    is reported, and a line of text that happens to name a file does not bring that file in.
    """
    items: list[Any] = [item for each in data for item in (each if _is_list(each) else [each])]  # type: ignore[union-attr]
    for item in items:
        if not isinstance(item, str | os.PathLike):
            raise InputError(
                f"Cannot read a {type(item).__name__} as text. Give paths, strings or lists of them."
            )
    strings = [item for item in items if isinstance(item, str)]
    paths = all(_FILE_NAME.fullmatch(item) or os.path.isfile(item[:4096]) for item in strings)
    texts = [
        with_line_feeds(item) if isinstance(item, str) and not paths else read_text(item) for item in items
    ]
    return "".join([text.removesuffix("\n") + "\n" for text in texts[:-1]] + texts[-1:])


def _is_list(data: object) -> bool:
    # A DataFrame would yield the names of its columns.
    return isinstance(data, Iterable) and not isinstance(data, str | bytes) and not hasattr(data, "columns")
