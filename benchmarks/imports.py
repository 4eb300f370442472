"""How closely imported layers match their sources: many kinds of Keras's layers, and the named files.

KERAS_BACKEND=torch python -m benchmarks.imports [FILE...]

A file is ONNX, or Keras 2's weights of plain LSTMs, such as DTLN's.
"""

import logging
import sys
import tempfile
from pathlib import Path

import h5py
import keras
import numpy as np
import onnx
import onnxruntime
import torch

import gatework
from benchmarks.kernels.table import heading, row

RANDOM = np.random.default_rng(0)
USUAL = {"activation": "tanh", "recurrent_activation": "sigmoid"}


def noise(*shape, size=1.0):
    return RANDOM.normal(0, size, shape).astype(np.float32)


def gap(found, expected):
    return float((found - torch.as_tensor(expected)).abs().max())


def keras_layers():
    L, steps = keras.layers, {"return_sequences": True}
    activations = "relu relu6 selu softsign softplus silu gelu linear elu leaky_relu"
    return [
        *(kind(4, go_backwards=b, **steps) for kind in (L.LSTM, L.GRU, L.SimpleRNN) for b in (False, True)),
        *(L.GRU(4, reset_after=False, recurrent_activation=a, **steps) for a in ("sigmoid", "hard_sigmoid")),
        *(
            L.LSTM(4, activation=name, recurrent_activation="hard_sigmoid", **steps)
            for name in activations.split()
        ),
        *(L.Bidirectional(L.GRU(4, **steps), merge_mode=mode) for mode in ("concat", "sum", "ave", "mul")),
        L.Bidirectional(L.LSTM(4, go_backwards=True, **steps), backward_layer=L.LSTM(4, **steps)),
        keras.Sequential([L.GRU(5, trainable=False, **steps), L.GRU(5, use_bias=False, **steps)]),
        L.RNN([L.LSTMCell(3), L.GRUCell(2)], go_backwards=True, **steps),
    ]


def against_keras(path):
    layers, source, x = keras_layers(), keras.Input((None, 3)), noise(2, 20, 3)
    model = keras.Model(source, [layer(source) for layer in layers])
    for weight in model.weights:
        weight.assign(noise(*weight.shape, size=0.3))
    model.save(path)
    found = dict.fromkeys((layer.name for layer in layers), torch.from_numpy(x))
    for name, layer in gatework.import_layers(path).items():
        found[name.split("/")[0]] = layer(found[name.split("/")[0]])[0]
    return [gap(*pair) for pair in zip(found.values(), model(x), strict=True)]


def against_keras_weights(path):
    with h5py.File(path) as file:
        for name, layer in gatework.import_layers(path, **USUAL).items():
            theirs, x = (
                keras.layers.LSTM(layer.hidden_size, return_sequences=True),
                noise(2, 50, layer.input_size),
            )
            theirs.build(x.shape)
            theirs.set_weights([file[name][weight][()] for weight in file[name].attrs["weight_names"]])
            yield gap(layer(torch.from_numpy(x))[0], theirs(x))


def against_onnxruntime(path):
    """Each layer gets the values that reach its node when the whole model runs."""
    model = onnx.load(path)
    nodes = {output: node for node in model.graph.node for output in node.output if output}
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, nodes))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    feed = {}
    for port in session.get_inputs():  # a free size is the batch, or else Silero's frame and its rate
        shape = [size if isinstance(size, int) else 576 if "seq" in str(size) else 1 for size in port.shape]
        feed[port.name] = np.array(16_000) if "int" in port.type else noise(*shape, size=0.3)
    values |= feed | dict(zip(nodes, session.run(None, feed), strict=True))
    for name, layer in gatework.import_layers(path).items():
        if node := next((node for node in model.graph.node if node.name == name), None):
            x, *state, y = (
                torch.tensor(values[each]) for each in (node.input[0], *node.input[5:7], node.output[0])
            )
            yield gap(layer(x, state)[0], y.transpose(1, 2).flatten(2))
        else:
            yield written_out_lstm(layer, name, nodes, values)


def written_out_lstm(layer, name, nodes, values):
    """Some choice of x, h and c among the graph's values must give one of its outputs."""

    def operands(keep):
        return {
            each for node in nodes.values() if keep(node) for each in node.input if values[each].shape[0] == 1
        }

    products = operands(lambda node: node.op_type in ("MatMul", "Gemm") and name in node.input[1])
    cells = operands(
        lambda node: node.op_type == "Mul" and values[node.output[0]].shape == (1, layer.hidden_size)
    )
    outputs = [values[each] for each, node in nodes.items() if values[each].shape == (1, layer.hidden_size)]
    return min(
        gap(layer(torch.tensor(values[x]), [torch.tensor(values[each]) for each in (h, c)])[0], output)
        for x in products
        for h in products - {x}
        for c in cells
        if values[x].shape[1] == layer.input_size and values[h].shape == values[c].shape
        for output in outputs
    )


@torch.no_grad()
def main(paths):
    logging.disable(logging.WARNING)
    heading("Imported layers", "File", "Layers", "Against", "Largest difference")
    with tempfile.TemporaryDirectory() as folder:
        checks = [(Path(folder, f"every_kind{suffix}"), against_keras) for suffix in (".keras", ".h5")]
        checks += [(p, against_onnxruntime if p.suffix == ".onnx" else against_keras_weights) for p in paths]
        for path, check in checks:
            gaps = list(check(path))
            row(
                f"`{path.name}`",
                len(gaps),
                "onnxruntime" if path.suffix == ".onnx" else "Keras",
                f"{max(gaps):.1e}",
            )


if __name__ == "__main__":
    main([*map(Path, sys.argv[1:])])
