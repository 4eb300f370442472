"""The page that shows how gradients fade through untrained layers."""

import os

import numpy as np

from gatework.experiments.gradients import HEADER, HIDDEN, INPUTS, Flow, scientific
from gatework.reports.charts import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    Figure,
    figure,
    line,
    whole_numbers,
)
from gatework.reports.page import write_page

_COLOURS = (GREY, GREEN, INK, PURPLE, BLUE, ORANGE)
_MOST_POINTS = 1_000


def write_gradients_report(flows: list[Flow], seeds: int, path: str | os.PathLike[str]) -> None:
    """Write the page of `gatework gradients`.

    Args:
        flows: From `experiments.gradients.measure`.
        seeds: How many seeds their medians are over.
        path: The HTML file.
    """
    steps = len(flows[0].gradient)
    write_page(
        "gradients.html",
        path,
        steps=steps,
        seeds=seeds,
        sizes=(INPUTS, HIDDEN),
        header=HEADER,
        rows=[flow.row() for flow in flows],
        rnn=flows[0],
        best=max(flows, key=lambda flow: flow.gradient[0]),
        flow_chart=_chart(flows, products=False),
        product_chart=_chart(flows, products=True),
    )


def _chart(flows: list[Flow], products: bool) -> Figure:
    back = np.unique(np.linspace(0, len(flows[0].gradient) - 1, _MOST_POINTS).round().astype(int))
    traces = []
    for flow, colour in zip(flows, _COLOURS, strict=True):
        if not products or flow.gate_product is not None:
            traces.append(
                _curve(flow.name, back, flow.gradient, colour, "solid") | {"legendgroup": flow.name}
            )
        if products and flow.gate_product is not None:
            dotted = _curve(f"{flow.name}: gates", back, flow.gate_product, colour, "dot")
            traces.append(dotted | {"legendgroup": flow.name, "showlegend": False})
    y = {"title": {"text": "Norm of the gradient"}, "tickprefix": "10<sup>", "ticksuffix": "</sup>"}
    x = {"title": {"text": "Steps before the last"}} | whole_numbers(int(back[-1]))
    return figure(traces, x, y)


def _curve(name: str, back: np.ndarray, logarithms: np.ndarray, colour: str, dash: str) -> Figure:
    """The line is of the logarithms, and its tooltip gives the values as the table does."""
    values = logarithms[::-1][back]
    tooltip = {"text": [scientific(value) for value in values], "hovertemplate": "%{text}"}
    return line(name, back, values.round(2), colour, 2, dash) | tooltip
