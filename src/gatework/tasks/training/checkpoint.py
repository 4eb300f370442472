"""Unfinished training, kept on disk so that a later run can go on with it."""

import itertools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.overwriting import FilePath
from gatework.tasks.model_file import ModelFile, prefixed, section
from gatework.tasks.training import ranks

TASK = "checkpoint"


class Checkpoint:
    """The state of each stage of one run. `fingerprint` stands for the run's data and options.

    Without a path it keeps nothing.
    """

    def __init__(self, path: FilePath | None = None, fingerprint: str = "", resume: bool = False) -> None:
        self.path = None if path is None else Path(os.path.expanduser(path))
        self._fingerprint = fingerprint
        self._stages: dict[str, Any] = {}
        self._tensors: dict[str, Tensor] = {}
        self.notes = [Note("Found nothing to resume.")] if resume else []
        if self.path is not None and ranks.rank == 0 and self.path.exists():
            # Read it even when starting afresh, so that only a checkpoint is ever overwritten.
            file = ModelFile.read(self.path)
            if file.task != TASK:
                raise InputError(
                    f"{self.path} is a model and not a checkpoint. Move it, or choose another path."
                )
            if resume:
                self._restore(file)
            else:
                self._set_aside(self.path)
        self._stages, self._tensors = ranks.broadcast((self._stages, self._tensors))

    def _set_aside(self, path: Path) -> None:
        kept = next(name for n in itertools.count(1) if not os.path.lexists(name := f"{path}.{n}"))
        path.rename(kept)
        text = f"Starting afresh. An earlier run's checkpoint is kept as {kept}."
        self.notes = [
            Note(f"{text} To go on with that run, move it back to {path} and add --resume.", "warning")
        ]

    def _restore(self, file: ModelFile) -> None:
        if file.settings.get("fingerprint") != self._fingerprint:
            raise InputError(
                f"{self.path} comes from other data or other options. "
                "Repeat the first command, or leave out --resume to start again."
            )
        self._stages, self._tensors = file.settings["stages"], dict(file.tensors)
        self.notes = [Note(f"Resuming from {self.path}.")]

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
