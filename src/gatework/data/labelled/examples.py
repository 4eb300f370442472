"""Texts or signals with a label each, from files and from Python values."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.data.formats.arrays import is_arrays, read_arrays
from gatework.data.formats.files import decode, is_workbook, read_bytes
from gatework.data.formats.ucr import is_ts, read_ts
from gatework.data.labelled.example_tables import Examples, Form, read_example_table
from gatework.data.labelled.labels import Label, LabelOptions, spelling
from gatework.data.labelled.signals import as_signal, check_channels


def read_examples(
    sources: Sequence[Any],
    options: LabelOptions | None = None,
    like: Form | None = None,
    classes: Sequence[Label] = (),
) -> Examples:
    """Read paths or DataFrames as one set. Labels are optional with a model's `like` and `classes`."""
    options, parts = options or LabelOptions(), []
    for source in sources:
        part = _read(source, options, like, classes)
        if like and part.form.kind != like.kind:
            raise InputError(f"{source} holds {part.form.kind}s, where {like.kind}s are expected. Check it.")
        if not like and part.labels is None:
            raise InputError(f"{source} has no labels. Add them: in a .npz file, as an array called y.")
        parts.append(part)
        like, classes = like or part.form, classes or ([] if part.labels is None else [*{*part.labels}])
    if len(parts) == 1:
        return parts[0]
    items = [item for part in parts for item in part.items]
    labels = [part.labels for part in parts if part.labels is not None]
    notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
    return _checked(
        Examples(items, np.concatenate(labels) if len(labels) == len(parts) else None, parts[0].form, notes)
    )


def as_examples(values: Any) -> Examples:
    """Strings, or arrays of (steps,) or (steps, channels), in a list, an array or a DataFrame."""
    if isinstance(values, str | bytes | dict) or not hasattr(values, "__iter__") or hasattr(values, "nnz"):
        raise InputError(
            f"Cannot classify a {type(values).__name__}. Give a list of strings, or of dense arrays in the "
            "shape (steps,) or (steps, channels)."
        )
    if hasattr(values, "__array__"):
        values = np.asarray(values)
        values = values[:, 0] if values.shape[1:] == (1,) and values.dtype.kind in "OUT" else values
    items = list(values)
    if not items:
        raise InputError("There are no examples. Give at least one text or signal.")
    blank = [(np.isscalar(item) and pd.isna(item)) or item is None or item is pd.NA for item in items]
    if all(empty or isinstance(item, str) for item, empty in zip(items, blank, strict=True)):
        texts = ["" if empty else str(item) for item, empty in zip(items, blank, strict=True)]
        return Examples(texts, None, Form("text"))
    signals = [as_signal(item, f"Example {number}") for number, item in enumerate(items, 1)]
    return _checked(Examples(signals, None, Form("signal")))


def _read(source: Any, options: LabelOptions, like: Form | None, classes: Sequence[Label]) -> Examples:
    text = None
    if isinstance(source, str | os.PathLike):
        if is_arrays(source):
            values, labels = read_arrays(source)
            check_size(str(source), values.size, "cells")
            check_size(str(source), len(values), "examples")
            return _with_labels(as_examples(values), labels, source)
        data = read_bytes(source)
        if not data.startswith(b"PAR1") and not is_workbook(data) and (like or b"@" in data[:100_000]):
            text = decode(data, str(source)).replace("\r\n", "\n").replace("\r", "\n")
        if text and is_ts(text):
            signals, names = read_ts(text, str(source))
            return _with_labels(_checked(Examples(signals, None, Form("signal"))), names, source)
    return _checked(read_example_table(source, options, like, classes, text))


def _with_labels(examples: Examples, labels: Any, source: object) -> Examples:
    if labels is None:
        return examples
    if np.shape(labels) not in ((len(examples.items),), (len(examples.items), 1)):
        raise InputError(
            f"{source} has {len(examples.items):,} examples, but labels in the shape {np.shape(labels)}. "
            "Give one label for each."
        )
    return replace(examples, labels=np.array([spelling(label) for label in np.ravel(labels)], object))


def _checked(examples: Examples) -> Examples:
    if examples.form.kind == "signal":
        check_channels(examples.items, examples.items[0].shape[1], "Signal")
    return examples
