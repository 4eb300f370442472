"""From pinyin to characters: a beam search that the language model steers, a keystroke at a time."""

import threading
from typing import Any, NamedTuple

import numpy as np

from gatework.base.errors import InputError
from gatework.base.wording import quote
from gatework.tasks.text.alphabet import Alphabet
from gatework.tasks.text.bigrams import Bigrams
from gatework.tasks.text.pinyin import SEPARATOR, Syllabary
from gatework.tasks.text.reader import Reader
from gatework.tasks.text.suggestions import Suggester, Suggestion

BEAM = 16
_BIGRAM_WEIGHT = 0.5


class _Beam(NamedTuple):
    """The best n spellings of the letters up to one place."""

    texts: list[str]
    scores: np.ndarray  # (n,), log-probabilities of the text and the letters together
    states: np.ndarray  # (n, states, layers, H)
    following: np.ndarray  # (n, V), log-probabilities of the next token


class _Extension(NamedTuple):
    score: float
    token: int
    state: np.ndarray  # before the token


class Converter:
    """Keeps a beam for each letter, so a keystroke costs one step of a stream with a row for each text."""

    def __init__(self, reader: Reader, alphabet: Alphabet, bigrams: Bigrams | None) -> None:
        self._alphabet, self._bigrams = alphabet, bigrams
        self._syllabary, self._reader = Syllabary(alphabet), reader
        self._context, self._stream = Suggester(reader.copy(), alphabet), reader.stream.fork([0] * BEAM)
        self._opening = "\n" if "\n" in alphabet.characters else ""
        self._prefix: str | None = None
        self._letters, self._beams = "", list[_Beam | None]()
        self._lock = threading.Lock()

    def __call__(self, prefix: str, letters: str, top: int) -> list[Suggestion]:
        """`letters` are normalised, and there is at least one."""
        is_open, letters = not letters.endswith(SEPARATOR), letters.rstrip(SEPARATOR)
        with self._lock:
            if prefix != self._prefix:
                state, output = self._context.after(context := prefix or self._opening)
                following = self._following(output[None], np.array([self._alphabet.token(context[-1:])]))
                start = _Beam([""], np.zeros(1), _rows(state), following)
                self._prefix, self._beams = prefix, [start]
            del self._beams[len(letters) :]
            while not letters.startswith(self._letters[: len(self._beams) - 1]):
                self._beams.pop()
            self._letters = letters
            for stop in range(len(self._beams), len(letters)):
                if letters[stop - 1] == SEPARATOR:
                    self._beams.append(self._beams[-1])
                else:
                    self._beams.append(self._advance(self._extensions(letters[:stop], False, BEAM)[0]))
            found, total = self._extensions(letters, is_open, max(top, BEAM))
            if not found:
                read = max(place for place, beam in enumerate(self._beams) if beam)
                raise InputError(
                    f"No pinyin syllable fits at {quote(letters[read:])} in {quote(letters)}. Correct it."
                )
        return [Suggestion(text, float(np.exp(each.score - total))) for text, each in found.items()][:top]

    def _extensions(self, letters: str, is_last: bool, most: int) -> tuple[dict[str, _Extension], float]:
        """The best spellings of `letters`, best first, and the log of the summed probability of all."""
        found: dict[str, _Extension] = {}
        total = -np.inf
        for start, (characters, tokens, weights) in self._syllabary.endings(letters, is_last):
            if not (beam := self._beams[start]):
                continue
            scores = (beam.following[:, tokens] + weights + beam.scores[:, None]).ravel()
            total = np.logaddexp(total, np.log(np.exp(scores - scores.max()).sum()) + scores.max())
            for index in np.argpartition(-scores, min(most, len(scores)) - 1)[:most].tolist():
                row, column = divmod(index, len(tokens))
                text, score = beam.texts[row] + characters[column], scores[index]
                if text in found:  # the same characters from another division of the letters
                    score = np.logaddexp(score, found[text].score)
                found[text] = _Extension(score, tokens[column], beam.states[row])
        return dict(sorted(found.items(), key=lambda item: (-item[1].score, item[0]))[:most]), total

    def _advance(self, found: dict[str, _Extension]) -> _Beam | None:
        if not found:
            return None
        scores, tokens, states = map(np.array, zip(*found.values(), strict=True))
        rows = np.arange(BEAM) % len(found)
        self._stream.state = [*states[rows].transpose(1, 2, 0, 3)]
        outputs = self._stream.step(self._reader.inputs(tokens[rows]))[: len(found)]
        return _Beam([*found], scores, _rows(self._stream.state), self._following(outputs, tokens))

    def _following(self, outputs: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """(n, V) scores of the next token, from the layers' (n, H) outputs after these n tokens."""
        scores = self._reader.log_probabilities(outputs)
        if self._bigrams is None:
            return scores
        return (1 - _BIGRAM_WEIGHT) * scores + _BIGRAM_WEIGHT * self._bigrams.log_probabilities(tokens)


def _rows(state: Any) -> np.ndarray:
    """A stream's state, with the batch first."""
    parts = state if isinstance(state, tuple) else (state,)
    return np.stack([part.numpy() for part in parts]).transpose(2, 0, 1, 3)
