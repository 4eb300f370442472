"""The files are written here with h5py, as each release of Keras lays them out, and run by a NumPy loop."""

import io
import json
import zipfile

import h5py
import numpy as np
import pytest
import torch

import gatework
from gatework.layers.importing import import_layers
from tests.support.parity import assert_close

I, H = 3, 4
X = np.random.default_rng(0).normal(size=(2, 6, I))
NAMES = ["kernel", "recurrent_kernel", "bias"]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def weights(gates, seed=1, biases=()):
    random = np.random.default_rng(seed)
    return [random.normal(0, 0.6, (*rows, gates * H)).astype("f") for rows in ((I,), (H,), biases)]


def lstm(arrays, x=X, gate=sigmoid):
    kernel, recurrent, bias, *peepholes = arrays
    p_i, p_f, p_o = peepholes or (0, 0, 0)
    h, c, outputs = np.zeros((2, H)), 0, []
    for step in x.swapaxes(0, 1):
        i, f, g, o = np.split(step @ kernel + h @ recurrent + bias, 4, 1)
        c = gate(f + p_f * c) * c + gate(i + p_i * c) * np.tanh(g)
        outputs.append(h := gate(o + p_o * c) * np.tanh(c))
    return np.stack(outputs, 1)


def gru(arrays, gate=sigmoid):
    (kernel, recurrent, bias), h, outputs = arrays, np.zeros((2, H)), []
    after = bias.ndim == 2
    for step in X.swapaxes(0, 1):
        x_z, x_r, x_n = np.split(step @ kernel + (bias[0] if after else bias), 3, 1)
        h_z, h_r, h_n = np.split(h @ recurrent + (bias[1] if after else 0), 3, 1)
        z, r = gate(x_z + h_z), gate(x_r + h_r)
        n = np.tanh(x_n + (r * h_n if after else (r * h) @ recurrent[:, 2 * H :]))
        outputs.append(h := z * h + (1 - z) * n)
    return np.stack(outputs, 1)


def entry(kind, name, **config):
    usual = {"activation": "tanh", "recurrent_activation": "sigmoid"}
    return {"class_name": kind, "config": {"name": name, **usual, **config}}


def save_h5(path, version, stored, layers=None):
    """`stored` is {layer: {folder: arrays}}. Without `layers`, it is a file of weights alone."""
    with h5py.File(path, "w") as file:
        file.attrs["keras_version"] = version
        if layers:
            file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": layers})
        root = file.create_group("model_weights") if layers else file
        root.attrs["layer_names"] = np.array([*stored], "S")
        for layer, folders in stored.items():
            names = [*NAMES, *(f"{gate}_gate_peephole_weights" for gate in ("input", "forget", "output"))]
            arrays = {f"{f}/{n}:0": a for f, own in folders.items() for n, a in zip(names, own, strict=False)}
            root.create_group(layer).attrs["weight_names"] = np.array([*arrays], "S")
            root[layer].update(arrays)
    return path


def save_keras(path, stored, layers=None):
    """`stored` is {group: arrays}."""
    content = io.BytesIO()
    with h5py.File(content if layers else path, "w") as file:
        file.update({f"layers/{g}/vars/{n}": a for g, arrays in stored.items() for n, a in enumerate(arrays)})
    if layers:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("metadata.json", json.dumps({"keras_version": "3.4.1"}))
            archive.writestr("config.json", json.dumps(entry("Functional", "model", layers=layers)))
            archive.writestr("model.weights.h5", content.getvalue())
    return path


def check(layer, expected):
    assert_close(layer(torch.from_numpy(X).float())[0], torch.from_numpy(expected.copy()))


def test_keras_3_finds_weights_by_class_and_position_and_not_by_name(tmp_path):
    a, b, c, d, e = weights(4), weights(4, 2), weights(3, biases=(2,)), weights(3), weights(4, 3)
    layers = [
        entry("LSTM", "lstm_1"),
        entry("Dense", "dense"),
        entry("LSTM", "lstm", go_backwards=True),
        entry("Sequential", "inner", layers=[entry("GRU", "a", reset_after=True), entry("GRU", "b")]),
        entry("RNN", "wrapped", cell=entry("LSTMCell", "cell", recurrent_activation="hard_sigmoid")),
    ]
    groups = ["lstm", "lstm_1", "sequential/layers/gru", "sequential/layers/gru_1", "rnn"]
    stored = {f"{group}/cell": arrays for group, arrays in zip(groups, (a, b, c, d, e), strict=True)}
    found = import_layers(save_keras(tmp_path / "m.keras", stored, layers))
    assert [*found] == ["lstm_1", "lstm", "inner/a", "inner/b", "wrapped"]
    assert type(found["lstm_1"]) is gatework.LSTM
    hard = lstm(e, gate=lambda x: np.clip(x / 6 + 0.5, 0, 1))
    for layer, expected in zip(
        found.values(), (lstm(a), lstm(b, X[:, ::-1]), gru(c), gru(d), hard), strict=True
    ):
        check(layer, expected)


