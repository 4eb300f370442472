"""Made-up signals for checking a file."""

import numpy as np
from scipy.signal import lfilter

from gatework.tasks.labelling.scaling import Scaling


def signal_like(scaling: Scaling, steps: int, random: np.random.Generator) -> np.ndarray:
    """(steps, channels): noise with the moments and autocorrelation of the training data, and gaps."""
    kept = np.clip(1 - np.square(scaling.diff_std) / 2, 0, 0.9999)  # of a value, from one step to the next
    noise = [lfilter([np.sqrt(1 - k**2)], [1, -k], random.standard_normal(steps)) for k in kept]
    signal = np.transpose(noise) * scaling.std + scaling.mean
    signal[random.random(signal.shape) < 0.05] = np.nan
    return signal
