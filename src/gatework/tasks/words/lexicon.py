"""From words to the indices of their characters and features, in tensor operations that export as they are.

A feature is a word in lower case with its digits as 0, a prefix or a suffix of that, the word's shape, or a
pair of neighbours. Each has a whole number as its key, and the lexicon lists the keys that training met.
"""

import unicodedata
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from gatework.tasks.text.alphabet import Alphabet

LETTERS = 24  # of a longer word, the first and the last 12 are read
WORD, AFFIXES, SHAPES = 0, slice(1, 8), slice(8, 10)  # columns of a word's features
_SUFFIXES, _PREFIXES = (1, 2, 3, 4), (1, 2, 3)
_PAIRS = 10  # the column of the pair that ends in a word; the next is of the pair that starts with it
_KINDS = {"Lu": 1, "Lt": 1, "Ll": 2, "Nd": 3, "Pd": 4, "Po": 5, "Lo": 6}  # by Unicode category; else 7
_MOST_FEATURES = 250_000  # that one run of training adds, of words and of pairs


def code_points(words: Sequence[str]) -> Tensor:
    """(W, LETTERS), padded with zeros."""
    half = LETTERS // 2
    cut = [word if len(word) <= LETTERS else word[:half] + word[-half:] for word in words]
    return torch.from_numpy(np.array(cut, f"<U{LETTERS}").view("<i4").reshape(-1, LETTERS))


class Lexicon(nn.Module):
    """The characters and features that a model knows. Index 0 stands for any other.

    Args:
        characters: Character `i` has index `i + 1`.
        keys: (F,). Feature `i` has index `i + 1`.
    """

    folded: Tensor
    kinds: Tensor
    multipliers: Tensor

    def __init__(self, characters: str, keys: Tensor) -> None:
        super().__init__()
        self.alphabet, self.keys = Alphabet(characters), keys
        self._sorted, self._order = torch.cat([torch.tensor([-1]), keys]).sort()
        folded = [ord("0" if each.isdecimal() else each.lower()[0]) for each in characters]
        kinds = [_KINDS.get(unicodedata.category(each), 7) for each in characters]
        self.register_buffer("folded", torch.tensor([1, *folded]))
        self.register_buffer("kinds", torch.tensor([7, *kinds]))
        # Below 2**27, so that a word's sum is exact even in a runtime that adds in float64.
        multipliers = [pow(48_271, 5 + position**2, 2**27 - 39) for position in range(LETTERS)]
        self.register_buffer("multipliers", torch.tensor(multipliers))

    def __len__(self) -> int:
        return len(self.keys) + 1

    def spell(self, words: Sequence[str]) -> tuple[Tensor, Tensor]:
        """(W, LETTERS) characters, and (W,) lengths."""
        points = code_points(words)
        characters = self.alphabet.encode(points.numpy().tobytes().decode("utf-32-le", "surrogatepass"))
        return torch.from_numpy(characters).view(-1, LETTERS), (points > 0).sum(1).clamp_min(1)

    def keys_of(self, characters: Tensor, lengths: Tensor) -> Tensor:
        """(W, 10), from what `spell` gives. An affix as long as its word is empty."""
        characters, lengths, positions = characters.long(), lengths[:, None], torch.arange(LETTERS)
        within = (positions < lengths).long()
        folded, kinds = self.folded[characters] * within, self.kinds[characters] * within
        forwards = folded * self.multipliers
        backwards = folded.gather(1, (lengths - 1 - positions[:4]).clamp_min(0)) * self.multipliers[:4]
        keys = [forwards.sum(1, keepdim=True)]
        for terms, sizes in ((backwards, _SUFFIXES), (forwards, _PREFIXES)):
            keys += [terms[:, :size].sum(1, keepdim=True) * (lengths > size).long() for size in sizes]
        # The shape: the kind of the first character, and which kinds follow. Then that with the length.
        later = (kinds[:, 1:, None] == positions[1:8]).long().sum(1).clamp_max(1)
        shape = kinds[:, :1] + (later * torch.tensor([8 << bit for bit in range(7)])).sum(1, keepdim=True)
        keys += [shape, shape * 16 + lengths.clamp_max(10)]
        return torch.cat(keys, 1) * 16 + positions[:_PAIRS]

    @staticmethod
    def pair_keys(before: Tensor, words: Tensor, after: Tensor) -> Tensor:
        """(..., 2), from the indices of words and of their neighbours, with 0 where there is none."""
        pairs = torch.stack([before * 2**28 + words, words * 2**28 + after], -1)
        return pairs * 16 + torch.tensor([_PAIRS, _PAIRS + 1])

    def find(self, keys: Tensor) -> Tensor:
        """The index of each key."""
        places = torch.searchsorted(self._sorted, keys).clamp_max(len(self.keys))
        return self._order[places] * (self._sorted[places] == keys)

    def extended(self, keys: Tensor, counts: Tensor) -> "Lexicon":
        """With those of these distinct keys that are new at the end, commonest first."""
        keys = keys[counts.argsort(descending=True, stable=True)]
        new = keys[self.find(keys) == 0][:_MOST_FEATURES]
        return Lexicon(self.alphabet.characters, torch.cat([self.keys, new]))
