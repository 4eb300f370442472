"""A transcriber: sounds or pictures in, and at each step a distribution over the blank and the characters."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gatework.tasks.export.graph import Graph, Port, Run, largest_gap, stacked
from gatework.tasks.transcribe import features
from gatework.tasks.transcribe.features import HEIGHT, MARGIN
from gatework.tasks.transcribe.pictures import log_probabilities, padded
from gatework.tasks.transcribe.transcriber import Transcriber


def graph(model: Transcriber) -> Graph:
    return SoundGraph(model) if model.rate_ else PictureGraph(model)


class PictureGraph(Graph):
    example_steps = 60

    def __init__(self, model: Transcriber) -> None:
        super().__init__()
        self.network, shape = model.network_, model.network_.shape
        self.inputs = {
            "pictures": Port(np.float32, ("batch", HEIGHT, "steps")),
            "widths": Port(np.int64, ("batch",)),
        }
        self.outputs = {
            "probabilities": Port(np.float32, ("batch", "outputs", shape.classes)),
            "output_lengths": Port(np.int64, ("batch",)),
        }
        self.description = {"characters": model.characters_, "stride": shape.stride, "rate": model.rate_}

    def forward(self, pictures: Tensor, widths: Tensor) -> tuple[Tensor, ...]:
        return self.network(pictures, widths).exp().transpose(0, 1), widths // self.network.shape.stride

    def difference(self, run: Run, random: np.random.Generator) -> float:
        gaps = []
        for sizes in ([8], [200, 12, 64]):
            pictures = [torch.from_numpy(random.random((HEIGHT, size), np.float32) ** 3) for size in sizes]
            batch, widths = padded(pictures)
            gaps.append(self._gap(run(pictures=batch.numpy(), widths=widths.numpy()), pictures))
        return max(gaps)

    def _gap(self, found: dict[str, np.ndarray], pictures: list[Tensor]) -> float:
        expected = log_probabilities(self.network, pictures)
        rows = zip(found["probabilities"], found["output_lengths"], expected, strict=True)
        return max(largest_gap(row[:length], np.exp(own)) for row, length, own in rows)


class SoundGraph(PictureGraph):
    """It makes its own spectrograms, in float64, which also keeps their matrices from being quantised."""

    example_steps = 5000

    def __init__(self, model: Transcriber) -> None:
        super().__init__(model)
        self.inputs = {"samples": Port(np.float32, ("batch", "steps")), "lengths": Port(np.int64, ("batch",))}
        self.rate, (window, self.hop, size) = model.rate_, features.framing(model.rate_)
        self.before = size // 2 - (size - window) // 2  # samples of a frame that precede its centre
        waves = torch.fft.rfft(torch.hann_window(window).double().diag(), size)  # (window, frequencies)
        self.waves = torch.cat([waves.real, waves.imag], 1)
        self.filters = features.mel_filters(self.rate, size).double().T.repeat(2, 1)

    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        x, real = samples.double(), torch.arange(samples.shape[1]) < lengths[:, None]
        x = (x - (x * real).sum(1, keepdim=True) / lengths.clamp_min(1)[:, None]) * real
        x = x / x.abs().amax(1, keepdim=True).clamp_min(1e-30)
        places, frames = torch.arange(samples.shape[1] // self.hop + 1), lengths // self.hop + 1
        x = functional.pad(x, (self.before, len(self.waves)))
        pieces = x[:, places[:, None] * self.hop + torch.arange(len(self.waves))]
        power = ((pieces @ self.waves).square() @ self.filters).float().transpose(1, 2)
        is_frame = (places < frames[:, None])[:, None]
        pictures = functional.pad(features.loudness(power * is_frame) * is_frame, (MARGIN, 2 * MARGIN))
        return super().forward(pictures, (frames + MARGIN - 1) // MARGIN * MARGIN + 2 * MARGIN)

    def difference(self, run: Run, random: np.random.Generator) -> float:
        gaps = []
        for sizes in ([3], [self.rate, 10 * self.hop, self.rate // 3]):
            sounds = [random.normal(0.1, 0.01, size).cumsum().astype(np.float32) % 1 for size in sizes]
            found = run(samples=stacked(sounds, 9), lengths=np.array(sizes))
            gaps.append(self._gap(found, [features.of_sound(each, self.rate, self.rate) for each in sounds]))
        return max(gaps)
