"""Shows forecasts and their scores."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from rich.console import Console

from gatework.cli.terminal import errors, say, show_table
from gatework.data.output import write_csv
from gatework.data.wording import count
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
    width = np.maximum(table["upper"] - table["lower"], 1e-8 * table["upper"].abs()).to_numpy()
    decimals = np.clip(6 - np.floor(np.log10(np.maximum(width, 1e-200))), 0, None).astype(int).tolist()
    rounded = {
        name: list(map(round, table[name].tolist(), decimals)) for name in ("forecast", "lower", "upper")
    }
    write_csv(table.assign(**rounded), sys.stdout if out is None else out)
    if out is not None:
        say(f"Wrote {count(len(table), 'row')} to {out}.")
