"""Sentences and their translations: two columns of a table, or two files that match line by line."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from gatework.base.errors import InputError
from gatework.base.wording import count, option
from gatework.data.formats.delimited import read_delimited
from gatework.data.formats.files import is_workbook, read_bytes
from gatework.data.table import read_table
from gatework.data.text.running_text import as_text, split_lines
from gatework.data.values.names import find_columns, fold, words

_SOURCE = {"source", "src", "input", "original", "原文"}
_TARGET = {"target", "tgt", "trg", "output", "translation", "reference", "译文"}
_LANGUAGES = """arabic chinese dutch english french german hindi italian japanese korean mandarin polish
portuguese russian spanish turkish deutsch englisch français anglais español inglés
中文 英文 汉语 英语 日语 日文 德语 法语 ar cmn cn de deu en eng es fr fra it ja jpn ko nl pt ru spa zh zho"""
_HEADER_WORDS = {*_SOURCE, *_TARGET, *_LANGUAGES.split(), "sentence", "sentences", "text", "id", "句子"}
_SPACES = re.compile(r"[\x00-\x20\x85\xa0\u2028\u2029\ufeff]+")
_HOW = (
    "Give a file with a tab between each sentence and its translation, or two files that match line by line."
)


@dataclass(frozen=True)
class Columns:
    """Each is a name, or a number from 1. None takes the first two columns of text."""

    source: str | int | None = None
    target: str | int | None = None
    earlier: tuple[str, ...] = ()  # the two names in the table that a model was trained on


@dataclass(frozen=True)
class Pairs:
    sources: list[str]
    targets: list[str]
    names: tuple[str, ...] = ()  # of the two columns, where a header gives them
    notes: tuple[str, ...] = ()


def tidy(sentence: object) -> str:
    """One line, with single spaces. A missing value is blank."""
    text = sentence if isinstance(sentence, str) else "" if pd.isna(sentence) is True else str(sentence)
    return _SPACES.sub(" ", text.encode(errors="replace").decode()).strip()


def read_pairs(data: Sequence[Any], columns: Columns) -> Pairs:
    """`data` holds tables (paths, DataFrames or lists of pairs), or two matching files or lists."""
    opened = [_open(each, columns) for each in data]
    if len(opened) == 2 and isinstance(opened[0], list) and isinstance(opened[1], list):
        parts = [_match_lines(opened[0], opened[1], [_name(each) for each in data])]
    elif opened and all(isinstance(each, pd.DataFrame) for each in opened):
        parts = []
        for frame, each in zip(opened, data, strict=True):
            parts.append(_from_table(pd.DataFrame(frame), _name(each), columns))
            columns = replace(columns, earlier=columns.earlier or parts[0].names)  # their order may differ
    else:
        plain = [_name(each) for each, lines in zip(data, opened, strict=True) if isinstance(lines, list)]
        raise InputError(f"{plain[0] if plain else 'The data'} does not hold pairs of sentences. {_HOW}")
    rows = [row for part in parts for row in zip(part.sources, part.targets, strict=True) if any(row)]
    whole = [row for row in rows if all(row)]
    if not whole or len(whole) < len(rows) / 2:
        raise InputError(
            f"Only {len(whole):,} of {count(len(rows), 'row')} have a sentence and a translation. {_HOW}"
        )
    notes = [f"Skipped {count(len(rows) - len(whole), 'row')} with a blank side."] * (len(whole) < len(rows))
    return Pairs([row[0] for row in whole], [row[1] for row in whole], parts[0].names, tuple(notes))


def read_sentences(data: Any, columns: Columns) -> list[str]:
    """One sentence for each line or row, blank ones too. From a table, those of the source column."""
    opened = _open(data, columns)
    if isinstance(opened, list):
        return opened
    return opened[_choose(opened, columns, 1)[0]].tolist()


def _name(data: object) -> str:
    return str(data) if isinstance(data, str | os.PathLike) else f"The {type(data).__name__}"


def _open(data: Any, columns: Columns) -> list[str] | pd.DataFrame:
    """Plain lines, or a table of tidy strings."""
    if isinstance(data, pd.DataFrame):
        return _unless_one_column(data.map(tidy).rename(columns=str))
    if isinstance(data, str | os.PathLike):
        return _open_file(data, columns)
    if not isinstance(data, Iterable) or isinstance(data, bytes | dict):
        raise InputError(f"Cannot read a {type(data).__name__}. Give a path, a DataFrame or a list.")
    items = list(data)
    if items and all(pd.api.types.is_list_like(item) for item in items):
        return _open(pd.DataFrame(items), columns)
    return list(map(tidy, items))


def _open_file(path: str | os.PathLike[str], columns: Columns) -> list[str] | pd.DataFrame:
    content = read_bytes(path)
    if content.startswith(b"PAR1"):
        return _open(read_table(path).frame, columns)
    if is_workbook(content):
        return _under_header(read_table(path, header=False).frame.map(tidy), columns)
    text = as_text(content, str(path))
    lines = split_lines(text)
    top = [line.strip() for line in lines[:1000] if line.strip()]
    tabs = 2 * sum("\t" in line for line in top) > len(top)
    if not (tabs or (top and {".csv", ".tsv"} & {suffix.lower() for suffix in Path(path).suffixes})):
        return list(map(tidy, lines))
    # Sentences are full of commas and semicolons, so where there are tabs, the separator is declared.
    frame = read_delimited("sep=\t\n" * tabs + text, str(path), False, True)[0].map(tidy)
    frame.index -= tabs
    if len(frame) + lines.count("") == len(lines) and not any(lines[row - 1] == "" for row in frame.index):
        frame = frame.reindex(range(1, len(lines) + 1), fill_value="")  # blank lines are rows too
    if not tabs:
        _refuse_split_sentences(frame, str(path))
    return _under_header(frame, columns)


def _refuse_split_sentences(frame: pd.DataFrame, name: str) -> None:
    """A comma in a sentence without quotes would pair its halves with each other."""
    widths = ((frame != "") * list(range(1, frame.shape[1] + 1))).max(axis=1)
    widths = widths[widths > 1]
    if len(widths) and (longer := widths[widths > widths.iloc[0]]).size:
        raise InputError(
            f"Line {longer.index[0]} of {name} has more cells than line {widths.index[0]}. "
            "Put quotes around sentences that hold the separator, or separate the columns with tabs."
        )


def _under_header(frame: pd.DataFrame, columns: Columns) -> list[str] | pd.DataFrame:
    """A header is text like the rest, so only its words give it away: `English`, `zh`, `source`."""
    named = {
        fold(name) for name in (columns.source, columns.target, *columns.earlier) if not str(name).isdigit()
    }
    named -= {fold(None), ""}
    top = frame.head(20).to_numpy().tolist()
    width = min(2, frame.shape[1])
    position = next((i for i, row in enumerate(top) if sum(map(bool, row)) >= width), None)  # past any titles
    if position is None:
        return _unless_one_column(frame)
    row, body = top[position], frame.iloc[position + 1 :]
    below = top[position + 1] if len(body) else [""] * len(row)
    cells = [cell for cell, under in zip(row, below, strict=True) if cell != under]  # not `eng` on every row
    if sum(map(_is_header_word, cells)) < width and not named & set(map(fold, cells)):
        return _unless_one_column(frame)
    times = Counter(row)
    names = [cell if cell and times[cell] == 1 else old for cell, old in zip(row, frame, strict=True)]
    return _unless_one_column(body[(body != row).any(axis=1)].set_axis(names, axis=1))


def _is_header_word(cell: str) -> bool:
    return bool(words(cell)) and set(words(cell)) <= _HEADER_WORDS and cell[-1] not in ".!?。！？"


def _unless_one_column(frame: pd.DataFrame) -> list[str] | pd.DataFrame:
    return frame.iloc[:, 0].tolist() if frame.shape[1] == 1 else frame


def _choose(frame: pd.DataFrame, columns: Columns, needed: int) -> list[str]:
    """The source column, and if two are needed the target column."""
    names = list(frame.columns)
    by_fold = {fold(name): name for name in names}
    chosen: list[str | None] = []
    for side, wanted, marks in (("source", columns.source, _SOURCE), ("target", columns.target, _TARGET))[
        :needed
    ]:
        if wanted is None:
            earlier = columns.earlier[len(chosen) :][:1]
            found = [by_fold[fold(name)] for name in earlier if fold(name) in by_fold]
            found += [name for name in names if fold(name) in marks and _holds_text(frame[name])]
            chosen.append(found[0] if found else None)
        elif str(wanted).isdigit() and 1 <= int(wanted) <= len(names):
            chosen.append(names[int(wanted) - 1])
        else:
            chosen.append(find_columns(str(wanted), names, f"Check {option(side)}.")[0])
    if columns.source is None and columns.target is None and _is_citation(frame, chosen):
        chosen[0] = None
    # Numbers and language codes are taken last.
    unused = [name for name in names if name not in chosen]
    spare = iter(sorted(unused, key=lambda name: not _holds_text(frame[str(name)])))
    picked = [next(spare, "") if name is None else name for name in chosen]
    if "" in picked or len(set(picked)) < needed:
        raise InputError(f"{option('source')} and {option('target')} need two different columns. {_HOW}")
    return picked


def _is_citation(frame: pd.DataFrame, chosen: list[str | None]) -> bool:
    """In `english, chinese, source`, the last column says where each pair comes from."""
    texts = [name for name, column in frame.items() if _holds_text(column)]
    return chosen[0] in texts[2:] and fold(chosen[0]) == "source" and not _TARGET & set(map(fold, texts))


def _holds_text(column: pd.Series) -> bool:
    sample = [cell for cell in column.iloc[:: len(column) // 1000 + 1] if cell]
    lettered = sum(any(map(str.isalpha, cell)) for cell in sample)
    return 2 * lettered > len(sample) and (len(set(sample)) > 2 or len(sample) < 10)


def _from_table(frame: pd.DataFrame, name: str, columns: Columns) -> Pairs:
    if frame.empty:
        raise InputError(f"{name} has no rows of data. Check that it is the right one, and whole.")
    source, target = _choose(frame, columns, 2)
    unnamed = any(re.fullmatch(r"(column )?\d+", each) for each in (source, target))
    return Pairs(frame[source].tolist(), frame[target].tolist(), () if unnamed else (source, target))


def _match_lines(sources: list[str], targets: list[str], names: list[str]) -> Pairs:
    shorter = min(len(sources), len(targets))
    if any(sources[shorter:] + targets[shorter:]):  # blank lines at the end do no harm
        raise InputError(
            f"{names[0]} has {count(len(sources), 'line')} and {names[1]} has {len(targets):,}. "
            "Each line of the second must translate the same line of the first."
        )
    return Pairs(sources[:shorter], targets[:shorter])
