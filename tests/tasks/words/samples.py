"""Who visits which town, and made-up Chinese with spaces between its words."""

import numpy as np

from tests.support.tasks import Case

PEOPLE = ["Ana", "Ben Holt", "Carla", "Dirk van Loo", "Eve"]
PLACES = ["Oslo", "New York", "Rome", "Lima"]
CHINESE = ["我们", "喜欢", "北京", "大学生", "的", "书", "今天", "去", "图书馆"]


def entities(seed, count=40):
    """Sentences of (word, tag) pairs."""
    random = np.random.default_rng(seed)

    def span(names, kind):
        words = str(random.choice(names)).split()
        return [(word, f"{'I' if at else 'B'}-{kind}") for at, word in enumerate(words)]

    def outside(*choices):
        return [(word, "O") for word in str(random.choice(choices)).split()]

    return [
        span(PEOPLE, "PER") + outside("visits", 'said " hello " to') + span(PLACES, "LOC") + outside(".", "!")
        for _ in range(count)
    ]


def conll(sentences, separator=" "):
    return "".join("".join(separator.join(row) + "\n" for row in rows) + "\n" for rows in sentences)


def segmented(seed, count=40):
    random = np.random.default_rng(seed)
    return [" ".join(random.choice(CHINESE, random.integers(3, 8))) for _ in range(count)]


CASES = [
    Case(
        "words",
        "entities",
        lambda seed: conll(entities(seed)),
        {"hidden_size": 8, "epochs": 2, "members": 1},
        ".txt",
    )
]
