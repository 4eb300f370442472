"""The forecast after the end of each series, and what its user should know about it."""

import numpy as np
import pandas as pd

from gatework.base.progress import Progress
from gatework.base.wording import count, moment, option, quote
from gatework.data.schema import Schema
from gatework.data.series.clock import upcoming
from gatework.data.series.reading import Dataset
from gatework.data.time.frequency import DAY, YEAR
from gatework.tasks.forecast.adjustments.adjuster import Adjusted
from gatework.tasks.forecast.data import sources, tables
from gatework.tasks.forecast.data.panel import Panel
from gatework.tasks.forecast.model.ensemble import Ensemble, Point

MOST_NAMED = 3
RECENT_ROWS = 60  # an outlier within so many last rows, or two seasons, gets a warning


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
    _name_outliers(adjusted, schema, progress)
    if model.adjuster:
        _name_strange_covariates(panel, schema, model.adjuster.settings.limits, progress)
    made = model(adjusted, origins, share, point)
    made = made._make(np.take_along_axis(path, steps[origins.series], 1) for path in made)
    times = schedules[0][0].append([each[0] for each in schedules[1:]])
    rows = schedule_of[origins.series, None] * horizon + np.arange(horizon)
    return tables.forecast_table(panel, schema, origins, times[rows.ravel()], made)


def _name_outliers(adjusted: Adjusted, schema: Schema, progress: Progress) -> None:
    if adjusted.outliers is None:
        return
    panel = adjusted.original
    targets, rows = np.nonzero(adjusted.outliers)
    age = (panel.starts + panel.lengths - 1)[panel.owner[rows]] - rows
    newest, named = np.argsort(age, kind="stable")[:MOST_NAMED], []
    for target, row in zip(targets[newest], rows[newest], strict=True):
        expected = adjusted.base.filled[target, row]
        if adjusted.effects:
            expected = expected * adjusted.effects[0][target, row] + adjusted.effects[1][target, row]
        where = quote(" ".join(filter(None, [panel.names[panel.owner[row]], schema.targets[target]])))
        value = f"{panel.actual[target, row]:.12g}"
        named.append(
            f"{value} in {where} at {moment(panel.times[row])}, where about {expected:,.4g} was expected"
        )
    more = f"; and {len(rows) - MOST_NAMED:,} more" if len(rows) > MOST_NAMED else ""
    text = f"Set aside {count(len(rows), 'outlier')}: {'; '.join(named)}{more}."
    if age.min() == 0:
        target, row = targets[newest[0]], rows[newest[0]]
        if panel.actual[target, row] < adjusted.base.actual[target, row]:
            text += f" The last step, {moment(panel.times[row])}, may be unfinished."
        text += " If the level has really changed, the forecast will follow once later rows show it."
    year = YEAR / schema.frequency.length
    unrefuted = (panel.lengths[panel.owner[rows]] - age <= year) & (age > 0) & (age < year)  # by another year
    if schema.frequency.length >= DAY and schema.frequency.unit != "step" and unrefuted.any():
        text += " A peak that returns each year is forecast only once it has been seen twice."
    recent = age.min() < max(RECENT_ROWS, 2 * min(panel.framing.periods, default=0))
    (progress.warn if recent else progress.note)(text)


def _name_strange_covariates(panel: Panel, schema: Schema, limits: np.ndarray, progress: Progress) -> None:
    rows = np.flatnonzero(~panel.before(panel.lengths))
    outside = (panel.future[rows] < limits[0]) | (panel.future[rows] > limits[1])
    for column in np.flatnonzero(outside.any(0)):
        row, (low, high) = rows[outside[:, column].argmax()], limits[:, column]
        value = panel.future[row, column]
        progress.warn(
            f"{quote(schema.future[column])} is {value:.12g} at {moment(panel.times[row])}, far outside its "
            f"values in training, so its effect is taken as that of {np.clip(value, low, high):.4g}. "
            f"Check the value, or take the column out of {option('future')}."
        )
