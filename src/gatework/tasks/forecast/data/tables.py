"""Forecasts as DataFrames."""

import numpy as np
import pandas as pd

from gatework.data.series.reading import Dataset
from gatework.tasks.forecast.data.panel import Origins, Panel
from gatework.tasks.forecast.model.combined import Forecasts


def forecast_table(data: Dataset, panel: Panel, origins: Origins, made: Forecasts) -> pd.DataFrame:
    """One row for each step: [series,] time, target, forecast, lower, upper."""
    names = np.array([series.name for series in data.series], object)
    table = {
        "series": names[origins.series].repeat(panel.horizon),
        "time": panel.times[panel.rows_ahead(origins).ravel()],
        "target": np.array(data.schema.targets, object)[origins.target].repeat(panel.horizon),
        "forecast": made.forecast.ravel(),
        "lower": made.lower.ravel(),
        "upper": made.upper.ravel(),
    }
    return pd.DataFrame(table).drop(columns=[] if names.any() else ["series"])


def backtest_table(data: Dataset, panel: Panel, origins: Origins, made: Forecasts) -> pd.DataFrame:
    """The same with `step` (1 is the first ahead), `linear` and `actual`, up to the end of each series."""
    table = forecast_table(data, panel, origins, made).assign(
        step=np.tile(np.arange(1, panel.horizon + 1), len(origins)),
        linear=made.linear.ravel(),
        actual=panel.outcomes(origins, panel.lengths).ravel(),
    )
    within = panel.before(panel.lengths)[panel.rows_ahead(origins).ravel()]
    return table[within].reset_index(drop=True)
