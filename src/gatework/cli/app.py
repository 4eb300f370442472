"""The list of commands, and how the program ends."""

import atexit
import errno
import gc
import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from gatework.base.errors import InputError
from gatework.cli import export, insight, models, streams
from gatework.cli.options import flattened
from gatework.cli.tasks import merged, module_of, repeated
from gatework.cli.train import command as train_command
from gatework.tasks.registry import COMMANDS, TASKS


class _Command(TyperCommand):
    """Refuses a second value for an option that takes one. The last would silently win."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for parameter, times in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            harmless = getattr(parameter, "is_flag", False) and not parameter.secondary_opts
            if times > 1 and not parameter.multiple and not harmless:
                raise repeated("/".join([*parameter.opts, *parameter.secondary_opts]))
        return super().parse_args(ctx, args)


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


def _add(command: Callable[..., None], **groups: type) -> None:
    app.command(cls=_Command)(flattened(command, **groups))


for _name in COMMANDS:
    train.command(_name, cls=_Command)(train_command(_name))
for _name in TASKS:
    for _command in getattr(module_of(_name), "COMMANDS", ()):
        _add(_command)
_add(models.predict, options=merged("PredictOptions", TASKS))
_add(models.evaluate, options=merged("EvaluateOptions", TASKS))
_add(insight.inspect, options=merged("ReadOptions", TASKS))
_add(insight.compare, options=merged("TrainOptions", TASKS))
_add(insight.gradients)
_add(export.export)


def _show_version(wanted: bool) -> None:
    if wanted:
        from gatework.base.version import version

        print(f"gatework {version()}")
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
        if sys.argv[1:2] == ["export"]:  # it pauses collection, and need not catch up just before it exits
            gc.disable()
        atexit.register(_skip_last_collection)
    streams.prepare()
    try:
        try:
            app(arguments, prog_name="gatework")
        finally:
            sys.stdout.flush()
    except InputError as error:
        _fail(str(error))
    except MemoryError:
        _fail("There is not enough memory. Use a part of the data, or a larger machine.")
    except BrokenPipeError:  # the reader has gone, as with `| head`
        streams.silence(sys.stdout)
        sys.exit(1)
    except OSError as error:  # files explain their own faults, so this is standard output
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EBADF, errno.EIO):
            raise
        streams.silence(sys.stdout)
        _fail(f"Cannot write to standard output: {error.strerror}. Send the result elsewhere.")


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # which would report its objects as leaked
        gc.freeze()


def _fail(message: str) -> None:
    from gatework.cli.terminal import say

    say(f"Error: {message}", "red")
    sys.exit(2)
