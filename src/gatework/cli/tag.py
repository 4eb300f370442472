"""The tagger's part in the shared commands."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gatework.base.overwriting import TABLE
from gatework.cli import labelling
from gatework.cli.options import option

if TYPE_CHECKING:
    import pandas as pd

    from gatework.tasks.tag.tagger import Tagger

HELP = """Train a tagger, which labels each step of a recording or finds events in it.

It reads tables, WFDB records, .npz arrays, or a folder of recordings."""
RESULT = TABLE
show_scores = labelling.show_scores


@dataclass(frozen=True)
class ReadOptions(labelling.LabelOptions):
    start: Annotated[str | None, option("WHEN", "Use each recording from this step or time.")] = None
    stop: Annotated[str | None, option("WHEN", "Use it up to here, such as 5000 or 20min.")] = None


@dataclass(frozen=True)
class TrainOptions(ReadOptions):
    events: Annotated[
        bool | None,
        Option("--events/--steps", help="Find events, or label every step. Default: as the labels look."),
    ] = None
    epochs: labelling.Epochs = None


@dataclass(frozen=True)
class PredictOptions(ReadOptions):
    summary: Annotated[bool | None, Option("--summary", help="Events or runs, not every step.")] = None


@dataclass(frozen=True)
class EvaluateOptions(ReadOptions):
    tolerance: Annotated[str | None, option("WHEN", "How far off an event may be. WFDB: 150ms.")] = None


def predict(model: "Tagger", data: Path, summary: bool = False, **reading: Any) -> "pd.DataFrame":
    """Steps are numbered, so that one without a label is not a blank line, which readers of CSV skip."""
    import numpy as np
    import pandas as pd

    from gatework.cli.results import with_identifiers
    from gatework.data.labelled.labels import categorical

    recordings = model.read(data, **reading)
    if summary:
        return model.find(recordings).round(4)
    steps = np.concatenate([np.arange(len(each.values)) + each.first for each in recordings])
    labels = [part.astype(np.int16) for each in recordings for part, _ in model.model_.tags([each.values])]
    table = pd.DataFrame({"step": steps, "prediction": categorical(np.concatenate(labels), model.classes_)})
    if len(recordings) > 1:
        numbers = np.repeat(np.arange(len(recordings)), [len(each.values) for each in recordings])
        table.insert(0, "recording", np.array([each.name for each in recordings], object)[numbers])
    identifiers = [each.identifiers for each in recordings if each.identifiers is not None]
    if len(identifiers) == len(recordings):
        table = with_identifiers(table, pd.concat(identifiers))
    rows = [each.rows for each in recordings if each.rows is not None]
    return table.take(np.argsort(np.concatenate(rows))) if rows else table
