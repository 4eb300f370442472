"""Options that several commands take, and how dataclasses of options become a command's parameters."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def option(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help)


DataFiles = Annotated[
    list[Path], Argument(metavar="DATA...", help="Files or folders; plain, gzipped or zipped.")
]
DataFile = Annotated[Path, Argument(metavar="DATA", help="A file or folder like those that training read.")]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that `gatework train` wrote.")]
Out = Annotated[Path | None, option("FILE", "Write the result here, not to standard output.")]
Level = Annotated[
    float | None, option("PERCENT", "The prediction interval's level. Default: 80, or as trained.")
]
Device = Annotated[str | None, option("NAME", "auto (the default), cpu, cuda, cuda:1 or mps.")]
Sheet = Annotated[str | None, option("NAME", "The sheet of a workbook.")]


@dataclass(frozen=True)
class Training:
    """What every `train` command takes."""

    cell: Annotated[str | None, option("NAME", "lstm (the default), gru, rnn, mingru or slstm.")] = None
    max_time: Annotated[float | None, option("SECONDS", "Fit training into this time.")] = None
    seed: Annotated[int | None, option("N", "The same seed gives the same model. Default: 0.")] = None
    device: Device = None
    resume: Annotated[bool, Option("--resume", help="Go on with an interrupted run for this --model.")] = (
        False
    )
    start_from: Annotated[
        Path | None, Option("--from", metavar="MODEL", help="Go on training this model, with the new data.")
    ] = None


@dataclass(frozen=True)
class FileOptions:
    """A task's groups of options derive from this one. None stands for an option that was not given."""

    encoding: Annotated[str | None, option("NAME", "Such as gbk or cp1252. Default: detected.")] = None


@dataclass(frozen=True)
class TableOptions(FileOptions):
    """How a table is written. The reader works these out where it can."""

    time: Annotated[
        list[str] | None, option("COLUMN", "The time; repeat for date and hour; `none` for row order.")
    ] = None
    series: Annotated[list[str] | None, option("COLUMN", "Tells series or signals apart; or `none`.")] = None
    missing: Annotated[
        list[str] | None, option("CODE", "A code for missing, such as -200, or COLUMN=CODE.")
    ] = None
    decimal: Annotated[str | None, option(".|,", "The decimal mark.")] = None
    sheet: Sheet = None


@dataclass(frozen=True)
class SizeOptions:
    """How large a network is, and how long it trains."""

    hidden_size: Annotated[int | None, option("N", "Units in a layer. Default: chosen.")] = None
    layers: Annotated[int | None, option("N", "Recurrent layers. Default: chosen.")] = None
    epochs: Annotated[int | None, option("N", "Passes over the data. Default: chosen.")] = None


def given(group: object) -> dict[str, Any]:
    """The options of a group that have a value."""
    return {name: value for name, value in vars(group).items() if value not in (None, [])}


def flattened(command: Callable[..., None], **groups: Any) -> Callable[..., None]:
    """Show Typer each field of a dataclass parameter as an option, and hand the command the dataclass.

    `groups` gives the dataclasses of parameters whose annotation cannot name one.
    """
    declared = inspect.signature(command).parameters
    groups |= {name: p.annotation for name, p in declared.items() if is_dataclass(p.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [
        field
        for name, parameter in declared.items()
        for field in members.get(name, {name: parameter}).values()
    ]

    @wraps(command)
    def run(**values: Any) -> None:
        built = {
            name: group(**{field: values.pop(field) for field in members[name]})
            for name, group in groups.items()
        }
        command(**values, **built)

    run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run
