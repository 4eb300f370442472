"""What the rules for transforms work on: one direction of a plain cell, with or without its backward pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
        program, rest = setup.program, iter(values)
        counts = (1, len(program.states), len(program.extras), 1, program.recurrent_gates > 0)
        (x,), states, extras, (weight_ih,), weight_hh, matrices = (
            [next(rest) for _ in range(count)] for count in (*counts, len(program.products))
        )
        return cls(x, states, extras, weight_ih, weight_hh, matrices, list(rest))

    def rows(self) -> list[Any]:
        """Those that have a batch dimension, which is their last but one."""
        return [self.x, *self.states, *self.extras]

    def weights(self) -> list[Any]:
        return [self.weight_ih, *self.weight_hh, *self.matrices, *self.parameters]

    def flat(self) -> list[Any]:
        return self.rows() + self.weights()


@dataclass(frozen=True)  # torch.func would take a tuple apart
class Job:
    """The setup is time-major and one-way, without zoneout or a projection."""

    backend: Backend
    setup: Setup
    needed: tuple[bool, ...]  # for each tensor, whether its gradient is wanted

    def derive(self, cell: Derived, needed: Sequence[bool]) -> "Job":
        """The job for a derived cell, which is traced, since its further results are records."""
        setup = self.setup._replace(cell=cell.key, variant=cell.variant, traced=True)
        return replace(self, setup=setup, needed=tuple(needed))


class Call(NamedTuple):
    job: Job
    masks: Masks  # only `mask`, `reset` and `keep`
    tensors: Tensors
    incoming: Tensors  # for each result its gradient, or None for zeros


# The results; and for each tensor its gradient, or None if that is not needed.
Outcome = tuple[list[Tensor], list[Any]]
