"""A few lines in two scripts, in random order."""

import random

from tests.support.tasks import Case

LINES = ["the cat sat on the mat.", "a dog ran to the park.", "春眠不觉晓，处处闻啼鸟。", "夜来风雨声🙂"]


def lines(count, seed=0):
    return "".join(f"{line}\n" for line in random.Random(seed).choices(LINES, k=count))


CASES = [
    Case(
        "text",
        "text",
        lambda seed: lines(12 if seed else 60, seed),
        {"hidden_size": 16, "epochs": 3},
        ".txt",
        convert=False,
    )
]
