import copy
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrizations, parametrize

import gatework
from examples.cell_gallery import time_aware_lstm
from gatework.engine.cpu.codegen.target import runnable
from gatework.engine.cpu.runtime import streaming
from tests.cells.test_structure import LAYERS, extras_for
from tests.layers.test_parity import KINDS, torch_layers
from tests.support.parity import assert_close, environment, floats, random_state, randomized, thread_count

PRECISIONS = {"fp32": 1e-5, "bf16": 1e-2, "int8": 3e-2}


@settings(max_examples=40)
@given(torch_layers(), st.integers(1, 70), st.sampled_from(list(PRECISIONS)), st.integers(1, 2))
def test_steps_and_blocks_match_float64(drawn, batch, precision, threads):
    kind, sizes, options = drawn
    layer = randomized(
        KINDS[kind](*sizes, init="torch", **options | {"bidirectional": False, "batch_first": False})
    )
    x, state = torch.randn(9, batch, layer.input_size), floats(random_state(layer, batch))
    expected = copy.deepcopy(layer).double()(x.double(), [each.double() for each in state])
    with thread_count(threads):
        stream = gatework.Stream(layer, batch, precision)
        stream.state = state
        output = torch.cat([stream.run(x[:7]), stream.step(x[7])[None], stream.run(x[8:])])
    assert_close((output, stream.state), expected, PRECISIONS[precision])


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_large_layer_on_a_team_of_threads(precision):
    layer, x = gatework.LSTM(100, 700, 2, proj_size=600, init="torch"), torch.randn(5, 2, 100)
    with thread_count(2):
        stream = gatework.Stream(layer, 2, precision)
        assert "hidden units" in gatework.explain(stream)
        assert_close(torch.stack([stream.step(row) for row in x]), layer(x)[0], PRECISIONS[precision])


def test_variants_stream_as_in_eval_mode():
    layer = randomized(
        gatework.LSTM(
            3, 20, 2, dropout=0.5, layer_norm=True, peephole=True, zoneout=0.2, recurrent_dropout=0.5
        )
    )
    x = torch.randn(9, 1, 3)
    assert_close(gatework.Stream(layer).run(x), layer.eval()(x)[0])


@pytest.mark.parametrize("module", [gatework.GRUCell(3, 5), nn.LSTMCell(3, 5), nn.RNN(3, 5)], ids=repr)
def test_cell_modules_and_torchs_modules_stream(module):
    x, kind = torch.randn(1, 3), type(module)
    stream, expected = gatework.Stream(module), module(x[None] if kind is nn.RNN else x)
    assert_close(stream.step(x), floats(expected)[0].view(1, 5))
    assert_close(stream.state, expected[1] if kind is nn.RNN else expected)
    assert type(module) is kind


@pytest.mark.parametrize("precision", PRECISIONS)
def test_forks_on_threads_in_any_chunks_equal_their_solo_runs(precision, monkeypatch):
    monkeypatch.setattr(streaming, "_PIECE_FLOATS", 1000)
    first, blocks = (
        gatework.Stream(gatework.LSTM(3, 40, 2), precision=precision),
        np.random.default_rng(0).normal(size=(8, 100, 1, 3)),
    )

    def chunked(block):
        stream = first.fork()
        return np.concatenate([stream.run(chunk) for chunk in np.split(block, [1, 8, 8])])

    with ThreadPoolExecutor(4) as pool:
        for block, found in zip(blocks, pool.map(chunked, blocks), strict=True):
            assert np.array_equal(found, first.fork().run(block))
    assert not first.state[0].any()


def test_state_is_saved_restored_reset_and_forked():
    layer, x = gatework.GRU(3, 5, 2), torch.randn(4, 3, 3)
    stream = gatework.Stream(layer, batch=3)
    stream.run(x)
    saved, y = stream.state, stream.step(x[0])
    nn.init.zeros_(layer.weight_hh_l0)  # the stream has its own copy
    stream.state = saved
    assert torch.equal(stream.fork([2, 2]).step(x[0, [2, 2]]), y[[2, 2]])
    assert torch.equal(stream.step(x[0]), y)
    stream.reset([0])
    stream.reset(torch.tensor([False, False, True]))
    assert stream.state.any(2).any(0).tolist() == [False, True, False]
    stream.reset()
    assert not stream.state.any()
    assert saved.any()


@pytest.mark.parametrize("form", [torch.tensor, np.array, lambda rows: np.array(rows, np.uint8), list, tuple])
@pytest.mark.parametrize("flags", [[0, 0, 0, 1], [0, 0, 0], [1, 1]])
def test_integers_that_could_be_flags_or_indices_are_refused(form, flags):
    stream = gatework.Stream(gatework.GRU(3, 5), batch=len(flags))
    stream.step(torch.ones(len(flags), 3))
    with pytest.raises(ValueError, match="flag for each row, or indices"):
        stream.reset(form(flags))
    assert stream.state.all()


