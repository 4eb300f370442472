"""Trains one task with each cell, under one budget and several seeds, and measures what each costs."""

import math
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
_TIED = 0.01  # a smaller share of quality is a tie, if it is within noise too


@dataclass(frozen=True)
class Trial:
    """One cell trained with one seed.

    Attributes:
        quality: The task's score on held-out data.
        parameters: Of the whole network.
        steps_per_second: Optimiser steps.
        latency: Seconds for one step of one row through the recurrent layers.
        memory: Bytes that training added to the process at its peak.
        reach: Input steps back at which the gradient is still 1% of its peak.
    """

    quality: HeldOut
    parameters: int
    steps_per_second: float
    latency: float
    memory: int
    reach: int


@dataclass(frozen=True)
class Comparison:
    """The results of `compare`. A `cell` is "lstm", "gru" or "rnn".

    Attributes:
        trials: For each cell, its trials in order of seed.
    """

    trials: Mapping[str, Sequence[Trial]]

    @property
    def quality(self) -> HeldOut:
        return next(iter(self.trials.values()))[0].quality

    def scores(self, cell: str) -> np.ndarray:
        """(seeds,), the held-out scores of `cell`."""
        return np.array([trial.quality.value for trial in self.trials[cell]])

    def median(self, cell: str, measure: str) -> float:
        """The median over the seeds of `cell` of the field of `Trial` that `measure` names."""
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
    def leaders(self) -> list[str]:
        """The most accurate cell and those that tie with it: equal as printed, or too close to tell."""
        best = self.scores(self.most_accurate).mean()

        def ties(cell: str) -> bool:
            mean = self.scores(cell).mean()
            close = abs(mean - best) <= _TIED * abs(best) and self.within_noise(cell)
            return close or self._printed(mean) == self._printed(best)

        return list(filter(ties, self.trials))

    def _printed(self, score: float) -> str:
        """Three decimals, or more where the scores are small enough to need them."""
        largest = max(abs(self.scores(cell).mean()) for cell in self.trials)
        return f"{score:.{2 - math.floor(math.log10(largest)) if 0 < largest < 0.1 else 3}f}"

    @property
    def for_small_device(self) -> str:
        """The fewest parameters, among cells that are nearly as good.

        Few seeds make almost anything "within noise", so that excuses only a gap of moderate size.
        """
        best = self.scores(self.most_accurate).mean()

        def good_enough(cell: str) -> bool:
            tolerated = _TOLERATED * (2.5 if self.within_noise(cell) else 1)
            return cell in self.leaders or abs(self.scores(cell).mean() - best) <= tolerated * abs(best)

        return min(filter(good_enough, self.trials), key=lambda cell: self.median(cell, "parameters"))

    def rows(self) -> list[list[str]]:
        """A row under `HEADER` for each cell."""
        return [
            [
                cell.upper(),
                f"{self._printed(self.scores(cell).mean())} ± {self._printed(self.scores(cell).std(ddof=1))}",
                f"{self.median(cell, 'parameters'):,.0f}",
                f"{self.median(cell, 'steps_per_second'):,.1f} steps/s",
                f"{self.median(cell, 'latency') * 1e6:,.1f} µs",
                f"{self.median(cell, 'memory') / 2**20:,.1f} MB",
                f"{self.median(cell, 'reach'):,.0f} steps",
            ]
            for cell in self.trials
        ]

    def advice(self) -> list[str]:
        """Which cell to choose for accuracy, and which for a small device."""
        return [f"For accuracy: {self._about_accuracy()}", f"For a small device: {self._about_size()}"]

    def _about_accuracy(self) -> str:
        leaders = self.leaders
        if len(leaders) == len(self.trials):
            return "a tie. All three score the same, as far as these seeds show."
        winner = f"a tie between {_named(leaders)}" if len(leaders) > 1 else _named(leaders)
        if close := [cell for cell in self.trials if cell not in leaders and self.within_noise(cell)]:
            return f"{winner}. The gap to {_named(close)} is within noise."
        return f"{winner}. {'Their' if len(leaders) > 1 else 'Its'} lead is beyond noise."

    def _about_size(self) -> str:
        small = self.for_small_device
        largest = max(self.leaders, key=lambda cell: self.median(cell, "parameters"))
        share = self.median(small, "parameters") / self.median(largest, "parameters")
        if share < 1:
            standing = "as accurate" if small in self.leaders else "nearly as good"
            return (
                f"{_named([small])}. It is {standing}, with {share:.0%} of {_named([largest])}'s parameters."
            )
        if any(self.median(cell, "parameters") < self.median(small, "parameters") for cell in self.trials):
            return f"{_named([small])}. Smaller cells fall behind it on average."
        return f"{_named([small])}. None is smaller."


def _named(cells: Sequence[str]) -> str:
    return " and ".join(f"the {cell.upper()}" for cell in cells)


def compare(
    model: Estimator[Any], data: Sequence[Path], fitting: dict[str, Any], seeds: int, progress: Progress
) -> Comparison:
    """Train a copy of a model for each cell and seed. Each cell has a process, so that its memory shows.

    Args:
        model: An untrained estimator, with the options that all copies share.
        data: The training files.
        fitting: Keyword arguments for `fit`.
        seeds: Runs of each cell; two or more.
        progress: Told of each run.
    """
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
