"""What the commands for classifying and for tagging share: options, and the tables of scores."""

from dataclasses import dataclass
from typing import Annotated, Any

from gatework.base.wording import count
from gatework.cli.options import TableOptions, option

MOST_COLUMNS = 12  # of a confusion matrix
NO_LABEL = "(none)"
Epochs = Annotated[float | None, option("N", "Passes over the data. Default: chosen.")]


@dataclass(frozen=True)
class LabelOptions(TableOptions):
    label: Annotated[
        str | None, option("COLUMN", "A name, a number, `first` or `last`; for WFDB, an annotator.")
    ] = None
    channels: Annotated[
        list[str] | None, option("COLUMNS", "A signal's channels. Default: the other numbers.")
    ] = None


def show_scores(scores: dict[str, Any]) -> None:
    from gatework.cli.terminal import output, say, show_table

    rows = {name or NO_LABEL: row for name, row in scores["classes"].items()}
    if "events" in scores:
        say(f"An event counts as found within {count(scores['tolerance'], 'step')}.", console=output)
        rows = {"(any event)": scores["events"]} | rows
    else:
        baseline = scores["baseline"]
        say(
            f"Accuracy {scores['accuracy']:.3f}, balanced {scores['balanced_accuracy']:.3f}, "
            f"on {scores['count']:,}. "
            f"Always answering {baseline['label'] or NO_LABEL!r} gives {baseline['accuracy']:.3f}, "
            f"balanced {baseline['balanced_accuracy']:.3f}.",
            console=output,
        )
    show_rates(rows)
    names = [name or NO_LABEL for name in scores["confusion"]["labels"]]
    show_table(*_confusion_table(names, scores["confusion"]["matrix"]), output)


def show_rates(rows: dict[str, dict[str, Any]]) -> None:
    from gatework.cli.terminal import output, show_table

    cells = [
        [
            name,
            f"{row['count']:,}",
            *("-" if row[k] is None else f"{row[k]:.3f}" for k in ("precision", "recall", "f1")),
        ]
        for name, row in rows.items()
    ]
    show_table(["label", "count", "precision", "recall", "F1"], cells, output)


def _confusion_table(names: list[str], matrix: list[list[int]]) -> tuple[list[str], list[list[str]]]:
    if len(names) <= MOST_COLUMNS:
        rows = [[name, *(f"{n:,}" for n in row)] for name, row in zip(names, matrix, strict=True)]
        return ["true \\ predicted", *names], rows
    mistakes = [(n, i, j) for i, row in enumerate(matrix) for j, n in enumerate(row) if n and i != j]
    rows = [[names[i], names[j], f"{n:,}"] for n, i, j in sorted(mistakes, reverse=True)[:MOST_COLUMNS]]
    return ["commonest mistakes: true", "predicted", "count"], rows
