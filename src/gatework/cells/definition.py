"""`cell`, the decorator that turns a function of one step into a `Cell`."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any


class Cell:
    """The equations of one step, with the names of its gates, states and constants."""

    def __init__(self, function: Callable[..., Any], gates: Sequence[str]) -> None:
        named = getattr(function, "func", function)  # what a functools.partial wraps
        self.function, self.gates = function, tuple(gates)
        self.name = getattr(named, "__name__", type(named).__name__)
        self.__module__, self.__doc__ = named.__module__, named.__doc__
        self.checked: set[str] = set()  # the keys of the graphs that have been compared with the function
        arguments = list(inspect.signature(function).parameters.values())
        if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in arguments):
            raise TypeError(
                f"cell {self.name!r} must name each of its arguments: write a function such as "
                "`def my_cell(step, hidden, memory, *, rate=1.0)`, without *args or **kwargs"
            )
        self._constants = {
            each.name: each.default
            for each in arguments[2:]
            if each.kind is each.KEYWORD_ONLY or each.default is not each.empty
        }
        self.states = tuple(each.name for each in arguments[1:] if each.name not in self._constants)
        if not self.gates or not self.states:
            raise ValueError(
                f"cell {self.name!r} needs at least one gate, and the arguments (step, hidden, *other states)"
            )
        if len(set(self.gates)) < len(self.gates):
            raise ValueError(f"cell {self.name!r} gives two gates one name: {self.gates}")

    def check_constants(self, given: Mapping[str, Any]) -> None:
        if unknown := given.keys() - self._constants.keys():
            raise TypeError(
                f"cell {self.name!r} has no constant {min(unknown)!r}. "
                f"Its keyword-only arguments are: {', '.join(self._constants) or 'none'}"
            )
        for name, default in self._constants.items():
            if default is inspect.Parameter.empty and name not in given:
                raise TypeError(f"cell {self.name!r} needs constants={{{name!r}: ...}}")

    def __reduce__(self) -> Any:
        # A decorated function's name now leads to the cell, so the cell is pickled by that name.
        if getattr(sys.modules.get(self.__module__), self.name, None) is self:
            return self.name
        return Cell, (self.function, self.gates)

    def __deepcopy__(self, memo: Any) -> "Cell":
        return self

    def __repr__(self) -> str:
        return self.name


def cell(gates: int | Sequence[str]) -> Callable[[Callable[..., Any]], Cell]:
    """Make a cell of `function(step, hidden, *other_states)`, which returns the new states in that order.

    Every value in the function is a (B, H) tensor; `Step` says what `step` offers. Arguments that are
    keyword-only, or have a default, are constants, which a layer's `constants` can set.

    Args:
        gates: the number of blocks of H rows in the weights, or their names. A gate named "forget"
            takes `forget_bias`.
    """
    if isinstance(gates, str) or callable(gates):
        raise TypeError("write @cell(gates=4) or @cell(gates=['input', 'forget', ...])")
    names = [f"gate{index}" for index in range(gates)] if isinstance(gates, int) else gates
    return lambda function: Cell(function, names)
