"""Standard output and standard error, which may be closed, full, or unable to spell a user's text."""

import io
import os
import sys
from contextlib import suppress
from typing import Any, TextIO


def prepare() -> None:
    """Give a closed stream somewhere to go, and let no character raise an error."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # its descriptor is free, so this also keeps other files off it
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def silence(stream: TextIO) -> None:
    """Send the rest of a broken stream nowhere, or Python would fail again as it flushes at exit."""
    with suppress(OSError, ValueError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


class ForgivingErrors:
    """Standard error, for notes and progress. Losing those must never end a run."""

    def write(self, text: str) -> None:
        try:
            sys.stderr.write(text)
            sys.stderr.flush()
        except (OSError, ValueError):
            silence(sys.stderr)

    def flush(self) -> None:
        """Each write does."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)
