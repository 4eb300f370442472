"""What masks, resets, traces and the variants mean, stated without the reference loop."""

import copy

import pytest
import torch
from torch.nn.functional import layer_norm, linear
from torch.nn.utils.rnn import pack_padded_sequence

import gatework
from examples import policy_update
from tests.support.parity import assert_close, environment, floats, random_state, randomized

both_paths = pytest.mark.parametrize("backend", ["cpu", "reference"])


@both_paths
@pytest.mark.parametrize("cls", [gatework.LSTM, gatework.GRU, gatework.RNN])
def test_each_row_equals_its_compacted_sequence(cls, backend):
    layer = randomized(cls(3, 5, 2, bidirectional=True))
    oracle = gatework.restore(copy.deepcopy(layer))
    lengths = torch.tensor([5, 0, 3, 1])
    holes = torch.tensor([[0, 0, 1, 1, 1], [0, 0, 0, 0, 0], [1, 0, 1, 0, 1], [0, 0, 0, 1, 0]]).T
    for options, real in [
        ({"lengths": lengths.tolist()}, torch.arange(5)[:, None] < lengths),
        ({"mask": holes.float()}, holes.bool()),
    ]:
        x = torch.randn(5, 4, 3).masked_fill(~real[..., None], torch.nan).requires_grad_()
        hx = floats(random_state(layer, 4))
        with environment(GATEWORK_BACKEND=backend):
            output, *finals = floats(layer(x, hx, **options))
        assert not output[~real].any()
        for row in range(4):
            start = [state[:, row] for state in hx]
            alone = (
                floats(oracle(x[real[:, row], row], start if len(start) > 1 else start[0]))
                if row != 1
                else [output[:0, 0], *start]
            )
            assert_close([output[real[:, row], row], *(final[:, row] for final in finals)], alone)
        gradients = torch.autograd.grad(output.sum() + finals[0].sum(), [x, *layer.parameters()])
        assert all(gradient.isfinite().all() for gradient in gradients)
        assert not gradients[0][~real].any()


@both_paths
def test_nothing_crosses_a_reset(backend):
    layer, x = randomized(gatework.LSTM(3, 5, 2)), torch.randn(6, 1, 3, requires_grad=True)
    poisoned = tuple(torch.full((2, 1, 5), torch.nan, requires_grad=True) for _ in "hc")
    reset = torch.tensor([1, 0, 0, 1, 0, 0])[:, None]
    with environment(GATEWORK_BACKEND=backend):
        output, _ = layer(x, poisoned, reset=reset)
    expected = torch.cat([layer(x[:3])[0], layer(x[3:])[0]])
    assert_close(output, expected)
    ours = torch.autograd.grad(output[3:].sum(), [x, *layer.parameters(), *poisoned])
    assert_close(ours[:-2], torch.autograd.grad(expected[3:].sum(), [x, *layer.parameters()]))
    assert not any(gradient.any() for gradient in (ours[0][:3], *ours[-2:]))


@both_paths
def test_a_reset_at_a_masked_step_still_counts(backend):
    layer, x = randomized(gatework.GRU(3, 5, batch_first=True)), torch.randn(2, 3, 3)
    with environment(GATEWORK_BACKEND=backend):
        output, h = layer(x, mask=[[1, 0, 1], [1, 1, 0]], reset=[[0, 1, 0], [0, 0, 1]])
    assert_close(output[0, 2:], layer(x[0, 2:])[0])
    assert not h[0, 1].any()


@pytest.mark.parametrize(
    "options",
    [
        {"lengths": [1]},
        {"lengths": [1, 5]},
        {"lengths": [-1, 2]},
        {"lengths": [1.5, 2]},
        {"mask": torch.ones(2, 4)},
        {"reset": torch.ones(4, 2)},
    ],
)
def test_bad_lengths_masks_and_resets_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        gatework.GRU(3, 5, bidirectional=True)(torch.zeros(4, 2, 3), **options)


def test_an_lstm_trace_obeys_the_equations():
    layer, x = randomized(gatework.LSTM(3, 5, 2, batch_first=True, bidirectional=True)), torch.randn(2, 7, 3)
    trace = layer.trace(x)
    assert list(trace) == ["input", "forget", "candidate", "output", "cell", "hidden"]
    assert {value.shape for value in trace.values()} == {(4, 7, 2, 5)}
    assert_close((trace.output, trace.state), layer(x), 0)
    i, f, g, o, c, h = trace.values()
    assert_close(h, o * c.tanh())
    assert_close(c[0, 1:], (f * c.roll(1, 1) + i * g)[0, 1:])
    assert_close(
        c[3, :-1], (f * c.roll(-1, 1) + i * g)[3, :-1]
    )  # the reverse direction, in the input's order
    with pytest.raises(KeyError, match="forget"):
        trace["update"]


