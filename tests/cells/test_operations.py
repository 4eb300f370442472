import operator

import pytest
import torch
import torch.nn.functional as F

import gatework
from gatework.cells.operations import OPERATIONS
from tests.support.parity import environment, randomized
from tests.support.plain import assert_matches_python


def in_place(a, b):
    y = a.clone()
    y[b < 0] = 0.5
    y += b
    y *= 2
    return y.sub_(a).clamp_(-2, 2) + F.relu(a + b, inplace=True)


EXPRESSIONS = {
    "sigmoid tanh exp neg": lambda a, b: a.sigmoid() * F.tanh(b) + torch.exp(a.neg()),
    "log log1p abs sqrt square": lambda a, b: (1 + a.square()).log() + abs(b).log1p() + (a.abs() + 1).sqrt(),
    "add sub mul div addcmul": lambda a, b: (
        torch.div(torch.add(a, b), 2 + b * b) - torch.sub(a, 1).mul(b) + a.addcmul(a, b, value=2) + (1 - a)
    ),
    "maximum minimum max min detach": lambda a, b: (
        torch.maximum(a, b) * torch.minimum(a, b.detach())
        + torch.max(a, a)
        + a.min(torch.tensor(0.2))
        + b.data
    ),
    "where gt ge lt le eq ne": lambda a, b: (
        torch.where((a > 0) & ~(b >= a) | a.le(-1), a, 2 * b) + a.where(a != b, b) * b.lt(0) + (a == a)
    ),
    "logical_and logical_or logical_not masked_fill": lambda a, b: (
        a.masked_fill(torch.logical_and(a, b > 0), 3) + torch.logical_or(a > 1, b.logical_not()) * b
    ),
    "pow rsqrt reciprocal": lambda a, b: (
        (a**3 + (1 + b**2) ** -1.5 + (2 + a * a).rsqrt() + (2 + b.pow(2)).reciprocal())
        + (a.relu() ** 1.5 + b.abs() ** 1.3 + 2**a + a.tanh() ** 21 + 3 / (1 + b * b))
    ),
    "clamp clamp_min clamp_max": lambda a, b: (
        a.clamp(-0.5, 0.5) + b.clip(max=0.1) + a.clamp_min(0) * b.clamp_max(0) + a.clamp(min=b)
    ),
    "relu leaky_relu elu gelu": lambda a, b: (
        F.relu(a) + F.leaky_relu(b, 0.2) + F.elu(a * b) + F.gelu(a) + torch.nn.GELU("tanh")(b)
    ),
    "hardtanh hardsigmoid silu softsign": lambda a, b: (
        F.hardtanh(a) * F.hardsigmoid(4 * b) + F.silu(a) + F.softsign(b)
    ),
    "float type_as to": lambda a, b: (
        a * ((a > 0) + (b > 0)).float() + b * ((a > 0).type_as(a) + (b > 0)) + (a < b).to(a.device, a.dtype)
    ),
    "clone contiguous view_as expand_as": lambda a, b: (
        in_place(a, b).contiguous().view_as(b) + a.mean(-1, keepdim=True).expand_as(b)
    ),
    "softplus logsigmoid": lambda a, b: (
        F.softplus(9 * a, beta=2) + F.logsigmoid(9 * b) + F.softplus(a, 1, 0.5)
    ),
    "lerp zeros_like ones_like full_like": lambda a, b: (
        torch.lerp(a, b, a.sigmoid()) + torch.zeros_like(a) - torch.ones_like(a) * torch.full_like(a, 2)
    ),
    "sin cos atan erf expm1": lambda a, b: (
        (5 * a).sin() * b.cos() + torch.arctan(3 * a) + a.erf() + b.expm1()
    ),
    "sign round floor ceil": lambda a, b: a.sign() * b + (3 * a).round() + (2 * b).floor() * a + b.ceil(),
    "mean layer_norm rms_norm": lambda a, b: (
        a * (b * b).mean(-1, keepdim=True).rsqrt()
        + F.layer_norm(a * b, a.shape[-1:])
        + F.rms_norm(a, (a.size(-1),), eps=1e-3)
    ),
    "sum amax amin": lambda a, b: (
        a.sum(1, keepdim=True) / a.shape[-1] ** 0.5 * b
        + a.clamp(max=0.1).amax(-1, keepdim=True) * b.amin(dim=-1, keepdim=True)
    ),
    "relu6 celu selu mish hardswish softshrink": lambda a, b: (
        F.relu6(9 * a)
        + F.celu(b, 0.5)
        + F.selu(a)
        + F.mish(5 * b)
        + F.hardswish(4 * a)
        + F.softshrink(b, 0.2)
    ),
    "heaviside logaddexp pow": lambda a, b: (
        torch.heaviside(a.detach().relu(), b.detach()) * a
        + (torch.logaddexp(9 * a, b) + a.logaddexp(a))
        + (a.sigmoid() ** (8 * b.sigmoid()) + a.tanh().exp() ** b)
    ),
    "var std": lambda a, b: (
        a * b.var(-1, keepdim=True)
        + b / a.std(1, False, True)
        + torch.std(a * b, dim=-1, correction=2, keepdim=True)
        + (0 * a).std(-1, keepdim=True)
    ),
    "norm normalize": lambda a, b: (
        a / b.norm(dim=-1, keepdim=True)
        + F.normalize(a) * torch.linalg.vector_norm(b, ord=1, dim=-1, keepdim=True)
        + F.normalize(b, 1, -1) * torch.linalg.norm(a, dim=1, keepdim=True)
        + torch.norm(0 * a, 2, -1, True)
    ),
    "softmax log_softmax": lambda a, b: 10 * (3 * a).softmax(-1) + F.log_softmax(b, dim=1) * F.softmax(a, -1),
}


