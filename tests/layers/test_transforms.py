"""`torch.func` and higher derivatives on the fused kernels, against the reference loop in float64."""

import copy
from functools import partial
from unittest import mock

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.nn.utils.rnn import pack_sequence
from torch.utils._pytree import tree_map_only

import gatework
from gatework.engine import NO_MASKS, Layout, reference
from gatework.engine.backend import REFERENCE
from gatework.engine.transforms import Transformed, batching
from tests.cells.test_operations import EXPRESSIONS, layer_of
from tests.cells.test_structure import two_phases
from tests.support.parity import (
    assert_close,
    environment,
    floats,
    random_state,
    randomized,
    thread_count,
    whole_trace,
)


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (x > 0).to(x.dtype)

    @staticmethod
    def backward(ctx, gradient):
        return gradient / (1 + ctx.saved_tensors[0].square())


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-0.1, 0.1)


@gatework.cell(gates=1)
def spiking(step, spikes, voltage):
    voltage = voltage * (1 - spikes.detach()) * step.parameter("leak", 0.5) + step.gates[0].tanh()
    return Spike.apply(voltage), voltage


@gatework.cell(gates=1)
def clipping(step, h):
    return Clipped.apply(step.gates[0]).tanh()


LAYERS = {
    "LSTM": partial(gatework.LSTM, batch_first=True, bidirectional=True),
    "GRU": partial(gatework.GRU, num_layers=2, layer_norm=True, recurrent_dropout=0.3),
    "projected": partial(gatework.LSTM, proj_size=4, heads=2, zoneout=0.3, recurrent_dropout=0.3),
    "reset before": partial(gatework.GRU, reset_after=False, heads=2, recurrent_dropout=0.3, recompute=True),
    "MinGRU": partial(gatework.MinGRU, zoneout=0.2),
    "two phases": partial(gatework.Recurrent, two_phases),
    "spiking": partial(gatework.Recurrent, spiking),
}
every_layer = pytest.mark.parametrize("name", LAYERS)


def assert_fused_matches(experiment, layer, *arguments, fused=True):
    """`experiment(layer, *arguments)` agrees with the reference, and runs no step of it."""
    loop = mock.patch.object(reference, "steps", wraps=reference.steps)
    torch.manual_seed(1)
    with loop as steps:
        actual = experiment(layer, *arguments)
    assert steps.called != fused
    exact = tree_map_only(torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, arguments)
    torch.manual_seed(1)
    with environment(GATEWORK_BACKEND="reference"):
        expected = experiment(copy.deepcopy(layer).double(), *exact)
    assert any(each.any() for each in floats(expected))
    assert_close(actual, expected, 2e-5)


def loss_of(results):
    """Of everything, with an uneven weight on each number."""
    return sum(
        (each + torch.arange(each.numel()).view(each.shape).cos()).square().sum() for each in floats(results)
    )


def inputs_for(layer, *leading):
    """x, the state, side inputs and a mask, for 5 steps of 2 rows, with `leading` dimensions."""
    shape = (*leading, 2, 5) if layer.batch_first else (*leading, 5, 2)
    state = tree_map_only(torch.Tensor, lambda s: torch.randn(*leading, *s.shape), random_state(layer, 2))
    extras = {name: torch.rand(*shape, 1) for name in layer._extra_names}
    return torch.randn(*shape, 3), state, extras, torch.rand(shape) < 0.8


def loss(layer, weights, x, state, extras, mask):
    reset = None if layer.bidirectional else ~mask.flip(0)
    return loss_of(
        func.functional_call(layer, weights, (x, state), {"extras": extras, "mask": mask, "reset": reset})
    )


@every_layer
def test_per_sample_gradients(name):
    def experiment(layer, *inputs):
        gradient = func.grad(partial(loss, layer), argnums=(0, 1, 2, 3))
        mapped = func.vmap(gradient, (None, 0, 0, 0, 0), randomness="different")
        return mapped(dict(layer.named_parameters()), *inputs)

    layer = randomized(LAYERS[name](3, 6))
    assert_fused_matches(experiment, layer, *inputs_for(layer, 3))


