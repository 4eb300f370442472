"""Groups of options that several commands take."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gatework.base.errors import InputError


def _columns(help: str) -> Any:
    return Option(metavar="COLUMN", help=help)


DataFiles = Annotated[
    list[Path], Argument(metavar="DATA...", help="CSV, TSV, xlsx or Parquet; plain, gzipped or zipped.")
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that `gatework train` wrote.")]
NewModel = Annotated[Path, Option(metavar="FILE", help="Save the model here.")]
Out = Annotated[Path | None, Option(metavar="FILE", help="Write the result here, not to standard output.")]
Level = Annotated[float | None, Option(metavar="PERCENT", help="The band's level; by default as trained.")]


@dataclass(frozen=True)
class Training:
    """Every task's constructor takes these, but for `resume`."""

    cell: Annotated[str, Option(metavar="lstm|gru|rnn", help="The recurrent cell.")] = "lstm"
    max_time: Annotated[float | None, Option(metavar="SECONDS", help="Fit training into this time.")] = None
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same model.")] = 0
    device: Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:1 or mps.")] = "auto"
    resume: Annotated[bool, Option("--resume", help="Go on with an interrupted run for this --model.")] = (
        False
    )

    def for_task(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "resume"}


@dataclass(frozen=True)
class Reading:
    """How a table of time series is written. The reader works these out where it can."""

    time: Annotated[
        list[str] | None, _columns("The time; repeat for date and hour; `none` for row order.")
    ] = None
    series: Annotated[list[str] | None, _columns("Names the series; `none` for one series.")] = None
    missing: Annotated[
        list[str] | None, Option(metavar="CODE", help="A code for missing, such as -200, or COLUMN=CODE.")
    ] = None
    dayfirst: Annotated[bool | None, Option("--dayfirst/--monthfirst", help="How to read 01/02/2020.")] = None
    decimal: Annotated[str | None, Option(metavar=".|,", help="The decimal mark.")] = None
    layout: Annotated[
        str | None, Option(metavar="long|rows|columns", help="rows, columns: one series in each.")
    ] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")] = None


@dataclass(frozen=True)
class Forecasting:
    """What to forecast, and from what."""

    horizon: Annotated[int, Option(metavar="N", help="How many steps to forecast.")]
    target: Annotated[list[str] | None, _columns("What to forecast; repeatable. Default: every measure.")] = (
        None
    )
    future: Annotated[list[str] | None, _columns("A covariate that is known ahead; repeatable.")] = None
    past: Annotated[list[str] | None, _columns("A past covariate; `none`. Default: the other columns.")] = (
        None
    )
    frequency: Annotated[str | None, Option(metavar="STEP", help="Average to 15min, h, D, B, W, M...")] = None
    lookback: Annotated[int | None, Option(metavar="N", help="Steps of history. Default: chosen.")] = None
    level: Annotated[float, Option(metavar="PERCENT", help="The share of outcomes in the band.")] = 80


def given(group: object) -> dict[str, Any]:
    """The options of a group that have a value."""
    return {name: value for name, value in vars(group).items() if value not in (None, [])}


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each field of a dataclass parameter as an option, and hand the command the dataclass."""
    declared = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in declared.items() if is_dataclass(p.annotation)
    }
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


def refuse_foreign(options: Iterable[str], known: Iterable[str], task: str) -> None:
    if foreign := sorted(set(options) - set(known)):
        raise InputError(f"--{foreign[0].replace('_', '-')} does not apply to the task {task}. Leave it out.")
