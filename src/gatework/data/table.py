"""The one way in which every task opens a table."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.wording import count, listing
from gatework.data.formats import delimited
from gatework.data.formats.files import Decoded
from gatework.data.formats.footer import is_titled_sum
from gatework.data.formats.frames import from_frame
from gatework.data.formats.header import SUMS, cell_kind
from gatework.data.formats.registry import find_format, select_tables
from gatework.data.joining import join_tables, with_file_dates
from gatework.data.sources import File, Folder, merge_encoding_notes, open_source
from gatework.data.table_types import Dialect, Table, TableOptions
from gatework.data.values.names import fold

__all__ = ["Dialect", "Source", "Table", "TableOptions", "open_table"]

Source = str | os.PathLike[str] | pd.DataFrame
_HANDMADE = 50_000  # rows; a longer table is not searched for the likes of `January total`
_RowCounts = list[tuple[File, int]]
_SUBTOTALS = [case(word) + end for word in SUMS for case in (str, str.title, str.upper) for end in ("", ":")]


def open_table(
    source: Source | File | Folder,
    options: TableOptions | None = None,
    *,
    header: bool | None = None,
    separator: str | None = None,
    as_text: bool = False,
    file_dates: bool = True,
) -> Table:
    """Open a table. Every row of the source is in its frame, gives its names, or is counted in its notes.

    Args:
        source: A DataFrame or a Series; a file of delimited text, a workbook or Parquet, compressed or not;
            or a folder, a zip or a tar of such files, which are joined.
        options: What the user has said about how it is written.
        header: Whether there is a header; None finds out.
        separator: Of delimited text; None finds out.
        as_text: Whether to leave the numbers of delimited text as they are written.
        file_dates: Whether rows without a date get the one in their file's name.

    Raises:
        InputError: If the source cannot be read, has no data, or is past a limit.
    """
    options = options or TableOptions()
    if isinstance(source, pd.DataFrame | pd.Series):
        return _require_rows(_trim(from_frame(pd.DataFrame(source))), "The DataFrame")
    if not isinstance(source, str | os.PathLike | File | Folder):
        raise InputError(f"Cannot read a {type(source).__name__}. Give a path or a pandas DataFrame.")
    opened = open_source(source, options.encoding)
    if isinstance(opened, File):
        ((table, _),) = _read_files([opened], options, header, separator, as_text)
        return _require_rows(_trim(table), opened.name)
    folder = select_tables(opened)
    runs = _read_files(folder.files, options, header, separator, as_text)
    parts = [_trim(_with_files(part, rows)) for part, rows in runs]
    filled = [part for part in parts if len(part.frame)]
    table = _require_rows(join_tables(filled, folder.name) if filled else parts[0], folder.name)
    assert table.files is not None
    read = {*table.files.unique()}
    empty = [str(file.path) for file in folder.files if str(file.path) not in read]
    notes = [Note(f"Joined {count(len(read), 'file')} of {folder.name}."), *folder.notes]
    notes += [note for part in parts for note in part.remarks if note not in table.remarks]
    if empty:
        notes.append(Note(f"Found no rows in {count(len(empty), 'file')}: {listing(empty, 3)}.", "warning"))
    table = replace(table, remarks=(*dict.fromkeys(notes), *table.remarks))
    return with_file_dates(table) if file_dates else table


def _read_files(
    files: Sequence[File], options: TableOptions, header: bool | None, separator: str | None, as_text: bool
) -> Iterator[tuple[Table, _RowCounts]]:
    """A table for each file, or for each run of text files that are alike, and each file's rows in it."""
    run: list[tuple[File, delimited.Scan]] = []
    encodings: list[Decoded] = []

    def parse_run(notes: tuple[Note, ...] = ()) -> tuple[Table, _RowCounts]:
        table = delimited.parse([scan for _, scan in run], options.decimal, as_text)
        rows = [(file, len(scan.lines)) for file, scan in run]
        dialect = replace(table.dialect, encoding=encodings[0].encoding)
        run.clear()
        return replace(table, dialect=dialect, remarks=(*notes, *table.remarks)), rows

    last_text = next((file for file in reversed(files) if find_format(file).read is None), None)
    for file in files:
        if read := find_format(file).read:
            if run:
                yield parse_run()
            table = read(file, options, header)
            yield table, [(file, len(table.frame))]
            continue
        decoded = file.decoded(options.encoding)
        encodings.append(decoded)
        scan = delimited.scan(decoded.text, file.name, header, separator, run[-1][1] if run else None)
        if run and not scan.is_like(run[-1][1]):
            yield parse_run()
        run.append((file, scan))
        if file is last_text:
            yield parse_run(merge_encoding_notes(encodings))


def _with_files(table: Table, rows: _RowCounts) -> Table:
    names = np.array([str(file.path) for file, _ in rows], object).repeat([size for _, size in rows])
    return replace(table, files=pd.Series(names, table.frame.index, object))


def _trim(table: Table) -> Table:
    """Drop subtotals, the empty rows below a file's table, and the empty, unnamed columns beside it."""
    if table.frame.shape[1] > 1 and _is_typed_text(first := table.frame.iloc[:, 0]):
        sums = first.isin(_SUBTOTALS).to_numpy()
        if len(first) <= _HANDMADE:
            sums = sums | [
                isinstance(cell, str) and "otal" in cell.lower() and is_titled_sum(fold(cell))
                for cell in first.tolist()
            ]
        table = table.without(sums, "total row")
    filled = table.frame.notna().to_numpy()
    if not filled.any():
        return table.without(np.ones(len(filled), bool), "empty row")
    if table.dialect.format not in ("DataFrame", "Parquet") and not filled[-1].any():
        last = np.flatnonzero(filled.any(axis=1))[-1]
        table = table.without(np.arange(len(filled)) > last, "empty row")
    named = np.array([column != f"column {i}" for i, column in enumerate(table.frame.columns, 1)])
    columns = np.flatnonzero(filled.any(axis=0) | named)
    return replace(table, frame=table.frame.iloc[:, columns[0] : columns[-1] + 1])


def _is_typed_text(column: pd.Series) -> bool:
    """Whether a column of text mostly holds dates or numbers."""
    if column.dtype.kind != "O":
        return False
    kinds = [cell_kind(fold(cell)) for cell in column.iloc[:: len(column) // 20 + 1].dropna()]
    return 2 * (kinds.count("date") + kinds.count("number")) > len(kinds)


def _require_rows(table: Table, name: str) -> Table:
    if not len(table.frame):
        raise InputError(f"{name} has no rows of data. Check that it is the right one, and whole.")
    return table
