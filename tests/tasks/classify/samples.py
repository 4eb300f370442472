"""Small sets whose classes differ only in the order of their parts, which takes memory to see."""

import numpy as np
import pandas as pd

from tests.support.tasks import Case

FILLER = ["the", "a", "food", "shop", "was", "很", "的", "了", "菜", "today"]
TOPICS = {"service": "rude staff", "price": "too costly", "food": "cold soup"}


def reviews(count, seed=0):
    """What comes after `but` decides."""
    random, labels = np.random.default_rng(seed), ["good", "bad"] * (count // 2)

    def filler():
        return " ".join(random.choice(FILLER, random.integers(2, 6)))

    words = {"good": ("差", "好"), "bad": ("好", "差")}
    return [
        f"{filler()} {words[label][0]} {filler()} but {filler()} {words[label][1]} {filler()}"
        for label in labels
    ], labels


def signals(count, seed=0):
    """A bump and then a dip, or the reverse, on the first of two channels."""
    random, labels, items = np.random.default_rng(seed), np.arange(count) % 2, []
    for label in labels:
        x = random.normal(0, 0.1, (random.integers(40, 70), 2))
        x[5:12, 0] += 2 * label - 1
        x[-12:-5, 0] -= 2 * label - 1
        items.append(x)
    return items, labels


def review_table(seed):
    return pd.DataFrame(dict(zip(["review", "label"], reviews(80, seed), strict=True)))


def signal_table(seed):
    parts = [
        pd.DataFrame(x.round(4), columns=["a", "b"]).assign(id=f"s{number}", label=label)
        for number, (x, label) in enumerate(zip(*signals(12, seed), strict=True))
    ]
    return pd.concat(parts)


def complaints(seed):
    """A 0/1 column for each topic that a text brings up."""
    marks = pd.DataFrame(np.random.default_rng(seed).integers(0, 2, (100, 3)), columns=list(TOPICS))
    texts = [
        " and ".join(["we came", *np.array([*TOPICS.values()])[row == 1], f"paid {n}"])
        for n, row in enumerate(marks.to_numpy())
    ]
    return marks.assign(text=texts)


def complaint_lists(seed):
    table = complaints(seed)
    labels = [",".join(np.array([*TOPICS])[row == 1]) for row in table[list(TOPICS)].to_numpy()]
    return table[["text"]].assign(labels=labels)


CASES = [
    Case("classify", "classify-several", complaints, {"epochs": 3, "members": 1}, convert=False),
    Case("classify", "classify-text", review_table, {"epochs": 3, "members": 2}, convert=False),
    Case("classify", "classify-signal", signal_table, {"epochs": 6, "members": 1}, convert=False),
]
