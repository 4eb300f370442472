"""A cell computes what its Python says, in value and in gradient, or is refused."""

import copy
import functools
import pickle

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd.function import once_differentiable

import gatework
from examples.cell_gallery import Spike, spiking
from examples.plain_loop import plain_loop
from gatework.cells import Variant
from gatework.cells.graph import graph_for
from gatework.cells.standard import BUILT_IN
from gatework.cells.tracing import check
from tests.support.parity import assert_close, environment, random_state, randomized
from tests.support.plain import assert_matches_python


class SuperSpike(torch.autograd.Function):
    """As it is usually typed: in place, with a number among the arguments."""

    @staticmethod
    def forward(ctx, x, scale):
        ctx.x, ctx.scale = x, scale
        out = torch.zeros_like(x)
        out[x > 0] = 1.0
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx, gradient):
        result = gradient.clone()
        result[ctx.x.abs() > 1] = 0
        return result / (ctx.scale * ctx.x.abs() + 1) ** 2, None


class ClipGradient(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x)
    backward = staticmethod(lambda ctx, gradient: gradient.clamp(-0.1, 0.1))


class SavesResult(torch.autograd.Function):
    @staticmethod
    def forward(a, b):
        return (a * b).tanh()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs, output)

    @staticmethod
    def backward(ctx, gradient):
        a, b, y = ctx.saved_tensors
        return gradient * (1 - y * y) * b, 3 * gradient * y * a


def without_gradient(a):
    with torch.no_grad():
        return a.tanh()


spike = SuperSpike.apply
CUSTOM = {
    "surrogate": lambda a, b: Spike.apply(a) * b,
    "in place": lambda a, b: spike(a, 2.0) + spike(b.detach(), 2.0),
    "not linear": lambda a, b: ClipGradient.apply(a) * b + ClipGradient.apply(a),
    "result": lambda a, b: SavesResult.apply(a, b) + SavesResult.apply(a.detach(), b),
    "chained": lambda a, b: ClipGradient.apply(Spike.apply(a + b)),
    "no_grad": lambda a, b: without_gradient(a) * b + a,
}


@pytest.mark.parametrize("name", CUSTOM)
def test_gradients_are_the_cells_own(name):
    cell = gatework.cell(2)(lambda step, h: 0.5 * CUSTOM[name](*step.gates))
    assert_matches_python(randomized(gatework.Recurrent(cell, 3, 19)), torch.randn(4, 3, 3))


@pytest.mark.parametrize("name", ["surrogate", "result"])
def test_second_derivatives_go_through_a_custom_backward(name):
    cell = gatework.cell(2)(lambda step, h: 0.5 * CUSTOM[name](*step.gates))
    layer, x = randomized(gatework.Recurrent(cell, 3, 7)), torch.randn(4, 3, 3, requires_grad=True)

    def penalty(output):
        (slope,) = torch.autograd.grad(output.square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), list(layer.parameters()))

    assert_close(penalty(layer(x)[0]), penalty(plain_loop(layer, x)[0]), 1e-4)


def test_a_surrogate_gradient_works_under_torch_func():
    layer, x = gatework.Recurrent(spiking, 3, 7), 3 * torch.randn(2, 6, 3)
    found = torch.func.vmap(torch.func.grad(lambda row: layer(row)[0].sum()))(x)
    (expected,) = torch.autograd.grad(plain_loop(layer, x.requires_grad_().transpose(0, 1))[0].sum(), x)
    assert expected.norm() > 0.1
    assert_close(found, expected)


def test_a_function_with_two_results_is_refused():
    class Pair(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: (x + 1, x - 1))
        backward = staticmethod(lambda ctx, first, second: first + second)

    with pytest.raises(gatework.UnsupportedOperation, match="single"):
        gatework.Recurrent(gatework.cell(1)(lambda step, h: Pair.apply(step.gates[0])[0]), 3, 5)


