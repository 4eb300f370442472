"""Telling the header from the titles above it and the data below it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest

from gatework.base.notes import Note
from gatework.data.table_types import Skip
from gatework.data.time.dates import looks_like_date
from gatework.data.values.missing import BLANKS
from gatework.data.values.names import fold
from gatework.data.values.numbers import looks_like_number

TOP_ROWS = 100  # the header is sought among so many rows
_LEFT_COLUMNS = 40  # and judged by so many columns
_UNIT = re.compile(
    r"[\[(].*[\])]|[%°$€£].?|\w{1,3}/\w{1,3}|units?|k?g|[kcm]?m|[km]?wh?|[mμ]v|k?hz|[hk]pa|[pr]pm|.*yyyy.*"
)
SUMS = ("total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "合计", "总计", "小计")
MEANS = ("average", "mean")
_SUMMARY = re.compile(rf"({'|'.join(SUMS + MEANS)}|avg|all|annual|ytd)\b.*|.+ (total|average|mean)")
NO_HEADER = Note("There is no header, so the columns are 'column 1' and so on.")


@dataclass(frozen=True)
class Header:
    """What stands above a table's data."""

    names: list[str] | None  # None where the table has no header
    data_start: int  # the position of the first row of data
    rows: tuple[int, ...] = ()  # the positions of the rows that give the names
    skipped: Counter[Skip] = field(default_factory=Counter)  # the other rows above the data


