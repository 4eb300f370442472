"""Shows forecasts and their scores."""

import json
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console

from gatework.base.output import write_csv
from gatework.base.wording import count
from gatework.cli.options import Reading, refuse_foreign
from gatework.cli.terminal import errors, say, show_table
from gatework.data.series.reading import Dataset
from gatework.tasks.forecast.forecaster import Forecaster
from gatework.tasks.forecast.scores import Backtest

MOST_TARGETS = 12


def show_backtest(backtest: Backtest, console: Console = errors) -> None:
    header, rows = backtest.table()
    say("\nMean absolute error on rows that training never saw:", console=console)
    more = [[f"and {len(rows) - MOST_TARGETS} more"]] * (len(rows) > MOST_TARGETS)
    show_table(header, rows[:MOST_TARGETS] + more, console)
    say(backtest.verdict, "bold green" if backtest.against_naive.better else "bold yellow", console)
    for line in backtest.findings[1:]:
        say(line, console=console)


def write_forecast(table: pd.DataFrame, out: Path | None) -> None:
    """As CSV. Digits below a millionth of the band's width say nothing, and are left out."""
    lower, upper = table["lower"].to_numpy(), table["upper"].to_numpy()
    width = np.maximum(upper - lower, 1e-8 * np.abs(upper))
    decimals = np.clip(6 - np.floor(np.log10(np.maximum(width, 1e-200))), 0, None).astype(int).tolist()
    rounded = {
        name: list(map(round, table[name].tolist(), decimals)) for name in ("forecast", "lower", "upper")
    }
    write_csv(table.assign(**rounded), sys.stdout if out is None else out)
    if out is not None:
        say(f"Wrote {count(len(table), 'row')} to {out}.")


def predict(model: Forecaster, data: Path, out: Path | None, options: dict[str, Any]) -> None:
    dataset, level = _read(model, data, options)
    write_forecast(model.predict(dataset, level=level), out)


def evaluate(model: Forecaster, data: list[Path], as_json: bool, options: dict[str, Any]) -> None:
    dataset, level = _read(model, data, options)
    backtest = model.evaluate(dataset, level=level)
    if as_json:
        print(json.dumps(backtest.to_dict(), indent=2))
    else:
        show_backtest(backtest, Console())


def _read(
    model: Forecaster, data: Path | list[Path], options: dict[str, Any]
) -> tuple[Dataset, float | None]:
    reading = {name: value for name, value in options.items() if name != "level"}
    refuse_foreign(reading, [field.name for field in fields(Reading)], model.task)
    return model.read(data, **reading), options.get("level")
