"""The environment variables that steer the engine."""

import os
from collections.abc import Callable
from functools import partial


def _reader(name: str) -> Callable[[], bytes | str | None]:
    # They are read at every call, and `os.environ.get` would take a tenth of a small layer's time.
    return partial(os.environ._data.get, os.environ.encodekey(name))  # type: ignore[attr-defined]


forced_backend = _reader("GATEWORK_BACKEND")
forced_isa = _reader("GATEWORK_ISA")
