"""Plotly figures as plain dictionaries, in the pages' colours.

Plotly reads a little HTML in its labels, so text from a user's file goes in the page and never in a chart.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

Figure = dict[str, Any]
BLUE, ORANGE, GREEN, GREY, PURPLE = "#2f6fed", "#e8830c", "#16a085", "#8a94a6", "#9b59b6"
INK = "#4b5567"


def line(
    name: str, x: ArrayLike, y: ArrayLike, colour: str, width: float = 1.8, dash: str = "solid"
) -> Figure:
    """A line trace.

    Args:
        name: Its label in the legend and in tooltips.
        x: (N,) numbers or times.
        y: (N,) numbers. NaN leaves a gap.
        colour: A CSS colour.
        width: In pixels.
        dash: "solid", "dot" or "dash".
    """
    trace = {
        "name": name,
        "x": _values(x),
        "y": _values(y),
        "line": {"color": colour, "width": width, "dash": dash},
    }
    return trace | {"mode": "lines" if np.size(y) > 3 else "lines+markers", "yhoverformat": ",.6~r"}


def interval(name: str, x: ArrayLike, lower: ArrayLike, upper: ArrayLike, colour: str) -> list[Figure]:
    """A shaded prediction interval, whose tooltip names each bound.

    Args:
        name: Its label in the legend.
        x: (N,) numbers or times.
        lower: (N,), the lower bound.
        upper: (N,), the upper bound.
        colour: As "#rrggbb".
    """
    shade = "rgba({}, {}, {}, 0.18)".format(*bytes.fromhex(colour[1:]))
    below, above = (
        line(label, x, y, shade, 0)
        | {"legendgroup": name, "hovertemplate": f"{bound} bound : %{{y}}<extra></extra>"}
        for label, bound, y in (("Lower bound", "Lower", lower), (name, "Upper", upper))
    )
    return [below | {"showlegend": False}, above | {"fill": "tonexty", "fillcolor": shade}]


def whole_numbers(largest: int) -> Figure:
    """Settings for an axis that counts up to `largest`, so that no tick falls between two numbers."""
    return {"dtick": 1} if largest <= 8 else {}


def figure(traces: list[Figure], x: Figure | None = None, y: Figure | None = None, **layout: Any) -> Figure:
    """A whole chart.

    Args:
        traces: What to draw, from back to front.
        x: Plotly's settings for the horizontal axis.
        y: Those for the vertical one.
        **layout: Other settings of Plotly's layout.
    """
    axis = {"gridcolor": "#edf0f5", "zeroline": False, "automargin": True, "ticklabelstandoff": 6}
    style = {
        "xaxis": axis | (x or {}),
        "yaxis": axis | (y or {}),
        "margin": {"l": 10, "r": 10, "t": 10, "b": 10},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        "showlegend": True,
        "hovermode": "x unified",
        "hoverlabel": {"namelength": -1},  # Plotly would cut names at 15 characters
    }
    return {"data": traces, "layout": style | layout}


def _values(values: ArrayLike) -> list[Any]:
    """JSON values: times on the wall clock, and null for what is missing."""
    index = pd.Index(values)  # type: ignore[arg-type]
    if isinstance(index, pd.DatetimeIndex):
        return index.tz_localize(None).astype(str).tolist()
    return [
        float(f"{value:.12g}") if np.isfinite(value) else None
        for value in index.to_numpy(float, na_value=np.nan)
    ]
