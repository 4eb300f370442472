import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.export import Dim

import gatework
from examples.custom_cells import leaky_rnn
from tests.support.parity import assert_close, floats, randomized

pytestmark = pytest.mark.filterwarnings("ignore")


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = randomized(gatework.LSTM(3, 5, 2, bidirectional=True, peephole=True, dropout=0.5))
        self.gru = gatework.accelerate(nn.GRU(10, 4, batch_first=True))
        self.relu = gatework.RNN(4, 4, nonlinearity="relu", bias=False, bidirectional=True)
        self.tanh, self.cell = randomized(gatework.RNN(8, 4)), randomized(gatework.LSTMCell(4, 2))

    def forward(self, x, lengths, h):
        x, first = self.lstm(x, lengths=lengths)
        x, second = self.gru(x.transpose(0, 1), h, lengths=lengths)
        x, third = self.tanh(self.relu(x.transpose(0, 1))[0])
        return x, *first, second, *self.cell(third[0])


def test_standard_nodes_with_free_length_and_batch_twice_in_one_process():
    steps, batch = Dim("steps"), Dim("batch")
    for _ in range(2):
        model, example = Everything().eval(), (torch.randn(16, 1, 3), torch.tensor([9]), torch.randn(1, 1, 4))
        exported = torch.onnx.export(
            model, example, dynamic_shapes=({0: steps, 1: batch}, {0: batch}, {1: batch})
        )
        nodes = [node.op_type for node in exported.model_proto.graph.node]
        assert [nodes.count(name) for name in ("LSTM", "GRU", "RNN")] == [3, 1, 2]
        inputs = {
            "x": torch.randn(300, 5, 3),
            "lengths": torch.tensor([300, 0, 7, 120, 1]),
            "h": torch.randn(1, 5, 4),
        }
        session = onnxruntime.InferenceSession(exported.model_proto.SerializeToString())
        outputs = session.run(None, {name: np.array(value) for name, value in inputs.items()})
        assert_close(list(map(torch.from_numpy, outputs)), floats(model(**inputs)))


@pytest.mark.parametrize(
    ("layer", "options", "named"),
    [
        (gatework.LSTM(3, 5, proj_size=2), {}, "proj_size"),
        (gatework.GRU(3, 5, layer_norm=True), {}, "layer_norm"),
        (gatework.GRU(3, 5, zoneout=0.1), {}, "zoneout"),
        (gatework.Recurrent(leaky_rnn, 3, 5), {}, "the cell leaky_rnn"),
        (gatework.GRU(3, 5), {"reset": torch.zeros(4, 2)}, "reset"),
    ],
)
def test_what_onnx_cannot_express_is_named(layer, options, named):
    with pytest.raises(torch.onnx.OnnxExporterError, match=f"cannot express {named}"):
        torch.onnx.export(layer.eval(), (torch.zeros(4, 2, 3),), kwargs=options, verbose=False)
