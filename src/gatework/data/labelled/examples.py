"""Texts or signals with a label each, from files, folders and Python values."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.notes import Note
from gatework.base.wording import count, listing
from gatework.data.formats.arrays import is_arrays, read_arrays
from gatework.data.formats.frames import with_plain_types
from gatework.data.formats.registry import DELIMITED, find_format
from gatework.data.formats.ucr import is_ts, read_ts
from gatework.data.labelled.columns import open_labelled_table
from gatework.data.labelled.example_tables import read_example_table
from gatework.data.labelled.example_types import Examples, ExampleSchema
from gatework.data.labelled.folders import (
    folder_labels,
    holds_texts,
    mostly,
    with_listed_labels,
    with_origin_columns,
)
from gatework.data.labelled.labels import FILE, FOLDER, Label, LabelOptions, label_text
from gatework.data.labelled.signals import as_signal, check_channels, match_step_columns
from gatework.data.labelled.text_tables import open_texts
from gatework.data.sources import File, Folder, open_source
from gatework.data.text.running_text import read_texts

__all__ = ["ExampleSchema", "Examples", "as_examples", "read_examples"]


def read_examples(
    sources: Sequence[Any],
    options: LabelOptions | None = None,
    like: ExampleSchema | None = None,
    classes: Sequence[Label] = (),
) -> Examples:
    """Read files, folders, archives or DataFrames as one set of examples.

    Args:
        sources: Where several are folders without subfolders or labels, each is a class.
        options: What the user has said about them.
        like: How a model's training data was read. With it, labels are optional.
        classes: That model's labels, by which an unnamed column of labels is found.
    """
    options, parts = options or LabelOptions(), []
    for source in sources:
        part = _checked(_read(source, options, like, classes, len(sources) > 1))
        name = "The DataFrame" if isinstance(source, pd.DataFrame) else source
        if like and part.schema.kind != like.kind:
            raise InputError(f"{name} holds {part.schema.kind}s, where {like.kind}s are expected. Check it.")
        if not like and part.labels is None:
            raise InputError(
                f"{name} has no labels. Add them: in a folder, as a subfolder for each class; in a .npz "
                "file, as an array called y."
            )
        parts.append(part)
        like, classes = like or part.schema, classes or ([] if part.labels is None else [*{*part.labels}])
    return parts[0] if len(parts) == 1 else _checked(_concatenate(parts))


def as_examples(values: Any, like: ExampleSchema | None = None) -> Examples:
    """Examples from Python values, without labels.

    Args:
        values: Strings, or arrays of (steps,) or (steps, channels), in a list, an array or a DataFrame.
        like: How a model's training data was read. A DataFrame's columns are matched with it by name.
    """
    if isinstance(values, str | bytes | dict) or not hasattr(values, "__iter__") or hasattr(values, "nnz"):
        raise InputError(
            f"Cannot classify a {type(values).__name__}. Give a list of strings, or of dense arrays in the "
            "shape (steps,) or (steps, channels)."
        )
    names: tuple[str, ...] = ()
    if isinstance(values, pd.DataFrame):
        values, names = _by_name(with_plain_types(values), like)
    if hasattr(values, "__array__"):
        values = np.asarray(values)
        values = values[:, 0] if values.shape[1:] == (1,) and values.dtype.kind in "OUT" else values
    items = list(values)
    if not items:
        raise InputError("There are no examples. Give at least one text or signal.")
    blank = [(np.isscalar(item) and pd.isna(item)) or item is None or item is pd.NA for item in items]
    if all(empty or isinstance(item, str) for item, empty in zip(items, blank, strict=True)):
        texts = ["" if empty else str(item) for item, empty in zip(items, blank, strict=True)]
        return Examples(texts, None, ExampleSchema("text"))
    signals = [as_signal(item, f"Example {number}") for number, item in enumerate(items, 1)]
    return _checked(Examples(signals, None, ExampleSchema("signal", values=names)))


def _by_name(frame: pd.DataFrame, like: ExampleSchema | None) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The frame in the order of training, and its names. As in scikit-learn, only strings are names."""
    names = list(frame.columns)
    if not all(isinstance(name, str) for name in names) or not frame.columns.is_unique:
        return frame, ()
    if like is None or like.kind == "text" or like.series or not like.values or "column 2" in like.values:
        return frame, tuple(names)
    steps = match_step_columns(names, like.values)
    if steps is None:
        raise InputError(
            f"The model was trained on the columns {listing(like.values, 4)}, and these are "
            f"{listing(names, 4)}. Rename them, or give an array."
        )
    return frame[steps], tuple(steps)


