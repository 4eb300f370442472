"""The formats of a table, in one list."""

from collections.abc import Callable
from dataclasses import dataclass

from gatework.data.formats.frames import from_frame
from gatework.data.formats.parquet import read_parquet
from gatework.data.formats.unpacking import is_workbook
from gatework.data.formats.workbook import read_workbook
from gatework.data.sources import File, Folder
from gatework.data.table_types import Table, TableOptions


@dataclass(frozen=True)
class Format:
    """A format of tables.

    Attributes:
        suffixes: Its extensions. They only pick out the tables in a folder.
        matches: Whether a file's content is in this format.
        read: Takes the file, the options, and whether there is a header. None for delimited text, of which
            several files are parsed at once.
    """

    suffixes: tuple[str, ...]
    matches: Callable[[bytes], bool]
    read: Callable[[File, TableOptions, bool | None], Table] | None = None


PARQUET = Format(
    (".parquet", ".pq"),
    lambda data: data.startswith(b"PAR1"),
    lambda file, options, header: from_frame(read_parquet(file.data, file.name), "Parquet"),
)
WORKBOOK = Format(
    (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    is_workbook,
    lambda file, options, header: read_workbook(file.data, file.name, header, options.sheet),
)
DELIMITED = Format((".csv", ".tsv", ".psv", ".tab"), lambda data: True)
FORMATS = (PARQUET, WORKBOOK, DELIMITED)  # the first that matches is taken
TABLE_SUFFIXES = frozenset(suffix for each in FORMATS for suffix in each.suffixes)
_PLAIN_SUFFIXES = frozenset({".txt", ".dat", ".data", ".log", ""})  # these may or may not be tables


def find_format(file: File) -> Format:
    """The format of a file, by its content."""
    return next(each for each in FORMATS if each.matches(file.data))


def select_tables(folder: Folder) -> Folder:
    """The tables in a folder. Files such as `.txt` count only if they outnumber the likes of `.csv`."""
    suffixes = [file.suffix for file in folder.files]
    plain = sum(map(_PLAIN_SUFFIXES.__contains__, suffixes)) > sum(map(TABLE_SUFFIXES.__contains__, suffixes))
    wanted = TABLE_SUFFIXES | _PLAIN_SUFFIXES if plain else TABLE_SUFFIXES
    return folder.select(lambda file: file.suffix in wanted, "tables")
