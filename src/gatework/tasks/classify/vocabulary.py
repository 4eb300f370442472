"""Text to tokens: words where a script sets them apart with spaces, and single characters elsewhere."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import chain, repeat

import numpy as np

from gatework.tasks.classify.sequences import Sequences

UNKNOWN = 0  # also stands for an empty text
MOST_TOKENS = 50_000
_SMALL = 5000  # tokens; in less text, even a word that occurs once is worth learning
# Latin, Greek, Cyrillic, Armenian, Hebrew, Arabic, Indic and Georgian letters, with their marks.
_LETTERS = "a-zß-öø-\u060b\u0620-\u0963\u0966-\u0dff\u10a0-\u10ff\u1e00-\u1fff"
TOKEN = re.compile(rf"[{_LETTERS}]{{1,30}}|[0-9]{{1,4}}|[^\s\u200b-\u200f\ufe0f\ufeff]")


def tokenise(text: str) -> list[str]:
    return TOKEN.findall(unicodedata.normalize("NFKC", text).casefold().replace("’", "'"))


class Vocabulary:
    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens = tuple(tokens)
        self._numbers = {token: number for number, token in enumerate(self.tokens, 1)}

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Vocabulary":
        counts = Counter(chain.from_iterable(map(tokenise, texts)))
        fewest = 1 if counts.total() < _SMALL else 2
        return cls([token for token, times in counts.most_common(MOST_TOKENS) if times >= fewest])

    def __len__(self) -> int:
        return len(self.tokens) + 1

    def encode(self, texts: Sequence[str]) -> Sequences:
        rows = [[*map(self._numbers.get, tokenise(text), repeat(UNKNOWN))] or [UNKNOWN] for text in texts]
        return Sequences.of(np.fromiter(chain.from_iterable(rows), np.int64), [*map(len, rows)])
