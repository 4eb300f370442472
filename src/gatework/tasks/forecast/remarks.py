"""What the user of a forecast should know about the rows that it starts from, and those that it covers."""

import numpy as np
import torch
from scipy.ndimage import binary_opening, binary_propagation

from gatework.base.progress import Progress
from gatework.base.wording import count, moment, option, quote
from gatework.data.schema import Schema
from gatework.data.time.frequency import DAY, YEAR
from gatework.data.time.holidays import is_holiday
from gatework.tasks.forecast.adjustments.adjuster import Adjusted
from gatework.tasks.forecast.adjustments.outliers import LONGEST_RUN
from gatework.tasks.forecast.data.level_shifts import find_jumps, jump_window
from gatework.tasks.forecast.data.panel import Origins, Panel
from gatework.tasks.forecast.data.shocks import Shocks
from gatework.tasks.forecast.model.ensemble import Ensemble

MOST_NAMED = 3
RECENT_ROWS = 60  # an outlier within so many last rows, or two seasons, gets a warning
TREND_ROWS = 8  # from which the pretrained network takes a steady move for a trend


def remark(
    model: Ensemble,
    adjusted: Adjusted,
    origins: Origins,
    steps: np.ndarray,
    schema: Schema,
    progress: Progress,
) -> None:
    """On forecasts from the ends of the series, for `steps` (origins, horizon) after them."""
    base = adjusted.base
    if adjusted.outliers is not None:
        closed = _closures(adjusted.original, adjusted.outliers)
        _name_closures(adjusted.original, closed, schema, progress)
        _name_outliers(adjusted, adjusted.outliers & ~closed, schema, progress)
    _name_jumps(model, base, origins, schema, progress)
    _warn_of_shocks(model, base, origins, schema, progress)
    _warn_of_ambiguous_trends(model, base, origins, schema, progress)
    if model.adjuster:
        _name_strange_covariates(adjusted.original, schema, model.adjuster.settings.limits, progress)
    _warn_of_holidays(model, base, np.take_along_axis(base.rows_ahead(origins), steps, 1), schema, progress)


def _where(panel: Panel, schema: Schema, series: int, target: int) -> str:
    return " of ".join(map(quote, filter(None, [schema.targets[target], panel.names[series]])))


def _some(named: list[str], total: int, more: str = "and") -> str:
    return "; ".join(named) + (f"; {more} {total - len(named):,} more" if total > len(named) else "")


def _rounded(value: float) -> str:
    return f"{float(f'{value:.4g}'):,.12g}"


def _closures(panel: Panel, set_aside: np.ndarray) -> np.ndarray:
    """(targets, rows) bool: runs of zeros, set aside at least in part, that are too long for outliers."""
    is_zero = panel.actual == 0
    zeros = binary_propagation(set_aside & is_zero, np.ones((1, 3), bool), is_zero)
    return binary_opening(zeros, np.ones((1, LONGEST_RUN + 1), bool))


def _name_closures(panel: Panel, closed: np.ndarray, schema: Schema, progress: Progress) -> None:
    edges = np.diff(closed.astype(int), prepend=0, append=0)
    (targets, starts), (_, stops) = np.nonzero(edges > 0), np.nonzero(edges < 0)
    named = [
        f"{_where(panel, schema, panel.owner[starts[n]], targets[n])} "
        f"from {moment(panel.times[starts[n]])} to {moment(panel.times[stops[n] - 1])}"
        for n in np.argsort(-panel.ticks[stops - 1], kind="stable")[:MOST_NAMED]
    ]
    if named:
        progress.note(
            f"Took a stretch of zeros for a closure, and set it aside: {_some(named, len(starts))}."
        )


def _name_outliers(adjusted: Adjusted, outliers: np.ndarray, schema: Schema, progress: Progress) -> None:
    if not outliers.any():
        return
    panel = adjusted.original
    targets, rows = np.nonzero(outliers)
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
            f"{value} in {where} at {moment(panel.times[row])}, where about {_rounded(expected)} was expected"
        )
    text = f"Set aside {count(len(rows), 'outlier')}: {_some(named, len(rows))}."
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
        progress.note(
            f"The level jumped in {_some(named, len(jumped), 'and in')}. The forecast takes that to last."
        )


def _warn_of_shocks(
    model: Ensemble, base: Panel, origins: Origins, schema: Schema, progress: Progress
) -> None:
    if not model.design.shock_limits:
        return
    parts = [shocks for _, shocks in model.shocks_at(base, origins)]
    shocks = Shocks._make(map(torch.cat, zip(*parts, strict=True)))
    moved, closed = (np.flatnonzero(each.numpy()) for each in (shocks.lasts, shocks.closed))

    def where(number: int) -> str:
        return _where(base, schema, origins.series[number], origins.target[number])

    if len(moved):
        named = [
            f"{where(n)} has lately {'risen' if shocks.level[n] > shocks.before[n] else 'fallen'}"
            for n in moved[:MOST_NAMED]
        ]
        progress.warn(
            f"{_some(named, len(moved))}, far more than is usual. The rows cannot tell whether that will "
            "last, so the interval is wider, and reaches from the new level towards the old."
        )
    if len(closed):
        named = [f"{where(n)} ends in a run of zeros" for n in closed[:MOST_NAMED]]
        progress.warn(
            f"{_some(named, len(closed))}. That is unusual, and is taken for a closure: the forecast stays "
            "at 0 for as long again, or throughout if the run is long. "
            "If those rows are only unfilled, remove them."
        )


def _warn_of_holidays(
    model: Ensemble, panel: Panel, rows: np.ndarray, schema: Schema, progress: Progress
) -> None:
    """Those among the forecast's `rows` on which none of the model's events falls."""
    if schema.holidays and not schema.closed_on_holidays and schema.frequency.length <= DAY:
        days = np.unique(panel.ticks[rows] // DAY).astype(np.int64)
        days = days[is_holiday(schema.holidays, days)]
        for event in model.events:
            days = days if event.rule == "dates" else days[~event.falls_on(days)]
        if len(found := days.astype("datetime64[D]")):
            progress.warn(
                "The model has learned no effect for these holidays, and forecasts them as ordinary days: "
                f"{_some([*map(str, found[:MOST_NAMED])], len(found))}."
            )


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
