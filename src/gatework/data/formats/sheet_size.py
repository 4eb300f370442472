"""What a workbook's sheets will take in memory, from a look at their XML.

The reader allocates a sheet's whole rectangle, which one stray cell far away can make huge, and a copy of a
shared text for each cell that holds it. It ends the process if that fails, so this comes first.
"""

import io
import re
import zipfile
from functools import reduce
from itertools import accumulate

from gatework.base.limits import LIMITS, check_size

# Cells that close at once, as in `<c r="A1" s="2"/>`, hold only a style, and take no room.
_PLACED_CELL = re.compile(rb"""r=["']([A-Za-z]{1,9}+)(\d{1,12}+)["'][^>/]{0,200}+>(?!</)""")
_UNPLACED_CELL = re.compile(rb"c(?<=[<:]c)(?:>|\s(?![^>]{0,200}?r=))")
_ROW = re.compile(rb"""row(?<=[<:]row)(?=[\s>/])(?:[^>]{0,200}?\sr=["'](\d{1,12}))?""")
_SHARED_CELL = re.compile(rb"""t=["']s["'][^>]{0,200}+>\s*+<[\w:]{1,20}+>(\d{1,12})""")
_OPEN_TAG = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)(?=[\s>/])([^<>]*+)")
_REPEATS = re.compile(rb"""repeated=["'](\d{1,12})""")


def check_sheets(data: bytes, name: str) -> None:
    """For xlsx and OpenDocument. The old Excel format ends at 65,536 rows of 256 cells."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return
    archive = zipfile.ZipFile(io.BytesIO(data))
    shared = b"".join(archive.read(m) for m in archive.namelist() if m.lower().endswith("sharedstrings.xml"))
    lengths = [len(text) for text in re.split(rb"<(?:\w+:)?si\b", shared)[1:]]
    longest = max(lengths, default=0)
    for member in archive.namelist():
        xml = archive.read(member)
        if member == "content.xml":
            cells = _open_document_cells(xml)
        else:
            cells = _excel_cells(xml) if b"sheetData" in xml else 0
        check_size(f"A sheet of {name}, up to its last cell,", cells, "spreadsheet cells")
        if cells * longest > LIMITS["bytes"]:
            numbers = (int(cell[1]) for cell in _SHARED_CELL.finditer(xml))
            text = sum(lengths[number] for number in numbers if number < len(lengths))
            check_size(f"{name}, once unpacked,", text, "bytes")


def _excel_cells(xml: bytes) -> int:
    letters, digits = set(), set()
    for cell in _PLACED_CELL.finditer(xml):
        letters.add(cell[1])
        digits.add(cell[2])
    width, height = max(map(_column_number, letters), default=0), max(map(int, digits), default=0)
    if _UNPLACED_CELL.search(xml):  # each of those follows the one before it
        width += max(len(_UNPLACED_CELL.findall(row)) for row in xml.split(b"row>"))
        height = max(height, *accumulate(_ROW.findall(xml), _row_number, initial=0))
    return width * height


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters.upper(), 0)


def _row_number(previous: int, stated: bytes) -> int:
    return int(stated or previous + 1)


def _open_document_cells(xml: bytes) -> int:
    """Of all sheets together, since the reader opens them all. A row or a cell may stand for many alike."""
    cells = width = height = row = column = 0
    for tag in _OPEN_TAG.finditer(xml):
        repeats = int(found[1]) if (found := _REPEATS.search(tag[2])) else 1
        if tag[1] == b"table":
            cells, width, height, row = cells + width * height, 0, 0, 0
        elif tag[1] == b"table-row":
            row, column = row + repeats, 0
        else:
            column += repeats
            if b"value" in tag[2] or b"formula" in tag[2]:
                width, height = max(width, column), row
    return cells + width * height
