"""Clips through a transcriber, as `inspect` and `compare` see them."""

import os
from typing import Any

import torch

from gatework.layers.anatomy import InspectedSequence, attribution_of, influence_of, only_row, watching
from gatework.tasks.inspection import spread_over
from gatework.tasks.transcribe.network import BLANK
from gatework.tasks.transcribe.pictures import padded, pictures_of
from gatework.tasks.transcribe.transcriber import Transcriber


def sequences(model: Transcriber, data: Any, **reading: Any) -> list[InspectedSequence]:
    """Each step is labelled with the character that the network finds likeliest there."""
    clips = [clip for clip in model.read(data, **reading).items if clip.source is not None]
    clips, network, found = [clips[index] for index in spread_over(len(clips))], model.network_, []
    for clip, picture in zip(clips, pictures_of(clips, model.rate_, model.progress).items, strict=True):
        batch, widths = padded([picture])
        with watching(network) as calls:
            best, path = torch.max(network(batch.to(network.head.weight.device), widths)[:, 0], 1)
            score = best.sum()
        ((layer, x),) = calls
        tokens = ["·" if token == BLANK else model.characters_[token - 1] for token in path.tolist()]
        remark = "Each step shows its likeliest character, and a dot stands for CTC's blank."
        title, influence = os.path.basename(clip.name), influence_of(score, layer, x)
        found.append(
            InspectedSequence(
                title,
                layer,
                only_row(layer, x),
                influence=influence,
                tokens=tokens,
                remark=remark,
                attribution=attribution_of(score, layer, x),
                prediction="this transcript",
            )
        )
    return found
