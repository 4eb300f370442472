"""Letters as tones, and as bars of different heights."""

import numpy as np
import soundfile
from PIL import Image

from tests.support.tasks import Case

LETTERS = "abc"


def texts(seed, count):
    random = np.random.default_rng(seed)
    return ["".join(random.choice([*LETTERS], random.integers(1, 4))) for _ in range(count)]


def sound(text, rate=8000):
    time = np.arange(round(0.1 * rate)) / rate
    tones = [
        np.sin(2 * np.pi * 400 * 2.4 ** LETTERS.index(each) * time) * np.hanning(len(time)) for each in text
    ]
    return 0.5 * np.concatenate(tones), rate


def picture(text):
    """Black on white: a ring, a cross and a comb."""
    y, x = np.mgrid[-15:15, -15:15]
    within = np.maximum(abs(x), abs(y)) < 11
    shapes = abs(np.hypot(x, y) - 8) < 2.5, within & (abs(abs(x) - abs(y)) < 3), within & (y % 9 < 3)
    return np.uint8(255) * ~np.pad(np.hstack([shapes[LETTERS.index(each)] for each in text]), 6)


def write_sounds(seed, folder, count=24):
    for number, text in enumerate(texts(seed, count)):
        soundfile.write(folder / f"{number}.wav", *sound(text))
        (folder / f"{number}.txt").write_text(text + "\n")


def write_lines(seed, folder, count=24):
    for number, text in enumerate(texts(seed, count)):
        Image.fromarray(picture(text)).save(folder / f"{number}.bin.png")
        (folder / f"{number}.gt.txt").write_text(text + "\n")


CASES = [Case("transcribe", "sounds", write_sounds, {"hidden_size": 8, "epochs": 5}, suffix="")]
