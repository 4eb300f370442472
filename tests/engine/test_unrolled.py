"""A recurring call gets a function of its own, which must give the same bits and refuse the same."""

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence

import gatework
from gatework.engine.cpu.runtime import calls
from gatework.engine.cpu.runtime.call_plan import Specialised
from tests.support.parity import (
    assert_close,
    assert_matches_torch,
    floats,
    forget_shapes,
    random_state,
    randomized,
    thread_count,
)


@pytest.fixture
def general_launches(monkeypatch):
    """Grows with each launch from the general code. A function is written for the first repeated call."""
    launches, launch = [], calls._launch

    def counted(plan, *arguments, **keywords):
        launches.append(plan)
        return launch(plan, *arguments, **keywords)

    monkeypatch.setattr(calls, "_launch", counted)
    monkeypatch.setattr(Specialised, "FIRST", 1)
    forget_shapes()
    torch.manual_seed(0)
    yield launches
    forget_shapes()


def packed():
    return pack_sequence([torch.randn(length, 3) for length in (1, 4)], enforce_sorted=False)


CASES = {
    "cell": (lambda: gatework.LSTMCell(3, 5), lambda: torch.randn(2, 3)),
    "no bias": (lambda: gatework.RNNCell(3, 5, bias=False), lambda: torch.randn(2, 3)),
    "batch first": (lambda: gatework.GRU(3, 5, batch_first=True), lambda: torch.randn(2, 4, 3)),
    "stack": (lambda: gatework.LSTM(3, 5, 2, proj_size=4), lambda: torch.randn(4, 2, 3)),
    "packed": (lambda: gatework.GRU(3, 5, 2), packed),
    "threads": (lambda: gatework.LSTM(3, 128), lambda: torch.randn(30, 2, 3)),
}


@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_the_same_bits_as_the_general_code(name, has_state, general_launches):
    layer, x = randomized(CASES[name][0]()), CASES[name][1]()
    state = random_state(layer, 2) if has_state else None

    def run():
        torch.manual_seed(1)
        with torch.no_grad():
            inferred = layer(x, state)
        results = floats(layer(x, state))
        incoming = [torch.randn_like(result) for result in results]
        return inferred, results, torch.autograd.grad(results, list(layer.parameters()), incoming)

    with thread_count(2):
        first = run()
        for _ in range(16):
            run()
        general_launches.clear()
        assert_close(run(), first, 0)
        assert not general_launches
        with torch.no_grad():
            for parameter in layer.parameters():
                parameter.data = parameter * 0.5
        assert_matches_torch(layer, x, state, backend="")


def test_other_tensors_go_to_the_general_code(general_launches):
    layer, x, h = gatework.GRUCell(3, 5), torch.randn(2, 3), torch.randn(2, 5)
    for _ in range(4):
        expected = layer(x, h)
        gradient = torch.autograd.grad(expected, layer.weight_hh, h)
    assert_close(layer(x.t().contiguous().t(), h), expected, 0)
    assert_close(torch.autograd.grad(layer(x, h), layer.weight_hh, h.t().contiguous().t()), gradient, 0)
    assert torch.autograd.grad(layer(x, h), layer.weight_hh, h, create_graph=True)[0].requires_grad
    assert not torch.no_grad()(layer)(x, h).requires_grad
    shrunk = h.clone()
    shrunk.untyped_storage().resize_(8)
    for impostor in (h[:1], h.double(), shrunk):
        with pytest.raises(RuntimeError):
            layer(x, impostor)
    output = layer(x, h)
    layer.weight_hh.data = torch.zeros(3)
    with pytest.raises(RuntimeError, match="shape"):
        output.backward(h)


@torch.no_grad()
def test_kept_weights_are_still_watched(general_launches):
    layer, x = gatework.accelerate(gatework.LSTM(8, 16), precision="int8"), torch.randn(1, 2, 8)
    first, *_, last = (layer(x) for _ in range(4))
    assert_close(last, first, 0)
    layer.weight_ih_l0.data.neg_()
    assert_close(layer(-x), first, 1e-6)
