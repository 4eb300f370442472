import numpy as np
import onnxruntime
import torch

from gatework.tasks.export.graph import Graph, Port
from gatework.tasks.export.tracing import trace


class Sized(Graph):
    """It uses the batch size alone, times a number, times the steps, and only through tensors' shapes."""

    def forward(self, x, offsets):
        batch, steps, _ = x.shape
        means = x.mean(1).T.flatten() + torch.arange(3 * batch)
        rows = x.reshape(batch * steps, 3) * torch.arange(batch * steps)[:, None]
        totals = rows.unflatten(0, (batch, steps)).sum(1) + torch.ones(batch, 3)
        return means.unflatten(0, (3, -1)).T + totals + offsets[:, None].expand_as(totals) * batch


def test_the_batch_size_is_free_wherever_it_was_used():
    graph = Sized()
    graph.inputs = {"x": Port(np.float64, ("batch", "steps", 3)), "offsets": Port(np.float64, ("batch",))}
    graph.outputs = {"y": Port(np.float64, ("batch", 3))}
    model = trace(graph)
    session, random = onnxruntime.InferenceSession(model.SerializeToString()), np.random.default_rng(0)
    for batch, steps in (1, 1), (2, 7), (3, 3), (50, 4):
        inputs = {"x": random.random((batch, steps, 3)), "offsets": random.random(batch)}
        expected = graph(**{name: torch.from_numpy(each) for name, each in inputs.items()})
        np.testing.assert_allclose(session.run(None, inputs)[0], expected, rtol=1e-12)
