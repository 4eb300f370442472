"""Heads, cells without a recurrent matrix, further products and side inputs, on every feature."""

import copy
from functools import partial

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import gatework
from examples.cell_gallery import GALLERY, ea_lstm, lem, multiplicative_lstm, side_inputs, time_aware_lstm
from tests.support.parity import (
    assert_close,
    assert_matches,
    environment,
    random_state,
    randomized,
    results_and_gradients,
    whole_trace,
)
from tests.support.plain import assert_matches_python


@gatework.cell(gates=3)
def two_phases(step, h, c):
    """A shared matrix, a product of a product, a reduction between them, and gaps in weight_hh."""
    first = step.linear("mixer", (step.from_input[0] + step.from_hidden[2]).tanh() * step.extra("gap"))
    second = step.linear("mixer", first.softmax(-1) + c) + step.recurrent(1, first.tanh())
    step.record(first=first)
    return (second + step.from_hidden[0] + step.from_input[1]).tanh(), 0.5 * c + step.from_input[2].tanh()


LAYERS = {
    "MinGRU": gatework.MinGRU,
    "SLSTM": partial(gatework.SLSTM, heads=3),
    "reset before": partial(gatework.GRU, reset_after=False),
    "reset before, heads": partial(gatework.GRU, reset_after=False, heads=2, layer_norm=True),
    "GRU heads": partial(gatework.GRU, heads=6),
    "projected heads": partial(gatework.LSTM, heads=2, proj_size=10),
    "two phases": partial(gatework.Recurrent, two_phases, heads=2),
    "time-aware": partial(gatework.Recurrent, time_aware_lstm),
}


def extras_for(layer, *leading):
    return {name: torch.rand(*leading, 1) for name in layer._extra_names}


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_masks_resets_traces_and_noise(name, recompute):
    layer = randomized(LAYERS[name](3, 42, 2, recompute=recompute, recurrent_dropout=0.2, zoneout=0.1))
    flags = {"mask": torch.rand(20, 4) < 0.8, "reset": torch.rand(20, 4) < 0.1}
    arguments = torch.randn(20, 4, 3), random_state(layer, 4), extras_for(layer, 20, 4)
    if name == "SLSTM":
        arguments[1][2].abs_().add_(0.5)  # a normalizer is positive
    assert_matches(layer, *arguments, call=lambda l, x, hx, e: whole_trace(l, x, hx, extras=e, **flags))


@pytest.mark.parametrize("name", LAYERS)
def test_both_directions_batch_first(name):
    layer = randomized(LAYERS[name](3, 96, batch_first=True, bidirectional=True))
    x, extras = torch.randn(5, 7, 3), extras_for(layer, 5, 7)
    assert_matches(layer, x, extras, call=lambda layer, x, e: layer(x, lengths=[7, 0, 3, 1, 6], extras=e))


@pytest.mark.parametrize(("name", "hidden"), [("SLSTM", 96), ("SLSTM", 57), ("two phases", 38)])
def test_narrow_products_and_float64(name, hidden):
    layer = randomized(LAYERS[name](3, hidden))
    x, extras = torch.randn(9, 4, 3), extras_for(layer, 9, 4)

    def call(layer, x, extras):
        with torch.autocast("cpu", enabled=x.dtype is torch.float32):
            return layer(x, extras=extras)

    assert_matches(layer, x, extras, call=call, tolerance=0.03)
    found = []
    for backend in ("cpu", "reference"):
        with environment(GATEWORK_BACKEND=backend):
            found.append(results_and_gradients(layer.double(), (x, extras), call, torch.float64))
    assert_close(*found, 1e-12)


@pytest.mark.parametrize("cell", GALLERY, ids=repr)
def test_the_gallery_matches_its_plain_loop(cell):
    layer = randomized(gatework.Recurrent(cell, 3, 20))
    assert_matches_python(layer, torch.randn(9, 4, 3), random_state(layer, 4), side_inputs(cell, 9, 4, 20))


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_heads_are_a_block_diagonal_matrix(kind):
    ours, theirs = randomized(getattr(gatework, kind)(3, 12, heads=3)), getattr(torch.nn, kind)(3, 12)
    weights = ours.state_dict()
    assert weights["weight_hh_l0"].shape == (len(theirs.weight_hh_l0), 4)
    gates = [torch.block_diag(*gate.split(4)) for gate in weights["weight_hh_l0"].split(12)]
    theirs.load_state_dict(weights | {"weight_hh_l0": torch.cat(gates)})
    x = torch.randn(6, 2, 3)
    assert_close(ours(x), theirs(x))
    assert_close(ours.double()(x.double()), theirs(x))


