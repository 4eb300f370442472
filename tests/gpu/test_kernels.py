"""The Triton kernels against float64: on a GPU, or with TRITON_INTERPRET=1 on the CPU."""

import copy
import os

import pytest
import torch

import gatework
from examples.custom_cells import leaky_rnn
from gatework.cells import slstm
from tests.cells.test_operations import EXPRESSIONS
from tests.layers.test_parity import FEATURES, KINDS, check_features
from tests.support.parity import (
    assert_close,
    assert_matches,
    environment,
    plain_call,
    random_state,
    randomized,
    results_and_gradients,
    whole_trace,
)

pytest.importorskip("triton")
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
ON_GPU = torch.cuda.is_available() and not INTERPRETED
pytestmark = [
    pytest.mark.skipif(not (ON_GPU or INTERPRETED), reason="needs a GPU or TRITON_INTERPRET=1"),
    pytest.mark.filterwarnings(
        "ignore::RuntimeWarning", "ignore::DeprecationWarning"
    ),  # the interpreter's NumPy
]
on_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
RESIDENT, SLICED = 20, 70  # hidden sizes, in float32
EVERYTHING = set(FEATURES) - {"eval", "dropout"}


@pytest.fixture(autouse=True)
def _exact_products_on_the_device():
    settings, before = torch.backends.cudnn.rnn, torch.backends.cudnn.rnn.fp32_precision
    settings.fp32_precision = "ieee"
    with torch.device("cuda" if ON_GPU else "cpu"):
        yield
    settings.fp32_precision = before


@pytest.mark.parametrize(("hidden", "strategy"), [(1, "resident"), (RESIDENT, "resident"), (SLICED, "graph")])
@pytest.mark.parametrize("kind", KINDS)
def test_plain_layers(kind, hidden, strategy):
    layer, x = randomized(KINDS[kind](3, hidden, init="torch")).eval(), torch.randn(3, 17, 3)
    with environment(GATEWORK_BACKEND="triton"):
        assert gatework.explain(layer, x).startswith(f"Triton kernels ({strategy}, float32")
    oracle = gatework.restore(copy.deepcopy(layer)).double().train()
    assert_matches(layer, x, random_state(layer, 17), oracle=oracle, backend="triton")


@pytest.mark.parametrize("hidden", [RESIDENT, SLICED])
@pytest.mark.parametrize(
    ("kind", "options", "features"),
    [
        ("lstm", {}, EVERYTHING),
        ("lstm", {"proj_size": 18}, EVERYTHING),
        ("lstm", {"proj_size": 18, "bidirectional": True}, {"lengths", "zoneout", "eval"}),
        ("gru", {"batch_first": True, "bias": False}, EVERYTHING - {"layer_norm"}),
        ("gru", {"bidirectional": True}, {"packed", "trace", "layer_norm"}),
    ],
)
def test_features(kind, options, features, hidden):
    check_features(kind, (3, hidden, 1), options, features, steps=4, batch=5, backend="triton")


def test_recompute_over_several_segments(monkeypatch):
    monkeypatch.setattr("gatework.engine.gpu.sweep._SHORTEST_SEGMENT", 2)
    features = {"recompute", "mask", "zoneout", "trace"}
    check_features("gru", (3, 5, 1), {"bidirectional": True}, features, steps=5, batch=2, backend="triton")


@pytest.mark.parametrize("cell", [slstm, leaky_rnn], ids=repr)
def test_users_cells(cell):
    layer = randomized(gatework.Recurrent(cell, 3, 9, num_layers=2))
    assert_matches(layer, torch.randn(3, 2, 3), call=whole_trace, backend="triton")


def test_every_operation():
    cell = gatework.cell(gates=2)(
        lambda step, h: 0.02 * sum(each(*step.gates) for each in EXPRESSIONS.values())
    )
    assert_matches(randomized(gatework.Recurrent(cell, 3, 20)), torch.randn(2, 5, 3), backend="triton")


def test_cell_modules_and_second_derivatives():
    def penalty(layer, x):
        (gradient,) = torch.autograd.grad(layer(x, layer(x))[0].square().sum(), x, create_graph=True)
        return gradient.square().sum()

    layer, x = randomized(gatework.LSTMCell(3, 5)), torch.randn(2, 3)
    with environment(GATEWORK_BACKEND="triton"):
        actual = results_and_gradients(layer, [x], penalty)
    with environment(GATEWORK_BACKEND="reference"):
        assert_close(actual, results_and_gradients(layer.double(), [x], penalty, torch.float64))


def test_extreme_inputs_and_nan_behind_a_mask_or_a_reset():
    layer, x = randomized(gatework.LSTM(1, 5)), torch.tensor([1e4, -1e4, torch.nan, 1]).view(4, 1, 1)
    poisoned = (torch.full((1, 1, 5), torch.nan),) * 2
    options = {"mask": ~x[..., 0].isnan(), "reset": torch.tensor([[1], [0], [0], [0]])}
    assert_matches(layer, x, poisoned, call=lambda *args: args[0](*args[1:], **options), backend="triton")


# The interpreter's bfloat16 `tl.dot` is wrong.
@pytest.mark.parametrize("dtype", [torch.float16, pytest.param(torch.bfloat16, marks=on_gpu)])
@pytest.mark.parametrize("hidden", [100, 130])
def test_narrow_dtypes(dtype, hidden):
    layer, x = randomized(gatework.LSTM(3, hidden, init="torch")).to(dtype), torch.randn(3, 2, 3).to(dtype)
    with environment(GATEWORK_BACKEND="triton"):
        actual = results_and_gradients(layer, [x], plain_call, dtype)
    assert actual[0][0].dtype == dtype
    expected = results_and_gradients(layer.double(), [x], plain_call, torch.float64)
    assert_close(actual, expected, 8 * torch.finfo(dtype).eps)


@on_gpu
@pytest.mark.parametrize("strategy", ["graph", "persistent"])
def test_long_sequences_on_many_programs(strategy):
    with environment(GATEWORK_TRITON=strategy):
        for steps, batch in [(100, 33), (65, 2)]:
            check_features("lstm", (8, 257, 1), {}, {"reset", "mask"}, steps, batch, backend="triton")


@on_gpu
def test_offsets_beyond_2_to_the_31():
    layer, x = gatework.LSTM(1, 64), torch.randn(2**7 + 2, 2**16, 1)
    with environment(GATEWORK_BACKEND="triton"), torch.no_grad():
        assert_close(layer(x)[0][:, -2:], layer(x[:, -2:])[0])


@on_gpu
def test_plain_cases_go_to_cudnn_by_default():
    layer, x = randomized(gatework.LSTM(3, 5, 2)).eval(), torch.randn(4, 3, 3)
    assert "cuDNN" in gatework.explain(layer, x, lengths=[4, 0, 2])
    assert gatework.explain(layer, x, reset=torch.ones(4, 3)).startswith("reference loop")
    assert_matches(layer, x, call=lambda layer, x: layer(x, lengths=[4, 0, 2]), backend="")
