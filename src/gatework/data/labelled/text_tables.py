"""Examples with a text in each row of a table, or on each line of a file."""

import re
from collections.abc import Sequence

import pandas as pd

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.notes import Note
from gatework.base.wording import listing, option, quote
from gatework.data.formats.quoting import NO_SEPARATOR, SPACES
from gatework.data.formats.separator import find_separator, separates_cells, strip_directives, top_lines
from gatework.data.labelled.columns import (
    LABEL_NAMES,
    guess_label,
    holding_labels,
    holds_words,
    identifiers,
    open_labelled_table,
    trained_column,
)
from gatework.data.labelled.example_types import Examples, ExampleSchema
from gatework.data.labelled.label_sets import LISTS
from gatework.data.labelled.labels import FILE, FOLDER, Label, LabelOptions, column_labels, has_header
from gatework.data.series.keys import is_key_name
from gatework.data.sources import File
from gatework.data.table import Dialect, Table
from gatework.data.text.lines import read_lines
from gatework.data.values.names import find_columns, fold, words

MANY_STEPS = 16  # with so many columns of numbers, a column of words only names the signal
_TEXT_NAMES = "text review sentence comment message content tweet body phrase 文本 评论 内容 评价 句子"
_TEXT_WORDS = {name + plural for name in _TEXT_NAMES.split() for plural in ("", "s")}
_PROSE = re.compile(r"\S\s+\S+\s+\S|[^\x00-\u2e7f]{5}")  # three words, or five Chinese characters


def open_texts(file: File, options: LabelOptions, like: ExampleSchema, classes: Sequence[Label]) -> Table:
    """Open a text file for a trained model. Its texts often come one to a line, with commas of their own."""
    text, encoding, notes = file.decoded(options.encoding)
    names = {*map(fold, like.values), *_TEXT_WORDS}
    table = _as_table(file, options, names, classes) if text.strip() else open_labelled_table(file, options)
    if table:
        return table
    titled = fold(text.lstrip()[:1000].partition("\n")[0]).strip('"') in names
    text = text.strip() if titled else text.rstrip()
    lines, breaks = read_lines(text, file.name, titled or file.suffix in (".csv", ".tsv"))
    if len(lines) == titled:
        raise InputError(f"{file.name} has no rows of data. Check that it is the right one, and whole.")
    whole = Note(
        f"Took each line for one text. If the file is a table, name the column with {option('text')}."
    )
    frame = pd.DataFrame({"text": lines[titled:]}, pd.RangeIndex(1 + titled, 1 + len(lines)), dtype=object)
    dialect = Dialect("delimited text", encoding, header_rows=int(titled))
    return Table(frame, dialect, (*notes, *breaks, *([] if titled else [whole])))


def text_columns(
    frame: pd.DataFrame, label: str | None, options: LabelOptions, like: ExampleSchema | None
) -> list[str]:
    """The columns of the text, or none if the table holds signals."""
    if options.text:
        return find_columns(options.text, frame.columns, f"Check {option('text')}.")
    if options.series or (like and like.kind == "signal") or (not like and frame.shape[1] > 100):
        return []
    if like and has_header(frame) and any(trained_column(frame, name) for name in like.values):
        return find_columns(like.values, frame.columns, "The model was trained with that column, so add it.")
    free = [name for name in frame.columns if name not in (label, FILE, FOLDER)]
    worded = [name for name in free if holds_words(frame[name]) or fold(name) in _TEXT_WORDS]
    samples = {name: [*map(str, frame[name].iloc[:: len(frame) // 2000 + 1].dropna())] for name in worded}
    named = [name for name in worded if _TEXT_WORDS & {*words(name)} and "id" not in words(name)]
    # A label or a signal's name repeats, so the text is where most different characters are.
    best = max(named or worded, key=lambda name: sum(map(len, {*samples[name]})), default=None)
    if best is None and like:
        raise InputError(
            f"This model reads text, and there is none in {listing(frame.columns)}. Check the file."
        )
    others = len(free) - len(worded)
    if best is None or like or (named and others < 3 * MANY_STEPS):
        return [best] if best else []
    sample = samples[best]
    prose = sum(bool(_PROSE.search(cell[:1000])) for cell in sample) > 0.3 * len(sample)
    alone = others <= (label is None) and not is_key_name(best) and 4 * len({*sample}) > len(sample)
    return [best] if alone or (prose and others < MANY_STEPS) else []


def read_text_rows(
    table: Table, text: list[str], label: str | None, like: ExampleSchema | None, classes: Sequence[Label]
) -> Examples:
    """The examples in the columns `text`. Without `label`, the labels are sought in the other columns."""
    frame = table.frame
    others = [name for name in frame.columns if name not in (*text, FILE, FOLDER)]
    if label is None and like:
        label = holding_labels(frame, others if like.label_first else others[::-1], classes)
    elif label is None:
        label = others[0] if len(others) == 1 else guess_label(frame, others)
    if label in text:
        raise InputError(f"{quote(label)} is both the text and the label. Name them with {option('label')}.")
    check_size("The table", len(frame), "examples")
    columns = [table.as_written(name).astype(object) for name in text]
    cells = [column.where(column.notna(), "").tolist() for column in columns]
    items = [" ".join(map(str, row)).strip() for row in zip(*cells, strict=True)]
    note = Note(f"Text: {listing(text)}." + (f" Label: {quote(label)}." if label and label != LISTS else ""))
    return Examples(
        items,
        column_labels(table, label) if label else None,
        ExampleSchema("text", label, tuple(text), label_first=label == frame.columns[0]),
        (note,) if frame.shape[1] > 1 else (),
        identifiers=identifiers(table, {*text, label}) if like else None,
    )


def _as_table(file: File, options: LabelOptions, names: set[str], classes: Sequence[Label]) -> Table | None:
    """The file as a table of several columns, if its header, its tabs or its cells show it to be one."""
    text, declared = strip_directives(file.decoded(options.encoding).text)
    top = top_lines(text)
    separator = declared or find_separator(top)
    if separator == NO_SEPARATOR:
        return None
    if separator == SPACES:  # R writes a table so
        return open_labelled_table(file, options, classes) if top.startswith('"') and '" "' in top else None
    lines = [line for line in top.split("\n") if line.strip()]
    rows = [
        {fold(cell).strip('"') for cell in line.split(separator)} for line in lines[:10] if separator in line
    ]
    if any(names & row for row in rows):
        return open_labelled_table(file, options, classes)
    if fold(lines[0]).strip('"') in names and separator != "\t":
        return None

    def is_text(name: str) -> bool:
        return bool(_PROSE.search(name) or name[-1] in ".!。！") and not any(
            {*LABEL_NAMES} & row for row in rows
        )

    try:
        table = open_labelled_table(file, options, classes, is_text)
    except InputError:
        if declared:
            raise
        return None
    frame = table.frame
    filled = [name for name in frame.columns if frame[name].notna().mean() > 0.9]
    if len(filled) > 1 and (declared or separator == "\t" or holding_labels(frame, filled, classes)):
        return table
    # Lines of prose would be ragged, or have their first ones taken for titles.
    regular = not table.skipped["title row"] and all(
        frame[name].isna().all() for name in frame if name not in filled
    )
    evident = (regular and len(frame) >= 5) or not all(holds_words(frame[name]) for name in filled)
    return table if len(filled) > 1 and evident and separates_cells(top, separator) else None
