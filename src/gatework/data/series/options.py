"""What a user can say about a file of time series."""

from dataclasses import dataclass
from typing import get_args

from gatework.base.errors import InputError
from gatework.base.wording import listing, option, quote
from gatework.data.schema import Aggregate, Layout
from gatework.data.table import TableOptions
from gatework.data.values.names import Names


@dataclass(frozen=True)
class SeriesOptions(TableOptions):
    """How to read a table of time series. None leaves the choice to the reader.

    Each field is the command line's option of that name. `encoding`, `sheet`, `decimal` and `missing` are
    keywords, as for any table.

    Args:
        target: The columns to forecast, or "all". By default every numeric column that measures something,
            unless one is called "target".
        time: One column, or several (date and time); "none" for row order.
        series: The columns that name each row's series; "none" for one series.
        future: Covariates that are known ahead.
        past: Covariates that are known up to now; "none" or () for none. By default the usable other columns.
        dayfirst: Whether 01/02/2024 starts with the day (--dayfirst or --monthfirst).
        layout: "long", or "rows" or "columns" where each of those holds one series.
        frequency: The step, such as "15min", "h", "D", "B", "W" or "M".
        aggregate: How the rows of one step are combined: "sum", "mean", "count" or "last". With "sum" and
            "count", a step without rows is 0.
        holidays: A country ("US", "China"), a region ("DE-BY") or an exchange ("NYSE").
    """

    target: Names = None
    time: Names = None
    series: Names = None
    future: Names = None
    past: Names = None
    dayfirst: bool | None = None
    layout: Layout | None = None
    frequency: str | None = None
    aggregate: Aggregate | None = None
    holidays: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, choices in (("layout", get_args(Layout)), ("aggregate", get_args(Aggregate))):
            if (value := getattr(self, name)) not in (None, *choices):
                raise InputError(f"{option(name)} cannot be {quote(value)}. Choose from {listing(choices)}.")
