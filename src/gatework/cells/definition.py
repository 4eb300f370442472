"""`cell`, the decorator that turns a function of one step into a `Cell`."""

import inspect
import uuid
from collections.abc import Callable, Sequence
from typing import Any

_CELLS: dict[str, "Cell"] = {}


class Cell:
    """The equations of one step, with the names of its gates and states."""

    def __init__(self, function: Callable[..., Any], gates: Sequence[str]) -> None:
        self.function = function
        self.name = function.__name__
        self.gates = tuple(gates)
        self.states = tuple(inspect.signature(function).parameters)[1:]
        if not self.gates or not self.states:
            raise ValueError(
                f"cell {self.name!r} needs at least one gate, and the arguments (step, hidden, *other states)"
            )
        self.__module__, self.__doc__ = function.__module__, function.__doc__
        # Operators take strings, not objects. torch.compile caches graphs on disk under this key, so
        # a user's cell, which may be edited between runs, never gets the same one twice.
        built_in = function.__module__.startswith("gatework.")
        self.key = self.name if built_in else f"{self.name}-{uuid.uuid4().hex}"
        _CELLS[self.key] = self

    @staticmethod
    def find(key: str) -> "Cell":
        if key not in _CELLS:
            raise RuntimeError(
                f"the cell {key.partition('-')[0]!r} was defined in another process; a program exported with "
                "a user's cell cannot be loaded elsewhere, so save the layer's state_dict instead"
            )
        return _CELLS[key]

    def __reduce__(self) -> str:
        # Pickled and copied by name, like the function that it replaces.
        return self.function.__qualname__

    def __repr__(self) -> str:
        return self.name


def cell(gates: int | Sequence[str]) -> Callable[[Callable[..., Any]], Cell]:
    """Decorate `function(step, hidden, *other_states)`, which returns the new states in that order.

    `gates` counts or names the blocks of H rows in the weights. A gate named "forget" takes
    `forget_bias`. Every value in the function is (B, H); see `Step` for what `step` offers.
    """
    if isinstance(gates, str) or callable(gates):
        raise TypeError("write @cell(gates=4) or @cell(gates=['input', 'forget', ...])")
    names = [f"gate{index}" for index in range(gates)] if isinstance(gates, int) else gates
    return lambda function: Cell(function, names)
