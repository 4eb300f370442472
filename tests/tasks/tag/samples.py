"""Small recordings with known labels."""

import numpy as np
import pandas as pd

from tests.support.tasks import Case


def beats(steps, seed=0):
    """Spikes at uneven times. Only the wave that follows one tells its kind."""
    random = np.random.default_rng(seed)
    x, labels = random.normal(0, 0.05, steps), np.full(steps, "", "U1")
    times = np.cumsum(random.integers(40, 70, steps // 40))
    for time in times[times < steps - 20]:
        labels[time] = random.choice(["N", "V"])
        x[time - 1 : time + 2] += (0.5, 1.5, 0.5)
        x[time + 10 : time + 16] += 0.5 if labels[time] == "N" else -0.5
    return x, labels


def switches(steps, seed=0):
    """A blip on either of two channels sets the label, which then has to be remembered."""
    random = np.random.default_rng(seed)
    x, labels = random.normal(0, 0.05, (steps, 2)), np.zeros(steps, int)
    times = np.cumsum([0, *random.integers(8, 30, steps // 8)])
    for time in times[times < steps]:
        labels[time:] = random.integers(2)
        x[time, labels[time]] += 1
    return x, labels


def table(seed):
    x, labels = switches(1000, seed)
    return pd.DataFrame(x.round(4), columns=["a", "b"]).assign(label=np.array(["off", "on"])[labels])


CASES = [Case("tag", "tag", table, {"epochs": 8}, convert=False)]