def test_a_nan_stays_in_its_head():
    layer, x, h = gatework.GRU(3, 57, heads=3), torch.randn(4, 2, 3), torch.zeros(1, 2, 57)
    h[0, 1, 20] = torch.nan
    output, _ = layer(x, h.requires_grad_())
    (gradient,) = torch.autograd.grad(output.sum(), h)
    expected = torch.zeros(2, 57, dtype=torch.bool)
    expected[1, 19:38] = True
    assert torch.equal(output[-1].isnan(), expected)
    assert torch.equal(gradient[0].isnan(), expected)


def test_min_gru_and_the_first_gru_follow_their_papers():
    x, h = torch.randn(1, 2, 3), torch.randn(1, 2, 5)
    layer = randomized(gatework.MinGRU(3, 5))
    assert list(layer.state_dict()) == ["weight_ih_l0", "bias_ih_l0"]
    z, n = (x @ layer.weight_ih_l0.T + layer.bias_ih_l0).chunk(2, -1)
    assert_close(layer(x, h)[1], (1 - z.sigmoid()) * h + z.sigmoid() * n)

    layer = randomized(gatework.GRU(3, 5, reset_after=False))
    from_input, w = (x @ layer.weight_ih_l0.T + layer.bias_ih_l0 + layer.bias_hh_l0), layer.weight_hh_l0
    r, z = (from_input[..., :10] + h @ w[:10].T).sigmoid().chunk(2, -1)
    assert_close(layer(x, h)[1], z * h + (1 - z) * (from_input[..., 10:] + (r * h) @ w[10:].T).tanh())


def test_a_state_dict_with_the_unused_matrix_loads():
    model = torch.nn.Sequential(gatework.MinGRU(3, 5))
    given = {name: torch.randn_like(value) for name, value in model.state_dict().items()}
    given |= {"0.weight_hh_l0": torch.ones(10, 5), "0.bias_hh_l0": torch.ones(10)}
    model.load_state_dict(given)
    assert len(given) == 4
    assert torch.equal(model[0].weight_ih_l0, given["0.weight_ih_l0"])


@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize("cell", [lem, multiplicative_lstm, two_phases, gatework.cells.min_gru], ids=repr)
def test_recurrent_cell_is_one_step(cell, batch):
    heads = 2 if cell is two_phases else 1
    step = randomized(gatework.RecurrentCell(cell, 3, 40, heads=heads))
    layer = gatework.Recurrent(cell, 3, 40, heads=heads)
    layer.load_state_dict({f"{name}_l0": value for name, value in step.state_dict().items()})
    x, extras, state = torch.randn(4, batch, 3), extras_for(layer, 4, batch), None
    for time in range(4):
        now = {name: extra[time] for name, extra in extras.items()}
        state = step(x[time], state, extras=now or None)
    assert_close(state if cell is gatework.cells.min_gru else state[0], layer(x, extras=extras)[0][-1])
    assert_matches(step, x[0], state, now, call=lambda step, x, hx, extras: step(x, hx, extras=extras))


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("shape", [(), (8,), (4, 8), (6, 1, 1), (1, 4, 1), (6, 4, 8)])
def test_side_inputs_broadcast(shape, backend):
    layer, x, gate = gatework.Recurrent(ea_lstm, 3, 8), torch.randn(6, 4, 3), torch.rand(shape)
    whole = {"input_gate": gate.expand(6, 4, 8).contiguous()}
    with environment(GATEWORK_BACKEND=backend):
        expected = layer(x, extras=whole)[0]
        assert_close(layer(x, extras={"input_gate": gate})[0], expected)
        assert_close(layer(x[:, 0], extras={"input_gate": whole["input_gate"][:, 0]})[0], expected[:, 0])
        layer.batch_first, turned = True, {"input_gate": gate.expand(6, 4, 8).transpose(0, 1)}
        assert_close(layer(x.transpose(0, 1), extras=turned)[0].transpose(0, 1), expected)


