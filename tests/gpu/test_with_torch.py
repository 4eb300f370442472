"""The kernels among torch's features, and what a call asks of the host."""

import copy
import ctypes
from unittest import mock

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_sequence
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import gatework
from examples.cell_gallery import time_aware_lstm
from gatework.engine import Masks
from gatework.engine.gpu import blas, first_use, recompute, steps
from tests.support.gpu import DEVICE, kernels, on_device, posing_as, simulated_only
from tests.support.parity import (
    assert_close,
    assert_matches,
    environment,
    plain_call,
    randomized,
    results_and_gradients,
)


def by_reference(layer, arguments, call=plain_call):
    with environment(GATEWORK_BACKEND="reference"):
        return results_and_gradients(copy.deepcopy(layer).double(), arguments, call, torch.float64)


def test_cell_modules_and_second_derivatives():
    def penalty(layer, x):
        (gradient,) = torch.autograd.grad(layer(x, layer(x)).square().sum(), x, create_graph=True)
        return gradient.square().sum()

    layer, x = randomized(gatework.RNNCell(3, 5)).to(DEVICE), torch.randn(2, 3, device=DEVICE)
    with kernels():
        assert_close(results_and_gradients(layer, [x], penalty), by_reference(layer, [x], penalty))


def test_per_row_gradients_and_forward_mode():
    layer, x = gatework.GRU(2, 3).to(DEVICE), torch.randn(2, 2, 2, device=DEVICE)

    def derivatives():
        per_row = torch.func.vmap(torch.func.grad(lambda row: layer(row)[0].square().sum()), 1)(x)
        return per_row, torch.func.jvp(lambda x: layer(x)[0], (x,), (x.flip(0),))

    with kernels() as seen:
        actual = derivatives()
    assert seen.launches
    with environment(GATEWORK_BACKEND="reference"):
        assert_close(actual, derivatives())


def test_lazy_zeros_and_negations():
    layer = gatework.Recurrent(time_aware_lstm, 2, 5).to(DEVICE)
    x, hidden = torch.randn(2, 1, 2, device=DEVICE), torch.randn(1, 1, 5, device=DEVICE)
    gap, found = torch._efficientzerotensor((2, 1, 1), device=DEVICE), []
    with kernels():
        for lazy in (True, False):
            state = (torch._neg_view(hidden) if lazy else -hidden,) * 2
            found.append(layer(x, state, extras={"gap": gap if lazy else torch.zeros_like(x[..., :1])}))
    assert_close(*found, 0)


