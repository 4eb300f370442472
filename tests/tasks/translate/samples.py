"""Numbers in English and in Chinese."""

import itertools
import random

import pandas as pd

from tests.support.tasks import Case

DIGITS = dict(zip(["one", "two", "three", "four", "five", "six"], "一二三四五六", strict=True))
NUMBERS = [words for length in (1, 2, 3, 4) for words in itertools.permutations(DIGITS, length)]
random.Random(0).shuffle(NUMBERS)
PAIRS = [(" ".join(words) + ".", "，".join(map(DIGITS.get, words)) + "。") for words in NUMBERS]
TRAINING, UNSEEN = PAIRS[30:], PAIRS[:30]


def table(seed):
    return pd.DataFrame(UNSEEN if seed else TRAINING[:220], columns=["English", "Chinese"])


CASES = [Case("translate", "translate", table, {"hidden_size": 16, "layers": 1, "epochs": 2}, convert=False)]
