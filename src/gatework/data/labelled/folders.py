"""Labelled folders: a subfolder for each class, and a file for each text or recording."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.wording import count, quote
from gatework.data.formats.header import cell_kind
from gatework.data.formats.registry import TABLE_SUFFIXES
from gatework.data.formats.separator import top_lines
from gatework.data.labelled.columns import LABEL_NAMES, guess_label, named_label, open_labelled_table
from gatework.data.labelled.labels import (
    BLANK,
    FILE,
    FOLDER,
    LabelOptions,
    column_labels,
    label_key,
    label_text,
)
from gatework.data.sources import File, Folder
from gatework.data.table import Table
from gatework.data.text.running_text import is_text
from gatework.data.time.dates import looks_like_date
from gatework.data.values.names import Names, fold

_LISTING = re.compile(r"label|class|meta|index|manifest|annotation|reference|target|^train$", re.IGNORECASE)
_SAMPLE = 9  # files that show what a folder holds


def folder_labels(folder: Folder, own_class: str | None = None) -> np.ndarray | None:
    """Each file's label, (files,) strings: the name of its subfolder, or `BLANK` outside any.

    Args:
        folder: The files.
        own_class: The label of them all if there are no subfolders. Without it, the result is then None.
    """
    classes = folder.classes()
    labels = [
        label_text(classes.get(str(file.path), BLANK) if classes else own_class) for file in folder.files
    ]
    return np.array(labels, object) if classes or own_class else None


def with_listed_labels(folder: Folder, options: LabelOptions) -> Folder:
    """Take the files' labels from a table among them, such as `labels.csv`, that has a row for each.

    Args:
        folder: It is returned as it is if there is no such table, and otherwise without that table.
        options: May name the table's column of labels.
    """
    top = [file for file in folder.files if len(file.path.parts) == 1 and file.suffix in TABLE_SUFFIXES]
    for listing in top if len(top) == 1 else [file for file in top if _LISTING.search(file.path.stem)][:3]:
        others = tuple(file for file in folder.files if file is not listing)
        # A row names its file by its path or its name, with or without the extension.
        names = [(file, name) for file in others for name in (file.path, PurePosixPath(file.path.name))]
        spellings = {
            (str(file.path), fold(text)) for file, name in names for text in (name, name.with_suffix(""))
        }
        times = Counter(text for _, text in spellings)
        paths = {text: path for path, text in spellings if times[text] == 1}
        try:
            table = open_labelled_table(listing, options, is_data=lambda name: fold(name) in paths)  # noqa: B023
        except InputError:
            continue
        for key in table.frame.columns[:10]:
            files = [
                paths.get(fold(cell).replace("\\", "/").removeprefix("./")) for cell in table.as_written(key)
            ]
            if 2 * len({*files} - {None}) > max(len(others), 1):
                return _take_labels(replace(folder, files=others), listing, table, key, files, options.label)
    return folder


def mostly(folder: Folder, *suffixes: str) -> bool:
    """Whether most of a folder's files have one of these extensions."""
    return 2 * sum(file.suffix in suffixes for file in folder.files) > len(folder.files)


def holds_texts(folder: Folder, encoding: str | None) -> bool:
    """Whether most of a folder's files are prose, and not tables."""
    files = [file for file in folder.files if file.suffix in TABLE_SUFFIXES or is_text(file)]
    sample = files[:: len(files) // _SAMPLE + 1]
    return 2 * sum(not _is_table(file, encoding) for file in sample) > len(sample)


def with_origin_columns(
    table: Table, folder: Folder, own_class: str | None = None, with_classes: bool = True
) -> Table:
    """A folder's table with the column `FILE`, and with `FOLDER` if its subfolders may be its labels.

    Args:
        table: The folder's files, joined.
        folder: The folder.
        own_class: As for `folder_labels`.
        with_classes: Whether labels are wanted.
    """
    assert table.files is not None
    added = {FILE: table.files}
    unlabelled = with_classes and (folder.labels is not None or named_label(table.frame, None) is None)
    if folder.labels is None and all(
        _is_period(file.path.parts[0]) for file in folder.files if file.path.parent.name
    ):
        unlabelled &= own_class is not None and not _is_period(own_class)  # exports are filed by date
    if unlabelled and (labels := folder_labels(folder, own_class)) is not None:
        paths = [str(file.path) for file in folder.files]
        added[FOLDER] = table.files.map(dict(zip(paths, labels, strict=True)))
    own = table.frame.drop(columns=[FILE, FOLDER], errors="ignore")
    return replace(table, frame=pd.concat([own, pd.DataFrame(added)], axis=1))


def _take_labels(
    folder: Folder, listing: File, table: Table, key: str, files: list[str | None], wanted: Names
) -> Folder:
    """`files` holds the path that each row of the table names in its column `key`."""
    frame = table.frame
    spare = [name for name in frame.columns if name != key]
    if not spare:
        return replace(folder, left_out=(*folder.left_out, str(listing.path)))
    label = named_label(frame, wanted) or (spare[0] if len(spare) == 1 else guess_label(frame, spare))
    labels: dict[str, str] = {}
    for row, file, text in zip(frame.index, files, column_labels(table, label), strict=True):
        if file and label_key(labels.setdefault(file, text)) != label_key(text):
            raise InputError(f"Row {row} of {listing.name} gives {quote(file)} a second label. Keep one.")
    notes = [*table.notes, Note(f"Took the labels from the column {quote(label)} of {listing.name}.")]
    if absent := files.count(None):
        first = quote(frame[key].iloc[files.index(None)])
        notes.append(Note(f"Found no file for {count(absent, 'row')} of it, such as {first}.", "warning"))
    return replace(folder, labels=labels, remarks=(*folder.remarks, *notes))


def _is_period(name: str) -> bool:
    return looks_like_date(fold(name)) or bool(re.fullmatch(r"(19|20)\d\d((\d\d){1,2})?", name))


def _is_table(file: File, encoding: str | None) -> bool:
    if file.suffix in TABLE_SUFFIXES:
        return True
    lines = [line for line in top_lines(file.decoded(encoding).text, 2**14).split("\n") if line.strip()]
    if len(lines) > 2 and all("\t" in line.strip() for line in lines):
        return True
    names = [fold(name).strip('"') for name in re.split("[,;|\t]", lines[0])] if len(lines) > 1 else []
    if len(names) > 1 and {*names} & {*LABEL_NAMES}:
        return True
    cells = re.split(r"[,;|\s]+", " ".join(lines[len(lines) // 2 :]).strip())[:200]
    values = sum(cell_kind(fold(cell)) in ("number", "date") for cell in cells)
    return values > 2 and 2 * values >= len(cells)
