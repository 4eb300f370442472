"""The sizes past which input is refused, before memory is spent on it."""

from gatework.errors import InputError

LIMITS = {
    "bytes": 2**30,  # of a file, and of what it unpacks to
    "columns": 100_000,
    "cells": 200_000_000,  # of a table, and of the grid that its series fill
}


def check_size(what: str, size: int, unit: str) -> None:
    if size > LIMITS[unit]:
        raise InputError(
            f"{what} has more than {LIMITS[unit]:,} {unit}, which is the limit. Use a part of the data."
        )
