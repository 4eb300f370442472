"""Trains one task with each cell, under one budget and several seeds, and measures what each costs."""

import multiprocessing
import re
import statistics
import sys
import timeit
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import stats

from gatework.base.errors import InputError
from gatework.base.progress import Progress
from gatework.layers import Stream
from gatework.layers.anatomy import reach
from gatework.layers.sequence import SequenceLayer
from gatework.tasks.cells import LAYERS
from gatework.tasks.estimator import Estimator, HeldOut
from gatework.tasks.inspection import sequences_of

CELLS = ("lstm", "gru", "rnn")
HEADER = ["Cell", "Quality", "Parameters", "Training speed", "Streaming step", "Peak memory", "Reach"]
_TOLERATED = 0.02  # the share of quality that a small device may give up


@dataclass(frozen=True)
class Trial:
    """One cell and one seed."""

    quality: HeldOut
    parameters: int
    steps_per_second: float
    latency: float  # seconds for one step of one row through the recurrent layers
    memory: int  # bytes that training added to the process at its peak
    reach: int  # input steps


@dataclass(frozen=True)
class Comparison:
    trials: Mapping[str, Sequence[Trial]]  # by cell, in order of seed

    @property
    def quality(self) -> HeldOut:
        return next(iter(self.trials.values()))[0].quality

    def scores(self, cell: str) -> np.ndarray:
        return np.array([trial.quality.value for trial in self.trials[cell]])

    def median(self, cell: str, measure: str) -> float:
        return statistics.median(getattr(trial, measure) for trial in self.trials[cell])

    @property
    def most_accurate(self) -> str:
        return (max if self.quality.higher_is_better else min)(
            self.trials, key=lambda c: self.scores(c).mean()
        )

    def within_noise(self, cell: str) -> bool:
        """Whether the 95% interval of its gap to the most accurate cell, paired by seed, holds zero."""
        differences = self.scores(cell) - self.scores(self.most_accurate)
        return bool(
            abs(differences.mean()) <= stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)
        )

    @property
    def for_small_device(self) -> str:
        """The fewest parameters, among cells that are nearly as good.

        Few seeds make almost anything "within noise", so that excuses only a gap of moderate size.
        """
        best = self.scores(self.most_accurate).mean()

        def good_enough(cell: str) -> bool:
            return abs(self.scores(cell).mean() - best) <= _TOLERATED * abs(best) * (
                1 + 1.5 * self.within_noise(cell)
            )

        return min(filter(good_enough, self.trials), key=lambda cell: self.median(cell, "parameters"))

    def rows(self) -> list[list[str]]:
        return [
            [
                cell.upper(),
                f"{self.scores(cell).mean():.3f} ± {self.scores(cell).std(ddof=1):.3f}",
                f"{self.median(cell, 'parameters'):,.0f}",
                f"{self.median(cell, 'steps_per_second'):,.1f} steps/s",
                f"{self.median(cell, 'latency') * 1e6:,.1f} µs",
                f"{self.median(cell, 'memory') / 2**20:,.1f} MB",
                f"{self.median(cell, 'reach'):,.0f} steps",
            ]
            for cell in self.trials
        ]

    def advice(self) -> list[str]:
        best, small = self.most_accurate, self.for_small_device
        tied = [cell.upper() for cell in self.trials if cell != best and self.within_noise(cell)]
        lead = (
            f"The gap to the {' and the '.join(tied)} is within noise."
            if tied
            else "Its lead is beyond noise."
        )
        if np.ptp([self.scores(cell).mean() for cell in self.trials]) < 1e-9:
            lead = "All three score the same, so the recurrent layer makes no difference here."
        share = self.median(small, "parameters") / self.median(best, "parameters")
        reason = f"It is nearly as good with {share:.0%} of the parameters."
        if small == best:
            reason = (
                "It is the smallest." if small == "rnn" else "The smaller cells fall behind it on average."
            )
        return [
            f"For accuracy: the {best.upper()}. {lead}",
            f"For a small device: the {small.upper()}. {reason}",
        ]


def compare(
    model: Estimator[Any], data: Sequence[Path], fitting: dict[str, Any], seeds: int, progress: Progress
) -> Comparison:
    """Train copies of `model`, with `fitting` for their `fit`. A process for each cell shows its memory."""
    trials: dict[str, list[Trial]] = {cell: [] for cell in CELLS}
    progress.advance("Comparing", 0)
    for cell, found in trials.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            for seed in range(seeds):
                twin = replace(model).set_params(cell=cell, seed=seed, **model.cell_alone)
                found.append(pool.submit(_trial, twin, data, fitting).result())
                done = sum(map(len, trials.values())) / (seeds * len(trials))
                progress.advance("Comparing", done, f"{cell.upper()}, seed {seed}")
    return Comparison(trials)


class _Stopwatch(Progress):
    def __init__(self) -> None:
        self.seconds: list[float] = []  # of each training step

    def warn(self, text: str) -> None:
        """What would be said about one model is not about the comparison."""

    def stepped(self, seconds: float) -> None:
        self.seconds.append(seconds)


_baseline: list[int] = []  # this process's peak before its first training


def _peak_bytes() -> int:
    """This process's peak resident memory, or 0 where the system does not tell."""
    with suppress(OSError, TypeError):  # on Linux, getrusage would start from the parent's peak
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024  # type: ignore[index]
    with suppress(ImportError):
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return 0


def _trial(model: Estimator[Any], data: Sequence[Path], fitting: dict[str, Any]) -> Trial:
    model.progress = stopwatch = _Stopwatch()
    if not _baseline:
        LAYERS[model.cell](1, 1)(torch.zeros(2, 1))[0].sum().backward()  # compiling is not training
        _baseline.append(_peak_bytes())
    model.fit(list(data), **fitting)
    if model.held_out_ is None:
        raise InputError("There is too little data to hold some out, so the cells cannot be compared.")
    parameters = sum(tensor.numel() for tensor in model.network_.parameters())
    # At the least, training holds each weight, its gradient, Adam's two moments and the best weight so far.
    memory = max(_peak_bytes() - _baseline[0], 5 * 4 * parameters)
    sequences = sequences_of(model, data[0])
    layers = {id(each.layer): each.layer for each in sequences}.values()
    longest = sorted(sequences, key=lambda each: -len(each.x))[:3]
    return Trial(
        model.held_out_,
        parameters,
        1 / statistics.median(stopwatch.seconds or [np.inf]),
        sum(map(_latency, layers)),
        memory,
        round(statistics.median(map(reach, longest))),
    )


def _latency(layer: SequenceLayer) -> float:
    """A bidirectional layer cannot stream, so one direction of the same size is timed."""
    one_way = type(layer)(layer.input_size, layer.hidden_size, layer.num_layers, init="torch")
    stream, x = Stream(one_way), np.zeros((1, layer.input_size), np.float32)
    return min(timeit.repeat(lambda: stream.step(x), number=100, repeat=10)) / 100
