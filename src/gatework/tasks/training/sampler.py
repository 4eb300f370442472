"""A position in the training data that a checkpoint can hold."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from gatework.tasks.training import ranks

Batch = TypeVar("Batch")


class Sampler(Generic[Batch]):
    """Hands out the batches of one epoch after another. Give it to `train`, so that resuming is exact.

    Batches that are drawn independently with the step's generator need no sampler.

    Args:
        plan: Given an epoch's number and a generator, it lists that epoch's batches. It may draw from that
            generator and from torch's, and is run again with the same draws on resuming.

    Attributes:
        carried: The recurrent state that the last batch left, in truncated backpropagation through time.
            It is None at the start of an epoch.
    """

    def __init__(self, plan: Callable[[int, np.random.Generator], Sequence[Batch]]) -> None:
        self.plan = plan
        self.epoch, self.index = -1, 0
        self.carried: Any = None
        self._batches: Sequence[Batch] = ()

    def next(self, generator: np.random.Generator) -> Batch:
        if self.index == len(self._batches):
            self.epoch, self.index, self.carried = self.epoch + 1, 0, None
            self._random_states = generator.bit_generator.state, torch.get_rng_state()
            self._batches = self.plan(self.epoch, generator)
        self.index += 1
        return self._batches[self.index - 1]

    def carry(self, state: Any) -> None:
        """Keep `state`, a tensor or nested tuples of them, for the next batch, without its history."""
        self.carried = tree_map_only(Tensor, Tensor.detach, state)

    def state_dict(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Plain JSON values, and tensors."""
        numpy_state, torch_state = self._random_states
        tensors = {"random": torch_state}

        def stored(tensor: Tensor) -> str:
            tensors[name := f"carried.{len(tensors)}"] = tensor
            return name

        carried = tree_map_only(Tensor, stored, self.carried)
        return {"epoch": self.epoch, "index": self.index, "random": numpy_state, "carried": carried}, tensors

    def load_state_dict(
        self, values: Mapping[str, Any], tensors: Mapping[str, Tensor], device: torch.device
    ) -> None:
        def restored(part: Any) -> Any:
            return tensors[part].to(device) if isinstance(part, str) else part and tuple(map(restored, part))

        generator = np.random.default_rng()
        generator.bit_generator.state = values["random"]
        with torch.random.fork_rng([]):
            torch.set_rng_state(tensors["random"])
            self.epoch, self.index, self._batches = values["epoch"] - 1, 0, ()
            self.next(generator)
        # A checkpoint holds only the first process's rows. The others start theirs from zero.
        self.index, self.carried = values["index"], restored(values["carried"]) if ranks.rank == 0 else None
