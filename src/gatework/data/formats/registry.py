"""The formats of a table, in one list."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.wording import listing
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
_MARKUP_SUFFIXES = frozenset({".json", ".jsonl", ".ndjson", ".html", ".htm", ".xml", ".xls", ".csv"})
_MARKUP = re.compile(
    rb'(?i)(?:\xef\xbb\xbf)?\s*(?:(?P<JSON>(?:\[\s*)?\{\s*"[^"\n]*"\s*:)'
    rb"|(?P<HTML><(?:!doctype html|html|table)\b)|(?P<XML><\?xml))"
)
# What browsers and file managers add to the name of a copy.
_COPY = re.compile(r"^copy of |\s*\(\d+\)$|[-_ ]+(copy|kopie|copie|copia|副本)\s*(\d+|\(\d+\))?$", re.I)


def find_format(file: File) -> Format:
    """The format of a file, by its content."""
    if file.suffix in _MARKUP_SUFFIXES and (markup := _MARKUP.match(file.data, 0, 2**12)):
        raise InputError(
            f"{file.name} holds {markup.lastgroup}, which Gatework does not read. Save it as CSV."
        )
    return next(each for each in FORMATS if each.matches(file.data))


def select_tables(folder: Folder) -> Folder:
    """The tables in a folder. Files such as `.txt` count only if they outnumber the likes of `.csv`."""
    suffixes = [file.suffix for file in folder.files]
    plain = sum(map(_PLAIN_SUFFIXES.__contains__, suffixes)) > sum(map(TABLE_SUFFIXES.__contains__, suffixes))
    wanted = TABLE_SUFFIXES | _PLAIN_SUFFIXES if plain else TABLE_SUFFIXES
    return _without_copies(folder.select(lambda file: file.suffix in wanted, "tables"))


def _without_copies(folder: Folder) -> Folder:
    """An export that was saved twice, as `may.csv` and `may (1).csv`, would have its rows counted twice."""
    alike: dict[object, list[File]] = {}
    for file in sorted(folder.files, key=lambda file: len(file.path.name)):
        alike.setdefault((file.path.parent, _COPY.sub("", file.path.stem), file.size), []).append(file)
    copies: list[File] = []
    for files in (files for files in alike.values() if len(files) > 1):
        first: dict[bytes, File] = {}
        copies += [file for file in files if first.setdefault(file.data, file) is not file]
    if not copies:
        return folder
    names = listing([str(file.path) for file in copies], 3)
    note = Note(f"Left out exact copies of other files: {names}.", "warning")
    dropped = {*copies}
    kept = tuple(file for file in folder.files if file not in dropped)
    return replace(folder, files=kept, remarks=(*folder.remarks, note))
