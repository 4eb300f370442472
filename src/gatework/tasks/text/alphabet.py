"""Characters to tokens and back."""

import math
import sys

import numpy as np
import torch
from numpy.typing import NDArray

UNKNOWN = 0  # as a target, a character outside the alphabet; as an input, also the start of a text
MOST_CHARACTERS = 20_000
_CODES = sys.maxunicode + 1
_SURROGATES = range(0xD800, 0xE000)
_BLOCK = 2**22  # characters converted at once; whole, a text would take 12 bytes for each

Tokens = NDArray[np.int16]


class Alphabet:
    """Token `i + 1` stands for `characters[i]`."""

    def __init__(self, characters: str) -> None:
        self._tokens = {character: token for token, character in enumerate(characters, 1)}
        if not 0 < len(self._tokens) == len(characters) <= MOST_CHARACTERS:
            raise ValueError("an alphabet has distinct characters, and neither none nor too many")
        self.characters = characters
        self._table = np.zeros(_CODES, np.int16)
        self._table[_code_points(characters)] = np.arange(1, len(self))

    @classmethod
    def of(cls, text: str, earlier: str = "") -> "Alphabet":
        """The `earlier` characters, and then the text's others, commonest first."""
        counts = np.zeros(_CODES, np.int64)
        for start in range(0, len(text), _BLOCK):
            counts += np.bincount(_code_points(text[start : start + _BLOCK]), minlength=_CODES)
        counts[_SURROGATES.start : _SURROGATES.stop] = 0  # halves of characters, which cannot be printed
        counts[_code_points(earlier)] = 0
        seen = np.flatnonzero(counts)
        new = "".join(map(chr, seen[np.argsort(-counts[seen], kind="stable")]))
        return cls((earlier + new)[:MOST_CHARACTERS])

    def __len__(self) -> int:
        """The number of tokens, with the unknown one."""
        return len(self.characters) + 1

    @property
    def unknown_cost(self) -> float:
        """Nats that it takes to say which of Unicode's other characters an unknown token stands for."""
        return math.log(_CODES - len(_SURROGATES) - len(self.characters))

    def token(self, character: str) -> int:
        return self._tokens.get(character, UNKNOWN)

    def character(self, token: int) -> str:
        return self.characters[token - 1] if token != UNKNOWN else "\N{REPLACEMENT CHARACTER}"

    def encode(self, text: str) -> Tokens:
        tokens = np.empty(len(text), np.int16)
        for start in range(0, len(text), _BLOCK):
            tokens[start : start + _BLOCK] = self._table[_code_points(text[start : start + _BLOCK])]
        return tokens


def token_counts(tokens: Tokens, size: int) -> torch.Tensor:
    return torch.bincount(torch.from_numpy(tokens), minlength=size)


def _code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
