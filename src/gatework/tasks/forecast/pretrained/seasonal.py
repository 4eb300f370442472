"""Simple seasonal forecasts for one period: a level, and a profile taken from earlier cycles."""

from typing import NamedTuple

import torch
from torch import Tensor

from gatework.tasks.forecast.pretrained import filters, harmonics
from gatework.tasks.forecast.pretrained.filters import FAST, RECENT, SLOW, TINY, WINDOW, lagged

CANDIDATES = 18  # besides those of the harmonics
REFERENCE = 6  # the candidate that is the last value, moved by the long-run additive profile


class Season(NamedTuple):
    """Candidate c from origin t is `level[t, c] * gain[u, c] + offset[u, c]`.

    Here u is the last step up to t that has the phase of the step to forecast.
    """

    period: int
    level: Tensor  # (B, W, CANDIDATES)
    gain: Tensor  # (B, at most W + period, CANDIDATES)
    offset: Tensor  # the same
    seen: Tensor  # (B, W): whether a whole cycle has passed
    profile: Tensor  # (B, T): the long-run additive profile, or zero before a whole cycle has passed
    smooth: harmonics.Harmonics

    def candidates(self, origins: Tensor, steps: Tensor) -> Tensor:
        """(B, O, K, CANDIDATES), for `origins` (O,) in the window and `steps` (O, K) ahead."""
        back = (self.period - 1) - (steps - 1) % self.period
        same = (origins[:, None] + (self.offset.shape[1] - self.level.shape[1]) - back).clamp_min(0)
        gain, offset = (
            table.index_select(1, same.flatten()).unflatten(1, same.shape)
            for table in (self.gain, self.offset)
        )
        return torch.addcmul(offset, self.level.index_select(1, origins)[:, :, None], gain)


def decompose(x: Tensor, zero: Tensor, weight: Tensor, age: Tensor, period: int) -> Season:
    """The candidates' parts for `x` (B, T), in which the data's zero lies at `zero` (B, 1)."""
    started, seen = age >= 0, age >= period - 1
    sums = filters.moving_sum(torch.stack([x, (x - zero).abs()], 1) * started[:, None], period) / period
    # The first cycle is measured from its own mean. That looks ahead, so nothing is used until `seen`.
    steps = torch.arange(x.shape[1], device=x.device)
    whole = (steps + (period - 1 - age).clamp_min(0)).clamp_max(x.shape[1] - 1)
    mean, size = sums.gather(2, whole[:, None].expand(-1, 2, -1)).unbind(1)
    last = (x - mean) * started
    relative = last / size.clamp_min(TINY) * (mean - zero).sign()

    second = torch.where(age >= period, lagged(last, period), last)
    third = torch.where(age >= 2 * period, lagged(last, 2 * period), (last + second) / 2)
    median = filters.median_of_three(last, second, third)
    older = [torch.where(age >= k * period, lagged(last, k * period), median) for k in range(1, 6)]
    six = torch.stack([last, *older], 1)
    trimmed = (six.sum(1) - six.amax(1) - six.amin(1)) / 4
    both, trust = torch.stack([last, relative], 1), torch.where(seen, weight, weight / 2)
    fast, fast_ratio = filters.smoothed_by_phase(both, trust, 0.3, period, 4).unbind(1)
    slow, slow_ratio = filters.smoothed_by_phase(both, trust, 0.04, period, 6).unbind(1)
    narrow, wide = (
        _across_phases(slow, started, period, reach) for reach in (1 + period // 48, max(period // 14, 1))
    )
    profiles = torch.stack([fast, slow, narrow, median], 1)
    ratios = torch.stack([fast_ratio, slow_ratio], 1).clamp_min(-0.95)

    # Levels of the seasonally adjusted series. Channels: fast, slow, narrow, median, and the two ratios.
    active, recent = seen[:, None, -RECENT:], x[:, None, -RECENT:]
    own_ratios = ratios[..., -RECENT:] * active
    divided = (recent + zero[..., None] * own_ratios) / (1 + own_ratios)
    adjusted = torch.cat([recent - profiles[..., -RECENT:] * active, divided], 1)
    now, cycle = adjusted[..., -WINDOW:], mean[:, -WINDOW:]
    quick, steady = filters.smoothed(adjusted, weight, FAST), filters.smoothed(adjusted[:, 1:3], weight, SLOW)
    robust = filters.moving_median(adjusted[:, 3], age[:, -RECENT:])[:, -WINDOW:]
    calm = filters.smoothed((x - trimmed * seen)[:, None], weight, 0.12 if period < 24 else 0.025)[:, 0]
    nothing = torch.zeros_like(cycle)
    additive = [
        (nothing, x),
        (nothing, torch.where(age >= period, lagged(x, period), x)),
        (cycle, last),
        (cycle, median),
        (cycle, wide),
        (now[:, 0], fast),
        (now[:, 1], slow),
        (quick[:, 0], fast),
        (quick[:, 1], slow),
        (quick[:, 2], narrow),
        (steady[:, 0], slow),
        (steady[:, 1], narrow),
        (robust, median),
        (calm, trimmed),
    ]
    span = WINDOW + period
    level = torch.cat([torch.stack([level for level, _ in additive], 1), now[:, 4:], quick[:, 4:]], 1)
    added = torch.stack([profile[:, -span:] for _, profile in additive], 2)
    scaled = ratios[..., -span:].repeat(1, 2, 1).mT
    gain = 1 + torch.cat([torch.zeros_like(added), scaled], 2)
    offset = torch.cat([added, -zero[..., None] * scaled], 2)
    smooth = harmonics.fit(x, slow, mean, weight, seen, period)
    return Season(period, level.mT.contiguous(), gain, offset, seen[:, -WINDOW:], slow * seen, smooth)


def _across_phases(profile: Tensor, started: Tensor, period: int, reach: int) -> Tensor:
    """The mean over `reach` phases on each side. The later phases come from the cycle before."""
    both = torch.stack([profile * started, started.float()], 1)
    sums = filters.moving_sum(both, reach + 1) + lagged(filters.moving_sum(both, reach), period - reach)
    return sums[:, 0] / sums[:, 1].clamp_min(1)
