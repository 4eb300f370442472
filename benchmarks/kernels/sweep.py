"""Random cases beside torch, worst first: the search for slow corners."""

import math
import statistics

import numpy as np

from benchmarks.kernels.case import Case
from benchmarks.kernels.speed import TORCH
from benchmarks.kernels.table import duration, heading, row
from benchmarks.kernels.turns import Entry, arena

# A draw beyond any of these is drawn again, so that the sweep takes minutes and not days.
MOST_OPERATIONS, MOST_LAYER_STEPS, MOST_VALUES = 1e10, 3000, 1e7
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
        shape = [size(1, 3000), size(1, 4096), size(1, 512), size(4, 1024)]
        kind, options = str(random.choice(["LSTM", "GRU", "RNN"])), {}
        layout = {
            "layers": int(random.choice([1, 1, 2, 3])),
            "directions": int(random.choice([1, 1, 2])),
            "ragged": str(random.choice(["", "", "", "packed", "lengths"])),
        }
        if (lot := random.random()) < 0.15:
            layout = {"cell_modules": True}
        elif lot < 0.35:
            heads = {"heads": int(random.choice([2, 4, 8]))}
            cells = [("MinGRU", {}), ("SLSTM", heads), ("LSTM", heads), ("GRU", {"reset_after": False})]
            kind, options = cells[random.integers(len(cells))]
            shape[-1] += -shape[-1] % options.get("heads", 1)
        mode, precision = str(random.choice(["train", "infer"])), "fp64" if random.random() < 0.2 else "fp32"
        case = Case(kind, *shape, mode, precision=precision, options=options, **layout)
        layer_steps = case.steps * case.layers * case.directions
        if (
            case.operations <= MOST_OPERATIONS
            and layer_steps <= MOST_LAYER_STEPS
            and layer_steps * case.batch * (case.inputs + case.hidden) <= MOST_VALUES
        ):
            return case, int(random.integers(1, 3))


def describe(case, threads):
    words = [f"{case.kind}Cell" if case.cell_modules else case.kind]
    words += [f"`{name}={value}`" for name, value in case.options.items()]
    optional = {
        "float64": case.precision == "fp64",
        case.ragged: case.ragged,
        f"{case.layers} layers": case.layers > 1,
        "bidirectional": case.directions == 2,
    }
    words += [case.mode, *filter(optional.get, optional), f"{threads} threads" if threads > 1 else "1 thread"]
    return ", ".join(words)


def _family(case):
    if case.cell_modules:
        return "cell modules"
    return case.kind if case.is_in_torch else "cells that torch lacks"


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
    ratios = [ratio for ratio, _, case, _ in results if case.is_in_torch]
    title = f"Sweep of {count} cases, seed {seed}{', AVX2 on both sides' if avx2 else ''}"
    heading(title, "Case", "T, B, I, H", "Gatework", "torch", "Ratio")
    for ratio, ours, case, threads in results[:shown]:
        row(describe(case, threads), case.shape, duration(ours), duration(ours * ratio), f"{ratio:.2f}x")
    mean, median = statistics.geometric_mean(ratios), statistics.median(ratios)
    print(f"\nThe {len(ratios)} cases of torch's cells: geometric mean {mean:.2f}x, median {median:.2f}x.")
    return [(case, ratio) for ratio, _, case, _ in results]


def chart(sweeps, path):
    """`sweeps` maps a panel's title to what `sweep` returned."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5 * len(sweeps), 3.8), layout="constrained")
    panels = figure.subplots(1, len(sweeps), sharey=True, squeeze=False)[0]
    for axes, (title, results) in zip(panels, sweeps.items(), strict=True):
        for name in ("LSTM", "GRU", "RNN", "cell modules", "cells that torch lacks"):
            chosen = [(case.operations, ratio) for case, ratio in results if _family(case) == name]
            axes.scatter([x for x, _ in chosen], [y for _, y in chosen], s=14, alpha=0.8, label=name)
        axes.axhline(1, color="black", linewidth=1)
        axes.set(xscale="log", yscale="log", title=title, xlabel="operations in the call")
        axes.set_yticks([1, 2, 5, 10, 20, 50, 100], [f"{ratio}x" for ratio in (1, 2, 5, 10, 20, 50, 100)])
        axes.grid(alpha=0.25)
    panels[0].set_ylabel("speed against torch")
    panels[-1].legend(fontsize="small")
    figure.savefig(path, dpi=120)
