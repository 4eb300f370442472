"""The Triton kernels against float64, on a GPU or on the simulator."""

import copy
from functools import partial
from math import prod
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import gatework
from examples.cell_gallery import GALLERY
from gatework.engine.gpu import recompute, tiles
from tests.cells.test_operations import EXPRESSIONS, identity_weights, layer_of
from tests.cells.test_structure import two_phases
from tests.support.gpu import DEVICE, SMALL, check, kernels, on_device
from tests.support.parity import (
    assert_close,
    assert_matches,
    environment,
    plain_call,
    randomized,
    results_and_gradients,
)

WHOLE, SHARED = 9, 36  # hidden sizes that one program holds, and that take a team
NOISE = {"recurrent_dropout": 0.3, "zoneout": 0.3}
RAGGED = {"lengths", "mask", "reset", "trace"}
LSTM, GRU, RNN = (partial(kind, init="torch") for kind in (gatework.LSTM, gatework.GRU, gatework.RNN))
ROOMY = SMALL._replace(processors=8)


@pytest.fixture(autouse=True)
def _unwritten_memory_holds_nan():
    torch.use_deterministic_algorithms(DEVICE.type == "cpu")
    yield
    torch.use_deterministic_algorithms(False)


def grids(seen, name="forward"):
    return {grid for kernel, grid in seen.launches if kernel == name}


@pytest.mark.parametrize(
    ("kind", "hidden", "batch", "team"),
    [
        (LSTM, 1, 1, 1),
        (LSTM, 20, 3, 1),
        (LSTM, SHARED, 17, 4),
        (GRU, WHOLE, 17, 1),
        (GRU, 33, 3, 4),
        (RNN, 70, 3, 3),
        (partial(RNN, nonlinearity="relu", bias=False), 3, 2, 1),
    ],
)
def test_plain_layers_match_torch(kind, hidden, batch, team):
    layer, x = randomized(kind(3, hidden)).to(DEVICE), torch.randn(3, batch, 3, device=DEVICE)
    with kernels() as seen:
        assert_matches(layer, x, oracle=gatework.restore(copy.deepcopy(layer)).double(), backend="triton")
    assert {grid[0] for grid in grids(seen)} == {team}


@pytest.mark.parametrize("hidden", [WHOLE, SHARED])
@pytest.mark.parametrize(
    ("kind", "options", "features"),
    [
        (LSTM, {"peephole": True, "proj_size": 7, **NOISE}, RAGGED),
        (LSTM, {"layer_norm": True}, {"mask", "no state"}),
        (GRU, {"batch_first": True, "bias": False, **NOISE}, RAGGED),
        (GRU, {"bidirectional": True, "zoneout": 0.3}, {"packed", "trace"}),
    ],
)
def test_features(kind, options, features, hidden):
    with kernels():
        check(
            kind(3, hidden, **options), features, batch=3, tolerance=1e-4 if "layer_norm" in options else 1e-5
        )


def test_a_stack_in_eval_mode_with_a_norm_on_each_product():
    with kernels():
        check(GRU(3, WHOLE, 2, layer_norm=True, **NOISE).eval(), {"lengths"}, batch=2, tolerance=1e-4)


@pytest.mark.parametrize(("chosen", "expected"), [(ROOMY, {(4, 1, 2)}), (SMALL, {(4, 1, 1)})])
def test_directions_run_side_by_side_where_there_is_room(chosen, expected):
    with kernels(chosen) as seen:
        check(LSTM(2, SHARED, bidirectional=True, batch_first=True), {"lengths"}, steps=2, batch=3)
    assert grids(seen) == grids(seen, "backward") == expected


def test_teams_take_several_blocks_of_rows():
    with kernels(ROOMY) as seen:
        check(RNN(2, 70), {"packed"}, batch=150)
    assert grids(seen) == {(3, 2, 1)}


@pytest.mark.parametrize("features", [{"packed"}, {"reset"}])
def test_a_mailbox_serves_many_steps_and_blocks_of_rows(features):
    def two_rows(geometry, batch, backward):
        return tiles.Tiles(2, 32, 4, tagged=True)

    with kernels() as seen, mock.patch.object(tiles, "_tagged_tiles", two_rows):
        check(RNN(2, 70), features, steps=5, batch=5)
    assert grids(seen) == grids(seen, "backward") == {(3, 1, 1)}


def test_weights_that_do_not_fit_are_read_at_each_step():
    layer = LSTM(2, 70).to(DEVICE)
    with kernels():
        assert "read at each step" in gatework.explain(layer, torch.zeros(2, 2, 2, device=DEVICE))
        check(layer, steps=2, batch=2)


@pytest.mark.parametrize(
    ("build", "features"),
    [
        (partial(GRU, 3, 5, bidirectional=True, batch_first=True, **NOISE), {"mask", "lengths", "trace"}),
        (partial(LSTM, 3, 5, bidirectional=True, proj_size=2, zoneout=0.3), {"packed", "no state"}),
        (partial(gatework.Recurrent, GALLERY[4], 3, 5), {"reset"}),
    ],
)
def test_recompute_over_several_segments(build, features, monkeypatch):
    monkeypatch.setattr(recompute, "SHORTEST_SEGMENT", 2)
    with kernels():
        check(build(recompute=True), features, batch=2)


@pytest.mark.parametrize("cell", GALLERY, ids=repr)
def test_the_gallery(cell):
    with kernels():
        check(gatework.Recurrent(cell, 3, WHOLE), {"mask"}, batch=2)


