"""Random distortions that leave a transcript unchanged."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gatework.tasks.transcribe.features import HEIGHT


class Distortions(NamedTuple):
    """The largest of each. Distances are in pixels of the picture."""

    stretch: float  # the logarithm of the factor on the width
    zoom: float  # the same for the height
    shift: float  # up or down
    slant: float  # sideways, for each pixel of height
    elastic: float  # the standard deviation of a smooth random displacement
    contrast: float  # the logarithm of an exponent on the values: thinner or thicker strokes
    noise: float  # the level of a random floor
    frame_mask: int  # the width of a hidden stretch, of which there is one in `MASK_SPACING` frames
    band_mask: int  # the height of a hidden band


SOUNDS = Distortions(0.2, 0.05, 0.7, 0.0, 0.3, 0.25, 0.45, 5, 4)
LINES = Distortions(0.2, 0.15, 1.5, 0.3, 0.8, 0.8, 0.0, 3, 0)
MASK_SPACING = 50
_ELASTIC_SPACING = 8


def distorted(pictures: Tensor, widths: Tensor, least: Tensor, most: Distortions) -> tuple[Tensor, Tensor]:
    """(B, HEIGHT, frames) and each row's width, which stays at `least` or more."""
    batch, device = len(pictures), pictures.device

    def uniform(bound: float, *shape: int) -> Tensor:
        return (2 * torch.rand(batch, *(shape or (1, 1)), device=device) - 1) * bound

    # One stretch for the batch, and a little for each row, keeps the padding small.
    stretch = (0.7 * uniform(most.stretch)[0] + 0.3 * uniform(most.stretch)).exp().flatten()
    new_widths = torch.maximum((widths * stretch).long(), least)
    frames = int(new_widths.max())
    rows = torch.arange(HEIGHT, device=device)[:, None] + 0.5 - HEIGHT / 2
    columns = torch.arange(frames, device=device) + 0.5
    coarse = torch.randn(
        batch, 2, HEIGHT // _ELASTIC_SPACING + 1, frames // _ELASTIC_SPACING + 2, device=device
    )
    elastic = most.elastic * functional.interpolate(coarse, (HEIGHT, frames), mode="bilinear")
    x = columns * (widths / new_widths)[:, None, None] + uniform(most.slant) * rows + elastic[:, 0]
    y = rows * uniform(most.zoom).exp() + uniform(most.shift) + elastic[:, 1]
    grid = torch.stack([2 * x / pictures.shape[2] - 1, 2 * y / HEIGHT], -1)
    result = functional.grid_sample(pictures[:, None], grid, padding_mode="border", align_corners=False)[:, 0]
    result = result.clamp(min=1e-6) ** uniform(most.contrast).exp()
    if most.noise:
        result = torch.maximum(result, uniform(most.noise) * (1 + 0.15 * torch.randn_like(result)))

    def hidden(positions: Tensor, size: int, extent: int, count: int) -> Tensor:
        centres = torch.rand(batch, count, 1, device=device) * extent
        return ((positions - centres).abs() < uniform(size / 2, count, 1).abs()).any(1)

    in_frames = hidden(columns, most.frame_mask, frames, -(-frames // MASK_SPACING)) | (
        columns > new_widths[:, None]
    )
    in_bands = hidden(rows[:, 0] + HEIGHT / 2, most.band_mask, HEIGHT, 1)
    return result.masked_fill(in_frames[:, None, :] | in_bands[:, :, None], 0), new_widths
