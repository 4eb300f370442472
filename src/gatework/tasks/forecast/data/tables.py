"""Forecasts as DataFrames."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gatework.data.schema import Schema
from gatework.tasks.forecast.data.panel import Origins, Panel


def forecast_table(
    panel: Panel, schema: Schema, origins: Origins, times: pd.Index, made: Sequence[np.ndarray]
) -> pd.DataFrame:
    """One row for each of `times`: [series,] time, target, and from `made`, forecast, lower and upper."""
    steps = made[0].shape[1]
    table = {
        "series": np.array(panel.names, object)[origins.series].repeat(steps),
        "time": times,
        "target": np.array(schema.targets, object)[origins.target].repeat(steps),
        **{name: path.ravel() for name, path in zip(("forecast", "lower", "upper"), made, strict=True)},
    }
    if not any(panel.names):
        del table["series"]
    return pd.DataFrame(table)


def backtest_table(
    panel: Panel, schema: Schema, origins: Origins, made: Sequence[np.ndarray], **further: np.ndarray
) -> pd.DataFrame:
    """The same with `step` (1 is the first ahead), `further` columns and `actual`, up to each series' end."""
    rows = panel.rows_ahead(origins).ravel()
    table = forecast_table(panel, schema, origins, panel.times[rows], made).assign(
        step=np.tile(np.arange(1, panel.horizon + 1), len(origins)),
        **{name: path.ravel() for name, path in further.items()},
        actual=panel.outcomes(origins, panel.lengths).ravel(),
    )
    return table[panel.before(panel.lengths)[rows]].reset_index(drop=True)
