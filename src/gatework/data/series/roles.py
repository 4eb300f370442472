"""Which of a table's columns the user, or an earlier file, has given each role."""

from dataclasses import dataclass

from gatework.base.errors import InputError
from gatework.base.wording import listing, option
from gatework.data.schema import ROLES, Layout, Schema
from gatework.data.series.options import SeriesOptions
from gatework.data.series.wide import SERIES, TIME, VALUE
from gatework.data.values.names import Names, find_columns, says


@dataclass
class Roles:
    """Column names. None stands where the reader has yet to decide."""

    time: list[str] | None
    series: list[str] | None
    target: list[str] | None
    past: list[str] | None
    future: list[str] | None

    @property
    def labels(self) -> set[str]:
        """The columns that say where a row belongs."""
        return {*(self.time or ()), *(self.series or ())}

    @property
    def data(self) -> set[str]:
        """The columns that give values. A label such as `hour` may be a covariate too."""
        return {*(self.target or ()), *(self.past or ()), *(self.future or ())}


def find_roles(
    columns: list[str], layout: Layout | None, options: SeriesOptions, like: Schema | None
) -> Roles:
    if layout == "rows":
        if options.future or options.past:
            raise InputError(
                "A table with one series in each row has no covariates. Use one row for each time."
            )
        return Roles([TIME], [SERIES], [VALUE], [], [])

    def named(role: str, *keywords: str) -> list[str] | None:
        given: Names = getattr(options, role)
        if given is None or (given not in columns and any(says(given, word) for word in keywords)):
            return None if given is None or role == "target" else []
        return find_columns(given, columns, f"Check {option(role)}.")

    def earlier(names: list[str]) -> list[str]:
        return find_columns(names, columns, "The model was trained with that column, so add it.")

    def label(role: str) -> list[str] | None:
        if like is None or getattr(options, role) is not None:
            return named(role, "none")
        if like.layout != (layout or "long") or (role == "series" and not like.series and not like.averaged):
            return None
        try:
            return earlier(getattr(like, role))
        except InputError:
            return None  # it may go by another name in this file

    time, series = label("time"), [] if layout == "columns" else label("series")
    if like:
        target, past, future = (
            [column.name for column in like.columns if column.role == role] for role in ROLES
        )
        return Roles(
            time, series, None if layout == "columns" else earlier(target), earlier(past), earlier(future)
        )
    keywords = ("all", VALUE) if layout == "columns" else ("all",)
    roles = Roles(
        time, series, named("target", *keywords) or None, named("past", "none"), named("future", "none")
    )
    for role, others in (("target", (time, series, roles.past, roles.future)), ("future", (roles.past,))):
        if twice := {*(getattr(roles, role) or ())} & {name for names in others for name in names or ()}:
            raise InputError(
                f"{listing(sorted(twice))} is named with {option(role)} and in another role. Keep one."
            )
    return roles
