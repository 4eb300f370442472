"""How a file was understood, kept with a model so that later files are read the same way."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from gatework.data.frequency import Frequency


@dataclass(frozen=True)
class Column:
    """One column of `Series.values`. A text column becomes one 0/1 column for each `level`."""

    name: str
    role: Literal["target", "past", "future"]
    level: str | None = None


@dataclass(frozen=True)
class Schema:
    """`columns` is in the order of `Series.values`: targets, then past, then future covariates."""

    columns: tuple[Column, ...]
    frequency: Frequency
    time: tuple[str, ...] = ()
    series: tuple[str, ...] = ()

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
        return bool(self.series)

    def _labels(self, role: str) -> tuple[str, ...]:
        return tuple(c.name for c in self.columns if c.role == role)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values."""
        return asdict(self)

    @classmethod
    def from_dict(cls, data: Any) -> "Schema":
        """The reverse of `to_dict`. Raises InputError for anything else."""
        columns = tuple(Column(**c) for c in data["columns"])
        return cls(columns, Frequency(**data["frequency"]), tuple(data["time"]), tuple(data["series"]))
