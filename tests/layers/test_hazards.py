"""Faults that recurrent libraries have had, and the hazards of kernels that use raw pointers."""

import copy
import ctypes
import mmap
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.nn.utils.rnn import PackedSequence

import gatework
from gatework.engine.cpu.codegen import compiler
from gatework.engine.cpu.codegen.target import host, runnable
from gatework.engine.cpu.runtime import memory
from tests.support.parity import (
    assert_close,
    assert_matches,
    assert_matches_torch,
    environment,
    floats,
    forget_shapes,
    random_state,
    randomized,
    thread_count,
)

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect, fork or overcommitted memory")


def fenced(values, at_end):
    """A copy of `values` that touches an unreadable page, so that one float too many ends the process."""
    size = -(-values.numel() * 4 // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, mmap.PAGESIZE + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + offset), mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (size - values.numel() * 4) * at_end
    return (
        torch.from_numpy(pages[start:][: values.numel() * 4].view(np.float32))
        .view(values.shape)
        .copy_(values)
    )


@posix
@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("isa", [None, *runnable()[1:2]])
def test_nothing_is_touched_outside_a_buffer(monkeypatch, request, isa, at_end):
    class FencedScratch:
        def __init__(self, size):
            self.memory = fenced(torch.full((size // 4,), torch.nan), at_end)  # and stale values do no harm
            self.address = self.memory.data_ptr()

    def allocator(shape, dtype):
        return lambda: fenced(torch.full(shape, torch.nan), at_end) if all(shape) else torch.empty(shape)

    forget_shapes()
    request.addfinalizer(forget_shapes)
    monkeypatch.setattr(memory, "allocator", allocator)
    monkeypatch.setattr(memory, "scratch", FencedScratch)
    for steps, batch, inputs, hidden in [
        (1, 1, 1, 1),
        (9, 3, 1, 3),
        (9, 17, 19, 20),
        (3, 1, 33, 100),
        (1, 3, 2, 257),
    ]:
        for layer in (
            gatework.LSTM(
                inputs, hidden, bidirectional=True, proj_size=hidden // 2, peephole=True, init="torch"
            ),
            gatework.GRU(inputs, hidden, recurrent_dropout=0.5, recompute=True, init="torch"),
        ):
            for parameter in layer.parameters():
                parameter.data = fenced(parameter.data, at_end)
            x = fenced(torch.randn(steps, batch, inputs), at_end)
            state = [fenced(each, at_end) for each in floats(random_state(layer, batch))]
            with environment(GATEWORK_ISA=isa or ""), thread_count(2):
                assert_matches(layer, x, state)
                with torch.autocast("cpu"):
                    results = floats(layer(x.requires_grad_(), state))
                incoming = [fenced(torch.ones_like(result), at_end) for result in results]
                assert all(
                    g.isfinite().all()
                    for g in torch.autograd.grad(results, [x, *layer.parameters()], incoming)
                )


@pytest.mark.parametrize(
    ("data", "batch_sizes", "state"),
    [
        (torch.zeros(3, 2), [2, 1], None),
        (torch.zeros(3, 3).double(), [2, 1], None),
        (torch.zeros(3, 3, device="meta"), [2, 1], None),
        (torch.zeros(3, 3), [2, 1], torch.zeros(1, 1, 5)),
        (torch.zeros(3, 3), [2, 2], None),
        (torch.zeros(3, 3), [1, 2], None),
        (torch.zeros(3, 3), [4, -1], None),
        (torch.zeros(3, 3), [2**62, 2**62, 2**62, 2**62, 3], None),
    ],
)
def test_bad_packed_input_is_an_error(data, batch_sizes, state):
    with pytest.raises((RuntimeError, ValueError)):
        gatework.GRU(3, 5)(PackedSequence(data, torch.tensor(batch_sizes)), state)


@pytest.mark.parametrize("before_backward", [False, True])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda weight: setattr(weight, "data", torch.zeros(2, 2)),
        lambda weight: setattr(weight, "data", weight.data.half()),
        lambda weight: weight.untyped_storage().resize_(0),
        lambda weight: weight.untyped_storage().resize_(8),
    ],
)
def test_spoiled_weights_are_an_error(spoil, before_backward):
    layer, x = gatework.LSTM(3, 5), torch.zeros(4, 2, 3)
    loss = layer(x)[0].sum()
    spoil(layer.weight_hh_l0)
    with pytest.raises(RuntimeError):
        loss.backward() if before_backward else layer(x)


def test_strided_inputs_states_weights_and_gradients():
    layer = randomized(gatework.LSTM(6, 20, bidirectional=True))
    layer.weight_hh_l0.data = layer.weight_hh_l0.data.t().contiguous().t()
    base = torch.randn(7, 7, 40)
    views = [
        base,
        base.transpose(0, 1),
        base[:1].expand(7, 7, 40),
        base[:, :1].expand(7, 7, 40),
        base[0, 0, 0].expand(7, 7, 40),
        torch.randn(14, 7, 80)[::2, :, ::2],
    ]
    for view in views:
        found = []
        for each in (view, view.contiguous()):
            x, h = each[..., :6].detach().requires_grad_(), each[:2, :, :20].detach().requires_grad_()
            results = floats(layer(x, (h, h)))
            incoming = [each, each[:2, :, :20], each[:2, :, 20:]]
            found.append((results, torch.autograd.grad(results, [x, h, *layer.parameters()], incoming)))
        assert_close(*found, 0)


@posix
def test_offsets_beyond_2_to_the_31():
    steps, inputs = 2**21 + 2, 1024
    # Only the pages that are touched exist, and the mask lets the kernel touch few.
    x = torch.from_numpy(np.frombuffer(mmap.mmap(-1, steps * inputs * 4), np.float32)).view(steps, 1, inputs)
    x[-2:], mask = torch.randn(2, 1, inputs), torch.arange(steps)[:, None] >= steps - 2
    layer = gatework.GRU(inputs, 1, recompute=True)
    found = [layer(x, mask=mask)[1], layer(x[-2:])[1]]
    assert_close(*[(h, torch.autograd.grad(h, list(layer.parameters()))) for h in found], 0)


@pytest.mark.parametrize("cls", [gatework.LSTM, gatework.GRU, gatework.RNN])
def test_extreme_inputs(cls):
    layer, x = randomized(cls(1, 20)), torch.randn(6, 6, 1)
    x[2, :5, 0] = torch.tensor([1e4, -1e4, torch.inf, -torch.inf, torch.nan])
    trace, expected = layer.trace(x), gatework.restore(copy.deepcopy(layer)).double()(x.double())[0]
    torch.testing.assert_close(trace.output.double(), expected, atol=1e-5, rtol=0, equal_nan=True)
    assert trace.output.isnan().any(-1).nonzero().tolist() == [[t, 4] for t in range(2, 6)]
    for gate in {"input", "forget", "output", "reset", "update"} & set(trace):
        assert 0 <= trace[gate].nan_to_num().min() <= trace[gate].nan_to_num().max() <= 1
        assert set(trace[gate][0, 2, 2:4].flatten().tolist()) == {0, 1}


def test_a_held_memory_survives_a_million_steps():
    layer = gatework.LSTM(1, 4).requires_grad_(False)
    layer.bias_ih_l0[:8] = torch.tensor([-30.0] * 4 + [30.0] * 4)
    h, c = random_state(layer, 1)
    assert torch.equal(layer(torch.randn(1_000_000, 1, 1), (h, c))[1][1], c)


@pytest.mark.parametrize("steps", [65_536, 1_000_000])
def test_one_long_call_equals_chunked_calls(steps):
    layer, x = gatework.GRU(2, 4).requires_grad_(False), torch.randn(steps, 1, 2)
    assert torch.equal(torch.cat([output for _, output in gatework.truncated(layer, x, 30_001)]), layer(x)[0])


def test_denormals_are_flushed_inside_the_kernel_only():
    layer, x = gatework.LSTM(1, 8, bias=False), torch.zeros(2000, 1, 1)
    x[0] = 1
    with thread_count(2):
        output = layer(x.requires_grad_())[0]
        output[-1].sum().backward()
    for values in (output, x.grad):
        assert not ((values != 0) & (values.abs() < torch.finfo().tiny)).any()
    assert output[-1].abs().sum() == 0 < np.float32(1e-38) * np.float32(0.01)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.weight_hh_l0.data.mul_(2),
        lambda layer: torch.optim.SGD(layer.parameters(), lr=1).step(),
        lambda layer: nn.utils.weight_norm(layer, "weight_hh_l0").weight_hh_l0_g.data.mul_(2),
        lambda layer: nn.utils.parametrizations.weight_norm(
            layer, "weight_hh_l0"
        ).parametrizations.weight_hh_l0.original0.data.mul_(2),
        lambda layer: prune.l1_unstructured(layer, "weight_ih_l0", 0.5).weight_ih_l0_orig.data.mul_(2),
    ],
)
def test_the_next_call_uses_changed_weights(change):
    theirs, x, found = nn.LSTM(3, 5), torch.randn(4, 2, 3), []
    ours = gatework.accelerate(copy.deepcopy(theirs))
    for layer in (ours, theirs):
        layer(x)[0].sum().backward()
        change(layer)
        if layer is ours:
            traced = layer.trace(x).output
        output = layer(x)[0]
        found.append((output, torch.autograd.grad(output.sum(), list(layer.parameters()))))
    assert_close(*found)
    assert_close(traced, output)


