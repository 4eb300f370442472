"""From a `Graph` to an ONNX model."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper
from onnx_ir.passes import common as passes
from onnxscript import ir, optimizer
from torch.export import Dim

from gatework.tasks.export import batch, lowering
from gatework.tasks.export.graph import LOOKUP, Graph, Port, Table
from gatework.tasks.export.translations import TRANSLATIONS

OPSET = 18
_EXAMPLE_BATCH = 3
_NO_LIMIT = 2**62


def trace(graph: Graph) -> onnx.ModelProto:
    examples = {name: _example(port, graph.example_steps) for name, port in graph.inputs.items()}
    free = {
        name: {axis: Dim.DYNAMIC for axis, size in enumerate(port.shape) if isinstance(size, str)}
        for name, port in graph.inputs.items()
    }
    with batch.fixed(graph), torch.no_grad(), _quietly(), lowering.tracing_once():
        program = torch.onnx.export(
            graph.eval(),
            (),
            kwargs=examples,
            input_names=[*graph.inputs],
            output_names=[*graph.outputs],
            dynamic_shapes=free,
            opset_version=OPSET,
            custom_translation_table=TRANSLATIONS,
            optimize=False,
            verbose=False,
        )
        assert program is not None
        optimizer.inline(program.model)
        batch.free(program.model.graph)
        _simplify(program.model)
    model = program.model_proto
    for node in model.graph.node:
        if node.op_type == LOOKUP:
            _fill(node, graph.tables[node.attribute.pop().i])
    graph.complete(model)
    _declare(model.graph, graph)
    return model


def _simplify(model: ir.Model) -> None:
    """onnxscript's optimiser without its pattern rewrites, which take a third of a large export's time."""
    for _ in range(2):
        # Without limits, so that weights of any size are stored in ONNX's order of gates.
        optimizer.fold_constants(
            model, onnx_shape_inference=True, input_size_limit=_NO_LIMIT, output_size_limit=_NO_LIMIT
        )
        optimizer.remove_unused_nodes(model)
    ir.passes.Sequential(
        passes.RemoveUnusedFunctionsPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.LiftSubgraphInitializersToMainGraphPass(),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.OutputFixPass(),
        passes.NameFixPass(),
    )(model)


def _example(port: Port, steps: int) -> torch.Tensor:
    """A free size is "batch", "steps" or "steps + N"."""
    sizes = {"batch": _EXAMPLE_BATCH, "steps": steps}
    shape = [sum(sizes.get(term) or int(term) for term in str(size).split(" + ")) for size in port.shape]
    return torch.from_numpy(np.ones(shape, np.int64 if port.dtype is str else port.dtype))


def _fill(node: onnx.NodeProto, table: Table) -> None:
    columns: dict[str, Any] = {"keys": table.keys or [-1], "values": table.values or [table.default]}
    for name, column in columns.items():
        if isinstance(column[0], str):
            encoded = [text.encode(errors="surrogatepass") for text in column]
            node.attribute.add(name=f"{name}_strings", type=onnx.AttributeProto.STRINGS, strings=encoded)
        else:
            node.attribute.add(name=f"{name}_int64s", type=onnx.AttributeProto.INTS, ints=column)
    kind = "string" if isinstance(table.default, str) else "int64"
    node.attribute.append(helper.make_attribute(f"default_{kind}", table.default))


def _declare(proto: onnx.GraphProto, graph: Graph) -> None:
    """Give inputs and outputs their true types, and drop the tracer's notes, which hold local paths."""
    for values, ports in ((proto.input, graph.inputs), (proto.output, graph.outputs)):
        del values[:]
        for name, port in ports.items():
            dtype = helper.np_dtype_to_tensor_dtype(np.dtype(object if port.dtype is str else port.dtype))
            values.append(helper.make_tensor_value_info(name, dtype, port.shape))
    del proto.value_info[:]
    for part in (proto, *proto.node, *proto.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's remarks are about its own workings, and the result is checked."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
