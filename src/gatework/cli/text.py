"""The language model's part in the shared commands, and the commands `generate` and `suggest`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from gatework.base.errors import InputError
from gatework.base.overwriting import LINES
from gatework.cli.models import opened
from gatework.cli.options import FileOptions, ModelFile, SizeOptions

if TYPE_CHECKING:
    from gatework.tasks.text.language_model import LanguageModel

HELP = "Train a language model on running text, for `generate` and `suggest`."
RESULT = LINES
ReadOptions = PredictOptions = EvaluateOptions = FileOptions
_CHARACTERS_A_WRITE = 16
_VISIBLE = str.maketrans({" ": "␣", "\u3000": "␣", "\n": "\\n", "\t": "\\t", "\\": "\\\\"})


@dataclass(frozen=True)
class TrainOptions(SizeOptions, FileOptions):
    pass


def generate(
    model: ModelFile,
    prompt: Annotated[str, Option(metavar="TEXT", help="The text to continue; it is printed first.")] = "",
    length: Annotated[int, Option(metavar="N", help="How many characters to add.")] = 500,
    temperature: Annotated[float, Option(metavar="X", help="0 takes the likeliest; higher is wilder.")] = 0.8,
    top_p: Annotated[float, Option(metavar="P", help="Draw from the likeliest that hold this share.")] = 1.0,
    seed: Annotated[int | None, Option(metavar="N", help="The same seed gives the same text.")] = None,
) -> None:
    """Write text with a language model."""
    from gatework.cli.results import print_text

    with _language_model(model) as loaded:
        characters = loaded.stream(prompt, length, temperature=temperature, top_p=top_p, seed=seed)
    print_text(chain([prompt], iter(lambda: "".join(islice(characters, _CHARACTERS_A_WRITE)), ""), ["\n"]))


def suggest(
    model: ModelFile,
    prefix: Annotated[str, Argument(metavar="PREFIX", help="What has been typed so far.")] = "",
    top: Annotated[int, Option(metavar="N", help="How many to offer.")] = 5,
    length: Annotated[int, Option(metavar="N", help="Let each grow to this many characters while sure.")] = 1,
    pinyin: Annotated[
        str | None, Option(metavar="LETTERS", help="Offer the Chinese characters that these letters spell.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON list.")] = False,
) -> None:
    """Offer the likeliest continuations, with their probabilities."""
    from gatework.cli.results import print_text

    with _language_model(model) as loaded:
        suggestions = loaded.suggest(prefix, top, length=length, pinyin=pinyin)
    if as_json:
        print_text([json.dumps([each._asdict() for each in suggestions], ensure_ascii=False, indent=2), "\n"])
    else:
        print_text(f"{text.translate(_VISIBLE)}\t{probability:.4f}\n" for text, probability in suggestions)


COMMANDS = [generate, suggest]


def predict(model: "LanguageModel", data: Path, **reading: Any) -> list[str]:
    return model.predict(data, **reading)


def show_scores(scores: dict[str, Any]) -> None:
    from gatework.cli.results import print_figures

    titles = {"loss": "loss, nats per character", "baseline_loss": "loss of character frequencies alone"}
    print_figures(scores, titles)


@contextmanager
def _language_model(path: Path) -> Iterator["LanguageModel"]:
    from gatework.tasks.text.language_model import LanguageModel

    with opened(path) as model:
        if not isinstance(model, LanguageModel):
            raise InputError(
                f"{path} is a model for {model.task}. This command needs one from `gatework train text`."
            )
        yield model
