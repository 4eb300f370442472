"""Brings what an older release saved up to the current format. No other code knows an older format.

A migration edits a file's settings and tensors in place. `tests/golden` keeps files of each released format.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

Settings = dict[str, Any]
Tensors = dict[str, Tensor]


def _forecaster_1(settings: Settings, tensors: Tensors) -> None:
    del tensors["seen"]  # hashes, from which training values could be recovered
    settings["spans"] = None


def _classifier_1(settings: Settings, tensors: Tensors) -> None:
    _labelled_1(settings, tensors, settings["blueprint"])
    settings["schema"] = settings.pop("form")


def _tagger_1(settings: Settings, tensors: Tensors) -> None:
    _labelled_1(settings, tensors, settings)
    settings["schema"] = settings.pop("origin")


def _labelled_1(settings: Settings, tensors: Tensors, model: Settings) -> None:
    del settings["digest"]
    model["shape"]["diff_std"] = model["shape"].pop("roughness")
    if old := model["scaling"]:
        model["scaling"] = {"mean": old["centre"], "std": old["spread"], "diff_std": old["roughness"]}
    for name in [name for name in tensors if name.endswith("roughness")]:
        tensors[name.removesuffix("roughness") + "diff_std"] = tensors.pop(name)


# For each older format, by task: what turns it into the next format.
_MIGRATIONS: dict[int, dict[str, Callable[[Settings, Tensors], None]]] = {
    1: {"forecast": _forecaster_1, "classify": _classifier_1, "tag": _tagger_1},
}
FORMAT = len(_MIGRATIONS) + 1


def migrate(format: int, task: str, settings: Settings, tensors: Tensors) -> None:
    for number in range(format, FORMAT):
        if migration := _MIGRATIONS[number].get(task):
            migration(settings, tensors)
