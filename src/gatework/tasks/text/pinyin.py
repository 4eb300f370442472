"""Which characters a run of typed pinyin letters may stand for."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from gatework.base.errors import InputError
from gatework.base.extras import import_extra
from gatework.base.wording import option, quote
from gatework.tasks.text.alphabet import UNKNOWN, Alphabet

MOST_LETTERS = 500
LONGEST_SYLLABLE = 6
SEPARATOR = "'"
_ABBREVIATED = 0.02  # the probability that only a syllable's start is typed
_RARE_READING = 0.002  # of a reading that no phrase of the dictionary has
_UNSEEN = (1e-3, 5e-5)  # shares of the unknown token, for GB 2312's common characters and for its others
_FULL_WIDTH = str.maketrans(",?!:;()", "，？！：；（）")
_NUMBERED_TONE = re.compile(r"(?<=[a-z])[1-5](?!\.?\d)")


class Candidates(NamedTuple):
    """Characters, their tokens, and the log-probability that each is meant by its token and typed so."""

    characters: str
    tokens: np.ndarray
    weights: np.ndarray


def normalise(letters: str) -> str:
    """In lower case, without tones, with v for ü, an apostrophe for a space, and Chinese punctuation."""
    if not isinstance(letters, str):
        raise InputError(f"{option('pinyin')} takes letters such as 'nihao', not {quote(letters)}.")
    if len(letters) > MOST_LETTERS:
        raise InputError(
            f"The pinyin has {len(letters):,} letters, and the limit is {MOST_LETTERS}. "
            "Convert a sentence at a time."
        )
    letters = _without_tones(letters.lower().replace("u:", "v"))
    letters = _NUMBERED_TONE.sub(SEPARATOR, letters)
    letters = re.sub(r"(?<!\d)\.", "。", letters).translate(_FULL_WIDTH)
    return re.sub(r"[\s'’]+", SEPARATOR, letters).lstrip(SEPARATOR)


class Syllabary:
    """The characters of an alphabet, and those of GB 2312 that it lacks, by their syllables' letters."""

    def __init__(self, alphabet: Alphabet) -> None:
        self._alphabet, self._readings = alphabet, defaultdict[str, dict[str, float]](dict)
        readings = _readings_of(alphabet.characters)
        if not readings:
            raise InputError(f"{option('pinyin')} needs a model that was trained on Chinese text.")
        unseen = {each: share for each, share in _standard_characters() if alphabet.token(each) == UNKNOWN}
        for character, own in (readings | _readings_of("".join(unseen))).items():
            for syllable, probability in own.items():
                self._readings[syllable][character] = probability * unseen.get(character, 1)
        self._starts = {each[:size] for each in self._readings for size in range(1, len(each) + 1)}
        self._candidates: dict[str, Candidates] = {}

    def endings(self, letters: str, is_last: bool) -> Iterator[tuple[int, Candidates]]:
        """Each way to read the end of `letters` as one character, with the place where that starts.

        A syllable is whole or an initial. If it `is_last`, it may also be unfinished.
        """
        if not "a" <= (last := letters[-1]) <= "z":  # digits and punctuation stand for themselves
            yield len(letters) - 1, Candidates(last, np.array([self._alphabet.token(last)]), np.zeros(1))
        for start in range(max(len(letters) - LONGEST_SYLLABLE, 0), len(letters)):
            if (typed := letters[start:]) in self._starts:
                is_initial = len(typed) == 1 or typed in ("zh", "ch", "sh")
                if is_initial or is_last or typed in self._readings:
                    yield start, self._spelled(typed, is_initial or is_last)

    def _spelled(self, typed: str, may_be_longer: bool) -> Candidates:
        if (key := typed + "*" * may_be_longer) not in self._candidates:
            found = dict(self._readings.get(typed, {}))
            for syllable, own in self._readings.items() if may_be_longer else ():
                if syllable != typed and syllable.startswith(typed):
                    for character, probability in own.items():
                        found[character] = found.get(character, 0) + _ABBREVIATED * probability
            characters = "".join(found)
            tokens = self._alphabet.encode(characters).astype(np.intp)
            self._candidates[key] = Candidates(characters, tokens, np.log([*found.values()]))
        return self._candidates[key]


def _readings_of(characters: str) -> dict[str, dict[str, float]]:
    """Each character's syllables. Their weights are their shares in the dictionary's phrases."""
    table, uses = import_extra("pypinyin.pinyin_dict", "pinyin").pinyin_dict, _uses_in_phrases()
    readings: dict[str, dict[str, float]] = {}
    for character in characters:
        spellings = table[ord(character)].split(",") if ord(character) in table else []
        total = sum(uses[character, each] for each in spellings) + 1
        for number, spelling in enumerate(spellings):
            # Phrases seldom hold the particles, such as 了 and 的, whose usual reading is listed first.
            share = max(uses[character, spelling] / total, _RARE_READING if number else 0.7)
            own = readings.setdefault(character, {})
            for syllable in _as_typed(spelling):
                own[syllable] = min(own.get(syllable, 0) + share, 1)
    return readings


@cache
def _as_typed(spelling: str) -> set[str]:
    """略 is typed as lve or lue, and 嗯, which is listed as n and ng, as en."""
    syllable = re.sub("^ng?$", "en", _without_tones(spelling))
    return {syllable, syllable.replace("ve", "ue")} if syllable.isascii() else set()


@cache
def _uses_in_phrases() -> Counter[tuple[str, str]]:
    phrases = import_extra("pypinyin.phrases_dict", "pinyin").phrases_dict
    return Counter(
        (character, spellings[0])
        for phrase, spelled in phrases.items()
        for character, spellings in zip(phrase, spelled, strict=False)
    )


def _standard_characters() -> Iterator[tuple[str, float]]:
    for row in range(0xB0, 0xF8):
        for column in range(0xA1, 0xFA if row == 0xD7 else 0xFF):
            yield bytes([row, column]).decode("gb2312"), _UNSEEN[row > 0xD7]


def _without_tones(text: str) -> str:
    marked = unicodedata.normalize("NFD", text).replace("u\u0308", "v")
    return unicodedata.normalize("NFC", re.sub("[\u0300\u0301\u0304\u030c]", "", marked))
