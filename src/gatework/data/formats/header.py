"""Telling the header from the titles above it and the data below it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from gatework.data.dates import looks_like_date
from gatework.data.missing import BLANKS
from gatework.data.names import fold
from gatework.data.numbers import looks_like_number
from gatework.data.wording import count

TOP_ROWS = 100  # the header is sought among so many rows
_LEFT_COLUMNS = 40  # and judged by so many columns
_UNIT = re.compile(r"[\[(].*[\])]|[%°$€£].?|\w{1,3}/\w{1,3}|units?|k?g|[kcm]?m|[km]?wh?|.*yyyy.*")


@dataclass(frozen=True)
class Header:
    names: list[str] | None  # None where the table has no header
    data_start: int  # the position of the first row of data
    notes: tuple[str, ...] = ()


def find_header(rows: Sequence[Sequence[str]], present: bool | None = None) -> Header:
    """Find the header among a table's top rows: it does not fit the numbers and dates below it."""
    cells = {
        position: [fold(cell) for cell in row[:_LEFT_COLUMNS]]
        for position, row in enumerate(rows)
        if any(cell.strip() for cell in row)
    }
    if present is False or not cells:
        return Header(None, min(cells, default=0))
    kinds = {position: [_kind(cell) for cell in row] for position, row in cells.items()}
    typed = _typed_columns(list(kinds.values())[len(kinds) // 2 :])

    def fits(position: int) -> tuple[int, int]:
        """How many of the row's cells are, and are not, of their column's kind."""
        same = [kind == typed[i] for i, kind in enumerate(kinds[position]) if kind and i in typed]
        return sum(same), len(same) - sum(same)

    def is_data(position: int) -> bool:
        good, bad = fits(position)
        return good > bad

    order = list(cells)
    start = next(
        (row for row, below in pairwise([*order, order[-1]]) if is_data(row) and is_data(below)), None
    )
    above = [position for position in order if start is None or position < start]
    if start is None:  # only text: the header is the first row of full width
        width = Counter(sum(map(bool, row)) for row in cells.values()).most_common(1)[0][0]
        header = next(position for position in order if sum(map(bool, cells[position])) >= width)
        return _header(rows, order, header, header + 1)
    if _counts_up(cells[start]) and not any(_counts_up(cells[row]) for row in order[len(above) + 1 :][:2]):
        return _header(rows, order, start, start + 1)

    def likeness(position: int) -> tuple[int, bool, int]:
        distinct = len(set(cells[position]) - {""})
        return fits(position)[1] + distinct, not any(map(_UNIT.fullmatch, cells[position])), position

    labels = [position for position in above if fits(position)[1] >= max(fits(position)[0], len(typed) / 2)]
    if not labels and not present:
        start = next(position for position in order if fits(position)[0])
        return _header(rows, order, None, start)
    header = max(labels, key=likeness, default=start)
    # A row of units holds no value at all. A row with one bad cell is data, and is reported later.
    units = [row for row in above if row > header and not fits(row)[0] and fits(row)[1] > (len(typed) == 1)]
    return _header(rows, order, header, header + 1 + (units[:1] == [header + 1]))


def column_names(labels: Iterable[object], width: int) -> list[str]:
    """Unique, tidy names. A column without one is called `column 3`."""
    texts = [" ".join(str(label).split()) for label in labels][:width]
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for number, text in enumerate(texts + [""] * (width - len(texts)), 1):
        name = base = text or f"column {number}"
        while name in names:
            repeats[base] += 1
            name = f"{base} ({repeats[base] + 1})"
        names[name] = None
    return list(names)


def _header(rows: Sequence[Sequence[str]], filled: list[int], header: int | None, start: int) -> Header:
    skipped = sum(position < start and position != header for position in filled)
    notes = [f"Skipped {count(skipped, 'row')} of titles or units."] if skipped else []
    if header is None:
        return Header(None, start, (*notes, "There is no header, so the columns are 'column 1' and so on."))
    return Header(list(rows[header]), start, tuple(notes))


def _kind(cell: str) -> str:
    if cell in BLANKS:
        return ""
    return "number" if looks_like_number(cell) else "date" if looks_like_date(cell) else "text"


def _typed_columns(rows: list[list[str]]) -> dict[int, str]:
    """The position and kind of each column that mostly holds numbers or dates."""
    typed = {}
    for i in range(max(map(len, rows))):
        kinds = Counter(row[i] for row in rows if i < len(row) and row[i])
        typed |= {i: kind for kind, n in kinds.items() if kind != "text" and n >= 0.6 * kinds.total()}
    return typed


def _counts_up(row: list[str]) -> bool:
    """Whether a row is like `0, 1, 2` or `Country, 1990, 1991, 1992`: names, although they are numbers."""
    numbers = [int(cell) for cell in row if re.fullmatch(r"[0-9]{1,4}", cell)]
    if not numbers or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        return False
    if numbers[0] == 0 and len(numbers) == len(row) - (row[0] == "") > 1:
        return True
    named = not any(looks_like_number(cell) or looks_like_date(cell) for cell in row[: -len(numbers)])
    return named and len(numbers) >= 3 and (numbers[0] <= 1 or numbers[0] > 1700)
