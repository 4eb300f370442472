"""Running text, from files, folders or strings."""

import os
import re
from collections.abc import Iterable
from typing import Any

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.wording import count
from gatework.data.formats.files import with_line_feeds
from gatework.data.sources import File, Folder, merge_encoding_notes, open_source

__all__ = ["Text", "gather_text", "is_text", "read_text", "read_texts", "split_lines", "with_line_feeds"]

Text = str | os.PathLike[str]
_FILE_NAME = re.compile(r"[^\n]{1,250}\.[A-Za-z][A-Za-z0-9]{1,4}|[~.\w:-]*[/\\][\w./\\-]{1,250}")
_BINARY_SUFFIX = re.compile(
    r"\.(png|jpe?g|gif|bmp|tiff?|webp|ico|wav|mp[34]|flac|ogg|m4a|avi|mov|pdf|docx?|pptx?|xls[xmb]?|od[stp]"
    r"|epub|parquet|np[yz]|pkl|pt|bin|exe|so|dll|pyc|db|sqlite|tar|tgz|7z|rar|gw|checkpoint|onnx)"
)


def read_text(path: Text, encoding: str | None = None, notes: list[Note] | None = None) -> str:
    """The text of a file, or of all the files in a folder or an archive, with line feeds.

    Args:
        path: It may be compressed.
        encoding: Any that Python knows, or None to detect it.
        notes: What the user should be told is appended to this list.
    """
    opened = open_source(path, encoding)
    found: tuple[Note, ...]
    if isinstance(opened, File):
        text, _, found = opened.decoded(encoding)
    else:
        folder, texts, found = read_texts(opened, encoding)
        text, found = _join(texts), (Note(f"Joined {count(len(texts), 'file')} of {folder.name}."), *found)
    if notes is not None:
        notes += found
    return text


def read_texts(folder: Folder, encoding: str | None) -> tuple[Folder, list[str], tuple[Note, ...]]:
    """The text files of a folder, the text of each, and notes."""
    folder = folder.select(is_text, "text files")
    decoded = [file.decoded(encoding) for file in folder.files]
    return folder, [each.text for each in decoded], (*folder.notes, *merge_encoding_notes(decoded))


def is_text(file: File) -> bool:
    """Whether a file in a folder may be text. Texts have all kinds of extensions, or none."""
    return not _BINARY_SUFFIX.fullmatch(file.suffix)


def split_lines(text: str) -> list[str]:
    """The lines that an editor shows. `str.splitlines` also cuts at form feeds and other separators."""
    return text.removesuffix("\n").split("\n") if text else []


def gather_text(
    *data: Text | Iterable[Text], encoding: str | None = None, notes: list[Note] | None = None
) -> str:
    """One text from several, each starting on a new line.

    Args:
        data: Paths, strings or lists of them. Strings are paths only if all of them exist, or are spelled
            like names of files. So a mistyped name is reported, and a line of text that happens to name a
            file does not bring that file in.
        encoding: That of the files, or None to detect it.
        notes: What the user should be told is appended to this list.
    """
    items: list[Any] = [item for each in data for item in (each if _is_list(each) else [each])]  # type: ignore[union-attr]
    for item in items:
        if not isinstance(item, str | os.PathLike):
            raise InputError(
                f"Cannot read a {type(item).__name__} as text. Give paths, strings or lists of them."
            )
    paths = all(_is_path(item) for item in items if isinstance(item, str))
    return _join(
        [
            with_line_feeds(item) if isinstance(item, str) and not paths else read_text(item, encoding, notes)
            for item in items
        ]
    )


def _is_path(text: str) -> bool:
    # "." and "/" are folders too, but likelier to be text.
    exists = os.path.exists(text[:4096]) and bool(text.strip("./\\"))
    return exists or bool(_FILE_NAME.fullmatch(text))


def _join(texts: list[str]) -> str:
    return "".join([text.removesuffix("\n") + "\n" for text in texts[:-1]] + texts[-1:])


def _is_list(data: object) -> bool:
    # A DataFrame would yield the names of its columns.
    return isinstance(data, Iterable) and not isinstance(data, str | bytes) and not hasattr(data, "columns")
