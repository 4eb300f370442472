"""Opens a model file of any task."""

from typing import Any

from gatework import tasks
from gatework.base.errors import InputError
from gatework.base.wording import quote
from gatework.tasks.model_file import FilePath, ModelFile, refusing_damage
from gatework.tasks.training import checkpoint

TASKS = {
    "forecast": "Forecaster",
    "classify": "Classifier",
    "tag": "Tagger",
    "text": "LanguageModel",
    "translate": "Translator",
}


def load(path: FilePath) -> Any:
    """Open what `save` or `gatework train` wrote. The model is on the CPU, and no code in the file runs."""
    file = ModelFile.read(path)
    if file.task == checkpoint.TASK:
        raise InputError(f"{path} is unfinished training. Repeat the training command with --resume.")
    if file.task not in TASKS:
        raise InputError(f"{path} is a model for {quote(file.task)}, which needs a newer Gatework.")
    task = getattr(tasks, TASKS[file.task])
    with refusing_damage(path):
        return task.from_file(file)
