"""The layers under the rest of torch: its compiler, transforms, autocast and distributed training."""

import copy
import subprocess
import sys

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import gatework
from gatework.cells import slstm
from gatework.engine import Layout, Masks, operators
from tests.support.parity import (
    assert_close,
    floats,
    plain_call,
    random_state,
    randomized,
    results_and_gradients,
    whole_trace,
)


def exact_twin(layer):
    return gatework.restore(copy.deepcopy(layer)).double()


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (lambda: gatework.LSTM(3, 20, 2, bidirectional=True, proj_size=4), {"lengths": torch.tensor([2, 6])}),
        (
            lambda: gatework.GRU(3, 20, layer_norm=True, zoneout=0.3, recurrent_dropout=0.3),
            {"reset": torch.eye(6, 2)},
        ),
        (
            lambda: gatework.Recurrent(slstm, 3, 20, batch_first=True, recompute=True),
            {"mask": 1 - torch.eye(6, 2)},
        ),
    ],
)
@pytest.mark.parametrize("call", [plain_call, whole_trace])
def test_compile_as_one_graph(build, options, call):
    layer, x = randomized(build()), torch.randn(6, 2, 3)

    def model(layer, x):
        return layer(x, **options) if call is plain_call else call(layer, x, **options)

    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_close(results_and_gradients(layer, [x], compiled), results_and_gradients(layer, [x], model))


def test_compile_with_the_default_backend():
    layer, cell, x = gatework.LSTM(3, 20), gatework.GRUCell(20, 4), torch.randn(6, 2, 3)

    def model(layer, x):
        return cell(layer(x, random_hx)[0][-1])

    random_hx = random_state(layer, 2)
    compiled = torch.compile(model, fullgraph=True)
    assert_close(results_and_gradients(layer, [x], compiled), results_and_gradients(layer, [x], model))


