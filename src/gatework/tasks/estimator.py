"""What the tasks' classes have in common: options, the start of training, and saving."""

import hashlib
import inspect
import os
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import msgspec
import torch
from torch import Tensor

from gatework.base.errors import InputError
from gatework.base.overwriting import refuse_overwriting
from gatework.base.progress import Progress
from gatework.base.wording import listing, quote
from gatework.tasks.cells import Cell
from gatework.tasks.model_file import FilePath, ModelFile
from gatework.tasks.options import check_cell, find_device, start_clock, whole_number
from gatework.tasks.training import ranks
from gatework.tasks.training.checkpoint import Checkpoint
from gatework.tasks.training.clock import Clock
from gatework.tasks.training.loop import History, Run

MOST_SEED = 2**63 - 1


class Estimator:
    """A subclass keeps each argument of its constructor in the attribute of that name."""

    task: ClassVar[str]
    history_: History  # exists once the model is trained

    def __init__(self, cell: Cell, seed: int, device: str | torch.device, max_time: float | None) -> None:
        self.cell, self.seed, self.device, self.max_time = cell, seed, device, max_time
        self.progress = Progress()
        self._inputs: list[FilePath] = []

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        for name, value in params.items():
            if name not in self.get_params():
                raise InputError(
                    f"There is no option {quote(name)}. Choose from {listing(self.get_params(), 20)}."
                )
            setattr(self, name, value)
        return self

    def save(self, path: FilePath) -> None:
        """Write one file that `gatework.load` opens. An existing file is replaced whole or not at all."""
        self._check_fitted()
        refuse_overwriting([path], self._inputs)
        record, tensors = self._contents()
        if ranks.rank == 0:
            ModelFile(self.task, _plain(record), tensors).write(path)

    def _contents(self) -> tuple[Any, Mapping[str, Tensor]]:
        """The settings, as anything that msgspec can encode, and the tensors."""
        raise NotImplementedError

    def _lasting_options(self) -> dict[str, Any]:
        """The options that a file keeps, and that a resumed run must repeat."""
        return _plain(
            {name: v for name, v in self.get_params().items() if name not in ("device", "max_time")}
        )

    def _check_fitted(self) -> None:
        if not hasattr(self, "history_"):
            raise InputError(f"This {type(self).__name__} is not trained yet. Call fit first.")

    def _check_options(self, checkpoint: FilePath | None, resume: bool) -> tuple[Clock, torch.device]:
        """Call it before reading the data, so that the time limit covers that too."""
        clock = start_clock(self.max_time)
        check_cell(self.cell)
        whole_number("seed", self.seed, 0, MOST_SEED)
        if resume and checkpoint is None:
            raise InputError("Resuming needs the first run's --model / checkpoint=.")
        return clock, find_device(self.device)

    def _start_run(
        self, clock: Clock, content: Iterable[Any], checkpoint: FilePath | None, resume: bool
    ) -> Run:
        """`content` is the training data, as buffers of bytes."""
        digest = hashlib.sha256(msgspec.json.encode([self.task, self._lasting_options()]))
        for part in content if checkpoint is not None else ():
            digest.update(part)
        if ranks.agreed(digest.digest()) != digest.digest():
            raise InputError(
                f"Process {ranks.rank} has other data or options than the first. Give all the same."
            )
        kept = Checkpoint(checkpoint, digest.hexdigest(), resume)
        if resume:
            self.progress.note(f"Resuming from {checkpoint}." if kept.resumed else "Found nothing to resume.")
        return Run(int(self.seed), clock, kept, self.progress)

    def _protect(self, *data: Any) -> None:
        """Remember the files among the training data, so that `save` never replaces one."""
        items = [
            item for each in data for item in (each[:1000] if isinstance(each, list | tuple) else [each])
        ]
        self._inputs = [os.path.abspath(os.path.expanduser(item)) for item in items if _is_file(item)]


def _is_file(item: object) -> bool:
    return isinstance(item, str | os.PathLike) and os.path.isfile(os.path.expanduser(item))


def _plain(value: Any) -> Any:
    return msgspec.to_builtins(value, enc_hook=lambda array: array.tolist())  # NumPy's and pandas' values
