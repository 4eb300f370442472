"""What a cell's function sees. The same code runs on tensors and on symbols."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Final, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gatework.cells.definition import Cell

Initial = float | Callable[[Tensor], object]
Values = tuple[Tensor, ...]


class Zoneout:
    OFF: Final = 0
    SAMPLED: Final = 1  # training: each unit keeps its old value with some probability
    AVERAGED: Final = 2  # evaluation: the expectation of that


class Variant(NamedTuple):
    """The options that change a cell's equations."""

    bias: bool = True
    layer_norm: bool = False
    peephole: bool = False
    projected: bool = False
    zoneout: int = Zoneout.OFF


class Step(ABC):
    """One time step. Every value that it gives has one entry for each row and hidden unit."""

    def __init__(self, cell: Cell, variant: Variant) -> None:
        self._cell, self._variant = cell, variant
        self.records: dict[str, Tensor] = {}

    @property
    def gates(self) -> Values:
        """`W_ih x + b_ih + W_hh h + b_hh`, one value for each gate."""
        return self._shifted(self._products(None), "gain", "bias_ih", "bias_hh")

    @property
    def from_input(self) -> Values:
        """`W_ih x + b_ih`, for a cell that keeps the two products apart."""
        return self._shifted(self._products("input"), "gain_ih", "bias_ih")

    @property
    def from_hidden(self) -> Values:
        """`W_hh h + b_hh`, for a cell that keeps the two products apart."""
        return self._shifted(self._products("hidden"), "gain_hh", "bias_hh")

    def parameter(self, name: str, init: Initial = 0.0) -> Tensor:
        """A learned value for each unit. `init` is a number, or a function that fills a tensor."""
        return self._parameters(name, 1, init)[0]

    def record(self, **values: Tensor) -> None:
        """Name values for `trace`. The states are always there."""
        self.records.update(values)

    def peephole(self, name: str, state: Tensor) -> Tensor | int:
        """A learned multiple of `state` if the layer has `peephole=True`, and otherwise 0."""
        return self.parameter(f"peephole_{name}") * state if self._variant.peephole else 0

    def normalize(self, name: str, value: Tensor) -> Tensor:
        """Layer norm of `value` if the layer has `layer_norm=True`, and otherwise `value`."""
        if not self._variant.layer_norm:
            return value
        value = self._standardized(value) * self.parameter(f"gain_{name}", 1.0)
        return value + self.parameter(f"shift_{name}") if self._variant.bias else value

    def advance(self, states: Values) -> Values:
        """Run the cell, then zoneout."""
        result = self._cell.function(self, *states)
        new = tuple(result) if isinstance(result, tuple | list) else (result,)
        if len(new) != len(states) or result is None:
            raise ValueError(f"cell {self._cell.name!r} must return its states: {self._cell.states}")
        return tuple(
            self._zoned_out(index, *pair) for index, pair in enumerate(zip(states, new, strict=True))
        )

    def _zoned_out(self, index: int, old: Tensor, new: Tensor) -> Tensor:
        # A projected hidden state has another width than the value that the cell returns.
        if self._variant.zoneout == Zoneout.OFF or (index == 0 and self._variant.projected):
            return new
        if self._variant.zoneout == Zoneout.SAMPLED:
            return torch.where(self._keeps_old(index), old, new)
        return new + (old - new) * self._zoneout_rate()

    def _shifted(self, products: Values, gain: str, *biases: str) -> Values:
        # Biases come after the norm, which would otherwise subtract a forget bias away.
        count = len(products)
        if self._variant.layer_norm:
            gains = self._parameters(gain, count, 1.0)
            products = tuple(self._standardized(p) * g for p, g in zip(products, gains, strict=True))
        if not self._variant.bias:
            return products
        shifts = zip(*(self._parameters(name, count, 0.0) for name in biases), strict=True)
        return tuple(p + sum(shift[1:], shift[0]) for p, shift in zip(products, shifts, strict=True))

    @staticmethod
    def _standardized(value: Tensor) -> Tensor:
        return functional.layer_norm(value, value.shape[-1:])

    @abstractmethod
    def _products(self, side: str | None) -> Values:
        """Each gate's product with the "input", with the "hidden" state, or (None) their sum."""

    @abstractmethod
    def _parameters(self, name: str, count: int, init: Initial) -> Values:
        """The `count` blocks of H values in the parameter `name`."""

    @abstractmethod
    def _keeps_old(self, state: int) -> Tensor:
        """Where zoneout holds this state at this step."""

    @abstractmethod
    def _zoneout_rate(self) -> Any: ...
