"""What an input method offers as its user types."""

import threading
from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gatework.tasks.text.alphabet import Alphabet
from gatework.tasks.text.reader import Reader

_UNDO = 32  # characters that can be deleted without reading the text again
_SURE = 0.5  # a suggestion grows while its next character is at least this likely


class Suggestion(NamedTuple):
    text: str
    probability: float  # that the prefix goes on with all of `text`


class _Mark(NamedTuple):
    length: int
    state: Any
    output: NDArray[np.float32]


class Suggester:
    """Keeps the states after the end of the last prefix, so that a keystroke costs one step at any length."""

    def __init__(self, reader: Reader, alphabet: Alphabet) -> None:
        self._reader, self._alphabet = reader, alphabet
        output = reader.restart()
        self._start = _Mark(0, reader.stream.state, output)
        self._marks: deque[_Mark] = deque(maxlen=_UNDO)
        self._text = ""
        self._lock = threading.Lock()

    def __call__(self, prefix: str, top: int, length: int) -> list[Suggestion]:
        with self._lock:
            mark = self._read(prefix)
            chances = self._chances(mark.output)
            top = min(top, len(chances))
            likeliest = np.argpartition(chances, -top)[-top:].tolist()
            found = [self._extend(mark, index, float(chances[index]), length) for index in likeliest]
        return sorted(found, key=lambda each: (-each.probability, each.text))

    def after(self, prefix: str) -> tuple[Any, NDArray[np.float32]]:
        """The state and the output of the recurrent layers."""
        with self._lock:
            return self._read(prefix)[1:]

    def _read(self, prefix: str) -> _Mark:
        reader, marks = self._reader, self._marks
        while marks and not prefix.startswith(self._text[: marks[-1].length]):
            marks.pop()
        self._text = prefix
        mark = marks[-1] if marks else self._start
        reader.stream.state = mark.state
        recent = max(mark.length, len(prefix) - _UNDO)
        reader.skim(self._alphabet.encode(prefix[mark.length : recent]))
        for length, character in enumerate(prefix[recent:], recent + 1):
            output = reader.step(self._alphabet.token(character))
            marks.append(mark := _Mark(length, reader.stream.state, output))
        return mark

    def _chances(self, output: NDArray[np.float32]) -> NDArray[np.float32]:
        """For each character of the alphabet. What they leave short of 1 is the chance of an unknown one."""
        logits = self._reader.logits(output)
        weights = np.exp(logits - logits.max())
        return weights[1:] / weights.sum()

    def _extend(self, mark: _Mark, index: int, probability: float, length: int) -> Suggestion:
        characters = self._alphabet.characters
        text = characters[index]
        if length > 1:
            self._reader.stream.state = mark.state
        while len(text) < length and text[-1] != "\n":
            chances = self._chances(self._reader.step(index + 1))
            index = int(chances.argmax())
            if chances[index] < _SURE:
                break
            text, probability = text + characters[index], probability * float(chances[index])
        return Suggestion(text, probability)
