import copy
import pickle

import pytest
import torch

import gatework
from examples.custom_cells import coupled_lstm, leaky_rnn
from gatework.cells import slstm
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
    layer, x = gatework.SLSTM(3, 8, bidirectional=True), 300 * torch.randn(50, 4, 3)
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


def test_a_cell_must_be_decorated_and_return_its_states():
    with pytest.raises(TypeError, match=r"gatework\.cell"):
        gatework.Recurrent(lambda step, h: h, 3, 5)
    with pytest.raises(ValueError, match="must return its states"):
        gatework.Recurrent(gatework.cell(gates=1)(lambda step, h, c: h), 3, 5)