UNARY = [torch.tanh, torch.sigmoid, torch.sin, F.gelu, F.softsign, torch.detach, without_gradient]
UNARY += [ClipGradient.apply, lambda a: a.softmax(-1), lambda a: F.rms_norm(a, a.shape[-1:], eps=0.1)]
BINARY = [torch.add, torch.sub, torch.mul, SavesResult.apply, lambda a, b: a / (1 + b * b)]
BINARY += [lambda a, b: a * b.mean(-1, keepdim=True), lambda a, b: torch.lerp(a, b, a.sigmoid())]
SOURCES = [
    lambda step, n: step.gates[n % 3],
    lambda step, n: step.from_input[n % 3],
    lambda step, n: step.from_hidden[n % 3],
    lambda step, n: step.extra("side"),
]
PICK = st.integers(0, 99)


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.sampled_from(SOURCES), PICK), min_size=1, max_size=3),
    st.lists(st.tuples(st.sampled_from([*UNARY, *BINARY, "linear", "parameter"]), PICK, PICK), max_size=8),
    st.sampled_from([1, 5, 16, 35]),
    st.booleans(),
)
def test_random_cells(sources, lines, hidden, recompute):
    @gatework.cell(gates=3)
    def drawn(step, h, c):
        values = [h, c, *(source(step, n) for source, n in sources)]
        for function, first, second in lines:
            a, b = values[-1 - first % 3], values[second % len(values)]
            if function == "linear":
                values.append(step.linear(f"matrix{second % 2}", a))
            elif function == "parameter":
                values.append(a * step.parameter("scale", 1.0))
            else:
                values.append(function(a, b) if function in BINARY else function(a))
        return (sum(values[2:]) / len(values)).tanh() + 0.1 * step.from_input[0], 0.5 * c + values[-1].tanh()

    torch.manual_seed(0)
    layer = randomized(gatework.Recurrent(drawn, 3, hidden, recompute=recompute))
    extras = {name: torch.randn(10, 3, hidden) for name in layer._extra_names}
    assert_matches_python(layer, torch.randn(10, 3, 3), random_state(layer, 3), extras, 5e-5)


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_built_in_graphs_are_their_functions(name):
    variant = Variant(layer_norm=True, peephole=True)
    assert check(graph_for(name, variant), BUILT_IN[name], variant, {}, 7) is None


LEAK = 0.5


@gatework.cell(gates=1)
def leaky(step, h):
    return LEAK * h + step.gates[0].tanh()


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_layer_keeps_the_globals_of_when_it_was_built(backend, monkeypatch):
    first, x = gatework.Recurrent(leaky, 3, 5), torch.randn(6, 2, 3)
    before = plain_loop(first, x)
    monkeypatch.setitem(globals(), "LEAK", 0.9)
    second = gatework.Recurrent(leaky, 3, 5)
    with environment(GATEWORK_BACKEND=backend):
        for kept in (first, copy.deepcopy(first), pickle.loads(pickle.dumps(first))):
            assert_close([kept(x), kept.trace(x).output], [before, before[0]])
        assert_close(second(x), plain_loop(second, x))


def with_default(step, h, rate=0.25, *, squash=torch.tanh):
    return rate * h + squash(step.gates[0])


class Callable:
    def __call__(self, step, h):
        return with_default(step, h)


@pytest.mark.parametrize("function", [with_default, functools.partial(with_default, rate=0.25), Callable()])
def test_any_callable_is_a_cell(function):
    layer = gatework.Recurrent(gatework.cell(1)(function), 3, 5)
    assert_matches_python(pickle.loads(pickle.dumps(layer)), torch.randn(4, 2, 3))


def test_constants():
    cell = gatework.cell(1)(with_default)
    layer = gatework.Recurrent(cell, 3, 5, constants={"rate": 0.7, "squash": F.softsign})
    assert_matches_python(layer, torch.randn(4, 2, 3))
    assert "'rate': 0.7" in repr(layer)
    with pytest.raises(TypeError, match="no constant 'rat'"):
        gatework.Recurrent(cell, 3, 5, constants={"rat": 0.7})
    with pytest.raises(TypeError, match="needs constants"):
        gatework.Recurrent(gatework.cell(1)(lambda step, h, *, rate: h), 3, 5)
    with pytest.raises(TypeError, match="must name each"):
        gatework.cell(1)(lambda step, *states: states)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.device("meta")])
def test_tracing_ignores_the_modes_around_it(mode):
    with mode():
        key = gatework.Recurrent(gatework.cell(1)(spiking.function), 3, 5)._key
    assert key == gatework.Recurrent(spiking, 3, 5)._key


def test_tracing_draws_none_of_the_callers_random_numbers():
    torch.manual_seed(0)
    ours = gatework.Recurrent(gatework.cell(1)(with_default), 3, 5, init="torch")
    torch.manual_seed(0)
    assert_close(list(ours.parameters()), list(torch.nn.RNN(3, 5).parameters()), 0)
