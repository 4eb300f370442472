"""The translator's part in the shared commands."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from gatework.base.overwriting import LINES
from gatework.cli.options import FileOptions, Sheet, SizeOptions, option

if TYPE_CHECKING:
    from gatework.tasks.translate.translator import Translator

HELP = """Train a translator on pairs of sentences.

It reads files of tab-separated pairs, other tables, or two files that match line by line."""
RESULT = LINES


@dataclass(frozen=True)
class ReadOptions(FileOptions):
    source: Annotated[str | None, option("COLUMN", "To translate from: a name or a number.")] = None
    target: Annotated[str | None, option("COLUMN", "To translate into: a name or a number.")] = None
    sheet: Sheet = None


@dataclass(frozen=True)
class TrainOptions(SizeOptions, ReadOptions):
    pass


@dataclass(frozen=True)
class PredictOptions(ReadOptions):
    beam: Annotated[int | None, option("N", "Hypotheses that the search keeps. Default: 5.")] = None


EvaluateOptions = PredictOptions


def predict(model: "Translator", data: Path, **options: Any) -> list[str]:
    return model.predict(data, **options)


def show_scores(scores: dict[str, Any]) -> None:
    from gatework.cli.results import print_figures

    print_figures(
        scores, {"bleu": "BLEU", "chrf": "chrF", "baseline_bleu": "BLEU of the untranslated text"}, 1
    )
