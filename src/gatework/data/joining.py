"""The tables of several files as one, such as a run of daily exports."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.limits import check_table
from gatework.base.notes import Note
from gatework.base.wording import count, listing, quote
from gatework.data.formats.header import cell_kind, column_names
from gatework.data.table_types import Skip, Table
from gatework.data.time.dates import MONTHS, read_dates
from gatework.data.values.names import column_key, fold

_YEAR, _DAY, _GAP = r"(?:19|20)\d\d", r"(?:0?[1-9]|[12]\d|3[01])", r"[-_./ ]"
_MONTH, _NAME = r"(?:0[1-9]|1[0-2])", rf"(?<![a-z])(?:{'|'.join(MONTHS)})(?![a-z])"
# Dates in the names of files, the clearest first, and how each is written in the column.
_DAYS = (
    (rf"({_YEAR})({_GAP}?)({_MONTH})\2(?=\d\d)({_DAY})", r"\1-\3-\4"),
    (rf"({_YEAR}){_GAP}({_DAY}){_GAP}({_DAY})", r"\1-\2-\3"),
    (rf"({_YEAR})年({_DAY})月({_DAY})", r"\1-\2-\3"),
    (rf"({_DAY})\.({_DAY})\.({_YEAR}|\d\d)", r"\1.\2.\3"),
    (rf"({_DAY}){_GAP}({_DAY}){_GAP}({_YEAR})", r"\1/\2/\3"),
    (rf"([0-3]\d)([0-3]\d)({_YEAR})", r"\1/\2/\3"),
    (rf"({_DAY}){_GAP}?({_NAME}){_GAP}?({_YEAR})", r"\1 \2 \3"),
    (rf"({_NAME}){_GAP}?({_DAY}),?{_GAP}({_YEAR})", r"\2 \1 \3"),
)
_PERIODS = (
    (rf"({_YEAR})[-_./年]({_MONTH})", r"\1-\2"),
    (rf"({_MONTH})[-_.]({_YEAR})", r"\2-\1"),
    (rf"({_NAME}){_GAP}?({_YEAR})", r"\1 \2"),
    (rf"({_YEAR}){_GAP}?({_NAME})", r"\2 \1"),
    (rf"({_YEAR}){_GAP}?q([1-4])", r"\1Q\2"),
    (rf"q([1-4]){_GAP}({_YEAR})", r"\2Q\1"),
)


def join_tables(parts: Sequence[Table], name: str) -> Table:
    """Stack tables, with their columns matched by name. Each has `files`, and at least one row.

    Args:
        parts: In order. One may lack columns of another, which are then empty in its rows.
        name: What messages call their folder.
    """
    widest = max(parts, key=lambda part: (_is_named(part), part.frame.shape[1]))
    check_table(name, sum(len(part.frame) for part in parts), widest.frame.shape[1])
    names = [_match_columns(part, widest, name) for part in parts]
    files = pd.concat([part.files for part in parts if part.files is not None], ignore_index=True)
    lines = np.concatenate([part.frame.index for part in parts]).tolist()
    index = pd.Index(
        [f"{line} ({file})" for line, file in zip(lines, files.tolist(), strict=True)], dtype="object"
    )

    def written(column: str) -> pd.Series:
        pieces = [
            _as_text(part.as_written(own[column])) if column in own else [np.nan] * len(part.frame)
            for part, own in zip(parts, names, strict=True)
        ]
        return pd.Series([cell for piece in pieces for cell in piece], index, object, column)

    frames = [
        part.frame.set_axis(list(own), axis=1).dropna(axis=1, how="all")
        for part, own in zip(parts, names, strict=True)
    ]
    frame = pd.concat(frames).reindex(columns=widest.frame.columns).set_axis(index)
    for column in frame.columns if len(parts) > 1 else ():
        if frame[column].dtype.kind == "f" and frame[column].abs().max() >= 2**53:
            frame[column] = written(column)  # long ids, which floats would merge
    notes = [note for part in parts for note in part.remarks]
    if short := next((own for own in names if len(own) < frame.shape[1]), None):
        lacking = [column for column in frame.columns if column not in short]
        file = quote(_first_file(parts[names.index(short)]))
        notes.append(Note(f"{file} lacks {listing(lacking, 4)}, so its rows are empty there.", "warning"))
    marks = {part.decimal for part in parts if part.dialect.format == "delimited text"}
    return Table(
        frame,
        replace(parts[0].dialect, decimal=marks.pop() if len(marks) == 1 else None),
        tuple(dict.fromkeys(notes)),
        sum((part.skipped for part in parts), Counter[Skip]()),
        files.set_axis(index),
        cache(written),
    )


def with_file_dates(table: Table) -> Table:
    """With a column of the dates in the files' names, if the rows have no date of their own."""
    if table.files is None or "date" in map(fold, table.frame.columns):
        return table
    cells = table.frame.iloc[:5, :40].to_numpy(object).ravel()
    if any(cell_kind(fold(cell)) == "date" for cell in cells) or _has_stamps(table.frame):
        return table
    files = list(table.files.unique())
    days, periods = (max((_dates_in(files, *form) for form in forms), key=len) for forms in (_DAYS, _PERIODS))
    dates = max(days, periods, key=len)
    if len({*dates.values()}) < 2 or 2 * len(dates) <= len(files):
        return table
    if undated := [file for file in files if file not in dates]:
        text = f"The dates in the files' names are not used, as there is none in {listing(undated, 3)}."
        return replace(table, remarks=(*table.remarks, Note(text, "warning")))
    if dates is periods and "day" in map(fold, table.frame.columns):  # the rows count the days of a month
        (stamps,) = read_dates([*dates.values()]).values()
        months = pd.Series(pd.to_datetime(stamps.wall, unit="us").strftime("%Y-%m-"), [*dates])
        name = next(name for name in table.frame.columns if fold(name) == "day")
        day = pd.to_numeric(table.frame[name], errors="coerce")
        if day.between(1, 31).all():
            column = table.files.map(months) + day.astype(int).astype(str).str.zfill(2)
            note = Note(f"Took the column 'date' from {quote(name)} and the months in the files' names.")
            frame = pd.concat([column.rename("date"), table.frame.drop(columns=name)], axis=1)
            return replace(table, frame=frame, remarks=(*table.remarks, note))
    frame = pd.concat([table.files.map(dates).rename("date"), table.frame], axis=1)
    note = Note(f"Took the column 'date' from the names of the {count(len(dates), 'file')}.")
    return replace(table, frame=frame, remarks=(*table.remarks, note))


