"""The network's decoder for large data: it corrects each step ahead from the same phase of earlier seasons.

One set of weights serves every step, so it learns from far more examples than those of a patch do.
Shapes: B windows, H steps ahead, K seasons back, C candidates, F features.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gatework.tasks.forecast.data.panel import LONGEST_LOOKBACK
from gatework.tasks.forecast.data.windows import Batch, View

MOST_SEASONS = (28, 5)  # that are read, of the shorter and of the longer period
LONGEST_HORIZON = 100  # the cost grows with it, and beyond this it is most of the training's
SINGLE_SEASONS, TRIMMED_SEASONS = 7, 13  # the last ones: each a candidate, and those in the trimmed mean
NEIGHBOURS = (-2, -1, 1, 2)  # phases
WIDTH = 48
REACH = 8.0  # in mean changes: a candidate that lies further off pulls no harder
OTHER_FEATURES = 7


def seasons_to_read(
    periods: tuple[int, ...], horizon: int, most_steps: int | None
) -> tuple[tuple[int, int], ...]:
    """`View.phases`, within `most_steps` of history."""
    steps = most_steps or LONGEST_LOOKBACK
    found = [
        (period, min(most, steps // period)) for period, most in zip(periods, MOST_SEASONS, strict=False)
    ]
    return tuple(each for each in found if each[1] >= 2 and horizon <= LONGEST_HORIZON)


class Phases(NamedTuple):
    features: Tensor  # (B, H, F)
    pulls: Tensor  # (B, H, C): each candidate's distance from the centre, over `mean_change`
    centre: Tensor  # (B, H): its own distance from the linear forecast, in the same unit


def at_last_level(history: Tensor, period: int) -> Tensor:
    """(B, steps), without its moving mean over a `period`, and with the last such mean in its place."""
    sums = functional.pad(history.double().cumsum(1), (1, 0))
    means = ((sums[:, period:] - sums[:, :-period]) / period).float()
    centred = (torch.arange(history.shape[1]) - period // 2).clamp(0, means.shape[1] - 1)
    return history - (means - means[:, -1:]).index_select(1, centred)


def phases(batch: Batch, linear: Tensor) -> Phases:
    """For the linear forecast (B, H)."""
    unit, ahead = batch.mean_change, torch.arange(linear.shape[1])
    history = at_last_level(batch.long_history, batch.view.phases[-1][0])
    real = batch.is_real(history.shape[1]).float()
    candidates, deviations, shorter = [linear[:, None]], [], torch.zeros_like(history[:, :1])
    for period, count in batch.view.phases:
        seasons, weights = (t[:, -period * count :].unflatten(1, (count, period)) for t in (history, real))
        weights = weights + 1e-3  # a history may be shorter than one season
        weights = weights / weights.sum(1, keepdim=True)
        mean, recent, phase = (seasons * weights).sum(1), seasons[:, -TRIMMED_SEASONS:], ahead % period
        trimmed = mean
        if count > 2:
            trimmed = (recent.sum(1) - recent.amax(1) - recent.amin(1)) / (recent.shape[1] - 2)
        # What a phase adds to the shorter season is noisy, and much like what its neighbours add.
        base = shorter[:, torch.arange(period) % shorter.shape[1]] * (period % shorter.shape[1] == 0)
        added = (mean + trimmed) / 2 - base
        nearby = added[:, (phase + torch.tensor(NEIGHBOURS)[:, None]) % period] + base[:, None, phase]
        own = torch.cat([seasons[:, -SINGLE_SEASONS:], mean[:, None], trimmed[:, None]], 1)
        candidates += [own.index_select(2, phase), nearby]
        deviations.append(((seasons - trimmed[:, None]).abs() * weights).sum(1).index_select(1, phase))
        shorter = mean

    # Older seasons may have had another size, so the centre keeps near the window's own forecasts.
    stacked, naive = torch.cat(candidates, 1), batch.naive_forecasts
    centre = stacked.mean(1).clamp(naive.amin(1) - unit, naive.amax(1) + unit)
    pulls = ((stacked - centre[:, None]) / unit[:, None]).clamp(-REACH, REACH)
    step = (ahead + 1.0).expand_as(linear)
    # On logarithms, the size of the changes means the same in every series.
    relative = (batch.scaling.scale.float() * unit).log().clamp(-8, 2) / 2 + 1
    by_window = [unit.log() / 2 + 0.5, real.mean(1, keepdim=True), relative * (batch.scaling.asinh_scale > 0)]
    others = [
        *((each / unit).log1p() for each in deviations),
        *(each.expand_as(linear) for each in by_window),
        *(centre.clamp(-4, 4), step.log() / 2 - 1, 1 / step, step / linear.shape[1]),
    ]
    features = torch.cat([3 * (pulls / 3).tanh(), torch.stack(others, 1)], 1)
    return Phases(features.mT, pulls.mT, (centre - linear) / unit)


class PhaseDecoder(nn.Module):
    """`size` is that of the network's state for a patch of `patch` steps."""

    def __init__(self, view: View, size: int, patch: int) -> None:
        super().__init__()
        candidates = 1 + sum(min(count, SINGLE_SEASONS) + 2 + len(NEIGHBOURS) for _, count in view.phases)
        self.read_phases = nn.Linear(candidates + len(view.phases) + OTHER_FEATURES, WIDTH)
        self.read_state = nn.Linear(size, WIDTH)
        self.places = nn.Parameter(torch.zeros(patch, WIDTH))
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.write = nn.Linear(WIDTH, 3 + candidates)
        for weight in self.write.parameters():
            nn.init.zeros_(weight)

    def forward(self, seen: Phases, states: Tensor) -> tuple[Tensor, Tensor]:
        """Additions to the network's two results, each (B, H), from its states (patches ahead, B, size)."""
        by_step = (self.read_state(states).transpose(0, 1)[:, :, None] + self.places).flatten(1, 2)
        hidden = functional.silu(self.read_phases(seen.features) + by_step[:, : seen.centre.shape[1]])
        outputs = self.write(hidden + functional.silu(self.mix(hidden)))
        own, log_scale, towards_centre, shares = outputs.tensor_split([1, 2, 3], dim=2)
        correction = own[..., 0] + towards_centre[..., 0] * seen.centre + 0.1 * (shares * seen.pulls).sum(2)
        return correction, log_scale[..., 0]
