"""Sentences as indices, and batches of them."""

import string
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gatework.tasks.text.alphabet import Alphabet
from gatework.tasks.words.lexicon import WORD, Lexicon
from gatework.tasks.words.packing import Packing


class Batch(NamedTuple):
    """N words in packed order, with W distinct spellings of C characters in all."""

    packing: Packing
    places: np.ndarray  # (N,), of the words in their corpus
    features: Tensor  # (N, features)
    spellings: Tensor  # (N,), which of the W each word has
    characters: Tensor  # (C,), in packed order
    character_packing: Packing


class Corpus:
    """The words of all sentences, one after another. Each distinct spelling is analysed once.

    Args:
        sentences: The words of each.
        lexicon: Gives the indices.
        pairs: Whether pairs of neighbours are features.
    """

    def __init__(self, sentences: Sequence[Sequence[str]], lexicon: Lexicon, pairs: bool) -> None:
        index: dict[str, int] = {}
        numbers = (index.setdefault(word, len(index)) for word in chain.from_iterable(sentences))
        self.spellings = np.fromiter(numbers, np.int64)
        self.lengths = np.array([*map(len, sentences)], np.int64)
        self.starts = self.lengths.cumsum() - self.lengths
        self.characters, self.sizes = lexicon.spell([*index])
        blocks = zip(self.characters.split(2**14), self.sizes.split(2**14), strict=True)
        self.keys = torch.cat([lexicon.keys_of(*block) for block in blocks])
        self.features = lexicon.find(self.keys)
        self.pairs = lexicon.find(self.pair_keys()) if pairs else None

    @property
    def words(self) -> Tensor:
        """The lexicon's index of each word."""
        return self.features[:, WORD][self.spellings]

    def pair_keys(self) -> Tensor:
        words = self.words
        before, after = words.roll(1), words.roll(-1)
        starts = self.starts[self.lengths > 0]
        before[starts], after[starts - 1] = 0, 0
        return Lexicon.pair_keys(before, words, after)

    def batch(self, starts: np.ndarray, lengths: np.ndarray) -> Batch:
        """The runs of words with these starts and lengths."""
        packing = Packing(lengths)
        places = starts[packing.rows] + packing.steps
        distinct, spellings = np.unique(self.spellings[places], return_inverse=True)
        features = self.features.numpy()[self.spellings[places]]
        if self.pairs is not None:
            features = np.hstack([features, self.pairs.numpy()[places]])
        letters = Packing(self.sizes.numpy()[distinct])
        characters = self.characters.numpy()[distinct[letters.rows], letters.steps].astype(np.int64)
        tensors = map(torch.from_numpy, (features, spellings, characters))
        return Batch(packing, places, next(tensors), next(tensors), next(tensors), letters)


def learn_lexicon(sentences: Sequence[Sequence[str]], pairs: bool, earlier: Lexicon | None) -> Lexicon:
    """Every word, the affixes and shapes that several words share, and the pairs that recur."""
    spelled = "".join(dict.fromkeys(chain.from_iterable(sentences)))
    spelled += (
        string.ascii_letters + string.digits + "".join({*spelled}).swapcase()
    )  # so that these have a shape
    alphabet = Alphabet.of(spelled, earlier.alphabet.characters if earlier else "")
    lexicon = Lexicon(alphabet.characters, earlier.keys if earlier else torch.zeros(0, dtype=torch.int64))
    corpus = Corpus(sentences, lexicon, pairs=False)
    lexicon = lexicon.extended(*corpus.keys[:, WORD][corpus.spellings].unique(return_counts=True))
    lexicon = lexicon.extended(*_recurring(corpus.keys[:, WORD + 1 :], 3))
    if pairs:
        lexicon = lexicon.extended(*_recurring(Corpus(sentences, lexicon, pairs=False).pair_keys(), 2))
    return lexicon


def _recurring(keys: Tensor, least: int) -> tuple[Tensor, Tensor]:
    keys, counts = keys.unique(return_counts=True)
    return keys[counts >= least], counts[counts >= least]
