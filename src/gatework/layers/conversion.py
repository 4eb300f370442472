"""`accelerate` and `restore`: swap the class of a model's recurrent modules, and nothing else."""

import warnings
from collections.abc import Iterator
from typing import Any, TypeVar, cast

import torch
from torch import nn
from torch.nn.utils.parametrize import type_before_parametrizations

from gatework.engine.torch_internals import let_compiler_trace_rnns
from gatework.layers import single_step, standard
from gatework.layers.accelerated import (
    ACCELERATED,
    AcceleratedGRU,
    AcceleratedLSTM,
    AcceleratedRNN,
    accelerated_class,
    change_class,
    original_of,
    torch_class_of,
)
from gatework.layers.base import Fused
from gatework.layers.options import Options
from gatework.layers.precision import PRECISIONS
from gatework.layers.sequence import SequenceLayer

# Pickled models name the accelerated classes here.
__all__ = ["AcceleratedGRU", "AcceleratedLSTM", "AcceleratedRNN", "accelerate", "restore"]

Model = TypeVar("Model", bound=nn.Module)

_TORCHS: dict[type, type] = {
    standard.LSTM: nn.LSTM,
    standard.GRU: nn.GRU,
    standard.RNN: nn.RNN,
    single_step.LSTMCell: nn.LSTMCell,
    single_step.GRUCell: nn.GRUCell,
    single_step.RNNCell: nn.RNNCell,
}
_ADOPTED = (*Options._fields, "_names", "_record_names", "_precision")  # what conversion adds
# torch's `forward` calls these, and ours does not.
_PARTS_OF_FORWARD = (
    "forward",
    "check_forward_args",
    "check_hidden_size",
    "check_input",
    "get_expected_cell_size",
    "get_expected_hidden_size",
    "permute_hidden",
    "_update_flat_weights",
)
_RECURRENT_NAMES = tuple(cls.__name__ for cls in ACCELERATED)


def accelerate(model: Model, precision: str | None = None) -> Model:
    """Put a model's recurrent modules on fused kernels, in place.

    Parameters, hooks, parametrizations, optimisers and `isinstance` are unaffected. A warning names each
    recurrent module that cannot be converted, and says so if the model has none.

    Args:
        model: any module, or a bare layer. torch's `LSTM`, `GRU`, `RNN` and their cell modules are
            converted, and so is a subclass that keeps their `forward`.
        precision: "bf16" or "int8" narrows the matrix products of every recurrent layer in the model,
            Gatework's own included, in calls on the CPU that need no gradient. "fp32" undoes that, and
            None changes nothing.

    Returns:
        `model`.
    """
    if precision is not None and precision not in PRECISIONS:
        raise ValueError(f"precision must be 'fp32', 'bf16' or 'int8', got {precision!r}")
    found = False
    for name, module in _modules(model):
        if not is_recurrent(module):
            continue
        found = True
        if not isinstance(module, Fused):
            if reason := why_not_convertible(module):
                _left_alone("accelerate", name, module, reason)
                continue
            module = _convert(module)
            if isinstance(module, nn.RNNBase):
                let_compiler_trace_rnns()
        if precision is not None:
            module._precision = precision
    if not found:
        warnings.warn(f"accelerate found nothing to convert: {why_none_are_found(model)}", stacklevel=2)
    return model


def restore(model: Model) -> Model:
    """Turn a model's Gatework modules into torch's, in place.

    Args:
        model: any module, or a bare layer. A layer that torch cannot express is left alone, with a
            warning that names it.

    Returns:
        `model`.
    """
    for name, module in _modules(model):
        if not isinstance(module, Fused):
            continue
        if is_restorable(module):
            for attribute in _ADOPTED:
                vars(module).pop(attribute, None)
            change_class(module, _restored_class)
        else:
            _left_alone("restore", name, module, "torch has no module that computes the same")
    return model


def _convert(module: nn.Module) -> Fused:
    change_class(module, accelerated_class)
    cast(Fused, module)._adopt({"init": "torch"})
    return cast(Fused, module)


def _restored_class(cls: type) -> type:
    return _TORCHS.get(cls) or original_of(cls)


def is_restorable(module: Fused) -> bool:
    return module._is_plain() and not issubclass(_restored_class(type_before_parametrizations(module)), Fused)


def is_recurrent(module: nn.Module) -> bool:
    """Ours, torch's, or one that was made from torch's by TorchScript or quantisation."""
    if isinstance(module, torch.jit.ScriptModule):
        return getattr(module, "original_name", "") in _RECURRENT_NAMES
    if type(module).__module__.startswith("torch.ao.") and type(module).__name__ in _RECURRENT_NAMES:
        return True
    return isinstance(module, Fused | nn.RNNBase | nn.RNNCellBase)


def why_not_convertible(module: nn.Module) -> str:
    """For a recurrent module that is not ours; "" if it is convertible."""
    cls = type(module)
    if isinstance(module, torch.jit.ScriptModule):
        return "it is TorchScript; load its weights into the model's Python class, and accelerate that"
    if cls.__module__.startswith("torch.ao."):
        return "it is quantised; accelerate the float model instead, with precision='int8'"
    if (theirs := torch_class_of(cls)) is None:
        return "it derives from none of torch's six recurrent modules"
    for name in _PARTS_OF_FORWARD:
        if name in vars(module) or getattr(cls, name, None) is not getattr(theirs, name, None):
            return f"it has its own {name}"
    ours = {*_ADOPTED, *dir(ACCELERATED[theirs])} - set(dir(theirs))
    if taken := sorted(name for name in ours.intersection(dir(module)) if not name.startswith("__")):
        return f"it has its own {taken[0]}, a name that Gatework's layers use"
    return ""


def why_none_are_found(model: nn.Module) -> str:
    name = type(model).__name__
    if any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
        return f"{name} holds TorchScript, whose layers cannot be replaced"
    if any(isinstance(getattr(module, "graph", None), torch.fx.Graph) for module in model.modules()):
        return f"{name} is an exported or traced graph; accelerate the model before exporting it"
    return f"{name} has no LSTM, GRU or RNN of torch's among its submodules"


def twin_of(module: Model) -> Model:
    """Another module with the same class, weights and hooks, whose class can be changed on its own."""
    twin = object.__new__(type(module))
    vars(twin).update(vars(module))
    return twin


def as_ours(layer: nn.Module) -> Fused:
    """`layer` itself, or a twin of torch's module that shares its weights."""
    if isinstance(layer, Fused):
        return layer
    if not isinstance(layer, nn.Module) or not is_recurrent(layer):
        raise TypeError(f"expected a recurrent layer or cell module, got {type(layer).__name__}")
    if reason := why_not_convertible(layer):
        raise TypeError(f"{type(layer).__name__} cannot be used as a recurrent layer: {reason}")
    return _convert(twin_of(layer))


def as_sequence_layer(layer: nn.Module) -> SequenceLayer:
    if not isinstance(ours := as_ours(layer), SequenceLayer):
        raise TypeError(f"expected a layer that takes a whole sequence, got {type(layer).__name__}")
    return ours


def _modules(model: Any) -> Iterator[tuple[str, nn.Module]]:
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"expected a torch.nn.Module, got {type(model).__name__}. "
            "Pass the network that it holds, such as its .model, .policy or each of its .models"
        )
    return model.named_modules()


def _left_alone(action: str, name: str, module: nn.Module, reason: str) -> None:
    kind = getattr(module, "original_name", type(module).__name__)
    warnings.warn(f"{action} left {name or 'the model'} ({kind}) alone: {reason}", stacklevel=3)
