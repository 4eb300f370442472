"""`explain`: which path each recurrent layer takes, why, and what share of a model's time it has."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from gatework import engine
from gatework.layers.base import Fused
from gatework.layers.conversion import is_recurrent, why_none_are_found, why_not_convertible
from gatework.layers.sequence import SequenceLayer
from gatework.layers.single_step import StepLayer
from gatework.layers.stream import Stream

_TIMED_SECONDS, _MOST_RUNS = 0.1, 20


def explain(model: nn.Module | Stream, *inputs: Any, **keywords: Any) -> str:
    """Say how `model(*inputs, **keywords)` runs here and now.

    For a recurrent layer or a `Stream` this is one line, and nothing is computed. Any other module is run
    for about 0.1 s, and at least twice, with its buffers and torch's random state left as they were. Each of
    its recurrent layers then gets a line with its share of the forward pass's time, and its path.

    Args:
        model: a layer, a cell module, a `Stream`, or any module that holds recurrent layers.
        *inputs: what the model is called with. A stream needs none.
        **keywords: its keyword arguments, such as a layer's `lengths`, `mask`, `reset` and `extras`.
    """
    if isinstance(model, Stream):
        return model._explain(inputs[0] if inputs else keywords.get("x"))
    if not isinstance(model, nn.Module):
        raise TypeError(f"explain takes a torch.nn.Module or a Stream, got {type(model).__name__}")
    if isinstance(model, SequenceLayer | StepLayer):
        return _explain_layer(model, *inputs, **keywords)
    if is_recurrent(model):
        return _unconverted(model)
    return _explain_model(model, inputs, keywords)


def _explain_layer(layer: SequenceLayer | StepLayer, x: Any = None, hx: Any = None, **keywords: Any) -> str:
    if x is None:
        raise TypeError("explain needs an input, since the path depends on its dtype, device and size")
    keywords = {"lengths": None, "mask": None, "reset": None} | keywords
    if isinstance(layer, SequenceLayer):
        return engine.describe(layer._request(x, hx, **keywords, traced=False).route)
    return engine.describe(layer._request(x, hx, keywords.get("extras"))[0])


def _unconverted(module: nn.Module) -> str:
    reason = why_not_convertible(module) or "this is torch's module; gatework.accelerate converts it"
    return f"torch's own operator, because {reason}"


@dataclass
class _Usage:
    module: nn.Module
    paths: dict[str, None] = field(default_factory=dict)  # in the order of their first use
    calls: int = 0
    seconds: float = 0.0
    running: bool = False


def _explain_model(model: nn.Module, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> str:
    usages = {name: _Usage(module) for name, module in model.named_modules() if is_recurrent(module)}
    if not usages:
        return why_none_are_found(model)
    if isinstance(model, torch.jit.ScriptModule):
        return "\n".join(f"{name}: {_unconverted(usage.module)}" for name, usage in usages.items())
    on_gpu = {parameter.device for parameter in model.parameters() if parameter.is_cuda}

    def clock() -> float:
        for device in on_gpu:
            torch.cuda.synchronize(device)
        return time.perf_counter()

    # A compiled model would compile the timers in. Asking for that stance imports the compiler.
    eager = torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()
    with eager, torch.random.fork_rng(on_gpu), _spare_buffers(model):
        with ExitStack() as stack:  # the first run also compiles the kernels
            for usage in usages.values():
                _note_paths(stack, usage)
            model(*inputs, **keywords)
        with ExitStack() as stack:
            for usage in usages.values():
                _time_calls(stack, usage, clock)
            runs, total, start = 0, 0.0, clock()
            while total < _TIMED_SECONDS and runs < _MOST_RUNS:
                model(*inputs, **keywords)
                runs, total = runs + 1, clock() - start
    return _report(type(model).__name__, usages, runs, total)


@contextmanager
def _spare_buffers(model: nn.Module) -> Iterator[None]:
    """Batch norm's statistics, and states that are kept as buffers, are changed in copies."""
    originals = [
        (module, name, buffer)
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False)
    ]
    try:
        for module, name, buffer in originals:
            setattr(module, name, buffer.clone())
        yield
    finally:
        for module, name, buffer in originals:
            setattr(module, name, buffer)


def _shadow(stack: ExitStack, module: nn.Module, name: str, method: Callable[..., Any]) -> None:
    """Unlike a hook, this also sees a model that calls `forward` or `trace` itself."""
    attributes = vars(module)
    if name in attributes:
        stack.callback(attributes.__setitem__, name, attributes[name])
    else:
        stack.callback(attributes.pop, name)
    attributes[name] = method


def _note_paths(stack: ExitStack, usage: _Usage) -> None:
    module: Any = usage.module
    if not isinstance(module, Fused):
        usage.paths[_unconverted(module)] = None
        return
    request = usage.module._request

    def noted(*arguments: Any, **keywords: Any) -> Any:
        result = request(*arguments, **keywords)  # type: ignore[operator]
        usage.paths[engine.describe(result.route if isinstance(module, SequenceLayer) else result[0])] = None
        return result

    _shadow(stack, module, "_request", noted)
    _shadow(stack, module, "_again", lambda *_: (None, None))


def _time_calls(stack: ExitStack, usage: _Usage, clock: Callable[[], float]) -> None:
    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            if usage.running:  # a subclass's `forward` may call its `trace`
                return method(*arguments, **keywords)
            usage.running, start = True, clock()
            try:
                return method(*arguments, **keywords)
            finally:
                usage.running, usage.calls = False, usage.calls + 1
                usage.seconds += clock() - start

        return call

    if isinstance(usage.module, torch.jit.ScriptModule):
        return  # it is called from within TorchScript
    for name in ("forward", "trace") if isinstance(usage.module, SequenceLayer) else ("forward",):
        _shadow(stack, usage.module, name, timed(getattr(usage.module, name)))


def _report(title: str, usages: dict[str, _Usage], runs: int, total: float) -> str:
    share = sum(usage.seconds for usage in usages.values()) / total
    lines = [
        f"{title}: a forward pass takes {_duration(total / runs)}, {share:.0%} of it in recurrent layers"
    ]
    names = [f"{name} ({_kind(usage.module)})" for name, usage in usages.items()]
    for name, usage in zip(names, usages.values(), strict=True):
        calls = f"{usage.calls / runs:.0f} {'call' if usage.calls == runs else 'calls'}"
        figures = f"{usage.seconds / total:4.0%} {_duration(usage.seconds / runs):>9} {calls:>9}"
        text = f"{figures}  {'; and '.join(usage.paths)}" if usage.calls else "not called"
        if isinstance(usage.module, torch.jit.ScriptModule):
            text = f"not timed; {_unconverted(usage.module)}"
        lines.append(f"  {name:{max(map(len, names))}} {text}")
    return "\n".join(lines)


def _kind(module: nn.Module) -> str:
    return getattr(module, "original_name", type(module).__name__).replace("Accelerated", "")


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.{2 if seconds < 0.1 else 0}f} ms"
