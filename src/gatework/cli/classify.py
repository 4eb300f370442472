"""The classifier's part in the shared commands."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gatework.base.overwriting import TABLE
from gatework.cli import labelling
from gatework.cli.options import option

if TYPE_CHECKING:
    import pandas as pd

    from gatework.tasks.classify.classifier import Classifier

HELP = """Train a classifier on labelled texts or signals. An example may have several labels.

It reads tables, UCR .ts or .tsv files, .npz arrays, or a folder for each class."""
RESULT = TABLE


@dataclass(frozen=True)
class ReadOptions(labelling.LabelOptions):
    label: Annotated[
        list[str] | None, option("COLUMN", "A name, a number, `first` or `last`; repeat for 0/1 columns.")
    ] = None  # type: ignore[assignment]
    text: Annotated[list[str] | None, option("COLUMN", "The text; repeat to join several.")] = None


EvaluateOptions = ReadOptions


@dataclass(frozen=True)
class TrainOptions(ReadOptions):
    epochs: labelling.Epochs = None
    members: Annotated[int | None, option("N", "Networks to average. Default: 1 to 5.")] = None
    multilabel: Annotated[
        bool | None,
        Option("--multilabel/--single-label", help="Whether `a,b` is two labels. Default: as they look."),
    ] = None


@dataclass(frozen=True)
class PredictOptions(ReadOptions):
    probabilities: Annotated[bool | None, Option("--probabilities", help="Add a column for each class.")] = (
        None
    )


def show_scores(scores: dict[str, Any]) -> None:
    from gatework.base.wording import listing
    from gatework.cli.terminal import output, say

    if "micro_f1" not in scores:
        return labelling.show_scores(scores)
    baseline = scores["baseline"]
    say(
        f"Micro F1 {scores['micro_f1']:.3f}, macro F1 {scores['macro_f1']:.3f}, every label right in "
        f"{scores['accuracy']:.3f}, on {scores['count']:,}. Always answering {listing(baseline['labels'])} "
        f"gives {baseline['micro_f1']:.3f}, {baseline['macro_f1']:.3f} and {baseline['accuracy']:.3f}.",
        console=output,
    )
    return labelling.show_rates(scores["classes"])


def predict(model: "Classifier", data: Path, probabilities: bool = False, **reading: Any) -> "pd.DataFrame":
    import numpy as np
    import pandas as pd

    from gatework.cli.results import with_identifiers

    examples = model.read(data, **reading)
    found = model.predict_proba(examples)
    if model.label_sets_:  # the confidence is that of the least certain label
        chosen = model.label_sets_.chosen(found)
        lists = [",".join(map(str, model.classes_[row])) for row in chosen]
        table = {
            "prediction": np.array(lists),
            "confidence": np.where(chosen, found, 1 - found).min(1).round(4),
        }
    else:
        table = {"prediction": model.classes_[found.argmax(1)], "confidence": found.max(1).round(4)}
    if probabilities:
        table |= {f"p({name})": column.round(4) for name, column in zip(model.classes_, found.T, strict=True)}
    if examples.item_of_row is not None:
        table["series"] = np.array(examples.names, object)[examples.item_of_row]
    if examples.schema.kind == "text":
        table["text"] = np.array(examples.items, object)
    return with_identifiers(pd.DataFrame(table), examples.identifiers)
