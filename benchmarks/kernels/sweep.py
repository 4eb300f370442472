"""Random cases beside torch, worst first: the search for slow corners."""

import math
import statistics

import numpy as np

from benchmarks.kernels.case import Case
from benchmarks.kernels.speed import TORCH
from benchmarks.kernels.table import duration, heading, row
from benchmarks.kernels.turns import Entry, arena

# A draw beyond either is drawn again, so that the sweep takes minutes and not days.
MOST_OPERATIONS, MOST_LAYER_STEPS = 1e10, 6000
AVX2 = {
    "GATEWORK_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def draw(random):
    def size(least, most):
        return round(math.exp(random.uniform(math.log(least), math.log(most))))

    while True:
        shape = (size(1, 5000), size(1, 512), size(1, 512), size(4, 1024))
        stack = {
            "layers": int(random.choice([1, 1, 2, 3])),
            "directions": int(random.choice([1, 1, 2])),
            "ragged": str(random.choice(["", "", "", "packed", "lengths"])),
        }
        options = {"cell_modules": True} if random.random() < 0.2 else stack
        case = Case(
            str(random.choice(["LSTM", "GRU", "RNN"])),
            *shape,
            str(random.choice(["train", "infer"])),
            **options,
        )
        if (
            case.operations <= MOST_OPERATIONS
            and case.steps * case.layers * case.directions <= MOST_LAYER_STEPS
        ):
            return case, int(random.integers(1, 3))


def describe(case, threads):
    words = [
        case.kind + "Cell" * case.cell_modules,
        case.mode,
        case.ragged,
        f"{case.layers} layers" * (case.layers > 1),
    ]
    words += ["bidirectional" * (case.directions == 2), f"{threads} thread" + "s" * (threads > 1)]
    return ", ".join(filter(None, words))


def sweep(seed, count, avx2, shown):
    """Returns (case, ratio) for each draw."""
    random, results = np.random.default_rng(seed), []
    with arena(**AVX2 if avx2 else {}) as timer:
        for case, threads in (draw(random) for _ in range(count)):
            entries = [Entry(process, case, threads) for process in ("gatework", *TORCH[::-1])]
            ours, *theirs = timer.race(entries[:2], rounds=1, budget=0.02)
            if min(theirs) < 1.3 * ours:  # close calls get more time, and torch as installed too
                ours, *theirs = timer.race(entries, rounds=3, budget=0.05)
            results.append((min(theirs) / ours, ours, case, threads))
    results.sort(key=lambda result: result[0])
    ratios = [result[0] for result in results]
    title = f"Sweep of {count} cases, seed {seed}{', AVX2 on both sides' * avx2}"
    heading(title, "Case", "T, B, I, H", "Gatework", "torch", "Ratio")
    for ratio, ours, case, threads in results[:shown]:
        row(describe(case, threads), case.shape, duration(ours), duration(ours * ratio), f"{ratio:.2f}x")
    print(
        f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}x, median {statistics.median(ratios):.2f}x."
    )
    return [(case, ratio) for ratio, _, case, _ in results]


def chart(sweeps, path):
    """`sweeps` maps a panel's title to what `sweep` returned."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5 * len(sweeps), 3.8), layout="constrained")
    panels = figure.subplots(1, len(sweeps), sharey=True, squeeze=False)[0]
    for axes, (title, results) in zip(panels, sweeps.items(), strict=True):
        for name in ("LSTM", "GRU", "RNN", "cell modules"):
            chosen = [
                (c.operations, r)
                for c, r in results
                if ("cell modules" if c.cell_modules else c.kind) == name
            ]
            axes.scatter([x for x, _ in chosen], [y for _, y in chosen], s=14, alpha=0.8, label=name)
        axes.axhline(1, color="black", linewidth=1)
        axes.set(xscale="log", yscale="log", title=title, xlabel="operations in the call")
        axes.set_yticks([1, 2, 5, 10, 20, 50, 100], [f"{ratio}x" for ratio in (1, 2, 5, 10, 20, 50, 100)])
        axes.grid(alpha=0.25)
    panels[0].set_ylabel("speed against torch")
    panels[-1].legend(fontsize="small")
    figure.savefig(path, dpi=120)
