"""Runs the Triton kernels for tests: on the GPU if there is one, and otherwise on the simulator."""

import copy
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence
from torch.utils._pytree import tree_map_only

from gatework.cells import Variant
from gatework.engine import dispatch, shortcuts
from gatework.engine.gpu import card, first_use, plan
from gatework.engine.gpu.spec import Spec
from tests.support.parity import assert_matches, environment, random_state, randomized, whole_trace

ON_GPU = torch.cuda.is_available() and not card.is_interpreted()
DEVICE = torch.device("cuda", 0) if ON_GPU else torch.device("cpu")
on_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
simulated_only = pytest.mark.skipif(ON_GPU, reason="needs the simulator")

H100 = card.Card("H100", 90, 132, 227 << 10)
A100 = card.Card("A100", 80, 108, 163 << 10)
RTX_3060 = card.Card("RTX 3060", 86, 28, 99 << 10)
# So small that a few dozen units take a team, and a few rows several teams. A real GPU poses as it too.
SMALL = card.Card("a small card", card.card_for(DEVICE).capability if ON_GPU else 90, 4, (35 + 16) << 10)


@contextmanager
def kernels(chosen=SMALL, checks_first_use=False, tf32=False):
    """Force the kernels, sized for a card. Yields the `launches` so far, and the `simulator` if there is one.
    The kernel whose name is set as `failing` fails to launch.

    The check on first use would double a test's time and hide what is wrong, so it is off unless asked for.
    """
    pytest.importorskip("triton")
    from gatework.engine.gpu.kernels import compiler

    seen, plain_kernel = SimpleNamespace(launches=[], simulator=None, failing=None), compiler.kernel_for
    if not ON_GPU:
        from tests.support.simulator import Simulator

        seen.simulator = Simulator(chosen)

    def kernel_for(listing, *where):
        kernel = plain_kernel(listing, *(where if ON_GPU else (card.INTERPRETER, DEVICE)))

        def launch(grid, values):
            seen.launches.append((listing.name.removeprefix("gatework_"), grid))
            if seen.failing == seen.launches[-1][0]:
                raise RuntimeError("too many blocks in cooperative launch")
            if ON_GPU:
                kernel.launch(grid, values)
            else:
                seen.simulator.launch(listing, kernel.function, grid, kernel.arguments(values))

        return SimpleNamespace(
            launch=launch, fits=kernel.fits, spilled_bytes=kernel.fits and kernel.spilled_bytes
        )

    with ExitStack() as stack:
        stack.enter_context(posing_as(chosen))
        stack.enter_context(environment(GATEWORK_BACKEND="triton"))
        stack.enter_context(allowing_tf32(tf32))
        stack.enter_context(mock.patch.object(compiler, "kernel_for", kernel_for))
        stack.enter_context(mock.patch.object(first_use, "_warned", set()))
        if not checks_first_use:
            stack.enter_context(mock.patch.object(first_use, "_agrees", return_value=True))
        yield seen


@contextmanager
def unforced():
    """Let the dispatcher choose. Without a GPU, it takes the CPU for one."""
    with environment(GATEWORK_BACKEND=""), mock.patch.object(dispatch, "CPU", dispatch.TRITON):
        yield


def spec_of(cell, hidden, dtype, variant=Variant(), **changes):  # noqa: B008
    spec = Spec(cell, variant, False, 64, hidden, hidden, 1, 1, 0, dtype, dtype, dtype is torch.float32, True)
    return spec._replace(**changes)


@contextmanager
def posing_as(chosen):
    _forget_plans()
    try:
        with mock.patch.object(card, "card_for", return_value=chosen):
            yield
    finally:
        _forget_plans()


@contextmanager
def allowing_tf32(allowed):
    # torch's `opcheck` forbids plain assignments to these flags for the rest of the process.
    with torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled, allow_tf32=allowed):
        yield


def _forget_plans():
    plan.plan_for.cache_clear()
    plan._plan_with.cache_clear()
    shortcuts.forget()


def on_device(tree):
    if isinstance(tree, PackedSequence):
        return tree.to(DEVICE)
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(DEVICE), tree)


def check(layer, features=(), steps=3, batch=5, tolerance=1e-5, **options):
    """Results and all gradients against float64. Features: lengths, mask, reset, packed, trace, no state."""
    layer, shape = randomized(layer).to(DEVICE), (batch, steps) if layer.batch_first else (steps, batch)
    x, lengths = torch.randn(*shape, layer.input_size), torch.randint(0, steps + 1, (batch,))
    lengths[batch // 2] = steps
    flags = on_device({"mask": torch.rand(shape) < 0.7, "reset": torch.rand(shape) < 0.3}) | {
        "lengths": lengths
    }
    flags = {name: value for name, value in flags.items() if name in features}
    if "packed" in features:
        x = pack_padded_sequence(x, lengths.clamp(min=1), layer.batch_first, enforce_sorted=False)
    state = tree_map_only(torch.Tensor, lambda each: each.abs() + 0.1, random_state(layer, batch))
    widths = [layer.hidden_size if name == "input_gate" else 1 for name in layer._extra_names]
    extras = {name: torch.rand(*shape, width) for name, width in zip(layer._extra_names, widths, strict=True)}

    def call(layer, x, state, extras):
        run = whole_trace if "trace" in features else type(layer).__call__
        return run(layer, x, state, extras=extras, **flags)

    arguments = on_device(x), None if "no state" in features else on_device(state), on_device(extras)
    oracle = copy.deepcopy(layer).double()
    assert_matches(
        layer, *arguments, call=call, tolerance=tolerance, oracle=oracle, backend="triton", **options
    )
