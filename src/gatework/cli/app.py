"""The list of commands, and how the program ends."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from gatework.base.errors import InputError
from gatework.cli import export, forecasting, insight, labelling, language, models
from gatework.cli.options import flattened

app = typer.Typer(
    help="Train and use LSTMs straight from a data file.\n\nStart with: gatework forecast FILE --horizon 14",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # plain help needs no import of Rich
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
train = typer.Typer(help="Train a model and save it.", no_args_is_help=True)
app.add_typer(train, name="train")

app.command("forecast")(flattened(forecasting.forecast))
train.command("forecast")(flattened(forecasting.train))
train.command("classify")(flattened(labelling.train_classify))
train.command("tag")(flattened(labelling.train_tag))
train.command("text")(flattened(language.train_text))
train.command("translate")(flattened(language.train_translate))
app.command("predict")(flattened(models.predict))
app.command("evaluate")(flattened(models.evaluate))
app.command("generate")(language.generate)
app.command("suggest")(language.suggest)
app.command("inspect")(flattened(insight.inspect))
app.command("compare")(flattened(insight.compare))
app.command("gradients")(insight.gradients)
app.command("export")(export.export)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"gatework {version('gatework')}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Holds the options that come before a command."""


@train.callback()
def _training(context: typer.Context) -> None:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ:  # as torchrun sets them
        from gatework.cli.terminal import errors
        from gatework.tasks.training import ranks

        context.with_resource(ranks.joined())
        errors.quiet = ranks.rank > 0
        context.call_on_close(lambda: setattr(errors, "quiet", False))  # every process reports its own error


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: with status 2 after a user's mistake, and 130 after Ctrl-C."""
    if arguments is None:  # the whole program
        # Importing torch makes a million lasting objects. Searching them for cycles, over and over and
        # again at exit, would take a quarter of a short command's time.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="gatework")
    except (InputError, MemoryError) as error:
        from gatework.cli.terminal import say

        remedy = "There is not enough memory. Use a part of the data, or a larger machine."
        say(f"Error: {remedy if isinstance(error, MemoryError) else error}", "red")
        sys.exit(2)
