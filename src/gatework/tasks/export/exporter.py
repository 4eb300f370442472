"""`export`: convert a trained model, check the result in onnxruntime, and only then write it."""

import copy
import json
import os
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gatework.base.errors import InputError
from gatework.base.extras import import_extra
from gatework.base.output import atomic_write, check_writable
from gatework.base.overwriting import ONNX, FilePath, refuse_overwriting
from gatework.base.version import version
from gatework.base.wording import option
from gatework.tasks.estimator import Estimator, in_float32, load
from gatework.tasks.export.graph import Graph, Port, Run, check_difference
from gatework.tasks.export.interpreter import run_tuned
from gatework.tasks.registry import TASKS

if TYPE_CHECKING:
    import onnx

    from gatework.tasks.export.native import NativeExport

FORMAT = 1
MOST_BYTES = 2**31 - 2**26  # of weights; a protocol buffer ends at 2 GiB


@dataclass(frozen=True)
class Export:
    """What was written. `difference` is the largest that the check found, and `unit` says in what."""

    inputs: dict[str, Port]
    outputs: dict[str, Port]
    metadata: dict[str, Any]
    size: int  # in bytes
    difference: float
    unit: str
    companions: dict[Path, "Export"] = field(default_factory=dict)  # further files, as a translator's decoder


@in_float32()
def export(
    model: Estimator | FilePath,
    path: FilePath,
    *,
    int8: bool = False,
    native: bool = False,
    target: str | None = None,
    isa: str | None = None,
) -> "Export | NativeExport":
    """Write a trained model as an ONNX file or as native code, after checking that against the model.

    An ONNX file takes raw values of any length and batch size, and gives the whole model's answer. A
    translator is two files: its encoder, and beside it NAME.decoder.onnx. An existing file is replaced
    whole or not at all.

    Args:
        model: a trained task, or its file.
        path: the file to write. With `native`, a name such as "build/words", for words.o and words.h.
        int8: store the weights in a quarter of the space.
        native: write a language model or a tagger as an object file and a C header.
        target: for `native`, an LLVM triple. By default, this machine.
        isa: for `native`, the instruction set, as in `export_native`.
    """
    if isinstance(model, str | os.PathLike):
        model = load(model)
    if not isinstance(model, Estimator):
        raise InputError(
            f"This takes a trained task or its file, not a {type(model).__name__}. "
            "For your own torch module, use torch.onnx.export."
        )
    model._check_fitted()
    if native:
        from gatework.tasks.export.native import export_native

        return export_native(model, path, target, isa, int8)
    if target or isa:
        raise InputError(f"{option('target' if target else 'isa')} goes with {option('native')}.")
    return run_tuned(partial(_export_onnx, model, Path(path), int8))


def _export_onnx(model: Estimator, path: Path, int8: bool) -> Export:
    graph = _graph(model)
    graphs = {path: graph} | {
        path.with_suffix(f".{name}.onnx"): each for name, each in graph.companions.items()
    }
    refuse_overwriting([*graphs], model._inputs)
    for file in graphs:
        check_writable(file, ONNX)
    for module in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(module, "export")
    metadata, contents = {}, {}
    for file, each in graphs.items():
        metadata[file] = {"format": FORMAT, "task": model.task, "int8": bool(int8)} | each.description
        contents[file] = _convert(each, metadata[file], int8).SerializeToString()
        each.run = _open(contents[file])
    difference = graph.difference(graph.run, np.random.default_rng(0))
    check_difference(difference, graph.unit, int8, "In onnxruntime")
    with ExitStack() as drafts:
        for file, content in contents.items():
            draft = drafts.enter_context(atomic_write(file, ONNX))
            draft.write(content)
            draft.flush()  # so that a full disk shows before any file is replaced
    written = {
        file: Export(each.inputs, each.outputs, metadata[file], len(contents[file]), difference, graph.unit)
        for file, each in graphs.items()
    }
    return replace(written.pop(path), companions=written)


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
