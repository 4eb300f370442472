"""From a `Graph` to an ONNX model."""

import gc
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper
from onnx_ir.passes import common as passes
from onnxscript import ir, opset18, optimizer
from torch.export import Dim

from gatework.tasks.export import lowering
from gatework.tasks.export.graph import LOOKUP, Graph, Port, Table

OPSET = 18
op: Any = opset18  # its annotations leave out the plain numbers that it takes
_EXAMPLE_BATCH = 3
_NO_LIMIT = 2**62


def trace(graph: Graph) -> onnx.ModelProto:
    examples = {name: _example(port, graph.example_steps) for name, port in graph.inputs.items()}
    free = {
        name: {axis: Dim.DYNAMIC for axis, size in enumerate(port.shape) if isinstance(size, str)}
        for name, port in graph.inputs.items()
    }
    with torch.no_grad(), _quietly(), _collecting_rarely(), lowering.decomposing_only_if_needed():
        program = torch.onnx.export(
            graph.eval(),
            (),
            kwargs=examples,
            input_names=[*graph.inputs],
            output_names=[*graph.outputs],
            dynamic_shapes=free,
            opset_version=OPSET,
            custom_translation_table=_TRANSLATIONS,
            optimize=False,
            verbose=False,
        )
        assert program is not None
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
    optimizer.inline(model)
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


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """Tracing makes millions of objects that stay alive, which the garbage collector keeps visiting."""
    youngest, *older = gc.get_threshold()
    gc.set_threshold(youngest and max(youngest, 100_000), *older)
    try:
        yield
    finally:
        gc.set_threshold(youngest, *older)


def _asinh(x: Any) -> Any:
    root = op.Sqrt(op.Add(op.Mul(x, x), op.CastLike(1, x)))
    return op.Mul(op.Sign(x), op.Log(op.Add(op.Abs(x), root)))


def _sinh(x: Any) -> Any:
    return op.Div(op.Sub(op.Exp(x), op.Exp(op.Neg(x))), op.CastLike(2, x))


def _take(x: Any, index: Any) -> Any:
    return op.Gather(op.Reshape(x, [-1]), index)


def _scalar(value: Any, dtype: int = -1, layout: str = "", device: str = "", pin_memory: bool = False) -> Any:
    exact = op.Constant(value=ir.tensor(np.array(value))) if isinstance(value, int | float) else value
    return op.Cast(exact, to=onnx.TensorProto.FLOAT if dtype in (None, -1) else dtype)


def _isinf(x: Any) -> Any:
    return op.IsInf(x)


def _nan_to_num(
    x: Any, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Any:
    if not x.dtype.is_floating_point():
        return op.Identity(x)
    dtype, limits = x.dtype, np.finfo(x.dtype.numpy())
    for test, given, default in [
        (op.IsInf(x, detect_negative=0), posinf, limits.max),
        (op.IsInf(x, detect_positive=0), neginf, limits.min),
        (op.IsNaN(x), nan, 0),
    ]:
        x = op.Where(test, _scalar(float(default if given is None else given), dtype), x)
    return x


def _rsub(x: Any, other: Any, alpha: float = 1) -> Any:
    return op.Sub(_scalar(other, x.dtype), x if alpha == 1 else op.Mul(x, _scalar(alpha, x.dtype)))


# torch has no translation for `take`, `nan_to_num` and `rsub`.
# The others would fail in float64, or pass through float32.
_TRANSLATIONS: dict[Callable[..., Any], Any] = {
    torch.ops.aten.asinh.default: _asinh,
    torch.ops.aten.isinf.default: _isinf,
    torch.ops.aten.nan_to_num.default: _nan_to_num,
    torch.ops.aten.rsub.Scalar: _rsub,
    torch.ops.aten.scalar_tensor.default: _scalar,
    torch.ops.aten.sinh.default: _sinh,
    torch.ops.aten.take.default: _take,
}
