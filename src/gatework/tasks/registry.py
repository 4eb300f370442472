"""The list of tasks. It imports none of them until one is asked for, so `gatework --help` needs no torch."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from gatework.base.errors import InputError
from gatework.base.wording import listing, quote

if TYPE_CHECKING:
    from gatework.tasks.estimator import Estimator


class Task(NamedTuple):
    """`name` is that of the task's folder and of its module in `cli`, and stands in its model files."""

    name: str
    path: str  # of its class, within the folder
    under: str | None = None  # another task, whose `train` command also serves this one: see `choose`

    @property
    def class_name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def estimator(self) -> "type[Estimator]":
        return getattr(self.module(self.path.rpartition(".")[0]), self.class_name)

    def module(self, name: str) -> ModuleType:
        return import_module(f"gatework.tasks.{self.name}.{name}")


TASKS = {
    task.name: task
    for task in (
        Task("forecast", "forecaster.Forecaster"),
        Task("classify", "classifier.Classifier"),
        Task("regress", "regressor.Regressor"),
        Task("tag", "tagger.Tagger"),
        Task("words", "word_tagger.WordTagger", under="tag"),
        Task("transcribe", "transcriber.Transcriber"),
        Task("text", "language_model.LanguageModel"),
        Task("translate", "translator.Translator"),
    )
}
COMMANDS = [name for name, task in TASKS.items() if task.under is None]


def choose(command: str, paths: Sequence[Path]) -> Task:
    """The task of this name, unless one that is listed `under` it claims the files."""
    if command not in COMMANDS:
        raise InputError(f"There is no task {quote(command)}. Choose from {listing(COMMANDS)}.")
    claiming = (task for task in TASKS.values() if task.under == command and task.estimator.claims(paths))
    return next(claiming, TASKS[command])
