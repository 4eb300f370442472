"""Small sets whose targets follow from their inputs in a known way."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from tests.support.tasks import Case

OPINIONS = {"awful": 1.0, "dull": 2.0, "fine": 3.0, "superb": 5.0}


def river(days, seed=0, area=1.0):
    """The flow is the rain of earlier days, draining away. Its noise grows with it."""
    random = np.random.default_rng(seed)
    rain = random.exponential(4, days) * (random.random(days) < 0.4)
    flow = area * lfilter([0, 0.2], [1, -0.8], rain) * random.lognormal(0, 0.1, days)
    table = {"rain": rain, "temperature": random.normal(10, 5, days), "flow": flow}
    return pd.DataFrame({"date": pd.date_range("2001-01-01", periods=days)} | table).round(
        dict.fromkeys(table, 3)
    )


def engines(count, seed=0):
    """Each wears at its own pace, and fails when its wear reaches 1."""
    random, parts = np.random.default_rng(seed), []
    for unit, life in enumerate(random.integers(25, 60, count), 1):
        cycle = np.arange(1, life + 1)
        heat = 640 + cycle / life + random.normal(0, 0.02, life)
        parts.append(pd.DataFrame({"unit": unit, "cycle": cycle, "heat": heat.round(3), "setting": 100}))
    return pd.concat(parts, ignore_index=True)


def reviews(count, seed=0):
    random = np.random.default_rng(seed)
    opinions, things = random.choice([*OPINIONS], count), random.choice(["soup", "rice", "tea"], count)
    texts = [
        f"the {thing} was {opinion} on day {random.integers(999)}"
        for thing, opinion in zip(things, opinions, strict=True)
    ]
    stars = [OPINIONS[opinion] for opinion in opinions] + random.normal(0, 0.1, count)
    return pd.DataFrame({"review": texts, "stars": stars.round(2)})


def waves(count, seed=0):
    """Signals of unequal lengths, and the height of each."""
    random = np.random.default_rng(seed)
    heights = random.uniform(1, 3, count).round(2)
    return [
        height * np.sin(np.arange(random.integers(20, 30)) + random.random()) for height in heights
    ], heights


def wave_table(seed):
    parts = [
        pd.DataFrame({"id": f"s{number}", "x": x.round(4), "height": height})
        for number, (x, height) in enumerate(zip(*waves(30, seed), strict=True))
    ]
    return pd.concat(parts)


CASES = [
    Case(
        "regress",
        "regress-steps",
        lambda seed: river(300, seed),
        {"target": "flow", "epochs": 8, "members": 2},
    ),
    Case(
        "regress", "regress-text", lambda seed: reviews(60, seed), {"epochs": 3, "members": 1}, convert=False
    ),
]
