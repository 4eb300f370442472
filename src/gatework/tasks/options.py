"""Checks of the options that tasks take."""

import math
import numbers
from typing import Any

import torch

from gatework.base.errors import InputError
from gatework.base.wording import option, quote
from gatework.tasks.training.clock import Clock

MOST_SEED = 2**63 - 1


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or not least <= int(value) <= most:
        raise InputError(
            f"{option(name)} cannot be {quote(value)}. Give a whole number from {least:,} to {most:,}."
        )
    return int(value)


def check_epochs(epochs: Any) -> float | None:
    if epochs is not None and not (isinstance(epochs, numbers.Real) and 0 < float(epochs) <= 10**6):
        raise InputError(
            f"{option('epochs')} cannot be {quote(epochs)}. Give a number above 0 and at most 1,000,000."
        )
    return None if epochs is None else float(epochs)


def start_clock(max_time: float | None) -> Clock:
    if max_time is not None and not (isinstance(max_time, numbers.Real) and max_time > 0):
        raise InputError(f"--max-time / max_time= cannot be {quote(max_time)}. Give seconds, above zero.")
    return Clock(math.inf if max_time is None else float(max_time))


def find_device(name: str | torch.device) -> torch.device:
    """ "auto" is a CUDA GPU where there is one, and otherwise the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except Exception as error:  # torch raises a different type for each back end that it lacks
        raise InputError(
            f"The device {quote(name)} is not available here. Use {option('device', 'cpu')}."
        ) from error
    return device
