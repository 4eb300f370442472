"""Stretches of a recording through a tagger, as `inspect` and `compare` see them."""

from typing import Any

import numpy as np
import torch

from gatework.layers.anatomy import Passage, influence_of, only_row, watching
from gatework.tasks.passages import Quality, best_validation, spread_over
from gatework.tasks.tag.model import prepared
from gatework.tasks.tag.tagger import Tagger

_FRAMES = 400  # in a stretch


def passages(tagger: Tagger, data: Any) -> list[Passage]:
    """The prediction is the label that the network gives as each stretch ends."""
    network, scaling = tagger.model_.network, tagger.model_.scaling
    frame, found = network.shape.frame, []
    size = _FRAMES * frame
    stretches = [
        (r, start) for r in tagger.read(data) for start in range(0, max(len(r.values) - size, 0) + 1, size)
    ]
    for recording, start in (stretches[number] for number in spread_over(len(stretches))):
        (values,) = prepared([recording.values[start : start + size]], scaling, size)
        values = np.pad(values, ((0, -len(values) % frame), (0, 0)), "edge")
        with watching(network) as calls:
            logits = network(torch.from_numpy(values)[None].to(network.roughness.device))[0][0, -1]
            score = logits.max() - logits.mean()
        ((layer, x),) = calls
        found.append(
            Passage(
                " · ".join(filter(None, [recording.name, f"from step {recording.first + start:,}"])),
                layer,
                only_row(layer, x),
                influence=influence_of(score, layer, x).repeat(frame),
                predicts_at_end=True,
                signal=values,
                channels=recording.origin.channels,
                stride=frame,
            )
        )
    return found


def quality(tagger: Tagger) -> Quality:
    return best_validation(tagger, "Validation loss")
