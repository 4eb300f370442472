"""Telling the data from the totals and footnotes below it."""

import re
from collections.abc import Sequence
from contextlib import suppress

from gatework.data.formats.header import MEANS, SUMS, cell_kind, typed_columns
from gatework.data.table_types import Skip
from gatework.data.values.names import fold

BOTTOM_ROWS = 200  # the footer is sought among so many rows
_TITLED_SUM = re.compile(rf"({'|'.join(SUMS + MEANS)})\b.+|.+ (sub)?total:?")  # as in `Total 2024`
_FOOTNOTE = re.compile(r"(sources?|notes?|quelle|注|备注|来源|数据来源)\s*:|[*#©]")


def find_footer(bottom: Sequence[Sequence[str]], top: Sequence[Sequence[str]]) -> list[Skip]:
    """What each of the last rows is that is not data, from the last one up.

    Args:
        bottom: The last rows of a table of several columns, as text.
        top: Its first rows of data, which show what each column holds.
    """
    found: list[Skip] = []
    for position in reversed(range(len(bottom))):
        cells = [fold(cell) for cell in bottom[position][:40]]
        if not any(cell.strip() for cell in bottom[position]):
            found.append("empty row")
        elif _is_total(cells, top, bottom[:position]) or _is_bare_sum(cells, top, bottom[:position]):
            found.append("total row")
        elif _is_footnote(cells, top):
            found.append("footnote")
        else:
            break
    return found


def is_titled_sum(cell: str) -> bool:
    """Whether a folded cell that stands among dates or numbers starts a row of sums."""
    return len(cell) < 60 and bool(_TITLED_SUM.fullmatch(cell))


def _is_bare_sum(cells: list[str], top: Sequence[Sequence[str]], above: Sequence[Sequence[str]]) -> bool:
    """A row without a date, of numbers alone, of which one is at least the sum of those above it."""
    if cells[0] or len(above) < 3 or _typed(top).get(0) != "date":
        return False
    if any(cell_kind(cell) not in ("", "number") for cell in cells):
        return False
    for column, cell in enumerate(cells):
        with suppress(ValueError, IndexError):
            values = [float(row[column]) for row in above if any(row) and row[column].strip()]
            if min(values) >= 0 and float(cell) >= 0.999 * sum(values) > 2 * max(values):
                return True
    return False


def _is_total(cells: list[str], top: Sequence[Sequence[str]], above: Sequence[Sequence[str]]) -> bool:
    column = next((i for i, cell in enumerate(cells[:10]) if cell.removesuffix(":") in SUMS + MEANS), None)
    if column is None:
        return any(cells[1:]) and is_titled_sum(cells[0]) and 0 in _typed(top)
    if any(fold(row[column]) == cells[column] for row in above if column < len(row)):
        return False  # the name of a series, or a label
    if column in _typed(top):
        return True
    # Beside an id or a label alone, `average` may well be a review.
    numbers = sum(cell_kind(cell) == "number" and cell not in ("0", "1") for cell in cells[column:])
    return numbers >= (1 if cells[column].removesuffix(":") in SUMS else 3)


def _is_footnote(cells: list[str], top: Sequence[Sequence[str]]) -> bool:
    alone, marked = not any(cells[1:]), bool(_FOOTNOTE.match(cells[0]))
    if not (alone or marked) or cell_kind(cells[0]) != "text":
        return False
    labelled = 2 * sum(any(row[1:]) for row in top) > len(top)
    return 0 in _typed(top) or (alone and marked and labelled)


def _typed(top: Sequence[Sequence[str]]) -> dict[int, str]:
    return typed_columns([[cell_kind(fold(cell)) for cell in row[:10]] for row in top] or [[]])
