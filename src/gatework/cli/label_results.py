"""Shows predicted labels and their scores."""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from rich.console import Console

from gatework.base.output import write_csv
from gatework.base.wording import count
from gatework.cli.terminal import plain, say, show_table
from gatework.data.labelled.labels import categorical

if TYPE_CHECKING:
    from gatework.tasks.classify.classifier import Classifier
    from gatework.tasks.tag.tagger import Tagger

MOST_COLUMNS = 12  # of a confusion matrix
NO_LABEL = "(none)"


def classify_table(
    task: "Classifier", data: Path, probabilities: bool = False, **reading: Any
) -> pd.DataFrame:
    examples = task.read(data, **reading)
    chances = task.predict_proba(examples)
    table = {"prediction": task.classes_[chances.argmax(1)], "confidence": chances.max(1).round(4)}
    if probabilities:
        table |= {
            f"p({name})": column.round(4) for name, column in zip(task.classes_, chances.T, strict=True)
        }
    if examples.item_of_row is not None:
        table["series"] = np.array(examples.names, object)[examples.item_of_row]
    if examples.form.kind == "text":
        table["text"] = np.array(examples.items, object)
    return pd.DataFrame(table)


def tag_table(task: "Tagger", data: Path, summary: bool = False, **reading: Any) -> pd.DataFrame:
    """Steps are numbered, so that one without a label is not a blank line, which readers of CSV skip."""
    recordings = task.read(data, **reading)
    if summary:
        return task.find(recordings).round(4)
    steps = np.concatenate([np.arange(len(each.values)) + each.first for each in recordings])
    labels = [part.astype(np.int16) for each in recordings for part, _ in task.model_.tags([each.values])]
    table = pd.DataFrame({"step": steps, "prediction": categorical(np.concatenate(labels), task.classes_)})
    if len(recordings) > 1:
        numbers = np.repeat(np.arange(len(recordings)), [len(each.values) for each in recordings])
        table.insert(0, "recording", np.array([each.name for each in recordings], object)[numbers])
    rows = [each.rows for each in recordings if each.rows is not None]
    return table.take(np.argsort(np.concatenate(rows))) if rows else table


def print_csv(table: pd.DataFrame) -> None:
    """In UTF-8 whatever the locale. Control characters in a user's text do not reach a terminal."""
    if sys.stdout.isatty():
        table = table.rename(columns=_harmless).map(_harmless)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    write_csv(table, sys.stdout)


def _harmless(cell: Any) -> Any:
    return plain(cell).plain if isinstance(cell, str) else cell


def show_validation(classifier: "Classifier") -> None:
    scores, counts = classifier.validation_, classifier.class_counts_
    if scores is None:
        say("There were too few examples to hold any out, so the accuracy is unknown.", "yellow")
        return
    parts = (
        ""
        if scores.ngrams is None
        else f" (network alone {scores.recurrent:.3f}, n-grams alone {scores.ngrams:.3f})"
    )
    say(
        f"Accuracy on {count(scores.examples, 'held-out example')}: {scores.accuracy:.3f}{parts}. "
        f"The commonest label has {counts.max() / counts.sum():.3f}."
    )


def show_scores(scores: dict[str, Any]) -> None:
    console, rows = (
        Console(highlight=False),
        {name or NO_LABEL: row for name, row in scores["classes"].items()},
    )
    if "events" in scores:
        say(f"An event counts as found within {count(scores['tolerance'], 'step')}.", console=console)
        rows = {"(any event)": scores["events"]} | rows
    else:
        baseline = scores["baseline"]
        say(
            f"Accuracy {scores['accuracy']:.3f}, balanced {scores['balanced_accuracy']:.3f}, "
            f"on {scores['count']:,}. "
            f"Always answering {baseline['label'] or NO_LABEL!r} gives {baseline['accuracy']:.3f}, "
            f"balanced {baseline['balanced_accuracy']:.3f}.",
            console=console,
        )
    cells = [
        [
            name,
            f"{row['count']:,}",
            *("-" if row[k] is None else f"{row[k]:.3f}" for k in ("precision", "recall", "f1")),
        ]
        for name, row in rows.items()
    ]
    show_table(["label", "count", "precision", "recall", "F1"], cells, console)
    _show_confusion(
        [name or NO_LABEL for name in scores["confusion"]["labels"]], scores["confusion"]["matrix"], console
    )


def _show_confusion(names: list[str], matrix: list[list[int]], console: Console) -> None:
    if len(names) <= MOST_COLUMNS:
        rows = [[name, *(f"{n:,}" for n in row)] for name, row in zip(names, matrix, strict=True)]
        show_table(["true \\ predicted", *names], rows, console)
        return
    mistakes = [(n, i, j) for i, row in enumerate(matrix) for j, n in enumerate(row) if n and i != j]
    rows = [[names[i], names[j], f"{n:,}"] for n, i, j in sorted(mistakes, reverse=True)[:MOST_COLUMNS]]
    show_table(["commonest mistakes: true", "predicted", "count"], rows, console)
