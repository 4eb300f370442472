"""The forecaster's part in the shared commands, and the command `forecast`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gatework.base.overwriting import PAGE, TABLE
from gatework.cli.options import DataFiles, Level, Out, TableOptions, Training, option

if TYPE_CHECKING:
    import pandas as pd
    from rich.console import Console

    from gatework.tasks.forecast.forecaster import Forecaster
    from gatework.tasks.forecast.scoring.scores import Backtest

HELP = "Train a forecaster on time series, and backtest it."
RESULT = TABLE
MOST_TARGETS = 12  # in the table of scores


@dataclass(frozen=True)
class ReadOptions(TableOptions):
    dayfirst: Annotated[bool | None, Option("--dayfirst/--monthfirst", help="How to read 01/02/2020.")] = None
    layout: Annotated[str | None, option("long|rows|columns", "rows, columns: one series in each.")] = None
    aggregate: Annotated[
        str | None, option("sum|mean|count|last", "Combine the rows of a step. sum, count: no row means 0.")
    ] = None


@dataclass(frozen=True)
class EvaluateOptions(ReadOptions):
    level: Level = None
    point: Annotated[str | None, option("median|mean", "Default: median. mean: for demand that adds up.")] = (
        None
    )


@dataclass(frozen=True)
class PredictOptions(EvaluateOptions):
    horizon: Annotated[int | None, option("N", "How many steps to forecast. Default: as in training.")] = None


@dataclass(frozen=True)
class _Forecasting:
    horizon: Annotated[int | None, option("N", "How many steps to forecast. Required.")] = None
    target: Annotated[
        list[str] | None, option("COLUMN", "What to forecast; repeatable. Default: every measure.")
    ] = None
    future: Annotated[list[str] | None, option("COLUMN", "A covariate that is known ahead; repeatable.")] = (
        None
    )
    past: Annotated[
        list[str] | None, option("COLUMN", "A past covariate; `none`. Default: the other columns.")
    ] = None
    frequency: Annotated[str | None, option("STEP", "The step: 15min, h, D, B, W, M, Q, Y...")] = None
    holidays: Annotated[str | None, option("COUNTRY", "Such as US, CN or DE-BY; or an exchange: NYSE.")] = (
        None
    )
    period: Annotated[list[str] | None, option("N", "Steps in a season; repeatable. Default: found.")] = None
    lookback: Annotated[int | None, option("N", "Steps of history. Default: chosen.")] = None
    pretrained: Annotated[
        bool | None, Option("--pretrained/--no-pretrained", help="Use the pretrained LSTM. Default: yes.")
    ] = None


@dataclass(frozen=True)
class TrainOptions(EvaluateOptions, _Forecasting):
    """In the help, the fields of the last base come first."""


def forecast(
    data: DataFiles,
    options: TrainOptions,
    training: Training,
    out: Out = None,
    report: Annotated[Path | None, option("HTML", "Write a page with charts here.")] = None,
    model: Annotated[Path | None, option("FILE", "Save the model here.")] = None,
) -> None:
    """Forecast from a file: train, backtest and predict in one go."""
    from gatework.cli.results import write_result
    from gatework.cli.terminal import say
    from gatework.cli.train import build, training_into
    from gatework.tasks.forecast.data import sources

    forecaster, fitting = build("forecast", data, options, training)
    with training_into(model, forecaster, data, [(out, TABLE), (report, PAGE)]) as checkpoint:
        dataset = forecaster.read_for_training(data, fitting["warm_start"])
        sources.check_future(dataset, forecaster.horizon)
        forecaster.fit(dataset, checkpoint=checkpoint, **fitting)
    show_training(forecaster)
    write_result(_rounded(forecaster.predict(dataset)), out)
    if report is not None:
        from gatework.reports import write_forecast_report

        write_forecast_report(forecaster, dataset, report, title=", ".join(path.name for path in data))
        say(f"Wrote the report to {report}.")


COMMANDS = [forecast]


def predict(model: "Forecaster", data: Path, **options: Any) -> "pd.DataFrame":
    asked = {name: options.pop(name, None) for name in ("horizon", "level", "point")}
    return _rounded(model.predict(model.read(data, **options), **asked))


def show_training(model: "Forecaster") -> None:
    from gatework.cli.terminal import errors

    _show(model.backtest_, errors, warned_of_time=model.history_.ran_out_of_time)


def show_scores(scores: "Backtest") -> None:
    from gatework.cli.terminal import output

    _show(scores, output)


def _show(backtest: "Backtest", console: "Console", warned_of_time: bool = False) -> None:
    from gatework.cli.terminal import say, show_table
    from gatework.tasks.forecast.scoring.scores import OUT_OF_TIME

    header, rows = backtest.table()
    if not backtest.forecasts:
        say(backtest.verdict, "bold yellow", console)
        return
    say(f"\n{backtest.measure} on rows that training never saw:", console=console)
    more = [[f"and {len(rows) - MOST_TARGETS} more"]] if len(rows) > MOST_TARGETS else []
    show_table(header, rows[:MOST_TARGETS] + more, console)
    say(backtest.verdict, "bold green" if backtest.against_naive.better else "bold yellow", console)
    for line in backtest.findings[1:]:
        if not (warned_of_time and line.startswith(OUT_OF_TIME)):
            say(line, console=console)


def _rounded(table: "pd.DataFrame") -> "pd.DataFrame":
    """Digits below a millionth of the interval's width say nothing, and are left out."""
    import numpy as np

    lower, upper = table["lower"].to_numpy(), table["upper"].to_numpy()
    width = np.maximum(upper - lower, 1e-8 * np.abs(upper))
    decimals = np.clip(6 - np.floor(np.log10(np.maximum(width, 1e-200))), 0, None).astype(int).tolist()
    names = ("forecast", "lower", "upper")
    return table.assign(**{name: list(map(round, table[name].tolist(), decimals)) for name in names})