def test_traces_of_other_cells_and_inputs():
    x, lengths = torch.randn(7, 3, 2), torch.tensor([2, 7, 4])
    assert list(gatework.RNN(2, 5).trace(x)) == ["hidden"]
    layer = gatework.GRU(2, 5, 2)
    padded = layer.trace(x, lengths=lengths)
    assert list(padded) == ["reset", "update", "candidate", "hidden"]
    assert_close(dict(layer.trace(pack_padded_sequence(x, lengths, enforce_sorted=False))), dict(padded))
    assert_close(layer.trace(x[:, 1])["update"], padded["update"][:, :, 1])


def test_layer_norm_and_peepholes_follow_the_documented_equations():
    layer, x = randomized(gatework.LSTMCell(3, 9, layer_norm=True, peephole=True)), torch.randn(4, 3)
    h, c = random_state(layer, 4)
    products = (linear(x, layer.weight_ih) + linear(h, layer.weight_hh)).view(4, 4, 9)
    i, f, g, o = (layer_norm(products, [9]).flatten(1) * layer.gain + layer.bias_ih + layer.bias_hh).chunk(
        4, 1
    )
    new = (f + layer.peephole_forget * c).sigmoid() * c + (i + layer.peephole_input * c).sigmoid() * g.tanh()
    shown = (o + layer.peephole_output * new).sigmoid() * layer_norm(
        new, [9], layer.gain_cell, layer.shift_cell
    ).tanh()
    assert_close(layer(x, (h, c)), (shown, new))


def test_recurrent_dropout_keeps_one_mask_a_row():
    layer = gatework.RNN(1, 200, nonlinearity="relu", bias=False, recurrent_dropout=0.5).requires_grad_(False)
    layer.weight_hh_l0.copy_(torch.eye(200))
    x, h = torch.zeros(3, 8, 1), torch.ones(1, 8, 200)
    output = layer(x, h)[0]
    assert torch.equal(output[2], output[0] * 4)
    assert 0.45 < (output[0] == 0).float().mean() < 0.55
    assert not torch.equal(output[0, 0], output[0, 1])
    assert torch.equal(layer.eval()(x, h)[1], h)


def test_zoneout_holds_independent_units_and_averages_in_eval_mode():
    layer, x = gatework.LSTM(3, 64, zoneout=0.3), torch.randn(200, 16, 3)
    trace = layer.trace(x)
    h, c = ((trace[name][0, 1:] == trace[name][0, :-1]).float()[20:] for name in ("hidden", "cell"))
    assert abs(h.mean() - 0.3) < 0.01
    for other in (c, h.roll(1, 0), h.roll(1, 1), h.roll(1, 2)):
        assert abs((h * other).mean() - 0.09) < 0.005
    state, plain = random_state(layer, 16), gatework.LSTM(3, 64)
    plain.load_state_dict(layer.state_dict())
    expected = [0.3 * old + 0.7 * new for old, new in zip(state, plain(x[:1], state)[1], strict=True)]
    assert_close(layer.eval()(x[:1], state)[1], expected)


@pytest.mark.parametrize(("options", "most"), [({}, 6.05), ({"recompute": True}, 1.2)])
def test_floats_kept_for_backward(options, most):
    layer, x, saved = gatework.LSTM(1, 32, **options), torch.randn(400, 8, 1), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor
    ):
        output = layer(x)[0]
        kept = (
            sum(tensor.numel() for tensor in saved) - x.numel() - sum(p.numel() for p in layer.parameters())
        )
        assert 1 < kept / output.numel() <= most
        saved.clear()
        with torch.no_grad():
            layer(x)
        assert not saved


def test_truncated_carries_the_state_but_not_its_history():
    layer, x = gatework.LSTM(3, 5, batch_first=True), torch.randn(2, 25, 3, requires_grad=True)
    options = {"lengths": [25, 12], "reset": torch.rand(2, 25) < 0.1}
    pieces = list(gatework.truncated(layer, x, steps=10, **options))
    assert [piece for piece, _ in pieces] == [slice(0, 10), slice(10, 20), slice(20, 25)]
    assert_close(torch.cat([output for _, output in pieces], 1), layer(x, **options)[0], 0)
    pieces[1][1].sum().backward()
    assert x.grad[0].any(-1).nonzero().flatten().tolist() == list(range(10, 20))
    with pytest.raises(ValueError, match="bidirectional"):
        gatework.truncated(gatework.GRU(3, 5, bidirectional=True), x)


def test_the_policy_example_agrees_with_its_step_loop(capsys):
    policy_update.main()
    assert "The gradients agree" in capsys.readouterr().out
