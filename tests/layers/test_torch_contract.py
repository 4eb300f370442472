"""The layers behave as torch's do, judged by torch's own samples."""

import copy
import operator
import pickle
import warnings

import pytest
import torch
from hypothesis import settings
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pack_sequence
from torch.testing._internal.common_modules import ModuleErrorEnum, module_db

import gatework
from tests.support.parity import assert_close, environment, floats

settings.load_profile("seeded")  # importing torch's test tools has loaded their own

NAMES = ["LSTM", "GRU", "RNN", "LSTMCell", "GRUCell", "RNNCell"]
INFOS = {name: next(info for info in module_db if info.module_cls is getattr(nn, name)) for name in NAMES}
SAMPLING = {"device": "cpu", "dtype": torch.float32, "requires_grad": False, "training": True}


def build(cls, arguments):
    return cls(*arguments.args, **arguments.kwargs)


@pytest.mark.parametrize("name", NAMES)
def test_torchs_sample_inputs(name):
    info = INFOS[name]
    samples = info.module_inputs_func(info, **SAMPLING)
    if name in ("GRU", "RNN"):
        samples += info.module_inputs_func(info, **SAMPLING, with_packed_sequence=True)
    for sample in samples:
        ours, theirs = (build(getattr(home, name), sample.constructor_input) for home in (gatework, nn))
        ours.load_state_dict(theirs.state_dict())
        with environment(GATEWORK_BACKEND="cpu"):
            actual, expected = (build(module, sample.forward_input) for module in (ours, theirs))
        assert type(actual) is type(expected)
        assert_close(actual, expected)
        gradients = [
            torch.autograd.grad(
                sum(each.square().sum() for each in floats(result)), list(module.parameters())
            )
            for result, module in ((actual, ours), (expected, theirs))
        ]
        # The samples saturate the gates, where torch's own float32 gradients are off by up to 3e-5.
        assert_close(*gradients, 1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_torchs_error_inputs(name):
    info = INFOS[name]
    for error in info.module_error_inputs_func(info, **SAMPLING):
        sample = error.module_error_input

        def attempt(error=error, sample=sample):
            module = build(getattr(gatework, name), sample.constructor_input)
            if error.error_on != ModuleErrorEnum.CONSTRUCTION_ERROR:
                build(module, sample.forward_input)

        with pytest.raises(error.error_type, match=error.error_regex):
            attempt()


X, H = torch.zeros(4, 2, 3), torch.zeros(1, 2, 5)


@pytest.mark.parametrize(
    "arguments",
    [
        (X[..., :2],),
        (X[None],),
        (X[:0],),
        (X.long(),),
        (X, (H, H[..., :4])),
        (X, (H[0], H[0])),
        (X[:, 0], (H, H)),
        (X, (H.double(), H.double())),
        (X, (H, H, H)),
    ],
)
def test_mistakes_raise_torchs_error_types(arguments):
    with pytest.raises((RuntimeError, ValueError)) as expected:
        nn.LSTM(3, 5)(*arguments)
    with pytest.raises(expected.type):
        gatework.LSTM(3, 5)(*arguments)


@pytest.mark.parametrize("name", NAMES)
def test_init_torch_makes_the_same_draws_and_state_dict(name):
    options = {} if "Cell" in name else {"num_layers": 2, "bidirectional": True}
    options |= {"proj_size": 2} if name == "LSTM" else {}
    torch.manual_seed(5)
    theirs = getattr(nn, name)(3, 5, **options)
    torch.manual_seed(5)
    ours = getattr(gatework, name)(3, 5, init="torch", **options)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_close(ours.state_dict(), theirs.state_dict(), 0)


def test_default_initialization():
    layer = gatework.LSTM(32, 64, num_layers=2)
    assert sum(p.numel() for p in gatework.LSTM(32, 64).parameters()) == 25_088
    for block in layer.weight_hh_l1.chunk(4):
        assert_close(block @ block.T, torch.eye(64))
    assert 0.9 < layer.weight_ih_l0.abs().max() / (6 / (32 + 64)) ** 0.5 <= 1
    assert (layer.bias_ih_l1 + layer.bias_hh_l1).tolist() == [0] * 64 + [1] * 64 + [0] * 128


def test_forget_bias_and_chrono():
    layer = gatework.LSTM(2, 50, init="torch", forget_bias=3)
    assert (layer.bias_ih_l0 + layer.bias_hh_l0)[50:100].tolist() == [3] * 50
    i, f, g, _ = gatework.LSTM(2, 50, init="chrono", max_lag=1000).bias_ih_l0.chunk(4)
    assert torch.equal(i, -f)
    assert not g.any()
    assert 1 <= f.exp().min() < 300 < f.exp().max() <= 999


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (gatework.LSTM, {"forget_bias": 1, "bias": False}),
        (gatework.LSTM, {"init": "chrono"}),
        (gatework.LSTM, {"init": "xavier"}),
        (gatework.LSTM, {"max_lag": 10}),
        (gatework.LSTM, {"zoneout": 1.5}),
        (gatework.GRU, {"forget_bias": 1}),
        (gatework.GRU, {"peephole": True}),
        (gatework.GRU, {"proj_size": 2}),
        (gatework.RNN, {"init": "chrono", "max_lag": 10}),
        (gatework.LSTMCell, {"recurrent_dropout": 0.5}),
    ],
)
def test_options_that_make_no_sense_are_named(cls, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        cls(3, 5, **options)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_pickle_and_deepcopy(clone):
    x = torch.randn(4, 3)
    for layer in (
        gatework.LSTM(3, 5, 2, layer_norm=True),
        gatework.accelerate(nn.GRU(3, 5)),
        gatework.RNNCell(3, 5),
    ):
        expected, twin = layer(x), clone(layer)
        nn.init.zeros_(next(layer.parameters()))
        assert type(twin) is type(layer)
        assert_close(twin(x), expected, 0)


def test_dropout_between_layers_only_in_training():
    layer, x = gatework.GRU(3, 5, 2, dropout=1.0), torch.randn(4, 2, 3)
    assert torch.equal(layer(x)[0], layer(-x)[0])
    assert not torch.equal(layer.eval()(x)[0], layer(-x)[0])


def test_an_empty_batch():
    output, (h, _) = gatework.LSTM(3, 5)(torch.zeros(4, 0, 3))
    assert (output.shape, h.shape) == ((4, 0, 5), (1, 0, 5))


@pytest.mark.parametrize("batch", [2, 100])  # a small output is copied, and a large one watched
def test_results_may_be_changed_in_place_before_backward(batch):
    theirs, x = nn.GRU(3, 5), torch.randn(6, batch, 3)
    gradients = []
    for layer in (theirs, gatework.accelerate(copy.deepcopy(theirs))):
        output, h = layer(x)
        gradients.append(
            torch.autograd.grad(output.relu_().sum() + h.mul_(2).sum(), list(layer.parameters()))
        )
    assert_close(*gradients)


def test_other_dtypes_and_devices_say_why_they_are_not_fused():
    x = torch.randn(4, 2, 3, dtype=torch.float64)
    layer = gatework.LSTM(3, 5, dtype=torch.float64)
    assert "float64 products" in gatework.explain(layer, x)
    hx, lengths = tuple(torch.randn(2, 1, 2, 5, dtype=torch.float64)), torch.tensor([0, 3])
    assert_close(layer(x, hx, lengths=lengths), layer(x, hx, mask=torch.arange(4)[:, None] < lengths), 1e-12)
    assert_close(layer(pack_sequence(list(x.unbind(1))))[1], layer(x)[1], 1e-12)
    cell = gatework.LSTMCell(3, 5, dtype=torch.float64)
    assert_close(cell(x[0]), gatework.restore(copy.deepcopy(cell))(x[0]), 1e-14)
    on_meta = gatework.GRU(3, 5, device="meta")
    assert "meta" in gatework.explain(on_meta, x.float().to("meta"))
    assert on_meta(x.float().to("meta"))[0].shape == (4, 2, 5)
    with environment(GATEWORK_BACKEND="cpu"), pytest.raises(RuntimeError, match="meta"):
        on_meta(x.float().to("meta"))


@pytest.mark.parametrize("variable", ["GATEWORK_BACKEND", "GATEWORK_ISA"])
def test_a_forced_path_that_does_not_exist_fails(variable):
    with environment(**{variable: "abacus"}), pytest.raises(RuntimeError, match=variable):
        gatework.RNN(3, 5)(X)


def test_accelerate_and_restore():
    class Special(nn.LSTM):
        def forward(self, x):
            return super().forward(2 * x)

    model = nn.ModuleDict(
        {"a": nn.LSTM(3, 5, 2), "b": nn.RNNCell(3, 5, nonlinearity="relu"), "c": Special(3, 5)}
    )
    parameters, calls, x = list(model.parameters()), [], torch.randn(4, 3)
    model["a"].register_forward_hook(lambda *_: calls.append(1))
    expected = model["a"](x), model["b"](x)
    with pytest.warns(UserWarning, match=r"c \(Special\)"):
        assert gatework.accelerate(model) is model
    assert isinstance(model["a"], nn.LSTM)
    assert [gatework.explain(module, x)[:5] for module in model.values()] == ["fused", "fused", "torch"]
    assert_close((model["a"](x), model["b"](x)), expected)
    assert all(old is new for old, new in zip(parameters, model.parameters(), strict=True))
    assert len(calls) == 2
    with warnings.catch_warnings(action="error"):
        gatework.restore(model)
    assert all(map(operator.is_, map(type, model.values()), [nn.LSTM, nn.RNNCell, Special]))
    with pytest.warns(UserWarning, match="LSTM"):
        assert type(gatework.restore(gatework.LSTM(3, 5, layer_norm=True))) is gatework.LSTM


def test_packed_output_keeps_its_indices():
    packed = pack_sequence([torch.randn(n, 3) for n in (2, 5, 3)], enforce_sorted=False)
    output, _ = gatework.GRU(3, 5)(packed)
    assert isinstance(output, PackedSequence)
    assert torch.equal(output.unsorted_indices, packed.unsorted_indices)


@pytest.mark.parametrize("batch_first", [False, True])
def test_a_seed_gives_torchs_dropout_mask(batch_first):
    theirs, x, outputs = nn.GRU(3, 4, 2, dropout=0.5, batch_first=batch_first), torch.randn(5, 2, 3), []
    for layer in (theirs, gatework.accelerate(copy.deepcopy(theirs))):
        torch.manual_seed(0)
        outputs.append(layer(x))
    assert_close(*outputs)


def test_a_subclass_written_for_torch():
    class Doubling(gatework.LSTM):
        def forward(self, x, hx):
            self.cell = "a name that the subclass is free to use"
            self.check_forward_args(x, hx, None)
            return super().forward(2 * x, hx)

    layer, x = Doubling(3, 5), torch.randn(4, 2, 3)
    assert_close(layer(x, (H, H)), gatework.LSTM.forward(layer, 2 * x))
    with pytest.raises(TypeError, match="own forward"):
        gatework.Stream(layer)


@pytest.mark.parametrize("layers", [1, 2])
def test_a_repeated_packed_call_takes_other_lengths_and_still_refuses_bad_tensors(layers):
    layer, theirs = gatework.GRU(3, 5, layers), nn.GRU(3, 5, layers)
    theirs.load_state_dict(layer.state_dict())
    for lengths in ([2, 4, 1], [3, 1, 3], [1, 1], [5], [2, 6, 6, 3]):
        x = torch.randn(max(lengths), len(lengths), 3)
        packed = pack_padded_sequence(x, lengths, enforce_sorted=False)
        for state in (None, torch.randn(layers, len(lengths), 5)):
            found = []
            for each in (layer, theirs):
                output, final = each(packed, state)
                loss = output.data.square().sum() + final[:, 0].sum()
                with torch.no_grad():
                    inferred = each(packed, state)[1]
                found.append((output.data, final, inferred, torch.autograd.grad(loss, each.all_weights[0])))
            assert_close(*found)
    with pytest.raises(RuntimeError, match="Expected hidden size"):
        layer(packed, torch.zeros(layers, 5, 5))
    with pytest.raises(RuntimeError, match="input_size"):
        layer(packed._replace(data=packed.data[:, :2]))
    for sizes in ([4, 3, 4, 2, 2, 2], [4, 4, 3, 2, 2, 1], [5, 5, 5, 2, 0], [10**12], [-1, 18]):
        with pytest.raises(RuntimeError, match="batch_sizes"):
            layer(type(packed)(packed.data, torch.tensor(sizes)))
