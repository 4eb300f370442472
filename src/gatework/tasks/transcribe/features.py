"""A sound or a line of text as a picture of (HEIGHT, frames), which is all that the network sees."""

import math
from functools import cache

import numpy as np
import torch
from scipy import ndimage
from scipy.signal import resample_poly
from torch import Tensor

HEIGHT = 32
MOST_RATE = 16_000  # in Hz; speech has little above half of it
WINDOW_SECONDS, HOP_SECONDS = 0.025, 0.01
DYNAMIC_RANGE = 16.0  # in natural logarithms of power, which is about 70 dB
MARGIN = 4  # empty frames on each side
_LINE_REACH = 3.8  # from a line's centre to the picture's edge, in mean absolute deviations of its ink
_WORKING_HEIGHT = 96  # a taller image is shrunk first


def framing(rate: int) -> tuple[int, int, int]:
    """In samples: a frame's window, the hop to the next, and the size of its Fourier transform."""
    window = round(WINDOW_SECONDS * rate)
    return window, round(HOP_SECONDS * rate), 1 << (window - 1).bit_length()


def log_mel(samples: Tensor, rate: int) -> Tensor:
    """(samples,) to (HEIGHT, frames)."""
    window, hop, size = framing(rate)
    spectrum = torch.stft(
        samples, size, hop, window, torch.hann_window(window), pad_mode="constant", return_complex=True
    )
    return loudness(mel_filters(rate, size) @ spectrum.abs().square())


def loudness(power: Tensor) -> Tensor:
    """(..., HEIGHT, frames): 1 at a picture's loudest point, and 0 at `DYNAMIC_RANGE` below it."""
    level = power.clamp(min=1e-30).log()
    return (1 + (level - level.amax((-2, -1), keepdim=True).clamp(min=-50)) / DYNAMIC_RANGE).clamp(min=0)


@cache
def mel_filters(rate: int, size: int) -> Tensor:
    """(HEIGHT, size // 2 + 1) triangles. They end below half the rate, where resampling filters differ."""
    low, high = (math.log1p(hertz / 700) for hertz in (50, 0.46 * rate))
    corners = 700 * np.expm1(np.linspace(low, high, HEIGHT + 2))
    hertz = np.fft.rfftfreq(size, 1 / rate)
    triangles = [np.interp(hertz, corners[band : band + 3], [0, 1, 0]) for band in range(HEIGHT)]
    return torch.tensor(np.array(triangles), dtype=torch.float32)


def of_sound(samples: np.ndarray, rate: int, model_rate: int) -> Tensor:
    """`samples` is (steps,) at `rate`. The result does not depend on their scale or offset."""
    samples = samples - samples.mean()
    samples = resample_poly(samples / (np.abs(samples).max() or 1), model_rate, rate)
    return _with_margins(log_mel(torch.from_numpy(samples.astype(np.float32)), model_rate))


def of_line(gray: np.ndarray) -> Tensor:
    """(rows, columns) of any size and polarity to ink from 0 to 1, straight, at a standard letter size."""
    ink = _cropped(_ink(gray))
    if not ink.any():
        return torch.zeros(HEIGHT, 2 * MARGIN)
    ink = _resized(ink, min(_WORKING_HEIGHT / len(ink), 1.0))
    rows = np.arange(len(ink), dtype=np.float32)[:, None]
    # Weighted by the density of ink around it, a stroke in the line's core counts more than an ascender.
    core = ink * ndimage.uniform_filter(ink, (max(len(ink) // 6, 1), 2 * len(ink))) + 1e-9
    moment, mass = (ndimage.gaussian_filter1d(each.sum(0), len(ink)) for each in (core * rows, core))
    centre = moment / mass
    reach = max(_LINE_REACH * float((ink * np.abs(rows - centre)).sum() / ink.sum()), len(ink) / 6, 1.0)
    heights = np.arange(-math.ceil(reach), math.ceil(reach) + 1)[:, None] + centre
    columns = np.broadcast_to(np.arange(ink.shape[1]), heights.shape)
    straight = ndimage.map_coordinates(ink, [heights, columns], order=1, mode="grid-constant")
    return _with_margins(torch.from_numpy(_resized(straight, HEIGHT / len(straight))))


def _ink(gray: np.ndarray) -> np.ndarray:
    """Most of a line is paper, so the median is its shade, and ink lies on the side that reaches further."""
    offset = gray.astype(np.float32) - np.median(gray)
    offset = offset if offset.mean() > 0 else -offset
    marked = offset[offset > offset.max() / 2]
    return (offset / np.median(marked) * 1.2 - 0.2).clip(0, 1) if marked.size else np.zeros_like(offset)


def _cropped(ink: np.ndarray) -> np.ndarray:
    rows, columns = (np.flatnonzero(ink.max(axis) > 0.5) for axis in (1, 0))
    return ink[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] if rows.size else ink


def _resized(picture: np.ndarray, factor: float) -> np.ndarray:
    size = [max(round(length * factor), 1) for length in picture.shape]
    batch = torch.from_numpy(np.ascontiguousarray(picture, np.float32))[None, None]
    return torch.nn.functional.interpolate(batch, size, mode="bilinear", antialias=True)[0, 0].numpy()


def _with_margins(picture: Tensor) -> Tensor:
    """The width becomes a multiple of `MARGIN`, and so of the network's stride."""
    return torch.nn.functional.pad(picture, (MARGIN, MARGIN + -picture.shape[1] % MARGIN))