@every_layer
def test_second_derivatives_of_a_trace(name):
    def experiment(layer, *inputs):
        x, state, extras = tree_map_only(torch.Tensor, lambda each: each.clone().requires_grad_(), inputs[:3])
        leaves = [*floats((x, state, extras)), *layer.parameters()]
        value = loss_of(whole_trace(layer, x, state, extras=extras, mask=inputs[3]))
        gradients = torch.autograd.grad(value, leaves, create_graph=True)
        return gradients, torch.autograd.grad(loss_of(gradients), leaves, materialize_grads=True)

    layer = randomized(LAYERS[name](3, 6))
    assert_fused_matches(experiment, layer, *inputs_for(layer))


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_the_tangent_of_every_operation(name):
    """The derived cell runs on the reference loop here, which spares compiling it."""
    layer = randomized(layer_of(lambda a, b: 0.1 * EXPRESSIONS[name](a, b), gates=2)).double()
    setup, found = layer._setup(3, 1, Layout.TIME_MAJOR, False, False), []
    tensors = [torch.randn(2, 2, 3).double().requires_grad_(), random_state(layer, 2).double()]
    leaves = [tensors[0], *layer.parameters()]
    for backend in (Transformed(REFERENCE), REFERENCE):
        value = loss_of(backend.run(setup, NO_MASKS, tensors + layer._weights(0)))
        gradients = torch.autograd.grad(value, leaves, create_graph=True)
        found.append(torch.autograd.grad(loss_of(gradients), leaves))
    assert_close(*found, 1e-10)


def test_a_gradient_penalty_on_packed_input_and_through_a_cell_module():
    def experiment(layers, x):
        x = x.clone().requires_grad_()
        output = layers[0](pack_sequence([x[:2], x, x[1:]], enforce_sorted=False))[0].data
        (gradient,) = torch.autograd.grad(loss_of(layers[1](output)), x, create_graph=True)
        return torch.autograd.grad(gradient.norm(), list(layers.parameters()))

    layers = torch.nn.ModuleList([gatework.LSTM(3, 5, bidirectional=True), gatework.LSTMCell(10, 4)])
    assert_fused_matches(experiment, randomized(layers), torch.randn(4, 3))


def test_an_ensemble_trains_under_vmap():
    def experiment(layer, noise, x):
        weights = {
            name: weight + noise[:, None].view(-1, *[1] * weight.dim())
            for name, weight in layer.named_parameters()
        }
        member = partial(func.functional_call, layer, args=x, kwargs={"lengths": [5, 2]})
        results = func.vmap(member)(weights)
        each = func.vmap(func.grad(lambda own: loss_of(member(own))))(weights)
        return results, each, torch.autograd.grad(loss_of(results), list(layer.parameters()))

    assert_fused_matches(experiment, gatework.LSTM(3, 6, 2), 0.1 * torch.randn(3), torch.randn(5, 2, 3))


@pytest.mark.parametrize("name", ["LSTM", "reset before", "MinGRU", "spiking"])
def test_small_members_with_one_input_run_as_one_layer(name):
    def experiment(layer, noise, x, states, extras, mask):
        weights = dict(layer.named_parameters())
        shared = dict([weights.popitem()])
        weights = {key: weight + each for (key, weight), each in zip(weights.items(), noise, strict=False)}

        def member(own, state):
            return loss(layer, own | shared, x, state, {k: v[0] for k, v in extras.items()}, mask)

        losses = func.vmap(member, randomness="different")(weights, states)
        each = func.vmap(func.grad(member, (0, 1)), randomness="same")(weights, states)
        return losses, each, torch.autograd.grad(losses.square().sum(), list(layer.parameters()))

    layer = randomized(LAYERS[name](3, 32))
    noise = [0.05 * torch.randn(3, *weight.shape) for weight in layer.parameters()]
    x, states, extras, mask = inputs_for(layer, 3)
    with mock.patch.object(batching, "_one_by_one", side_effect=AssertionError):
        assert_fused_matches(experiment, layer, noise, x[0], states, extras, mask[0])


@pytest.mark.parametrize(("inputs", "hidden", "samples"), [(16, 100, 1), (7, 97, 5), (70, 1, 2)])
def test_per_sample_gradients_of_uneven_sizes_from_a_zero_state(inputs, hidden, samples):
    def experiment(layer, x):
        gradient = func.grad(lambda weights, rows: loss_of(func.functional_call(layer, weights, rows)))
        return func.vmap(gradient, (None, 0))({k: v.detach() for k, v in layer.named_parameters()}, x)

    with thread_count(3):
        assert_fused_matches(experiment, gatework.LSTM(inputs, hidden), torch.randn(samples, 45, 3, inputs))


