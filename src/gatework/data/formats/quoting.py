"""Telling quotes that enclose a cell from stray ones, between which a parser would swallow rows."""

import csv
import re
from itertools import repeat
from typing import NamedTuple

import numpy as np

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.wording import count
from gatework.data.values.numbers import looks_like_number

SPACES = " "  # as a separator, any run of spaces
NO_SEPARATOR = "\x1f"  # what a table of one column is split by
_Span = tuple[int, int]  # where a part of a text starts and stops


class Quoting(NamedTuple):
    """How to parse a text's quotes."""

    text: str  # with any stray quotes escaped
    mode: int = csv.QUOTE_MINIMAL
    spans: np.ndarray = np.empty((0, 2), np.int64)  # the first and last line, from 0, of each long cell

    @property
    def notes(self) -> tuple[Note, ...]:
        """The count of the lines that continue a cell, which are therefore not rows."""
        if not len(self.spans):
            return ()
        breaks = self.spans[:, 1] - self.spans[:, 0]
        first, last = self.spans[breaks.argmax()]
        text = (
            f"Kept {count(breaks.sum(), 'line break')} within {count(len(breaks), 'quoted cell')}. "
            f"The longest runs from line {first + 1} to {last + 1}."
        )
        return (Note(text, "warning" if last - first >= 10 and len(breaks) < 3 else "info"),)


def find_quoting(text: str, separator: str, name: str) -> Quoting:
    """Check every quote that opens a cell.

    Programs that write tabs or spaces seldom quote, so there one stray quote makes all quotes plain text.
    Between commas and the like, a pair of stray quotes is escaped, and a lone one is refused.

    Args:
        text: The whole file.
        separator: A character, `SPACES` or `NO_SEPARATOR`.
        name: What messages call the file.
    """
    if '"' not in text:
        return Quoting(text)
    quotes_usual = separator not in ("\t", SPACES, NO_SEPARATOR)
    cells, unclosed = _find_long_cells(text, separator, quotes_usual)
    if unclosed is not None and quotes_usual:
        raise InputError(
            f'Line {unclosed + 1} of {name} opens a quote (") that is not closed. Close it or remove it.'
        )
    strays = _find_strays(text, cells, separator)
    if not quotes_usual and (
        strays or unclosed is not None or (separator == NO_SEPARATOR and not _from_csv_writer(text))
    ):
        return Quoting(text, csv.QUOTE_NONE)
    pieces, done = [], 0
    for first, last in (_whole_lines(text, *cell) for cell in strays):
        pieces += [text[done:first], _escape(text[max(first, done) : last], separator)]
        done = last
    escaped = {*strays}
    ends = [position for cell in cells if cell not in escaped for position in cell]
    lines = np.cumsum(list(map(text.count, repeat("\n"), [0, *ends], ends)), dtype=np.int64)
    return Quoting("".join([*pieces, text[done:]]), csv.QUOTE_MINIMAL, lines.reshape(-1, 2))


def _find_long_cells(text: str, separator: str, quotes_usual: bool) -> tuple[list[_Span], int | None]:
    """The quoted cells with line breaks, and the line, from 0, of any quote that is not soundly closed."""
    end = f"(?:[{re.escape(separator)}\\n]|\\Z)"
    plain = f"[^{re.escape(separator)}\\n]*+"
    padding = "" if separator == SPACES else " *+"
    tail = plain if quotes_usual else padding  # as in `"So" bad`
    pattern = re.compile(
        f'(?:(?:(?! *"){plain}| *+"[^"\\n]*+(?:""[^"\\n]*+)*+"{tail}){end})*+'  # cells of one line
        f'(?:( *+"[^"]*+(?:""[^"]*+)*+"{padding}){end})?'
    )
    cells = []
    for found in pattern.finditer(text):  # each match starts where the last one ended
        if not found.lastindex:
            break
        cells.append(found.span(1))
    return cells, None if found.end() == len(text) else text.count("\n", 0, found.end())


def _find_strays(text: str, cells: list[_Span], separator: str) -> list[_Span]:
    """The cells that swallow rows. Where most long cells are sound, a CSV writer made them all."""
    mark = re.escape(separator)
    one_line = f'(?m)(?:^|{mark})"[^"\\n]*[^"\\n{mark}]"(?:{mark}|$)'
    quotes_others = bool(cells and re.search(one_line, text[: 2**20]))

    def swallows(cell: _Span) -> bool:
        (start, stop), (first, last) = cell, _whole_lines(text, *cell)
        return _swallows_rows(text[first:start], text[start:stop], text[stop:last], separator, quotes_others)

    sample = cells[:: len(cells) // 100 + 1]
    return list(filter(swallows, cells)) if 2 * sum(map(swallows, sample)) >= len(sample) else []


def _whole_lines(text: str, start: int, stop: int) -> _Span:
    last = text.find("\n", stop)
    return text.rfind("\n", 0, start) + 1, len(text) if last < 0 else last


def without_quoted(text: str) -> str:
    """The text with each quoted part emptied, so that only the separators between cells are left."""
    return re.sub(r'"[^"]*"', '""', text)


def _from_csv_writer(text: str) -> bool:
    """In one column, rows have no shape to go by. But a writer that quotes leaves no quote or comma bare."""
    bare = re.sub(r'(?m)^ *+"(?:[^"]++|"")*+" *+$', "", text)
    one_line = re.search(r'(?m)^ *+"(?:[^"\n]++|"")*+" *+$', text)
    return '"' not in bare and bool(one_line or "," not in bare)


def _swallows_rows(before: str, cell: str, after: str, separator: str, quotes_others: bool) -> bool:
    """Whether the lines that a quoted cell joins are each a row.

    Args:
        before: What precedes the cell on its first line.
        cell: With its quotes.
        after: What follows it on its last line.
        separator: That of the file.
        quotes_others: Whether the file has soundly quoted cells, so that a few lines may be rows by chance.
    """
    if separator not in cell or (quotes_others and cell.count("\n") < 3):
        return False
    width = len(_cells(without_quoted(f"{before}x{after}"), separator))
    lines = [line for line in f"{before}{cell}{after}".split("\n") if line.strip()]
    rows = [_cells(line, separator) for line in lines[:-1][:200] + lines[-1:]]
    full = [row for row in rows if len(row) == width]
    if len(full) < 0.8 * len(rows) or not len(rows[0]) == len(rows[-1]) == width:
        return False
    if separator in ("\t", SPACES):
        return True
    # Prose has commas too, but a space follows them, and numbers do not keep to one side of them.
    columns = list(zip(*full, strict=True))
    spaced = [sum(value.startswith(" ") for value in column) / len(full) for column in columns]
    numeric = any(sum(map(looks_like_number, column)) >= 0.8 * len(full) for column in columns)
    if numeric:
        return all(share < 0.2 or share > 0.8 for share in spaced)
    filled = all(sum(map(bool, column)) >= 0.8 * len(full) for column in columns)  # verse ends in commas
    return len(rows) > 3 and max(spaced) < 0.2 and filled and not quotes_others


def _cells(line: str, separator: str) -> list[str]:
    return line.split() if separator == SPACES else line.split(separator)


def _escape(lines: str, separator: str) -> str:
    def quoted(cell: re.Match[str]) -> str:
        if '"' not in cell[0] or re.fullmatch(r' *"[^"]*" *', cell[0]):
            return cell[0]
        return '"' + cell[0].lstrip(" ").replace('"', '""') + '"'

    return re.sub(f"[^{re.escape(separator)}\\n]+", quoted, lines)
