"""CSV, TSV and their relatives."""

import csv
import io
import re
from itertools import islice

import pandas as pd

from gatework.base.errors import InputError
from gatework.base.limits import LIMITS, check_size, check_table
from gatework.data.formats.header import TOP_ROWS, Header, column_names, find_header
from gatework.data.values.numbers import looks_like_number

_SPACES = " "  # as a separator, any run of spaces
_NO_SEPARATOR = "\x1f"  # what a table of one column is split by
_DIRECTIVES = re.compile(r'(?:```\w*\n)?(?:"?sep=(.)"?\n)?', re.IGNORECASE)  # a code fence; Excel's hint


def read_delimited(
    text: str, name: str, header: bool | None, as_text: bool
) -> tuple[pd.DataFrame, tuple[str, ...], str | None]:
    """The table, notes on it, and the decimal mark that its dialect implies, if any."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "").rstrip("\n\x1a")
    directives = _DIRECTIVES.match(text)
    assert directives  # every part is optional
    if directives[0]:  # blanked, not cut, so that line numbers hold
        text = "\n" * directives[0].count("\n") + text[directives.end() :].removesuffix("```")
    line_count = text.count("\n") + 1
    check_size(name, line_count, "rows")
    _check_line_lengths(text, name)
    top = _top(text)
    separator = directives[1] or _find_separator(top)
    quoting = _find_quoting(text, separator, name)
    check_size(name, top.partition("\n")[0].count(separator), "columns")
    rows, line_starts = _split(top, separator, quoting)
    found = find_header(rows, header)
    body = rows[found.data_start :]
    width = max(map(len, [found.names or (), *body]))
    check_table(name, line_count, width)  # before any pass over the lines
    if found.names is None:  # rows may be ragged, as with one series in each
        width = max(line.count(separator) for line in text.split("\n")) + 1
        check_table(name, line_count, width)

    # The parser's own conversion is many times faster than ours, but takes 1.234 for a fraction.
    commas = any("," in cell and looks_like_number(cell) for row in body for cell in row[:100])
    points = separator == "," or (separator != ";" and not commas)
    padded = {i: str for row in body for i, cell in enumerate(row[:100]) if re.match(r"0\d", cell)}
    for i, cells in enumerate(zip(*(row[:100] for row in body), strict=False)):
        if all(any(re.fullmatch(shape, cell) for cell in cells) for shape in (r"\d{3}", r"[1-9]\.\d{3}")):
            padded[i] = str  # 985 beside 1.008: the point may set off thousands
    first_line = line_starts[min(found.data_start, len(rows))]
    lines = text.split("\n", first_line)[first_line:] or [""]
    frame = _parse(
        lines[0],
        name,
        first_line,
        separator,
        quoting,
        width,
        str if as_text or commas or not points else padded,
    )
    frame = _name_columns(frame, found, name)
    return frame, found.notes, "." if points else None


def _check_line_lengths(text: str, name: str) -> None:
    """Each leap is to the last line break within the limit, so most of the text is never looked at."""
    start, most = 0, LIMITS["characters"]
    while len(text) - start > most:
        end = text.rfind("\n", start, start + most + 1)
        if end < 0:
            line = text.count("\n", 0, start) + 1
            check_size(f"Line {line} of {name}", len(text) - start, "characters")
        start = end + 1


def _top(text: str, size: int = 2**20) -> str:
    """The first lines: whole ones, unless a single line is longer than `size`."""
    lines = text[:size].split("\n", TOP_ROWS)
    cut = len(lines) > TOP_ROWS or (len(text) > size and len(lines) > 1)
    return "\n".join(lines[:-1] if cut else lines)


def _find_separator(top: str) -> str:
    """The separator that runs unbroken through most lines. So one that the header lacks cannot win.

    CleverCSV's sniffer takes decimal commas for the separator in some tab-separated files.
    """
    lines = [line for line in re.sub(r'"[^"]*"', '""', top).split("\n") if line.strip()]
    words = {len(line.split(" ")) for line in lines}
    in_columns = len(words) == 1 and words != {1}
    if len(lines) > 1 and "," not in lines[0] and all(map(looks_like_number, lines[1:])) and not in_columns:
        return _NO_SEPARATOR  # under a lone name, 1,5 is one number
    runs = {}
    for separator in "\t;|,":  # on a tie, the one that is rarest inside a value
        found = "".join("x" if separator in line else " " for line in lines)
        if found.count("x", len(found) // 2) > len(found) / 4:
            runs[separator] = max(map(len, found.split()))
    if runs:
        return max(runs, key=runs.__getitem__)
    fields = [line.split() for line in lines[len(lines) // 2 :]]
    if fields and all(len(row) > 1 and looks_like_number(row[-1]) for row in fields):
        return _SPACES
    return _NO_SEPARATOR


def _find_quoting(text: str, separator: str, name: str) -> int:
    """Make sure that no stray quote swallows rows. In a tab-separated file, such a quote is just text."""
    if '"' not in text:
        return csv.QUOTE_MINIMAL
    plain = f"[^{re.escape(separator)}\\n]*+"
    lenient = separator not in ("\t", _NO_SEPARATOR)
    padding = "" if separator == _SPACES else " *+"
    field = f'(?! *"){plain}| *+"(?:[^"]++|"")*+"{padding}' + (f'| *+"[^"\\n]*+"{plain}' if lenient else "")
    sound = re.match(f"(?:(?:{field})[{re.escape(separator)}\\n])*+", text + "\n")
    assert sound  # it may be empty
    if sound.end() > len(text):
        return csv.QUOTE_MINIMAL
    if not lenient:
        return csv.QUOTE_NONE
    line = text.count("\n", 0, sound.end()) + 1
    raise InputError(f'Line {line} of {name} opens a quote (") that is not closed. Close it or remove it.')


def _split(top: str, separator: str, quoting: int) -> tuple[list[list[str]], list[int]]:
    """The top rows, and the line on which each starts, with one more for the row after them."""
    # The start of a long cell says enough about it.
    short = re.sub(f'([^{re.escape(separator)}"\\n]{{200}})[^{re.escape(separator)}"\\n]+', r"\1", top)
    lines = [line.strip(" ") + "\n" for line in short.split("\n")]
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True)  # type: ignore[arg-type]
    rows, starts = [], [0]
    usual = csv.field_size_limit(max(csv.field_size_limit(), len(short) + 1))  # a quoted cell may be a book
    try:
        for row in islice(reader, TOP_ROWS):
            rows.append(row)
            starts.append(reader.line_num)
    finally:
        csv.field_size_limit(usual)
    return rows, starts


def _parse(
    body: str,
    name: str,
    skipped: int,
    separator: str,
    quoting: int,
    width: int,
    dtype: type | dict[int, type[str]],
) -> pd.DataFrame:
    """The rows of `body`, indexed by their line numbers in the file."""
    try:
        frame = pd.read_csv(  # type: ignore[call-overload]
            io.BytesIO(body.encode()),
            sep=r"\s+" if separator == _SPACES else separator,
            quoting=quoting,
            names=range(width),
            dtype=dtype,
            keep_default_na=False,  # NA may be Namibia, and None a label
            na_values=[""],
            skipinitialspace=True,
            skip_blank_lines=width > 1,  # in a lone column, a blank line is a blank cell
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        line = re.search(r"in line (\d+)", str(error))
        raise _too_many_cells(int(line[1]) + skipped if line else "?", name) from error
    if not frame.index.equals(pd.RangeIndex(len(frame))):  # pandas made an index of the surplus
        raise _too_many_cells(skipped + 1, name)
    frame.index = pd.RangeIndex(skipped + 1, skipped + 1 + len(frame))
    if len(frame) != body.count("\n") + 1:
        filled = [number for number, line in enumerate(body.split("\n"), skipped + 1) if line.strip(" ")]
        if len(filled) == len(frame):
            frame.index = pd.Index(filled)
    return frame


def _name_columns(frame: pd.DataFrame, header: Header, name: str) -> pd.DataFrame:
    if header.names is not None:
        surplus = frame.iloc[:, len(header.names) :].notna().any(axis=1)
        if surplus.any():
            raise _too_many_cells(surplus.idxmax(), name)
    return frame.set_axis(column_names(header.names or (), frame.shape[1]), axis=1)


def _too_many_cells(line: object, name: str) -> InputError:
    return InputError(
        f"Line {line} of {name} has more cells than the header has names. "
        "Put quotes around values that hold the separator, or add the missing name."
    )
