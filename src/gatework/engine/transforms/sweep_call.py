"""What the rules for transforms work on: one direction of a plain cell, with or without its backward pass."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from torch import Tensor

from gatework.cells.transforms import Derived
from gatework.engine.backend import Backend
from gatework.engine.call import Masks, Setup, Tensors


class Parts(NamedTuple):
    """A call's tensors by role, or anything else of which there is one for each."""

    x: Any
    states: list[Any]
    extras: list[Any]
    weight_ih: Any
    weight_hh: list[Any]  # empty for a cell without recurrent gates
    matrices: list[Any]  # of the further products
    parameters: list[Any]

    @classmethod
    def of(cls, setup: Setup, values: Sequence[Any]) -> "Parts":
        program, values = setup.program, list(values)
        extras = 1 + len(program.states)
        weight_ih = extras + len(program.extras)
        matrices = weight_ih + 1 + (program.recurrent_gates > 0)
        parameters = matrices + len(program.products)
        rows = values[0], values[1:extras], values[extras:weight_ih]
        weights = values[weight_ih], values[weight_ih + 1 : matrices], values[matrices:parameters]
        return cls(*rows, *weights, values[parameters:])

    def rows(self) -> list[Any]:
        """Those that have a batch dimension, which is their last but one."""
        return [self.x, *self.states, *self.extras]

    def weights(self) -> list[Any]:
        return [self.weight_ih, *self.weight_hh, *self.matrices, *self.parameters]

    def flat(self) -> list[Any]:
        return self.rows() + self.weights()


@dataclass(frozen=True)  # torch.func would take a tuple apart
class SweepSpec:
    """The setup is time-major and one-way, without zoneout or a projection."""

    backend: Backend
    setup: Setup
    planned: tuple[bool, ...]  # for each tensor, whether its gradient is wanted, now or later
    later: bool = False  # run forwards only, and keep that pass for the spec that asks for the gradients
    # Shared by specs on the same tensors: their kept pass, and the same record for each `branch`.
    kept: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def needed(self) -> tuple[bool, ...]:
        """For each tensor, whether this spec returns its gradient."""
        return (False,) * len(self.planned) if self.later else self.planned

    def branch(self, key: Hashable) -> "SweepSpec":
        """The spec for tensors that are made from this one's, in the way that `key` names."""
        return replace(self, kept=self.kept.setdefault(key, {}))

    def derive(self, cell: Derived, planned: Sequence[bool], **changes: Any) -> "SweepSpec":
        """The spec for a derived cell, which is traced, since its further results are records."""
        setup = self.setup._replace(cell=cell.key, variant=cell.variant, traced=True)
        return replace(self, setup=setup, planned=tuple(planned), **changes)


class SweepCall(NamedTuple):
    spec: SweepSpec
    masks: Masks  # only `mask`, `reset` and `keep`
    tensors: Tensors  # a state may be None, for zeros
    incoming: Tensors  # for each result its gradient, or None for zeros

    def with_states(self) -> "SweepCall":
        """The same call, with tensors of zeros for its missing states."""
        x, tensors = self.tensors[0], list(self.tensors)
        for index, shape in enumerate(self.spec.setup.state_shapes(x.shape[1]), 1):
            tensors[index] = x.new_zeros(shape) if tensors[index] is None else tensors[index]
        return self._replace(tensors=tensors)


# The results; and for each tensor its gradient, or None if that is not needed.
Outcome = tuple[list[Tensor], list[Any]]
