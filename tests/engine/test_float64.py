"""The kernels in float64, against the reference loop in float64."""

import pytest
import torch

import gatework
from gatework.engine.cpu.codegen.target import runnable
from tests.support.parity import (
    assert_close,
    environment,
    plain_call,
    random_state,
    randomized,
    results_and_gradients,
    thread_count,
    whole_trace,
)


def check(layer, x, call=plain_call):
    layer, results = randomized(layer).double(), []
    arguments = x, random_state(layer, x.shape[-2])
    for backend in ("cpu", "reference"):
        with environment(GATEWORK_BACKEND=backend):
            results.append(results_and_gradients(layer, arguments, call, torch.float64))
    assert_close(*results, 1e-13)


@pytest.mark.parametrize("isa", sorted({runnable()[0], runnable()[-1]}))
def test_awkward_sizes(isa):
    with environment(GATEWORK_ISA=isa), thread_count(2):
        for inputs, hidden, steps, batch in [(1, 1, 3, 1), (7, 21, 30, 17), (33, 257, 1, 2), (9, 300, 12, 5)]:
            check(gatework.LSTM(inputs, hidden, bidirectional=True), torch.randn(steps, batch, inputs))
        check(gatework.GRUCell(11, 37), torch.randn(9, 11))
        check(gatework.GRUCell(91, 37), torch.randn(10, 91))


def test_every_feature():
    options = {"layer_norm": True, "zoneout": 0.3, "recurrent_dropout": 0.3, "recompute": True}
    layer, mask = (
        gatework.LSTM(5, 43, 2, proj_size=19, bidirectional=True, **options),
        torch.rand(21, 6) < 0.7,
    )
    check(layer, torch.randn(21, 6, 5), lambda *arguments: whole_trace(*arguments, mask=mask))
