"""Pairs of sentences as tokens, divided for training and validation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gatework.base.errors import InputError
from gatework.base.progress import Progress
from gatework.base.wording import count, quote
from gatework.data.text.pairs import Pairs
from gatework.tasks.blocks.batches import Rows, group_by_size
from gatework.tasks.translate.batches import Sentences
from gatework.tasks.translate.subwords import LONGEST_SENTENCE, UNKNOWN, Subwords

MOST_STRETCH = 50.0
_MOST_HELD_OUT = 400  # source sentences
_FEWEST_HELD_OUT = 10


@dataclass(frozen=True)
class Corpus:
    source_subwords: Subwords
    target_subwords: Subwords
    sources: Sentences
    targets: Sentences
    training: Rows
    validation: Rows

    @property
    def tokens(self) -> int:
        """In the training pairs: the mean of the two languages."""
        return int((self.sources.lengths + self.targets.lengths)[self.training].sum()) // 2

    @property
    def stretch(self) -> float:
        """How many times as long as its source a translation may grow."""
        ratios = (self.targets.lengths / self.sources.lengths)[self.training]
        return float(np.clip(np.quantile(ratios, 0.99), 2, MOST_STRETCH))

    def batches(self, rows: Rows, tokens: int, generator: np.random.Generator) -> list[Rows]:
        """`rows` in batches of like length, with about this many tokens on either side, in random order."""
        source, target = self.sources.lengths, self.targets.lengths
        order = rows[np.lexsort((source[rows] + 3 * generator.random(len(rows)), target[rows]))]
        batches = group_by_size(order, (source + target) / 2, tokens)
        return [batches[i] for i in generator.permutation(len(batches))]


def prepare(
    pairs: Pairs, seed: int, progress: Progress, subwords: tuple[Subwords, Subwords] | None
) -> Corpus:
    """A warm start keeps the source's and the target's `subwords`."""
    held = hold_out(pairs.sources, seed)
    seen = np.flatnonzero(~held).tolist()
    source_subwords, target_subwords = subwords or (
        Subwords.learn([pairs.sources[row] for row in seen], fold=True),
        Subwords.learn([pairs.targets[row] for row in seen], fold=False),
    )
    sources, targets = (
        Sentences(source_subwords.encode(pairs.sources)),
        Sentences(target_subwords.encode(pairs.targets)),
    )
    unknown = max((side.tokens == UNKNOWN).mean() for side in (sources, targets))
    if subwords and unknown > 0.01:
        progress.warn(
            f"The model's vocabulary cannot spell {unknown:.0%} of this text, and cannot grow. "
            "For another language or script, train a new model."
        )
    fits = np.maximum(sources.lengths, targets.lengths) <= LONGEST_SENTENCE
    if 2 * fits[seen].sum() < len(seen):
        raise InputError(
            f"Most pairs have over {LONGEST_SENTENCE} subwords, which is the limit. "
            "Put each sentence on its own line."
        )
    example = f"{quote(pairs.sources[0])} → {quote(pairs.targets[0])}"
    progress.note(f"Read {count(len(held), 'pair')}, such as {example}.")
    if not fits.all():
        progress.note(f"Left out {count(int((~fits).sum()), 'pair')} with over {LONGEST_SENTENCE} subwords.")
    training, validation = np.flatnonzero(fits & ~held), np.flatnonzero(fits & held)
    return Corpus(source_subwords, target_subwords, sources, targets, training, validation)


def hold_out(sources: Sequence[str], seed: int) -> np.ndarray:
    """Whether each row is for validation. All translations of one sentence fall on the same side."""
    numbers: dict[str, int] = {}
    groups = [numbers.setdefault(re.sub(r"\W", "", source.casefold()), len(numbers)) for source in sources]
    size = min(len(numbers) // 20, _MOST_HELD_OUT)
    chosen = np.random.default_rng(seed).choice(
        len(numbers), size if size >= _FEWEST_HELD_OUT else 0, replace=False
    )
    return np.isin(groups, chosen)
