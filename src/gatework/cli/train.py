"""The `train` commands, one for each task."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from gatework.base.errors import InputError
from gatework.base.overwriting import MODEL, Kind
from gatework.cli.options import DataFiles, Training, flattened, given, option
from gatework.cli.tasks import flag, merged, module_of, options_for
from gatework.tasks.registry import TASKS, choose

if TYPE_CHECKING:
    from gatework.tasks.estimator import Estimator


def command(name: str) -> Callable[..., None]:
    def train(
        data: DataFiles,
        model: Annotated[Path, option("FILE", "Save the model here.")],
        options: object,
        training: Training,
    ) -> None:
        estimator, fitting = build(name, data, options, training)
        with training_into(model, estimator, data) as checkpoint:
            estimator.fit(data, checkpoint=checkpoint, **fitting)
        getattr(module_of(estimator.task), "show_training", show_held_out)(estimator)

    train.__doc__ = "\n\n".join(module_of(task).HELP for task in _served_by(name))
    return flattened(train, options=merged("TrainOptions", _served_by(name)))


def build(
    command: str, data: Sequence[Path], options: object, training: Training
) -> tuple[Any, dict[str, Any]]:
    """The model to train, which is new unless `--from` names one, and the keyword arguments of its `fit`."""
    from gatework.tasks.estimator import load

    earlier = load(training.start_from) if training.start_from else None
    task = TASKS[earlier.task] if earlier else choose(command, data)
    if task.name not in _served_by(command):
        raise InputError(f"{training.start_from} is a model for {task.name}, and not for {command}.")
    values = options_for(task.name, "TrainOptions", options) | given(training)
    values["warm_start"] = values.pop("start_from", None) is not None
    fitting = {
        name: values.pop(name) for name in inspect.signature(task.estimator.fit).parameters if name in values
    }
    if earlier:
        return earlier.set_params(**values), fitting
    for field in fields(task.estimator):
        if field.default is MISSING and field.name not in values:
            raise InputError(
                f"The task {task.name} needs {flag(field.name)}. Add it; --help says what it is."
            )
    return task.estimator(**values), fitting


@contextmanager
def training_into(
    path: Path | None,
    model: "Estimator[Any]",
    inputs: Sequence[Path],
    results: Sequence[tuple[Path | None, Kind]] = (),
) -> Iterator[Path | None]:
    """Wrap `model.fit`: check the paths, show progress, yield the checkpoint's path, and save the model.

    Unfinished training goes beside the model, so the previous model stays whole until the new one is.
    """
    from gatework.cli.results import check_outputs
    from gatework.cli.terminal import TerminalProgress, say
    from gatework.tasks.training import ranks

    regular = path is not None and (path.is_file() or not path.exists())
    checkpoint = Path(f"{path}.checkpoint").expanduser() if regular else None
    check_outputs([(path, MODEL), (checkpoint, MODEL), *results], inputs)
    try:
        with TerminalProgress() as model.progress:
            yield checkpoint
        if path is not None:
            model.save(path)
            say(f"Saved the model to {path}.")
    except KeyboardInterrupt:
        kept = checkpoint is not None and checkpoint.exists()
        say("Interrupted. Add --resume to the same command to go on." if kept else "Interrupted.", "yellow")
        raise
    if checkpoint is not None and ranks.rank == 0:
        checkpoint.unlink(missing_ok=True)


def show_held_out(model: "Estimator[Any]") -> None:
    from gatework.cli.terminal import say

    if (score := model.held_out_) is None:
        say("There was too little data to hold any out, so the model's quality is unknown.", "yellow")
    elif score.beats_baseline:
        say(str(score))
    else:
        say(
            f"{score} The model is no better than that. Check the data and its columns, or train for longer.",
            "yellow",
        )


def _served_by(command: str) -> list[str]:
    return [name for name, task in TASKS.items() if command in (name, task.under)]
