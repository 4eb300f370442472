"""What only hardware can show: the card's own tiles, its memory order, streams and CUDA graphs."""

import copy
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._pytree import tree_map

import gatework
from gatework.engine.gpu import blas, card
from tests.support.gpu import DEVICE, allowing_tf32, check, kernels, on_gpu
from tests.support.parity import assert_close, assert_matches, environment, randomized

pytestmark = [on_gpu, pytest.mark.filterwarnings("error:.*the Triton kernels:RuntimeWarning")]


def on_this_card():
    return kernels(card.card_for(DEVICE), checks_first_use=True, tf32=True)


def training_step(layer, x, **options):
    output = layer(x, **options)[0]
    output = output if isinstance(output, torch.Tensor) else output.data
    return output.detach(), *torch.autograd.grad(output.square().sum(), list(layer.parameters()))


@pytest.mark.parametrize(
    ("kind", "hidden", "options", "features", "batch"),
    [
        (gatework.LSTM, 257, {}, {"mask", "reset"}, 33),
        (gatework.LSTM, 256, {"layer_norm": True}, (), 64),
        (gatework.GRU, 512, {"bidirectional": True}, {"packed"}, 64),
        (gatework.LSTM, 128, {}, (), 3000),
        (gatework.LSTM, 1500, {"proj_size": 300}, {"lengths"}, 8),
    ],
)
def test_long_sequences_on_the_whole_card(kind, hidden, options, features, batch):
    with on_this_card():
        check(kind(8, hidden, init="torch", **options), features, 24, batch, tolerance=0.02)


def test_the_same_call_gives_the_same_bits():
    layer, x = gatework.LSTM(8, 256).to(DEVICE), torch.randn(2000, 32, 8, device=DEVICE)
    with on_this_card():
        first = training_step(layer, x)
        for _ in range(10):
            assert all(map(torch.equal, first, training_step(layer, x)))


def test_offsets_beyond_2_to_the_31():
    if torch.cuda.mem_get_info()[0] < 16 << 30:
        pytest.skip("needs 16 GB")
    layer, x = gatework.LSTM(1, 64).to(DEVICE), torch.randn(2**7 + 2, 2**16, 1, device=DEVICE)
    with on_this_card(), torch.no_grad():
        assert_close(layer(x)[0][:, -2:], layer(x[:, -2:])[0], 1e-3)


def test_threads_and_streams_share_the_card():
    layer, x = gatework.LSTM(8, 256).to(DEVICE), torch.randn(200, 32, 8, device=DEVICE)

    def on_its_own_stream(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            found = [training_step(layer, x) for _ in range(5)]
            torch.cuda.current_stream().synchronize()
        return found[-1]

    with on_this_card(), ThreadPoolExecutor(4) as pool:
        expected = training_step(layer, x)
        torch.cuda.synchronize()
        for found in pool.map(on_its_own_stream, range(4)):
            assert_close(found, expected)


@pytest.mark.parametrize("ragged", ["no", "lengths", "packed"])
def test_a_call_never_waits_and_can_be_captured(ragged):
    layer, x = gatework.LSTM(8, 256).to(DEVICE), torch.randn(20, 3, 8, device=DEVICE)
    options = {"lengths": [20, 9, 4]} if ragged == "lengths" else {}
    x = pack_padded_sequence(x, [20, 9, 4]) if ragged == "packed" else x
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with on_this_card(), torch.cuda.stream(stream):
        training_step(layer, x, **options)
        torch.cuda.set_sync_debug_mode("error")
        try:
            training_step(layer, x, **options)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        with torch.cuda.graph(graph, stream=stream):
            captured = training_step(layer, x, **options)
        for _ in range(2):
            x.data.normal_()
            graph.replay()
            assert_close(captured, training_step(layer, x, **options))


def test_inductor_with_cuda_graphs():
    layer, x = gatework.GRU(8, 200).to(DEVICE), torch.randn(20, 3, 8, device=DEVICE)
    compiled = torch.compile(layer, fullgraph=True, mode="reduce-overhead")
    with on_this_card():
        for _ in range(3):
            torch.compiler.cudagraph_mark_step_begin()
            assert_close(training_step(compiled, x), training_step(layer, x), 1e-3)


def test_cublas_is_found_and_takes_tf32():
    left, right = torch.randn(512, 256, device=DEVICE), torch.randn(512, 256, device=DEVICE).t()
    out = torch.zeros(512, 512, device=DEVICE)
    assert blas.call_gemm(blas._gemm(), torch.cuda.current_blas_handle(), left, right, out)
    assert_close(out, left.double() @ right.double(), 2e-3)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.nn.LSTM, {"num_layers": 2, "bidirectional": True}),
        (torch.nn.GRU, {"batch_first": True, "bias": False}),
        (torch.nn.RNN, {"nonlinearity": "relu", "num_layers": 2}),
    ],
)
def test_a_repeated_call_of_cudnn_gives_torchs_results_and_errors(kind, options):
    theirs, x = kind(3, 5, **options).to(DEVICE), torch.randn(1, 1, 3, device=DEVICE)
    ours, state = gatework.accelerate(copy.deepcopy(theirs)), theirs(x)[1]
    with environment(GATEWORK_BACKEND=""), allowing_tf32(False):
        ours.flatten_parameters()
        ours(x)
        with mock.patch.object(gatework.engine, "choose", side_effect=AssertionError):
            assert_close(ours(x, state), theirs(x, state))
            assert_close(training_step(ours, x), training_step(theirs, x))
        with pytest.raises(RuntimeError, match="Expected hidden"):
            ours(x, tree_map(lambda each: each[..., :2], state))


def test_the_default_paths():
    layer, x = randomized(gatework.LSTM(3, 5, 2)).to(DEVICE).eval(), torch.randn(4, 3, 3, device=DEVICE)
    with environment(GATEWORK_BACKEND=""):
        assert "(cuDNN), because" in gatework.explain(layer, x, lengths=[4, 0, 2])
        assert gatework.explain(layer, x, reset=torch.ones(4, 3)).startswith("Triton kernels")
    assert_matches(layer, x, call=lambda layer, x: layer(x, lengths=[4, 0, 2]), tolerance=5e-3, backend="")
