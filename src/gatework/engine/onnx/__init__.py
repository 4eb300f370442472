"""Under `torch.onnx.export`, a layer becomes ONNX's own LSTM, GRU or RNN node, or else a Scan of its cell."""

from collections.abc import Sequence

from torch import Tensor

from gatework.engine.backend import Backend, Query
from gatework.engine.call import Layout, Masks, Setup, Tensors
from gatework.engine.onnx import scan, standard


class Onnx(Backend):
    name = "onnx"
    needs_states = True

    def run(self, setup: Setup, masks: Masks, tensors: Tensors) -> Sequence[Tensor]:
        if setup.layout == Layout.PACKED:
            raise NotImplementedError("ONNX cannot express a PackedSequence; call the layer with lengths")
        return (standard if standard.fits(setup, masks) else scan).run(setup, masks, tensors)

    def describe(self, query: Query) -> str:
        return "ONNX's recurrent node" if standard.fits(query.setup, query.masks) else "an ONNX Scan"


BACKEND = Onnx()
