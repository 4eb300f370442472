"""Brings what an older release saved up to the current format. No other code knows an older format.

A migration edits a file's settings and tensors in place. `tests/golden` keeps files of each released format.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import torch
from torch import Tensor

Settings = dict[str, Any]
Tensors = dict[str, Tensor]


def _forecaster_1(settings: Settings, tensors: Tensors) -> None:
    del tensors["seen"]  # hashes, from which training values could be recovered
    # Only the notes say which times it was trained on. The name "" stands for every series.
    times = re.findall(
        r"Read .*, from (\d{4}-[-+:. \d]+) to (\d{4}-[-+:. \d]+) \(time", "\n".join(settings["notes"])
    )
    moments = [datetime.fromisoformat(text) for span in times for text in span]
    seconds = [moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() for moment in moments]
    settings["spans"] = {"": [min(seconds), max(seconds)]} if seconds else None
    # Its one model becomes the only member of an ensemble, with no adjustments or bounds.
    fitted = settings.pop("blueprint")
    view = fitted["recipe"]["view"]
    view["asinh_scales"] = view.pop("knees")
    targets = len(view["asinh_scales"])
    mix: Settings = {"pretrained": [0], "interval_scale": [1], "mean_scale": [1], "naive": [None]}
    settings["design"] = {
        "framing": fitted["framing"],
        "mix": {name: value * targets for name, value in mix.items()},
        "bounds": [{}] * targets,
        "fitted": fitted,
    }
    for name in list(tensors):
        renamed = name.replace("model/", "model/fitted.").replace("read_drafts", "read_naive")
        tensors[renamed.replace(".trust", ".shrinkage")] = tensors.pop(name)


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


def _forecaster_2(settings: Settings, tensors: Tensors) -> None:
    """The pretrained network gains two inputs and ten candidates, to which its weights give no say."""
    if settings["design"].get("architecture") != 1:
        return
    settings["design"]["architecture"] = 2
    seasonal = torch.tensor([*range(13), *range(14, 18)])
    kept = torch.cat([torch.arange(8), 10 + seasonal, 31 + seasonal])  # the 42 candidates' places among 52

    def widen(name: str, axis: int, fixed: int, places: Tensor, size: int) -> Tensor:
        old = tensors[name := f"model/pretrained.{name}"]
        wide = old.new_zeros(*old.shape[:axis], size, *old.shape[axis + 1 :])
        tensors[name] = wide.index_copy_(axis, torch.cat([torch.arange(fixed), places]), old)
        return wide

    widen("embed.weight", 1, 28, 30 + (4 * kept[:, None] + torch.arange(4)).flatten(), 30 + 4 * 52)
    widen("read_candidates.weight", 1, 8, 8 + kept, 8 + 52)
    outputs = 23 + torch.cat([kept, 52 + kept])  # a logit for each candidate, and then a free weight
    widen("head.weight", 0, 23, outputs, 23 + 2 * 52)
    logits = widen("head.bias", 0, 23, outputs, 23 + 2 * 52)[23 : 23 + 52]
    logits[~torch.isin(torch.arange(52), kept)] = -1e4


# For each older format, by task: what turns it into the next format.
_MIGRATIONS: dict[int, dict[str, Callable[[Settings, Tensors], None]]] = {
    1: {"forecast": _forecaster_1, "classify": _classifier_1, "tag": _tagger_1},
    2: {"forecast": _forecaster_2},
}
FORMAT = len(_MIGRATIONS) + 1


def migrate(format: int, task: str, settings: Settings, tensors: Tensors) -> None:
    for number in range(format, FORMAT):
        if migration := _MIGRATIONS[number].get(task):
            migration(settings, tensors)
