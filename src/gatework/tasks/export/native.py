"""A trained model as an object file and a C header, checked in this process before it is written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from gatework.base.errors import InputError
from gatework.base.overwriting import FilePath, refuse_overwriting
from gatework.base.wording import listing, option
from gatework.engine.cpu.codegen.target import Target
from gatework.engine.cpu.native import targets
from gatework.engine.cpu.native.files import Files, Interface, header
from gatework.engine.cpu.native.layers import layer_stage
from gatework.engine.cpu.native.loading import run_object
from gatework.engine.cpu.native.module import object_code
from gatework.engine.cpu.native.stage import Pipeline, Stage
from gatework.engine.cpu.runtime.prepacked import Layer
from gatework.tasks.estimator import Estimator
from gatework.tasks.export.graph import check_difference
from gatework.tasks.registry import TASKS

# The exported code, from a fresh state: consecutive blocks of input to (steps, outputs).
Run = Callable[[list[np.ndarray]], np.ndarray]


class NativeModel(NamedTuple):
    """What a task's `native.build(model, target, precision)` gives."""

    stages: Sequence[Stage]
    interface: Interface
    difference: Callable[[Run, np.random.Generator], float]  # from the model's own probabilities, at worst


@dataclass(frozen=True)
class NativeExport:
    """What was written. `difference` is the largest in probability that the check found."""

    object: Path
    header: Path
    target: str
    size: int  # of the object, in bytes
    difference: float


def linear_stage(
    target: Target, weight: Tensor, bias: Tensor | None, precision: str, relu: bool = False
) -> Stage:
    offsets = None if bias is None else bias.numpy(force=True)
    return layer_stage(target, Layer.linear(weight.numpy(force=True), offsets, precision, relu), 1)


def export_native(
    model: Estimator, path: FilePath, triple: str | None, isa: str | None, int8: bool
) -> NativeExport:
    able = [task for task in TASKS.values() if find_spec(f"gatework.tasks.{task.name}.native")]
    if TASKS[model.task] not in able:
        raise InputError(
            f"{option('native')} takes a model that streams: {listing(task.class_name for task in able)}. "
            f"Leave it out to export a {type(model).__name__} to ONNX."
        )
    files, precision = Files.at(path), "int8" if int8 else "fp32"
    refuse_overwriting(files, model._inputs)
    target, host = targets.choose(triple, isa, precision), targets.choose(None, None, precision)

    def compiled(target: Target) -> tuple[NativeModel, Pipeline, bytes]:
        built = TASKS[model.task].module("native").build(model, target, precision)
        pipeline = Pipeline(files.name, target, built.stages)
        return built, pipeline, object_code(pipeline)

    built, pipeline, code = compiled(host)
    difference = built.difference(partial(run_object, code, pipeline), np.random.default_rng(0))
    check_difference(difference, "in probability", int8, "As native code")
    if target != host:
        built, pipeline, code = compiled(target)
    files.write(code, header(pipeline, precision, built.interface))
    return NativeExport(*files, target.triple, len(code), difference)
