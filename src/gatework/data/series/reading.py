"""A table in, series on a regular grid out. Nothing is filled or scaled: either could leak the future."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.wording import count, listing, moment, option
from gatework.data.formats.header import MEANS, SUMS
from gatework.data.schema import Column, Schema
from gatework.data.series import wide
from gatework.data.series.arrays import from_arrays, is_array
from gatework.data.series.clock import closed_on_holidays
from gatework.data.series.columns import check_levels, choose_columns, default_targets, describe, encode
from gatework.data.series.frequencies import split_by_frequency
from gatework.data.series.grid import Rows, Series, place_on_grid
from gatework.data.series.keys import find_series_columns, is_id_name, merge_spellings, series_names
from gatework.data.series.options import SeriesOptions
from gatework.data.series.pandas_input import with_names
from gatework.data.series.roles import find_roles
from gatework.data.series.suspects import suspect_values
from gatework.data.sources import FilePath, Folder, as_folder
from gatework.data.table import Source, Table, open_table
from gatework.data.time import months
from gatework.data.time.dates import Order, Stamps
from gatework.data.time.frequency import SECOND, WEEKDAYS
from gatework.data.time.holidays import calendar_code, is_exchange
from gatework.data.time.spacing import choose_frequency, infer_frequency
from gatework.data.time.times import doubtful_time_column, find_time_columns, read_times
from gatework.data.values.missing import codes_by_column
from gatework.data.values.names import find_columns, fold, says
from gatework.data.values.numbers import Numbers, read_numbers

__all__ = ["Dataset", "Series", "SeriesOptions", "read_series"]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Series on regular grids, how they were read, and notes on what was understood and done."""

    series: list[Series]
    schema: Schema
    notes: tuple[Note, ...]


def read_series(
    source: Source | Any, options: SeriesOptions | None = None, like: Schema | None = None
) -> Dataset:
    """Read the series in a file, a folder, a DataFrame or an array.

    Args:
        source: A path or a DataFrame; an array of (steps,) or (steps, targets); or a list or dict of arrays.
        options: What the table leaves in doubt.
        like: An earlier file's schema, whose columns and frequency this one must have. `options` may then
            still say how this file is written: its layout, time, series, codes, marks and aggregation.
    """
    options = options or SeriesOptions()
    if is_array(source):
        series, schema = from_arrays(source, options, like)
        several = f"{len(series):,} series of " if len(series) > 1 else ""
        return Dataset(series, schema, (Note(f"Read {several}{_lengths(series)}. Order is time."),))
    if like and options.aggregate:
        like = replace(like, aggregate=options.aggregate)
    if isinstance(source, pd.DataFrame | pd.Series):
        source = with_names(source, options, like)
    return _Reader(source, options, like).read()


def read_consecutive(
    paths: Sequence[FilePath], options: SeriesOptions, like: Schema | None
) -> Dataset | None:
    """Files that follow one another in time, joined as those of a folder are; None for any others."""
    try:
        folder = as_folder(paths, options.encoding)
        if folder and _Reader(folder, options, like).has_consecutive_files():
            return read_series(folder, options, like)
    except InputError:
        pass  # they may still be read one by one, which also names the file that is at fault
    return None


def _lengths(series: list[Series]) -> str:
    lengths = [len(one.values) for one in series]
    least = f"{min(lengths):,} to " if min(lengths) < max(lengths) else ""
    return least + count(max(lengths), "step")


def _without_lone_total(table: Table) -> Table:
    """In a table of one column the word could be a text to classify, so only this reader can skip it."""
    rows, columns = table.frame.shape
    if columns == 1 and rows > 1 and fold(table.frame.iloc[-1, 0]).removesuffix(":") in SUMS + MEANS:
        return table.without(np.arange(rows) == rows - 1, "total row")
    return table


