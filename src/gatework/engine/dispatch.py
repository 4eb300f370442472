"""Chooses the path for a call, and runs it."""

import os
from collections.abc import Hashable, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gatework.engine import autograd, onnx, operators, padded, reference
from gatework.engine.autograd import needs_gradients
from gatework.engine.call import NO_MASKS, Layout, Masks, Setup, Tensors, constant_to_compiler
from gatework.engine.cpu import threads
from gatework.engine.cpu.codegen.target import host
from gatework.engine.cpu.runtime import calls, pointers
from gatework.engine.environment import forced_backend, forced_isa


class Route(NamedTuple):
    path: str  # "cpu", "operator" (the same kernels, for a tracer), "triton", "onnx", "torch" or "reference"
    reason: str = ""

    @property
    def needs_states(self) -> bool:
        """Whether zero states must be given as tensors, and not as None."""
        return self.path not in ("cpu", "triton", "reference")


FUSED, TRACED = Route("cpu"), Route("operator")
_PLAIN = {Tensor, torch.nn.Parameter, type(None)}
_MOST_SHORTCUTS = 512
_shortcuts: dict[Hashable, calls.Call] = {}


def choose(x: Tensor, others: Tensors, torch_has_it: bool) -> Route:
    """`torch_has_it` if torch's own operator could take the call."""
    compiling = torch.compiler.is_compiling()
    if (compiling or torch._C._is_tracing()) and _is_exporting():
        # The older exporter traces, and has its own nodes for torch's operator.
        return Route("torch" if torch_has_it and not compiling else "onnx", "it is being exported to ONNX")
    setting = os.environ.get("GATEWORK_BACKEND") if compiling else forced_backend()
    forced = os.fsdecode(setting).lower() if setting else ""
    if forced == "reference":
        return Route("reference", "GATEWORK_BACKEND=reference")
    if forced == "triton":
        if obstacle := _why_not_triton(x, compiling):
            raise RuntimeError(f"GATEWORK_BACKEND=triton cannot run this call: {obstacle}")
        return Route("triton", "GATEWORK_BACKEND=triton")
    if forced not in ("", "cpu"):
        raise RuntimeError(
            f"GATEWORK_BACKEND={forced} does not exist; the choices are cpu, triton and reference"
        )
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        route = Route("reference", "torch.func and forward-mode derivatives need torch's own operations")
    elif obstacle := _obstacle(x, compiling):
        route = Route("torch" if torch_has_it else "reference", obstacle)
    elif compiling or torch._C._len_torch_dispatch_stack() or not _PLAIN.issuperset(map(type, (x, *others))):
        return TRACED
    else:
        return FUSED
    if forced:
        raise RuntimeError(f"GATEWORK_BACKEND=cpu cannot run this call: {route.reason}")
    return route


def _obstacle(x: Tensor, compiling: bool) -> str:
    if x.is_cuda:
        return (
            "the Triton kernels have not been proved on hardware, and run only with GATEWORK_BACKEND=triton"
        )
    if not x.is_cpu:
        return f"the fused kernels run on the CPU, and the input is on {x.device}"
    if x.dtype is not torch.float32:
        return f"the fused kernels take float32, and the input is {x.dtype}"
    if x.numel() == 0:
        return "the batch is empty"
    if not compiling and torch._C._is_tracing():
        return "torch.jit.trace records only torch's own operators"
    return "" if _has_kernels() else "there are no fused kernels for this processor"


@constant_to_compiler
def _is_exporting() -> bool:
    return torch.onnx.is_in_onnx_export()  # which Dynamo, the exporter's second try, would answer with False


def _why_not_triton(x: Tensor, compiling: bool) -> str:
    if compiling or torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "the Triton kernels run only in eager mode"
    if not (x.is_cuda or (x.is_cpu and os.environ.get("TRITON_INTERPRET") == "1")):
        return f"the Triton kernels run on a CUDA device, and the input is on {x.device}"
    if x.dtype not in (torch.float32, torch.bfloat16, torch.float16) or x.numel() == 0:
        return f"the Triton kernels do not take {x.dtype} of shape {tuple(x.shape)}"
    return "" if find_spec("triton") else "Triton is not installed; `pip install triton` adds it"


@constant_to_compiler
def _has_kernels() -> bool:
    return host() is not None


def run(
    route: Route, setup: Setup, masks: Masks, tensors: Tensors, shortcut: Hashable = None
) -> Sequence[Tensor]:
    """A `shortcut` key, which must determine the setup and x's shape, lets `run_again` repeat the call."""
    if route.path == "cpu":
        call, alive = calls.begin(setup, masks, tensors[0]), list[Any]()
        if shortcut is not None and masks is NO_MASKS:
            if len(_shortcuts) >= _MOST_SHORTCUTS:
                _shortcuts.clear()
            _shortcuts[shortcut, forced_backend(), forced_isa()] = call
        return autograd.run(call, calls.addresses(call.shaped, tensors, alive), tensors)
    if route.path == "triton":
        from gatework.engine.gpu import sweep

        return padded.run(sweep.run, setup, masks, tensors)
    if route.path == "onnx":
        return onnx.run(setup, masks, tensors)
    if route.path == "operator":
        return operators.run(setup, masks, tensors, needs_gradients(tensors))
    return reference.run(setup, masks, tensors)


def is_ordinary() -> bool:
    """No compiler, tracer, transform or autocast is at work."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or torch._C._is_any_autocast_enabled()
    )


def run_again(shortcut: Hashable, tensors: Tensors) -> Sequence[Tensor] | None:
    """Repeat an earlier, ordinary call with new tensors. None unless they are exactly as the kernels want.

    A small cell's step takes less time than choosing its path and wording its errors would.
    """
    call = _shortcuts.get((shortcut, forced_backend(), forced_isa()))
    if call is None or len(tensors) != len(call.shaped.shapes):
        return None
    try:
        given = pointers.if_ready(tensors, call.shaped.shapes)
    except RuntimeError:  # a tensor without storage, such as a sparse one
        return None
    if given is None or 0 in given[1 + call.shaped.states :]:
        return None
    return autograd.run(call, given, tensors)


def run_wavefront(setups: list[Setup], x: Tensor, tensors: list[Tensors]) -> list[list[Tensor]] | None:
    """Each layer's results, if a fused stack of one-way layers is faster side by side; otherwise None."""
    if threads.available() == 1 or needs_gradients([x, *(tensor for layer in tensors for tensor in layer)]):
        return None
    return calls.forward_as_wavefront(setups, x, tensors)


def describe(route: Route, setup: Setup, masks: Masks, tensors: Tensors) -> str:
    if route.path == "torch":
        return f"torch's own operator{' (cuDNN)' * tensors[0].is_cuda}, because {route.reason}"
    if route.path == "triton":
        from gatework.engine.gpu import strategy, sweep

        x, work = tensors[0], sweep.work_for(setup, tensors[-1])
        batch = (
            x.shape[setup.layout == Layout.TIME_MAJOR]
            if masks.batch_sizes is None
            else int(masks.batch_sizes[0])
        )
        products = "TF32" if (work.dtype, work.precision) == (torch.float32, "tf32") else str(work.dtype)[6:]
        chosen = strategy.choose(work, batch, x.device)
        return f"Triton kernels ({chosen}, {products} products), because {route.reason}"
    if route.path == "reference":
        return f"reference loop, because {route.reason}"
    shaped, training = calls.begin(setup, masks, tensors[0]).shaped, needs_gradients(tensors)
    schedule = shaped.schedule(training, threads.available())
    return f"fused CPU kernels ({shaped.target.summary(setup.precision)}), {schedule.summary()}"
