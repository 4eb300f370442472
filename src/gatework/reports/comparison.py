"""The page that sets the three cells side by side."""

import os

from gatework.experiments.comparison import HEADER, Comparison
from gatework.reports.charts import BLUE, GREEN, GREY, Figure, figure
from gatework.reports.page import write_page

_COLOURS = [BLUE, GREEN, GREY]
# measure: (title, factor to its unit, explanation)
_MEASURES = {
    "parameters": ("Parameters", 1, "In the whole network."),
    "steps_per_second": ("Training speed", 1, "Optimiser steps a second."),
    "latency": ("Streaming step", 1e6, "Microseconds for a step of the recurrent layers."),
    "memory": ("Peak memory", 2**-20, "Megabytes that training added to the process."),
    "reach": ("Reach of memory", 1, "Steps back at which the gradient is still 1% of its peak."),
}


def write_comparison_report(
    comparison: Comparison, title: str, budget: str, path: str | os.PathLike[str]
) -> None:
    """Write the page of `gatework compare`.

    Args:
        comparison: From `experiments.comparison.compare`.
        title: Names the data.
        budget: A sentence on the seeds and the time that each cell had.
        path: The HTML file.
    """
    direction = "higher" if comparison.quality.higher_is_better else "lower"
    charts = [("Quality", f"{comparison.quality.name}; {direction} is better.", _seeds(comparison))]
    charts += [
        (name, text, _bars(comparison, key, factor)) for key, (name, factor, text) in _MEASURES.items()
    ]
    table = {"header": HEADER, "rows": comparison.rows()}
    write_page(
        "comparison.html",
        path,
        title=title,
        budget=budget,
        advice=comparison.advice(),
        charts=charts,
        **table,
    )


def _seeds(comparison: Comparison) -> Figure:
    traces = [
        {"x": [cell.upper()] * len(scores), "y": scores, "mode": "markers", "name": cell.upper()}
        | {"marker": {"color": colour, "size": 11, "opacity": 0.75}}
        for cell, colour in zip(comparison.trials, _COLOURS, strict=True)
        for scores in [comparison.scores(cell).tolist()]
    ]
    return figure(traces, {"range": [-0.5, len(traces) - 0.5]}, showlegend=False, hovermode="closest")


def _bars(comparison: Comparison, measure: str, factor: float) -> Figure:
    heights = [comparison.median(cell, measure) * factor for cell in comparison.trials]
    bars = {"type": "bar", "x": [cell.upper() for cell in comparison.trials], "y": heights, "width": 0.55}
    labels = {"text": [f"{h:,.0f}" if h >= 100 else f"{h:.3g}" for h in heights], "textposition": "outside"}
    y = {"range": [0, 1.2 * max(heights) or 1], "visible": False}
    trace = bars | labels | {"marker": {"color": _COLOURS}}
    return figure([trace], {"showgrid": False}, y, showlegend=False, hovermode=False, dragmode=False)
