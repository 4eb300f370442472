import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

import gatework
from gatework.layers.importing import import_layers
from tests.support.parity import assert_close, floats

pytestmark = pytest.mark.filterwarnings("ignore")
T, B, I, H = 7, 3, 4, 5


def value(name, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, None)


def save(path, nodes, inputs, outputs, stored):
    tensors = [numpy_helper.from_array(array, name) for name, array in stored.items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)
    return path


def recurrent_node(kind, optional="B", name="rnn", **attributes):
    """`optional` has a letter for each further input: B, the states h and c, and the peepholes P."""
    count, rows = (
        1 + (attributes.get("direction") == "bidirectional"),
        {"LSTM": 4, "GRU": 3, "RNN": 1}[kind] * H,
    )
    shapes = {"W": (rows, I), "R": (rows, H), "B": (2 * rows,), "h": (B, H), "c": (B, H), "P": (3 * H,)}
    random = np.random.default_rng(0)
    stored = {key: random.normal(0, 0.4, (count, *shapes[key])).astype("f") for key in "WR" + optional}
    inputs = [key if key in "XL" or key in stored else "" for key in "XWRBLhcP"[: 8 if kind == "LSTM" else 6]]
    outputs = ["Y", "Y_h", "Y_c"][: 2 + (kind == "LSTM")]
    return helper.make_node(kind, inputs, outputs, name, hidden_size=H, **attributes), stored


def one_node(path, *arguments, **attributes):
    node, stored = recurrent_node(*arguments, **attributes)
    return save(
        path, [node], [value("X"), value("L", TensorProto.INT32)], list(map(value, node.output)), stored
    )


@pytest.mark.parametrize(
    ("kind", "optional", "attributes", "expected"),
    [
        ("LSTM", "B", {}, "LSTM"),
        ("LSTM", "BP", {"direction": "bidirectional"}, "LSTM"),
        ("LSTM", "Bhc", {"direction": "reverse"}, "Adapted"),
        ("LSTM", "Bc", {"direction": "bidirectional"}, "Adapted"),
        ("LSTM", "BP", {"clip": 0.4, "input_forget": 1}, "Recurrent"),
        ("LSTM", "B", {"activations": ["HardSigmoid", "Tanh", "Softsign"]}, "Recurrent"),
        (
            "LSTM",
            "B",
            {
                "activations": ["HardSigmoid", "LeakyRelu", "ScaledTanh"],
                "activation_alpha": [0.3, 0.1, 1.5],
                "activation_beta": [0.4, 0.7],
            },
            "Recurrent",
        ),
        ("GRU", "B", {"direction": "bidirectional"}, "GRU"),
        ("GRU", "B", {"linear_before_reset": 1}, "GRU"),
        ("GRU", "", {"direction": "reverse"}, "Adapted"),
        ("GRU", "B", {"activations": ["HardSigmoid", "Elu"], "clip": 0.8}, "Recurrent"),
        ("GRU", "B", {"activations": ["Sigmoid", "Softsign"], "linear_before_reset": 1}, "Recurrent"),
        ("RNN", "B", {}, "RNN"),
        ("RNN", "B", {"activations": ["Relu", "Relu"], "direction": "bidirectional"}, "RNN"),
        ("RNN", "B", {"activations": ["Softplus"], "clip": 1.0}, "Recurrent"),
    ],
)
def test_nodes_match_onnxruntime(tmp_path, kind, optional, attributes, expected):
    path = one_node(tmp_path / "model.onnx", kind, optional, **attributes)
    x, lengths = torch.randn(T, B, I), torch.tensor([T, 1, 4], dtype=torch.int32)
    y, *finals = onnxruntime.InferenceSession(path).run(None, {"X": x.numpy(), "L": lengths.numpy()})
    layer = pickle.loads(pickle.dumps(import_layers(path)["rnn"]))
    assert type(layer).__name__ == expected
    assert not layer.training
    y = torch.from_numpy(y).transpose(1, 2).flatten(2)
    assert_close(floats(layer(x, lengths=lengths)), [y, *map(torch.from_numpy, finals)])


def test_a_batch_first_node(tmp_path):
    first, second = (
        import_layers(one_node(tmp_path / f"{layout}", "GRU", direction="reverse", layout=layout))["rnn"]
        for layout in (0, 1)
    )
    x, lengths = torch.randn(T, B, I), [2, 0, T]
    assert_close(second(x.transpose(0, 1), lengths=lengths)[0].transpose(0, 1), first(x, lengths=lengths)[0])
    assert_close(second(x[:, 2])[0], first(x)[0][:, 2])


class FromTorch(nn.Module):
    def __init__(self):
        super().__init__()
        self.stack = nn.LSTM(I, H, 2, bidirectional=True)
        self.first, self.second = nn.LSTMCell(H, H), nn.GRUCell(H, H)

    def forward(self, x, h, c):
        y = self.stack(x)[0][-1, :, :H]
        for _ in range(2):
            h, c = self.first(y, (h, c))
        return self.second(h, c)


