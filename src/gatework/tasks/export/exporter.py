"""`export`: convert a trained model, check the result in onnxruntime, and only then write it."""

import copy
import json
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gatework.base.errors import InputError
from gatework.base.output import atomic_write, check_writable
from gatework.base.overwriting import ONNX, FilePath, refuse_overwriting
from gatework.base.version import version
from gatework.data.formats.files import import_extra
from gatework.tasks.estimator import Estimator, in_float32, load
from gatework.tasks.export.graph import Graph, Port, Run
from gatework.tasks.registry import TASKS

if TYPE_CHECKING:
    import onnx

FORMAT = 1
MOST_BYTES = 2**31 - 2**26  # of weights; a protocol buffer ends at 2 GiB
TOLERANCE = {False: 1e-3, True: 0.1}  # without and with int8


@dataclass(frozen=True)
class Export:
    """What was written. `difference` is the largest that the check found, and `unit` says in what."""

    inputs: dict[str, Port]
    outputs: dict[str, Port]
    metadata: dict[str, Any]
    size: int  # in bytes
    difference: float
    unit: str


@in_float32()
def export(model: Estimator | FilePath, path: FilePath, *, int8: bool = False) -> Export:
    """Write a trained forecaster, classifier, tagger or language model, or its file, as one ONNX file.

    The file takes raw values of any length and batch size, and gives the whole model's answer. `int8` stores
    the weights in a quarter of the space. An existing file is replaced whole or not at all.
    """
    if isinstance(model, str | os.PathLike):
        model = load(model)
    if not isinstance(model, Estimator):
        raise InputError(
            f"This takes a trained task or its file, not a {type(model).__name__}. "
            "For your own torch module, use torch.onnx.export."
        )
    model._check_fitted()
    refuse_overwriting([path], model._inputs)
    check_writable(path, ONNX)
    graph = _graph(model)
    for module in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(module, "export")
    metadata = {"format": FORMAT, "task": model.task, "int8": bool(int8)} | graph.description
    content = _convert(graph, metadata, int8).SerializeToString()
    difference = graph.difference(_open(content), np.random.default_rng(0))
    if not difference <= TOLERANCE[bool(int8)]:
        remedy = (
            "Export without --int8 / int8=." if int8 else "Upgrade onnxruntime, or report this as a fault."
        )
        raise InputError(
            f"In onnxruntime the result differs from the model by {difference:.2g} {graph.unit}, "
            f"so nothing was written. {remedy}"
        )
    with atomic_write(path, ONNX) as file:
        file.write(content)
    return Export(graph.inputs, graph.outputs, metadata, len(content), difference, graph.unit)


def _graph(model: Any) -> Graph:
    """Of a copy on the CPU, so that the caller's model stays where and as it is."""
    twin = copy.deepcopy(model, {id(model.progress): model.progress})
    graph = TASKS[model.task].module("export").graph(twin).cpu()
    if sum(tensor.nbytes for tensor in graph.state_dict().values()) > MOST_BYTES:
        raise InputError("The weights do not fit in one ONNX file, which holds 2 GiB. Train a smaller model.")
    return graph


def _convert(graph: Graph, metadata: dict[str, Any], int8: bool) -> "onnx.ModelProto":
    from gatework.tasks.export.int8 import quantize
    from gatework.tasks.export.tracing import trace

    proto = trace(graph)
    if int8:
        quantize(proto)
    proto.producer_name, proto.producer_version = "gatework", version()
    proto.metadata_props.add(key="gatework", value=json.dumps(metadata))
    return proto


def _open(content: bytes) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # the check is small, and a second pool would fight torch's
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(names, inputs), strict=True))
