"""Bringing each channel of a signal to a common scale."""

from collections.abc import Sequence

import msgspec
import numpy as np
import torch
from torch import Tensor

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.wording import quote

_MOST_STEPS = 500_000  # that the scale is measured on
CLIP = 100.0  # in standard deviations; further values are clipped
_FAR = 10.0  # in standard deviations: a channel that mostly lies further out is not what training saw
_OUTLIER = 0.001  # the share at each end that has no say in the scale


class Scaling(msgspec.Struct, frozen=True):
    """For each channel: its mean, its standard deviation, and that of its first differences once scaled."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    diff_std: tuple[float, ...]

    def __post_init__(self) -> None:
        if not len(self.mean) == len(self.std) == len(self.diff_std) or min(self.std) <= 0:
            raise ValueError("each channel needs three moments, with a positive deviation")

    @classmethod
    def of(cls, signals: Sequence[np.ndarray]) -> "Scaling":
        stride = sum(signal.size for signal in signals) // (8 * _MOST_STEPS) + 1
        pairs = [(signal[::stride], signal[1::stride]) for signal in signals]
        values = np.concatenate([now for now, _ in pairs], dtype=np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            differences = np.concatenate(
                [np.subtract(after, now[: len(after)], dtype=float) for now, after in pairs]
            )
        if not np.isfinite(values).any():
            raise InputError("The signals hold no numbers, only gaps. Check the data.")
        mean, std = np.transpose([_moments(column) for column in values.T])
        diff_std = [_moments(column)[1] for column in (differences / std).T]
        return cls(tuple(mean.tolist()), tuple(std.tolist()), tuple(diff_std))

    def doubts(self, signals: Sequence[np.ndarray], names: Sequence[str] = ()) -> list[Note]:
        """A warning for the first channel that mostly lies far from its training values, as in other units.

        Args:
            signals: Each (steps, channels).
            names: Of the channels, if they have any.
        """
        some = [signal[:: len(signal) // 200 + 1] for signal in signals[:: len(signals) // 100 + 1]]
        for channel, column in enumerate(np.concatenate(some, dtype=np.float64).T if some else ()):
            known, mean, std = column[np.isfinite(column)], self.mean[channel], self.std[channel]
            if 2 * np.sum(abs(known - mean) > _FAR * std) > len(known):
                name = quote(names[channel]) if channel < len(names) else channel + 1
                text = (
                    f"Channel {name} mostly lies far from the {mean:.3g} ± {std:.3g} of training, so "
                    "the results mean little. Check its unit, and the order of the columns."
                )
                return [Note(text, "warning")]
        return []

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """(steps, channels) float32, with NaN where a value is not finite."""
        with np.errstate(over="ignore"):
            scaled = ((values - np.array(self.mean)) / np.array(self.std)).clip(-CLIP, CLIP)
        return np.where(np.isfinite(values), scaled, np.nan).astype(np.float32)


def with_differences(x: Tensor, diff_std: Tensor) -> Tensor:
    """(B, T, C) to (B, 2C, T): each value, and its scaled difference from the step before."""
    before = torch.cat([x[:, :1], x[:, :-1]], 1)
    return torch.cat([x, (x - before) / diff_std], 2).transpose(1, 2)


def _moments(column: np.ndarray) -> tuple[float, float]:
    known = column[np.isfinite(column)]
    if not len(known):
        return 0.0, 1.0
    # One wild reading must not flatten the rest. Rare spikes on a flat line are the signal, though.
    low, high = np.quantile(known, [_OUTLIER, 1 - _OUTLIER], method="nearest")
    winsorised = known.clip(2 * low - high, 2 * high - low) if low < high else known
    winsorised = winsorised.clip(-1e150, 1e150)
    return float(winsorised.mean()), float(winsorised.std()) if np.ptp(winsorised) > 1e-150 else 1.0
