"""`explain` on whole models, the precision of products, and releases that lack torch's private names."""

import copy
import itertools
import re
import subprocess
import sys

import pytest
import torch
from torch import nn

import gatework
from gatework.layers import explanation
from tests.support.parity import assert_close

X = torch.randn(6, 2, 3, generator=torch.Generator().manual_seed(0))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.norm = gatework.LSTM(3, 8, 2, dropout=0.5), nn.BatchNorm1d(8)
        self.decoder, self.unused = nn.GRUCell(8, 8), gatework.RNN(3, 3)

    def forward(self, x, *, steps):
        state = self.norm(self.encoder.forward(x, lengths=[6, 2])[1][0][-1])
        for _ in range(steps):
            state = self.decoder(state)
        return state


def test_each_layer_of_a_model_gets_its_path_and_share(monkeypatch):
    monkeypatch.setattr(explanation.time, "perf_counter", itertools.count().__next__)  # a second a reading
    model = Model()
    total, encoder, decoder, unused = gatework.explain(model, X, steps=3).splitlines()
    assert total == "Model: a forward pass takes 9.00 s, 44% of it in recurrent layers"
    assert re.search(r"encoder \(LSTM\) +11% .* 1 call +fused CPU", encoder)
    assert re.search(r"decoder \(GRUCell\) +33% .* 3 calls +torch's own .* gatework.accelerate", decoder)
    assert unused.endswith("not called")
    assert gatework.explain(gatework.accelerate(model), X, steps=3).count("fused CPU") == 2
    assert "no LSTM" in gatework.explain(nn.Linear(3, 3), X)


def test_explaining_a_model_changes_nothing():
    model = Model()
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    attributes = [set(vars(module)) for module in model.modules()]
    gatework.explain(model, X, steps=2)
    with pytest.raises(RuntimeError, match="input_size"):
        gatework.explain(model, X[..., :1], steps=2)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert [set(vars(module)) for module in model.modules()] == attributes


def precision_of(layer, x):
    return layer._request(x, None, None, None, None, False).route.query.setup.precision


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_products_are_narrow_only_where_no_gradient_is_needed(precision):
    exact = gatework.accelerate(nn.LSTM(3, 40, 2))
    layer = gatework.accelerate(copy.deepcopy(exact), precision=precision)
    for _ in range(2):  # the second call takes the shortcut
        with torch.no_grad():
            assert (precision_of(layer, X), precision_of(exact, X)) == (precision, "fp32")
            assert_close(layer(X), exact(X), 2e-2)
        assert_close(layer(X), exact(X), 0)
    layer.weight_ih_l0.requires_grad_(False)
    assert precision_of(layer, X) == "fp32"
    assert precision_of(layer.requires_grad_(False), X) == precision
    assert precision_of(layer, X.clone().requires_grad_()) == "fp32"
    assert precision_of(gatework.accelerate(layer), X) == precision
    assert precision_of(gatework.accelerate(layer, precision="fp32"), X) == "fp32"
    with pytest.raises(ValueError, match="'int8'"):
        gatework.accelerate(layer, precision="int4")


def test_medium_matmul_precision_is_followed():
    layer = gatework.LSTM(3, 40)
    exact = layer(X)
    with torch.autocast("cpu"):
        narrow = layer(X)
    try:
        torch.set_float32_matmul_precision("medium")
        assert_close(layer(X), narrow, 0)
        torch.set_float32_matmul_precision("high")
        assert_close(layer(X), exact, 0)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_missing_private_names_cost_only_speed():
    program = """
import operator, torch
found = operator.attrgetter
operator.attrgetter = lambda name: found("absent" if "._" in "." + name else name)
from gatework.engine import torch_internals
operator.attrgetter = found
import gatework
layer, x = gatework.GRU(3, 5, 2), torch.randn(4, 2, 3, requires_grad=True)
theirs = torch.nn.GRU(3, 5, 2)
theirs.load_state_dict(layer.state_dict())
torch.testing.assert_close(*(torch.autograd.grad(each(x)[0].sum(), x) for each in (layer, theirs)))
torch.testing.assert_close(list(gatework.truncated(layer, x, 2))[1][1], theirs(x)[0][2:])
print(gatework.explain(layer, x))
"""
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert all(words in said for words in ("slower path", "torch._C._is_tracing", "os.environ._data"))
