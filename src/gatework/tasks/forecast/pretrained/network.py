"""The network: an LSTM reads how the candidates have fared, and a small decoder weighs them for each step.

Shapes: B series, T steps, W steps of the LSTM's window, O origins, K or H steps ahead, Q quantiles.
"""

import bisect
from collections.abc import Callable, Sequence
from importlib import resources
from statistics import NormalDist
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from gatework.layers import LSTM
from gatework.tasks.forecast.pretrained import features as layout
from gatework.tasks.forecast.pretrained.features import Features
from gatework.tasks.forecast.pretrained.filters import signed_log

QUANTILES = (0.005, 0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975, 0.995)
MEDIAN = QUANTILES.index(0.5)
LONGEST_HORIZON = 720  # in training; further steps are weighed as this one is
WEIGHTS = "weights.safetensors"
ARCHITECTURE = 2  # for model files: it names these features and layers. Other ones need a migration

_NORMAL = NormalDist()
_SCORES = tuple(_NORMAL.inv_cdf(level) for level in QUANTILES)
_EMBEDDING, _HIDDEN, _DECODER = 80, 96, 128
# The decoder's outputs, before two for each candidate: log spread, gaps between quantiles, shift of the
# median, shift of the mean and its pull to each average, a weight for each slope, and how far
# a candidate's usual error counts against it.
_OUTPUTS = (1, len(QUANTILES) - 1, 1, 1, 3, layout.SLOPES, 1)


class Prediction(NamedTuple):
    """A forecast distribution for each step ahead.

    Attributes:
        quantiles: (B, H, Q), at the levels in `QUANTILES`. They never cross.
        mean: (B, H).
        scale: (B, 1) a usual one-step error of the history; zero if the history is constant.
    """

    quantiles: Tensor
    mean: Tensor
    scale: Tensor

    @property
    def median(self) -> Tensor:
        """(B, H)."""
        return self.quantiles[..., MEDIAN]

    def quantile(self, level: float) -> Tensor:
        """(B, H) at any level, by interpolation between the normal scores of `QUANTILES`.

        Args:
            level: A probability, above 0 and below 1.
        """
        score = _NORMAL.inv_cdf(level)
        above = min(max(bisect.bisect(_SCORES, score), 1), len(_SCORES) - 1)
        share = (score - _SCORES[above - 1]) / (_SCORES[above] - _SCORES[above - 1])
        lower, upper = self.quantiles[..., above - 1], self.quantiles[..., above]
        return lower + share * (upper - lower)

    def transformed(self, function: Callable[[Tensor], Tensor]) -> "Prediction":
        """The distribution of a rising function of the values.

        Its mean is by Swanson's rule, from three quantiles, since an exponential magnifies the outer ones.

        Args:
            function: Acts on each element, as `torch.exp` does.
        """
        moved = self._replace(quantiles=function(self.quantiles))
        return moved._replace(mean=0.4 * moved.median + 0.3 * (moved.quantile(0.1) + moved.quantile(0.9)))


