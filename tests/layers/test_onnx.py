import io

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn.functional import softplus

import gatework
from examples.cell_gallery import GALLERY
from gatework.engine.cpu.codegen import functions
from gatework.engine.onnx import primitives
from tests.cells.test_operations import EXPRESSIONS, identity_weights, layer_of
from tests.support.parity import assert_close, environment, floats, randomized

pytestmark = pytest.mark.filterwarnings("ignore")


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = randomized(gatework.LSTM(3, 5, 2, bidirectional=True, peephole=True, dropout=0.5))
        self.gru = gatework.accelerate(nn.GRU(10, 4, batch_first=True))
        self.first_gru = randomized(gatework.GRU(4, 4, reset_after=False))
        self.relu = gatework.RNN(4, 4, nonlinearity="relu", bias=False, bidirectional=True)
        self.tanh, self.cell = randomized(gatework.RNN(8, 4)), randomized(gatework.LSTMCell(4, 2))

    def forward(self, x, lengths, h):
        x, first = self.lstm(x, lengths=lengths)
        x, second = self.gru(x.transpose(0, 1), h, lengths=lengths)
        x, third = self.tanh(self.relu(self.first_gru(x.transpose(0, 1))[0])[0])
        return x, *first, second, *self.cell(third[0])


def test_standard_nodes_with_free_length_and_batch_twice_in_one_process():
    steps, batch = Dim("steps"), Dim("batch")
    for _ in range(2):
        model, example = Everything().eval(), (torch.randn(16, 1, 3), torch.tensor([9]), torch.randn(1, 1, 4))
        exported = torch.onnx.export(
            model, example, dynamic_shapes=({0: steps, 1: batch}, {0: batch}, {1: batch})
        )
        nodes = [node.op_type for node in exported.model_proto.graph.node]
        assert [nodes.count(name) for name in ("LSTM", "GRU", "RNN")] == [3, 2, 2]
        inputs = {
            "x": torch.randn(300, 5, 3),
            "lengths": torch.tensor([300, 0, 7, 120, 1]),
            "h": torch.randn(1, 5, 4),
        }
        session = onnxruntime.InferenceSession(exported.model_proto.SerializeToString())
        outputs = session.run(None, {name: np.array(value) for name, value in inputs.items()})
        assert_close(list(map(torch.from_numpy, outputs)), floats(model(**inputs)))


def exported(model, inputs, dynamo):
    """Exported at the size of `inputs`, whose names say where their time and batch axes are."""
    axes = {name: {n: axis for n, axis in enumerate(name.split("_")[0]) if axis in "tb"} for name in inputs}
    if dynamo:
        free = tuple(dict.fromkeys(each, Dim.DYNAMIC) for each in axes.values())
        program = torch.onnx.export(model, (*inputs.values(),), input_names=[*inputs], dynamic_shapes=free)
        return program.model_proto
    file = io.BytesIO()
    torch.onnx.export(
        model, (*inputs.values(),), file, input_names=[*inputs], dynamic_axes=axes, dynamo=False
    )
    return onnx.load_from_string(file.getvalue())


def run(proto, inputs):
    onnx.checker.check_model(proto)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return [
        *map(
            torch.from_numpy,
            session.run(None, {v.name: inputs[v.name].numpy() for v in session.get_inputs()}),
        )
    ]


def assert_exports(model, inputs_of, dynamo):
    """Returns the kinds of node in the file."""
    proto = exported(model.eval(), inputs_of(4, 2), dynamo)
    for inputs in (inputs_of(60, 5), inputs_of(1, 1)):
        with environment(GATEWORK_BACKEND="reference"), torch.no_grad():
            assert_close(run(proto, inputs), model(*inputs.values()))
    return [node.op_type for node in proto.graph.node]


class BatchFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.standard, self.between = gatework.LSTM(3, 4, batch_first=True), nn.Linear(4, 4)
        self.scanned, self.head = gatework.MinGRU(4, 5, 2, batch_first=True), nn.Linear(5, 2)

    def forward(self, x):
        return self.head(self.scanned(self.between(self.standard(x)[0]))[0])


@pytest.mark.parametrize("example", [(1, 4, 3), (2, 1, 3)])
def test_a_size_of_one_in_the_example_stays_free(example):
    model, inputs = BatchFirst().eval(), {"bt": torch.randn(5, 9, 3)}
    assert_close(run(exported(model, {"bt": torch.randn(example)}, True), inputs), [model(inputs["bt"])])


