"""The commands that use a saved model of any task: `predict` and `evaluate`."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gatework.cli.options import DataFiles, Level, ModelFile, Out, Reading, given

# For each task, the module with its `predict` and `evaluate`. They refuse options that do not apply.
_MODULES = {"forecast": "forecast_results", "classify": "labelling", "tag": "labelling"}
_MODULES |= {"text": "language", "translate": "language"}


def _option(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help)


@dataclass(frozen=True)
class Use:
    """Options that only some tasks take."""

    level: Level = None
    label: Annotated[str | None, _option("COLUMN", "The labels; for WFDB, an annotator.")] = None
    text: Annotated[list[str] | None, _option("COLUMN", "The text to classify.")] = None
    channels: Annotated[list[str] | None, _option("COLUMNS", "The channels of a signal.")] = None
    start: Annotated[str | None, _option("WHEN", "Tag from this step, or a time such as 20min.")] = None
    stop: Annotated[str | None, _option("WHEN", "Tag up to this step or time.")] = None
    source: Annotated[str | None, _option("COLUMN", "A translator's source: a name or a number.")] = None
    target: Annotated[str | None, _option("COLUMN", "A translator's target.")] = None
    beam: Annotated[int | None, _option("N", "Hypotheses that a translator keeps. Default: 5.")] = None


def predict(
    model: ModelFile,
    data: Annotated[Path, Argument(metavar="DATA", help="A file like those that training read.")],
    reading: Reading,
    use: Use,
    out: Out = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Add a column for each class.")] = False,
    summary: Annotated[bool, Option("--summary", help="A tagger's events or runs, not every step.")] = False,
) -> None:
    """Apply a saved model to a file."""
    from gatework.cli.files import check_outputs

    check_outputs([out], [model, data])
    loaded, commands = _open(model)
    flags = {name: True for name, on in (("probabilities", probabilities), ("summary", summary)) if on}
    commands.predict(loaded, data, out, given(reading) | given(use) | flags)


def evaluate(
    model: ModelFile,
    data: DataFiles,
    reading: Reading,
    use: Use,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    tolerance: Annotated[str | None, _option("WHEN", "How far off an event may be. WFDB: 150ms.")] = None,
) -> None:
    """Score a saved model on data that it has not seen."""
    loaded, commands = _open(model)
    within = {} if tolerance is None else {"tolerance": tolerance}
    commands.evaluate(loaded, data, as_json, given(reading) | given(use) | within)


def _open(path: Path) -> tuple[Any, Any]:
    from gatework.cli.terminal import TerminalProgress
    from gatework.tasks import load

    model = load(path)
    model.progress = TerminalProgress()
    return model, import_module(f"gatework.cli.{_MODULES[model.task]}")
