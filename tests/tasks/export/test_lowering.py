from unittest import mock

import numpy as np
import onnxruntime
import pytest
import torch
from torch.export import ExportedProgram

from gatework.tasks.export.graph import Graph, Port
from gatework.tasks.export.tracing import trace


def renamed(x):
    first, second = x.nan_to_num(3.0, neginf=-7.0).clamp(max=9).tensor_split([1], 1)
    centred = second + first
    centred -= centred.mean(1, keepdim=True)
    is_inside = ((x > 0) & (x < 2)) | x.isnan()
    return (0.1 - centred.square()).T.T + is_inside.to(torch.float64)[:, 1:] + (1 - is_inside.long())[:, :1]


def changed_through_a_view(x):
    y = x.nan_to_num(0.0, 1.0, -1.0)
    view = y[:, 1:]
    y -= y.mean(1, keepdim=True)
    return view + 1


def with_repeats(x):
    """Calls that differ only in a number's type are no repeats, and nor are slices with a step."""
    counts = (x > 0).long()[:, 1:]
    halves = (counts * 1.0) / 2 + (counts * 1) % 2 + (counts * 1) % 2
    return halves + x.nan_to_num(0.0, 1.0, -1.0)[:, ::2]


@pytest.mark.parametrize(
    ("function", "decompositions"), [(renamed, 0), (with_repeats, 0), (changed_through_a_view, 1)]
)
def test_a_graph_is_decomposed_only_if_needed_and_keeps_its_values(function, decompositions):
    class Small(Graph):
        def forward(self, x):
            return function(x)

    graph = Small()
    graph.inputs, graph.outputs = {"x": Port(np.float64, ("batch", 3))}, {"y": Port(np.float64, ("batch", 2))}
    with mock.patch.object(
        ExportedProgram, "run_decompositions", autospec=True, side_effect=ExportedProgram.run_decompositions
    ) as decompose:
        session = onnxruntime.InferenceSession(trace(graph).SerializeToString())
    x = np.array([[np.nan, 1.5, np.inf], [0.25, -np.inf, -2]])
    np.testing.assert_allclose(session.run(None, {"x": x})[0], function(torch.from_numpy(x)), rtol=1e-12)
    assert decompose.call_count == decompositions