def test_packed_input_takes_padded_or_packed_side_inputs():
    layer, lengths = randomized(gatework.Recurrent(time_aware_lstm, 3, 8, bidirectional=True)), [2, 5, 3]
    x, gap = torch.randn(6, 3, 3), torch.rand(6, 3, 1)
    pack = partial(pack_padded_sequence, lengths=lengths, enforce_sorted=False)
    expected = layer(x, lengths=lengths, extras={"gap": gap})[0][:5]
    for given in (gap, pack(gap), pack(gap[..., 0])):
        assert_close(pad_packed_sequence(layer(pack(x), extras={"gap": given})[0])[0], expected)
    assert_matches(layer, x, gap, call=lambda layer, x, gap: layer(pack(x), extras={"gap": gap}))
    with pytest.raises(ValueError, match="same lengths"):
        layer(pack(x), extras={"gap": pack(gap, lengths=[5, 2, 3])})


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_masked_side_input_is_not_read(backend):
    cell = gatework.cell(1)(lambda step, h: (step.gates[0] / step.extra("scale")).tanh())
    layer, mask = gatework.Recurrent(cell, 3, 8), torch.rand(6, 4) < 0.6
    scale = torch.where(mask, 2.0, torch.nan)[..., None].requires_grad_()
    with environment(GATEWORK_BACKEND=backend):
        output = layer(torch.randn(6, 4, 3), mask=mask, extras={"scale": scale})[0]
    gradients = torch.autograd.grad(output.sum(), [scale, *layer.parameters()])
    assert all(each.isfinite().all() for each in (output, *gradients))
    assert not gradients[0][~mask].any()


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        (None, "reads extras={'gap'"),
        ({"gap": 1.0, "gaps": 1.0}, "gives ..gap., .gaps"),
        ({"gap": torch.ones(4, 4)}, "all 3 dimensions"),  # (T, B), which would pass for (B, H)
        ({"gap": torch.ones(5, 4, 1)}, "must broadcast"),
    ],
)
def test_wrong_side_inputs_are_named(extras, message):
    with pytest.raises(ValueError, match=message):
        gatework.Recurrent(time_aware_lstm, 3, 4)(torch.randn(4, 4, 3), extras=extras)


def test_wrong_heads_are_named():
    with pytest.raises(ValueError, match="divide"):
        gatework.LSTM(3, 10, heads=4)
    with pytest.raises(ValueError, match="reads none"):
        gatework.MinGRU(3, 8, heads=4)


def test_side_inputs_in_truncated_and_gradient_flow():
    layer, x = gatework.Recurrent(time_aware_lstm, 3, 8), torch.randn(9, 2, 3, requires_grad=True)
    for gap in (torch.rand(9, 2, 1), torch.rand(2, 1)):
        whole = layer(x, extras={"gap": gap})[0]
        pieces = [output for _, output in gatework.truncated(layer, x, 4, extras={"gap": gap})]
        assert_close(torch.cat(pieces), whole)
        norms = torch.autograd.grad(whole[-1].sum(), x)[0].flatten(1).norm(dim=1)
        assert_close(gatework.gradient_flow(layer, x, extras={"gap": gap}), norms)


def test_a_structured_cell_compiles_and_exports():
    layer = randomized(LAYERS["two phases"](3, 8))
    x, extras = torch.randn(5, 2, 3), extras_for(layer, 5, 2)
    compiled = torch.compile(copy.deepcopy(layer), backend="aot_eager", fullgraph=True)
    found, expected = (each(x, extras=extras)[0] for each in (compiled, layer))
    assert_close(found, expected)
    assert_close(
        *(
            torch.autograd.grad(y.sum(), list(m.parameters()))
            for y, m in ((found, compiled), (expected, layer))
        )
    )
    assert_close(torch.export.export(layer, (x,), {"extras": extras}).module()(x, extras=extras)[0], expected)
