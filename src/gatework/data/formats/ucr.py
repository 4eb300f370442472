"""The `.ts` format of the UCR and UEA archives: a line for each signal, with colons between channels."""

import re

import numpy as np

from gatework.base.errors import InputError
from gatework.base.limits import check_size

_DATA = re.compile(r"^[ \t]*@data[ \t]*$", re.IGNORECASE | re.MULTILINE)
_SETTING = re.compile(r"^[ \t]*@(\w+)[ \t]+(\w+)", re.MULTILINE)
_STAMPED_VALUE = re.compile(r"\([^(),]*,([^(),]*)\)")


def is_ts(text: str) -> bool:
    """Whether a file's text is in this format."""
    top = text[:100_000]
    return bool(_DATA.search(top) and re.search(r"(?im)^[ \t]*@(problemname|classlabel|univariate)\b", top))


def read_ts(text: str, name: str, numbers: bool = False) -> tuple[list[np.ndarray], list[str] | None]:
    """The signals, each (steps, channels), and their labels if the file has any, which may be `numbers`."""
    head, body = _DATA.split(text, maxsplit=1)
    settings = {setting.lower(): value.lower() == "true" for setting, value in _SETTING.findall(head)}
    labelled = settings.get("classlabel") or settings.get("targetlabel")
    if settings.get("targetlabel") and not numbers:
        raise InputError(f"{name} has a number to predict for each signal, not a class. Use `train regress`.")
    check_size(name, body.count(",") + body.count(":"), "cells")
    check_size(name, body.count("\n"), "examples")
    signals, labels, cells = [], [], 0
    for number, line in enumerate(body.split("\n"), head.count("\n") + 1):
        if not line.strip() or line.lstrip().startswith(("#", "%")):
            continue
        check_size(f"Line {number} of {name}", len(line), "characters")
        fields = (_STAMPED_VALUE.sub(r"\1", line) if settings.get("timestamps") else line).split(":")
        if labelled:
            labels.append(fields.pop().strip())
        if not fields:
            raise InputError(f"Line {number} of {name} has no colon before its label. Add the label.")
        check_size(f"Line {number} of {name}", len(fields), "columns")
        steps = max(field.count(",") for field in fields) + 1
        check_size(name, cells := cells + steps * len(fields), "cells")
        signals.append(np.full((steps, len(fields)), np.nan))
        for channel, field in enumerate(fields):
            try:
                values = np.array((field.strip() or "?").replace("?", "nan").split(","), np.float64)
            except ValueError as error:
                raise InputError(
                    f"Line {number} of {name}: {str(error)[:100]}. Write numbers with commas between them, "
                    "and ? for a missing one."
                ) from error
            signals[-1][: len(values), channel] = values
    if not signals:
        raise InputError(f"{name} has no signals after @data. Check that it is whole.")
    return signals, labels if labelled else None
