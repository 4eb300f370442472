"""The page that shows how gradients fade through untrained layers."""

import os

import numpy as np

from gatework.experiments.gradients import HEADER, HIDDEN, INPUTS, Flow
from gatework.reports.charts import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, Figure, figure, line
from gatework.reports.page import write_page

_COLOURS = (GREY, GREEN, INK, PURPLE, BLUE, ORANGE)
_MOST_POINTS = 1_000


def write_gradients_report(flows: list[Flow], seeds: int, path: str | os.PathLike[str]) -> None:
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
        group = {"legendgroup": flow.name}
        if not products or flow.gate_product is not None:
            traces.append(line(flow.name, back, flow.gradient[::-1][back].round(2), colour, 2.2) | group)
        if products and flow.gate_product is not None:
            dotted = line("its gates", back, flow.gate_product[::-1][back].round(2), colour, 1.6, "dot")
            traces.append(dotted | group | {"showlegend": False})
    y = {"title": {"text": "Norm of the gradient"}, "tickprefix": "10<sup>", "ticksuffix": "</sup>"}
    return figure(traces, {"title": {"text": "Steps before the last"}}, y)