def _dates_in(files: list[str], pattern: str, written: str) -> dict[str, str]:
    search = re.compile(rf"(?<!\d){pattern}(?!\d)").search
    return {file: found.expand(written) for file in files if (found := search(file.lower()))}


def _has_stamps(frame: pd.DataFrame) -> bool:
    return any(re.search(r"date|stamp|year|epoch|日期", fold(name)) for name in frame.columns[:40])


def _is_named(table: Table) -> bool:
    return list(table.frame.columns) != column_names((), table.frame.shape[1])


def _first_file(table: Table) -> str:
    assert table.files is not None
    return str(table.files.iloc[0])


def _match_columns(part: Table, widest: Table, name: str) -> dict[str, str]:
    """For each of the part's columns, in order: its name in the joined table, and its own."""
    own, wanted = list(part.frame.columns), list(widest.frame.columns)
    if own == wanted or (not _is_named(part) and len(own) == len(wanted)):  # as `split` leaves later pieces
        return dict(zip(wanted, own, strict=True))
    known = {column_key(column): column for column in wanted}
    found = {known.get(column_key(column), ""): column for column in own}
    if "" in found or len(found) < len(own):
        raise InputError(
            f"The files of {name} do not form one table: {quote(_first_file(part))} has the columns "
            f"{listing(own, 5)}, and {quote(_first_file(widest))} has {listing(wanted, 5)}. "
            "Move the odd file out, or name the files to read."
        )
    return found


def _as_text(column: pd.Series) -> list[object]:
    return [cell if pd.isna(cell) else str(cell) for cell in column.tolist()]
