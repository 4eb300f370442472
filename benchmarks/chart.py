"""Draws the README's chart from the manual's tables, so that the two cannot disagree.

python -m benchmarks.chart
"""

import re
from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).parents[1] / "docs"
# For each panel and bar: its label, a page, the start of a table's row, and which such row it is.
PANELS = {
    "Training one LSTM layer on a GPU,\nagainst cuDNN": [
        ("H=64, bfloat16", "gpu", "512, 32, 64, 64", 0),
        ("H=256, bfloat16", "gpu", "512, 32, 128, 256 | bfloat16", 0),
        ("H=256, float32", "gpu", "512, 32, 128, 256 | float32", 0),
        ("H=512, float32", "gpu", "512, 64, 128, 512 | float32", 0),
        ("H=1024, bfloat16", "gpu", "256, 64, 1024, 1024 | bfloat16", 0),
        ("H=256, float32, packed", "gpu", "512, 32, 128, 256, packed", 0),
    ],
    "Training one layer on a CPU,\nagainst the fastest of torch and JAX": [
        ("LSTM, H=32", "speed", "LSTM | 1000, 16, 2, 32", 0),
        ("LSTM, H=128", "speed", "LSTM | 200, 64, 16, 128", 0),
        ("LSTM, H=512", "speed", "LSTM | 100, 64, 128, 512", 0),
        ("GRU, H=128", "speed", "GRU | 200, 64, 16, 128", 0),
        ("LSTM, packed input", "speed", "packed input", 0),
        ("LSTM, with resets", "speed", "resets, against", 0),
    ],
    "CPU inference in published models' layers,\nagainst torch in float32": [
        ("Demucs", "speed", "Demucs denoiser | 100", 0),
        ("EasyOCR", "speed", "EasyOCR | 64", 0),
        ("neuralhydrology", "speed", "neuralhydrology | 365", 0),
        ("Demucs, bfloat16", "speed", "Demucs denoiser", 2),
        ("EasyOCR, bfloat16", "speed", "EasyOCR", 2),
        ("neuralhydrology, bfloat16", "speed", "neuralhydrology", 2),
    ],
    "Training a whole model on a CPU,\nafter accelerate(model)": [
        ("neuralforecast LSTM", "adoption", "neuralforecast `LSTM` | 2", 0),
        ("neuralforecast GRU", "adoption", "neuralforecast `GRU` | 2", 0),
        ("Darts LSTM", "adoption", "Darts `BlockRNNModel`, LSTM", 0),
        ("Darts GRU", "adoption", "Darts `BlockRNNModel`, GRU", 0),
        ("RecurrentPPO", "adoption", "sb3-contrib `RecurrentPPO` | 2", 0),
    ],
}


def gain(page, start, number):
    """The first ratio in that row."""
    rows = [
        row for row in (DOCS / f"{page}.md").read_text("utf-8").splitlines() if row.startswith(f"| {start}")
    ]
    return float(re.search(r"\| ([\d.]+)x ", rows[number])[1])


if __name__ == "__main__":
    figure, panels = pyplot.subplots(2, 2, figsize=(10, 5), layout="constrained")
    for panel, (title, bars) in zip(panels.flat, PANELS.items(), strict=True):
        gains = [gain(*where) for _, *where in bars]
        panel.bar_label(panel.barh([bar[0] for bar in bars], gains, 0.65, color="#2a6fb0"), fmt=" %.1fx")
        panel.axvline(1, color="#222", linewidth=0.8, linestyle=":")
        panel.set_title(title, fontsize=10, loc="left")
        panel.set(xlim=(0, 1.2 * max(gains)), ylim=(5.6, -0.6))
        panel.set_xticks([1], ["same speed"])
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.tick_params(length=0)
    figure.savefig(DOCS / "images/gains.png", dpi=100)
