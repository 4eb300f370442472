"""CSV, TSV and their relatives.

`scan` accounts for every line of a file, and leaves the lines of data. `parse` hands those to pandas, for
several files at once if they are alike, and checks that each has come back as a row.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice, pairwise

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.limits import LIMITS, check_size, check_table
from gatework.base.notes import Note
from gatework.data.formats.footer import BOTTOM_ROWS, find_footer
from gatework.data.formats.header import NO_HEADER, TOP_ROWS, Header, column_names, find_header
from gatework.data.formats.quoting import NO_SEPARATOR, SPACES, Quoting, find_quoting
from gatework.data.formats.separator import find_separator, strip_directives, top_lines
from gatework.data.table_types import Dialect, Skip, Table
from gatework.data.values.names import words
from gatework.data.values.numbers import looks_like_number

_LARGEST_EXACT = 2**53  # floats tell whole numbers apart up to here
_INDEX_WORDS = {"id", "no", "nr", "index", "t", "time", "step", "date", "year"}


@dataclass(frozen=True, eq=False)
class Scan:
    """A file's lines of data, and how to split them."""

    name: str
    separator: str
    quoting: int
    header: Header
    preamble: str  # the lines above the data
    width: int
    body: bytes  # in UTF-8; each row ends with a line feed
    lines: pd.Index  # (rows,) the line on which each row starts, from 1
    skipped: Counter[Skip]
    notes: tuple[Note, ...]

    def is_like(self, other: "Scan") -> bool:
        """Whether the two bodies can be parsed as one."""
        return all(
            getattr(self, name) == getattr(other, name) for name in ("separator", "quoting", "width")
        ) and (self.header.names == other.header.names)


def scan(
    text: str, name: str, header: bool | None = None, separator: str | None = None, like: Scan | None = None
) -> Scan:
    """Find a file's separator, header and footer.

    Args:
        text: The file, with line feeds.
        name: What messages call it.
        header: Whether there is one, if that is known.
        separator: If it is known.
        like: The file before it in a folder. If this one starts alike, its top is not studied again.
    """
    text, declared = strip_directives(text.replace("\0", "").rstrip("\n\x1a"))
    line_count = text.count("\n") + 1
    check_size(name, line_count, "rows")
    _check_line_lengths(text, name)
    like = like if like and _starts_like(text, like) else None
    separator = separator or declared or (like.separator if like else find_separator(top_lines(text)))
    quoting = find_quoting(text, separator, name)
    text = quoting.text
    top = top_lines(text)
    check_size(name, top.partition("\n")[0].count(separator), "columns")
    rows, starts = _split(top, separator, quoting.mode)
    found = (
        like.header if like else _find_row_names(top, rows, separator, header) or find_header(rows, header)
    )
    width = max(map(len, [found.names or (), *rows[found.data_start :]]))
    check_table(name, line_count, width)  # before any pass over the lines

    first = starts[min(found.data_start, len(rows))]
    *above, body = [*text.split("\n", first), ""][: first + 1]
    skipped = found.skipped.copy()
    if width > 1 and body:
        body, footer = _cut_footer(body, rows[found.data_start :], separator, quoting, line_count)
        skipped.update(footer)
    # A header of numbers alone could also be a row of data.
    named = width > 1 and not all(map(looks_like_number, filter(None, found.names or ())))
    echoes = {above[starts[row]] for row in found.rows if named and starts[row] < len(above)}
    blanks = None if width == 1 else b" " if separator == "\t" else b" \t"
    data = f"{body}\n".encode(errors="replace") if body else b""
    data, lines = _number_rows(data, first, quoting.spans, blanks, echoes, skipped)
    if found.names is None and separator != NO_SEPARATOR:  # rows may be ragged, as with one series in each
        spaced = separator == SPACES
        longest = max(len(line.split()) if spaced else line.count(separator) + 1 for line in body.split("\n"))
        check_table(name, len(lines), width := max(width, longest))
    notes: tuple[Note, ...] = (NO_HEADER,) if found.names is None and header is None else ()
    preamble = "".join(f"{line}\n" for line in above)
    notes += quoting.notes
    return Scan(name, separator, quoting.mode, found, preamble, width, data, lines, skipped, notes)


