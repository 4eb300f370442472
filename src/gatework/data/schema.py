"""How a file was understood, kept with a model so that later files are read the same way."""

from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from gatework.base.errors import InputError
from gatework.data.time.dates import Order
from gatework.data.time.frequency import Frequency

Layout = Literal["long", "rows", "columns"]
Aggregate = Literal["sum", "mean", "count", "last"]
Role = Literal["target", "past", "future"]
ROLES: tuple[Role, ...] = ("target", "past", "future")


@dataclass(frozen=True)
class Column:
    """One column of `Series.values`. A text column becomes one 0/1 column for each `level`."""

    name: str
    role: Role
    level: str | None = None

    @property
    def label(self) -> str:
        return self.name if self.level is None else f"{self.name}={self.level}"


@dataclass(frozen=True)
class Schema:
    """`columns` is in the order of `Series.values`: targets, then past, then future covariates."""

    columns: tuple[Column, ...]
    frequency: Frequency
    time: tuple[str, ...] = ()  # empty where row order is time
    series: tuple[str, ...] = ()
    layout: Layout = "long"
    missing: tuple[str, ...] = ()
    date_order: Order = None
    decimal: str | None = None
    averaged: bool = False  # whether the user chose the frequency, so that finer rows are averaged
    aggregate: Aggregate | None = None  # how the rows of one step are combined, if the user said
    holidays: str | None = None  # the code of a country, a region or an exchange
    closed_on_holidays: bool = False  # whether forecasts skip those days
    mixed_frequencies: bool = False  # whether some series have another frequency than `frequency`
    percentages: tuple[str, ...] = ()  # the targets that were written with a per cent sign

    def __post_init__(self) -> None:
        roles = [column.role for column in self.columns]
        if roles[:1] != ["target"] or roles != sorted(roles, key=ROLES.index):
            raise ValueError("the columns must be targets, then past, then future covariates")
        if len(set(self.columns)) < len(roles) or any(
            c.level is not None for c in self.columns[: len(self.targets)]
        ):
            raise ValueError("the columns must differ, and the targets be numbers")
        if self.decimal not in (None, ".", ","):
            raise ValueError("the decimal mark must be a point or a comma")

    @property
    def targets(self) -> tuple[str, ...]:
        return self._labels("target")

    @property
    def past(self) -> tuple[str, ...]:
        return self._labels("past")

    @property
    def future(self) -> tuple[str, ...]:
        return self._labels("future")

    @property
    def many_series(self) -> bool:
        """Whether series have names, so that a result needs a `series` column."""
        return bool(self.series) or self.layout != "long"

    @property
    def adds_up(self) -> bool:
        """Whether a step's value is a total, so that a step without rows is 0."""
        return self.aggregate in ("sum", "count")

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values."""
        return msgspec.to_builtins(self)

    @classmethod
    def from_dict(cls, data: Any) -> "Schema":
        """The reverse of `to_dict`. Raises InputError for anything else."""
        try:
            return msgspec.convert(data, cls)
        except msgspec.ValidationError as error:
            raise InputError(
                f"The model's record of its data is damaged: {error}. Train it again."
            ) from error

    def _labels(self, role: Role) -> tuple[str, ...]:
        return tuple(column.label for column in self.columns if column.role == role)
