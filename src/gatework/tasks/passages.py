"""Each task's `inspection` module shows how its models read data, and says how good a model is."""

from importlib import import_module
from typing import Any, NamedTuple

from gatework.base.errors import InputError
from gatework.layers.anatomy import Passage

MOST_EXAMPLES = 12


class Quality(NamedTuple):
    name: str
    value: float
    higher_is_better: bool = False


def _inspection(model: Any) -> Any:
    if not isinstance(getattr(model, "task", None), str):
        raise TypeError(f"expected a recurrent layer or a Gatework model, got {type(model).__name__}")
    model._check_fitted()
    return import_module(f"gatework.tasks.{model.task}.inspection")


def passages_of(model: Any, data: Any) -> list[Passage]:
    """A few examples from the data, on their way through the model's recurrent layers."""
    if not (passages := _inspection(model).passages(model, data)):
        raise InputError("The data holds nothing to inspect. Check that it is not empty.")
    return passages


def quality_of(model: Any) -> Quality:
    """The score that `fit` found on data that it held out."""
    return _inspection(model).quality(model)


def spread_over(count: int, most: int = MOST_EXAMPLES) -> list[int]:
    """Indices from all through the data, which may be sorted."""
    return sorted({index * count // most for index in range(most)}) if count else []


def best_validation(model: Any, name: str) -> Quality:
    if not (losses := [loss for loss in model.history_.validation if loss is not None]):
        raise InputError("There is too little data to hold some out, so the cells cannot be compared.")
    return Quality(name, min(losses))
