"""Keeps results from replacing the user's data, or one another."""

import os
from collections.abc import Sequence

from gatework.base.errors import InputError
from gatework.base.output import FilePath


def refuse_overwriting(outputs: Sequence[FilePath], inputs: Sequence[FilePath]) -> None:
    for position, output in enumerate(outputs):
        if any(_same(output, source) for source in inputs):
            raise InputError(
                f"{output} is an input, and writing to it would destroy it. Choose another path."
            )
        if any(_same(output, earlier) for earlier in outputs[:position]):
            raise InputError(f"{output} is named for two results. Give each its own path.")


def _same(first: FilePath, second: FilePath) -> bool:
    """Sees through links, and through letter case where the file system ignores it."""
    first, second = (os.path.realpath(os.path.expanduser(path)) for path in (first, second))
    if os.path.exists(first) and os.path.exists(second):
        return os.path.isfile(first) and os.path.samefile(first, second)  # /dev/null may serve twice
    return first == second
