"""Examples on their way through a trained model. Each task's `inspection` module supplies them."""

from typing import Any

from gatework.base.errors import InputError
from gatework.layers.anatomy import InspectedSequence
from gatework.tasks.estimator import Estimator, in_float32
from gatework.tasks.registry import TASKS

MOST_EXAMPLES = 12


@in_float32()
def sequences_of(model: Estimator, data: Any, **reading: Any) -> list[InspectedSequence]:
    """A few examples from the data, as the model's recurrent layers receive them."""
    if not isinstance(model, Estimator):
        raise TypeError(f"expected a recurrent layer or a Gatework model, got {type(model).__name__}")
    model._check_fitted()
    if not (found := TASKS[model.task].module("inspection").sequences(model, data, **reading)):
        raise InputError("The data holds nothing to inspect. Check that it is not empty.")
    return found


def spread_over(count: int, most: int = MOST_EXAMPLES) -> list[int]:
    """Indices from all through the data, which may be sorted."""
    return sorted({index * count // most for index in range(most)}) if count else []
