"""Layers with bfloat16 or int8 products, whose packed weights are kept and must never be stale."""

import copy
import gc
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.nn.utils.parametrizations import weight_norm
from torch.nn.utils.rnn import pack_sequence

import gatework
from gatework.engine.cpu.codegen.target import host
from gatework.engine.cpu.runtime import weight_cache
from tests.support.parity import (
    assert_close,
    environment,
    floats,
    random_state,
    randomized,
    results_and_gradients,
    thread_count,
)

pytestmark = pytest.mark.skipif(not (host().bf16_dot and host().int8_dot), reason="needs narrow dot products")
TOLERANCE = {"bf16": 1e-2, "int8": 3e-2}


def narrow(layer, precision="int8"):
    return gatework.accelerate(layer, precision=precision)


def exactly(layer, x, *state, **options):
    with environment(GATEWORK_BACKEND="reference"):
        state = [tuple(each.double() for each in floats(one)) for one in state]
        return copy.deepcopy(layer).double()(x.double(), *state, **options)


def packings():
    return {id(buffer) for entry in weight_cache._entries.values() for buffer in entry.packed.values()}


@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("threads", [1, 2])
@torch.no_grad()
def test_first_and_later_calls_match_float64(precision, threads):
    for layer, steps, batch in [
        (nn.LSTM(7, 45, 2, bidirectional=True, proj_size=18), 9, 5),
        (nn.GRU(33, 300, 3), 20, 1),
        (nn.LSTM(1, 20), 1, 140),
        (nn.LSTM(3, 32, 2), 700, 1),
    ]:
        layer, x = narrow(layer, precision), torch.randn(steps, batch, layer.input_size)
        state, lengths = random_state(layer, batch), torch.randint(1, steps + 1, (batch,))
        packed = pack_sequence([x[:length, row] for row, length in enumerate(lengths)], enforce_sorted=False)
        with thread_count(threads):
            for given, options in [
                (x, {"lengths": lengths * 0}),
                (x, {}),
                (packed, {}),
                (x, {"lengths": lengths}),
            ]:
                first = layer(given, state, **options)
                assert_close(first, exactly(layer, given, state, **options), TOLERANCE[precision])
                assert_close(layer(given, state, **options), first, 0)
        assert not torch.equal(first[0], narrow(layer, "fp32")(x, state, lengths=lengths)[0])


@torch.no_grad()
def test_weights_are_packed_once_and_freed_with_the_layer():
    gc.collect()
    before, layer = packings(), narrow(nn.LSTM(8, 16, 2))
    layer(torch.randn(3, 1, 8))
    (packed,) = packings() - before
    with mock.patch.object(weight_cache, "_checksum", side_effect=AssertionError):
        layer(torch.randn(5, 4, 8))
        copy.deepcopy(layer)
        layer(torch.randn(3, 1, 8))
    assert packings() - before == {packed}
    del layer
    gc.collect()
    assert packed not in packings()


def optimiser_step(layer):
    for parameter in layer.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.Adam(layer.parameters(), lr=0.1, fused=True).step()


def swap_matrices(layer):
    layer.weight_ih_l0.data, layer.weight_hh_l0.data = layer.weight_hh_l0.data, layer.weight_ih_l0.data


def write_and_run_a_twin(layer):
    layer.weight_hh_l0.data.neg_()
    twin = narrow(nn.GRU(8, 8))
    twin.weight_hh_l0 = layer.weight_hh_l0
    twin(torch.randn(2, 1, 8))


CHANGES = {
    "optimiser": optimiser_step,
    "data": lambda layer: layer.weight_hh_l0.data.mul_(2),
    "one bias": lambda layer: layer.bias_ih_l0.data[17].add_(1),
    "new data": lambda layer: setattr(layer.weight_ih_l0, "data", torch.randn(24, 8)),
    "other strides": lambda layer: setattr(
        layer.weight_ih_l0, "data", layer.weight_ih_l0.data.view(8, 24).t()
    ),
    "swap": swap_matrices,
    "numpy": lambda layer: layer.weight_hh_l0.detach().numpy().fill(0.1),
    "DLPack": lambda layer: torch.from_dlpack(layer.weight_hh_l0.detach()).fill_(0.1),
    "state dict": lambda layer: layer.load_state_dict(nn.GRU(8, 8).state_dict()),
    "pruning": lambda layer: prune.l1_unstructured(layer, "weight_hh_l0", 0.5),
    "weight norm": lambda layer: weight_norm(
        layer, "weight_hh_l0"
    ).parametrizations.weight_hh_l0.original0.mul_(2),
    "tied": write_and_run_a_twin,
}


def assert_follows(layer, change):
    x = torch.randn(4, 2, 8)
    before = [layer(x)[0] for _ in range(3)][-1]
    change(layer)
    after, fresh = layer(x)[0], narrow(nn.GRU(8, 8))
    fresh.load_state_dict({name: getattr(layer, name) for name in fresh.state_dict()})
    assert torch.equal(after, fresh(x)[0])
    assert not torch.equal(after, before)


@pytest.mark.parametrize("name", CHANGES)
@torch.no_grad()
def test_the_next_call_uses_the_new_weights(name):
    assert_follows(narrow(nn.GRU(8, 8)), CHANGES[name])


@pytest.mark.parametrize("export", [torch.Tensor.numpy, torch.from_dlpack])
@pytest.mark.parametrize("name", ["weight_hh_l0", "bias_hh_l0"])
@torch.no_grad()
def test_writes_through_a_pointer_that_was_taken_earlier(export, name):
    layer = narrow(nn.GRU(8, 8))
    views = [export(getattr(layer, name).detach())]

    def negate(_):
        views[0] *= -1

    assert_follows(layer, negate)
    assert_follows(layer, lambda _: negate(_) or views.clear())
    assert_follows(layer, CHANGES["data"])


@torch.no_grad()
def test_weights_in_shared_memory():
    assert_follows(narrow(nn.GRU(8, 8)).share_memory(), CHANGES["data"])


def test_many_threads_on_one_layer():
    layer, x = narrow(nn.LSTM(8, 64, 2)).requires_grad_(False), torch.randn(9, 3, 8)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(layer, [x] * 64))
    assert_close(results, [copy.deepcopy(layer)(x)] * 64, 0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_16_bit_layers_run_fused(dtype):
    layer = randomized(gatework.LSTM(9, 40, 2, bidirectional=True, recurrent_dropout=0.2)).to(dtype).eval()
    x, tolerance = torch.randn(12, 5, 9).to(dtype), 2 * torch.finfo(dtype).eps
    arguments = x, tuple(each.to(dtype) for each in random_state(layer, 5))
    assert gatework.explain(layer, x).startswith("fused CPU")
    actual = results_and_gradients(layer, arguments, gatework.LSTM.__call__, dtype)
    with environment(GATEWORK_BACKEND="reference"):
        exact = copy.deepcopy(layer).double()
        expected = results_and_gradients(exact, arguments, gatework.LSTM.__call__, torch.float64)
    assert_close(actual, expected, tolerance)
    with torch.no_grad():
        inferred = [layer(*arguments) for _ in range(2)]
        assert_close(inferred, [expected[0]] * 2, tolerance)
        with pytest.raises((RuntimeError, ValueError), match="float32"):
            layer(x, random_state(layer, 5))
    assert {each.dtype for each in floats([actual, inferred, layer.train()(x)])} == {dtype}
