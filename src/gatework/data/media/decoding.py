"""One sound or image, from a file or from Python, as an array."""

import io
import warnings
from typing import Any, Literal, NamedTuple

import numpy as np

from gatework.base.errors import InputError
from gatework.base.extras import import_extra
from gatework.data.sources import File

Medium = Literal["sound", "image"]
SOUND_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff", ".au", ".sph", ".m4a")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".pbm", ".pgm", ".ppm")
SUFFIXES = SOUND_SUFFIXES + IMAGE_SUFFIXES
MOST_SECONDS, MOST_SAMPLES, MOST_PIXELS = 600, 2**27, 50_000_000
RATES = range(2_000, 768_001)  # in Hz


class Signal(NamedTuple):
    """A sound is (steps,) at `rate` Hz. An image is (rows, columns) of gray levels, and its rate is 0."""

    values: np.ndarray
    rate: int = 0

    @property
    def medium(self) -> Medium:
        return "sound" if self.rate else "image"


def decode(source: Any, name: str) -> Signal:
    """`source` is a `File`, a pair (samples, rate), a Pillow image or an array of pixels."""
    if isinstance(source, File):
        signal = (_read_sound if source.suffix in SOUND_SUFFIXES else _read_image)(source)
    elif isinstance(source, tuple) and len(source) == 2 and np.ndim(source[1]) == 0:
        signal = _of_samples(_numbers(source[0], name), source[1], name)
    else:
        signal = _of_image(source, name) if hasattr(source, "getbands") else _of_pixels(source, name)
    if not signal.values.size:
        raise InputError(f"{name} is empty. Remove it, or save it again.")
    if not np.isfinite(signal.values).all():
        raise InputError(f"{name} holds values that are not finite. Remove it, or save it again.")
    return signal


def _read_sound(file: File) -> Signal:
    soundfile = import_extra("soundfile", "sound")
    try:
        with soundfile.SoundFile(io.BytesIO(file.read())) as sound:
            _check_length(sound.frames, sound.channels, sound.samplerate, file.name)
            samples = sound.read(dtype="float32", always_2d=True)
            return Signal(samples.mean(1), sound.samplerate)
    except soundfile.LibsndfileError as error:
        raise InputError(
            f"Cannot read the sound {file.name}: {error.error_string} Save it as WAV, FLAC, OGG or MP3."
        ) from error


def _of_samples(samples: np.ndarray, rate: Any, name: str) -> Signal:
    if samples.ndim not in (1, 2):
        raise InputError(f"{name} has shape {samples.shape}. Give a sound as (steps,) or (steps, channels).")
    channels = 1 if samples.ndim == 1 else min(samples.shape)
    _check_length(max(samples.shape), channels, rate, name)
    return Signal(samples if samples.ndim == 1 else samples.mean(int(np.argmin(samples.shape))), int(rate))


def _check_length(steps: int, channels: int, rate: Any, name: str) -> None:
    if rate not in RATES:
        raise InputError(f"{name} has a rate of {rate} Hz. Resample it to between 2,000 and 768,000.")
    if steps > MOST_SECONDS * rate or steps * channels > MOST_SAMPLES:
        raise InputError(
            f"{name} is past the limit of {MOST_SECONDS} seconds or {MOST_SAMPLES:,} samples. Cut it up."
        )


def _read_image(file: File) -> Signal:
    pillow = import_extra("PIL.Image", "images")
    try:
        with warnings.catch_warnings(action="ignore"), pillow.open(io.BytesIO(file.read())) as image:
            return _of_image(image, file.name)
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError) as error:
        cause = "it is no image" if isinstance(error, pillow.UnidentifiedImageError) else error
        raise InputError(f"Cannot read the image {file.name}: {cause}. Save it again as PNG.") from error


def _of_image(image: Any, name: str) -> Signal:
    if image.width * image.height > MOST_PIXELS:
        raise InputError(
            f"{name} is past the limit of {MOST_PIXELS:,} pixels. Give one line of text, smaller."
        )
    image = import_extra("PIL.ImageOps", "images").exif_transpose(image)
    if image.has_transparency_data or image.mode not in ("L", "F", "I", "I;16"):
        image = image.convert("RGBA")
    return _of_pixels(image, name)


def _of_pixels(pixels: Any, name: str) -> Signal:
    values = _numbers(pixels, name)
    if values.ndim == 3 and values.shape[2] in (1, 3, 4):
        gray = values[..., :3].mean(2)
        if values.shape[2] == 4 and (opacity := values[..., 3]).min() < opacity.max():
            # Behind the ink goes whichever of black and white stands out from it.
            white, opacity = 255 if values.max() > 1 else 1, opacity / opacity.max()
            paper = white * (np.average(gray, weights=opacity) < white / 2)
            if np.ptp(gray[opacity > 0.5]) > white / 2:  # it has paper of its own
                paper = np.median(gray[opacity > 0.5])
            gray = gray * opacity + paper * (1 - opacity)
        values = gray
    if values.ndim != 2:
        raise InputError(
            f"{name} has shape {values.shape}. Give an image as (rows, columns) or (rows, columns, colours), "
            "and a sound as a pair (samples, rate)."
        )
    return Signal(values)


def _numbers(values: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a path, a pair (samples, rate) or an image.") from error
