"""Unfinished training, kept on disk so that a later run can go on with it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from gatework.base.errors import InputError
from gatework.tasks.model_file import FilePath, ModelFile, prefixed, section
from gatework.tasks.training import ranks

TASK = "checkpoint"


class Checkpoint:
    """The state of each stage of one run. `fingerprint` stands for the run's data and options.

    Without a path it keeps nothing.
    """

    def __init__(self, path: FilePath | None = None, fingerprint: str = "", resume: bool = False) -> None:
        self.path = None if path is None else Path(path)
        self._fingerprint = fingerprint
        self._stages: dict[str, Any] = {}
        self._tensors: dict[str, Tensor] = {}
        self.resumed = False
        if self.path is not None and ranks.rank == 0 and self.path.exists():
            # Read it even when starting afresh, so that only a checkpoint is ever overwritten.
            file = ModelFile.read(self.path)
            if file.task != TASK:
                raise InputError(
                    f"{self.path} is a model and not a checkpoint. Move it, or choose another path."
                )
            if resume:
                self._restore(file)
        self._stages, self._tensors, self.resumed = ranks.agreed((self._stages, self._tensors, self.resumed))

    def _restore(self, file: ModelFile) -> None:
        if file.settings.get("fingerprint") != self._fingerprint:
            raise InputError(
                f"{self.path} comes from other data or other options. "
                "Repeat the first command, or leave out --resume to start again."
            )
        self._stages, self._tensors, self.resumed = file.settings["stages"], dict(file.tensors), True

    def get(self, stage: str) -> tuple[Any, dict[str, Tensor]]:
        """What `put` last kept for this stage, or None and no tensors."""
        return self._stages.get(stage), section(self._tensors, stage)

    def put(self, stage: str, values: Any, tensors: Mapping[str, Tensor] | None = None) -> None:
        if self.path is not None and ranks.rank == 0:
            self._stages[stage] = values
            self._tensors |= prefixed(
                {name: t.detach().clone() for name, t in (tensors or {}).items()}, stage
            )
            settings = {"fingerprint": self._fingerprint, "stages": self._stages}
            ModelFile(TASK, settings, self._tensors).write(self.path)
