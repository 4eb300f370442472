"""The forecast after the end of each series, and what its user should know about it."""

import numpy as np
import pandas as pd
import torch

from gatework.base.progress import Progress
from gatework.base.wording import count, moment, option, quote
from gatework.data.schema import Schema
from gatework.data.series.clock import upcoming
from gatework.data.series.reading import Dataset
from gatework.data.time.frequency import DAY, YEAR
from gatework.tasks.forecast.adjustments.adjuster import Adjusted
from gatework.tasks.forecast.data import sources, tables
from gatework.tasks.forecast.data.level_shifts import find_jumps, jump_window
from gatework.tasks.forecast.data.panel import Origins, Panel
from gatework.tasks.forecast.model.ensemble import Ensemble, Point

MOST_NAMED = 3
RECENT_ROWS = 60  # an outlier within so many last rows, or two seasons, gets a warning
TREND_ROWS = 8  # from which the pretrained network takes a steady move for a trend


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
    _name_jumps(model, adjusted.base, origins, schema, progress)
    _warn_of_ambiguous_trends(model, adjusted.base, origins, schema, progress)
    if model.adjuster:
        _name_strange_covariates(panel, schema, model.adjuster.settings.limits, progress)
    made = model(adjusted, origins, share, point)
    made = made._make(np.take_along_axis(path, steps[origins.series], 1) for path in made)
    times = schedules[0][0].append([each[0] for each in schedules[1:]])
    rows = schedule_of[origins.series, None] * horizon + np.arange(horizon)
    return tables.forecast_table(panel, schema, origins, times[rows.ravel()], made)


def _where(panel: Panel, schema: Schema, series: int, target: int) -> str:
    return quote(" ".join(filter(None, [panel.names[series], schema.targets[target]])))


def _name_outliers(adjusted: Adjusted, schema: Schema, progress: Progress) -> None:
    if adjusted.outliers is None:
        return
    panel = adjusted.original
    targets, rows = np.nonzero(adjusted.outliers)
    age = (panel.starts + panel.lengths - 1)[panel.owner[rows]] - rows
    newest, named = np.argsort(age, kind="stable")[:MOST_NAMED], []
    at = targets[newest], rows[newest]
    usual = adjusted.base.filled[at]
    if adjusted.effects:
        usual = usual * adjusted.effects[0][at] + adjusted.effects[1][at]
    for target, row, expected in zip(*at, usual, strict=True):
        where = _where(panel, schema, panel.owner[row], target)
        value = f"{panel.actual[target, row]:.12g}"
        named.append(
            f"{value} in {where} at {moment(panel.times[row])}, where about {expected:,.4g} was expected"
        )
    more = f"; and {len(rows) - MOST_NAMED:,} more" if len(rows) > MOST_NAMED else ""
    text = f"Set aside {count(len(rows), 'outlier')}: {'; '.join(named)}{more}."
    if age.min() == 0:
        target, row = targets[newest[0]], rows[newest[0]]
        if panel.actual[target, row] < usual[0]:
            text += f" The last step, {moment(panel.times[row])}, may be unfinished."
        text += " If the level has really changed, the forecast will follow once later rows show it."
    year = YEAR / schema.frequency.length
    unrefuted = (panel.lengths[panel.owner[rows]] - age <= year) & (age > 0) & (age < year)  # by another year
    if schema.frequency.length >= DAY and schema.frequency.unit != "step" and unrefuted.any():
        text += " A peak that returns each year is forecast only once it has been seen twice."
    recent = age.min() < max(RECENT_ROWS, 2 * min(panel.framing.periods, default=0))
    (progress.warn if recent else progress.note)(text)


def _name_jumps(model: Ensemble, base: Panel, origins: Origins, schema: Schema, progress: Progress) -> None:
    if not (limits := model.design.jump_limits):
        return
    season = model.design.season
    shifts, _ = find_jumps(torch.from_numpy(base.windows(base.actual, origins, jump_window(season))), season)
    counts = shifts.jumps.numpy() > np.array(limits)[origins.target, None]
    runs = np.where(counts, shifts.runs.numpy(), np.iinfo(int).max).min(1)
    jumped, rows = np.flatnonzero(counts.any(1)), base.starts[origins.series] + origins.row - runs
    named = [
        f"{_where(base, schema, origins.series[n], origins.target[n])} at {moment(base.times[rows[n]])}"
        for n in jumped[:MOST_NAMED]
    ]
    if named:
        more = f"; and in {len(jumped) - MOST_NAMED:,} more" if len(jumped) > MOST_NAMED else ""
        progress.note(f"The level jumped in {'; '.join(named)}{more}. The forecast takes that to last.")


def _warn_of_ambiguous_trends(
    model: Ensemble, base: Panel, origins: Origins, schema: Schema, progress: Progress
) -> None:
    """On real series, a steady move over part of a season is more often that season than a trend."""
    season = model.design.season
    short = origins[(origins.row > 3) & (origins.row < min(season, TREND_ROWS))]
    changes = np.diff(base.windows(base.filled, short, TREND_ROWS))
    steady = short[np.flatnonzero(~(changes <= 0).any(1) | ~(changes >= 0).any(1))]
    if len(steady):
        progress.warn(
            f"{_where(base, schema, steady.series[0], steady.target[0])} moves one way in all its "
            f"{steady.row[0]} rows, which are too few to tell a trend from a season of {season} steps. "
            f"The forecast allows for a season. If it is a trend, give {option('period', 1)}."
        )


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
