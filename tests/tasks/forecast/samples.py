"""Small made-up series, and models that several test files share."""

import warnings
from functools import cache

import numpy as np
import pandas as pd

from gatework import Forecaster
from tests.support.tasks import Case, Recorder


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def table(values, frequency="D", start="2020-01-01", **columns):
    return pd.DataFrame(
        {"date": pd.date_range(start, periods=len(values), freq=frequency), "y": values, **columns}
    )


def weekly(count, seed=0):
    """A weekly wave in noise of deviation 1."""
    return table(20 + 5 * np.sin(2 * np.pi * np.arange(count) / 7) + noise(count, seed))


def office(last_day, hours, seed=0):
    """Hourly visits, about 25 from 8 to 19 on weekdays and otherwise none."""
    times = pd.date_range(end=f"{last_day} 23:00", periods=hours, freq="h")
    is_open = (times.day_of_week < 5) & (times.hour >= 8) & (times.hour < 19)
    return pd.DataFrame({"date": times, "y": np.random.default_rng(seed).poisson(25, hours) * is_open})


def fit(data, horizon=5, **options):
    model = Forecaster(horizon, **options)
    model.progress = Recorder()
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        return model.fit(data)


@cache
def weekly_model():
    """Trained on the first 600 rows of `weekly`."""
    return fit(weekly(600), horizon=7)


CASES = [
    Case(
        "forecast",
        "forecast",
        lambda seed: weekly(120 + 126 * seed, seed).iloc[-120:].round({"y": 4}),
        {"horizon": 3, "lookback": 14},
        convert=False,
    )
]
