"""A DataFrame as a table, with the same types whichever back end of pandas holds it."""

from collections import Counter

import numpy as np
import pandas as pd

from gatework.base.limits import check_size
from gatework.data.formats.footer import find_footer
from gatework.data.formats.header import column_names
from gatework.data.table_types import Dialect, Table


def from_frame(frame: pd.DataFrame, format: str = "DataFrame") -> Table:
    """An index that says more than the row number becomes the first columns. `frame` is left as it is."""
    check_size("The table", frame.shape[1], "columns")
    labels = [" ".join(map(str, label)) if isinstance(label, tuple) else label for label in frame.columns]
    index = frame.index
    frame = frame.set_axis(range(len(labels)), axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))
    if any(index.names) or index.dtype.kind not in "iu":
        unnamed = "time" if index.dtype.kind == "M" or isinstance(index, pd.PeriodIndex) else "index"
        # With `drop=False`, an index repeats one of the columns.
        levels = {level: name for level, name in enumerate(index.names) if name is None or name not in labels}
        for level, name in reversed(levels.items()):
            frame.insert(0, -1 - level, index.get_level_values(level))
            labels.insert(0, str(name or unnamed))
    frame = with_plain_types(frame).set_axis(column_names(labels, len(labels)), axis=1)
    footer = find_footer(_texts(frame.iloc[-20:]), _texts(frame.iloc[:20])) if frame.shape[1] > 1 else []
    if {*footer} <= {"empty row"}:  # in memory, an empty row is a row, and gets its prediction
        footer = []
    return Table(frame.iloc[: len(frame) - len(footer)], Dialect(format), skipped=Counter(footer))


def with_plain_types(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with NumPy's types, NaN for a missing value, and text for what cannot be hashed."""
    unusual = [
        i for i, dtype in enumerate(frame.dtypes) if not isinstance(dtype, np.dtype) or dtype.kind == "O"
    ]
    if not unusual:
        return frame
    columns = {i: column for i, (_, column) in enumerate(frame.items())}
    columns |= {i: plain_column(columns[i]) for i in unusual}
    return pd.DataFrame(columns, copy=False).set_axis(frame.columns, axis=1)


def plain_column(column: pd.Series) -> pd.Series:
    """One column of `with_plain_types`. Whole numbers that floats would merge become text."""
    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind not in "iu":
        array = column.array.__arrow_array__()
        column = array.to_pandas(date_as_object=False).set_axis(column.index).rename(column.name)
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.cat.categories
        levels = levels.astype(object) if levels.dtype.kind in "iub" and column.hasnans else levels
        taken = pd.api.extensions.take(levels.array, column.cat.codes.to_numpy(np.intp), allow_fill=True)
        return plain_column(pd.Series(taken, column.index, name=column.name))
    dtype = column.dtype
    if dtype == np.dtype(object):
        held = pd.api.types.infer_dtype(column, skipna=True)
        if held == "integer" and column.hasnans:
            return _whole_with_gaps(column)
        nested = held.startswith("mixed") and not all(map(pd.api.types.is_hashable, column))
        return column.map(str, na_action="ignore") if nested else column
    if isinstance(dtype, pd.StringDtype) and dtype.na_value is pd.NA:
        return pd.Series(column.to_numpy(object, na_value=np.nan), column.index, object, column.name)
    if isinstance(dtype, np.dtype) or dtype.kind not in "biuf":
        return column
    if dtype.kind in "iu" and column.hasnans:
        return _whole_with_gaps(column)
    if dtype.kind == "f":
        values = column.to_numpy(np.float64, na_value=np.nan)
    else:
        values = column.to_numpy(object, na_value=np.nan) if column.hasnans else np.asarray(column)
    return pd.Series(values, column.index, name=column.name)


def _whole_with_gaps(column: pd.Series) -> pd.Series:
    known = column.dropna()
    if not len(known) or max(int(known.max()), -int(known.min())) < 2**53:
        return pd.Series(column.to_numpy(np.float64, na_value=np.nan), column.index, name=column.name)
    texts = [np.nan if pd.isna(value) else str(value) for value in column.tolist()]
    return pd.Series(texts, column.index, object, column.name)


def _texts(rows: pd.DataFrame) -> list[list[str]]:
    cells = rows.iloc[:, :40].to_numpy(object).tolist()
    return [["" if pd.isna(cell) is True else str(cell) for cell in row] for row in cells]
