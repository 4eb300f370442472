"""The sizes past which input is refused, before memory is spent on it."""

from gatework.base.errors import InputError

LIMITS = {
    "bytes": 2**30,  # of a file, and of what it unpacks to
    "rows": 100_000_000,
    "columns": 100_000,
    "cells": 200_000_000,  # of a table, and of the grid that its series fill
    "spreadsheet cells": 50_000_000,  # each is a Python object
    "characters": 2**24,  # in one line of a table
    "series": 2_000_000,
    "examples": 20_000_000,
}


def check_size(what: str, size: int, unit: str) -> None:
    if size > LIMITS[unit]:
        raise InputError(
            f"{what} has more than {LIMITS[unit]:,} {unit}, which is the limit. Use a part of the data."
        )


def check_table(what: str, rows: int, columns: int) -> None:
    check_size(what, rows, "rows")
    check_size(what, columns, "columns")
    check_size(what, rows * columns, "cells")
