"""Fused layers against float64, over shapes and options."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils.rnn import pack_padded_sequence

import gatework
from gatework.engine.cpu.codegen.target import runnable
from tests.support.parity import (
    assert_matches,
    assert_matches_torch,
    environment,
    random_state,
    randomized,
    thread_count,
    whole_trace,
)

KINDS = {
    "lstm": gatework.LSTM,
    "gru": gatework.GRU,
    "tanh": gatework.RNN,
    "relu": lambda *args, **options: gatework.RNN(*args, nonlinearity="relu", **options),
}


@pytest.mark.parametrize("isa", runnable())
@pytest.mark.parametrize("kind", KINDS)
def test_awkward_sizes_on_every_instruction_set(isa, kind):
    with environment(GATEWORK_ISA=isa):
        for batch, inputs, hidden in [
            (1, 1, 1),
            (3, 1, 3),
            (17, 5, 20),
            (3, 70, 100),
            (2, 300, 257),
            (70, 16, 64),
        ]:
            layer = randomized(KINDS[kind](inputs, hidden, init="torch"))
            assert isa in gatework.explain(layer, torch.zeros(1, batch, inputs))
            assert_matches_torch(layer, torch.randn(6, batch, inputs), random_state(layer, batch))
        # One step takes the weights unpacked, in tiles for few rows or for many. Six run errands.
        layer = randomized(KINDS[kind](259, 130, init="torch"))
        for steps, batch in [(1, 7), (1, 10), (1, 32), (6, 13)]:
            assert_matches_torch(layer, torch.randn(steps, batch, 259), random_state(layer, batch))


@st.composite
def torch_layers(draw, **options):
    kind, hidden = draw(st.sampled_from(list(KINDS))), draw(st.integers(options.pop("least", 1), 70))
    layers = draw(st.integers(1, 3))
    options |= {name: draw(st.booleans()) for name in ("bias", "batch_first", "bidirectional")}
    if kind == "lstm" and hidden > 1 and draw(st.booleans()):
        options["proj_size"] = draw(st.integers(1, hidden - 1))
    torch.manual_seed(draw(st.integers(0, 1000)))
    return kind, (draw(st.integers(1, 40)), hidden, layers), options


def padded_input(layer, steps, batch):
    x = torch.randn(steps, batch, layer.input_size)
    return x.transpose(0, 1).contiguous() if layer.batch_first else x


@settings(max_examples=80)
@given(
    torch_layers(),
    st.integers(1, 12),
    st.integers(1, 20),
    st.sampled_from(["padded", "packed", "single"]),
    st.booleans(),
    st.integers(1, 2),
)
def test_torch_options(drawn, steps, batch, form, with_state, threads):
    kind, sizes, options = drawn
    layer = randomized(KINDS[kind](*sizes, init="torch", **options))
    x, hx = padded_input(layer, steps, batch), random_state(layer, batch)
    if form == "packed":
        x = pack_padded_sequence(
            x, torch.randint(1, steps + 1, (batch,)), layer.batch_first, enforce_sorted=False
        )
    elif form == "single":
        x = torch.randn(steps, layer.input_size)
        hx = tuple(state[:, 0] for state in hx) if kind == "lstm" else hx[:, 0]
    with thread_count(threads):
        assert_matches_torch(layer, x, hx if with_state else None)


FEATURES = [
    "lengths",
    "mask",
    "reset",
    "trace",
    "layer_norm",
    "peephole",
    "recurrent_dropout",
    "zoneout",
    "recompute",
    "dropout",
    "eval",
    "packed",
]


def check_features(kind, sizes, options, features, steps, batch, backend="cpu"):
    options = options | {name: True for name in ("layer_norm", "recompute") if name in features}
    options |= {name: 0.3 for name in ("recurrent_dropout", "zoneout") if name in features}
    options |= {"peephole": kind == "lstm" and "peephole" in features}
    options |= {"dropout": 0.25 * ("dropout" in features and sizes[2] > 1)}
    if "reset" in features:
        options["bidirectional"] = False
    layer = randomized(KINDS[kind](*sizes, init="torch", **options)).train("eval" not in features)
    x, lengths = padded_input(layer, steps, batch), torch.randint(0, steps + 1, (batch,))
    ragged = {
        "lengths": lengths,
        "mask": torch.rand(x.shape[:2]) < 0.7,
        "reset": torch.rand(x.shape[:2]) < 0.2,
    }
    ragged = {name: value for name, value in ragged.items() if name in features}
    if "packed" in features and not ragged:
        x = pack_padded_sequence(x, lengths.clamp(min=1), layer.batch_first, enforce_sorted=False)
    call = whole_trace if "trace" in features else type(layer).__call__
    # A norm over few units magnifies float32's rounding, in any implementation.
    tolerance = 2e-4 if "layer_norm" in features else 1e-5
    assert_matches(
        layer,
        x,
        random_state(layer, batch),
        call=lambda *args: call(*args, **ragged),
        tolerance=tolerance,
        backend=backend,
    )


@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_each_feature_alone(kind, feature):
    check_features(kind, (5, 37, 2), {"bidirectional": True}, {feature}, steps=19, batch=5)


@settings(max_examples=70)
@given(
    torch_layers(least=8),
    st.sets(st.sampled_from(FEATURES), min_size=2),
    st.integers(1, 20),
    st.integers(1, 9),
    st.integers(1, 2),
)
def test_features_combined(drawn, features, steps, batch, threads):
    with thread_count(threads):
        check_features(*drawn, features, steps, batch)


@pytest.mark.parametrize("isa", runnable()[1:])
def test_all_features_on_narrower_instruction_sets(isa):
    with environment(GATEWORK_ISA=isa):
        check_features("lstm", (5, 21, 2), {"proj_size": 7}, set(FEATURES) - {"eval"}, steps=19, batch=5)


@pytest.mark.parametrize("cell", [gatework.LSTMCell, gatework.GRUCell, gatework.RNNCell])
@pytest.mark.parametrize(
    ("batch", "inputs", "hidden", "bias"), [(1, 1, 1, True), (3, 20, 100, False), (70, 90, 257, True)]
)
def test_cell_modules(cell, batch, inputs, hidden, bias):
    layer = randomized(cell(inputs, hidden, bias))
    x = torch.randn(3, batch, inputs)
    with thread_count(2):
        assert_matches_torch(layer, x, call=lambda layer, x: layer(x[2], layer(x[1], layer(x[0]))))
    assert_matches_torch(layer, x[0, 0])


def test_cell_modules_take_the_variants():
    layer = randomized(gatework.LSTMCell(5, 20, layer_norm=True, peephole=True, zoneout=0.4, recompute=True))
    assert_matches(layer, torch.randn(4, 5), random_state(layer, 4))
