"""Text to tokens: words where a script sets them apart with spaces, and single characters elsewhere."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, repeat

import numpy as np

from gatework.base.notes import Note
from gatework.tasks.classify.sequences import Sequences
from gatework.tasks.scripts import scripts_of, unseen_script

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
    def of(cls, texts: Sequence[str], earlier: Sequence[str] = ()) -> "Vocabulary":
        """The `earlier` tokens keep their numbers."""
        counts = Counter(chain.from_iterable(map(tokenise, texts)))
        fewest = 1 if counts.total() < _SMALL else 2
        common = [token for token, times in counts.most_common(MOST_TOKENS) if times >= fewest]
        return cls([*dict.fromkeys([*earlier, *common])][:MOST_TOKENS])

    @cached_property
    def _scripts(self) -> frozenset[str]:
        return scripts_of(self.tokens)

    def doubts(self, texts: Sequence[str]) -> list[Note]:
        """A warning, if the texts are in another script or most of their words are unknown."""
        if notes := unseen_script(texts, self._scripts):
            return notes
        sample = (tokenise(text[:500]) for text in texts[:: len(texts) // 200 + 1])
        known = [token in self._numbers for token in chain.from_iterable(sample) if token.isalpha()]
        if len(known) < 10 or 3 * sum(known) >= len(known):
            return []
        text = (
            f"The model knows only {sum(known) / len(known):.0%} of these words, so its results mean little."
        )
        return [Note(f"{text} Check the language, the column and the encoding.", "warning")]

    def __len__(self) -> int:
        return len(self.tokens) + 1

    def encode(self, texts: Sequence[str]) -> Sequences:
        rows = [[*map(self._numbers.get, tokenise(text), repeat(UNKNOWN))] or [UNKNOWN] for text in texts]
        return Sequences.of(np.fromiter(chain.from_iterable(rows), np.int64), [*map(len, rows)])
