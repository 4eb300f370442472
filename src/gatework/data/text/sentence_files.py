"""Opening sentences: plain lines, or a table whose header is text like the rest."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.wording import count, listing
from gatework.data.formats.frames import with_plain_types
from gatework.data.formats.quoting import without_quoted
from gatework.data.formats.registry import DELIMITED, PARQUET, TABLE_SUFFIXES, find_format
from gatework.data.formats.separator import find_separator, separates_cells, strip_directives, top_lines
from gatework.data.sources import File, open_source
from gatework.data.table import TableOptions, open_table
from gatework.data.text.lines import read_lines
from gatework.data.text.running_text import is_text, split_lines
from gatework.data.values.names import fold, words

SOURCE_NAMES = {"source", "src", "input", "original", "原文"}
TARGET_NAMES = {"target", "tgt", "trg", "output", "translation", "reference", "译文"}
_LANGUAGES = """arabic chinese dutch english french german hindi italian japanese korean mandarin polish
portuguese russian spanish turkish deutsch englisch français anglais español inglés
中文 英文 汉语 英语 日语 日文 德语 法语 ar cmn cn de deu en eng es fr fra it ja jpn ko nl pt ru spa zh zho"""
_HEADER_WORDS = {
    *SOURCE_NAMES,
    *TARGET_NAMES,
    *_LANGUAGES.split(),
    "sentence",
    "sentences",
    "text",
    "texts",
    "phrase",
    "id",
    "句子",
}
_SPACES = re.compile(r"[\x00-\x20\x85\xa0\u2028\u2029\ufeff]+")


@dataclass(frozen=True, eq=False)
class Sentences:
    """One file, DataFrame or list.

    Attributes:
        name: What messages call it.
        rows: Plain lines, or a table of several columns; all as `tidy` strings, blank ones too.
        notes: What the user should be told about the reading.
        file: The file, if it lies in a folder.
    """

    name: str
    rows: list[str] | pd.DataFrame
    notes: tuple[Note, ...] = ()
    file: File | None = None


def tidy(sentence: object) -> str:
    """One line, with single spaces. A missing value is blank."""
    text = sentence if isinstance(sentence, str) else "" if pd.isna(sentence) is True else str(sentence)
    return _SPACES.sub(" ", text.encode(errors="replace").decode()).strip()


def open_sentences(data: Any, options: TableOptions, names: Collection[str]) -> list[Sentences]:
    """Open a file, each file of a folder, a DataFrame or a list.

    Args:
        data: A list holds sentences, or rows of them.
        options: How files are written.
        names: Folded names that mark a first row as a header, beside the usual ones.
    """
    if isinstance(data, str | os.PathLike):
        opened = open_source(data, options.encoding)
        if isinstance(opened, File):
            return [_open_file(opened, options, names)]
        folder = opened.select(lambda file: is_text(file) or file.suffix in TABLE_SUFFIXES, "text files")
        parts = [replace(_open_file(file, options, names), file=file) for file in folder.files]
        return [replace(parts[0], notes=(*folder.notes, *parts[0].notes)), *parts[1:]]
    name = f"The {type(data).__name__}"
    if not isinstance(data, pd.DataFrame):
        if not isinstance(data, Iterable) or isinstance(data, bytes | dict):
            raise InputError(f"Cannot read a {type(data).__name__}. Give a path, a DataFrame or a list.")
        items = list(data)
        if not items or not all(pd.api.types.is_list_like(item) for item in items):
            return [Sentences(name, list(map(tidy, items)))]
        data = pd.DataFrame(items)
    return [Sentences(name, _unless_one_column(_tidy_frame(with_plain_types(data)).rename(columns=str)))]


def _open_file(file: File, options: TableOptions, names: Collection[str]) -> Sentences:
    found = find_format(file)
    if found is not DELIMITED:
        table = open_table(file, options, header=False)
        frame = _tidy_frame(table.frame)
        if found is PARQUET:
            return Sentences(file.name, _unless_one_column(frame), table.notes)
        return _under_header(frame, file.name, table.notes, names)
    text, _, notes = file.decoded(options.encoding)
    separator = _find_separator(text, file.suffix, names)
    if separator is None:
        column = file.suffix in TABLE_SUFFIXES
        lines, breaks = read_lines(text, file.name, column)
        rows = list(map(tidy, lines))
        if not (column and rows):
            return Sentences(file.name, rows, notes)
        return _under_header(pd.DataFrame({"column 1": rows}), file.name, (*notes, *breaks), names)
    table = open_table(file, options, header=False, separator=separator, as_text=True)
    frame, lines = _tidy_frame(table.frame), split_lines(text)
    if separator != "\t":
        _refuse_split_sentences(frame, lines, separator, file.name)
    line_by_line = len(frame) + table.skipped.total() == text.rstrip("\n").count("\n") + 1
    if line_by_line and strip_directives(text)[0] == text:
        frame = frame.reindex(range(1, len(lines) + 1), fill_value="")  # blank lines are rows too
        table = replace(table, skipped=table.skipped - Counter({"empty row": len(lines)}))
    return _under_header(frame, file.name, table.notes, names)


def _find_separator(text: str, suffix: str, names: Collection[str]) -> str | None:
    """Sentences are full of commas and semicolons, so it takes more than those to make a table."""
    text, declared = strip_directives(text)
    top = top_lines(text)
    lines = [line.strip() for line in text[: 2**20].split("\n", 1000)[:1000] if line.strip()]
    if declared or 2 * sum("\t" in line for line in lines) > len(lines):
        return declared or "\t"
    separator = find_separator(top) if suffix in TABLE_SUFFIXES else ""
    if separator not in (",", ";", "|"):
        return None
    for line in lines[:5]:
        cells = [cell.strip('" ') for cell in line.split(separator)]
        if sum(fold(cell) in names or is_header_word(cell) for cell in cells) >= min(len(cells), 2):
            if len(cells) > 1:
                return separator
            return None if line is lines[0] and not separates_cells(top, separator) else separator
    return separator if separates_cells(top, separator) else None


def _refuse_split_sentences(frame: pd.DataFrame, lines: list[str], separator: str, name: str) -> None:
    """A comma in a sentence without quotes would pair its halves with each other."""
    widths = ((frame != "") * list(range(1, frame.shape[1] + 1))).max(axis=1)
    widths = widths[widths > 1]
    # A row may end in empty cells, and so be as long as the others after all.
    written = pd.Series(
        [without_quoted(lines[row - 1]).count(separator) + 1 for row in widths.index], widths.index
    )
    room = written.combine(widths, max) if len(widths) else widths
    if len(widths) and any(map(is_header_word, frame.loc[widths.index[0]])):
        room = room.iloc[:1]  # under a header, a row may leave its last cells out
    if len(widths) and (longer := widths[widths > room.min()]).size:
        raise InputError(
            f"Line {longer.index[0]} of {name} has more cells than line {room.idxmin()}. "
            "Put quotes around sentences that hold the separator, or separate the columns with tabs."
        )


def _under_header(
    frame: pd.DataFrame, name: str, notes: tuple[Note, ...], names: Collection[str]
) -> Sentences:
    """A header is text like the rest, so only its words give it away: `English`, `zh`, `source`."""
    top = frame.head(20).to_numpy().tolist()
    width = min(2, frame.shape[1])
    position = next((i for i, row in enumerate(top) if sum(map(bool, row)) >= width), None)  # past any titles
    if position is None:
        return Sentences(name, _unless_one_column(frame), notes)
    row, body = top[position], frame.iloc[position + 1 :]
    below = top[position + 1] if len(body) else [""] * len(row)
    cells = [cell for cell, under in zip(row, below, strict=True) if cell != under]  # not `eng` on every row
    if sum(map(is_header_word, cells)) < width and not {*names} & {*map(fold, cells)}:
        return Sentences(name, _unless_one_column(frame), notes)
    times = Counter(row)
    header = [cell if cell and times[cell] == 1 else old for cell, old in zip(row, frame, strict=True)]
    kept = body[(body != row).any(axis=1)] if width > 1 else body
    others = len(frame) - len(kept) - 1
    text = f"Took {listing(filter(None, row), 4)} for the header"
    text += f", and skipped {count(others, 'row')} above it or like it." if others else "."
    return Sentences(name, _unless_one_column(kept.set_axis(header, axis=1)), (*notes, Note(text)))


def _tidy_frame(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype(object).map(tidy)


def is_header_word(cell: str) -> bool:
    """Whether a cell names a language or a side, and is no sentence."""
    return bool(words(cell)) and set(words(cell)) <= _HEADER_WORDS and cell[-1] not in ".!?。！？"


def _unless_one_column(frame: pd.DataFrame) -> list[str] | pd.DataFrame:
    return frame.iloc[:, 0].tolist() if frame.shape[1] == 1 else frame