def layer_of(body, gates=1, inputs=3, hidden=5, **options):
    return gatework.Recurrent(
        gatework.cell(gates)(lambda step, h: body(*step.gates)), inputs, hidden, **options
    )


def test_every_operation_is_tried():
    assert set(" ".join(EXPRESSIONS).split()) == set(OPERATIONS)


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_operations_and_their_derivatives(name):
    layer = layer_of(lambda a, b: 0.1 * EXPRESSIONS[name](a, b), gates=2, hidden=37)
    assert_matches_python(randomized(layer), torch.randn(3, 5, 3))


def identity_weights(layer):
    gates = len(layer.cell.gates)
    layer.load_state_dict({"weight_ih_l0": torch.eye(gates), "weight_hh_l0": torch.zeros(gates, 1)})
    return layer


@pytest.mark.parametrize(
    "function",
    [torch.exp, torch.expm1, torch.log, torch.log1p, F.softplus, F.logsigmoid, torch.tanh, torch.sigmoid],
)
def test_functions_are_accurate_in_relative_terms(function):
    layer = identity_weights(layer_of(function, inputs=1, hidden=1, bias=False))
    special = torch.tensor([torch.inf, torch.nan])
    sizes = torch.cat([torch.logspace(-30, 30, 2000), torch.linspace(0, 100, 2000), special])
    x = torch.cat([sizes, -sizes]).view(1, -1, 1)
    expected = function(x.double()).float()
    torch.testing.assert_close(layer(x)[0], expected, rtol=1e-6, atol=1e-37, equal_nan=True)


