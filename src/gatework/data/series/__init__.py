"""Time series from a table, on a regular grid."""

from gatework.data.series.options import SeriesOptions
from gatework.data.series.reading import read_series

__all__ = ["SeriesOptions", "read_series"]
