"""`inspect`: look inside a layer or a trained model."""

import html
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gatework.base.errors import InputError
from gatework.layers.anatomy import InspectedSequence, Units, evaluating, influence_of, measure
from gatework.layers.conversion import as_sequence_layer
from gatework.reports import findings, heat_maps
from gatework.reports.charts import BLUE, Figure, figure, whole_numbers
from gatework.reports.page import render_page, write_page

MOST_ROWS, MOST_STEPS = 16, 4_096  # of a layer's input that are looked at: the first rows, and the last steps


class Inspection:
    """Print it for the findings, `save` it as a page, or leave it as a notebook cell's value to see the page.

    Args:
        sequences: The examples, as each recurrent layer receives them.
        title: What the page says that it is inside.
        notes: Sentences to list under the findings.

    Attributes:
        findings: The summary, as sentences.
        units: For each part of the model, its half-lives, dead units and saturation. A lone layer's are
            under "".
    """

    def __init__(self, sequences: Sequence[InspectedSequence], title: str, notes: Sequence[str] = ()) -> None:
        if not all(sequence.x.isfinite().all() for sequence in sequences):
            raise InputError(
                "The input holds NaN or infinity, so there is nothing to see. Fill or remove them."
            )
        self.sequences, self.title, self.notes = sequences, title, list(notes)
        parts = {p.part: [each for each in sequences if each.part == p.part] for p in sequences}
        self.units: dict[str, Units] = {part: measure(group) for part, group in parts.items()}
        self.findings = findings.about_influence(sequences)
        self.findings += filter(None, dict.fromkeys(sequence.remark for sequence in sequences))
        for part, group in sorted(parts.items()):
            self.findings += findings.about_units(self.units[part], group)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page that opens offline.

        Args:
            path: The file. One that exists is replaced only if it is a page too.
        """
        write_page("inspection.html", path, **self._page())

    def __repr__(self) -> str:
        return "\n".join(self.findings)

    def _repr_html_(self) -> str:
        page = html.escape(render_page("inspection.html", **self._page()))
        size = 'width="100%" height="900" style="border:0"'
        return f'<iframe srcdoc="{page}" sandbox="allow-scripts" {size}></iframe>'

    def _page(self) -> dict[str, Any]:
        strides = {sequence.part: sequence.stride for sequence in self.sequences}
        return {
            "title": self.title,
            "notes": self.notes,
            "findings": self.findings,
            "examples": heat_maps.examples(self.sequences, self.units),
            "parts": [
                {
                    "name": part,
                    "chart": _half_life_chart(units.half_life * strides[part]),
                    "forget_gate": units.forget_gate,
                    "rows": [
                        [f"Saturated: {name} gate", f"{share:.1%}"] for name, share in units.saturated.items()
                    ]
                    + [["Dead units", f"{units.dead.mean():.1%}"]],
                }
                for part, units in self.units.items()
            ],
        }


def inspect(subject: Any, data: Any, *, tokens: Sequence[str] | None = None) -> Inspection:
    """Inspect a trained model on its data, or a recurrent layer, Gatework's or torch's, on its input.

    Args:
        subject: A trained model of any task, or a recurrent layer.
        data: For a model, what its `predict` takes. For a layer, (T, I), or a batch in the layer's layout.
        tokens: For a layer, T labels for the steps of the first row.
    """
    if isinstance(subject, nn.Module):
        sequences, notes = _through_layer(subject, data, tokens)
        return Inspection(sequences, repr(subject), notes)
    from gatework.tasks.inspection import sequences_of

    return Inspection(sequences_of(subject, data), f"a {type(subject).__name__}")


def _through_layer(
    module: nn.Module, x: Tensor, tokens: Sequence[str] | None
) -> tuple[list[InspectedSequence], list[str]]:
    layer = as_sequence_layer(module)
    x = layer._time_major(x).detach()
    if tokens is not None and len(tokens) != len(x):
        raise ValueError(f"there are {len(tokens)} tokens for {len(x)} steps")
    cut = len(x) > MOST_STEPS or x.shape[1] > MOST_ROWS
    limits = f"At most the first {MOST_ROWS} rows and the last {MOST_STEPS:,} steps are looked at."
    notes = [limits] if cut else []
    sequences = []
    for number, row in enumerate(x[-MOST_STEPS:, :MOST_ROWS].unbind(1)):
        with torch.inference_mode(False), torch.enable_grad(), evaluating(layer):
            leaf = row.clone().requires_grad_()
            state = layer(leaf)[1]
            top = (state[0] if isinstance(state, tuple) else state)[-1 - layer.bidirectional :]
            # A few random directions stand in for the whole Jacobian. A plain sum could cancel.
            probes = torch.randn(4, *top.shape, generator=torch.Generator().manual_seed(0)).to(top)
            influence = np.linalg.norm(
                [influence_of((top * probe).sum(), layer, leaf) for probe in probes], axis=0
            )
        labels = None if tokens is None or number else [str(token) for token in tokens[-MOST_STEPS:]]
        signal = None if labels else row.float().numpy(force=True)
        sequences.append(
            InspectedSequence(
                f"Row {number}", layer, row, "", influence, not layer.bidirectional, labels, signal
            )
        )
    return sequences, notes


def _half_life_chart(half_life: np.ndarray) -> Figure:
    ordered = np.sort(half_life.ravel().clip(0.05, 1e6))
    ranks = np.unique(np.linspace(0, len(ordered) - 1, 512).round().astype(int))
    points = {"x": (ranks + 1).tolist(), "y": [float(f"{value:.3g}") for value in ordered[ranks]]}
    trace = points | {"mode": "markers", "name": "Half-life", "marker": {"color": BLUE, "size": 5}}
    # Plotly's own ticks crowd a logarithmic axis, or leave a narrow one bare.
    low, high = ordered[0] / 1.5, ordered[-1] * 1.5
    multiples = (1,) if high / low > 300 else (1, 2, 5) if high / low > 6 else (1, 1.5, 2, 3, 5, 7)
    ticks = [multiple * 10.0**power for power in range(-2, 7) for multiple in multiples]
    y = {"title": {"text": "Steps"}, "type": "log", "range": np.log10([low, high]).tolist()}
    y |= {"tickvals": ticks, "ticktext": [f"{tick:,.10g}" for tick in ticks]}
    x = {"title": {"text": "Units, from the shortest memory"}} | whole_numbers(len(ordered))
    return figure([trace], x, y, showlegend=False)