def test_what_torch_exports_with_unfolded_weights_and_written_out_cells(tmp_path):
    model, x, h, c = FromTorch(), torch.randn(T, B, I), torch.randn(B, H), torch.randn(B, H)
    torch.onnx.export(model, (x, h, c), tmp_path / "m.onnx", dynamo=False, do_constant_folding=False)
    seed = torch.get_rng_state()
    layers = import_layers(tmp_path / "m.onnx")
    assert torch.equal(seed, torch.get_rng_state())
    assert [*layers][2:] == ["first", "second"]
    lower, upper, lstm, gru = layers.values()
    assert_close(upper(lower(x)[0])[0], model.stack(x)[0])
    assert_close(lstm(h[None], (c[None], h[None]))[0][0], model.first(h, (c, h))[0])
    assert_close(gru(h[None], c[None])[0][0], model.second(h, c))


def test_a_node_in_a_branch_reads_weights_from_outside_it(tmp_path):
    node, stored = recurrent_node("GRU", name="")
    branch = helper.make_graph([node], "branch", [], [value("Y")])
    choice = helper.make_node("If", ["flag"], ["out"], then_branch=branch, else_branch=branch)
    path = save(
        tmp_path / "m.onnx", [choice], [value("flag"), value("X"), value("L")], [value("out")], stored
    )
    layers = import_layers(path)
    assert [*layers] == ["gru", "gru_1"]
    assert np.array_equal(layers["gru"].weight_hh_l0[-H:].detach(), stored["R"][0, -H:])


def test_what_cannot_be_represented_is_named_and_the_rest_can_be_read(tmp_path):
    good, stored = recurrent_node("RNN", name="good")
    mixed, _ = recurrent_node("RNN", name="mixed", direction="bidirectional", activations=["Tanh", "Relu"])
    mixed.input[1:4] = "W2", "R2", ""
    stored |= {f"{key}2": np.tile(stored[key], (2, 1, 1)) for key in "WR"}
    body = helper.make_graph(
        [helper.make_node("MatMul", ["a", "a"], ["b"])], "body", [value("a")], [value("b")]
    )
    nodes = [
        good,
        mixed,
        helper.make_node("RNN", ["X", "X", "R"], ["fed"], "fed"),
        helper.make_node("DynamicQuantizeLSTM", ["X"], ["q"], "quantized", domain="com.microsoft"),
        helper.make_node("Scan", ["X"], ["s"], "scan", body=body),
    ]
    path = save(tmp_path / "m.onnx", nodes, [value("X")], [value("Y")], stored)
    named = r"'mixed': .*activations.*'fed': its input W.*DynamicQuantizeLSTM.*'scan'.*only=\['good'\]"
    with pytest.raises(gatework.InputError, match=named):
        import_layers(path)
    assert [*import_layers(path, only="good")] == ["good"]
    with pytest.raises(gatework.InputError, match="no recurrent layer 'other'"):
        import_layers(path, only=["other"])


def test_weights_that_unfold_without_bound_are_refused_before_they_are_made(tmp_path):
    node, stored = recurrent_node("RNN")
    del stored["W"]
    stored |= {"column": np.ones((10**5, 1), "f"), "row": np.ones((1, 10**5), "f")}
    nodes = [helper.make_node("Mul", ["column", "row"], ["W"]), node]
    with pytest.raises(gatework.InputError, match="unfold to more than"):
        import_layers(save(tmp_path / "m.onnx", nodes, [value("X")], [value("Y")], stored))


def test_files_that_are_not_models(tmp_path):
    whole = one_node(tmp_path / "whole.onnx", "LSTM").read_bytes()
    for content in (b"", b"date,sales\n", whole[: len(whole) // 2]):
        (tmp_path / "m.onnx").write_bytes(content)
        with pytest.raises(gatework.InputError, match="damaged, or is not a model"):
            import_layers(tmp_path / "m.onnx")
    with pytest.raises(gatework.InputError, match="No such file"):
        import_layers(tmp_path / "absent.onnx")
    torch.save({}, tmp_path / "m.pt")
    torch.save({}, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    header = b'{"__metadata__":{}}'
    (tmp_path / "m.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    for name in ("m.pt", "old.pt", "m.safetensors"):
        with pytest.raises(gatework.InputError, match="load_state_dict"):
            import_layers(tmp_path / name)
    save(tmp_path / "m.onnx", [helper.make_node("Relu", ["X"], ["Y"])], [value("X")], [value("Y")], {})
    with pytest.raises(gatework.InputError, match="no LSTM, GRU or RNN"):
        import_layers(tmp_path / "m.onnx")
