"""Sounds or images with their transcripts: from a folder of pairs, a table of paths, or Python values."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import pandas as pd

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.notes import Note
from gatework.base.wording import count, listing, option
from gatework.data.formats.files import read_bytes
from gatework.data.formats.registry import TABLE_SUFFIXES
from gatework.data.media.decoding import SUFFIXES
from gatework.data.sources import File, Folder, merge_encoding_notes, open_source
from gatework.data.table import Table, TableOptions, open_table
from gatework.data.values.names import find_columns, words

_TEXT_SUFFIXES = (".txt", ".lab")
_TEXT_NAMES = {"text", "transcript", "transcription", "sentence", "label", "words", "truth"}
_MOST_UNPAIRED = 0.1  # the share of clips without a transcript that is left out, and not refused


@dataclass(frozen=True, kw_only=True)
class ClipOptions(TableOptions):
    """Which columns of a table hold what. None leaves the choice to the reader."""

    path: str | None = None
    text: str | None = None


class Clip(NamedTuple):
    """A sound or an image that is not decoded yet."""

    name: str  # for messages and results
    source: Any  # for `decode`; None for a row without a path
    transcript: str | None = None


@dataclass
class Clips:
    """What was read, in order. `files` are those on disk that a table names."""

    items: list[Clip] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)


def read_clips(data: Any, transcripts: Any, options: ClipOptions, labelled: bool) -> Clips:
    """Read one source or a list of them. With `labelled`, every clip that is kept has a transcript."""
    clips = Clips()
    for number, source in enumerate(data if isinstance(data, list) else [data], 1):
        if isinstance(source, pd.DataFrame):
            _add_table(clips, source, options, labelled and transcripts is None, _finder(clips, None))
        elif not isinstance(source, str | os.PathLike):
            clips.items.append(Clip(f"Item {number}", source))
        elif isinstance(opened := open_source(source, options.encoding), Folder):
            _add_folder(clips, opened, options, labelled and transcripts is None)
        elif opened.suffix in SUFFIXES:
            clips.items.append(Clip(opened.name, opened))
        else:
            folder = Path(os.path.expanduser(source)).parent
            around = None if folder.is_dir() else open_source(folder, options.encoding)  # in an archive
            find = _by_name(around.files) if isinstance(around, Folder) else _finder(clips, folder)
            _add_table(clips, opened, options, labelled and transcripts is None, find)
    check_size("The data", len(clips.items), "examples")
    if transcripts is not None:
        texts = [transcripts] if isinstance(transcripts, str) else list(transcripts)
        if len(texts) != len(clips.items):
            raise InputError(
                f"There are {count(len(clips.items), 'clip')}, but {count(len(texts), 'transcript')}."
            )
        clips.items = [c._replace(transcript=_tidy(text)) for c, text in zip(clips.items, texts, strict=True)]
    if labelled:
        _drop_unpaired(clips)
    return clips


def name_some(names: Sequence[str]) -> str:
    """The first few paths, whole."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def _tidy(text: object) -> str | None:
    if pd.isna(text):
        return None
    return " ".join(unicodedata.normalize("NFC", str(text)).split()) or None


def _drop_unpaired(clips: Clips) -> None:
    unpaired = [clip.name for clip in clips.items if clip.transcript is None or clip.source is None]
    if not clips.items:
        raise InputError("There is no sound or image. Give a folder of them, or a table of their paths.")
    if len(unpaired) > _MOST_UNPAIRED * len(clips.items):
        raise InputError(
            f"There is no transcript for {name_some(unpaired)}. Put one beside each, in a text file whose "
            "name is the same up to the first dot, or give a table of paths and texts."
        )
    if unpaired:
        text = f"Left out {count(len(unpaired), 'clip')} without a transcript: {name_some(unpaired)}."
        clips.notes.append(Note(text, "warning"))
        clips.items = [clip for clip in clips.items if clip.transcript and clip.source is not None]


def _add_folder(clips: Clips, whole: Folder, options: ClipOptions, labelled: bool) -> None:
    media = whole.select(lambda file: file.suffix in SUFFIXES, "sounds or images")
    if not labelled:
        others = [file for file in whole.files if file.suffix not in _TEXT_SUFFIXES + SUFFIXES]
        clips.items += [Clip(file.name, file) for file in media.files]
        clips.notes += Folder(whole.name, media.files, tuple(str(file.path) for file in others)).notes
        return
    texts: dict[PurePosixPath, list[File]] = defaultdict(list)
    for file in whole.files:
        if file.suffix in _TEXT_SUFFIXES:
            texts[_before_first_dot(file)].append(file)
    partners = [_partner(file, texts.get(_before_first_dot(file), [])) for file in media.files]
    tables = [file for file in whole.files if file.suffix in TABLE_SUFFIXES]
    if not any(partners) and len(tables) == 1:
        return _add_table(clips, tables[0], options, True, _by_name(media.files))
    decoded = {partner: partner.decoded(options.encoding) for partner in partners if partner}
    for file, partner in zip(media.files, partners, strict=True):
        clips.items.append(Clip(file.name, file, _tidy(decoded[partner].text) if partner else None))
    rest = whole.select(lambda file: file.suffix in SUFFIXES or file in decoded, "sounds or images")
    clips.notes += [*rest.notes, *merge_encoding_notes(decoded.values())]