class Options(nn.Module):
    def __init__(self):
        super().__init__()
        self.projected = gatework.LSTM(3, 6, 2, proj_size=4, heads=2, zoneout=0.2, peephole=True)
        self.normalized = gatework.GRU(3, 6, bidirectional=True, batch_first=True, layer_norm=True)
        self.blocked = gatework.GRU(3, 6, reset_after=False, heads=3, bias=False)
        self.minimal, self.exponential = gatework.MinGRU(3, 5), gatework.SLSTM(3, 6, heads=2)
        self.timed, self.plain = gatework.Recurrent(GALLERY[4], 3, 4), gatework.GRU(3, 4, reset_after=False)
        self.cell = gatework.RecurrentCell(GALLERY[5], 3, 4)
        randomized(self)

    def forward(self, x, flags, lengths, h):
        mask, reset = flags[..., 0] > 0.3, flags[..., 1] > 0.8
        trace = self.blocked.trace(x, h, reset=reset)
        return (
            self.projected(torch.where(mask[..., None], x, torch.nan), mask=mask, reset=reset),
            self.normalized(x.transpose(0, 1), lengths=lengths),
            (trace.output, trace.state, trace["update"]),
            self.minimal(x, lengths=lengths, mask=mask),
            self.exponential(30 * x)[0],
            self.timed(x, extras={"gap": flags[..., :1]}),
            self.plain(x, lengths=lengths),
            self.cell(x[0]),
        )


@pytest.mark.parametrize(("dynamo", "loop"), [(True, "Scan"), (False, "Loop")])
def test_every_option_at_any_length_and_batch_size(dynamo, loop):
    def inputs_of(steps, batch):
        return {
            "tb_x": torch.randn(steps, batch, 3),
            "tb_flags": torch.rand(steps, batch, 2),
            "b_lengths": torch.linspace(steps, 0, batch).long(),
            "sb_h": torch.randn(1, batch, 6),
        }

    nodes = assert_exports(Options(), inputs_of, dynamo)
    assert (nodes.count(loop), nodes.count("GRU")) == (9, 1)


class SideBySide(nn.ModuleList):
    def forward(self, x):
        extras = {"gap": x[..., :1].abs(), "input_gate": x[:1, :, :1].sigmoid()}
        return [layer(x, extras={name: extras[name] for name in layer._extra_names}) for layer in self]


@gatework.cell(gates=1)
def odd_results(step, hidden, constant, unchanged, statistic):
    return (
        step.linear("mixer", step.parameter("unit", 0.5)),
        torch.ones_like(hidden),
        unchanged,
        hidden.sum(-1, True),
    )


def test_every_operation_and_the_gallery():
    assert primitives.PRIMITIVES.keys() == functions.PRIMITIVES.keys()
    layers = [
        layer_of(lambda a, b, f=f: 0.02 * f(2 * a.tanh(), 2 * b.tanh()), gates=2)
        for f in EXPRESSIONS.values()
    ]
    layers += [gatework.Recurrent(cell, 3, 5) for cell in (*GALLERY, odd_results)]
    assert_exports(randomized(SideBySide(layers)), lambda *sizes: {"tb_x": torch.randn(*sizes, 3)}, False)


@pytest.mark.parametrize("function", [torch.expm1, torch.log1p, softplus, torch.sigmoid, torch.tanh])
def test_tiny_results_keep_their_digits(function):
    layer = identity_weights(layer_of(function, inputs=1, hidden=1, bias=False))
    x = torch.cat([torch.logspace(-20, 1.8, 200), -torch.logspace(-20, 1.8, 200)]).view(1, -1, 1)
    found = run(exported(SideBySide([layer]), {"tb_x": x}, False), {"tb_x": x})[0]
    torch.testing.assert_close(found, function(x), rtol=1e-5, atol=0, equal_nan=True)


def test_noise_in_training_mode_is_drawn_by_the_file():
    layer, inputs = gatework.GRU(3, 50, zoneout=0.5, recurrent_dropout=0.5), {"tb_x": torch.randn(9, 4, 3)}
    output = run(exported(SideBySide([layer]), inputs, True), inputs)[0]
    assert 0.4 < (output[1:] == output[:-1]).float().mean() < 0.6
