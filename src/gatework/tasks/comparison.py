"""Trains one task with each cell, under one budget and several seeds, and measures what each costs."""

import multiprocessing
import statistics
import sys
import time
import timeit
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import nn

from gatework import tasks
from gatework.base.progress import Progress
from gatework.layers import Stream
from gatework.layers.anatomy import Passage, reach
from gatework.layers.sequence import SequenceLayer
from gatework.tasks.cells import LAYERS
from gatework.tasks.loading import TASKS
from gatework.tasks.passages import Quality, passages_of, quality_of

HEADER = ["Cell", "Quality", "Parameters", "Training speed", "Streaming step", "Peak memory", "Reach"]
_TOLERATED = 0.02  # the share of quality that a small device may give up


@dataclass(frozen=True)
class Trial:
    """One cell and one seed."""

    quality: Quality
    parameters: int
    steps_per_second: float
    latency: float  # seconds for one step of one row through the recurrent layers
    memory: int  # bytes that training added to the process at its peak
    reach: int  # input steps


@dataclass(frozen=True)
class Comparison:
    trials: Mapping[str, Sequence[Trial]]  # by cell, in order of seed

    @property
    def quality(self) -> Quality:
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
                f"{self.median(cell, 'memory') / 2**20:,.0f} MB",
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
    task: str, data: Sequence[Path], options: dict[str, Any], seeds: int, progress: Progress
) -> Comparison:
    """`options` go to the task's constructor. Each cell has its own process, so that its memory shows."""
    trials: dict[str, list[Trial]] = {cell: [] for cell in LAYERS}
    progress.advance("Comparing", 0)
    for cell, found in trials.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            for seed in range(seeds):
                found.append(pool.submit(_trial, task, data, options | {"cell": cell, "seed": seed}).result())
                done = sum(map(len, trials.values())) / (seeds * len(trials))
                progress.advance("Comparing", done, f"{cell.upper()}, seed {seed}")
    return Comparison(trials)


class _Stopwatch(Progress):
    """Counts the training loop's steps and the time between them."""

    def __init__(self) -> None:
        self.intervals: list[float] = []
        self._last: tuple[str, float] = ("", 0.0)

    def warn(self, text: str) -> None:
        """What would be said about one model is not about the comparison."""

    def advance(self, stage: str, done: float, detail: str = "") -> None:
        if detail.startswith("step ") and done < 1:
            if stage == self._last[0]:
                self.intervals.append(time.perf_counter() - self._last[1])
            self._last = stage, time.perf_counter()


_baseline: list[int] = []  # this process's peak before its first training


def _peak_bytes() -> int:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _trial(task: str, data: Sequence[Path], options: dict[str, Any]) -> Trial:
    model = getattr(tasks, TASKS[task])(**options)
    model.progress = stopwatch = _Stopwatch()
    if not _baseline:
        LAYERS[options["cell"]](1, 1)(torch.zeros(2, 1))[0].sum().backward()  # compiling is not training
        _baseline.append(_peak_bytes())
    model.fit(*data) if task in ("text", "translate") else model.fit(data if len(data) > 1 else data[0])
    memory, speed = _peak_bytes() - _baseline[0], 1 / statistics.median(stopwatch.intervals or [np.inf])
    passages = passages_of(model, data[0])
    layers = list({id(passage.layer): passage.layer for passage in passages}.values())
    longest: list[Passage] = sorted(passages, key=lambda passage: -len(passage.x))[:3]
    return Trial(
        quality_of(model),
        sum(tensor.numel() for tensor in _network(model).parameters()),
        speed,
        sum(map(_latency, layers)),
        memory,
        round(statistics.median(map(reach, longest))),
    )


def _network(model: Any) -> nn.Module:
    return model.network_ if hasattr(model, "network_") else model.model_.network


def _latency(layer: SequenceLayer) -> float:
    """A bidirectional layer cannot stream, so one direction of the same size is timed."""
    one_way = type(layer)(layer.input_size, layer.hidden_size, layer.num_layers, init="torch")
    stream, x = Stream(one_way), np.zeros((1, layer.input_size), np.float32)
    return min(timeit.repeat(lambda: stream.step(x), number=100, repeat=10)) / 100
