"""A path or a DataFrame in, a table with named columns out."""

import os
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.data.formats.files import decode, is_workbook, read_bytes
from gatework.data.formats.header import column_names

Source = str | os.PathLike[str] | pd.DataFrame


@dataclass(frozen=True, eq=False)
class Table:
    """Columns have unique names. Only an empty cell is missing: `NA` stays text.

    The index holds the row numbers that an editor or a spreadsheet shows, for use in messages.
    """

    frame: pd.DataFrame
    notes: tuple[str, ...] = ()
    decimal: str | None = None  # the mark that the format implies, for numbers left as text


def read_table(
    source: Source, *, header: bool | None = None, sheet: str | None = None, as_text: bool = False
) -> Table:
    """Read delimited text, a workbook or Parquet, packed or not, or take a DataFrame.

    `header` says whether there is one; None finds out. `as_text` keeps a text file's numbers as written.
    """
    if isinstance(source, pd.DataFrame | pd.Series):
        return _finish(Table(_from_frame(pd.DataFrame(source))), "The DataFrame")
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Cannot read a {type(source).__name__}. Give a path or a pandas DataFrame.")
    name, data = str(source), read_bytes(source)
    if data.startswith(b"PAR1"):
        from gatework.data.formats.parquet import read_parquet

        table = Table(_from_frame(read_parquet(data, name)))
    elif is_workbook(data):
        from gatework.data.formats.workbook import read_workbook

        table = Table(*read_workbook(data, name, header, sheet))
    else:
        from gatework.data.formats.delimited import read_delimited

        table = Table(*read_delimited(decode(data, name), name, header, as_text))
    return _finish(table, name)


def _from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """An index that says more than the row number becomes the first columns."""
    check_size("The table", frame.shape[1], "columns")
    labels = [" ".join(map(str, label)) if isinstance(label, tuple) else label for label in frame.columns]
    index = frame.index
    frame = frame.set_axis(range(len(labels)), axis=1)
    if any(index.names) or index.dtype.kind not in "iu":
        unnamed = "time" if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex) else "index"
        # With `drop=False`, an index repeats one of the columns.
        levels = {level: name for level, name in enumerate(index.names) if name is None or name not in labels}
        for level, name in reversed(levels.items()):
            frame.insert(0, -1 - level, index.get_level_values(level))
            labels.insert(0, str(name or unnamed))
    frame = frame.set_axis(column_names(labels, len(labels)), axis=1)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _finish(table: Table, name: str) -> Table:
    """Drop the empty rows below a table, and the empty, unnamed columns beside it."""
    filled = table.frame.notna().to_numpy()
    if not filled.any():
        raise InputError(f"{name} has no rows of data. Check that it is the right one, and whole.")
    named = np.array([column != f"column {i}" for i, column in enumerate(table.frame.columns, 1)])
    rows, columns = np.flatnonzero(filled.any(axis=1)), np.flatnonzero(filled.any(axis=0) | named)
    return Table(table.frame.iloc[: rows[-1] + 1, columns[0] : columns[-1] + 1], table.notes, table.decimal)
