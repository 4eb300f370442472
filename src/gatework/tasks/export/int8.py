"""Weights as 8-bit integers, with a scale for each row or column."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

_READERS = {"LSTM", "GRU", "RNN", "MatMul", "Gemm", "Conv", "Gather"}
_FEWEST_WEIGHTS = 1024  # below this, the extra nodes cost more than they save
_SHORTEST_ROW = 16  # weights that share a scale


def quantize(model: onnx.ModelProto) -> None:
    """In place. onnxruntime widens the weights again as it opens the file, so rows stay independent."""
    graph = model.graph
    nodes = [*graph.node, *(inner for node in graph.node for each in node.attribute for inner in each.g.node)]
    used = {name for node in nodes if node.op_type in _READERS for name in node.input[:3]}
    for tensor in list(graph.initializer):
        name, weight = tensor.name, numpy_helper.to_array(tensor)
        if name in used and weight.dtype == np.float32 and weight.ndim > 1 and weight.size >= _FEWEST_WEIGHTS:
            whole, scale = rounded(weight)
            tensor.CopyFrom(numpy_helper.from_array(whole, f"{name}.int8"))
            graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
            # Not DequantizeLinear, which onnxruntime would run again on every call.
            graph.node.insert(0, helper.make_node("Mul", [f"{name}.float", f"{name}.scale"], [name]))
            graph.node.insert(0, helper.make_node("Cast", [tensor.name], [f"{name}.float"], to=tensor.FLOAT))


def rounded(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int8 values and their scales, which are shared along whichever axis loses least."""
    axes = [axis for axis, size in enumerate(weight.shape) if size >= _SHORTEST_ROW]
    choices = []
    for axis in axes or (None,):
        scale = np.maximum(np.abs(weight).max(axis, keepdims=True) / 127, np.finfo(np.float32).tiny)
        choices.append((np.rint(weight / scale).astype(np.int8), scale))
    return min(choices, key=lambda choice: float(np.square(choice[0] * choice[1] - weight).sum()))