@pytest.mark.parametrize(
    ("batch", "rows", "zeroed"),
    [
        (4, torch.tensor([0.0, 0, 0, 1]), [3]),
        (4, [False, True, False, False], [1]),
        (4, torch.tensor([0, 1]), [0, 1]),
        (4, np.array([3, 2, 1, 0]), [0, 1, 2, 3]),
        (4, -1, [3]),
        (4, [], []),
        (4, slice(2, None), [2, 3]),
        (2, [0, 1], [0, 1]),
        (1, [0], [0]),
        (1, False, []),
    ],
)
def test_rows_that_have_one_reading(batch, rows, zeroed):
    stream = gatework.Stream(gatework.GRU(3, 5), batch)
    stream.step(torch.ones(batch, 3))
    stream.reset(rows)
    assert np.flatnonzero(~stream.state[0].any(1)).tolist() == zeroed


@pytest.mark.parametrize("kind", [gatework.LSTM, nn.LSTM])
def test_a_parametrized_layer_streams_as_in_eval_mode_and_is_left_as_it_was(kind):
    layer, x = kind(3, 5), torch.randn(6, 1, 3)
    parametrizations.spectral_norm(layer, "weight_ih_l0")
    parametrize.register_parametrization(layer, "weight_hh_l0", nn.Dropout(0.5))
    before, found_class = copy.deepcopy(layer.state_dict()), type(layer)
    stream = gatework.Stream(layer)
    assert type(layer) is found_class
    assert all(module.training for module in layer.modules())
    torch.testing.assert_close(layer.state_dict(), before, rtol=0, atol=0)
    assert_close(stream.run(x), layer.eval()(x)[0])


@pytest.mark.parametrize("name", LAYERS)
def test_every_kind_of_cell_with_a_head_masks_and_side_inputs(name, monkeypatch):
    monkeypatch.setattr(streaming, "_PIECE_FLOATS", 500)
    layer = randomized(LAYERS[name](3, 114 if "heads" in name else 42, 2))
    head, extras = nn.Linear(layer.proj_size or layer.hidden_size, 7), extras_for(layer, 14, 4)
    mask = torch.rand(14, 4) < 0.6
    mask[1], mask[12:] = False, mask[11]
    x = torch.where(mask[..., None], torch.randn(14, 4, 3), torch.nan)
    with environment(GATEWORK_BACKEND="reference"):
        output, state = layer(x, mask=mask, extras=extras)
    stream = gatework.Stream(layer, 4, head=head)

    def part(call, times, mask):
        return call(x[times], mask=mask, extras={name: value[times] for name, value in extras.items()})

    found = [part(stream.step, time, mask[time].float())[None] for time in range(2)]
    found += [part(stream.run, slice(2, 11), mask[2:11]), part(stream.run, slice(11, 14), mask[11].tolist())]
    assert_close((torch.cat(found), stream.state), (head(output) * mask[..., None], state))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_large_head_and_masks_on_two_threads(precision):
    layer, head = gatework.GRU(200, 200, 2, init="torch"), nn.Linear(200, 3000, bias=False)
    x, mask = torch.randn(70, 2, 200), torch.rand(70, 2) < 0.8
    expected = head(layer(x, mask=mask)[0])
    with thread_count(2):
        stream = gatework.Stream(layer, 2, precision, head)
        nn.init.zeros_(head.weight)  # the stream has its own copy
        found = torch.cat([stream.step(x[0], mask=mask[0])[None], stream.run(x[1:], mask=mask[1:])])
    assert_close(found, expected, PRECISIONS[precision])


def test_side_inputs_broadcast_as_a_layers_do():
    layer, x, gap = gatework.Recurrent(time_aware_lstm, 3, 5), torch.randn(5, 3), torch.rand(5, 5)
    stream = gatework.Stream(layer)
    for form in (gap, gap.T, gap[:, :1], gap[:1], 0.5):
        expected = layer(x, extras={"gap": form})[0]
        assert_close(stream.fork().run(x, extras={"gap": form}), expected)
    assert_close(stream.fork().step(x[0], extras={"gap": 0.5}), expected[0])
    with pytest.raises(ValueError, match="the cell reads extras"):
        stream.step(x[:1].numpy())
    with pytest.raises(ValueError, match="must broadcast"):  # one for each step, or for each unit?
        stream.run(x, extras={"gap": gap[0]})


def test_a_pickle_holds_the_weights_and_the_state_and_needs_no_cell():
    cell = gatework.cell(gates=1)(lambda step, h: 0.5 * h + step.gates[0].sin())
    stream, x = (
        gatework.Stream(gatework.RecurrentCell(cell, 3, 40), 2, head=nn.Linear(40, 2)),
        torch.randn(4, 2, 3),
    )
    stream.run(x)
    saved = pickle.dumps([stream, stream.fork()])
    assert len(saved) < 1.2 * len(pickle.dumps(stream))
    with environment(GATEWORK_ISA=runnable()[-1]):  # as on another machine
        loaded, _ = pickle.loads(saved)
    assert torch.equal(loaded.state, stream.state)
    assert_close(loaded.run(x), stream.run(x))


