"""`accelerate` and `restore`: swap the class of a model's recurrent modules, and nothing else."""

import warnings
from collections.abc import Iterator
from copy import copy
from typing import Any, TypeVar, cast

from torch import nn

from gatework.layers import single_step, standard
from gatework.layers.base import Fused
from gatework.layers.options import Options
from gatework.layers.sequence import SequenceLayer

Model = TypeVar("Model", bound=nn.Module)


# Existing code tests `isinstance(module, nn.LSTM)`, so a converted module stays one.
class AcceleratedLSTM(standard.LSTM, nn.LSTM):
    pass


class AcceleratedGRU(standard.GRU, nn.GRU):
    pass


class AcceleratedRNN(standard.RNN, nn.RNN):
    pass


_OURS: dict[type, Any] = {
    nn.LSTM: AcceleratedLSTM,
    nn.GRU: AcceleratedGRU,
    nn.RNN: AcceleratedRNN,
    nn.LSTMCell: single_step.LSTMCell,
    nn.GRUCell: single_step.GRUCell,
    nn.RNNCell: single_step.RNNCell,
}
_TORCHS: dict[type, Any] = {ours: theirs for theirs, ours in _OURS.items()}
_TORCHS |= {standard.LSTM: nn.LSTM, standard.GRU: nn.GRU, standard.RNN: nn.RNN}


def accelerate(model: Model) -> Model:
    """Put `model`'s recurrent modules on fused kernels, in place, and return it.

    Parameters, hooks and optimisers are unaffected. A subclass of torch's modules may have its own
    `forward`, so it is left alone, with a warning that names it.
    """
    for name, module in _modules(model):
        if type(module) in _OURS:
            module.__class__ = _OURS[type(module)]
            cast(Fused, module)._adopt({"init": "torch"})
        elif isinstance(module, nn.RNNBase | nn.RNNCellBase) and not isinstance(module, Fused):
            _left_alone("accelerate", name, module, "it is not exactly one of torch's classes")
    return model


def restore(model: Model) -> Model:
    """Turn `model`'s Gatework modules into torch's, in place, and return it.

    One that torch cannot express is left alone, with a warning that names it.
    """
    for name, module in _modules(model):
        if not isinstance(module, Fused):
            continue
        if type(module) in _TORCHS and module._is_plain():
            for attribute in (*Options._fields, "_names", "_record_names"):
                delattr(module, attribute)
            module.__class__ = _TORCHS[type(module)]
        else:
            _left_alone("restore", name, module, "torch has no module that computes the same")
    return model


def as_ours(layer: nn.Module) -> Fused:
    """`layer` itself, or a twin of torch's module that shares its weights."""
    if isinstance(layer, Fused):
        return layer
    if type(layer) not in _OURS:
        raise TypeError(f"expected a recurrent layer or cell module, got {type(layer).__name__}")
    return cast(Fused, accelerate(copy(layer)))


def as_sequence_layer(layer: nn.Module) -> SequenceLayer:
    if not isinstance(ours := as_ours(layer), SequenceLayer):
        raise TypeError(f"expected a layer that takes a whole sequence, got {type(layer).__name__}")
    return ours


def _modules(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"expected a torch.nn.Module, got {type(model).__name__}. "
            "Pass the network that it holds, such as its .model, .policy or each of its .models"
        )
    return model.named_modules()


def _left_alone(action: str, name: str, module: nn.Module, reason: str) -> None:
    warnings.warn(
        f"{action} left {name or 'the model'} ({type(module).__name__}) alone: {reason}", stacklevel=3
    )