def parse(scans: Sequence[Scan], decimal: str | None = None, as_text: bool = False) -> Table:
    """The rows of files that are alike, as one table. Its index holds their line numbers.

    Args:
        scans: The files.
        decimal: The decimal mark, if the user has named it.
        as_text: Whether to leave all numbers as they are written.
    """
    first, body = scans[0], b"".join(each.body for each in scans)
    index = first.lines if len(scans) == 1 else pd.Index(np.concatenate([each.lines for each in scans]))
    check_table(first.name, len(index), first.width)
    sample = _split(top_lines(body[: 2**20].decode(errors="ignore")), first.separator, first.quoting)[0]
    sample = [row[:100] for row in sample]

    # The parser's own conversion is many times faster than ours, but takes 1.234 for a fraction.
    commas = any("," in cell and looks_like_number(cell) for row in sample for cell in row)
    points = first.separator == "," or (not commas and (first.separator != ";" or _shows_points(sample)))
    doubtful = commas or not points or decimal == ","
    texts = dict.fromkeys(_text_columns(sample, doubtful), str)
    frame = _read(scans, body, str if as_text else texts)
    floats = [i for i, dtype in enumerate(frame.dtypes) if dtype.kind == "f"]
    if again := floats if doubtful else _inexact_columns(frame, floats):
        frame = _read(scans, body, texts | dict.fromkeys(again, str))
    if first.header.names is not None:
        surplus = frame.iloc[:, len(first.header.names) :].notna().any(axis=1).to_numpy()
        if surplus.any():
            raise _too_many_cells(scans, int(surplus.argmax()))
    names = column_names(first.header.names or (), frame.shape[1])
    whole = {name for name, dtype in zip(names, frame.dtypes, strict=True) if dtype.kind in "iu"}

    @cache
    def has_padded_numbers(in_first_column: bool) -> bool:
        start = b"\n" if in_first_column else re.escape(first.separator.encode())
        return bool(re.search(start + rb'[ "]*+(?:0\d|\+)', body))

    @cache
    def reread(name: str) -> pd.Series | None:
        if name not in names or (name in whole and not has_padded_numbers(name == names[0])):
            return None
        return _read(scans, body, str, names.index(name)).iloc[:, 0].set_axis(index)

    separator = None if first.separator == NO_SEPARATOR else first.separator
    dialect = Dialect(
        "delimited text", None, separator, "." if points else None, None, len(first.header.rows)
    )
    notes = tuple(dict.fromkeys(note for each in scans for note in each.notes))
    skipped = sum((each.skipped for each in scans), Counter[Skip]())
    return Table(frame.set_axis(names, axis=1).set_axis(index), dialect, notes, skipped, reread=reread)


def _starts_like(text: str, like: Scan) -> bool:
    if like.header.names is not None:
        return text.startswith(like.preamble)
    line = text[: 2**16].partition("\n")[0]
    cells = line.split() if like.separator == SPACES else line.split(like.separator)
    return not like.preamble and len(cells) == like.width and all(map(looks_like_number, cells[:40]))


def _check_line_lengths(text: str, name: str) -> None:
    """Each leap is to the last line break within the limit, so most of the text is never looked at."""
    start, most = 0, LIMITS["characters"]
    while len(text) - start > most:
        end = text.rfind("\n", start, start + most + 1)
        if end < 0:
            line = text.count("\n", 0, start) + 1
            check_size(f"Line {line} of {name}", len(text) - start, "characters")
        start = end + 1


