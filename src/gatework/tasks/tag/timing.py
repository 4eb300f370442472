"""What the labels' spacing says: whether they are events, and at what pace the network should read."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np

from gatework.base.errors import InputError

_WIDEST_FRAME = 16
Steps = Annotated[int, msgspec.Meta(ge=0, le=1024)]


class Events(msgspec.Struct, frozen=True):
    """An event is learned as a triangular pulse, and found again as the pulse's peak."""

    background: int  # the class of the steps between them
    reach: Steps  # to each side of a pulse's peak
    apart: Steps  # two peaks within so many steps are one event

    @property
    def margin(self) -> int:
        """The steps on each side of one that decide whether it is a peak."""
        return self.reach + self.apart + 1

    @property
    def pulse(self) -> np.ndarray:
        return 1 - np.abs(np.arange(-self.reach, self.reach + 1, dtype=np.float32)) / (self.reach + 1)


def choose_timing(labels: Sequence[np.ndarray], wanted: bool | None) -> tuple[int, Events | None]:
    """The frame size, and the events if there are any. `labels` holds each recording's classes, (steps,)."""
    counts = np.bincount(np.concatenate(labels))
    background = int(counts.argmax())
    marked = [np.flatnonzero(each != background) for each in labels]
    gaps = np.concatenate([np.diff(steps) for steps in marked])
    isolated = counts[background] >= 0.8 * counts.sum() and (gaps == 1).sum() <= 0.02 * len(gaps)
    if wanted and (gaps == 1).sum() > 0.5 * len(gaps):
        raise InputError(
            "Most labels last several steps, so they are not events. Leave out --events / events=."
        )
    if isolated if wanted is None else wanted:
        gap = int(np.quantile(gaps, 0.1)) if len(gaps) else min(map(len, labels)) // 2
        frame = int(np.clip(gap // 20, 1, _WIDEST_FRAME))
        reach = min(gap // 10, 2 * frame)
        return frame, Events(background, reach, min(gap // 3, 4 * reach))
    runs = [np.diff(np.flatnonzero(np.diff(each, prepend=-1, append=-1))) for each in labels]
    return int(np.clip(np.quantile(np.concatenate(runs), 0.25) // 16, 1, _WIDEST_FRAME)), None
