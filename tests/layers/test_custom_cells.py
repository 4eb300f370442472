import copy
import operator
import pickle

import pytest
import torch
import torch.nn.functional as F

import gatework
from examples.custom_cells import coupled_lstm, leaky_rnn, slstm
from gatework.cells.symbol import _OPERATIONS
from tests.support.parity import assert_close, assert_matches, randomized, whole_trace


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("cell", [coupled_lstm, slstm, leaky_rnn], ids=repr)
def test_examples_get_masks_resets_traces_and_stacking(cell, recompute):
    layer, x = (
        randomized(gatework.Recurrent(cell, 3, 21, num_layers=2, recompute=recompute)),
        torch.randn(20, 4, 3),
    )
    options = {"mask": torch.rand(20, 4) < 0.8, "reset": torch.rand(20, 4) < 0.1}
    assert_matches(layer, x, call=lambda *args: whole_trace(*args, **options))
    with torch.no_grad():
        assert_close(gatework.Stream(layer, batch=4).run(x), layer(x)[0])
    assert_close(pickle.loads(pickle.dumps(layer))(x), copy.deepcopy(layer)(x), 0)


def test_slstm_stays_finite_where_its_gates_would_overflow():
    layer, x = gatework.Recurrent(slstm, 3, 8, bidirectional=True), 300 * torch.randn(50, 4, 3)
    output = layer(x)[0]
    assert all(
        each.isfinite().all()
        for each in (output, *torch.autograd.grad(output.sum(), list(layer.parameters())))
    )


def test_a_users_lstm_is_the_built_in_one():
    @gatework.cell(gates=4)
    def mine(step, h, c):
        i, f, g, o = step.gates
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        return torch.sigmoid(o) * torch.tanh(c), c

    built_in, layer, x = gatework.LSTM(3, 5), gatework.Recurrent(mine, 3, 5), torch.randn(4, 2, 3)
    layer.load_state_dict(built_in.state_dict())
    assert layer._program().states == built_in._program().states  # the same graph, so the same kernels
    assert_close(layer(x), built_in(x), 0)


EXPRESSIONS = {
    "sigmoid tanh exp neg": lambda a, b: a.sigmoid() * F.tanh(b) + torch.exp(a.neg()),
    "log log1p abs sqrt square": lambda a, b: (1 + a.square()).log() + abs(b).log1p() + (a.abs() + 1).sqrt(),
    "add sub mul div": lambda a, b: torch.div(torch.add(a, b), 2 + b * b) - torch.sub(a, 1).mul(b),
    "maximum minimum detach": lambda a, b: (
        torch.maximum(a, b) * torch.minimum(a, b.detach()) + torch.maximum(a, a)
    ),
    "where gt ge lt le eq": lambda a, b: (
        torch.where((a > 0) & ~(b >= a) | a.le(-1), a, 2 * b) + a.where(a != b, b) * b.lt(0)
    ),
    "pow rsqrt reciprocal": lambda a, b: (
        a**3 + (1 + b**2) ** -1.5 + (2 + a * a).rsqrt() + (2 + b.pow(2)).reciprocal()
    ),
    "clamp clip clamp_min clamp_max": lambda a, b: (
        a.clamp(-0.5, 0.5) + b.clip(max=0.1) + a.clamp_min(0) * b.clamp_max(0)
    ),
    "relu leaky_relu elu": lambda a, b: F.relu(a) + F.leaky_relu(b, 0.2) + F.elu(a * b),
    "hardtanh hardsigmoid silu softsign": lambda a, b: (
        F.hardtanh(a) * F.hardsigmoid(4 * b) + F.silu(a) + F.softsign(b)
    ),
    "float type_as": lambda a, b: a * ((a > 0) + (b > 0)).float() + b * ((a > 0).type_as(a) + (b > 0)),
    "softplus logsigmoid": lambda a, b: F.softplus(9 * a, beta=2) + F.logsigmoid(9 * b),
    "lerp zeros_like ones_like": lambda a, b: (
        torch.lerp(a, b, a.sigmoid()) + torch.zeros_like(a) - torch.ones_like(a)
    ),
    "mean layer_norm": lambda a, b: (
        a * (b * b).mean(-1, keepdim=True).rsqrt() + F.layer_norm(a * b, a.shape[-1:])
    ),
}


def test_every_operation_is_tried():
    assert set(" ".join(EXPRESSIONS).split()) == set(_OPERATIONS)


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_operations_and_their_derivatives(name):
    @gatework.cell(gates=2)
    def trial(step, hidden):
        return 0.1 * EXPRESSIONS[name](*step.gates)

    assert_matches(randomized(gatework.Recurrent(trial, 3, 37)), torch.randn(3, 5, 3))


@pytest.mark.parametrize(
    "function", [torch.exp, torch.log, torch.log1p, F.softplus, F.logsigmoid, torch.tanh]
)
def test_functions_are_accurate_in_relative_terms(function):
    layer = gatework.Recurrent(
        gatework.cell(gates=1)(lambda step, h: function(step.gates[0])), 1, 1, bias=False
    )
    layer.load_state_dict({"weight_ih_l0": torch.ones(1, 1), "weight_hh_l0": torch.zeros(1, 1)})
    sizes = torch.cat(
        [torch.logspace(-30, 30, 2000), torch.linspace(0, 100, 2000), torch.tensor([torch.inf, torch.nan])]
    )
    x = torch.cat([sizes, -sizes]).view(1, -1, 1)
    torch.testing.assert_close(
        layer(x)[0], function(x.double()).float(), rtol=1e-6, atol=1e-37, equal_nan=True
    )


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (lambda a: torch.sin(a), "sin"),
        (lambda a: a.cumsum(-1), "cumsum"),
        (lambda a: a.softmax(-1), "softmax"),
        (lambda a: a @ a, "matmul"),
        (lambda a: a[:, :2], "indexing"),
        (lambda a: a % 2, "%"),
        (lambda a: operator.iadd(a, 1), "in-place"),
        (lambda a: a / a.shape[-1] ** 0.5, "shape"),
        (lambda a: a if a > 0 else -a, "torch.where"),
        (lambda a: a * torch.ones(5), "step.parameter"),
        (lambda a: torch.ones(5) * a, "step.parameter"),
        (lambda a: a.mean(), "mean"),
        (lambda a: torch.add(a, a, alpha=2), "add"),
        (lambda a: torch.relu_(a), "relu_"),
    ],
)
def test_an_unsupported_operation_is_named(body, named):
    with pytest.raises(gatework.UnsupportedOperation, match=named):
        gatework.Recurrent(gatework.cell(gates=1)(lambda step, h: body(step.gates[0])), 3, 5)


def test_a_cell_must_be_decorated_and_return_its_states():
    with pytest.raises(TypeError, match=r"gatework\.cell"):
        gatework.Recurrent(lambda step, h: h, 3, 5)
    with pytest.raises(ValueError, match="must return its states"):
        gatework.Recurrent(gatework.cell(gates=1)(lambda step, h, c: h), 3, 5)
