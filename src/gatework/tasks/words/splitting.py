"""Cuts a plain sentence into words, as far as possible in the way that the training data was cut."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

_CLITIC = re.compile(r"n['’]t|['’](s|re|ve|ll|d|m)|[^\W\d]{1,6}['’]", re.IGNORECASE)
_ABBREVIATION = re.compile(r"[^\W\d]{1,4}\.")
_INITIALS = re.compile(r"([^\W\d]\.){2,}|[A-HJ-Z]\.")
_INNER_HYPHEN = re.compile(r"(?<=[^\W\d])(-)(?=\w)")
_PARTING = re.compile(r"(\.{2,}|-{2,}|[—…()\[\]\"“”，。、；：！？]|(?<=[^\W\d])[,;](?=[^\W\d]))")
_MOST_KEPT = 500


@dataclass(frozen=True)
class Splitter:
    """Spaces part words, and punctuation at either end of one stands alone.

    Attributes:
        abbreviations: In lower case, the words that keep their full stop, such as "mr.".
        clitics: Likewise, the parts that stand alone, such as "n't" and "l'".
        hyphens: Whether a hyphen within a word stands alone.
    """

    abbreviations: tuple[str, ...] = ()
    clitics: tuple[str, ...] = ()
    hyphens: bool = False

    @classmethod
    def of(cls, sentences: Iterable[list[str]], earlier: "Splitter | None" = None) -> "Splitter":
        words = [word for sentence in sentences for word in sentence]
        distinct = {_folded(word) for word in {*words}}
        abbreviations, clitics = (
            {*filter(pattern.fullmatch, distinct)} for pattern in (_ABBREVIATION, _CLITIC)
        )
        hyphenated = sum(bool(_INNER_HYPHEN.search(word)) for word in words if "-" in word)
        earlier = earlier or cls(hyphens=words.count("-") > 2 * hyphenated)
        return cls(
            tuple(sorted({*earlier.abbreviations, *abbreviations})[:_MOST_KEPT]),
            tuple(sorted({*earlier.clitics, *clitics})[:_MOST_KEPT]),
            earlier.hyphens,
        )

    def __call__(self, sentence: str) -> list[str]:
        words: list[str] = []
        for piece in _PARTING.sub(r" \1 ", sentence).split():
            words += [piece] if piece.isalnum() or not piece.strip(piece[0]) else self._split(piece)
        return words

    def _split(self, piece: str) -> list[str]:
        start, stop = 0, len(piece)
        while start < stop and _is_mark(piece[start]):
            if (
                piece[start] in "#@-+." and piece[start + 1 : start + 2].isalnum()
            ):  # a tag, a name or a number
                break
            start += 1
        while start < stop and _is_mark(piece[stop - 1]):
            stop -= 1
        if piece[stop : stop + 1] == ".":
            dotted = piece[start : stop + 1]
            stop += bool(_INITIALS.fullmatch(dotted) or _folded(dotted) in self.abbreviations)
        if start and _folded(piece[start - 1 : stop]) in self.clitics:
            start -= 1
        parts = _INNER_HYPHEN.split(piece[start:stop]) if self.hyphens else [piece[start:stop]]
        middle = [word for part in parts for word in self._without_clitic(part) if word]
        return [*piece[:start], *middle, *piece[stop:]]

    def _without_clitic(self, word: str) -> list[str]:
        if "'" in (folded := _folded(word)):
            for clitic in self.clitics:
                if clitic.endswith("'") and folded.startswith(clitic):
                    return [word[: len(clitic)], word[len(clitic) :]]
                if not clitic.endswith("'") and folded.endswith(clitic):
                    return [word[: -len(clitic)], word[-len(clitic) :]]
        return [word]


def split_characters(sentence: str) -> list[str]:
    return [*"".join(sentence.split())]


def _is_mark(character: str) -> bool:
    return unicodedata.category(character)[0] in "PS"


def _folded(word: str) -> str:
    return word.lower().replace("’", "'")