def _split(
    text: str, separator: str, quoting: int, most: int = TOP_ROWS
) -> tuple[list[list[str]], list[int]]:
    """The first rows, and the line on which each starts, with one more for the row after them."""
    lines = [line.strip(" ") + "\n" for line in text.split("\n")]
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True)  # type: ignore[arg-type]
    rows, starts = [], [0]
    usual = csv.field_size_limit(max(csv.field_size_limit(), len(text) + 1))  # a quoted cell may be a book
    try:
        for row in islice(reader, most):
            # The start of a long cell says enough about it.
            rows.append(row if max(map(len, row), default=0) <= 200 else [cell[:200] for cell in row])
            starts.append(reader.line_num)
    finally:
        csv.field_size_limit(usual)
    return rows, starts


def _find_row_names(top: str, rows: list[list[str]], separator: str, header: bool | None) -> Header | None:
    """R's `write.table` starts each row with its name, and gives that column none."""
    body = [row for row in rows[1:-1] + rows[1:][-1:] * (len(rows) < TOP_ROWS) if row]
    if header is False or not body or not rows[0] or {*map(len, body)} != {len(rows[0]) + 1}:
        return None
    names = [row[0] for row in body]
    if len({*names}) < len(names) or not any(row[-1] for row in body):
        return None
    # The header may lack its last name instead, or a decimal comma may have split the last value.
    quoted = all(line.startswith('"') for line in top.split("\n", 2)[:2])
    numbered = all(map(str.isdecimal, names)) and all(int(a) < int(b) for a, b in pairwise(names))
    unnamed = not _INDEX_WORDS & {*words(rows[0][0])}
    if (quoted and numbered) or (
        unnamed and len(rows[0]) > 1 and (quoted or (numbered and separator != ","))
    ):
        found = find_header([["", *rows[0]], *rows[1:]], header)
        return found if found.rows == (0,) else None
    return None


def _cut_footer(
    body: str, top: list[list[str]], separator: str, quoting: Quoting, line_count: int
) -> tuple[str, list[Skip]]:
    free = (
        line_count - 1 - quoting.spans[-1, 1] if len(quoting.spans) else line_count
    )  # lines that are whole rows
    size = 2**16
    lines = body[-size:].split("\n")[len(body) > size :]
    lines = lines[len(lines) - min(free, BOTTOM_ROWS, len(lines)) :]
    rows = _split("\n".join(lines), separator, quoting.mode, BOTTOM_ROWS)[0]
    footer = find_footer(rows, top) if len(rows) == len(lines) else []
    cut = sum(len(line) + 1 for line in lines[len(lines) - len(footer) :])
    return (body[:-cut] if footer else body), footer


def _number_rows(
    body: bytes, first: int, spans: np.ndarray, blanks: bytes | None, echoes: set[str], skipped: Counter[Skip]
) -> tuple[bytes, pd.Index]:
    """The body without empty lines and repeated headers, which are counted, and the line of each row.

    Args:
        body: Each line ends with a line feed.
        first: Its first line in the file, from 0.
        spans: As in `Quoting`.
        blanks: What an empty line may hold. None in a single column, where it is an empty cell.
        echoes: The lines of the header.
        skipped: The counts to add to.
    """
    codes = np.frombuffer(body, np.uint8)
    ends = np.flatnonzero(codes == ord("\n"))
    starts = np.concatenate([[0], ends + 1])[:-1]
    opened, closed = (np.bincount((spans[:, i] + 1 - first).clip(0), minlength=len(ends)) for i in (0, 1))
    is_row = np.cumsum(opened[: len(ends)] - closed[: len(ends)]) == 0
    headers = {echo.encode(errors="replace") for echo in echoes if echo}
    suspects = np.zeros(len(ends), bool)
    for header in headers:
        suspects |= (
            (ends - starts == len(header)) & (codes[starts] == header[0]) & (codes[ends - 1] == header[-1])
        )
    if blanks:
        suspects |= np.isin(codes[starts], [*blanks, ord("\n")]) & (codes[ends - 1] <= ord(" "))
    pieces, done = [], 0
    for line in np.flatnonzero(suspects & is_row).tolist():
        text = body[starts[line] : ends[line]]
        if text in headers or (blanks and not text.strip(blanks)):
            skipped["repeated header" if text in headers else "empty row"] += 1
            pieces.append(body[done : starts[line]])
            is_row[line], done = False, ends[line] + 1
    if is_row.all():
        return body, pd.RangeIndex(first + 1, first + 1 + len(ends))
    return b"".join([*pieces, body[done:]]), pd.Index(np.flatnonzero(is_row) + first + 1)


