"""The forecast after the end of each series."""

import numpy as np
import pandas as pd

from gatework.base.progress import Progress
from gatework.data.series.clock import upcoming
from gatework.data.series.reading import Dataset
from gatework.tasks.forecast.data import sources, tables
from gatework.tasks.forecast.data.panel import Panel
from gatework.tasks.forecast.model.ensemble import Ensemble, Point
from gatework.tasks.forecast.remarks import remark


def predict(
    model: Ensemble, data: Dataset, horizon: int, share: float, point: Point, progress: Progress
) -> pd.DataFrame:
    """One row for each of `horizon` steps of each series and target."""
    schema, framing = data.schema, model.design.framing
    closed = schema.holidays if schema.closed_on_holidays else None
    numbers: dict[object, int] = {}  # by last time, which most series share
    schedules: list[tuple[pd.Index, np.ndarray]] = []
    for series in data.series:
        if numbers.setdefault(series.times[-1], len(numbers)) == len(schedules):
            schedules.append(upcoming(series, horizon, closed, framing.local_time))
    schedule_of = np.array([numbers[series.times[-1]] for series in data.series])
    steps = np.array([each[1] for each in schedules])[schedule_of]  # (series, horizon), on the model's grid
    sources.check_future(data, steps[:, -1] + 1 if closed else horizon)

    block = framing.horizon if model.fitted else 1
    panel = Panel.of(
        sources.on_clock(data, framing.local_time), framing, (int(steps.max()) // block + 1) * block
    )
    origins = sources.final_origins(data, panel, model.fitted_lookback, progress)
    adjusted = model.adjust(panel, hindsight=True)
    remark(model, adjusted, origins, steps[origins.series], schema, progress)
    made = model(adjusted, origins, share, point)
    made = made._make(np.take_along_axis(path, steps[origins.series], 1) for path in made)
    times = schedules[0][0].append([each[0] for each in schedules[1:]])
    rows = schedule_of[origins.series, None] * horizon + np.arange(horizon)
    return tables.forecast_table(panel, schema, origins, times[rows.ravel()], made)
