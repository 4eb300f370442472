"""Chooses the back end for a call, and runs it."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gatework.engine import onnx
from gatework.engine.backend import PLAIN_TYPES, REFERENCE, TORCH, Backend, Mode, Query
from gatework.engine.call import Masks, Setup, Tensors
from gatework.engine.cpu.backend import BACKEND as CPU
from gatework.engine.environment import forced_backend
from gatework.engine.gpu.backend import BACKEND as TRITON
from gatework.engine.torch_internals import (
    constant_to_compiler,
    dispatch_modes,
    is_jit_tracing,
    is_transformed,
    missing,
)
from gatework.engine.transforms import Transformed

BACKENDS: dict[str, Backend] = {backend.name: backend for backend in (CPU, TRITON, REFERENCE)}
_TRANSFORMED = BACKENDS | {backend.name: Transformed(backend) for backend in (CPU, TRITON)}
_BY_DEVICE = {backend.device: backend for backend in BACKENDS.values()}


class Route(NamedTuple):
    backend: Backend
    query: Query
    reason: str = ""  # why this is not the device's fused back end, taken unasked

    @property
    def needs_states(self) -> bool:
        """Whether zero states must be given as tensors, and not as None."""
        return self.backend.needs_states or self.query.mode not in (Mode.EAGER, Mode.TRANSFORM)


def choose(
    setup: Setup, masks: Masks, x: Tensor, others: Tensors, torch_has_it: bool, layers: int = 1
) -> Route:
    """The device's fused back end, or else torch's operator, or else the reference loop. See `Query`."""
    compiling = torch.compiler.is_compiling()
    query = Query(setup, masks, x, others, layers, torch_has_it, _mode(compiling, (x, *others)))
    if query.mode == Mode.ONNX:
        # The older exporter traces, and has its own nodes for torch's operator.
        backend = TORCH if torch_has_it and not compiling else onnx.BACKEND
        return Route(backend, query, "it is being exported to ONNX")
    if setting := os.environ.get("GATEWORK_BACKEND") if compiling else forced_backend():
        return _forced(os.fsdecode(setting).lower(), query)
    fused = CPU if x.is_cpu else _BY_DEVICE.get(x.device.type, CPU)
    if query.mode == Mode.TRANSFORM:
        fused = _TRANSFORMED[fused.name]
    if reason := fused.obstacle(query) or fused.drawback(query):
        return Route(REFERENCE if TORCH.obstacle(query) else TORCH, query, reason)
    return Route(fused, query)


def _forced(name: str, query: Query) -> Route:
    if name not in BACKENDS:
        raise RuntimeError(f"GATEWORK_BACKEND={name} does not exist; the choices are {', '.join(BACKENDS)}")
    backend = (_TRANSFORMED if query.mode == Mode.TRANSFORM else BACKENDS)[name]
    if obstacle := backend.obstacle(query):
        raise RuntimeError(f"GATEWORK_BACKEND={name} cannot run this call: {obstacle}")
    return Route(backend, query, f"GATEWORK_BACKEND={name}")


def _mode(compiling: bool, tensors: Tensors) -> int:
    if (compiling or is_jit_tracing()) and _is_exporting():
        return Mode.ONNX
    if is_transformed():
        return Mode.TRANSFORM
    if not compiling and is_jit_tracing():
        return Mode.JIT_TRACE
    if compiling or dispatch_modes() or not PLAIN_TYPES.issuperset(map(type, tensors)):
        return Mode.GRAPH
    return Mode.EAGER


@constant_to_compiler
def _is_exporting() -> bool:
    return torch.onnx.is_in_onnx_export()  # which Dynamo, the exporter's second try, would answer with False


def run(route: Route, setup: Setup, masks: Masks, tensors: Tensors) -> Sequence[Tensor]:
    if route.query.mode == Mode.GRAPH:
        return route.backend.run_in_graph(setup, masks, tensors)
    return route.backend.run(setup, masks, tensors)


def run_stack(route: Route, masks: Masks, tensors: Tensors) -> Sequence[Tensor] | None:
    """See `Backend.run_stack`."""
    query = route.query
    return (
        route.backend.run_stack(query.setup, masks, tensors, query.layers)
        if query.mode == Mode.EAGER
        else None
    )


def describe(route: Route) -> str:
    text = route.backend.describe(route.query)
    if route.reason:
        text += f", because {route.reason}"
    if missing:
        text += f"; calls take a slower path, because this release lacks {', '.join(sorted(set(missing)))}"
    return text