def test_backward_twice_after_the_output_was_changed():
    layer, x = gatework.LSTM(2, 36).to(DEVICE), torch.randn(2, 2, 2, device=DEVICE, requires_grad=True)
    with kernels():
        output = layer(x)[0].mul_(2)
        first, second = (torch.autograd.grad(output.sum(), x, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second)
    with environment(GATEWORK_BACKEND="reference"):
        assert_close(first, torch.autograd.grad(2 * layer(x)[0].sum(), x)[0])


def test_frozen_weights_and_a_loss_on_the_last_state():
    layer, x = gatework.GRU(2, 5, bidirectional=True).to(DEVICE), torch.randn(2, 2, 2, device=DEVICE)
    layer.weight_ih_l0.requires_grad_(False)
    layer.weight_ih_l0_reverse.requires_grad_(False)
    layer.weight_hh_l0.requires_grad_(False)
    learning, found = [each for each in layer.parameters() if each.requires_grad], []
    for context in (kernels(), environment(GATEWORK_BACKEND="reference")):
        with context:
            found.append(torch.autograd.grad(layer(x)[1].sum(), learning))
    assert_close(*found, 2e-3 if DEVICE.type == "cuda" else 1e-5)


def test_autocast_narrows_only_the_products():
    layer, x = randomized(gatework.LSTM(3, 20)).to(DEVICE), torch.randn(3, 2, 3, device=DEVICE)

    def call(layer, x):
        with torch.autocast(DEVICE.type, torch.bfloat16):
            assert "bfloat16 products" in gatework.explain(layer, x)
            return layer(x)

    with kernels():
        actual = results_and_gradients(layer, [x], call)
    assert {each.dtype for group in actual for each in group} == {torch.float32}
    assert_close(actual, by_reference(layer, [x]), 0.03)


@pytest.mark.parametrize("fails", [False, True])
def test_one_compiled_graph_serves_all_sizes(fails, recwarn):
    torch.compiler.reset()
    layer = randomized(gatework.Recurrent(time_aware_lstm, 3, 5, batch_first=True)).to(DEVICE)

    def call(layer, x, gap, mask):
        return layer(x, mask=mask, extras={"gap": gap})

    compiled = torch.compile(call, fullgraph=True, dynamic=True, backend="aot_eager")
    with kernels(), mock.patch.object(first_use, "_agrees", return_value=not fails):
        for stance, shape in [("default", (2, 4)), ("fail_on_recompile", (4, 2))]:
            arguments = on_device([torch.randn(*shape, 3), torch.rand(*shape, 1), torch.rand(shape) < 0.8])
            with torch.compiler.set_stance(stance):
                actual = results_and_gradients(layer, arguments, compiled)
            assert_close(actual, by_reference(layer, arguments, call))
    assert sum("disagree" in str(each.message) for each in recwarn) == fails


@pytest.mark.parametrize("segmented", [False, True])
def test_operators_agree_with_their_schemas_and_fakes(segmented, monkeypatch):
    monkeypatch.setattr(recompute, "SHORTEST_SEGMENT", 2)
    layer = gatework.GRU(2, 5, recompute=segmented).to(DEVICE)
    x, operator = (
        pack_sequence([torch.randn(3, 2), torch.randn(1, 2)]).to(DEVICE),
        torch.ops.gatework.triton_layer,
    )

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments, options=None):
            if function is operator.default:
                self.arguments = arguments
            return function(*arguments, **(options or {}))

    with kernels():
        with Recorder() as recorder:
            layer(x)
        torch.library.opcheck(operator, recorder.arguments, test_utils=["test_schema", "test_faketensor"])


def test_an_exported_program_also_runs_where_the_kernels_cannot():
    layer, x = gatework.GRU(2, 5).to(DEVICE), torch.randn(2, 2, 2, device=DEVICE)
    with kernels() as seen:
        exported = torch.export.export(layer, (x,)).module()
        found = exported(x)
        launched = len(seen.launches)
        with posing_as(None):
            assert_close(exported(x), found)
    assert len(seen.launches) == launched > 0


def test_products_are_counted():
    layer, x = gatework.GRU(2, 5).to(DEVICE), torch.randn(3, 2, 2, device=DEVICE)
    with kernels(), FlopCounterMode(display=False) as counter:
        layer(x)
    assert counter.get_total_flops() == 2 * 6 * 15 * (2 + 5)


def test_distributed_data_parallel():
    layer, x = gatework.GRU(2, 5).to(DEVICE), torch.randn(2, 2, 2, device=DEVICE)
    with environment(GATEWORK_BACKEND="reference"):
        expected = torch.autograd.grad(layer(x)[0].sum(), list(layer.parameters()))
    with environment(GLOO_SOCKET_IFNAME="lo"):
        torch.distributed.init_process_group(
            "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
        )
    try:
        with kernels():
            model = torch.nn.parallel.DistributedDataParallel(layer, gradient_as_bucket_view=True)
            for _ in range(2):
                model.zero_grad()
                model(x)[0].sum().backward()
        # As the group's last owner, it would hold the GIL and wait for gloo's thread, which may need it.
        del model
    finally:
        torch.distributed.destroy_process_group()
    assert_close([each.grad for each in layer.parameters()], expected)


@pytest.mark.parametrize("ragged", ["packed", "lengths"])
def test_every_tensor_is_made_on_a_named_device(ragged):
    layer = gatework.LSTM(2, 5, bidirectional=True, zoneout=0.1, recurrent_dropout=0.1, recompute=True).to(
        DEVICE
    )
    x, options = torch.randn(2, 2, 2, device=DEVICE), {"lengths": [2, 1]}
    if ragged == "packed":
        x, options = pack_sequence([x[0], x[1, :1]]), {}
    with kernels(), torch.device("meta"):
        layer(x, **options)[1][0].sum().backward()
        layer(x, **options)
        with environment(GATEWORK_BACKEND="reference"):
            layer(x, **options)
    assert all(each.grad.isfinite().all() for each in layer.parameters())