class PretrainedNetwork(nn.Module):
    """A forecaster for any single series. `load_pretrained` gives one with the trained weights."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(layout.STEP_INPUTS + 4 * layout.CANDIDATES, _EMBEDDING)
        self.lstm = LSTM(_EMBEDDING, _HIDDEN, num_layers=2, batch_first=True)
        self.read_state = nn.Linear(_HIDDEN + _EMBEDDING, _DECODER)
        self.read_horizon = nn.Linear(layout.HORIZON_INPUTS, _DECODER, bias=False)
        self.read_candidates = nn.Linear(layout.SLOPES + layout.CANDIDATES, _DECODER, bias=False)
        self.mix = nn.Linear(_DECODER, _DECODER)
        self.head = nn.Linear(_DECODER, sum(_OUTPUTS) + 2 * layout.CANDIDATES)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, history: Tensor, periods: Sequence[int], horizon: int) -> Prediction:
        """Forecast the steps after each row, in the data's units and in float64.

        Args:
            history: (B, T) values, with NaN for gaps and for padding on the left. Only the last
                `context_length(periods)` steps are read, and a row with no value among them gives NaN.
            periods: The calendar's seasonal periods in steps, such as `(12,)` or `(24, 168)`, whether or
                not the series shows them. The two shortest are used.
            horizon: H, the number of steps. A step's forecast does not depend on it.
        """
        features = Features(history, periods)
        inputs, last = self._left_aligned(features)
        states = self.encode(inputs)
        state = states.gather(1, last[..., None].expand(-1, -1, states.shape[2]))
        origin = torch.tensor([features.age.shape[1] - 1], device=history.device)
        steps = torch.arange(1, horizon + 1, device=history.device)[None]
        quantiles, mean, scale = (each[:, 0].double() for each in self.decode(features, state, origin, steps))
        centre, unit = features.centre, features.unit
        return Prediction(centre[..., None] + unit[..., None] * quantiles, centre + unit * mean, unit * scale)

    def inputs(self, history: Tensor, periods: Sequence[int]) -> Tensor:
        """The input of `self.lstm`, (B, W, I). A row with fewer than W steps comes first, then padding.

        Args:
            history: As for `forward`.
            periods: As for `forward`.
        """
        return self._left_aligned(Features(history, periods))[0]

    def embedded(self, features: Features) -> Tensor:
        """(B, W, I). A period that is absent has no candidates, and its columns of weights are skipped."""
        inputs = features.inputs
        return functional.silu(
            functional.linear(inputs, self.embed.weight[:, : inputs.shape[2]], self.embed.bias)
        )

    def encode(self, inputs: Tensor) -> Tensor:
        """(B, W, I) to the states that `decode` takes."""
        return torch.cat([self.lstm(inputs)[0], inputs], 2)

    def states(self, features: Features) -> Tensor:
        """What `decode` takes at every step of the window, for rows that may be padded on the left."""
        inputs, last = self._left_aligned(features)
        states, final = self.encode(inputs), inputs.shape[1] - 1
        places = (torch.arange(final + 1, device=last.device) - final + last).clamp_min(0)
        return states.gather(1, places[..., None].expand(-1, -1, states.shape[2]))

    def decode(self, features: Features, states: Tensor, origins: Tensor, steps: Tensor) -> Prediction:
        """Forecasts (B, O, K, ...) in the features' units, for `steps` (O, K) after `origins` (O,)."""
        scale = features.scale.index_select(1, origins)[..., None, None]
        candidates, reference = features.candidates(origins, steps)
        candidates, trends = (candidates - reference) / scale, features.trends(origins, steps)
        count = candidates.shape[3]

        seen = signed_log(torch.cat([trends, candidates], 3))
        hidden = functional.linear(seen, self.read_candidates.weight[:, : layout.SLOPES + count])
        hidden = hidden + self.read_state(states)[:, :, None]
        hidden = functional.silu(
            hidden + self.read_horizon(features.horizon_inputs(_within_training(steps, features)))
        )
        hidden = hidden + functional.silu(self.mix(hidden))
        fixed = sum(_OUTPUTS)
        first = torch.arange(fixed + count, device=steps.device)
        rows = torch.cat([first, first[fixed:] + layout.CANDIDATES])
        outputs = functional.linear(hidden, self.head.weight[rows], self.head.bias[rows]).float()
        log_spread, log_gaps, shift, mean_shift, pulls, slopes, trust, logits, extra = outputs.split(
            [*_OUTPUTS, count, count], 3
        )

        # A softmax can ignore a wild candidate altogether; free weights can reach beyond the candidates.
        record = features.record.index_select(1, origins)[:, :, None]
        mixture = ((2 * (logits - (1 + trust) * record)).softmax(3) * candidates).sum(3, keepdim=True)
        beyond = (extra * (candidates - mixture.detach()).clamp(-6, 6)).sum(3, keepdim=True)
        spread = log_spread.clamp(-8, 8).exp() * steps[..., None] ** 0.25
        median = (
            mixture + 0.1 * (beyond + (slopes * trends).sum(3, keepdim=True)) + 0.3 * shift * spread.detach()
        )
        gaps = 0.7 * spread * log_gaps.clamp(-8, 8).exp()
        edges = functional.pad(gaps, (1, 0)).cumsum(3)
        quantiles = median + (edges - edges[..., MEDIAN, None])

        fixed_median, width = median.detach(), gaps.detach().sum(3, keepdim=True)
        averages = (candidates[..., layout.AVERAGES] - fixed_median).clamp(-width, width)
        mean = fixed_median + 0.05 * mean_shift * width + 0.3 * (pulls * averages).sum(3, keepdim=True)
        return Prediction(reference + scale * quantiles, (reference + scale * mean)[..., 0], scale[..., 0])

    def _left_aligned(self, features: Features) -> tuple[Tensor, Tensor]:
        """The LSTM's input with the padding moved to the end, and (B, 1) the place of each last step."""
        inputs = self.embedded(features)
        final = inputs.shape[1] - 1
        last = features.age[:, -1:].clamp(0, final)
        places = (torch.arange(final + 1, device=last.device) + final - last).clamp_max(final)
        return inputs.gather(1, places[..., None].expand(-1, -1, inputs.shape[2])), last