def _shows_points(sample: list[list[str]]) -> bool:
    """Whether some number's point cannot set off thousands, and none may."""
    decimals = {
        len(found[1]) for row in sample for cell in row if (found := re.fullmatch(r"-?\d+\.(\d+)", cell))
    }
    return bool(decimals) and 3 not in decimals


def _text_columns(sample: list[list[str]], doubtful: bool) -> set[int]:
    """The columns in which the parser would lose a leading zero, or might misread a point."""
    pattern = re.compile(r"0\d|.*\." if doubtful else r"0\d")
    found = {i for row in sample for i, cell in enumerate(row) if pattern.match(cell)}
    for i, cells in enumerate(zip(*filter(None, sample), strict=False)):
        if all(any(map(re.compile(shape).fullmatch, cells)) for shape in (r"\d{3}", r"[1-9]\.\d{3}")):
            found.add(i)  # 985 beside 1.008: the point may set off thousands
    return found


def _inexact_columns(frame: pd.DataFrame, floats: list[int]) -> list[int]:
    """Those among `floats` that may hold long ids, of which an empty cell has made floats."""
    values = frame[floats].to_numpy(np.float64)
    largest = np.fmax(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0))
    return [i for i, size in zip(floats, largest.tolist(), strict=True) if _LARGEST_EXACT <= size < 1e40]


def _read(
    scans: Sequence[Scan], body: bytes, dtype: type | dict[int, type[str]], column: int | None = None
) -> pd.DataFrame:
    first, rows = scans[0], sum(len(each.lines) for each in scans)
    if not rows:
        return pd.DataFrame(columns=range(first.width), dtype=object)
    # With `usecols`, the parser takes the width from the first line, which may be short.
    ruler = b"" if column is None else first.separator.join("x" * first.width).encode() + b"\n"
    try:
        frame = pd.read_csv(  # type: ignore[call-overload]
            io.BytesIO(ruler + body),
            sep=r"\s+" if first.separator == SPACES else first.separator,
            quoting=first.quoting,
            names=range(first.width),
            usecols=None if column is None else [column],
            dtype=dtype,
            keep_default_na=False,  # NA may be Namibia, and None a label
            na_values=[""],
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        ).iloc[1 if ruler else 0 :]
    except pd.errors.ParserError as error:
        if line := re.search(r"in line (\d+)", str(error)):
            raise _too_many_cells(scans, min(int(line[1]), rows) - 1) from error
        raise _unsplit(first.name) from error
    if not ruler and not frame.index.equals(pd.RangeIndex(len(frame))):  # pandas made an index of the surplus
        raise _too_many_cells(scans, 0)
    if len(frame) != rows:
        raise _unsplit(first.name)
    # The parser gives each column a block of its own, which makes every later step slow. A copy joins them.
    return frame.copy() if frame.shape[1] > 100 else frame


def _unsplit(name: str) -> InputError:
    return InputError(f'Cannot tell the rows of {name} apart. Check that each quote (") in it is closed.')


def _too_many_cells(scans: Sequence[Scan], row: int) -> InputError:
    for each in scans:
        if row < len(each.lines):
            break
        row -= len(each.lines)
    return InputError(
        f"Line {each.lines[row]} of {each.name} has more cells than the header has names. "
        "Put quotes around values that hold the separator, or add the missing name."
    )