def test_functional_call():
    layer, other, x = gatework.GRU(3, 5), gatework.GRU(3, 5), torch.randn(4, 2, 3)
    assert_close(torch.func.functional_call(layer, dict(other.named_parameters()), x), other(x), 0)


def test_eight_python_threads_on_one_layer():
    layer, inputs = gatework.LSTM(8, 130), [torch.randn(20 + n, 1 + 3 * n, 8) for n in range(8)]

    def gradients(x):
        return torch.autograd.grad(layer(x)[0].sum(), list(layer.parameters()))

    with thread_count(2), ThreadPoolExecutor(8) as pool:
        assert_close(list(pool.map(gradients, inputs * 3)), list(map(gradients, inputs * 3)))


@posix
def test_data_loader_workers_after_the_parent_used_threads():
    program = """
import torch, gatework
torch.set_num_threads(2)
layer, x = gatework.LSTM(8, 128).requires_grad_(False), torch.randn(50, 32, 8)
expected, stream = layer(x)[0], gatework.Stream(layer, 32)
stream.run(x), stream.reset()
def collate(_):
    return layer(x)[0], stream.run(x)
for found in torch.utils.data.DataLoader(range(2), num_workers=2, collate_fn=collate):
    torch.testing.assert_close(list(found), [expected, expected])
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=1200).returncode == 0


def test_the_same_seed_gives_the_same_bits():
    layer, x = (
        gatework.LSTM(8, 96, 2, dropout=0.3, recurrent_dropout=0.2, zoneout=0.1),
        torch.randn(30, 33, 8),
    )

    def run(seed):
        torch.manual_seed(seed)
        output = layer(x)[0]
        return output, torch.autograd.grad(output.sum(), list(layer.parameters()))

    with thread_count(2):
        assert_close(run(1), run(1), 0)
        assert not torch.equal(run(1)[0], run(2)[0])


@pytest.mark.parametrize("recompute", [False, True])
def test_backward_twice_and_in_eval_mode(recompute):
    layer, x = randomized(gatework.LSTM(3, 20, recompute=recompute)).eval(), torch.randn(11, 2, 3)
    assert_matches_torch(layer, x)
    results = floats(layer(x))
    incoming = [torch.randn_like(result) for result in results]
    untouched = copy.deepcopy(incoming)
    first, second = (
        torch.autograd.grad(results, list(layer.parameters()), incoming, retain_graph=True) for _ in "12"
    )
    assert_close((first, incoming), (second, untouched), 0)


def test_some_gradients_only():
    layer, x = randomized(gatework.LSTM(3, 20)), torch.randn(5, 2, 3, requires_grad=True)
    h, c = (state.requires_grad_() for state in random_state(layer, 2))
    wanted = [x, h, c, *layer.parameters()]
    everything = torch.autograd.grad(layer(x, (h, c))[1][1].sum(), wanted)
    for only, expected in zip(wanted, everything, strict=True):
        for tensor in wanted:
            tensor.requires_grad_(tensor is only)
        assert_close(torch.autograd.grad(layer(x, (h, c))[1][1].sum(), only), expected, 0)


def test_new_shapes_neither_compile_nor_grow_memory(monkeypatch):
    monkeypatch.setattr(memory, "RETAINED_BYTES", 8 << 20)
    layer = gatework.LSTM(4, 64)
    with thread_count(2):
        for steps, batch in [(1, 1), (200, 64)]:
            layer(torch.randn(steps, batch, 4))[0].sum().backward()
        compiled = len(compiler._library(host()).names)
        for size in range(1, 40):
            layer(torch.randn(3 * size, size, 4))[0].sum().backward()
    assert len(compiler._library(host()).names) == compiled
    assert 0 < sum(map(len, memory._idle.values())) <= 8 << 20


def test_reused_memory_is_never_a_result_still_in_use():
    layer, x = gatework.GRU(4, 64).requires_grad_(False), torch.randn(100, 32, 4)
    view = layer(x)[0][50:].numpy()
    before = view.copy()
    for _ in range(3):
        layer(-x)
    assert np.array_equal(view, before)
