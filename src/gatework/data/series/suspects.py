"""Warnings on targets' values that may not mean what they say."""

import numpy as np

from gatework.base.wording import option, quote
from gatework.data.schema import Column, Schema
from gatework.data.series.closures import closed_by_calendar, find_closures
from gatework.data.series.grid import Rows
from gatework.data.values.missing import NINES, suspect_codes

MOST_FLAG_VALUES = 10
LEAST_TURNS, REGULAR = 5, 0.8  # of a rota; and the share of them that keep to its spacing


def suspect_values(rows: Rows, columns: tuple[Column, ...], schema: Schema) -> list[str]:
    """Warnings on values that may be codes for missing. Zeros on days that are closed are true ones."""
    if schema.adds_up:
        return []
    targets, advice = {}, []
    for name, values in zip(schema.targets, rows.values.T, strict=False):
        closures = find_closures(values, rows.values[:, len(schema.targets) :])
        for number in (len(schema.targets) + each for each in closures):
            # A measurement that falls to 0 with the target, like a share's daily high, is not known ahead.
            column, is_flag = columns[number], len(np.unique(rows.values[:, number])) <= MOST_FLAG_VALUES
            if column.role == "past" and is_flag and np.mean(values == 0) < 0.3:  # dry days are no closures
                advice.append(
                    f"{quote(name)} is 0 on the steps that {quote(column.name)} marks. If that is known "
                    f"ahead, give {option('future', column.name)} to have 0 forecast for such steps."
                )
        explained = closures or (
            rows.stamps.dated and closed_by_calendar(values, rows.stamps.wall, schema.holidays)
        )
        targets[name] = _without_rota(np.where(values == 0, np.nan, values) if explained else values, rows)
    return advice[:1] + suspect_codes(targets)


def _without_rota(values: np.ndarray, rows: Rows) -> np.ndarray:
    """NaN for a zero or a peak that comes at a fixed spacing, which a missing value does not."""
    for extreme in {0.0, np.nanmax(values, initial=0)} - set(NINES):
        turns = np.flatnonzero(values == extreme)
        turns = turns[rows.series[turns].argsort(kind="stable")]
        times = rows.stamps.wall[turns] if rows.stamps.dated else turns
        if len(turns) >= LEAST_TURNS and np.mean(np.diff(turns) == 1) < 0.5:  # a stretch of them is an outage
            spacings = np.abs(np.diff(times))
            usual = np.isclose(spacings, np.median(spacings), rtol=0.04)  # months differ so much
            if usual.mean() >= REGULAR:
                values = np.where(values == extreme, np.nan, values)
    return values
