"""A transcriber: pictures in, and a distribution over the blank and the characters at each step out."""

import numpy as np
import torch
from torch import Tensor

from gatework.tasks.export.graph import Graph, Port, Run, largest_gap
from gatework.tasks.transcribe.features import HEIGHT
from gatework.tasks.transcribe.pictures import log_probabilities, padded
from gatework.tasks.transcribe.transcriber import Transcriber


def graph(model: Transcriber) -> Graph:
    return TranscriptionGraph(model)


class TranscriptionGraph(Graph):
    example_steps = 28

    def __init__(self, model: Transcriber) -> None:
        super().__init__()
        self.network, shape = model.network_, model.network_.shape
        self.inputs = {
            "pictures": Port(np.float32, ("batch", HEIGHT, "steps")),
            "widths": Port(np.int64, ("batch",)),
        }
        self.outputs = {"probabilities": Port(np.float32, ("batch", "outputs", shape.classes))}
        self.description = {"characters": model.characters_, "stride": shape.stride, "rate": model.rate_}

    def forward(self, pictures: Tensor, widths: Tensor) -> tuple[Tensor, ...]:
        return (self.network(pictures, widths).exp().transpose(0, 1),)

    def difference(self, run: Run, random: np.random.Generator) -> float:
        gaps = []
        for sizes in ([8], [200, 12, 64]):
            pictures = [torch.from_numpy(random.random((HEIGHT, size), np.float32) ** 3) for size in sizes]
            batch, widths = padded(pictures)
            found = run(pictures=batch.numpy(), widths=widths.numpy())["probabilities"]
            for row, expected in zip(found, log_probabilities(self.network, pictures), strict=True):
                gaps.append(largest_gap(row[: len(expected)], np.exp(expected)))
        return max(gaps)
