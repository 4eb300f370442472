"""Accelerated models under the tools that expect torch's own classes."""

import copy
import io
import pickle
import subprocess
import sys
import types
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize
from torch.utils.flop_counter import FlopCounterMode

import gatework
from gatework.layers import interop
from tests.support.parity import assert_close, plain_call, results_and_gradients

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*deprecated")
X = torch.randn(4, 2, 3, generator=torch.Generator().manual_seed(0))


class Model(nn.Module):
    def __init__(self, layer=None):
        super().__init__()
        self.layer, self.cell = layer or nn.LSTM(3, 8), nn.GRUCell(8, 5)

    def forward(self, x):
        return self.cell(self.layer(x)[0][-1])


class Remembering(nn.LSTM):
    def __init__(self, forget):
        self.forget = forget
        super().__init__(3, 8)

    def reset_parameters(self):
        super().reset_parameters()
        self.bias_ih_l0.data[8:16] = self.forget


def quietly(function, *arguments):
    with warnings.catch_warnings(action="error", category=UserWarning):
        return function(*arguments)


def is_fused(layer):
    return gatework.explain(layer, X).startswith("fused")


@pytest.mark.parametrize("name", ["mask", "reset", "lengths"])
@pytest.mark.parametrize("as_array", [False, True])
def test_changing_a_mask_after_the_call_changes_no_gradient(name, as_array):
    layer, x = gatework.LSTM(3, 5), X.clone().requires_grad_()
    given = torch.tensor([4, 2]) if name == "lengths" else torch.eye(4, 2).flip(0) > 0
    output = layer(x, **{name: given.numpy() if as_array else given})[0]
    incoming = torch.randn(output.shape)
    expected = torch.autograd.grad(output, x, incoming, retain_graph=True)[0]
    np.copyto(given.numpy(), False)
    assert_close(torch.autograd.grad(output, x, incoming, retain_graph=True)[0], expected)
    assert_close(torch.autograd.grad(output, x, incoming, create_graph=True)[0], expected)
    assert_close(torch.autograd.grad(output, x, incoming[None], is_grads_batched=True)[0][0], expected)


def test_a_subclass_that_keeps_forward_is_converted():
    layer = Remembering(2.0)
    expected = layer(X)
    quietly(gatework.accelerate, layer)
    for each in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert isinstance(each, Remembering)
        assert is_fused(each)
        assert_close(each(X), expected)
    layer.reset_parameters()
    assert layer.bias_ih_l0[8:16].eq(2).all()
    assert type(quietly(gatework.restore, layer)) is Remembering


@pytest.mark.parametrize("name", ["forward", "permute_hidden", "layer_norm", "trace"])
def test_a_subclass_that_would_change_meaning_is_left_alone(name):
    layer = type("Own", (nn.GRU,), {name: lambda self: None})(3, 5)
    with pytest.warns(UserWarning, match=f"its own {name}"):
        assert not is_fused(gatework.accelerate(layer))


@pytest.mark.parametrize("build", [lambda: nn.GRU(3, 8), lambda: Remembering(1.0)])
def test_a_parametrized_layer_is_converted(build):
    theirs = parametrizations.weight_norm(build(), "weight_hh_l0")
    with torch.no_grad():
        theirs.parametrizations.weight_hh_l0.original0.mul_(2)
    ours = quietly(gatework.accelerate, copy.deepcopy(theirs))
    assert is_fused(ours)
    assert_close(*(results_and_gradients(each, [X], plain_call) for each in (ours, theirs)))
    restored = quietly(gatework.restore, copy.deepcopy(ours))
    assert parametrize.type_before_parametrizations(restored) is type(build())
    assert_close(restored(X), theirs(X))
    assert is_fused(parametrize.remove_parametrizations(ours, "weight_hh_l0"))
    assert_close(ours(X), theirs(X))


def test_quantize_dynamic_treats_accelerated_layers_as_torchs():
    model = Model()
    expected = torch.ao.quantization.quantize_dynamic(model)
    actual = torch.ao.quantization.quantize_dynamic(gatework.accelerate(model))
    assert (type(actual.layer), type(actual.cell)) == (type(expected.layer), type(expected.cell))
    assert torch.equal(actual(X), expected(X))
    with pytest.warns(UserWarning, match="is quantised") as caught:
        gatework.accelerate(actual)
    assert len(caught) == 2
    with pytest.warns(UserWarning, match="precision='int8'"):
        torch.ao.quantization.quantize_dynamic(Model(gatework.LSTM(3, 8)))


