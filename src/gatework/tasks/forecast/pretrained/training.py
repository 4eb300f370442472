"""Train the network on generated series: `python -m gatework.tasks.forecast.pretrained.training OUT`."""

import argparse
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from gatework.base.output import atomic_write
from gatework.tasks.forecast.pretrained import generator
from gatework.tasks.forecast.pretrained.features import Features, context_length
from gatework.tasks.forecast.pretrained.filters import WINDOW
from gatework.tasks.forecast.pretrained.network import LONGEST_HORIZON, PretrainedNetwork, pinball_loss

STEPS = 64_000
TOKENS = 2048  # the LSTM's steps in a batch, over all rows
STEPS_AHEAD = 3  # drawn for each origin
LEARNING_RATE = 1.5e-3
DECAY = 0.7  # the last share of the steps, in which the learning rate falls to zero
SAVE_EVERY = 1000


@dataclass(frozen=True)
class Family:
    """A kind of batch."""

    share: float  # in proportion to the others
    periods: tuple[tuple[int, ...], ...]  # one is drawn; none at all means random periods
    lengths: tuple[int, int]
    horizon: int  # the usual longest; now and then a batch looks further
    generate: Callable[[generator.Draw, tuple[int, ...]], np.ndarray] = generator.operational


def _economic(year: int) -> Callable[[generator.Draw, tuple[int, ...]], np.ndarray]:
    return partial(generator.economic, year=year)


_HOURLY = ((24, 168), (24, 168), (24, 168), (24, 168), (24,), (48, 336), (96, 672))
_ANY_CALENDAR = ((), (), (7, 365), (7, 365), (12,), (52,), (24, 168), (24, 168), (24,))
FAMILIES = (
    Family(0.13, ((),), (16, 50), 8, _economic(1)),
    Family(0.14, ((4,),), (28, 110), 10, _economic(4)),
    Family(0.24, ((12,),), (48, 260), 26, _economic(12)),
    Family(0.025, ((52,),), (110, 400), 56, _economic(52)),
    Family(0.015, ((),), (60, 400), 30, _economic(12)),
    Family(0.02, ((5,), (7,), (5, 261), (7, 365)), (100, 900), 60, _economic(120)),
    Family(0.035, ((),), (40, 512), 48),
    Family(0.03, ((12,), (52,), (52,), (4,)), (40, 260), 26),
    Family(0.085, ((7, 365), (7, 365), (7, 365), (7,), (5, 261)), (100, 3000), 45),
    Family(0.045, _HOURLY, (150, 2500), 100),
    Family(0.045, (), (60, 2000), 100),
    Family(0.01, ((12,), (52,)), (60, 400), 26, generator.environmental),
    Family(0.065, ((7, 365),), (400, 3000), 30, generator.environmental),
    Family(0.04, _HOURLY, (200, 2000), 100, generator.environmental),
    Family(0.075, _HOURLY, (300, 2000), 100, generator.activity),
    Family(0.04, _ANY_CALENDAR, (40, 700), 60, generator.cyclic),
)
# Large events are too rare in those to be learned, so some of the later batches are full of them.
EVENTS_AFTER, EVENTFUL_EVERY, JUMPY_EVERY = 9000, 6, 18
EVENTFUL = (
    Family(0.15, ((12,), (12,), (4,), (7,)), (40, 80), 14),
    Family(0.25, ((52,),), (150, 300), 52),
    Family(0.20, ((7, 365),), (800, 2500), 200),
    Family(0.25, ((24, 168), (24, 168), (24,)), (300, 1500), 168),
    Family(0.05, ((),), (40, 300), 24),
    Family(0.10, (), (150, 2000), 150),
)
JUMPY = (Family(1.0, ((), (5,), (5, 261), (5, 261), (7,), (7, 365), (7, 365)), (100, 700), 28),)

Kind = Literal["usual", "eventful", "jumpy"]


class Batch(NamedTuple):
    history: Tensor  # (B, T)
    periods: tuple[int, ...]
    origins: Tensor  # (O,) places in the LSTM's window
    steps: Tensor  # (O, K) ahead of each origin
    actual: Tensor  # (B, O, K)


