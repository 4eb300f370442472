"""Notices text in a script, such as Cyrillic, that a model did not learn."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import repeat

from gatework.base.notes import Note
from gatework.base.wording import count, quote

_RARE = 0.02  # a script with a smaller share of the vocabulary was only quoted now and then
_LOOKED_AT = 2000  # characters of each text


def _script(letter: str) -> str:
    return unicodedata.name(unicodedata.normalize("NFKC", letter)[0], "?").split()[0]


def scripts_of(tokens: Iterable[str], frequencies: Iterable[int] | None = None) -> frozenset[str]:
    """The scripts that a vocabulary of characters, subwords or words is written in."""
    counts: Counter[str] = Counter()
    for token, frequency in zip(tokens, frequencies or repeat(1), strict=False):
        if token[-1:].isalpha():
            counts[_script(token[-1])] += frequency
    return frozenset(name for name, number in counts.items() if number >= _RARE * counts.total())


def unseen_script(texts: Sequence[str], known: frozenset[str]) -> list[Note]:
    """A warning, if in some of the `texts` most letters are of a script that is not `known`."""
    starts = [text[:_LOOKED_AT] for text in texts]
    foreign = {each for each in set("".join(starts)) if each.isalpha() and _script(each) not in known}
    found = [
        text
        for text in starts
        if not foreign.isdisjoint(text)
        and 2 * sum(map(foreign.__contains__, text)) > sum(map(str.isalpha, text))
    ]
    if not found:
        return []
    which = f"{len(found):,} of {count(len(texts), 'text')}, such as" if len(texts) > 1 else "the text"
    text = f"The model was not trained on the script of {which} {quote(found[0])}."
    return [Note(f"{text} Its results there mean little. Check the data and its encoding.", "warning")]
