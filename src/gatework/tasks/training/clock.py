"""Time limits."""

import math
import time
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Clock:
    """An allowance of `seconds` that runs from its creation."""

    seconds: float = math.inf
    start: float = field(default_factory=lambda: time.monotonic())

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.start

    @property
    def used(self) -> float:
        """The share that has gone: 0 without a limit, 1 or more when time is up."""
        return self.elapsed / self.seconds if self.seconds > 0 else math.inf

    def share(self, fraction: float) -> "Clock":
        """A new allowance: this much of the time that is left."""
        return Clock(max(self.seconds - self.elapsed, 0.0) * fraction)
