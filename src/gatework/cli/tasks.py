"""How the shared commands find what each task adds to them."""

import copy
from collections.abc import Iterable
from dataclasses import fields, make_dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Protocol, cast, get_args

from gatework.base.errors import InputError
from gatework.base.overwriting import Kind
from gatework.cli.options import given

if TYPE_CHECKING:
    import pandas as pd

Group = Literal["TrainOptions", "ReadOptions", "PredictOptions", "EvaluateOptions"]


class TaskModule(Protocol):
    """What `cli/<task>.py` defines. It imports nothing heavy until one of its functions runs.

    It may also define `COMMANDS`, a list of functions that become commands of their own, and
    `show_training(model)`, to end `train` with more than the held-out score.
    """

    HELP: str  # of its `train` command
    RESULT: Kind  # what `predict` gives: TABLE or LINES
    TrainOptions: type  # for the constructor, or for `fit` if the constructor has no such name
    ReadOptions: type  # for `read`, in `inspect`
    PredictOptions: type  # for `predict` below
    EvaluateOptions: type  # for the model's `evaluate`

    def predict(self, model: Any, data: Path, **options: Any) -> "pd.DataFrame | list[str]": ...

    def show_scores(self, scores: Any) -> None:
        """Print what the model's `evaluate` gave, for a person."""


def module_of(task: str) -> TaskModule:
    return cast(TaskModule, import_module(f"gatework.cli.{task}"))


def merged(group: Group, tasks: Iterable[str]) -> type:
    """One dataclass with the options of all these tasks. The help of each says which tasks take it."""
    tasks = list(tasks)
    declared: dict[str, dict[str, Any]] = {}  # by option and task, the annotation
    for task in tasks:
        for field in fields(getattr(module_of(task), group)):
            declared.setdefault(field.name, {})[task] = field.type
    annotations = {}
    for name, by_task in declared.items():
        takers: dict[str, list[str]] = {}
        for task, annotation in by_task.items():
            takers.setdefault(get_args(annotation)[1].help, []).append(task)
        kind, info = get_args(max(by_task.values(), key=_is_repeatable))
        if len(takers) > 1 or len(by_task) < len(tasks):
            info = copy.copy(info)
            info.help = " ".join(f"[{', '.join(names)}] {text}" for text, names in takers.items())
        annotations[name] = Annotated[kind, info]
    return make_dataclass(group, [(name, annotation, None) for name, annotation in annotations.items()])


def options_for(task: str, group: Group, values: object) -> dict[str, Any]:
    """Those of a merged group's `values` that were given, as this task declares them."""
    declared, options = {f.name: f.type for f in fields(getattr(module_of(task), group))}, given(values)
    for name, value in options.items():
        if name not in declared:
            raise foreign(name, task)
        if isinstance(value, list) and not _is_repeatable(declared[name]):
            if len(value) > 1:
                raise repeated(flag(name))
            options[name] = value[0]
    return options


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def foreign(name: str, task: str) -> InputError:
    return InputError(f"{flag(name)} does not apply to the task {task}. Leave it out.")


def repeated(flag: str) -> InputError:
    return InputError(f"{flag} is given more than once, but takes one value. Keep the one that you mean.")


def _is_repeatable(annotation: Any) -> bool:
    return list[str] in get_args(get_args(annotation)[0])
