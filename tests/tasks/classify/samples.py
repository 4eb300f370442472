"""Small sets whose classes differ only in the order of their parts, which takes memory to see."""

import numpy as np

FILLER = ["the", "a", "food", "shop", "was", "很", "的", "了", "菜", "today"]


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
