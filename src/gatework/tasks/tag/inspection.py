"""Stretches of a recording through a tagger, as `inspect` and `compare` see them."""

from typing import Any

import numpy as np
import torch

from gatework.layers.anatomy import InspectedSequence, attribution_of, influence_of, only_row, watching
from gatework.tasks.inspection import spread_over
from gatework.tasks.tag.model import prepared
from gatework.tasks.tag.tagger import Tagger

_FRAMES = 400  # in a stretch


def sequences(tagger: Tagger, data: Any, **reading: Any) -> list[InspectedSequence]:
    """The prediction is the label that the network gives as each stretch ends."""
    network, scaling = tagger.model_.network, tagger.model_.scaling
    frame, found = network.shape.frame, []
    size = _FRAMES * frame
    stretches = [
        (r, start)
        for r in tagger.read(data, **reading)
        for start in range(0, max(len(r.values) - size, 0) + 1, size)
    ]
    for recording, start in (stretches[number] for number in spread_over(len(stretches))):
        (values,) = prepared([recording.values[start : start + size]], scaling, size)
        values = np.pad(values, ((0, -len(values) % frame), (0, 0)), "edge")
        with watching(network) as calls:
            logits = network(torch.from_numpy(values)[None].to(network.diff_std.device))[0][0, -1]
            score = logits.max() - logits.mean()
        ((layer, x),) = calls
        found.append(
            InspectedSequence(
                " · ".join(filter(None, [recording.name, f"from step {recording.first + start:,}"])),
                layer,
                only_row(layer, x),
                influence=influence_of(score, layer, x).repeat(frame),
                predicts_at_end=True,
                signal=values,
                channels=recording.schema.channels,
                stride=frame,
                attribution=attribution_of(score, layer, x).repeat(frame),
                prediction="the label at the last step",
            )
        )
    return found