def _before_first_dot(file: File) -> PurePosixPath:
    return file.path.with_name(file.path.name.partition(".")[0].casefold() or file.path.name)


def _partner(file: File, texts: list[File]) -> File | None:
    """Of several, one that is marked as ground truth, or else the one whose whole name is the same."""
    marked = [text for text in texts if text.path.name.lower().endswith(".gt.txt")]
    same = [text for text in texts if text.path.stem.removesuffix(".gt") == file.path.stem]
    numbered = [text for text in texts if text.path.stem.partition(".")[2][:1].isdigit()]
    for candidates in ([text for text in same if text in marked], same, [] if numbered else marked):
        if len(candidates) == 1:
            return candidates[0]
    if len(texts) > 1 and not numbered:
        raise InputError(
            f"{file.name} has several transcripts: {listing(t.path.name for t in texts)}. Keep one."
        )
    return texts[0] if texts and not numbered else None


Finder = Callable[[str], File | None]


def _by_name(files: Sequence[File]) -> Finder:
    """Finds the one file whose path ends as written, with or without its extension."""
    named: dict[str, list[File]] = defaultdict(list)
    for file in files:
        for name in (file.path.name, file.path.stem):
            named[name].append(file)

    def find(written: str) -> File | None:
        parts = PurePosixPath(written).parts
        found = named.get(parts[-1], []) if parts else []
        close = [f for f in found if all(map(str.__eq__, f.path.parts[-2::-1], parts[-2::-1]))]
        return close[0] if len(close) == 1 else None

    return find


def _finder(clips: Clips, folder: Path | None) -> Finder:
    """Looks from the table's folder, then from the working one, and then in a subfolder such as `clips`."""

    @cache
    def places() -> list[Path]:
        inner = (
            sorted(each for each in folder.iterdir() if each.is_dir()) if folder and folder.is_dir() else []
        )
        return [folder or Path(), Path(), *inner[:20]]

    def find(written: str) -> File | None:
        found = [place / os.path.expanduser(written) for place in places()]
        found = [path for path in found[:2] if os.path.isfile(path)][:1] or [*filter(os.path.isfile, found)]
        if not found and not _is_media(written):  # the table leaves the extension out
            found = [Path(place, written + suffix) for place in {*places()} for suffix in SUFFIXES]
            found = [*{path.absolute(): path for path in found if os.path.isfile(path)}.values()]
        if len(found) != 1:
            return None
        clips.files.append(found[0].absolute())
        path = found[0]
        return File(str(path), PurePosixPath(path.name), 0, lambda: read_bytes(path))

    return find


def _add_table(clips: Clips, source: Any, options: ClipOptions, labelled: bool, find: Finder) -> None:
    table = open_table(source, options, as_text=True)

    def is_clip(cell: object) -> bool:
        """A bare name counts if it leads to a file."""
        path = _tidy_path(cell)
        return _is_media(cell) or bool(path and (file := find(path)) and file.suffix in SUFFIXES)

    if isinstance(source, File) and any(map(is_clip, table.frame.columns[:20])):
        table = open_table(source, options, header=False, as_text=True)
    paths = _path_column(table, options, is_clip)
    if not table.dialect.header_rows and isinstance(source, File) and not is_clip(paths.iloc[0]):
        table = open_table(source, options, header=True, as_text=True)
        paths = _path_column(table, options, is_clip)
    texts = (
        table.as_written(_text_column(table, str(paths.name), options)) if labelled else [None] * len(paths)
    )
    for (row, written), text in zip(paths.items(), texts, strict=True):
        if (path := _tidy_path(written)) is None:
            clips.items.append(Clip(f"Row {row}", None, _tidy(text)))
        elif file := find(path):
            clips.items.append(Clip(path, file, _tidy(text)))
        else:
            raise InputError(f"Row {row} names {path}, but there is no such file beside the table.")
    clips.notes += table.notes


def _tidy_path(written: object) -> str | None:
    return None if pd.isna(written) else str(written).strip().replace("\\", "/") or None


def _is_media(name: object) -> bool:
    return str(name).strip().lower().endswith(SUFFIXES)


def _path_column(table: Table, options: ClipOptions, is_clip: Callable[[object], bool]) -> pd.Series:
    remedy = f"Name the column of paths with {option('path')}."
    found = find_columns(options.path, table.frame.columns, remedy) or [
        str(name) for name, column in table.frame.items() if any(map(_is_media, column.dropna().iloc[:20]))
    ]
    found = found or [
        str(name) for name, column in table.frame.iloc[:1, :20].items() if any(map(is_clip, column))
    ]
    if len(found) != 1:
        raise InputError(
            f"{'Several columns hold' if found else 'No column holds'} paths of sounds or images. {remedy}"
        )
    return table.frame[found[0]]


def _text_column(table: Table, paths: str, options: ClipOptions) -> str:
    remedy = f"Name the column of transcripts with {option('text')}."
    others = [name for name, column in table.frame.items() if name != paths and column.notna().any()]
    named = [name for name in others if _TEXT_NAMES & {*words(str(name))[-1:]}]
    found = find_columns(options.text, table.frame.columns, remedy) or named or others
    if len(found) != 1:
        raise InputError(f"The transcripts may be in {listing(found) or 'no column'}. {remedy}")
    return str(found[0])
