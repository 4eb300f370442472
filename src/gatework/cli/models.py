"""The commands that use a saved model: `predict` and `evaluate`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gatework.cli.options import DataFiles, Level, ModelFile, Out, Reading, given


def predict(
    model: ModelFile,
    data: Annotated[Path, Argument(metavar="DATA", help="A table with the columns that training used.")],
    reading: Reading,
    out: Out = None,
    level: Level = None,
) -> None:
    """Apply a saved model to a file."""
    from gatework.cli.files import check_outputs
    from gatework.cli.forecast_results import write_forecast
    from gatework.cli.terminal import TerminalProgress
    from gatework.tasks import load

    check_outputs([out], [model, data])
    forecaster = load(model)
    forecaster.progress = TerminalProgress()
    write_forecast(forecaster.predict(forecaster.read(data, **given(reading)), level=level), out)


def evaluate(
    model: ModelFile,
    data: DataFiles,
    reading: Reading,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    level: Level = None,
) -> None:
    """Score a saved model on rows that it has not seen."""
    from rich.console import Console

    from gatework.cli.forecast_results import show_backtest
    from gatework.cli.terminal import TerminalProgress
    from gatework.tasks import load

    forecaster = load(model)
    forecaster.progress = TerminalProgress()
    backtest = forecaster.evaluate(forecaster.read(data, **given(reading)), level=level)
    if as_json:
        print(json.dumps(backtest.to_dict(), indent=2))
    else:
        show_backtest(backtest, Console())
