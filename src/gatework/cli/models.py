"""The commands that use a saved model of any task: `predict` and `evaluate`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from gatework.base.errors import InputError
from gatework.cli.options import DataFile, DataFiles, ModelFile, Out
from gatework.cli.tasks import module_of, options_for


def predict(model: ModelFile, data: DataFile, out: Out = None, *, options: object) -> None:
    """Apply a saved model to a file."""
    from gatework.cli.results import check_outputs, write_result

    check_outputs([(out, None)], [model, data])
    with opened(model) as loaded:
        module = module_of(loaded.task)
        if out is not None and loaded._has_trained_on(out):  # which may itself be an earlier result
            raise InputError(f"{out} has the name of the model's training data. Choose another path.")
        check_outputs([(out, module.RESULT)], [])
        result = module.predict(loaded, data, **options_for(loaded.task, "PredictOptions", options))
    write_result(result, out)


def evaluate(
    model: ModelFile,
    data: DataFiles,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    *,
    options: object,
) -> None:
    """Score a saved model on data that it has not seen."""
    with opened(model) as loaded:
        scores = loaded.evaluate(data, **options_for(loaded.task, "EvaluateOptions", options))
    if as_json:
        print(json.dumps(scores if isinstance(scores, dict) else scores.to_dict(), indent=2))
    else:
        module_of(loaded.task).show_scores(scores)


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """The saved model, with its notes and its progress on the terminal."""
    from gatework.cli.terminal import TerminalProgress
    from gatework.tasks.estimator import load

    model = load(path)
    with TerminalProgress() as model.progress:
        yield model
