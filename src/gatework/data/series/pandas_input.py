"""What pandas leaves unnamed, and a table would name."""

import pandas as pd

from gatework.data.formats.frames import from_frame
from gatework.data.schema import Schema
from gatework.data.series import wide
from gatework.data.series.options import SeriesOptions
from gatework.data.time.times import find_time_columns
from gatework.data.values.names import fold


def with_names(data: pd.DataFrame | pd.Series, options: SeriesOptions, like: Schema | None) -> pd.DataFrame:
    """A frame in which an index of years, and the values of a Series, have names."""
    if isinstance(data, pd.Series):
        name = like.targets[0] if like else wide.VALUE
        data = data.to_frame(name) if data.name is None and not options.target else data.to_frame()
    index = data.index
    if any(index.names) or index.nlevels > 1 or options.time or (like and not like.time):
        return data
    if index.dtype.kind not in "iu":
        if not all(isinstance(label, str) and label.isdecimal() for label in index):
            return data
        index = pd.Index(map(int, index))
    # A slice of a longer table has such row numbers too, but its own times come first.
    are_years = len(index) and index.min() >= 1800 and index.max() <= 2100
    if are_years and "year" not in map(fold, data.columns) and not find_time_columns(from_frame(data).frame):
        return data.set_axis(index.rename("year"))
    return data
