"""A path or a DataFrame in, a table with named columns out."""

import os
from dataclasses import dataclass

import pandas as pd

from gatework.errors import InputError

Source = str | os.PathLike[str] | pd.DataFrame


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    notes: tuple[str, ...] = ()


def read_table(source: Source) -> Table:
    if isinstance(source, pd.DataFrame):
        return Table(source.reset_index() if isinstance(source.index, pd.DatetimeIndex) else source)
    if not os.path.isfile(source):
        raise InputError(f"There is no file {source}. Check the path.")
    return Table(pd.read_csv(source))
