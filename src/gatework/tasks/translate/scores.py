"""BLEU and chrF, as sacreBLEU computes them."""

import re
from collections.abc import Sequence
from typing import Any

from gatework.base.extras import import_extra

_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff]")  # Thai to Khmer; kana
_HAN = re.compile("[\u3400-\u9fff]")


def tokenizer_for(references: Sequence[str]) -> str:
    """BLEU counts words. In a script without spaces, each sentence would be one word and score nothing."""
    for name, script in (("char", _UNSPACED), ("zh", _HAN)):
        if 2 * sum(bool(script.search(line)) for line in references) > len(references):
            return name
    return "13a"


def chrf(translations: list[str], references: list[str]) -> float:
    metrics = import_extra("sacrebleu.metrics", "translate")
    return metrics.CHRF().corpus_score(translations, [references]).score


def score(sources: list[str], translations: list[str], references: list[str]) -> dict[str, Any]:
    """The baseline leaves each sentence as it is."""
    metrics = import_extra("sacrebleu.metrics", "translate")
    bleu = metrics.BLEU(tokenize=tokenizer_for(references), references=[references], force=True)
    return {
        "sentences": len(sources),
        "bleu": bleu.corpus_score(translations, None).score,
        "chrf": chrf(translations, references),
        "baseline_bleu": bleu.corpus_score(sources, None).score,
        "signature": str(bleu.get_signature()),
    }
