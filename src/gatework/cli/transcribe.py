"""The transcriber's part in the shared commands."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from gatework.base.overwriting import TABLE
from gatework.cli.options import FileOptions, Sheet, SizeOptions, option

if TYPE_CHECKING:
    import pandas as pd

    from gatework.tasks.transcribe.transcriber import Transcriber

HELP = """Train a transcriber on sounds, or on images of one line of writing.

It reads a table of paths and texts, or a folder in which each sound or image lies beside a text file."""
RESULT = TABLE


@dataclass(frozen=True)
class ReadOptions(FileOptions):
    path: Annotated[str | None, option("COLUMN", "The paths of the sounds or images.")] = None
    text: Annotated[str | None, option("COLUMN", "The transcripts.")] = None
    sheet: Sheet = None


@dataclass(frozen=True)
class TrainOptions(SizeOptions, ReadOptions):
    pass


@dataclass(frozen=True)
class PredictOptions(ReadOptions):
    beam: Annotated[int | None, option("N", "Prefixes that the search keeps. Default: 8.")] = None
    language_model: Annotated[Path | None, option("MODEL", "From `train text`, to steer the search.")] = None
    language_weight: Annotated[float | None, option("X", "How much it counts. Default: 0.25.")] = None


EvaluateOptions = PredictOptions


def predict(model: "Transcriber", data: Path, **options: Any) -> "pd.DataFrame":
    import pandas as pd

    search = {
        name: options.pop(name) for name in ("beam", "language_model", "language_weight") if name in options
    }
    clips = model.read(data, **options)
    paths = ["" if clip.source is None else clip.name for clip in clips.items]
    return pd.DataFrame({"path": paths, "prediction": model.predict(clips, **search)})


def show_scores(scores: dict[str, Any]) -> None:
    from gatework.cli.results import print_figures

    titles = {"cer": "Character error rate", "wer": "Word error rate", "accuracy": "Exact transcripts"}
    print_figures(scores, titles | {"baseline_cer": "Character error rate of the commonest transcript"})