def test_kinds_of_input():
    stream, x = gatework.Stream(gatework.LSTM(3, 5)), np.array([[1, 2, 3]], np.float32)
    expected = stream.fork().step(x)
    assert (type(expected), expected.dtype) == (np.ndarray, np.float32)
    for same in (
        x.astype(int),
        x.astype(">f4"),
        x.tolist(),
        np.repeat(x, 2, 1)[:, ::2],
        torch.tensor(x, requires_grad=True),
        torch.tensor(x).bfloat16(),
    ):
        y = stream.fork().step(same)
        assert isinstance(y, torch.Tensor) == isinstance(same, torch.Tensor)
        assert np.array_equal(y.tolist(), expected.tolist())
    assert np.array_equal(stream.fork().step(x[0]), expected[0])
    assert np.array_equal(stream.fork().run(x), expected)
    first = stream.step(x)
    stream.step(x)
    assert np.array_equal(first, expected)


def test_out_takes_the_result_without_allocating():
    stream, x, out = (
        gatework.Stream(gatework.LSTM(3, 4096 // 4, init="torch")),
        np.ones((1, 3), np.float32),
        np.empty((1, 1024), np.float32),
    )
    expected = stream.fork().step(x)
    assert stream.step(x, out) is out
    assert np.array_equal(out, expected)
    tracemalloc.start()
    for _ in range(20):
        stream.step(x, out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.nbytes


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda s: s.step(np.zeros(3)), ValueError, r"\(2, 3\)"),
        (lambda s: s.step(np.zeros((1, 3))), ValueError, r"\(2, 3\)"),
        (lambda s: s.step(np.zeros((2, 3), complex)), TypeError, "complex"),
        (lambda s: s.step(np.zeros((2, 3)), out=np.zeros((2, 5))), ValueError, "float32"),
        (lambda s: s.run(np.zeros((2, 3))), ValueError, r"\(T, 2, 3\)"),
        (lambda s: s.step(np.zeros((2, 3)), mask=[True]), ValueError, r"mask must have shape \(2,\)"),
        (lambda s: s.step(np.zeros((2, 3)), mask=[1, 2]), ValueError, "not indices"),
        (lambda s: s.step(np.zeros((2, 3)), extras={"dt": 1}), ValueError, "no extras"),
        (lambda s: gatework.Stream(gatework.GRU(3, 5), head=nn.Linear(4, 1)), ValueError, "5 outputs"),
        (lambda s: gatework.Stream(gatework.GRU(3, 5), head=nn.Tanh()), TypeError, "Tanh"),
        (lambda s: s.run(1.0), ValueError, r"\(T, 2, 3\)"),
        (lambda s: setattr(s, "state", torch.zeros(1, 2, 5)), ValueError, "shapes"),
        (lambda s: s.reset([2]), IndexError, "2"),
        (lambda s: s.reset(torch.ones(2, 1).bool()), IndexError, r"shape \(2,\)"),
        (lambda s: s.reset(np.array([0, 1])), ValueError, "flag"),
        (lambda s: gatework.Stream(gatework.GRU(3, 5, bidirectional=True)), ValueError, "GRU.*bidirectional"),
        (lambda s: gatework.Stream(gatework.GRU(3, 5), batch=0), ValueError, "batch"),
        (lambda s: gatework.Stream(gatework.GRU(3, 5), precision="fp8"), ValueError, "precision"),
        (lambda s: gatework.Stream(nn.Linear(3, 5)), TypeError, "Linear"),
    ],
)
def test_mistakes_are_named_and_leave_the_state_alone(mistake, error, message):
    stream = gatework.Stream(gatework.LSTM(3, 5), batch=2)
    with pytest.raises(error, match=message):
        mistake(stream)
    assert not stream.state[0].any()


@pytest.mark.parametrize("precision", PRECISIONS)
def test_errors_do_not_build_up_over_10000_steps_and_nan_stays_in_its_row(precision):
    layer, x = gatework.LSTM(16, 48), torch.randn(10_000, 2, 16)
    expected = copy.deepcopy(layer).double()(x[:, 0].double())[0]
    x[5, 1, 0] = torch.nan
    output = gatework.Stream(layer, 2, precision).run(x)
    assert_close(output[-1000:, 0], expected[-1000:], PRECISIONS[precision])
    assert output[5:, 1].isnan().all()


@pytest.mark.skipif("avx2" not in runnable(), reason="needs AVX2")
def test_narrow_precisions_without_their_instructions():
    program = """
import torch, gatework
layer, x = gatework.LSTM(3, 20), torch.randn(9, 1, 3)
for precision in ("bf16", "int8"):
    stream = gatework.Stream(layer, precision=precision)
    assert "avx2, float32 products, since there are no" in gatework.explain(stream)
    with torch.autocast("cpu"):
        torch.testing.assert_close(stream.run(x), layer(x)[0])
"""
    with environment(GATEWORK_ISA="avx2"):
        assert subprocess.run([sys.executable, "-c", program], timeout=1200).returncode == 0