@dataclass(frozen=True)
class _Row:
    position: int
    cells: list[str]
    fitting: int  # cells that are numbers or dates, as is usual in their column
    misfits: int  # cells that are something else in such a column
    labels: bool  # whether it could be the header

    @property
    def width(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def is_remark(self) -> bool:
        return self.cells[0].startswith("#") or ":" in self.cells[0]

    @property
    def has_units(self) -> bool:
        return any(map(_UNIT.fullmatch, self.cells))


def find_header(rows: Sequence[Sequence[str]], present: bool | None = None) -> Header:
    """Find the header.

    Args:
        rows: The top rows of a table, as text.
        present: Whether there is a header, if that is known.
    """
    filled = [position for position, row in enumerate(rows) if any(cell.strip() for cell in row)]
    if present is False or not filled:
        start = min(filled, default=0)
        return Header(None, start, skipped=Counter({"empty row": start}))
    studied = _study({position: rows[position] for position in filled})
    header, start = _locate(studied, bool(present))
    names, used = (None, []) if header is None else _join_rows(rows, studied, header, start)
    skipped: Counter[Skip] = Counter(
        "empty row" if row not in filled else "unit row" if used and row > used[0] else "title row"
        for row in range(start)
        if row not in used
    )
    return Header(names, start, tuple(used), skipped)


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


def is_summary(name: str) -> bool:
    """Whether a folded name is like those of a pivot table's last columns, such as `Grand Total`."""
    return bool(_SUMMARY.fullmatch(name))


def _study(rows: dict[int, Sequence[str]]) -> list[_Row]:
    cells = [[fold(cell) for cell in row[:_LEFT_COLUMNS]] for row in rows.values()]
    kinds = [[cell_kind(cell) for cell in row] for row in cells]
    typed = typed_columns(kinds[len(kinds) // 2 :])
    studied: list[_Row] = []
    for position, row, row_kinds in zip(rows, cells, kinds, strict=True):
        pairs = [(kind, typed[i]) for i, kind in enumerate(row_kinds) if i in typed]
        fitting = sum(kind == usual for kind, usual in pairs)
        misfits = sum(kind not in ("", usual) for kind, usual in pairs)
        # A header may be all numbers, such as the codes of shops, except over the dates.
        over_dates = any(
            usual == "date" and kind in ("text", "text" if studied else "") for kind, usual in pairs
        )
        labels = over_dates or misfits >= max(fitting, len(typed) / 2, 1)
        studied.append(_Row(position, row, fitting, misfits, labels))
    return studied


def _locate(rows: list[_Row], present: bool) -> tuple[int | None, int]:
    """The positions of the header, if there is one, and of the first row of data."""
    data = [row.fitting > row.misfits and not row.labels for row in rows]
    first = next((i for i, pair in enumerate(pairwise([*data, True])) if all(pair)), None)
    if first is None:  # only text: the header is the first row of full width
        usual = Counter(row.width for row in rows).most_common(1)[0][0]
        header = next(row for row in rows if row.width >= usual)
        return header.position, header.position + 1
    top, above = rows[first], rows[:first]
    if _is_numbered(top, rows[first + 1 :]) and all(row.width < top.width for row in above):
        return top.position, top.position + 1
    if not present and not any(row.labels for row in above):
        return None, next(row.position for row in rows if row.fitting)

    def likeness(row: _Row) -> tuple[int, int, bool, int]:
        # Of equals the last wins, since details of the export come first. But one word in a column of
        # numbers, just below another, may be a bad value. It must be reported, not taken for a name.
        follows = row.misfits == 1 and any(
            other.position == row.position - 1 and not other.is_remark for other in above
        )
        plain = not row.has_units and not row.is_remark
        return row.misfits + row.width, len(set(row.cells)), plain, -1 if follows else row.position

    header = max((row for row in above if row.labels), key=likeness, default=top)
    start = header.position + 1
    for row in above:  # rows of units and the like hold no value at all
        more_labels = row.misfits > 1 or row.has_units or (row.width == 1 < header.width and row.labels)
        no_units = header.width > 1 and {*row.cells} <= {"", "-", "--", "–", "—"}
        start += row.position == start and not row.fitting and (more_labels or no_units)
    return header.position, start


def _join_rows(
    rows: Sequence[Sequence[str]], studied: list[_Row], header: int, start: int
) -> tuple[list[str], list[int]]:
    """The names of the columns, and the positions of the rows that give them.

    A neighbouring row of labels completes names that are blank, and tells apart names that repeat.
    """
    names, used = [cell.strip() for cell in rows[header]], [header]
    labels = {
        row.position: row
        for row in studied
        if row.position < start and not (row.fitting or row.has_units or row.is_remark)
        if any(cell not in BLANKS for cell in row.cells)
    }
    neighbours = [row for row in (header + 1, header - 1) if row in labels and labels[row].width > 1]
    for position in neighbours:
        other = [cell.strip() for cell in rows[position]]
        if _repeats(names):
            joined = _stack(names, other) if position > header else _stack(other, names)
        else:
            joined = [name or cell for name, cell in zip_longest(names, other, fillvalue="")]
        if (_repeats(joined), -sum(map(bool, joined))) < (_repeats(names), -sum(map(bool, names))):
            names, used = joined, sorted([*used, position])
    # Under several header rows, pandas gives the name of the index a row of its own.
    last = labels.get(start - 1)
    if last and last.position > header and last.width == 1 and last.cells[0] and neighbours:
        names, used = [rows[last.position][0], *names[1:]], [*used, last.position]
    return names, used


def _stack(upper: list[str], lower: list[str]) -> list[str]:
    """A cell that was merged across columns holds for the names below it."""
    names, group = [], ""
    for top, bottom in zip_longest(upper, lower, fillvalue=""):
        group = top or (group if bottom else "")
        names.append(bottom if group == bottom else f"{group} {bottom}".strip())
    return names


def _repeats(names: list[str]) -> int:
    return sum(map(bool, names)) - len({*names} - {""})


def cell_kind(cell: str) -> str:
    """Whether a folded cell is a "number", a "date" or "text"; "" if it is missing."""
    if cell in BLANKS:
        return ""
    return "number" if looks_like_number(cell) else "date" if looks_like_date(cell) else "text"


def typed_columns(rows: list[list[str]]) -> dict[int, str]:
    """The position and kind of each column that mostly holds numbers or dates, from its cells' kinds."""
    typed = {}
    for i in range(max(map(len, rows))):
        kinds = Counter(row[i] for row in rows if i < len(row) and row[i])
        for kind in ("number", "date"):
            if kinds[kind] > 0.6 * kinds.total():
                typed[i] = kind
    return typed


def _is_numbered(row: _Row, below: list[_Row]) -> bool:
    """Whether a row names the columns with numbers, and is not merely the start of a count down the rows."""
    counts_down = row.cells[0] == "0" and [other.cells[0] for other in below[:2]] == ["1", "2"]
    return (
        _counts_up(row.cells) and not counts_down and not any(_counts_up(other.cells) for other in below[:2])
    )


def _counts_up(row: list[str]) -> bool:
    """Whether a row is like `0, 1, 2` or `Country, 1990, 1991, 1992`: names, although they are numbers."""
    while row and is_summary(row[-1]):
        row = row[:-1]
    numbers = [int(cell) for cell in row if re.fullmatch(r"[0-9]{1,4}", cell)]
    if numbers and numbers[-1] > 1700:  # years, which may have the newest first
        numbers.sort()
    if not numbers or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        return False
    if numbers[0] == 0 and len(row) > 1 and len(numbers) == len(row) - (row[0] == ""):
        return True
    named = not any(looks_like_number(cell) or looks_like_date(cell) for cell in row[: -len(numbers)])
    return named and len(numbers) >= 3 and (numbers[0] <= 1 or numbers[0] > 1700)
