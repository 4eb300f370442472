"""A table in, series on a regular grid out. Nothing is filled or scaled: either could leak the future."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gatework.base.wording import count, listing, moment, quote
from gatework.data.options import SeriesOptions, says
from gatework.data.schema import Column, Schema
from gatework.data.series import wide
from gatework.data.series.columns import choose_columns, default_targets, describe, encode
from gatework.data.series.grid import Rows, Series, place_on_grid
from gatework.data.series.keys import find_series_columns, merge_spellings, series_names
from gatework.data.series.roles import find_roles
from gatework.data.table import Source, read_table
from gatework.data.time.dates import Order, Stamps
from gatework.data.time.frequency import SECOND
from gatework.data.time.spacing import choose_frequency
from gatework.data.time.times import find_time_columns, read_times, unreadable_time_column
from gatework.data.values.missing import codes_by_column, suspect_codes
from gatework.data.values.names import find_columns, fold
from gatework.data.values.numbers import Numbers, read_numbers

__all__ = ["Dataset", "Series", "SeriesOptions", "read_series"]

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average|mean|合计|总计):?")


@dataclass(frozen=True, eq=False)
class Dataset:
    series: list[Series]
    schema: Schema
    notes: tuple[str, ...]  # plain lines on what was understood and done


def read_series(source: Source, options: SeriesOptions | None = None, like: Schema | None = None) -> Dataset:
    """Read the series in a file or a DataFrame.

    With `like`, the columns and the frequency are those of an earlier file, and it is the result's schema.
    `options` may then still say how this file is written: its layout, time, series, codes and marks.
    """
    return _Reader(source, options or SeriesOptions(), like).read()


def _hashable(frame: pd.DataFrame) -> pd.DataFrame:
    """With lists and the like, which Parquet and DataFrames can hold, as text."""
    objects = [name for name, dtype in frame.dtypes.items() if dtype == np.dtype(object)]
    nested = [
        name for name in objects if not all(map(pd.api.types.is_hashable, frame[name].dropna().iloc[:5]))
    ]
    return frame.astype(dict.fromkeys(nested, str)) if nested else frame


class _Reader:
    """Works from the outside in: layout, times, series, numbers, columns, grid."""

    def __init__(self, source: Source, options: SeriesOptions, like: Schema | None) -> None:
        table = read_table(source, sheet=options.sheet, as_text=options.decimal == ",")
        self.options, self.like = options, like
        self.frame, self.notes = wide.stack_months(_hashable(table.frame)), list(table.notes)
        self.decimal = table.decimal or (like.decimal if like else None)
        self.missing = (*(like.missing if like else ()), *options.missing_codes)
        self.order: Order = None
        self._drop_total()
        self.layout = options.layout or (like.layout if like else None)
        if self.layout is None and wide.has_series_in_rows(self.frame, options):
            self.layout = "rows"
        if self.layout == "rows":
            self.frame = wide.stack_rows(self.frame, options)
        self.roles = find_roles(self.frame.columns.tolist(), self.layout, options, like)

    def read(self) -> Dataset:
        stamps, series, names = self._label_rows()
        codes = codes_by_column(self.missing, self.frame.columns)
        numbers = self._read_numbers(codes)
        columns = self._choose_columns(numbers)
        rows = Rows(stamps, series, names, encode(self.frame, numbers, columns, codes))
        if self.layout == "columns":
            targets = self.roles.target or []
            rows = wide.stack_columns(rows, targets)
            columns = (Column(wide.VALUE, "target"), *columns[len(targets) :])

        frequency, binned = choose_frequency(rows.stamps, rows.series, self.options.frequency, self.like)
        schema = self.like or Schema(
            columns,
            frequency,
            time=tuple(self.roles.time or ()),
            series=tuple(self.roles.series or ()),
            layout=self.layout or "long",
            missing=self.missing,
            date_order=self.order,
            decimal=self.decimal,
            averaged=self.options.frequency is not None,
        )
        if len(rows.names) > 1 and not schema.many_series:  # trained on one series, and given many
            schema = replace(schema, series=tuple(self.roles.series or ()), layout=self.layout or "long")
        found, done = place_on_grid(rows, schema, binned)
        suspects = suspect_codes({name: rows.values[:, i] for i, name in enumerate(schema.targets)})
        return Dataset(
            found, schema, (self._summary(found, schema), describe(columns), *self.notes, *done, *suspects)
        )

    def _drop_total(self) -> None:
        """Drop a last row that a spreadsheet's user has labelled as the total."""
        for _, column in self.frame.iloc[:, :10].items():
            label = column.iloc[-1]
            if len(column) > 1 and _TOTAL.fullmatch(fold(label)) and (column == label).sum() == 1:
                self.frame = self.frame.iloc[:-1]
                self.notes.append(f"Left out the last row, {quote(label)}.")
                return

    def _label_rows(self) -> tuple[Stamps, np.ndarray, list[str]]:
        """Each row's time and the number of its series, and the names of the series."""
        stamps = self._read_times()
        if self.roles.series is None:
            taken = self.roles.labels | self.roles.data
            self.roles.series = find_series_columns(self.frame, stamps.wall if stamps else None, taken)
        series, names = series_names(self.frame, self.roles.series)
        if stamps is None:
            positions = pd.Series(series).groupby(series).cumcount().to_numpy() + 1
            return Stamps(positions * SECOND, dated=False), series, names
        series, names, notes = merge_spellings(series, names, stamps.wall)
        self.notes += notes
        return stamps, series, names

    def _read_times(self) -> Stamps | None:
        """The time of each row, once the rows without one have left the table; None for row order."""
        if self.roles.time is None:
            taken = {*(self.roles.target or ()), *self.roles.labels}
            self.roles.time = find_time_columns(self.frame, taken) or unreadable_time_column(
                self.frame, taken
            )
        if not self.roles.time:
            return None
        usual = self.like.date_order if self.like else None
        times = read_times(self.frame, self.roles.time, self.options.dayfirst, usual)
        self.order = times.order
        self.notes += times.notes
        known = ~np.isnan(times.stamps.wall)
        if known.all():
            return times.stamps
        self.frame = self.frame[known]
        return times.stamps.take(known)

    def _read_numbers(self, codes: dict[str, list[str]]) -> dict[str, Numbers]:
        labels, data = self.roles.labels, self.roles.data
        # Other columns matter only as candidates, or for what they show of the decimal mark.
        settled = self.roles.target and self.roles.past is not None and self.decimal
        names = [name for name in self.frame.columns if name in data or not (settled or name in labels)]
        columns = {name: self.frame[name] for name in names}
        numbers, self.decimal = read_numbers(columns, codes, self.options.decimal, self.decimal, wary=True)
        return numbers

    def _choose_columns(self, numbers: dict[str, Numbers]) -> tuple[Column, ...]:
        """The columns to encode, under the names that this table gives them."""
        roles = self.roles
        if roles.target is None:
            taken = roles.data
            free = {name: column for name, column in numbers.items() if name not in taken}
            if self.layout is None and not roles.series and len(free) > wide.MOST_TARGETS:
                self.layout = "columns"
            every = says(self.options.target, "all")
            roles.target = default_targets(
                self.frame, free, "series" if self.layout == "columns" else "all" if every else "best"
            )
        if self.like:
            covariates = self.like.columns[len(self.like.targets) :]
            renamed = [replace(c, name=find_columns([c.name], roles.data, "")[0]) for c in covariates]
            return (*(Column(name, "target") for name in roles.target), *renamed)
        taken = roles.labels | roles.data
        choose = roles.past is None and self.layout != "columns"
        spare = [name for name in self.frame.columns if choose and name not in taken]
        named = {"target": roles.target, "past": roles.past or [], "future": roles.future or []}
        columns, notes = choose_columns(self.frame, numbers, named, spare)
        self.notes += notes
        return columns

    def _summary(self, series: list[Series], schema: Schema) -> str:
        lengths = [len(one.values) for one in series]
        size = f"{min(lengths):,} to " * (min(lengths) < max(lengths)) + count(max(lengths), "step")
        if self.layout in ("rows", "columns"):
            size = f"{len(series):,} series, one in each {self.layout[:-1]}, of {size}"
        elif self.roles.series:
            size = f"{len(series):,} series, named by {listing(self.roles.series)}, of {size}"
        if not self.roles.time or (self.layout == "rows" and schema.frequency.unit == "step"):
            return f"Read {size}. There are no times, so order is time."
        first, last = min(one.times[0] for one in series), max(one.times[-1] for one in series)
        source = "the header" if self.layout == "rows" else listing(self.roles.time)
        order = f", {self.order} first" if self.order else ""
        span = f"from {moment(first)} to {moment(last)}"
        return f"Read {size}, {schema.frequency}, {span} (time: {source}{order})."