def test_logaddexp_of_the_logarithm_of_zero():
    def body(a, b):
        return torch.logaddexp(a.log(), b.log())

    layer = identity_weights(layer_of(body, gates=2, inputs=2, hidden=1, bias=False))
    x = torch.tensor([[[0.0, 0.0], [0.0, 2.0], [3.0, 3.0], [-1.0, 2.0]]])
    torch.testing.assert_close(layer(x)[0][..., 0], body(*x.unbind(-1)), equal_nan=True)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(
    "body",
    [
        lambda a, b: a.sigmoid() / (a.sigmoid() + b.sigmoid()),
        lambda a, b: (a.sigmoid() * b.sigmoid()).log(),
        lambda a, b: a.sigmoid() * (-b).exp(),
        lambda a, b: a.sigmoid() * b * 1e8,
        lambda a, b: (a.sigmoid() * b).abs().sqrt(),
        lambda a, b: torch.where(a.sigmoid() * b > b.sigmoid() * b, a, b),
    ],
)
def test_a_tiny_sigmoid_keeps_its_digits_where_they_matter(body, backend):
    layer = identity_weights(layer_of(body, gates=2, inputs=2, hidden=1, bias=False))
    x = torch.tensor([[[-19.0, -19.5], [-30.0, -28.0], [0.3, -1.0]]], requires_grad=True)
    with environment(GATEWORK_BACKEND=backend):
        ours = layer(x)[0][..., 0]
    theirs = body(*x.double().unbind(-1))
    for found, expected in zip(*((y, *torch.autograd.grad(y.sum(), x)) for y in (ours, theirs)), strict=True):
        torch.testing.assert_close(found, expected.float(), rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (lambda a: a.cumsum(-1), "cumsum"),
        (lambda a: a.softmax(0), "softmax over anything but"),
        (lambda a: a @ a, "step.linear"),
        (lambda a: a[:, :2], "indexing"),
        (lambda a: a % 2, "%"),
        (lambda a: a if a.sum(-1, keepdim=True) > 0 else -a, "torch.where"),
        (lambda a: a * torch.ones(5), "step.parameter"),
        (lambda a: torch.ones(5) * a, "step.parameter"),
        (lambda a: a * torch.ones((), requires_grad=True), "step.parameter"),
        (lambda a: a.mean(), "mean"),
        (lambda a: a.sum(-1), "keepdim"),
        (lambda a: a.std(), "std over anything but"),
        (lambda a: F.normalize(a, dim=0), "norm over anything but"),
        (lambda a: a.norm(3, -1, True), "2-norm"),
        (lambda a: a.chunk(2, 1)[0], "split already"),
        (lambda a: a.sum(-1, keepdim=True).sum(-1, keepdim=True) + a, "one entry for each row"),
        (lambda a: a.max(-1, keepdim=True), "amax"),
        (lambda a: torch.add(a, a, alpha=2), "add"),
        (lambda a: F.layer_norm(a, a.shape), "over the batch"),
        (lambda a: F.rms_norm(a, a.shape), "over the batch"),
        (lambda a: F.layer_norm(a, [5], a), "weight"),
        (lambda a: operator.iadd(a.detach(), 1), "in-place"),
        (lambda a: a.to(torch.float16).float(), "float16"),
        (lambda a: a.to(torch.int64).float(), "int64"),
        (lambda a: a.softmax(-1, torch.float64), "float64"),
        (lambda a: F.dropout(a), "random"),
        (lambda a: a + torch.rand(()), "random"),
        (lambda a: a / len(a), "batch size"),
        (lambda a: a**a, "exponent"),
        (lambda a: a.register_hook(lambda gradient: 2 * gradient), "register_hook"),
        (lambda a: torch.cat([a, a], -1), "cat"),
        (lambda a: torch.from_numpy(a.detach().numpy()), "numpy"),
    ],
)
def test_what_cannot_be_fused_is_named(body, named):
    with pytest.raises(gatework.UnsupportedOperation, match=named):
        layer_of(body)


def test_a_state_is_not_changed_in_place():
    with pytest.raises(gatework.UnsupportedOperation, match="in-place"):
        gatework.Recurrent(gatework.cell(1)(lambda step, h: operator.iadd(h, step.gates[0])), 3, 5)


@pytest.mark.parametrize(
    "body",
    [
        lambda step, h: torch.tanh(step.gates),
        lambda step, h: step.gates.chunk(2, 1),
        lambda step, h: step.gates["forget"],
        lambda step, h: step.input,
        lambda x, h: x + h,
    ],
)
def test_a_misread_step_is_explained(body):
    with pytest.raises((TypeError, AttributeError), match=r"a, b = step\.gates"):
        gatework.Recurrent(gatework.cell(1)(body), 3, 5)
