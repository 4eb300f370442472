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

HELP = """Train a classifier on labelled texts or signals.

It reads tables, UCR .ts or .tsv files, .npz arrays, or a folder for each class."""
RESULT = TABLE
show_scores = labelling.show_scores


@dataclass(frozen=True)
class ReadOptions(labelling.LabelOptions):
    text: Annotated[list[str] | None, option("COLUMN", "The text; repeat to join several.")] = None


EvaluateOptions = ReadOptions


@dataclass(frozen=True)
class TrainOptions(ReadOptions):
    epochs: labelling.Epochs = None
    members: Annotated[int | None, option("N", "Networks to average. Default: 1 to 5.")] = None


@dataclass(frozen=True)
class PredictOptions(ReadOptions):
    probabilities: Annotated[bool | None, Option("--probabilities", help="Add a column for each class.")] = (
        None
    )


def predict(model: "Classifier", data: Path, probabilities: bool = False, **reading: Any) -> "pd.DataFrame":
    import numpy as np
    import pandas as pd

    from gatework.cli.results import with_identifiers

    examples = model.read(data, **reading)
    found = model.predict_proba(examples)
    table = {"prediction": model.classes_[found.argmax(1)], "confidence": found.max(1).round(4)}
    if probabilities:
        table |= {f"p({name})": column.round(4) for name, column in zip(model.classes_, found.T, strict=True)}
    if examples.item_of_row is not None:
        table["series"] = np.array(examples.names, object)[examples.item_of_row]
    if examples.schema.kind == "text":
        table["text"] = np.array(examples.items, object)
    return with_identifiers(pd.DataFrame(table), examples.identifiers)
