"""A file with one text on each line, whatever commas and numbers the texts hold."""

import csv

from gatework.base.notes import Note
from gatework.data.formats.quoting import NO_SEPARATOR, find_quoting
from gatework.data.text.running_text import split_lines


def read_lines(text: str, name: str, quoted: bool) -> tuple[list[str], tuple[Note, ...]]:
    """Each line whole, blank ones too, and notes.

    Args:
        text: The file, with line feeds.
        name: What messages call it.
        quoted: Whether it may be a table of one column, whose writer put quotes around some cells.
    """
    lines = split_lines(text)
    quoting = find_quoting(text, NO_SEPARATOR, name) if quoted and '"' in text else None
    if quoting is None or quoting.mode == csv.QUOTE_NONE:
        return lines, ()
    cells, start, ends = [], 0, dict(quoting.spans.tolist())
    while start < len(lines):
        stop = ends.get(start, start) + 1
        cell = "\n".join(lines[start:stop]).strip(" ")
        cells.append(cell[1:-1].replace('""', '"') if cell.startswith('"') else cell)
        start = stop
    return cells, quoting.notes
