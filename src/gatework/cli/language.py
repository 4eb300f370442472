"""The commands for running text and for translation."""

import json
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from gatework.base.errors import InputError
from gatework.cli.options import ModelFile, NewModel, Training, given, refuse_foreign

if TYPE_CHECKING:
    from gatework.tasks.text.language_model import LanguageModel
    from gatework.tasks.translate.translator import Translator

_CHARACTERS_A_WRITE = 16
_VISIBLE = str.maketrans({" ": "␣", "\u3000": "␣", "\n": "\\n", "\t": "\\t", "\\": "\\\\"})
_TITLES = {
    "loss": "loss, nats per character",
    "baseline_loss": "loss of character frequencies alone",
    "bleu": "BLEU",
    "chrf": "chrF",
    "baseline_bleu": "BLEU of the untranslated text",
}


@dataclass(frozen=True)
class Size:
    """How large a network is, and how long it trains."""

    hidden_size: Annotated[int | None, Option(metavar="N", help="Units in a layer. Default: chosen.")] = None
    layers: Annotated[int | None, Option(metavar="N", help="Default: 1 for text, 2 for translation.")] = None
    epochs: Annotated[int | None, Option(metavar="N", help="Passes over the data. Default: chosen.")] = None


def train_text(
    data: Annotated[list[Path], Argument(metavar="DATA...", help="Text files; plain, gzipped or zipped.")],
    model: NewModel,
    size: Size,
    training: Training,
) -> None:
    """Train a language model on running text, for `generate` and `suggest`."""
    from gatework.tasks.text.language_model import LanguageModel

    _train(LanguageModel(**given(size), **training.for_task()), data, model, training.resume)


def train_translate(
    data: Annotated[
        list[Path],
        Argument(metavar="DATA...", help="Files of tab-separated pairs, or two that match line by line."),
    ],
    model: NewModel,
    size: Size,
    training: Training,
    source: Annotated[
        str | None, Option(metavar="COLUMN", help="To translate from: a name or a number.")
    ] = None,
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="To translate into: a name or a number.")
    ] = None,
) -> None:
    """Train a translator on pairs of sentences."""
    from gatework.tasks.translate.translator import Translator

    translator = Translator(source=source, target=target, **given(size), **training.for_task())
    _train(translator, data, model, training.resume)


def _train(task: "LanguageModel | Translator", data: list[Path], model: Path, resume: bool) -> None:
    from gatework.cli.files import training_into

    with training_into(model, task, data) as checkpoint:
        task.fit(*data, checkpoint=checkpoint, resume=resume)


def generate(
    model: ModelFile,
    prompt: Annotated[str, Option(metavar="TEXT", help="The text to continue; it is printed first.")] = "",
    length: Annotated[int, Option(metavar="N", help="How many characters to add.")] = 500,
    temperature: Annotated[float, Option(metavar="X", help="0 takes the likeliest; higher is wilder.")] = 0.8,
    top_p: Annotated[float, Option(metavar="P", help="Draw from the likeliest that hold this share.")] = 1.0,
    seed: Annotated[int | None, Option(metavar="N", help="The same seed gives the same text.")] = None,
) -> None:
    """Write text with a language model."""
    characters = _language_model(model).stream(
        prompt, length, temperature=temperature, top_p=top_p, seed=seed
    )
    _print(chain([prompt], iter(lambda: "".join(islice(characters, _CHARACTERS_A_WRITE)), ""), ["\n"]))


def suggest(
    model: ModelFile,
    prefix: Annotated[str, Argument(metavar="PREFIX", help="What has been typed so far.")],
    top: Annotated[int, Option(metavar="N", help="How many to offer.")] = 5,
    length: Annotated[int, Option(metavar="N", help="Let each grow to this many characters while sure.")] = 1,
    as_json: Annotated[bool, Option("--json", help="Print one JSON list.")] = False,
) -> None:
    """Offer the likeliest continuations, with their probabilities."""
    suggestions = _language_model(model).suggest(prefix, top, length=length)
    if as_json:
        _print([json.dumps([each._asdict() for each in suggestions], ensure_ascii=False, indent=2), "\n"])
    else:
        _print(f"{text.translate(_VISIBLE)}\t{probability:.4f}\n" for text, probability in suggestions)


def predict(
    task: "LanguageModel | Translator", data: Path, out: Path | None, options: dict[str, Any]
) -> None:
    """One line for each line of `data`. `options` holds those of the command that were given."""
    from gatework.base.output import atomic_write
    from gatework.cli.terminal import TerminalProgress

    with TerminalProgress() as task.progress:
        text = "".join(f"{line}\n" for line in task.predict(data, **_apply(task, options)))
    if out is None:
        _print([text])
    else:
        with atomic_write(out) as file:
            file.write(text.encode())


def evaluate(
    task: "LanguageModel | Translator", data: list[Path], as_json: bool, options: dict[str, Any]
) -> None:
    from gatework.cli.terminal import TerminalProgress

    with TerminalProgress() as task.progress:
        scores = task.evaluate(*data, **_apply(task, options))
    if as_json:
        print(json.dumps(scores, indent=2))
        return
    titles = [_TITLES.get(name, name.replace("_", " ")) for name in scores]
    for title, value in zip(titles, scores.values(), strict=True):
        spec = {float: ".3f" if task.task == "text" else ".1f", int: ","}.get(type(value), "")
        print(f"{title:{max(map(len, titles))}}  {value:{spec}}")


def _apply(task: "LanguageModel | Translator", options: dict[str, Any]) -> dict[str, Any]:
    """Give a translator the columns that `options` names, and return the options of its search."""
    refuse_foreign(options, ["source", "target", "beam"] if task.task == "translate" else [], task.task)
    if options.keys() & {"source", "target"}:
        task.set_params(source=options.get("source"), target=options.get("target"))
    return {name: value for name, value in options.items() if name == "beam"}


def _language_model(path: Path) -> "LanguageModel":
    from gatework.tasks import load
    from gatework.tasks.text.language_model import LanguageModel

    model = load(path)
    if not isinstance(model, LanguageModel):
        raise InputError(
            f"{path} is a model for {model.task}. This command needs one from `gatework train text`."
        )
    return model


def _print(pieces: Iterable[str]) -> None:
    """Write each piece at once, in UTF-8 whatever the locale. Control characters do not reach a terminal."""
    on_terminal = sys.stdout.isatty()
    if on_terminal:
        from gatework.cli.terminal import plain
    for piece in pieces:
        text = "\t".join(plain(part).plain for part in piece.split("\t")) if on_terminal else piece
        sys.stdout.buffer.write(text.encode(errors="replace"))
        sys.stdout.buffer.flush()
