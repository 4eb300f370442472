"""What a network reads at each step of a recording: the channels, their moving averages, and their drift."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from gatework.tasks.classify.sequences import Sequences
from gatework.tasks.labelling.scaling import Scaling

WINDOWS = (16, 256)  # steps in the moving averages that are read beside each value
FIRST_STEPS = 32  # of a series, whose mean is its starting level
_LEAST_NOISE = 0.1  # in standard deviations of a channel


def prepared(recordings: Sequence[np.ndarray], scaling: Scaling) -> Sequences:
    """Scaled. A gap repeats the value before it, and at a recording's start takes the mean."""
    lengths = [*map(len, recordings)]
    values = scaling(np.concatenate(recordings))
    if np.isnan(values).any():
        filled = pd.DataFrame(values).groupby(np.repeat(np.arange(len(lengths)), lengths)).ffill()
        values = np.nan_to_num(filled.to_numpy(np.float32))
    return Sequences.of(values, lengths)


def with_averages(x: Tensor, read: Tensor, history: int = 0) -> Tensor:
    """Each value and its moving averages, which smooth noise.

    Args:
        x: (B, history + T, channels)
        read: (B, T), how many steps of its series have been read with each. No average goes further back.
        history: The steps at the start that are only there to be averaged.

    Returns:
        (B, T, inputs)
    """
    sums = nn.functional.pad(x.double().cumsum(1), (0, 0, 1, 0))
    after, ends = sums[:, history + 1 :], torch.arange(history + 1, sums.shape[1])
    parts = [x[:, history:]]
    for window in WINDOWS:
        steps = read.clamp_max(window)
        before = sums.gather(1, (ends - steps)[..., None].expand_as(after))
        parts.append(((after - before) / steps[..., None]).float())
    return torch.cat(parts, 2)


def starting_levels(x: Tensor, read: Tensor, earlier: Tensor | float = 0.0) -> Tensor:
    """(B, T, channels), the mean of as many of its series' `FIRST_STEPS` as each step has seen.

    Args:
        x: (B, T, channels)
        read: As for `with_averages`.
        earlier: (B, 1, channels), the sum of those that came before `x`, where each row is a single series.
    """
    sums = nn.functional.pad((x * (read <= FIRST_STEPS)[..., None]).double().cumsum(1), (0, 0, 1, 0))
    begins = (torch.arange(1, sums.shape[1]) - read).clamp_min(0)
    own = sums[:, 1:] - sums.gather(1, begins[..., None].expand_as(x))
    return (own.float() + earlier) / read.clamp_max(FIRST_STEPS)[..., None]


def inputs_of(x: Tensor, drift: bool, start: int = 0, stop: int | None = None) -> Tensor:
    """For these steps of recordings (B, T, channels) that each start at their first.

    They are `with_averages`, and then with `drift` the `starting_levels`.
    """
    history, stop = min(start, max(WINDOWS)), min(stop or x.shape[1], x.shape[1])
    read = torch.arange(start + 1, stop + 1).expand(len(x), -1)
    inputs = with_averages(x[:, start - history : stop], read, history)
    if not drift:
        return inputs
    earlier = x[:, : min(start, FIRST_STEPS)].sum(1, keepdim=True)
    return torch.cat([inputs, starting_levels(x[:, start:stop], read, earlier)], 2)


class Drift(nn.Module):
    """Turns values into departures from their starting level, without the noise of single sensors.

    Wear moves many noisy sensors together, each from a level of its own. Given them all as they are, a
    network learns to tell its few training series apart by their noise.

    Attributes:
        filter: (channels, channels), from `noise_filter`.
    """

    filter: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("filter", torch.eye(channels))

    def forward(self, inputs: Tensor) -> Tensor:
        """From and to (B, T, inputs), with the starting levels last."""
        parts = inputs.unflatten(2, (-1, len(self.filter))) @ self.filter
        levels = parts[:, :, -1:]
        return torch.cat([parts[:, :, :-1] - levels, levels], 2).flatten(2)


def noise_filter(recordings: Sequences) -> Tensor:
    """A Wiener filter across the channels. What lasts from one step to the next counts as the signal."""
    rows = np.setdiff1d(np.arange(len(recordings.values)), recordings.starts)
    rows = rows[:: len(rows) // 2**17 + 1]
    now, before = (recordings.values[each].astype(np.float64) for each in (rows, rows - 1))
    noise = np.sqrt(np.square(now - before).sum(0) / (2 * max(len(rows), 1))).clip(min=_LEAST_NOISE)
    lasting = (now / noise).T @ (before / noise) / max(len(rows), 1)
    power, directions = np.linalg.eigh((lasting + lasting.T) / 2)
    gains = power.clip(min=0) / (power.clip(min=0) + 1)
    return torch.from_numpy((directions * gains) @ directions.T * noise / noise[:, None]).float()
