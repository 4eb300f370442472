"""Labelled folders: a subfolder for each class, and a file for each text or recording."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gatework.data.formats.registry import TABLE_SUFFIXES
from gatework.data.formats.separator import top_lines
from gatework.data.labelled.columns import named_label
from gatework.data.labelled.labels import BLANK, FILE, FOLDER, label_text
from gatework.data.sources import File, Folder
from gatework.data.table import Table
from gatework.data.text.running_text import is_text
from gatework.data.values.numbers import looks_like_number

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
    unlabelled = with_classes and named_label(table.frame, None) is None
    if unlabelled and (labels := folder_labels(folder, own_class)) is not None:
        paths = [str(file.path) for file in folder.files]
        added[FOLDER] = table.files.map(dict(zip(paths, labels, strict=True)))
    own = table.frame.drop(columns=[FILE, FOLDER], errors="ignore")
    return replace(table, frame=pd.concat([own, pd.DataFrame(added)], axis=1))


def _is_table(file: File, encoding: str | None) -> bool:
    if file.suffix in TABLE_SUFFIXES:
        return True
    lines = [line for line in top_lines(file.decoded(encoding).text, 2**14).split("\n") if line.strip()]
    cells = " ".join(lines[len(lines) // 2 :]).translate(str.maketrans(",;|", "   ")).split()[:200]
    tabbed = len(lines) > 2 and all("\t" in line.strip() for line in lines)
    return tabbed or (len(cells) > 1 and 2 * sum(map(looks_like_number, cells)) >= len(cells))
