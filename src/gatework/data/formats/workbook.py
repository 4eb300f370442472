"""Excel and OpenDocument workbooks."""

import io
import zipfile

import pandas as pd

from gatework.base.errors import InputError
from gatework.base.wording import listing, option, quote
from gatework.data.formats.files import import_extra
from gatework.data.formats.header import TOP_ROWS, column_names, find_header
from gatework.data.formats.sheet_size import check_sheets
from gatework.data.values.names import fold


def read_workbook(
    data: bytes, name: str, header: bool | None, sheet: str | None
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The named sheet, or else the one with most rows, and notes on it."""
    calamine = import_extra("python_calamine", "excel")
    try:
        check_sheets(data, name)
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        titles = [title for title in book.sheet_names if sheet is None or fold(title) == fold(sheet)]
        if not titles:
            raise InputError(
                f"{name} has no sheet {quote(sheet)}. "
                f"Name one of {listing(book.sheet_names)} with {option('sheet')}."
            )
        merges = b"opendocument" not in data[:100]  # the reader has none for that format
        sheets = (book.get_sheet_by_name(title, load_merged_cells=merges) for title in titles)
        chosen = max(sheets, key=lambda candidate: candidate.height)
        rows = chosen.to_python(skip_empty_area=True)
    except (calamine.CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot open the workbook {name}: {error}. Save it again, or as CSV.") from error
    top, left = chosen.start or (0, 0)
    for (first, column), (last, _) in chosen.merged_cell_ranges or ():
        # A cell that is merged downwards, such as a shop's name, holds for each of its rows.
        if first >= top and 0 <= column - left < chosen.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    found = find_header([[_text(cell) for cell in row] for row in rows[:TOP_ROWS]], header)
    frame = pd.DataFrame(rows[found.data_start :], dtype=object)
    frame = frame.mask(frame == "").infer_objects()
    frame.index += found.data_start + 1 + top
    frame.columns = pd.Index(column_names(found.names or (), frame.shape[1]))
    others = (
        f"Read the sheet {quote(chosen.name)}, the longest of {len(titles)}; {option('sheet')} names another."
    )
    return frame, (others, *found.notes) if len(titles) > 1 else found.notes


def _text(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
