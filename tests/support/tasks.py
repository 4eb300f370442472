"""What a task gives the suite that runs over the registry: `CASES`, in `tests/tasks/<task>/samples.py`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from gatework.base.progress import Progress
from gatework.tasks.registry import TASKS

GOLDEN = Path(__file__).parents[1] / "golden" / "format-1"


@dataclass(frozen=True, eq=False)
class Case:
    """One kind of data for a task, small enough to train on in a fraction of a second."""

    task: str
    name: str
    data: Callable  # a seed gives a DataFrame or a text; with `suffix=""`, it also gets a folder to fill
    options: dict = field(default_factory=dict)
    suffix: str = ".csv"
    convert: bool = True  # to ONNX, which is slow: False where the export has tests of its own

    def write(self, folder, seed):
        path = folder / f"{self.name}-{seed}{self.suffix}"
        if not self.suffix:
            path.mkdir()
            self.data(seed, path)
        elif isinstance(data := self.data(seed), pd.DataFrame):
            data.to_csv(path, index=False)
        else:
            path.write_text(data, "utf-8")
        return path

    def new(self, **options):
        model = TASKS[self.task].estimator(**self.options | options)
        model.progress = Recorder()
        return model


class Recorder(Progress):
    def __init__(self):
        self.notes, self.warnings = [], []

    def note(self, text):
        self.notes.append(text)

    def warn(self, text):
        self.warnings.append(text)

    def poor_result(self, text):
        pass
