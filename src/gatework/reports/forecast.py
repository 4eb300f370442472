"""The forecast's page: history and forecast, the backtest, and the learning curve."""

import itertools
import os

import numpy as np
import pandas as pd

from gatework.base.overwriting import refuse_overwriting
from gatework.data.series.reading import Series
from gatework.data.sources import input_files
from gatework.reports.charts import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    Figure,
    figure,
    interval,
    line,
    whole_numbers,
)
from gatework.reports.page import write_page
from gatework.tasks.estimator import paths_among
from gatework.tasks.forecast.data.sources import Data
from gatework.tasks.forecast.forecaster import Forecaster
from gatework.tasks.forecast.model.intervals import as_share
from gatework.tasks.forecast.scoring.scores import Backtest
from gatework.tasks.training.loop import History

MOST_VIEWS, MOST_POINTS, MOST_ROWS = 40, 2_000, 1_000  # bound the page's size
COLOURS = {"model": BLUE, "linear": GREEN, "last_value": GREY, "seasonal_naive": PURPLE}
ENDINGS = {
    "steps": "ran its full schedule",
    "time": "was fitted to the time limit",
    "patience": "stopped early",
}


def write_forecast_report(
    model: Forecaster, data: Data, path: str | os.PathLike[str], title: str = ""
) -> None:
    """Write one page with the forecast after the end of the data, its values and its backtest.

    Args:
        model: A trained forecaster. One that was loaded has its backtest's scores, but not its forecasts.
        data: The history, as for `Forecaster.predict`.
        path: The HTML file.
        title: Names the data in the page's heading.
    """
    refuse_overwriting([path], input_files(paths_among(data)))
    dataset = model.read(data)
    forecast, backtest, targets = model.predict(dataset), model.backtest_, dataset.schema.targets
    level, all_views = f"{as_share(model.level):.0%}", len(forecast) // model.horizon
    several = [("series", len(dataset.series)), ("targets", len(targets))]
    everything = f"All {' and '.join(noun for noun, number in several if number > 1) or 'series'} together"
    label = f"{level} prediction interval"
    views: list[dict[str, object]] = []
    for series, (column, target) in itertools.product(dataset.series[:MOST_VIEWS], enumerate(targets)):
        if len(views) == MOST_VIEWS or (ahead := _rows(forecast, series, target)).empty:
            continue
        name = " · ".join(filter(None, [series.name, target]))
        tested = None if model.backtest_table_ is None else _rows(model.backtest_table_, series, target)
        # The narrowest scores that the model has, and what they cover.
        scores, scope, scaled = backtest, everything if all_views > 1 else "", all_views > 1
        if all_views > 1 and series.name and (own := model.backtest_of(target, series.name)):
            scores, scope, scaled = own, name, False
        elif all_views > 1 and (own := model.backtest_of(target)):
            scaled = bool(series.name)
            scores, scope = own, f"{target}, in all series together" if scaled else target
        views.append(
            {
                "name": name,
                "scores": scores,
                "scope": scope,
                "scaled": scaled,
                "forecast": _forecast_chart(series, column, ahead, label),
                "rows": _value_rows(ahead.head(MOST_ROWS)),
                "backtest": None
                if tested is None or tested.empty
                else _backtest_chart(tested, label, model.horizon),
                "errors": _error_chart(scores) if scores.forecasts else None,
            }
        )
    write_page(
        "forecast.html",
        path,
        title=title,
        horizon=model.horizon,
        frequency=str(dataset.schema.frequency),
        views=views,
        all_views=all_views,
        everything=everything,
        level=level,
        backtest=backtest,
        history=model.history_,
        ending=ENDINGS.get(model.history_.ended_by, "ended"),
        shrinkage=float(model.model_.fitted.shrinkage) if model.model_.fitted else 0.0,
        learning_chart=_learning_chart(model.history_) if model.history_.steps else None,
        notes=model.notes_,
    )


def _rows(table: pd.DataFrame, series: Series, target: str) -> pd.DataFrame:
    return table[(table["target"] == target) & (table.get("series", series.name) == series.name)]


def _value_rows(ahead: pd.DataFrame) -> list[list[str]]:
    """Each value has the decimals that give the largest four digits, and the interval's width two."""
    values = ahead[["forecast", "lower", "upper"]].to_numpy(float)
    largest, width = np.abs(values).max() or 1.0, np.median(values[:, 2] - values[:, 1])
    decimals = 3 - np.floor(np.log10(largest))
    if width > 1e-6 * largest:
        decimals = max(decimals, 1 - np.floor(np.log10(width)))
    style = f"z,.{max(int(decimals), 0)}f" if 1e-6 < largest < 1e12 else ".4g"
    times = pd.Index(ahead["time"])
    if isinstance(times, pd.DatetimeIndex):
        times = times.tz_localize(None)
        if (times != times.normalize()).any() and (times == times.floor("min")).all():
            times = times.strftime("%Y-%m-%d %H:%M")
    return [
        [time, *(format(value, style) for value in row)]
        for time, row in zip(times.astype(str), values, strict=True)
    ]


def _forecast_chart(series: Series, column: int, ahead: pd.DataFrame, label: str) -> Figure:
    """It opens on the last few horizons. A double click shows more of the history."""
    kept = max(MOST_POINTS, 2 * len(ahead))
    history = line("History", series.times[-kept:], series.values[-kept:, column], INK, 1.3)
    forecast = line("Forecast", ahead["time"], ahead["forecast"], BLUE, 2.4)
    shown = min(max(6 * len(ahead), 90), len(history["x"]))
    values = np.concatenate([series.values[-shown:, column], ahead["lower"], ahead["upper"]])
    low, high = np.nanmin(values), np.nanmax(values)
    room = 0.06 * (high - low) or 1.0
    traces = [history, *interval(label, ahead["time"], ahead["lower"], ahead["upper"], BLUE), forecast]
    x = {"range": [history["x"][-shown], forecast["x"][-1]]} if len(ahead) > 1 else {}
    return figure(traces, x, {"range": [float(low - room), float(high + room)]})


def _backtest_chart(rows: pd.DataFrame, label: str, horizon: int) -> Figure:
    rows = rows.tail(min(max(12 * horizon, 300), max(MOST_POINTS, horizon)))
    actual = line("Actual", rows["time"], rows["actual"], INK, 1.2)
    forecast = line("Forecast", rows["time"], rows["forecast"], ORANGE)
    return figure([actual, *interval(label, rows["time"], rows["lower"], rows["upper"], ORANGE), forecast])


def _error_chart(backtest: Backtest) -> Figure:
    traces = [
        line(backtest.label(method), np.arange(1, len(errors) + 1), errors, COLOURS[method], *style)
        for method, errors in backtest.error_by_step.items()
        for style in [(2.6, "solid") if method == "model" else (1.6, "dot")]
    ]
    x = {"title": {"text": "Steps ahead"}} | whole_numbers(len(backtest.error_by_step["model"]))
    return figure(traces, x, {"rangemode": "tozero"})


def _learning_chart(history: History) -> Figure:
    curves = [("Training", history.training, GREY), ("Validation", history.validation, BLUE)]
    traces = [line(name, history.steps, np.array(losses, float), colour) for name, losses, colour in curves]
    best = {
        "type": "line",
        "x0": history.best_step,
        "x1": history.best_step,
        "y0": 0,
        "y1": 1,
        "yref": "paper",
    }
    marker = best | {"line": {"color": ORANGE, "width": 1.5, "dash": "dot"}}
    return figure(traces, {"title": {"text": "Training steps"}}, shapes=[marker])
