"""The options with which a table is opened, the table, and the record of how it was read."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.wording import count, listing, option, quote
from gatework.data.formats.files import check_encoding

# Why a row of a file is not a row of its table.
Skip = Literal["title row", "unit row", "empty row", "repeated header", "total row", "footnote"]


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How a file is written. Every task takes these; None leaves the choice to the reader.

    Args:
        encoding: Of a text file: any that Python knows, such as "gbk".
        sheet: The name of a workbook's sheet.
        decimal: The decimal mark, "." or ",".
        missing: Codes for a missing value, such as -200, or "COLUMN=CODE" for one column.
    """

    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    missing: str | float | Sequence[str | float] | None = None

    def __post_init__(self) -> None:
        check_encoding(self.encoding)
        if self.decimal not in (None, ".", ","):
            raise InputError(
                f"{option('decimal')} cannot be {quote(self.decimal)}. Choose from {listing('.,')}."
            )

    @property
    def missing_codes(self) -> tuple[str, ...]:
        """`missing`, as strings."""
        return () if self.missing is None else tuple(map(str, np.ravel(np.array(self.missing, object))))


@dataclass(frozen=True)
class Dialect:
    """How a file was read. For a folder, it is that of the first file.

    Attributes:
        format: "delimited text", "workbook", "Parquet" or "DataFrame".
        encoding: Of delimited text.
        separator: Of delimited text: " " for any run of spaces, and None for a single column.
        decimal: The decimal mark that the format implies for numbers that are left as text.
        sheet: Of a workbook.
        header_rows: How many rows gave the columns their names.
    """

    format: str
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    header_rows: int = 0


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of data under unique column names. Every other row of the file is counted in `skipped`.

    Attributes:
        frame: Only an empty cell is missing: `NA` stays text. The index holds the row numbers that an
            editor or a spreadsheet shows, for use in messages.
        dialect: How the file was read.
        remarks: The notes other than the count of skipped rows.
        skipped: The number of rows that were skipped, by reason.
        files: For a folder, the path of each row's file, indexed like `frame`.
        reread: Gives a column as text, where the parser has converted it to numbers.
    """

    frame: pd.DataFrame
    dialect: Dialect
    remarks: tuple[Note, ...] = ()
    skipped: Counter[Skip] = field(default_factory=Counter)
    files: pd.Series | None = None
    reread: Callable[[str], pd.Series | None] | None = field(default=None, repr=False)

    @property
    def decimal(self) -> str | None:
        """The decimal mark that the format implies, if any."""
        return self.dialect.decimal

    @property
    def notes(self) -> tuple[Note, ...]:
        """What the user should be told about the reading."""
        counts = ", ".join(count(rows, reason) for reason, rows in self.skipped.items() if rows)
        return (*self.remarks, Note(f"Left out {counts}.")) if counts else self.remarks

    def as_written(self, name: str) -> pd.Series:
        """A column of labels or ids as the file spells them, so that `1.1` and `1.10` stay apart.

        It holds numbers only where no spelling is lost by that.
        """
        column = self.frame[name]
        written = self.reread(name) if self.reread and column.dtype.kind in "iuf" else None
        return column if written is None else written.reindex(column.index).rename(name)

    def without(self, rows: np.ndarray, reason: Skip) -> "Table":
        """The table without the rows where `rows`, (rows,) bool, is true, which are counted."""
        if not rows.any():
            return self
        return replace(
            self,
            frame=self.frame[~rows],
            skipped=self.skipped + Counter({reason: int(rows.sum())}),
            files=None if self.files is None else self.files[~rows],
        )