def dual(f):
    def tangent(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(f(forward_ad.make_dual(x, x.cos()))).tangent

    return tangent


def summed(f):
    return lambda x: loss_of(f(x))


def legacy(**options):
    return lambda f: partial(torch.autograd.functional.hessian, f, **options)


COMPOSITIONS = {
    "jacrev": (func.jacrev, True),
    "jacfwd": (func.jacfwd, True),
    "dual": (dual, True),
    "hessian": (func.hessian, True),
    "jacrev of jacrev": (lambda f: func.jacrev(func.jacrev(f)), True),
    "jacrev of jacfwd": (lambda f: func.jacrev(func.jacfwd(f)), True),
    "jacfwd of jacfwd": (lambda f: func.jacfwd(func.jacfwd(f)), False),
    "third order": (lambda f: func.grad(summed(func.grad(summed(func.grad(f))))), True),
    "grad of vmap of grad": (
        lambda f: func.grad(
            summed(lambda x: func.vmap(func.grad(f))(x * x.new_tensor([1, 2]).view(2, *[1] * x.dim())))
        ),
        True,
    ),
    "functionalize": (func.functionalize, False),
    "autograd's hessian": (legacy(), True),
    "autograd's vectorized hessian": (legacy(vectorize=True), False),
}


@pytest.mark.parametrize("of", ["input", "weight_hh_l0"])
@pytest.mark.parametrize("name", COMPOSITIONS)
def test_compositions(name, of):
    transform, fused = COMPOSITIONS[name]

    def experiment(layer, x):
        if of == "input":
            return transform(lambda x: loss_of(layer(x)))(x)
        return transform(lambda weight: loss_of(func.functional_call(layer, {of: weight}, x)))(
            layer.weight_hh_l0.detach()
        )

    assert_fused_matches(experiment, randomized(gatework.GRU(2, 2)), torch.randn(3, 2), fused=fused)


def test_nested_vmaps_and_a_jacobian_of_the_weights():
    def experiment(layer, x):
        def outputs(weights, x):
            return func.functional_call(layer, weights, x)[0][-1]

        return func.vmap(func.jacrev(outputs), (None, 1))(dict(layer.named_parameters()), x)

    assert_fused_matches(experiment, randomized(gatework.LSTM(3, 4)), torch.randn(5, 3, 3))


def test_vmap_over_a_backward_pass():
    def experiment(layer, x, incoming):
        output, weights = layer(x)[0], list(layer.parameters())
        return func.vmap(lambda each: torch.autograd.grad(output, weights, each))(incoming)

    assert_fused_matches(experiment, gatework.LSTM(3, 4), torch.randn(5, 2, 3), torch.randn(3, 5, 2, 4))


def test_a_backward_function_that_clips_takes_the_reference_loop():
    layer, x = gatework.Recurrent(clipping, 3, 4), torch.randn(5, 2, 3)
    assert_fused_matches(lambda layer, x: func.grad(summed(layer))(x), layer, x, fused=False)
    with pytest.raises(RuntimeError, match="GATEWORK_BACKEND=reference"):
        torch.autograd.grad(loss_of(layer(x)), layer.weight_ih_l0, create_graph=True)


def test_gradcheck_in_every_mode():
    layer, x = gatework.GRU(2, 2).double(), torch.randn(2, 1, 2, dtype=torch.float64, requires_grad=True)
    modes = {"check_batched_grad": True, "fast_mode": True}
    assert torch.autograd.gradcheck(layer, x, check_forward_ad=True, check_batched_forward_grad=True, **modes)
    assert torch.autograd.gradgradcheck(layer, x, check_fwd_over_rev=True, **modes)


def test_a_tangent_of_the_incoming_gradient():
    def experiment(layer, x):
        output = layer(x)[0]
        pull_back = partial(torch.autograd.grad, output, layer.weight_hh_l0)
        return dual(lambda incoming: pull_back(incoming)[0])(output.detach())

    assert_fused_matches(experiment, gatework.GRU(2, 2), torch.randn(3, 2))


def test_a_kept_forward_pass_serves_one_backward_pass_and_survives_changes_in_place():
    def experiment(layer, x):
        def twice(row):
            call = partial(func.functional_call, layer, args=row)
            output, pull_back = func.vjp(lambda weights: call(weights)[0].relu_(), weights)
            return pull_back(output), pull_back(output.cos())

        weights = {name: weight.detach() for name, weight in layer.named_parameters()}
        return func.vmap(twice, 1)(x)

    assert_fused_matches(experiment, randomized(gatework.LSTM(3, 4)), torch.randn(200, 3, 3))


def test_explain_under_a_transform():
    layer, said = gatework.LSTM(3, 4), []
    func.vmap(lambda x: said.append(gatework.explain(layer, x)) or x)(torch.randn(2, 5, 3))
    assert said == ["fused CPU kernels, with their own rules for torch.func"]