@pytest.mark.parametrize(
    ("build", "features", "grid"),
    [
        (partial(gatework.MinGRU, 3, 70, bidirectional=True), {"packed"}, (3, 1, 2)),
        (partial(gatework.SLSTM, 3, 30, heads=3), {"reset"}, (1, 1, 3)),
        (partial(GRU, 3, 66, heads=2, reset_after=False, recurrent_dropout=0.3), {"mask"}, (4, 1, 1)),
        (partial(LSTM, 3, 12, heads=2, proj_size=6), {"trace"}, (1, 1, 1)),
        (partial(gatework.Recurrent, two_phases, 3, 34, heads=2), {"mask"}, (4, 1, 1)),
        (partial(gatework.Recurrent, GALLERY[3], 3, 5, bidirectional=True, batch_first=True), (), (1, 1, 2)),
    ],
)
def test_heads_further_products_and_side_inputs(build, features, grid):
    with kernels() as seen:
        check(build(), features, steps=2 + ("packed" in features), batch=2)
    assert grids(seen) == {grid}


def test_every_operation():
    cell = gatework.cell(gates=2)(
        lambda step, h: 0.02 * sum(each(*step.gates) for each in EXPRESSIONS.values())
    )
    with kernels():
        check(gatework.Recurrent(cell, 3, 20), steps=1, batch=2, tolerance=3e-5)


@pytest.mark.parametrize(
    "function",
    [torch.expm1, torch.log1p, F.softplus, torch.tanh, torch.sigmoid, torch.atan, torch.round, torch.erf],
)
def test_functions_are_accurate_in_relative_terms(function):
    layer = gatework.Recurrent(gatework.cell(1)(lambda step, h: function(step.extra("x"))), 1, 32).to(DEVICE)
    sizes = torch.cat(
        [torch.logspace(-30, 30, 126), torch.arange(128) / 16, torch.tensor([torch.inf, torch.nan])]
    )
    x = torch.cat([sizes, -sizes]).view(1, -1, 32).to(DEVICE)
    with kernels(), torch.no_grad():
        found = layer(torch.zeros_like(x[..., :1]), extras={"x": x})[0]
    torch.testing.assert_close(found, function(x.double()).float(), rtol=5e-6, atol=1e-37, equal_nan=True)


def test_gates_saturate_exactly():
    layer = identity_weights(layer_of(lambda a, b: a.sigmoid() * b.tanh(), 2, 2, 1, bias=False)).to(DEVICE)
    x = torch.tensor([[[1e4, 1e4], [-1e4, 1e4], [30, -30]]], device=DEVICE)
    with kernels():
        assert layer(x)[0].flatten().tolist() == [1, 0, -1]


@pytest.mark.parametrize("hidden", [WHOLE, SHARED])
def test_nan_behind_a_mask_or_a_reset_stays_there(hidden):
    layer, x = randomized(LSTM(1, hidden)).to(DEVICE), torch.tensor([1e4, torch.nan, 1]).view(3, 1, 1)
    poisoned = (torch.full((1, 1, hidden), torch.nan),) * 2
    options = on_device({"mask": ~x[..., 0].isnan(), "reset": torch.tensor([[1], [0], [0]])})
    with kernels():
        call = lambda layer, *arguments: layer(*arguments, **options)  # noqa: E731
        assert_matches(layer, *on_device((x, poisoned)), call=call, backend="triton")


def test_strided_and_unaligned_tensors():
    layer = randomized(GRU(3, 16)).to(DEVICE)
    oracle = copy.deepcopy(layer).double()  # on a GPU, torch cannot convert a layer with transposed weights
    layer.weight_hh_l0.data = layer.weight_hh_l0.data.t().contiguous().t()

    def call(layer, x, hx):
        output, final = layer(x[::2, :, 1:], hx.flatten()[1:33].view(1, 2, 16))
        return output.sum(), torch.cat([final.new_zeros(1), final.flatten()])

    with kernels():
        arguments = on_device((torch.randn(4, 2, 4), torch.randn(40)))
        assert_matches(layer, *arguments, call=call, oracle=oracle, backend="triton")


@pytest.mark.parametrize(
    ("kind", "hidden", "dtype"),
    [(LSTM, 50, torch.bfloat16), (GRU, 20, torch.float16), (gatework.SLSTM, WHOLE, torch.bfloat16)],
)
def test_narrow_dtypes(kind, hidden, dtype):
    layer, x = randomized(kind(3, hidden)).to(DEVICE, dtype), torch.randn(3, 2, 3).to(DEVICE, dtype)
    with kernels():
        actual = results_and_gradients(layer, [x], plain_call, dtype)
    assert {each.dtype for group in actual for each in group} == {dtype}
    with environment(GATEWORK_BACKEND="reference"):
        expected = results_and_gradients(layer.double(), [x], plain_call, torch.float64)
    assert_close(actual, expected, 4 * torch.finfo(dtype).eps)


@settings(max_examples=8)
@given(
    st.sampled_from([LSTM, GRU, RNN, gatework.MinGRU]),
    st.tuples(st.integers(1, 40), st.integers(1, 40)),
    st.fixed_dictionaries({name: st.booleans() for name in ("bias", "batch_first", "bidirectional")}),
    st.sampled_from([(), {"packed"}, {"lengths", "no state"}, {"mask", "trace"}]),
    st.tuples(st.integers(1, 3), st.integers(1, 6)),
)
def test_random_layers(kind, sizes, options, features, shape):
    torch.manual_seed(prod(sizes))
    with kernels():
        check(kind(*sizes, **options), features, *shape)
