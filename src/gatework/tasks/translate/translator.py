"""`Translator`: the public face of the translation task."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

import msgspec
import numpy as np
import torch
from torch import Tensor

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.overwriting import FilePath
from gatework.base.progress import Progress
from gatework.base.wording import count, quote
from gatework.data.text.pairs import PairOptions, Pairs, read_pairs, read_sentences, tidy
from gatework.tasks.estimator import Estimator, HeldOut, paths_among
from gatework.tasks.footprint import Footprint
from gatework.tasks.model_file import prefixed, rebuild, section
from gatework.tasks.options import whole_number
from gatework.tasks.scripts import scripts_of, unseen_script
from gatework.tasks.translate import scores
from gatework.tasks.translate.corpus import MOST_STRETCH, Corpus, prepare
from gatework.tasks.translate.network import Shape, TranslationNetwork
from gatework.tasks.translate.recipe import choose_recipe
from gatework.tasks.translate.search import search
from gatework.tasks.translate.subwords import END, LONGEST_SENTENCE, START, Subwords
from gatework.tasks.translate.training import train_network

_MOST_SCORED = 200  # held-out sentences


@dataclass(frozen=True)
class _Record:
    shape: Shape
    stretch: Annotated[float, msgspec.Meta(gt=0, le=MOST_STRETCH)]
    columns: tuple[str, ...]


class Alignment(NamedTuple):
    """In the subwords, ▁ stands for a space, and the last one is the end of the sentence."""

    translation: str
    source: list[str]
    target: list[str]
    weights: np.ndarray  # (layers, heads, len(target), len(source)); each row sums to 1


@dataclass(kw_only=True, eq=False, repr=False)
class Translator(Estimator[TranslationNetwork]):
    """Learns to translate from pairs of sentences. It also takes the options of `Estimator`.

    Args:
        source: The column to translate from: a name, or a number from 1.
        target: The column to translate into. By default the two are a table's first columns of text.
        hidden_size: Units in a layer. By default it follows from the amount of text.
        layers: Recurrent layers in the encoder, and in the decoder.
        epochs: Passes over the data. By default it follows from the amount of text.
        sheet: The sheet of a workbook.

    Attributes:
        source_subwords_: The source's tokenizer.
        target_subwords_: The target's tokenizer.
    """

    source: str | int | None = None
    target: str | int | None = None
    hidden_size: int | None = None
    layers: int = 2
    epochs: int | None = None
    sheet: str | None = None

    task = "translate"
    structural = ("cell", "hidden_size", "layers")

    def fit(
        self, *data: Any, checkpoint: FilePath | None = None, resume: bool = False, warm_start: bool = False
    ) -> Self:
        """Train on pairs of sentences.

        Args:
            *data: Tables (paths, DataFrames or lists of pairs), or two line-aligned files or lists.
            checkpoint: A file in which unfinished training is kept.
            resume: Go on from that file.
            warm_start: Go on training this model, instead of starting from random weights.
        """
        session = self._begin(checkpoint, resume, warm_start)
        pairs = self._pairs(data, self._reading(PairOptions), self._columns if warm_start else ())
        earlier = self.network_ if warm_start else None
        subwords = (self.source_subwords_, self.target_subwords_) if warm_start else None
        corpus = prepare(pairs, int(self.seed), self.progress, subwords)
        sizes = (len(corpus.source_subwords), len(corpus.target_subwords))
        width = earlier.shape.width if earlier else self.hidden_size
        recipe = choose_recipe(corpus.tokens, sizes, self.cell, width, self.layers, self.epochs)
        run = self._run(session, map(msgspec.json.encode, (pairs.sources, pairs.targets)), 0.99)
        network, history = train_network(corpus, recipe, run, session.device, earlier)
        self.source_subwords_: Subwords = corpus.source_subwords
        self.target_subwords_: Subwords = corpus.target_subwords
        self._columns: tuple[str, ...] = pairs.names
        self._stretch, paths = corpus.stretch, paths_among(*data)
        vars(self).pop("_scripts", None)
        held_out = _held_out(network, corpus, pairs)
        return self._finish(network, history, held_out, Footprint.of(pairs.sources, paths), paths)

    def read(self, data: Any, **reading: Any) -> list[str]:
        """The sentences to translate: one for each line or row, blank ones too.

        Args:
            data: A string, a list of them, a DataFrame, or a `Path`.
            **reading: `source`, `target`, `encoding` or `sheet`, where this data differs from training's.
        """
        self._check_fitted()
        notes: list[Note] = []
        lines = data.split("\n") if isinstance(data, str) else data
        sentences = read_sentences(lines, self._later_options(reading), self._columns, notes=notes)
        self.progress.show([*notes, *unseen_script(sentences, self._scripts)])
        return sentences

    def predict(self, data: Any, *, beam: int = 5, batch_size: int = 64, **reading: Any) -> Any:
        """A string's translation, or else a list of translations in order. A blank line gives a blank line.

        Args:
            data: As for `read`.
            beam: Hypotheses that the search keeps. 1 is greedy decoding.
            batch_size: Sentences that are translated together. It does not change the result.
            **reading: As for `read`.
        """
        found = self._search(self.read(data, **reading), beam, batch_size)
        translations = list(map(self.target_subwords_.decode, found))
        return "\n".join(translations) if isinstance(data, str) else translations

    def evaluate(self, *data: Any, beam: int = 5, **reading: Any) -> dict[str, Any]:
        """sacreBLEU's `bleu` and `chrf`, from 0 to 100, beside the BLEU of the untranslated text.

        Args:
            *data: As for `fit`.
            beam: As for `predict`.
            **reading: As for `read`.
        """
        self._check_fitted()
        pairs = self._pairs(data, self._later_options(reading), self._columns)
        self._check_unseen(Footprint.of(pairs.sources, paths_among(*data)))
        return scores.score(pairs.sources, self.predict(pairs.sources, beam=beam), pairs.targets)

    @torch.no_grad()
    def align(self, sentence: str, *, beam: int = 5) -> Alignment:
        """A sentence's translation, with the attention that each of its subwords paid to the source.

        Args:
            sentence: What to translate.
            beam: As for `predict`.
        """
        self._check_fitted()
        [found], [source] = (
            self._search([tidy(sentence)], beam, 1),
            self.source_subwords_.encode([tidy(sentence)]),
        )
        inputs = (torch.tensor([row], device=self.network_.bias.device) for row in (source, [START, *found]))
        weights = self.network_(*inputs)[1][0].numpy(force=True)
        pieces = self.source_subwords_.pieces(source), self.target_subwords_.pieces([*found, END])
        return Alignment(self.target_subwords_.decode(found), *pieces, weights)

    def _later_options(self, given: dict[str, Any]) -> PairOptions:
        kept = [] if given.keys() & {"source", "target"} else ["source", "target"]
        return self._reading(PairOptions, given, kept=[*kept, "sheet"])

    def _pairs(self, data: tuple[Any, ...], options: PairOptions, like: tuple[str, ...]) -> Pairs:
        listed = (
            len(data) == 1 and isinstance(data[0], list) and all(isinstance(x, os.PathLike) for x in data[0])
        )
        pairs = read_pairs(data[0] if listed else data, options, like)
        self.progress.show(pairs.notes)
        return pairs

    @cached_property
    def _scripts(self) -> frozenset[str]:
        return scripts_of(self.source_subwords_.pieces([*range(len(self.source_subwords_))]))

    def _search(self, sentences: list[str], beam: int, batch_size: int) -> list[list[int]]:
        """The target tokens for each sentence. One that is repeated is translated once."""
        beam, batch_size = whole_number("beam", beam, 1, 64), whole_number("batch_size", batch_size, 1, 4096)
        distinct = list(dict.fromkeys(sentences))
        sources = {}
        for sentence, tokens in zip(distinct, self.source_subwords_.encode(distinct), strict=True):
            if len(tokens) > LONGEST_SENTENCE:
                raise InputError(
                    f"Sentence {sentences.index(sentence) + 1:,}, {quote(sentence)}, has more than "
                    f"{count(LONGEST_SENTENCE, 'subword')}, which is the limit. "
                    "Put each sentence on its own line."
                )
            if tokens != [END]:
                sources[sentence] = tokens
        found = search(self.network_, list(sources.values()), beam, self._stretch, batch_size, self.progress)
        translations = dict(zip(sources, found, strict=True))
        return [translations.get(sentence, []) for sentence in sentences]

    def _record(self) -> tuple[_Record, Mapping[str, Tensor]]:
        tensors = prefixed(self.network_.state_dict(), "model")
        for side, subwords in (("source", self.source_subwords_), ("target", self.target_subwords_)):
            tensors[f"subwords/{side}"] = torch.frombuffer(bytearray(subwords.data), dtype=torch.uint8)
        return _Record(self.network_.shape, self._stretch, self._columns), tensors

    def _restore(self, settings: dict[str, Any], tensors: Mapping[str, Tensor]) -> TranslationNetwork:
        record = msgspec.convert(settings, _Record)
        source, target = (
            Subwords(tensors[f"subwords/{side}"].numpy().tobytes(), fold=side == "source")
            for side in ("source", "target")
        )
        if (len(source), len(target)) != (record.shape.source_tokens, record.shape.target_tokens):
            raise ValueError("its subwords do not fit its network")
        self.source_subwords_, self.target_subwords_ = source, target
        self._stretch, self._columns = record.stretch, record.columns
        return rebuild(lambda: TranslationNetwork(record.shape), section(tensors, "model"))


def _held_out(network: TranslationNetwork, corpus: Corpus, pairs: Pairs) -> HeldOut | None:
    """By greedy decoding. chrF is steadier than BLEU on so few sentences."""
    if not (rows := corpus.validation[:: len(corpus.validation) // _MOST_SCORED + 1].tolist()):
        return None
    sources, references = [pairs.sources[row] for row in rows], [pairs.targets[row] for row in rows]
    found = search(network, corpus.source_subwords.encode(sources), 1, corpus.stretch, 256, Progress())
    value = scores.chrf([*map(corpus.target_subwords.decode, found)], references)
    sample, baseline = count(len(rows), "held-out sentence"), scores.chrf(sources, references)
    return HeldOut("chrF", value, True, sample, baseline, "The untranslated text")