class _Reader:
    """Works from the outside in: layout, times, series, numbers, columns, grid."""

    def __init__(self, source: Source | Folder, options: SeriesOptions, like: Schema | None) -> None:
        self.table = table = _without_lone_total(open_table(source, options))
        self.options, self.like = options, like
        self.aggregate = like.aggregate if like else options.aggregate
        self.frame, self.notes = wide.stack_months(table.frame), list(table.notes)
        self.decimal = table.decimal or (like.decimal if like else None)
        self.missing = (*(like.missing if like else ()), *options.missing_codes)
        self.order: Order = None
        if (by_hour := wide.stack_hours(self.frame, options, like)) is not None:
            # The other columns describe whole days, and so would give away their later hours.
            self.frame, time = by_hour
            options = replace(options, target=wide.VALUE, time=time, past=options.past or "none")
            self.notes.append(Note("Each row holds a day, with a column for each time of day."))
        self.layout = options.layout or (like.layout if like else None)
        summaries = wide.summary_columns(self.frame)
        if self.layout is None and wide.has_series_in_rows(self.frame.drop(columns=summaries), options):
            self.layout = "rows"
        if self.layout == "rows":
            self.frame = self.frame.drop(columns=summaries)
            if wide.month_columns(self.frame) and not (like and like.frequency.unit == "step"):
                self.frame = self.frame.rename(columns=wide.month_columns(self.frame))
                self.notes.append(Note(months.NO_YEAR))
            self.frame = wide.stack_rows(self.frame, options)
            if summaries:
                self.notes.append(Note(f"Left out {listing(summaries)} (a summary of each row)."))
        self.stacked = self.frame is not table.frame
        if self.aggregate == "count":
            options = self._count_rows(options)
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
        found, schema = self._place(rows, columns)
        if self.options.holidays is not None and not self.like:
            schema = self._with_holidays(found, schema, self.options.holidays)
        suspects = suspect_values(rows, columns, schema)
        notes = (Note(self._summary(found, schema)), Note(describe(columns)), *self.notes)
        return Dataset(found, schema, (*notes, *(Note(text, "warning") for text in suspects)))

    def has_consecutive_files(self) -> bool:
        """Whether each file begins where another ends, or soon after, as in a run of exports."""
        stamps = self._read_times()
        if stamps is None or not stamps.dated or self.table.files is None:
            return False
        files = self.table.files.loc[self.frame.index].to_numpy()
        by_file = pd.Series(stamps.wall).groupby(files)
        if by_file.nunique().max() == 1 and by_file.size().min() > 1 and not self.aggregate:
            # Rows that share their file's date, and that nothing names, are the steps of a recording.
            names = self.frame.drop(columns=self.roles.time or []).select_dtypes(exclude="number")
            if not self.roles.series and names.empty:
                return False
        first, last = by_file.agg(["min", "max"]).sort_values("min").T.to_numpy()
        gaps = first[1:] - last[:-1]
        if not len(gaps) or gaps.min() < 0 or np.diff(first).min() == 0:
            return False
        step = np.median(np.diff(np.unique(stamps.wall)))
        return bool(np.median(gaps) <= max((last - first).max() / 2, 4 * step))

    def _count_rows(self, options: SeriesOptions) -> SeriesOptions:
        """Make the target 1 in each row that counts: every row, or those that fill a named target."""
        named = list(self.like.targets) if self.like else options.target
        if named is None or (self.like and not {*named} <= {*self.frame.columns}):
            name = named[0] if named else "rows" if "count" in self.frame.columns else "count"
            self.frame = self.frame.assign(**{name: 1.0})
            return replace(options, target=[name])
        names = find_columns(named, self.frame.columns, f"Check {option('target')}.")
        self.frame = self.frame.assign(**{n: np.where(self.frame[n].notna(), 1.0, np.nan) for n in names})
        return options

    def _place(self, rows: Rows, columns: tuple[Column, ...]) -> tuple[list[Series], Schema]:
        """Put each series on the grid of its frequency."""
        options, like = self.options, self.like
        one_grid = self.aggregate or options.frequency or (like and like.averaged)
        main, *others = [rows] if one_grid else split_by_frequency(rows, like)
        if like and not main.names:
            frequency, binned = like.frequency, False
        else:
            frequency, binned = choose_frequency(
                main.stamps, main.series, options.frequency, like, events=bool(self.aggregate)
            )
        schema = like or Schema(
            columns,
            frequency,
            time=tuple(self.roles.time or ()),
            series=tuple(self.roles.series or ()),
            layout=self.layout or "long",
            missing=self.missing,
            date_order=self.order,
            decimal=self.decimal,
            averaged=options.frequency is not None,
            aggregate=self.aggregate,
            mixed_frequencies=bool(others),
            percentages=self._percentages(columns),
        )
        if len(rows.names) > 1 and not schema.many_series:  # trained on one series, and given many
            schema = replace(schema, series=tuple(self.roles.series or ()), layout=self.layout or "long")
        found, notes = place_on_grid(main, schema, binned, bool(like)) if main.names else ([], [])
        for part in others:
            own = replace(schema, frequency=infer_frequency(part.stamps, part.series))
            series, done = place_on_grid(part, own, False, bool(like))
            found += series
            notes += [
                Note(f"These series are {own.frequency}, and keep their own dates: {listing(part.names)}.")
            ]
            notes += done
        self.notes += notes
        position = {name: number for number, name in enumerate(rows.names)} if others else {}
        return sorted(found, key=lambda one: position.get(one.name, 0)), schema

    def _percentages(self, columns: tuple[Column, ...]) -> tuple[str, ...]:
        targets = [c.name for c in columns if c.role == "target" and c.name in self.frame.columns]
        texts = [name for name in targets if self.frame[name].dtype.kind in "OU"]
        return tuple(name for name in texts if any("%" in str(cell) for cell in self.frame[name].iloc[:20]))

    def _with_holidays(self, series: list[Series], schema: Schema, name: str) -> Schema:
        code, frequency = calendar_code(name), schema.frequency
        if frequency.unit == "step" or Note(months.NO_YEAR) in self.notes:
            raise InputError(f"{option('holidays')} needs dates. Name their column with {option('time')}.")
        # An exchange is closed on its holidays. A history that has rows for them is of something else.
        closed = closed_on_holidays(series, code, presumed=is_exchange(code))
        if closed:
            self.notes.append(Note(f"The holidays of {code} have no rows, so the forecast skips them."))
        elif frequency.days == WEEKDAYS and not is_exchange(code):
            text = f"Some holidays of {code} have rows, so the forecast skips none."
            self.notes.append(Note(f"{text} For shares, name the exchange: {option('holidays', 'NYSE')}."))
        return replace(schema, holidays=code, closed_on_holidays=closed)

    def _label_rows(self) -> tuple[Stamps, np.ndarray, list[str]]:
        """Each row's time and the number of its series, and the names of the series."""
        if by_month := self._label_by_month():
            return by_month
        stamps = self._read_times()
        if self.roles.series is None:
            taken = self.roles.labels | self.roles.data
            ticks = stamps.wall if stamps else None
            self.roles.series = find_series_columns(self.frame, ticks, taken, events=bool(self.aggregate))
            if self.aggregate and self.roles.series and not self.like:
                self.notes.append(Note(f"For one series of all rows, give {option('series', 'none')}."))
        keys = self._keys(self.roles.series)
        if stamps and (files := self._files_as_series(stamps)) is not None:
            keys, self.roles.series = files.to_frame(wide.SERIES), [wide.SERIES]
        series, names = series_names(keys, self.roles.series)
        if stamps is None:
            positions = pd.Series(series).groupby(series).cumcount().to_numpy() + 1
            return Stamps(positions * SECOND, dated=False), series, names
        series, names, notes = merge_spellings(series, names, stamps.wall, bool(self.aggregate))
        self.notes += map(Note, notes)
        return stamps, series, names

    def _label_by_month(self) -> tuple[Stamps, np.ndarray, list[str]] | None:
        """As `_label_rows`, if month names without a year are all that tells the time.

        The schema then names no time column, since another file's first year may be a different one.
        """
        roles, like = self.roles, self.like
        if says(self.options.time, "none") or (like and (like.time or like.frequency.unit != "month")):
            return None
        taken = roles.labels | roles.data
        free = roles.time or [name for name in self.frame.columns[:20] if name not in taken]
        found = {name: n for name in free if (n := months.month_numbers(self.frame[name])) is not None}
        if len(found) != 1 or len(roles.time or ()) > 1:
            return None
        if not roles.time and find_time_columns(self.frame, taken):
            return None
        ((column, numbers),), keys = found.items(), roles.series
        if keys is None:  # series come one after another, or side by side in each month
            running, taken = months.count_months(numbers, 0 * numbers), taken | {column}
            keys = find_series_columns(self.frame, None, taken) or find_series_columns(
                self.frame, running, taken
            )
        series, names = series_names(self._keys(keys), keys)
        if (ticks := months.month_starts(numbers, series)) is None:
            return None
        roles.time, roles.series, self.frame = [], keys, self.frame.drop(columns=column)
        self.notes.append(Note(months.NO_YEAR))
        return Stamps(ticks), series, names

    def _keys(self, columns: list[str]) -> pd.DataFrame:
        """As written, so that 007 and 7, or 1.1 and 1.10, stay apart."""
        keys = self.frame[columns]
        if self.stacked:
            return keys
        return keys.assign(**{key: self.table.as_written(key).loc[keys.index] for key in keys.columns})

    def _files_as_series(self, stamps: Stamps) -> pd.Series | None:
        """Each row's file, if a folder's files cover the same times and no column tells their rows apart."""
        if self.table.files is None or self.roles.series or self.options.series is not None:
            return None
        files = self.table.files.loc[self.frame.index]
        numbers, names = pd.factorize(files)
        shared = pd.Series(numbers).groupby(stamps.wall).nunique() > 1
        if shared.mean() <= 0.5 or pd.Series(stamps.wall).groupby(numbers).nunique().median() <= 3:
            return None
        return files.map({name: name.rpartition(".")[0] or name for name in names})

    def _read_times(self) -> Stamps | None:
        """The time of each row, once the rows without one have left the table; None for row order."""
        if self.roles.time is None:
            taken = {*(self.roles.target or ()), *self.roles.labels}
            self.roles.time = find_time_columns(self.frame, taken) or doubtful_time_column(self.frame, taken)
        if not self.roles.time:
            return None
        usual = self.like.date_order if self.like else None
        times = read_times(self.frame, self.roles.time, self.options.dayfirst, usual)
        self.order = times.order
        self.notes += map(Note, times.notes)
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
            if self.aggregate:  # the sum of order numbers means nothing
                free = {name: column for name, column in free.items() if not is_id_name(name)} or free
            if self.layout is None and not roles.series and len(free) > wide.MOST_TARGETS:
                self.layout = "columns"
            every = says(self.options.target, "all")
            roles.target = default_targets(
                self.frame, free, "series" if self.layout == "columns" else "all" if every else "best"
            )
        if self.like:
            covariates = self.like.columns[len(self.like.targets) :]
            renamed = [replace(c, name=find_columns([c.name], roles.data, "")[0]) for c in covariates]
            self.notes += check_levels(self.frame, renamed)
            return (*(Column(name, "target") for name in roles.target), *renamed)
        taken = roles.labels | roles.data
        # The other columns of an order line describe the order, and not the step.
        choose = roles.past is None and self.layout != "columns" and self.aggregate not in ("sum", "count")
        spare = [name for name in self.frame.columns if choose and name not in taken]
        named = {"target": roles.target, "past": roles.past or [], "future": roles.future or []}
        columns, notes = choose_columns(self.frame, numbers, named, spare)
        self.notes += map(Note, notes)
        return columns

    def _summary(self, series: list[Series], schema: Schema) -> str:
        size = _lengths(series)
        if self.layout in ("rows", "columns"):
            size = f"{len(series):,} series, one in each {self.layout[:-1]}, of {size}"
        elif self.roles.series:
            size = f"{len(series):,} series, named by {listing(self.roles.series)}, of {size}"
        if Note(months.NO_YEAR) in self.notes:
            return f"Read {size}, {schema.frequency}."
        if not self.roles.time or (self.layout == "rows" and schema.frequency.unit == "step"):
            return f"Read {size}. There are no times, so order is time."
        first, last = min(one.times[0] for one in series), max(one.times[-1] for one in series)
        source = "the header" if self.layout == "rows" else listing(self.roles.time)
        order = f", {self.order} first" if self.order else ""
        span = f"from {moment(first)} to {moment(last)}"
        return f"Read {size}, {schema.frequency}, {span} (time: {source}{order})."