def test_the_compiled_graph_does_not_depend_on_the_length():
    graphs, layer = [], gatework.LSTM(3, 20)
    compiled = torch.compile(
        layer, fullgraph=True, dynamic=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    for steps, batch in [(5, 2), (3000, 7)]:
        x = torch.randn(steps, batch, 3)
        assert_close(compiled(x), layer(x), 0)
    assert len(graphs) == 1
    assert len(graphs[0].graph.nodes) < 30


@pytest.mark.parametrize("layout", [Layout.TIME_MAJOR, Layout.BATCH_MAJOR])
def test_opcheck(layout):
    layer, x = gatework.LSTM(3, 20, layer_norm=True), torch.randn(4, 4, 3, requires_grad=True)
    setup, masks = layer._setup(3, 1, layout, True, True), Masks(lengths=torch.tensor([4, 0, 2, 1]))
    shared = (*operators.arguments(setup, masks), [x, *random_state(layer, 4), *layer._weights(0)])
    assert set(torch.library.opcheck(operators.layer, (*shared, True)).values()) == {"SUCCESS"}
    with torch.no_grad():
        *results, tape = operators.layer(*shared, True)
    tensors = [tensor.detach() for tensor in shared[-1]]
    arguments = (*shared[:-1], tensors, results[0], tape, results, [True] * len(tensors))
    assert set(torch.library.opcheck(operators.layer_backward, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("cls", [gatework.LSTM, gatework.GRU, gatework.RNN])
def test_double_backward(cls):
    def penalty(layer, x):
        output = layer(x, layer(x)[1])[0]  # the second call's state depends on the same weights
        gradients = torch.autograd.grad(output.square().sum(), [x, *layer.parameters()], create_graph=True)
        return sum(gradient.square().sum() for gradient in gradients)

    layer, x = randomized(cls(3, 5, 2)), torch.randn(4, 2, 3)
    actual = results_and_gradients(layer, [x], penalty)
    assert_close(actual, results_and_gradients(exact_twin(layer), [x], penalty, torch.float64))
    assert all(gradient.any() for gradient in actual[1])


def test_double_backward_sees_the_same_noise():
    layer, x = gatework.LSTM(3, 20, zoneout=0.4, recurrent_dropout=0.4), torch.randn(5, 2, 3)
    loss = layer(x, lengths=[5, 3])[0].sum()
    assert_close(
        *(torch.autograd.grad(loss, list(layer.parameters()), None, True, again) for again in (True, False))
    )


def test_function_transforms():
    layer, x = randomized(gatework.LSTM(3, 5)), torch.randn(4, 2, 3)
    twin, weights = exact_twin(layer), dict(layer.named_parameters())
    jacobian = torch.autograd.functional.jacobian(lambda x: twin(x)[0], x.double())
    assert_close(func.jacrev(lambda x: layer(x)[0])(x), jacobian)
    assert_close(torch.autograd.functional.jacobian(lambda x: layer(x)[0], x, vectorize=True), jacobian)
    with forward_ad.dual_level(), torch.no_grad():
        tangent = forward_ad.unpack_dual(layer(forward_ad.make_dual(x, torch.ones_like(x)))[0]).tangent
    assert_close(tangent, jacobian.sum((3, 4, 5)))

    def loss(weights, sample, length):
        return func.functional_call(layer, weights, sample, {"lengths": length})[0].sum()

    per_sample = func.vmap(func.grad(loss), in_dims=(None, 1, 0))(weights, x, torch.tensor([4, 2]))
    expected = torch.autograd.grad(twin(x[:2, 1].double())[0].sum(), list(twin.parameters()))
    assert_close([gradient[1] for gradient in per_sample.values()], expected)


@pytest.mark.filterwarnings("ignore")
def test_checkpoint_export_and_jit_trace():
    layer, x = gatework.GRU(3, 5, zoneout=0.5), torch.randn(4, 2, 3)
    checkpointed = results_and_gradients(
        layer, [x], lambda layer, x: checkpoint(layer, x, use_reentrant=False)
    )
    assert_close(checkpointed, results_and_gradients(layer, [x], plain_call), 0)
    layer = gatework.GRU(3, 5)
    assert_close(torch.export.export(layer, (x,)).module()(-x), layer(-x))
    if hasattr(torch.jit, "trace"):  # gone from later releases of torch
        assert_close(torch.jit.trace(layer, x)(-x), layer(-x))


@pytest.mark.parametrize("options", [{}, {"proj_size": 9, "recompute": True, "bidirectional": True}])
def test_autocast_narrows_only_the_products(options):
    layer, x = randomized(gatework.LSTM(7, 37, 2, **options)), torch.randn(31, 5, 7).bfloat16().float()

    def narrow(layer, x):
        with torch.autocast("cpu"):
            return layer(x.bfloat16())

    actual, exact = (results_and_gradients(layer, [x], call) for call in (narrow, plain_call))
    assert {each.dtype for each in floats(actual)} == {torch.float32}
    assert_close(actual, exact, 2e-2)
    with torch.autocast("cpu"):
        used = "bfloat16 products" in gatework.explain(layer, x)
    assert torch.equal(actual[0][0], exact[0][0]) != used


def test_distributed_data_parallel(tmp_path):
    program = """
import sys, torch, gatework
from torch import distributed
rank = int(sys.argv[1])
distributed.init_process_group("gloo", store=distributed.FileStore(sys.argv[2], 2), rank=rank, world_size=2)
torch.manual_seed(0)
layer, x = gatework.LSTM(3, 5, 2, layer_norm=True), torch.randn(6, 4, 3)
expected = torch.autograd.grad(layer(x)[0].mean(), list(layer.parameters()))
model = torch.nn.parallel.DistributedDataParallel(layer)
for _ in range(2):
    model.zero_grad()
    model(x.chunk(2, 1)[rank])[0].mean().backward()
    torch.testing.assert_close([p.grad for p in layer.parameters()], list(expected))
distributed.barrier()
distributed.destroy_process_group()
"""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        ranks = [subprocess.Popen([sys.executable, "-c", program, rank, tmp_path / "store"]) for rank in "01"]
    assert [rank.wait(1200) for rank in ranks] == [0, 0]


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: gatework.LSTM(3, 4), (3, 2, 3)),
        (lambda: gatework.GRU(3, 4, layer_norm=True), (3, 2, 3)),
        (lambda: gatework.GRUCell(3, 4), (2, 3)),
    ],
)
def test_compile_where_the_kernels_do_not_run(build, shape):
    layer, x = build().double(), torch.randn(shape, dtype=torch.float64)
    assert_close(torch.compile(layer, fullgraph=True, backend="eager")(x), layer(x), 1e-12)
