"""Excel and OpenDocument workbooks."""

import datetime
import io
import zipfile
from typing import Any

import pandas as pd

from gatework.base.errors import InputError
from gatework.base.extras import import_extra
from gatework.base.notes import Note
from gatework.base.wording import listing, option, quote
from gatework.data.formats.footer import BOTTOM_ROWS, find_footer
from gatework.data.formats.header import NO_HEADER, TOP_ROWS, column_names, find_header
from gatework.data.formats.sheet_size import check_sheets
from gatework.data.table_types import Dialect, Table
from gatework.data.values.names import fold


def read_workbook(data: bytes, name: str, header: bool | None, sheet: str | None) -> Table:
    """Read one sheet.

    Args:
        data: The file.
        name: What messages call it.
        header: Whether there is one, if that is known.
        sheet: Its name, or None for the visible sheet with most rows.
    """
    chosen, rows, notes = _open_sheet(data, name, sheet)
    top, left = chosen.start or (0, 0)
    for (first, column), (last, _) in chosen.merged_cell_ranges or ():
        # A cell that is merged downwards, such as a shop's name, holds for each of its rows.
        if first >= top and 0 <= column - left < chosen.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    texts = _texts(rows[:TOP_ROWS])
    found = find_header(texts, header)
    body, skipped = rows[found.data_start :], found.skipped.copy()
    skipped["empty row"] += top
    headers = []
    if chosen.width > 1:
        footer = find_footer(_texts(body[-BOTTOM_ROWS:]), texts[found.data_start :])
        body = body[: len(body) - len(footer)]
        skipped.update(footer)
        headers = [rows[row] for row in found.rows if any(isinstance(c, str) and c for c in rows[row])]
    kept = [position for position, row in enumerate(body) if row not in headers]
    skipped["repeated header"] += len(body) - len(kept)
    frame = pd.DataFrame([body[position] for position in kept], dtype=object)
    frame = frame.mask(frame == "").infer_objects()
    for position in [i for i, dtype in enumerate(frame.dtypes) if dtype.kind == "O"]:
        frame[position] = _as_durations(frame[position])
    frame.index = pd.Index(kept, dtype="int64") + found.data_start + 1 + top
    frame.columns = pd.Index(column_names(found.names or (), frame.shape[1]))
    notes += [NO_HEADER] if found.names is None and header is None else []
    dialect = Dialect("workbook", sheet=chosen.name, header_rows=len(found.rows))
    return Table(frame, dialect, tuple(notes), skipped)


def _open_sheet(data: bytes, name: str, sheet: str | None) -> tuple[Any, list[list[Any]], list[Note]]:
    calamine = import_extra("python_calamine", "excel")
    try:
        check_sheets(data, name)
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        if sheet is None:
            shown = calamine.SheetVisibleEnum.Visible
            titles = [each.name for each in book.sheets_metadata if each.visible == shown]
        else:
            titles = [title for title in book.sheet_names if fold(title) == fold(sheet)]
        if not titles:
            raise InputError(
                f"{name} has no sheet {'that is visible' if sheet is None else quote(sheet)}. "
                f"Name one of {listing(book.sheet_names)} with {option('sheet')}."
            )
        merges = b"opendocument" not in data[:100]  # the reader has none for that format
        chosen, tops = None, {}
        for title in titles:
            each = book.get_sheet_by_name(title, load_merged_cells=merges)
            tops[title] = each.to_python(skip_empty_area=True, nrows=1)
            chosen = each if chosen is None or each.height > chosen.height else chosen
        assert chosen is not None
        rows = chosen.to_python(skip_empty_area=True)
    except (calamine.CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot open the workbook {name}: {error}. Save it again, or as CSV.") from error
    if sheet is not None or len(book.sheet_names) == 1:
        return chosen, rows, []
    if alike := [title for title in titles if title != chosen.name and tops[title] == tops[chosen.name]]:
        text = (
            f"Read only the sheet {quote(chosen.name)}, the longest, and not {listing(alike, 3)} with the "
            f"same header. To use them all, put their rows on one sheet; {option('sheet')} names another."
        )
        return chosen, rows, [Note(text, "warning")]
    why = f"the longest of {len(titles)}" if len(titles) > 1 else "the only visible one"
    return (
        chosen,
        rows,
        [Note(f"Read the sheet {quote(chosen.name)}, {why}; {option('sheet')} names another.")],
    )


def _as_durations(column: pd.Series) -> pd.Series:
    """Times of day that run up to 24:00 come as a mixture of times and durations."""
    if {*map(type, column.dropna())} != {datetime.time, datetime.timedelta}:
        return column
    return pd.to_timedelta(column.map(lambda cell: str(cell) if isinstance(cell, datetime.time) else cell))


def _texts(rows: list[list[Any]]) -> list[list[str]]:
    return [[str(c).removesuffix(".0") if isinstance(c, float) else str(c) for c in row] for row in rows]
