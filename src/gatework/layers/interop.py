"""What TorchScript, tracers, `quantize_dynamic` and Opacus need from a layer that they do not know."""

import inspect
import warnings
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import nn

from gatework.base.import_hooks import when_imported

if TYPE_CHECKING:
    from gatework.layers.base import Fused


class Interoperable(nn.Module):
    def __prepare_scriptable__(self) -> nn.Module:
        """`torch.jit.script` compiles what this returns, and puts it in the model in this layer's place."""
        twin = as_torchs(self, "torch.jit.script")
        warnings.warn(
            "TorchScript runs only torch's own recurrent layers, so torch.jit.script has done what "
            "gatework.restore does; call gatework.accelerate to fuse the Python model again",
            stacklevel=2,
        )
        return twin

    def _slow_forward(self, *arguments: Any, **keywords: Any) -> Any:
        """torch calls this under `torch.jit.trace`. The older ONNX exporter passes keywords by position."""
        if len(arguments) > 2 and type(self).forward.__module__.startswith("gatework."):
            names = list(inspect.signature(self.forward).parameters)
            keywords |= zip(names[2:], arguments[2:], strict=False)
            arguments = arguments[:2]
        return super()._slow_forward(*arguments, **keywords)

    def _as_fx_node(self, input: torch.fx.Proxy, *arguments: Any, **keywords: Any) -> Any:
        """`torch.fx.symbolic_trace` keeps the layer whole, as it keeps torch's."""
        tracer: Any = input.tracer
        keywords = {name: value for name, value in keywords.items() if value is not None}
        return tracer.create_proxy("call_module", tracer.path_of_module(self), (input, *arguments), keywords)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "qconfig":
            _meet_quantisation(self, value)


def _meet_quantisation(layer: nn.Module, qconfig: Any) -> None:
    """torch gives each module a qconfig, None if it is not chosen, and then replaces only its own classes."""
    from gatework.layers.conversion import is_restorable, restore

    if qconfig is not None and is_restorable(cast("Fused", layer)):
        restore(layer)
    elif not hasattr(layer, "_original"):
        warnings.warn(
            f"torch's quantisation leaves Gatework's {type(layer).__name__} in floating point; "
            "use gatework.accelerate(model, precision='int8'), or call gatework.restore first",
            stacklevel=3,
        )


def as_torchs(layer: nn.Module, tool: str) -> nn.Module:
    """A twin of one of our layers, of torch's class."""
    from gatework.layers.conversion import is_restorable, restore, twin_of

    if not is_restorable(cast("Fused", layer)):
        raise TypeError(
            f"{tool} takes only layers that gatework.restore can turn into torch's, "
            f"and torch has no module that computes the same as {layer}"
        )
    return restore(twin_of(layer))


def _register_with_opacus(validators: ModuleType) -> None:
    """Opacus replaces an LSTM or GRU by a layer of its own. An accelerated one is found without help."""
    from gatework.layers.standard import GRU, LSTM

    registry = validators.ModuleValidator
    for ours, theirs in ((LSTM, nn.LSTM), (GRU, nn.GRU)):
        if (fix := registry.FIXERS.get(theirs)) is not None:
            registry.VALIDATORS[ours] = registry.VALIDATORS[theirs]
            registry.FIXERS[ours] = lambda layer, fix=fix, **options: fix(
                as_torchs(layer, "Opacus"), **options
            )


def register() -> None:
    when_imported("opacus.validators", _register_with_opacus)