def load_pretrained() -> PretrainedNetwork:
    """A new network with the weights that come with the package, in evaluation mode."""
    with torch.random.fork_rng(devices=[]):  # loading must not move the caller's random numbers
        network = PretrainedNetwork()
    network.load_state_dict(safetensors.torch.load((resources.files(__package__) / WEIGHTS).read_bytes()))
    return network.eval()


def pinball_loss(prediction: Prediction, actual: Tensor, weight: Tensor | float = 1.0) -> Tensor:
    """The training loss: the quantiles' pinball loss and the mean's Huber loss, as one number.

    Errors are divided by the predicted spread. That depends on the history alone, so every series and
    step counts alike and the best answer is still the true quantile. Use it for gradients only: its value
    also falls when the intervals merely widen, so it cannot compare two models.

    Args:
        prediction: The network's output.
        actual: (B, H) what happened, with NaN where it is unknown.
        weight: (B, H) or one number: a factor on each step's loss.
    """
    quantiles, counted = prediction.quantiles, ~actual.isnan() & (prediction.scale > 0)
    levels = quantiles.new_tensor(QUANTILES)
    # The tails' losses are small, and would otherwise be learned last.
    emphasis = quantiles.new_tensor([(_NORMAL.pdf(0) / _NORMAL.pdf(score)) ** 0.5 for score in _SCORES])
    emphasis[MEDIAN] = 3
    spread = (quantiles[..., -2] - quantiles[..., 1]).detach() / 4 + 0.2 * prediction.scale
    spread = torch.where(counted, spread, 1)
    errors = torch.where(counted[..., None], actual[..., None] - quantiles, 0)
    pinball = (errors * (levels - (errors < 0).to(levels.dtype))) @ (emphasis / emphasis.sum()) / spread
    missed = torch.where(counted, actual - prediction.mean, 0) / spread
    huber = functional.huber_loss(missed, torch.zeros_like(missed), reduction="none", delta=8.0)
    return ((pinball + 0.03 * huber) * weight).sum() / counted.sum().clamp_min(1)


def _within_training(steps: Tensor, features: Features) -> Tensor:
    """Steps beyond `LONGEST_HORIZON` become the last one within it that has the same phase."""
    period = max((p for p in features.periods if p <= LONGEST_HORIZON), default=1)
    folded = LONGEST_HORIZON - (period - 1) + (steps - LONGEST_HORIZON - 1) % period
    return torch.where(steps > LONGEST_HORIZON, folded, steps)