def test_opacus_finds_the_layers_in_its_tables():
    tables = types.SimpleNamespace(VALIDATORS={nn.LSTM: repr}, FIXERS={nn.LSTM: type})
    interop._register_with_opacus(types.SimpleNamespace(ModuleValidator=tables))
    accelerated, ours = gatework.accelerate(nn.LSTM(3, 5)), gatework.LSTM(3, 5)
    assert tables.VALIDATORS[type(accelerated)] is tables.VALIDATORS[type(ours)] is repr
    assert tables.FIXERS[type(ours)](ours) is nn.LSTM
    with pytest.raises(TypeError, match="zoneout"):
        tables.FIXERS[type(ours)](gatework.LSTM(3, 5, zoneout=0.1))


def test_accelerate_says_why_it_finds_nothing():
    with pytest.warns(UserWarning, match="no LSTM, GRU or RNN"):
        gatework.accelerate(nn.Linear(2, 2))
    with pytest.warns(UserWarning, match="exported"):
        gatework.accelerate(torch.export.export(nn.Linear(3, 2), (X,)).module())
    quietly(gatework.accelerate, gatework.accelerate(Model()))


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="gone from later releases of torch")
def test_torchscript():
    model = gatework.accelerate(Model())
    expected = model(X)
    with pytest.warns(UserWarning, match="restore"):
        scripted = torch.jit.script(model)
    assert_close(scripted(X), expected)
    with pytest.warns(UserWarning, match="TorchScript"):
        gatework.accelerate(scripted)
    with pytest.raises(TypeError, match="restore"):
        torch.jit.script(Model(gatework.LSTM(3, 8, layer_norm=True)))


def test_symbolic_trace_keeps_the_layers_whole():
    model = gatework.accelerate(Model())
    traced = torch.fx.symbolic_trace(model)
    assert traced.layer is model.layer
    assert torch.equal(traced(X), model(X))


@pytest.mark.parametrize("build", [lambda: nn.LSTM(3, 8), lambda: Remembering(1.0)])
def test_compile_after_accelerate(build):
    torch.compiler.reset()
    model, graphs = gatework.accelerate(Model(build())), []
    compiled = torch.compile(model, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    assert_close(*(results_and_gradients(each, [X], plain_call) for each in (compiled, model)))
    assert graphs[0].code.count("torch.ops.gatework") == 2


def test_a_program_exported_without_gradients_has_them():
    layer = gatework.LSTM(3, 5, 2)
    with torch.no_grad():
        exported = torch.export.export(layer, (X,)).module()
    assert_close(*(results_and_gradients(each, [X], plain_call) for each in (exported, layer)))

    def penalty(layer, x):
        return torch.autograd.grad(layer(x)[0].square().sum(), x, create_graph=True)

    assert_close(*(results_and_gradients(each, [X], penalty) for each in (exported, layer)))


def test_importing_gatework_is_enough_to_load_an_exported_program(tmp_path):
    layer = gatework.GRU(3, 5)
    torch.export.save(torch.export.export(layer, (torch.ones(4, 2, 3),)), tmp_path / "layer.pt2")
    program = (
        "import sys, gatework; assert 'torch' not in sys.modules; import torch;"
        "print(torch.export.load(sys.argv[1]).module()(torch.ones(4, 2, 3))[0].sum().item())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "layer.pt2"])
    assert float(printed) == pytest.approx(layer(torch.ones(4, 2, 3))[0].sum().item())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cls", [gatework.LSTM, gatework.GRU, gatework.RNN])
def test_the_older_onnx_exporter_takes_a_bare_layer(cls):
    onnxruntime, layer, file = pytest.importorskip("onnxruntime"), cls(3, 5), io.BytesIO()
    torch.onnx.export(layer, (X,), file, dynamo=False, input_names=["x"])
    output = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": X.numpy()})[0]
    assert_close(torch.from_numpy(output), layer(X)[0])


@pytest.mark.parametrize("input_gradient", [False, True])
def test_flops_are_those_of_torchs_layer(input_gradient):
    theirs, counts = nn.GRU(3, 5, 2, bidirectional=True), []
    x, hx = X.clone().requires_grad_(input_gradient), torch.ones(4, 2, 5, requires_grad=True)
    for layer in (theirs, gatework.accelerate(copy.deepcopy(theirs))):
        with FlopCounterMode(display=False) as counter:
            output = layer(x, hx)[0]
            forward = counter.get_total_flops()
            output.sum().backward()
        counts.append((forward, counter.get_total_flops()))
    assert counts[0] == counts[1] != (0, 0)
