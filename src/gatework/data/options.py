"""What a user can say about a file of time series."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from gatework.base.errors import InputError
from gatework.base.wording import listing, option, quote
from gatework.data.values.names import Names, fold

Layout = Literal["long", "rows", "columns"]


@dataclass(frozen=True)
class SeriesOptions:
    """None leaves the choice to the reader.

    Each field is the option of that name on the command line (`dayfirst` is --dayfirst/--monthfirst).
    """

    target: Names = None  # "all": every numeric column. None: likewise, unless one is called "target"
    time: Names = None  # one column, or several (date and time); "none" for row order
    series: Names = None  # columns that name the series; "none" for one series
    future: Names = None  # covariates that are known ahead
    past: Names = None  # None: the usable other columns; "none" or (): no others
    missing: str | float | Sequence[str | float] | None = None  # codes such as -200, or "COLUMN=CODE"
    dayfirst: bool | None = None
    decimal: str | None = None  # "." or ","
    layout: Layout | None = None  # rows, columns: one series in each
    frequency: str | None = None  # such as "15min", "h", "D", "B", "W", "M"; finer rows are averaged
    sheet: str | None = None  # of a workbook

    def __post_init__(self) -> None:
        for name, choices in (("decimal", (".", ",")), ("layout", get_args(Layout))):
            if (value := getattr(self, name)) not in (None, *choices):
                raise InputError(f"{option(name)} cannot be {quote(value)}. Choose from {listing(choices)}.")

    @property
    def missing_codes(self) -> tuple[str, ...]:
        return () if self.missing is None else tuple(map(str, np.ravel(np.array(self.missing, object))))


def says(given: Names, keyword: str) -> bool:
    """Whether an option holds just a keyword such as "all". The command line passes a list of one."""
    names = [given] if isinstance(given, str | int) else given or ()
    return [fold(name) for name in names] == [keyword]
