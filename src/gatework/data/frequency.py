"""The spacing of a series: its grid, its seasons and its calendar features."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Frequency:
    """`str(frequency)` is a plain word such as "hourly"."""

    unit: Literal["step", "second"] = "step"
    step: int = 1

    def __str__(self) -> str:
        return f"every {self.step} {self.unit}s"

    @property
    def periods(self) -> tuple[int, ...]:
        """Seasonal periods in steps, shortest first: (24, 168) if hourly, () without dates."""
        known = {3600: (24, 168), 86400: (7, 365)}
        return known.get(self.step, ()) if self.unit == "second" else ()

    @property
    def calendar_size(self) -> int:
        """The number of calendar features; 0 without dates."""
        return 2 * len(self.periods)

    def calendar(self, times: pd.Index) -> np.ndarray:
        """Sines and cosines of the place in the day, week and year: float32 (len(times), calendar_size)."""
        if not self.periods:
            return np.zeros((len(times), 0), np.float32)
        steps = times.to_numpy().astype("datetime64[s]").astype(np.int64) / self.step
        angles = 2 * np.pi * steps[:, None] / np.array(self.periods)
        return np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)

    def after(self, last: pd.Timestamp | int, count: int) -> pd.Index:
        step = self.step if self.unit == "step" else pd.Timedelta(seconds=self.step)
        return pd.Index([last + step * (i + 1) for i in range(count)])