def _read(
    source: Any, options: LabelOptions, like: ExampleSchema | None, classes: Sequence[Label], several: bool
) -> Examples:
    if isinstance(source, str | os.PathLike):
        if is_arrays(source):
            return _from_arrays(source, str(source), like)
        source = open_source(source, options.encoding)
    if isinstance(source, Folder):
        return _from_folder(source, options, like, classes, several)
    if isinstance(source, File) and source.suffix in (".npy", ".npz"):
        return _from_arrays(source, source.name, like)
    if isinstance(source, File) and find_format(source) is DELIMITED:
        text, _, notes = source.decoded(options.encoding)
        if is_ts(text):
            signals, labels = read_ts(text, source.name)
            return _with_labels(Examples(signals, None, ExampleSchema("signal"), notes), labels, source.name)
        if like and like.kind == "text" and not options.text:
            return read_example_table(open_texts(source, options, like, classes), options, like, classes)
    return read_example_table(open_labelled_table(source, options, classes), options, like, classes)


def _from_arrays(source: str | os.PathLike[str] | File, name: str, like: ExampleSchema | None) -> Examples:
    values, labels = read_arrays(source)
    check_size(name, values.size, "cells")
    if like and like.series == (FILE,) and labels is None and values.ndim < 3:  # as in the model's folder
        values = values[None]
    check_size(name, len(values), "examples")
    return _with_labels(as_examples(values), labels, name)


def _from_folder(
    folder: Folder, options: LabelOptions, like: ExampleSchema | None, classes: Sequence[Label], several: bool
) -> Examples:
    """`several` says that there are other sources, so that this folder as a whole may be a class."""
    own_class = os.path.basename(os.path.abspath(folder.name)) if several else None
    folder = with_listed_labels(folder, options)
    if folder.labels is not None:
        options = replace(options, label=FOLDER)
    if mostly(folder, ".ts", ".npz"):  # each has many examples, with their labels
        folder = folder.select(lambda file: file.suffix in (".ts", ".npz"), "signals")
        joined = _concatenate([_read(file, options, like, classes, False) for file in folder.files])
        return replace(joined, notes=(*folder.notes, *joined.notes))
    items: list[Any]
    if mostly(folder, ".npy"):
        folder = folder.select(lambda file: file.suffix == ".npy", "arrays")
        items = [as_signal(read_arrays(file)[0], file.name) for file in folder.files]
        schema, notes = ExampleSchema("signal", FOLDER, series=(FILE,)), folder.notes
    elif not (options.text or (like and like.kind == "signal")) and holds_texts(folder, options.encoding):
        folder, texts, notes = read_texts(folder, options.encoding)
        items, schema = [text.strip() for text in texts], ExampleSchema("text", FOLDER)
        if empty := [str(file.path) for file, text in zip(folder.files, items, strict=True) if not text]:
            notes = (
                *notes,
                Note(f"Found no text in {count(len(empty), 'file')}: {listing(empty, 3)}.", "warning"),
            )
    else:
        table = with_origin_columns(open_labelled_table(folder, options, classes), folder, own_class)
        return read_example_table(table, options, like, classes)
    notes = (*notes, Note(f"Each file of {folder.name} is one {schema.kind}."))
    files = pd.DataFrame({"file": [str(file.path) for file in folder.files]})
    return Examples(items, folder_labels(folder, own_class), schema, notes, identifiers=files)


def _concatenate(parts: list[Examples]) -> Examples:
    items = [item for part in parts for item in part.items]
    labels = [part.labels for part in parts if part.labels is not None]
    notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
    joined = Examples(
        items, np.concatenate(labels) if len(labels) == len(parts) else None, parts[0].schema, notes
    )
    kept = [part.identifiers for part in parts if part.identifiers is not None and part.item_of_row is None]
    return (
        replace(joined, identifiers=pd.concat(kept, ignore_index=True)) if len(kept) == len(parts) else joined
    )


def _with_labels(examples: Examples, labels: Any, name: str) -> Examples:
    if labels is None:
        return examples
    if np.shape(labels) not in ((len(examples.items),), (len(examples.items), 1)):
        raise InputError(
            f"{name} has {len(examples.items):,} examples, but labels in the shape {np.shape(labels)}. "
            "Give one label for each."
        )
    return replace(examples, labels=np.array([label_text(label) for label in np.ravel(labels)], object))


def _checked(examples: Examples) -> Examples:
    if examples.schema.kind == "signal":
        check_channels(examples.items, examples.items[0].shape[1], "Signal")
    return examples