@pytest.mark.parametrize(
    ("merge", "join"), [("concat", lambda *y: np.concatenate(y, 2)), ("mul", np.multiply)]
)
def test_both_directions(tmp_path, merge, join):
    a, b = weights(4), weights(4, 2)
    layers = [entry("Bidirectional", "both", merge_mode=merge, layer=entry("LSTM", "lstm"))]
    new = {"bidirectional/forward_layer/cell": a, "bidirectional/backward_layer/cell": b}
    old = {"both": {"both/forward_lstm": a, "both/backward_lstm": b}}
    for path in (
        save_keras(tmp_path / "m.keras", new, layers),
        save_h5(tmp_path / "m.h5", "2.2.4", old, layers),
    ):
        check(import_layers(path)["both"], join(lstm(a), lstm(b, X[:, ::-1])[:, ::-1]))


def test_keras_2_with_its_hard_sigmoid_peepholes_and_frozen_layers_last(tmp_path):
    a, b, c = weights(3), weights(3, 2), [*weights(4), *np.random.default_rng(0).normal(size=(3, H))]
    inner = [
        entry("GRU", "frozen", trainable=False),
        entry("GRU", "hard", recurrent_activation="hard_sigmoid"),
    ]
    layers = [
        entry("Model", "inner", layers=inner),
        entry("RNN", "rnn", cell=entry("PeepholeLSTMCell", "cell")),
    ]
    stored = {"inner": {"hard": b, "frozen": a}, "rnn": {"rnn/peephole_lstm_cell": c}}
    found = import_layers(save_h5(tmp_path / "m.h5", "2.1.6", stored, layers))
    check(found["inner/frozen"], gru(a))
    check(found["inner/hard"], gru(b, lambda x: np.clip(0.2 * x + 0.5, 0, 1)))
    check(found["rnn"], lstm(c))


def test_weights_alone_are_asked_about(tmp_path):
    a, b, c = weights(4), weights(4, 2), weights(3, biases=(2,))
    both = {"both/forward_lstm/lstm_cell_1": a, "both/backward_lstm/lstm_cell_2": b}
    stored = {"both": both, "gru": {"gru_3/gru_cell": c}, "bare": {"bare/gru_cell_1": c[:2]}}
    path, usual = save_h5(tmp_path / "m.h5", "2.4.0", stored), {"recurrent_activation": "sigmoid"}
    with pytest.raises(
        gatework.InputError, match=r"'both', 'gru': .*activation='tanh', recurrent_activation="
    ):
        import_layers(path)
    with pytest.raises(gatework.InputError, match=r"'bare': .*does not state reset_after"):
        import_layers(path, activation="tanh", **usual)
    found = import_layers(path, activation="tanh", reset_after={"bare": False}, **usual)
    check(found["both"], np.concatenate([lstm(a), lstm(b, X[:, ::-1])[:, ::-1]], 2))
    check(found["gru"], gru(c))
    check(found["bare"], gru([*c[:2], np.zeros(3 * H)]))

    path = save_keras(tmp_path / "m.weights.h5", {"lstm/cell": a})
    with pytest.raises(gatework.InputError, match="hard_sigmoid_keras2"):
        import_layers(path, activation="tanh", recurrent_activation="hard_sigmoid")
    check(import_layers(path, activation="tanh", **usual)["lstm"], lstm(a))


@pytest.mark.parametrize(
    ("layer", "arrays", "named"),
    [
        (entry("ConvLSTM2D", "x"), weights(4), "ConvLSTM2D"),
        (entry("CuDNNLSTM", "x"), weights(4), "CuDNNLSTM"),
        (entry("RNN", "x", cell=entry("AttentionCell", "cell")), weights(4), "AttentionCell"),
        (entry("AttentionLSTM", "x"), weights(4), "not one of Keras's own"),
        (entry("LSTM", "x", activation={"class_name": "function", "config": "snake"}), weights(4), "snake"),
        (entry("GRU", "x", reset_after=True), weights(3), "bias has shape"),
        (entry("LSTM", "x"), [a[..., :H] for a in weights(4)], "weight_ih has shape"),
    ],
)
def test_what_cannot_be_represented_is_named(tmp_path, layer, arrays, named):
    with pytest.raises(gatework.InputError, match=f"'x': .*{named}"):
        import_layers(save_h5(tmp_path / "m.h5", "2.2.4", {"x": {"x": arrays}}, [layer]))


def test_weights_are_never_read_from_another_file_or_past_the_limit(tmp_path):
    path = save_h5(tmp_path / "m.h5", "2.2.4", {"x": {"x": weights(4)}}, [entry("LSTM", "x")])
    (tmp_path / "other").write_bytes(bytes(16 * H))
    for options, named in [
        ({"shape": (4 * H,), "external": str(tmp_path / "other")}, "another file"),
        ({"shape": (2**40,), "chunks": (8,)}, "limit"),
    ]:
        with h5py.File(path, "r+") as file:
            del file["model_weights/x/x/bias:0"]
            file.create_dataset("model_weights/x/x/bias:0", dtype="f", **options)
        with pytest.raises(gatework.InputError, match=named):
            import_layers(path)
