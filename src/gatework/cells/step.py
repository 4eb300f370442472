"""What a cell's function sees. The same code runs on tensors and on symbols."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple, Protocol

from torch import Tensor
from torch.nn import functional

from gatework.cells.definition import Cell

Initial = float | Tensor | Callable[[Tensor], object]
Values = tuple[Tensor, ...]
Matrix = str | int  # the name of a further matrix, or the gate whose block of weight_hh it is

_HOW_TO_READ = (
    "A cell is written as `def my_cell(step, h, *other_states)`. The input comes already multiplied, in "
    "step.gates or step.from_input. Each is a tuple with a (B, H) tensor for each gate, so write "
    "`a, b = step.gates` or `step.gates[0]`. For an input as it is, use step.extra."
)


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
    dropped: bool = False  # recurrent dropout reaches `step.recurrent`


class Source(Protocol):
    """Where a step's values come from."""

    def read(self, kind: str, index: Any) -> Any: ...

    def multiply(self, matrix: Matrix, value: Any) -> Any: ...


@dataclass
class Usage:
    """What one run of a cell's function asked of its step, and gave back."""

    parameters: dict[str, tuple[int, Initial]] = field(default_factory=dict)  # name: (blocks of H, init)
    matrices: dict[str, Initial | None] = field(default_factory=dict)
    extras: dict[str, None] = field(default_factory=dict)
    records: dict[str, Any] = field(default_factory=dict)
    split: bool = False  # it reads the input's product or the hidden state's alone
    states: tuple[Any, ...] = ()

    @property
    def results(self) -> tuple[Any, ...]:
        return *self.states, *self.records.values()


def run_step(cell: Cell, variant: Variant, constants: Mapping[str, Any], source: Source) -> Usage:
    usage, old = Usage(), [source.read("state", index) for index in range(len(cell.states))]
    try:
        result = cell.function(Step(cell, variant, source, usage), *old, **constants)
    except (TypeError, AttributeError) as error:
        if re.search(r"\b(tuple|Step)\b", str(error)):
            error.add_note(_HOW_TO_READ)
        raise
    usage.states = tuple(result) if isinstance(result, tuple | list) else (result,)
    if len(usage.states) != len(old) or result is None:
        raise ValueError(
            f"cell {cell.name!r} must return its states: {', '.join(cell.states)}. "
            "An argument that is keyword-only or has a default is a constant, and not a state"
        )
    if taken := usage.records.keys() & {*cell.states, "hidden"}:
        raise ValueError(f"cell {cell.name!r} records {sorted(taken)}; states are traced already")
    return usage


class Step:
    """One time step, as a cell's first argument. Every value that it gives or takes is (B, H)."""

    def __init__(self, cell: Cell, variant: Variant, source: Source, usage: Usage) -> None:
        self._gates, self._variant, self._source, self._usage = cell.gates, variant, source, usage

    @property
    def gates(self) -> Values:
        """`W_ih x + b_ih + W_hh h + b_hh`, one value for each gate."""
        sums = (x + h for x, h in zip(self._sums("input_sum"), self._sums("hidden_sum"), strict=True))
        return tuple(self._shifted(value, n, "gain", "bias_ih", "bias_hh") for n, value in enumerate(sums))

    @property
    def from_input(self) -> Values:
        """`W_ih x + b_ih`, one value for each gate. A cell that reads nothing else has no `weight_hh`."""
        return self._one_side("input_sum", "gain_ih", "bias_ih")

    @property
    def from_hidden(self) -> Values:
        """`W_hh h + b_hh`, one value for each gate. Only those that the cell uses are computed."""
        return self._one_side("hidden_sum", "gain_hh", "bias_hh")

    def recurrent(self, gate: str | int, value: Tensor) -> Tensor:
        """`W_hh value + b_hh` for one gate: its recurrent weights, applied to something other than h.

        Args:
            gate: the gate's name or position.
            value: (B, H).
        """
        if gate not in (*self._gates, *range(len(self._gates))):
            raise ValueError(f"there is no gate {gate!r}; the gates are {', '.join(self._gates)}")
        index = self._gates.index(gate) if isinstance(gate, str) else gate
        return self._shifted(self._source.multiply(index, value), index, "gain_hh", "bias_hh")

    def linear(self, name: str, value: Tensor, init: Initial | None = None) -> Tensor:
        """`W value`, for a further learned (H, H) matrix with no bias.

        Args:
            name: the matrix is stored as `name_l0` and so on. Using a name twice shares the matrix.
            value: (B, H).
            init: as for `parameter`. By default the matrix starts as `weight_hh` does.
        """
        self._check_name(name, name not in self._usage.parameters and not name.startswith("bias_"))
        self._usage.matrices.setdefault(name, init)
        return self._source.multiply(name, value)

    def extra(self, name: str) -> Tensor:
        """This step's part of a side input, which the layer's call gives as `extras={name: tensor}`."""
        self._usage.extras[name] = None
        return self._source.read("extra", name)

    def parameter(self, name: str, init: Initial = 0.0) -> Tensor:
        """A learned value for each unit.

        Args:
            name: the (H,) parameter is stored as `name_l0` and so on.
            init: a number, a tensor, or a function that fills the tensor that it is given or returns one.
        """
        self._check_name(name, name not in ("bias_ih", "bias_hh"))
        return self._parameter(name, 0, 1, init)

    def record(self, **values: Tensor) -> None:
        """Name values for `trace`. The states are always there."""
        self._usage.records.update(values)

    def peephole(self, name: str, state: Tensor) -> Tensor | int:
        """A learned multiple of `state` if the layer has `peephole=True`, and otherwise 0."""
        return self.parameter(f"peephole_{name}") * state if self._variant.peephole else 0

    def normalize(self, name: str, value: Tensor) -> Tensor:
        """Layer norm of `value` if the layer has `layer_norm=True`, and otherwise `value`."""
        if not self._variant.layer_norm:
            return value
        value = _standardized(value) * self.parameter(f"gain_{name}", 1.0)
        return value + self.parameter(f"shift_{name}") if self._variant.bias else value

    def _sums(self, kind: str) -> list[Tensor]:
        return [self._source.read(kind, index) for index in range(len(self._gates))]

    def _one_side(self, kind: str, gain: str, bias: str) -> Values:
        self._usage.split = True
        return tuple(self._shifted(value, n, gain, bias) for n, value in enumerate(self._sums(kind)))

    def _shifted(self, product: Tensor, gate: int, gain: str, *biases: str) -> Tensor:
        # Biases come after the norm, which would otherwise subtract a forget bias away.
        if self._variant.layer_norm:
            product = _standardized(product) * self._parameter(gain, gate, len(self._gates), 1.0)
        if not self._variant.bias:
            return product
        first, *others = (self._parameter(name, gate, len(self._gates), 0.0) for name in biases)
        return product + sum(others, first)

    def _parameter(self, name: str, block: int, blocks: int, init: Initial) -> Tensor:
        known, _ = self._usage.parameters.setdefault(name, (blocks, init))
        self._check_name(name, known == blocks and name not in self._usage.matrices)
        return self._source.read("parameter", (name, block))

    @staticmethod
    def _check_name(name: str, is_free: bool) -> None:
        if not (is_free and name.isidentifier()) or name.startswith("weight_"):
            raise ValueError(f"{name!r} cannot name a parameter: it is taken, or is not an identifier")


def _standardized(value: Tensor) -> Tensor:
    return functional.layer_norm(value, value.shape[-1:])
