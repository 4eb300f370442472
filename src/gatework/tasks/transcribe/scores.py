"""Error rates: the edits that turn transcripts into their references, over the references' length."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rapidfuzz.distance import Levenshtein


def error_rate(found: Sequence[Sequence[str]], references: Sequence[Sequence[str]]) -> float:
    return sum(map(Levenshtein.distance, found, references)) / sum(map(len, references))


def baseline_rate(references: Sequence[str]) -> float:
    """The character error rate of always giving the commonest transcript."""
    return error_rate([Counter(references).most_common(1)[0][0]] * len(references), references)


def score(found: Sequence[str], references: Sequence[str]) -> dict[str, Any]:
    return {
        "examples": len(references),
        "cer": error_rate(found, references),
        "wer": error_rate([text.split() for text in found], [text.split() for text in references]),
        "accuracy": sum(map(str.__eq__, found, references)) / len(references),
        "baseline_cer": baseline_rate(references),
    }
