"""The one comparison that kernel tests share: float32 kernels against float64."""

import copy
import os
from contextlib import contextmanager
from unittest import mock

import torch
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_leaves, tree_map_only

import gatework
from gatework.engine import shortcuts
from gatework.engine.cpu.runtime.call_plan import plan_call


def environment(**variables):
    return mock.patch.dict(os.environ, variables)


@contextmanager
def thread_count(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def forget_shapes():
    """Drop what the engine has worked out for earlier calls."""
    plan_call.cache_clear()
    shortcuts.forget()


def randomized(layer):
    """Non-zero biases, gains and peepholes, so that a forgotten one shows."""
    with torch.no_grad():
        for name, parameter in layer.named_parameters():
            if not name.startswith("weight"):
                parameter.add_(0.3 * torch.randn_like(parameter))
    return layer


def random_state(layer, batch):
    shapes = [(batch, layer.hidden_size)] * len(layer._cell.states)
    if hasattr(layer, "num_layers"):
        shapes = layer._state_shapes(batch)
    states = tuple(torch.randn(shape) for shape in shapes)
    return states if len(states) > 1 else states[0]


def floats(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor) and leaf.is_floating_point()]


def assert_close(actual, expected, tolerance=1e-5):
    """Relative to each tensor's norm, or to 1 where that is smaller."""
    actual, expected = floats(actual), floats(expected)
    assert len(actual) == len(expected) > 0
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert ours.shape == theirs.shape, index
        error = (ours.double() - theirs.double()).norm() / theirs.double().norm().clamp(min=1)
        assert error <= tolerance, f"tensor {index} of {len(actual)} is off by {error:.1e}"


def results_and_gradients(layer, arguments, call, dtype=torch.float32):
    """Random gradients go into every result. The same seed gives the same noise in either dtype."""

    def leaf(tensor):
        return tensor.detach().to(dtype).requires_grad_() if tensor.is_floating_point() else tensor

    arguments = tree_map_only(torch.Tensor, leaf, arguments)
    torch.manual_seed(1)
    results = floats(call(layer, *arguments))
    incoming = [torch.randn(result.shape).to(result) for result in results]
    wanted = [*floats(arguments), *layer.parameters()]
    return results, torch.autograd.grad(results, wanted, incoming, materialize_grads=True)


def plain_call(layer, *arguments):
    return layer(*arguments)


def assert_matches(layer, *arguments, call=plain_call, tolerance=1e-5, oracle=None, backend="cpu"):
    """Outputs, final states and every gradient, against `oracle` or else the reference loop."""
    with environment(GATEWORK_BACKEND=backend):
        actual = results_and_gradients(layer, arguments, call)
        with torch.no_grad():
            torch.manual_seed(1)
            inferred = call(layer, *arguments)
    with environment(GATEWORK_BACKEND="reference"):
        expected = results_and_gradients(
            oracle or copy.deepcopy(layer).double(), arguments, call, torch.float64
        )
    assert_close(actual, expected, tolerance)
    assert_close(inferred, expected[0], tolerance)


def assert_matches_torch(layer, *arguments, **options):
    assert_matches(layer, *arguments, oracle=gatework.restore(copy.deepcopy(layer)).double(), **options)


def whole_trace(layer, x, hx=None, **options):
    trace = layer.trace(x, hx, **options)
    output = trace.output.data if isinstance(trace.output, PackedSequence) else trace.output
    return output, trace.state, list(trace.values())
