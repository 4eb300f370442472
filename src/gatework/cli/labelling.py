"""The commands that classify texts and signals, and tag recordings."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from gatework.cli.options import NewModel, Training, given, refuse_foreign

if TYPE_CHECKING:
    from gatework.tasks.classify.classifier import Classifier
    from gatework.tasks.tag.tagger import Tagger

_Epochs = Annotated[float | None, Option(metavar="N", help="Passes over the data. Default: chosen.")]
_READING = {"label", "series", "time", "channels", "missing", "decimal", "sheet"}
_OPTIONS = {
    "classify": _READING | {"text", "probabilities"},
    "tag": _READING | {"start", "stop", "tolerance", "summary"},
}


@dataclass(frozen=True)
class Columns:
    """How a labelled table is written. The reader works these out where it can."""

    label: Annotated[
        str | None,
        Option(metavar="COLUMN", help="A name, a number, `first` or `last`; for WFDB, an annotator."),
    ] = None
    series: Annotated[list[str] | None, Option(metavar="COLUMN", help="Tells signals apart; or `none`.")] = (
        None
    )
    time: Annotated[list[str] | None, Option(metavar="COLUMN", help="The time; `none` for row order.")] = None
    channels: Annotated[list[str] | None, Option(metavar="COLUMNS", help="Default: the other numbers.")] = (
        None
    )
    missing: Annotated[list[str] | None, Option(metavar="CODE", help="A code for missing, such as -200.")] = (
        None
    )
    decimal: Annotated[str | None, Option(metavar=".|,", help="The decimal mark.")] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")] = None


def train_classify(
    data: Annotated[
        list[Path], Argument(metavar="DATA...", help="Tables, UCR .ts or .tsv files, or .npz arrays.")
    ],
    model: NewModel,
    columns: Columns,
    training: Training,
    text: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="The text; repeat to join several.")
    ] = None,
    epochs: _Epochs = None,
    members: Annotated[int | None, Option(metavar="N", help="Networks to average. Default: 1 to 5.")] = None,
) -> None:
    """Train a classifier on labelled texts or signals."""
    from gatework.cli.label_results import show_validation
    from gatework.tasks.classify.classifier import Classifier

    classifier = Classifier(
        text=text or None, epochs=epochs, members=members, **given(columns), **training.for_task()
    )
    _train(classifier, data, model, resume=training.resume)
    show_validation(classifier)


def train_tag(
    data: Annotated[list[Path], Argument(metavar="DATA...", help="Tables, WFDB records, or .npz arrays.")],
    model: NewModel,
    columns: Columns,
    training: Training,
    start: Annotated[
        str | None, Option(metavar="WHEN", help="Use each recording from this step or time.")
    ] = None,
    stop: Annotated[
        str | None, Option(metavar="WHEN", help="Use it up to here, such as 5000 or 20min.")
    ] = None,
    events: Annotated[
        bool | None,
        Option("--events/--steps", help="Find events, or label every step. Default: as the labels look."),
    ] = None,
    epochs: _Epochs = None,
) -> None:
    """Train a tagger, which labels each step of a recording or finds events in it."""
    from gatework.tasks.tag.tagger import Tagger

    tagger = Tagger(events=events, epochs=epochs, **given(columns), **training.for_task())
    _train(tagger, data, model, resume=training.resume, start=start, stop=stop)


def _train(task: "Classifier | Tagger", data: list[Path], model: Path, **options: Any) -> None:
    from gatework.cli.files import training_into

    with training_into(model, task, data) as checkpoint:
        task.fit(data, checkpoint=checkpoint, **options)


def predict(task: "Classifier | Tagger", data: Path, out: Path | None, options: dict[str, Any]) -> None:
    """One row of CSV for each row of `data`. `options` holds those of the command that were given."""
    from gatework.base.output import write_csv
    from gatework.base.wording import count
    from gatework.cli import label_results
    from gatework.cli.terminal import TerminalProgress, say

    refuse_foreign(options, _OPTIONS[task.task] - {"tolerance"}, task.task)
    with TerminalProgress() as task.progress:
        table = getattr(label_results, f"{task.task}_table")(task, data, **options)
    if out is None:
        label_results.print_csv(table)
    else:
        write_csv(table, out)
        say(f"Wrote {count(len(table), 'row')} to {out}.")


def evaluate(task: "Classifier | Tagger", data: list[Path], as_json: bool, options: dict[str, Any]) -> None:
    from gatework.cli.label_results import show_scores
    from gatework.cli.terminal import TerminalProgress

    refuse_foreign(options, _OPTIONS[task.task] - {"probabilities", "summary"}, task.task)
    with TerminalProgress() as task.progress:
        scores = task.evaluate(data, **options)
    if as_json:
        print(json.dumps(scores, indent=2))
    else:
        show_scores(scores)
