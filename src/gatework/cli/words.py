"""The word tagger's part in the shared commands."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gatework.base.overwriting import TABLE
from gatework.base.wording import count
from gatework.cli.options import FileOptions, SizeOptions, option

if TYPE_CHECKING:
    import pandas as pd

    from gatework.tasks.words.word_tagger import WordTagger

HELP = """On CoNLL, tables or JSON of tagged words, or segmented text, it trains a word tagger instead:
for entities, parts of speech or word boundaries."""
RESULT = TABLE


@dataclass(frozen=True)
class ReadOptions(FileOptions):
    text: Annotated[str | None, option("COLUMN", "The words: a name, or a number from 1.")] = None
    format: Annotated[
        str | None, option("NAME", "conll, slashes, segmented or plain. Default: detected.")
    ] = None


@dataclass(frozen=True)
class EvaluateOptions(ReadOptions):
    label: Annotated[str | None, option("COLUMN", "The tags. Default: UPOS, or the last column.")] = None


@dataclass(frozen=True)
class TrainOptions(SizeOptions, EvaluateOptions):
    members: Annotated[int | None, option("N", "Networks to average. Default: up to 3.")] = None


@dataclass(frozen=True)
class PredictOptions(ReadOptions):
    summary: Annotated[bool | None, Option("--summary", help="Spans, not every word.")] = None


def predict(model: "WordTagger", data: Path, summary: bool = False, **reading: Any) -> "pd.DataFrame":
    """A row for each word or span; or, for word boundaries, for each sentence. Sentences count from 1."""
    import pandas as pd

    read = model.read(data, **reading)
    rows: list[tuple[Any, ...]]
    if summary:
        found = enumerate(model.find(read), 1)
        rows = [
            (n, each["start"] + 1, each["stop"], each["text"], each["type"])
            for n, own in found
            for each in own
        ]
        return pd.DataFrame(rows, columns=["sentence", "first", "last", "text", "prediction"])
    if model.segments_:
        rows = [*enumerate(map(" ".join, model.segment(read)), 1)]
        return pd.DataFrame(rows, columns=["sentence", "prediction"])
    rows = [(number, *pair) for number, pairs in enumerate(model.tag(read), 1) for pair in pairs]
    return pd.DataFrame(rows, columns=["sentence", "word", "prediction"])


def show_scores(scores: dict[str, Any]) -> None:
    from gatework.cli.terminal import output, say, show_table

    baseline, is_segmented = scores["baseline"], [*scores["classes"]] == [""]
    unit = "character" if is_segmented else "word"
    if "f1" in scores:
        say(
            f"F1 {scores['f1']:.3f}, precision {scores['precision']:.3f}, recall {scores['recall']:.3f}, on "
            f"{count(scores['spans'], 'word' if is_segmented else 'span')}. "
            f"Each {unit}'s commonest tag gives F1 {baseline['f1']:.3f}.",
            console=output,
        )
    say(
        f"Accuracy {scores['accuracy']:.3f} on {count(scores['words'], unit)}, {scores['unknown_words']:,} "
        f"of them new to the model. Each {unit}'s commonest tag gives {baseline['accuracy']:.3f}.",
        console=output,
    )
    if not is_segmented:
        rows = [
            [name, f"{row['count']:,}", *(f"{row[rate]:.3f}" for rate in ("precision", "recall", "f1"))]
            for name, row in scores["classes"].items()
        ]
        show_table(["label", "count", "precision", "recall", "F1"], rows, output)