@simulated_only
@pytest.mark.parametrize(("hidden", "counters"), [(5, 0), (36, 2)])
def test_a_training_call_launches_little_and_never_waits(hidden, counters):
    layer, x = gatework.LSTM(2, hidden), torch.randn(2, 2, 2)
    gradient = torch.ones(2, 2, hidden)
    with kernels() as seen, torch.profiler.profile() as profile:
        torch.autograd.grad(layer(x)[0], list(layer.parameters()), gradient)
    assert [name for name, _ in seen.launches] == ["pack", "forward", "backward", "unpack"]
    views = {"as_strided", "t", "transpose", "reshape", "view", "detach", "resolve_conj"}
    views |= {"empty", "new_empty", "new_zeros", "fill_"}  # the last two are counted as zero_
    names = [event.name[6:] for event in profile.events() if event.name.startswith("aten::")]
    assert sorted(name for name in names if name not in views) == ["mm"] * 3 + ["zero_"] * counters


def test_a_repeated_call_uses_the_new_weights_and_refuses_wrong_ones():
    layer, x = gatework.GRU(2, 5).to(DEVICE), torch.randn(2, 2, 2, device=DEVICE)
    with kernels():
        layer(x)
        layer.weight_hh_l0.data.mul_(2)
        assert_matches(layer, x, backend="triton")
        layer(x)
        layer.weight_hh_l0.data = layer.weight_hh_l0.data[:, :4]
        with pytest.raises(RuntimeError, match=r"expected a tensor of shape \(15, 5\)"):
            layer(x)


@pytest.mark.parametrize("sizes", [[2, 3], [2, 2], [4, 2, -1]])
def test_wrong_batch_sizes_reach_no_kernel(sizes):
    layer, x = gatework.GRU(2, 5).to(DEVICE), torch.randn(5, 2, device=DEVICE)
    with kernels() as seen, pytest.raises(RuntimeError, match="batch_sizes must never grow"):
        layer(torch.nn.utils.rnn.PackedSequence(x, torch.tensor(sizes)))
    assert not seen.launches


def test_a_captured_graph_carries_its_own_lengths():
    with mock.patch.object(steps, "is_capturing", return_value=True):
        found = steps.present_steps(Masks(lengths=torch.tensor([2, 0, 1])), 2, 3, DEVICE)
    assert found.tolist() == [[True, False, True], [True, False, False]]


@pytest.mark.parametrize("transposed", [(False, False), (False, True), (True, False)])
def test_cublas_is_given_column_major_matrices(transposed):
    def matrix(address, rows, columns, leading, is_transposed):
        rows, columns = (columns, rows) if is_transposed else (rows, columns)
        assert leading >= rows
        memory = np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), [1])
        stored = np.lib.stride_tricks.as_strided(memory, (rows, columns), (4, 4 * leading))
        return stored.T if is_transposed else stored

    @blas.GEMM
    def gemm(handle, flip_a, flip_b, m, n, k, alpha, a, _, lda, b, __, ldb, beta, c, ___, ldc, *how):
        product = matrix(a, m, k, lda, flip_a) @ matrix(b, k, n, ldb, flip_b)
        matrix(c, m, n, ldc, False)[:] = product * matrix(alpha, 1, 1, 1, False) + matrix(
            beta, 1, 1, 1, False
        )
        return 0

    big = [torch.randn(9, 9).t() if flip else torch.randn(9, 9) for flip in transposed]
    left, right, out = big[0][1:4, 2:7], big[1][2:7, 3:5], torch.zeros(3, 2)
    assert blas.call_gemm(gemm, 1, left, right, out)
    torch.testing.assert_close(out, left @ right)
    assert not blas.call_gemm(gemm, 1, left[:1].expand(3, 5), right, out)
