"""The commands `forecast` and `train forecast`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gatework.cli.options import DataFiles, Forecasting, Out, Reading, Training, given

if TYPE_CHECKING:
    from gatework.data.series.reading import Dataset
    from gatework.tasks import Forecaster

_MODEL = Option(metavar="FILE", help="Save the model here.")


def forecast(
    data: DataFiles,
    what: Forecasting,
    reading: Reading,
    training: Training,
    out: Out = None,
    report: Annotated[Path | None, Option(metavar="HTML", help="Write a page with charts here.")] = None,
    model: Annotated[Path | None, _MODEL] = None,
) -> None:
    """Forecast from a file: train, backtest and predict in one go."""
    from gatework.cli.forecast_results import write_forecast
    from gatework.cli.terminal import say

    forecaster, dataset = _train(data, what, reading, training, model, [out, report], predicting=True)
    table = forecaster.predict(dataset)
    write_forecast(table, out)
    if report is not None:
        from gatework.reports import write_forecast_report

        write_forecast_report(forecaster, dataset, report, title=", ".join(path.name for path in data))
        say(f"Wrote the report to {report}.")


def train(
    data: DataFiles, what: Forecasting, model: Annotated[Path, _MODEL], reading: Reading, training: Training
) -> None:
    """Train a forecaster on time series, and backtest it."""
    _train(data, what, reading, training, model, [], predicting=False)


def _train(
    data: list[Path],
    what: Forecasting,
    reading: Reading,
    training: Training,
    model: Path | None,
    results: list[Path | None],
    predicting: bool,
) -> tuple["Forecaster", "Dataset"]:
    from gatework.cli.files import training_into
    from gatework.cli.forecast_results import show_backtest
    from gatework.tasks import Forecaster
    from gatework.tasks.forecast import sources

    forecaster = Forecaster(**given(what), **given(reading), **training.for_task())
    with training_into(model, forecaster, data, results) as checkpoint:
        dataset = sources.read(data, forecaster.reading, None, forecaster.progress)
        if predicting:
            sources.check_future(dataset, what.horizon)
        forecaster.fit(dataset, checkpoint=checkpoint, resume=training.resume)
    show_backtest(forecaster.backtest_)
    return forecaster, dataset
