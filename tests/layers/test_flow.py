import copy
import math

import pytest
import torch
from torch import nn

import gatework
from gatework.base.progress import Progress
from gatework.cells import slstm
from gatework.experiments import gradients


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.LSTM(3, 8, 2, bidirectional=True, proj_size=4, batch_first=True),
        lambda: nn.GRU(3, 8, 2, dropout=0.5),
        lambda: nn.RNN(3, 8, bidirectional=True),
        lambda: gatework.LSTM(3, 8, layer_norm=True, zoneout=0.2),
        lambda: gatework.Recurrent(slstm, 3, 8),
    ],
)
def test_gradient_flow_is_the_gradient_of_the_last_output(build):
    layer, x = build(), torch.randn(12, 12, 3)
    exact, axis = x.double().requires_grad_(), int(layer.batch_first)
    (gradient,) = torch.autograd.grad(
        copy.deepcopy(layer).double().eval()(exact)[0].select(axis, -1).sum(), exact
    )
    with torch.no_grad():
        flow = gatework.gradient_flow(layer, x)
    torch.testing.assert_close(flow, gradient.norm(dim=(1 - axis, 2)), rtol=1e-10, atol=0)
    assert layer.training
    assert all(parameter.grad is None for parameter in layer.parameters())


@pytest.mark.parametrize(("steps", "factor"), [(600, 0.5), (2000, 0.5), (2000, 2.0)])
def test_gradients_far_outside_float64_are_still_right(steps, factor):
    layer = nn.RNN(1, 1, bias=False)
    layer.load_state_dict({"weight_ih_l0": torch.ones(1, 1), "weight_hh_l0": torch.tensor([[factor]])})
    exact = torch.arange(steps - 1, -1, -1, dtype=torch.float64) * math.log10(factor)
    torch.testing.assert_close(gatework.gradient_flow(layer, torch.zeros(steps, 1), log=True), exact)
    if steps == 600:  # its square is not a float64
        assert gatework.gradient_flow(layer, torch.zeros(steps, 1))[0].item() / 0.5**599 == pytest.approx(1)


def test_no_gradient_is_zero_and_bad_input_is_named():
    layer = gatework.RNN(2, 3)
    nn.init.zeros_(layer.weight_hh_l0)
    assert (gatework.gradient_flow(layer, torch.randn(4, 2)) > 0).tolist() == [False, False, False, True]
    with pytest.raises(ValueError, match="2 features"):
        gatework.gradient_flow(layer, torch.randn(4, 5))
    with pytest.raises(TypeError, match="GRUCell"):
        gatework.gradient_flow(nn.GRUCell(2, 3), torch.randn(4, 2))


def test_the_weight_gradient_hides_what_the_first_step_shows():
    flows = {flow.name: flow for flow in gradients.measure(100, 3, Progress())}
    for name, exponent in [
        ("RNN", -29.5),
        ("LSTM, forget bias 0", -21),
        ("LSTM, forget bias 1", -8.3),
        ("LSTM, forget bias 3", 0),
    ]:
        assert flows[name].gradient[0] == pytest.approx(exponent, abs=2)
        assert 3 < flows[name].weight_gradient < 300
    # With no bias, each forget gate is near a half.
    assert flows["LSTM, forget bias 0"].gate_product[0] == pytest.approx(math.log10(8 * 0.5**99), abs=1.5)
    assert [gradients.scientific(value) for value in (-700.52, 0.99, -math.inf)] == ["3e-701", "1e+01", "0"]
