"""Whole jobs, from a file to a result, on one training loop and one model file."""

from typing import Any

from gatework.tasks.registry import TASKS


def __getattr__(name: str) -> Any:
    """`load` and each task's class are imported on first use."""
    if name == "load":
        from gatework.tasks.estimator import load

        return load
    for task in TASKS.values():
        if task.class_name == name:
            return task.estimator
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