def draw_batch(random: np.random.Generator, kind: Kind = "usual") -> Batch:
    families = {"usual": FAMILIES, "eventful": EVENTFUL, "jumpy": JUMPY}[kind]
    shares = np.array([family.share for family in families])
    family = families[random.choice(len(families), p=shares / shares.sum())]
    periods = family.periods[random.integers(len(family.periods))] if family.periods else _any_periods(random)
    # Few different lengths, since torch compiles a matrix multiplication for each shape.
    length = min(8 * round(_log_uniform(random, *family.lengths) / 8), context_length(periods))
    horizon = min(family.horizon * (8 if random.random() < 0.08 else 1), LONGEST_HORIZON)
    window, cycle = min(length, WINDOW), max(periods, default=1)
    draw = generator.Draw(random, TOKENS // window, length + horizon)
    if kind == "jumpy":
        series = generator.jumpy(draw)
    elif kind == "eventful":
        phases = random.integers(cycle, size=random.integers(1, 3 + cycle // 50))
        series = generator.eventful(draw, periods, phases)
    else:
        series = family.generate(draw, periods)

    # Where the history is longer than the window, the LSTM's first steps are no origins that users meet.
    origins = np.arange(2 if length == window else 24, window)
    times = length - window + origins
    # Near steps are drawn more often than far ones.
    steps = 1 + (horizon * random.random((len(origins), STEPS_AHEAD)) ** 1.5).astype(int)
    if kind == "eventful" and periods:  # one step from each origin aims at a spike, if one is within reach
        aimed = 1 + (random.choice(phases, len(origins)) - times - 1) % cycle
        steps[:, 0] = np.where(aimed <= horizon, aimed, steps[:, 0])
    history = generator.with_gaps(draw, series)[:, :length]
    actual = series[:, times[:, None] + steps]
    # A history that has not yet moved says nothing of its scale.
    moved = (np.abs(history - history[:, :1]) > 0).cumsum(1)[:, times] > 0
    actual[~moved] = np.nan
    return Batch(torch.from_numpy(history), periods, *map(torch.from_numpy, (origins, steps, actual)))


def batch_loss(network: PretrainedNetwork, batch: Batch) -> Tensor:
    features = Features(batch.history, batch.periods)
    with torch.autocast("cpu", torch.bfloat16):
        states = network.encode(network.embedded(features))[:, int(batch.origins[0]) :]
        prediction = network.decode(features, states, batch.origins, batch.steps)
    actual = (batch.actual - features.centre[..., None]) / features.unit[..., None]
    return pinball_loss(prediction, actual.float())


def train(network: PretrainedNetwork, steps: int, seed: int, checkpoint: Path) -> Iterator[tuple[int, float]]:
    """Train for `steps`, going on from `checkpoint` if it exists. Yields each save's step and median loss."""
    # Muon for the hidden matrices; AdamW for biases, and for layers of which a batch uses only a part.
    matrices = [
        p
        for layer in (network.lstm, network.read_state, network.mix)
        for p in layer.parameters()
        if p.ndim == 2
    ]
    others = [p for p in network.parameters() if not any(p is matrix for matrix in matrices)]
    optimisers = [
        torch.optim.Muon(matrices, weight_decay=0.04, ns_steps=4, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0.01, fused=True),
    ]
    parts: list[torch.nn.Module | torch.optim.Optimizer] = [network, *optimisers]
    done, losses = 0, []
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        if saved["run"] != (steps, seed):
            raise SystemExit(
                f"{checkpoint} is from a run with other --steps or --seed; delete it to start anew"
            )
        done = saved["done"]
        for part, state in zip(parts, saved["states"], strict=True):
            part.load_state_dict(state)
    for step in range(done + 1, steps + 1):
        loss = batch_loss(network, draw_batch(np.random.default_rng([seed, step]), _kind(step)))
        rate = LEARNING_RATE * min(step / 100, 1, (1 - (step - 1) / steps) / DECAY)
        network.zero_grad()
        loss.backward()
        if torch.nn.utils.clip_grad_norm_(network.parameters(), 0.3).isfinite():
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = rate
                optimiser.step()
        losses.append(loss.item())
        if step % SAVE_EVERY == 0 or step == steps:
            with atomic_write(checkpoint) as file:
                torch.save(
                    {"run": (steps, seed), "done": step, "states": [p.state_dict() for p in parts]}, file
                )
            yield step, float(np.median(losses))
            losses.clear()


def _kind(step: int) -> Kind:
    if step <= EVENTS_AFTER:
        return "usual"
    if step % EVENTFUL_EVERY == 0:
        return "eventful"
    return "jumpy" if step % JUMPY_EVERY == 3 else "usual"


def _log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))


def _any_periods(random: np.random.Generator) -> tuple[int, ...]:
    first = round(_log_uniform(random, 2, 400))
    if random.random() < 0.6:
        return (first,)
    return first, first * int(random.integers(2, 13)) + int(random.integers(first)) * int(
        random.random() < 0.4
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the weights' file; a stopped run resumes from OUT.checkpoint")
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # the order of sums, and so the result, depends on the number of threads
    torch.set_flush_denormal(True)
    torch.manual_seed(arguments.seed)
    network, checkpoint = PretrainedNetwork(), Path(f"{arguments.out}.checkpoint")
    for step, loss in train(network, arguments.steps, arguments.seed, checkpoint):
        print(f"Step {step} of {arguments.steps}: loss {loss:.4f}", flush=True)
    with atomic_write(arguments.out) as file:
        file.write(safetensors.torch.save({name: each.half() for name, each in network.state_dict().items()}))
    checkpoint.unlink()


if __name__ == "__main__":
    main()
