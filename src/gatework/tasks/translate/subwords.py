"""Sentences to subword tokens and back."""

import io
from collections import Counter
from collections.abc import Sequence

from gatework.base.extras import import_extra

PAD, UNKNOWN, START, END = range(4)
LONGEST_SENTENCE = 512  # subwords
_LONGEST_SUBWORD = 16
_MOST_CHARACTERS = 10_000
_MOST_MERGES = 12_000
_MOST_SENTENCES = 200_000  # that the merges are learned from
PLAIN_QUOTES = str.maketrans("‘’‚“”„«»", "'''" + '"""""')


class Subwords:
    """A SentencePiece vocabulary. `data` is its serialised form.

    `fold` drops differences of case, width and quotation marks. That suits what is read, not what is written.
    """

    def __init__(self, data: bytes, *, fold: bool) -> None:
        self.data, self._fold = data, fold
        self._processor = import_extra("sentencepiece", "translate").SentencePieceProcessor(model_proto=data)

    @classmethod
    def learn(cls, sentences: Sequence[str], *, fold: bool) -> "Subwords":
        """Byte-pair encoding, with more merges for more text."""
        sample = _prepared(sentences[:: -(-len(sentences) // _MOST_SENTENCES)], 1000, fold)
        sample.append(".")  # the trainer fails if folding leaves it nothing at all
        characters = Counter("".join(sample))
        merges = min(int(3 * characters.total() ** 0.5), _MOST_MERGES)
        kept = sum(number for _, number in characters.most_common(_MOST_CHARACTERS))
        model = io.BytesIO()
        import_extra("sentencepiece", "translate").SentencePieceTrainer.train(
            sentence_iterator=iter(sample),
            model_writer=model,
            model_type="bpe",
            vocab_size=min(len(characters), _MOST_CHARACTERS) + merges + 256,  # folding can add characters
            hard_vocab_limit=False,
            character_coverage=max(kept / characters.total(), 0.98),
            normalization_rule_name="nmt_nfkc_cf" if fold else "identity",
            max_sentencepiece_length=_LONGEST_SUBWORD,
            pad_id=PAD,
            unk_id=UNKNOWN,
            bos_id=START,
            eos_id=END,
            num_threads=1,
            minloglevel=2,
        )
        return cls(model.getvalue(), fold=fold)

    def __len__(self) -> int:
        return len(self._processor)

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """Each sentence's tokens, and then END. One that is far too long is cut, but stays too long."""
        cut = _prepared(sentences, 2 * LONGEST_SENTENCE * _LONGEST_SUBWORD, self._fold)
        return self._processor.encode(cut, add_eos=True, num_threads=1)

    def decode(self, tokens: Sequence[int]) -> str:
        return self._processor.decode(list(tokens))

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """Each token as text, in which ▁ stands for a space."""
        return self._processor.id_to_piece(list(tokens))


def _prepared(sentences: Sequence[str], longest: int, fold: bool) -> list[str]:
    return [each[:longest].translate(PLAIN_QUOTES) if fold else each[:longest] for each in sentences]
