"""The classes that `accelerate` gives to torch's modules, and to their subclasses."""

from collections.abc import Callable
from functools import cache
from typing import Any

from torch import nn
from torch.nn.utils.parametrize import is_parametrized

from gatework.engine.torch_internals import let_compiler_trace_rnns
from gatework.layers import single_step, standard


class _StandsIn(type):
    """Makes a class equal to the one that it stands in for.

    `quantize_dynamic`, Opacus and profilers look `type(module)` up in a table, which a subclass would miss.
    """

    def __eq__(cls, other: object) -> bool:
        return isinstance(other, type) and original_of(cls) is original_of(other)

    def __ne__(cls, other: object) -> bool:
        return not cls == other

    def __hash__(cls) -> int:
        return type.__hash__(original_of(cls))


def original_of(cls: type) -> type:
    """The class that `cls` stands in for, or else `cls`."""
    return vars(cls).get("_original", cls)


class _Compilable(nn.Module, metaclass=_StandsIn):
    def __setstate__(self, state: Any) -> None:
        let_compiler_trace_rnns()  # in a process that loads the model, and never calls `accelerate`
        super().__setstate__(state)


# Existing code tests `isinstance(module, nn.LSTM)`, so a converted module stays one.
class AcceleratedLSTM(_Compilable, standard.LSTM, nn.LSTM):
    _original = nn.LSTM


class AcceleratedGRU(_Compilable, standard.GRU, nn.GRU):
    _original = nn.GRU


class AcceleratedRNN(_Compilable, standard.RNN, nn.RNN):
    _original = nn.RNN


class AcceleratedLSTMCell(single_step.LSTMCell, metaclass=_StandsIn):
    _original = nn.LSTMCell


class AcceleratedGRUCell(single_step.GRUCell, metaclass=_StandsIn):
    _original = nn.GRUCell


class AcceleratedRNNCell(single_step.RNNCell, metaclass=_StandsIn):
    _original = nn.RNNCell


ACCELERATED: dict[type, type] = {
    original_of(cls): cls
    for cls in (
        AcceleratedLSTM,
        AcceleratedGRU,
        AcceleratedRNN,
        AcceleratedLSTMCell,
        AcceleratedGRUCell,
        AcceleratedRNNCell,
    )
}


def torch_class_of(cls: type) -> type | None:
    """The one of torch's six classes from which `cls` derives."""
    return next((theirs for theirs in ACCELERATED if issubclass(cls, theirs)), None)


@cache
def accelerated_class(cls: type) -> type:
    """For a subclass, ours comes between it and torch's class, so that its own methods still win."""
    if cls in ACCELERATED:
        return ACCELERATED[cls]
    ours = next(ours for theirs, ours in ACCELERATED.items() if issubclass(cls, theirs))
    metaclass = _StandsIn if type(cls) is type else type("_StandsIn", (_StandsIn, type(cls)), {})
    members = {"_original": cls, "__reduce_ex__": _reduce, "__module__": __name__}
    return metaclass(f"Accelerated{cls.__name__}", (cls, ours), members)


def _reduce(module: nn.Module, protocol: int) -> tuple[Any, ...]:
    # A class that is made at run time has no name that pickle could find.
    return _empty, (original_of(type(module)),), module.__getstate__()


def _empty(cls: type) -> Any:
    return object.__new__(accelerated_class(cls))


def change_class(module: nn.Module, change: Callable[[type], type]) -> None:
    """Parametrizations are properties of a subclass that torch makes, so that is made again on top."""
    cls = type(module)
    if is_parametrized(module):
        base = change(cls.__bases__[0])
        module.__class__ = type(f"Parametrized{base.__name__}", (base,), dict(vars(cls)))
    else:
        module.__class__ = change(cls)
