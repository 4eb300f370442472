"""Series from bare arrays, in which row order is time."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.wording import count, option, quote
from gatework.data.schema import Column, Schema
from gatework.data.series.grid import Series
from gatework.data.series.options import SeriesOptions
from gatework.data.series.wide import MOST_TARGETS, SERIES, VALUE
from gatework.data.time.frequency import Frequency
from gatework.data.values.missing import blank_codes, codes_by_column

_NEED_A_TABLE = ("target", "time", "series", "future", "past", "frequency", "aggregate", "holidays", "layout")


def is_array(data: object) -> bool:
    """Whether this is an array, a tensor or a list of numbers; or a list or dict of those."""
    if isinstance(data, Mapping):
        return bool(data) and all(map(is_array, data.values()))
    if isinstance(data, list | tuple | range):
        return bool(data) and (data[0] is None or isinstance(data[0], Real) or is_array(data[0]))
    return hasattr(data, "__array__") and not isinstance(data, pd.DataFrame | pd.Series)


def from_arrays(data: Any, options: SeriesOptions, like: Schema | None) -> tuple[list[Series], Schema]:
    """One series from (steps,) or (steps, targets), or several from a list or a dict of those."""
    if given := next((name for name in _NEED_A_TABLE if getattr(options, name) is not None), None):
        raise InputError(
            f"An array has no dates or column names, so {option(given)} does not apply. Give a DataFrame, "
            f"or name the length of the season with {option('period')}."
        )
    if isinstance(data, list | tuple) and is_array(data[0]):
        data = dict(enumerate(data))
    named = data if isinstance(data, Mapping) else {"": data}
    arrays = {str(name): _as_columns(each) for name, each in named.items()}
    width = next(iter(arrays.values())).shape[1]
    names = [VALUE] if width == 1 else [f"column {number}" for number in range(1, width + 1)]
    schema = like or Schema(
        tuple(Column(name, "target") for name in names),
        Frequency(),
        series=(SERIES,) if isinstance(data, Mapping) else (),
        missing=options.missing_codes,
    )
    if schema.frequency.unit != "step" or schema.past or schema.future:
        raise InputError("The model was trained with dates or covariates. Give a DataFrame with its columns.")
    codes = codes_by_column((*schema.missing, *options.missing_codes), schema.targets)
    found = []
    for name, values in arrays.items():
        where = f"The array {quote(name)}" if name else "The array"
        if values.shape[1] != len(schema.targets):
            raise InputError(
                f"{where} has {count(values.shape[1], 'column')}, and needs {len(schema.targets)}. "
                "Give arrays of (steps,) or (steps, targets), all with the same targets."
            )
        columns = blank_codes(dict(zip(schema.targets, values.T, strict=True)), codes)
        values = np.column_stack(list(columns.values()))
        rows = np.flatnonzero(~np.isnan(values).all(1))
        if not len(rows):
            raise InputError(f"{where} has no values.")
        times = pd.RangeIndex(rows[0] + 1, rows[-1] + 2)
        found.append(Series(name, times, values[rows[0] : rows[-1] + 1], np.empty((0, 0)), Frequency()))
    return found, schema


def _as_columns(array: Any) -> np.ndarray:
    """(steps, targets) float64, with NaN for infinities and masked entries."""
    try:
        plain = array.detach().cpu().double().numpy() if hasattr(array, "detach") else array
        values = np.ma.filled(np.ma.asarray(plain, np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"An array must hold only numbers ({error}). Give a DataFrame instead.") from error
    check_size("The array", values.size, "cells")
    if values.ndim not in (1, 2) or (values.ndim == 2 and values.shape[1] > min(len(values), MOST_TARGETS)):
        raise InputError(
            f"The array has the shape {values.shape}, and needs (steps,) or (steps, targets). "
            "For one series in each row, give list(array)."
        )
    return np.where(np.isinf(values), np.nan, values).reshape(len(values), *values.shape[1:] or (1,))
