"""Words and sentences under named columns: tables with a word or a sentence in each row, and JSON."""

import json
import re
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.wording import listing, option, quote
from gatework.data.sources import File
from gatework.data.text.conll import WORD_TITLES

Column = str | int | None
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_WORDS = re.compile("|".join(WORD_TITLES - {"text"}))
_SENTENCES = re.compile(r"sent(ence)?[ _.-]?(#|id|idx|no\.?|num(ber)?)?")
_TAGS = (
    re.compile(r"ner[ _]?tags?|ner|ne|entity"),
    re.compile(r"tags?|labels?"),
    re.compile(r"u?pos([ _]tags?)?"),
)
_JSON_WORDS = re.compile(r'"(tokens|words)"\s*:\s*\[', re.IGNORECASE)


def is_word_json(file: File) -> bool:
    """Whether it starts like JSON objects that each hold a list of words."""
    top = _top(file)
    return top.lstrip().startswith(("{", "[")) and bool(_JSON_WORDS.search(top))


def is_word_table(file: File) -> bool:
    """Whether a header names a column of words, and the sentences' ids or, in a CSV file, only tags."""
    for line in _top(file).lower().splitlines()[:10]:
        cells = [*filter(None, (cell.strip('" ') for cell in re.split("[,;\t|]", line)))]
        if (word := _named(cells, _WORDS)) and _named(cells, _SENTENCES):
            return True
        if (
            word
            and file.suffix == ".csv"
            and sum(bool(_named([cell], *_TAGS)) for cell in cells) == len(cells) - 1 > 0
        ):
            return True
    return False


def read_word_table(
    source: Any, encoding: str | None, columns: tuple[Column, Column], tagged: bool, notes: list[Note]
) -> tuple[list[list[str]], list[list[str]]]:
    """The words of each sentence and, if `tagged`, their tags.

    Args:
        source: A `File` or a DataFrame with a word in each row. A sentence starts at each new id, which
            may be blank in its other rows; or, without ids, after an empty row.
        encoding: That of the file.
        columns: Those of the words and of the tags, or None for the usual ones.
        tagged: Whether the tags are wanted.
        notes: What the user should be told is appended to this list.
    """
    name = source.name if isinstance(source, File) else "The DataFrame"
    numbers, cells = _open(source, encoding, notes, header=True)
    wanted = _choose([*cells], columns, tagged, name, notes)
    key = _named(cells, _SENTENCES)
    rows, sentence, last_id, last_number = [], 0, "", 0
    for place, number in enumerate(numbers):
        row, own_id = [cells[column][place] for column in wanted], cells[key][place] if key else ""
        if not any(row):
            continue
        if not all(row):
            raise InputError(f"Row {number} of {name} has no {'tag' if row[0] else 'word'}. Fill it in.")
        sentence += own_id not in ("", last_id) if key else number != last_number + 1
        last_id, last_number = own_id or last_id, number
        rows.append((sentence, row))
    sentences = [[row for _, row in group] for _, group in groupby(rows, lambda each: each[0])]
    if len(sentences) == 1:
        text = f"All of {name} is one sentence. To part it, fill a column 'sentence' with ids."
        notes.append(Note(text, "warning"))
    return [[row[0] for row in each] for each in sentences], [
        [row[-1] for row in each] for each in sentences if tagged
    ]


def read_word_json(
    text: str, name: str, columns: tuple[Column, Column], tagged: bool, notes: list[Note]
) -> tuple[list[Any], list[Any]]:
    """As `read_word_table`, from a list of objects, or one on each line. Tags may be numbers."""
    is_list, records = text.lstrip().startswith("["), list[Any]()
    for number, piece in enumerate([text] if is_list else text.split("\n")):
        try:
            records += json.loads(piece) if is_list else [json.loads(piece)] if piece.strip() else []
        except (ValueError, RecursionError) as error:
            line = number + getattr(error, "lineno", 1)
            raise InputError(f"Line {line} of {name} is not valid JSON. Check that it is whole.") from None
    first = records[0] if records and isinstance(records[0], dict) else {}
    keys = _choose([key for key in first if isinstance(first[key], list)], columns, tagged, name, notes)
    for number, record in enumerate(records, 1):
        lists = [record.get(key) if isinstance(record, dict) else None for key in keys]
        if not all(isinstance(each, list) and all(isinstance(x, str | int) for x in each) for each in lists):
            raise InputError(f"Record {number} of {name} needs a list of strings under {listing(keys)}.")
    return [each[keys[0]] for each in records], [each[keys[-1]] for each in records if tagged]


def read_sentence_table(
    file: File, encoding: str | None, column: Column, split: Callable[[str], list[str]], notes: list[Note]
) -> list[str]:
    """A sentence from each row: by default, from the column with the most words."""
    _, cells = _open(file, encoding, notes)
    if column is not None:
        name = _given([*cells], column, "text", file.name)
    elif _named(cells, re.compile("word|token")):
        raise InputError(
            f"{file.name} seems to have a word in each row. Save it as CSV with a column 'sentence' of ids, "
            f"or name a column of sentences with {option('text')}."
        )
    else:
        name = _named(cells, re.compile("text|sentence")) or max(
            cells, key=lambda each: sum(len(split(cell)) for cell in cells[each][:1000])
        )
    notes.append(Note(f"Took a sentence from each row of column {quote(name)}."))
    return cells[name]


def _top(file: File) -> str:
    """Enough to find ASCII names in, whatever the encoding."""
    return file.data[: 2**13].replace(b"\0", b"").decode("ascii", "ignore")


def _open(
    source: Any, encoding: str | None, notes: list[Note], header: bool | None = None
) -> tuple[list[int], dict[str, list[str]]]:
    """The rows' numbers, and each column's cells."""
    from gatework.data.table import TableOptions, open_table

    table = open_table(source, TableOptions(encoding=encoding), header=header, as_text=True)
    notes += table.notes
    columns = table.frame.astype(object).fillna("").items()
    return table.frame.index.tolist(), {str(name): [*map(str, cells)] for name, cells in columns}


def _choose(
    names: list[str], columns: tuple[Column, Column], tagged: bool, name: str, notes: list[Note]
) -> list[str]:
    """The column of words, and then any of tags."""
    chosen: list[str] = []
    roles = [("words", "text", [_WORDS]), ("tags", "label", [*_TAGS])][: 1 + tagged]
    for given, (role, flag, usual) in zip(columns, roles, strict=False):
        found = _named(names, *usual) if given is None else _given(names, given, flag, name)
        if found is None or found in chosen:
            raise InputError(
                f"Found no {role} in {name}, which has {listing(names) or 'no lists'}. "
                f"Name their column with {option(flag)}."
            )
        chosen.append(found)
        notes.append(Note(f"Took the {role} from {quote(found)}."))
    return chosen


def _named(names: Iterable[str], *patterns: re.Pattern[str]) -> str | None:
    return next((name for each in patterns for name in names if each.fullmatch(name.strip().lower())), None)


def _given(names: list[str], wanted: str | int, flag: str, name: str) -> str:
    known = {str(number): each for number, each in enumerate(names, 1)} | {n.lower(): n for n in names}
    if (found := known.get(str(wanted).strip().lower())) is None:
        raise InputError(
            f"{name} has no column {quote(wanted)}. Give {option(flag)} one of {listing(names)}."
        )
    return found
