"""From a distribution over characters at each step to a transcript."""

import heapq
import math
from collections import defaultdict

import numpy as np

from gatework.tasks.transcribe.network import BLANK
from gatework.tasks.transcribe.priors import Context, Prior

_UNLIKELY = math.log(1e-3)  # a character below this is not tried at a step


def best_path(log_probabilities: np.ndarray, characters: str) -> str:
    """(steps, classes): the likeliest class of each step, with repeats merged and blanks removed."""
    path = log_probabilities.argmax(1)
    return "".join(
        characters[token - 1] for token in path[np.diff(path, prepend=BLANK) != 0] if token != BLANK
    )


class _Prefix:
    """A node of the tree of transcripts so far."""

    def __init__(self, parent: "_Prefix | None", token: int, bonus: float) -> None:
        self.parent, self.token, self.bonus = parent, token, bonus  # `bonus` is the prior's, summed
        self.children: dict[int, _Prefix] = {}
        self.context: Context | None = None

    def extended(self, token: int, prior: Prior | None) -> "_Prefix":
        if token not in self.children:
            if prior and self.context is None:
                earlier = self.parent and self.parent.context
                self.context = prior.advance(earlier[0], self.token) if earlier else prior.start()
            bonus = self.bonus + (float(self.context[1][token]) if self.context else 0.0)
            self.children[token] = _Prefix(self, token, bonus)
        return self.children[token]


def beam_search(log_probabilities: np.ndarray, characters: str, beam: int, prior: Prior | None = None) -> str:
    """CTC prefix search: it sums over all alignments of each of the `beam` best prefixes."""
    # For each prefix, the probabilities of ending in a blank and in its last character, up to a factor.
    kept = {_Prefix(None, BLANK, 0.0): [1.0, 0.0]}
    for scores in log_probabilities:
        likely = np.flatnonzero(scores > min(_UNLIKELY, scores.max() - 1))
        likely = likely[np.argsort(-scores[likely])[: beam + 1]]
        new: dict[_Prefix, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for token, chance in zip(likely.tolist(), np.exp(scores[likely]).tolist(), strict=True):
            for prefix, (after_blank, after_character) in kept.items():
                if token == BLANK:
                    new[prefix][0] += chance * (after_blank + after_character)
                elif token == prefix.token:  # it takes a blank to write a character twice
                    new[prefix][1] += chance * after_character
                    new[prefix.extended(token, prior)][1] += chance * after_blank
                else:
                    new[prefix.extended(token, prior)][1] += chance * (after_blank + after_character)
        ranked = {prefix: math.log(sum(ends)) + prefix.bonus for prefix, ends in new.items() if sum(ends)}
        best = heapq.nlargest(beam, ranked, key=ranked.__getitem__)
        scale = sum(new[best[0]])
        kept = {prefix: [end / scale for end in new[prefix]] for prefix in best}
    prefix, tokens = next(iter(kept)), []
    while prefix.parent:
        tokens.append(prefix.token)
        prefix = prefix.parent
    return "".join(characters[token - 1] for token in reversed(tokens))
