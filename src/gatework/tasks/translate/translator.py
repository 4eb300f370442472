"""`Translator`: the public face of the translation task."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np
import torch
from torch import Tensor

from gatework.base.errors import InputError
from gatework.base.wording import count, quote
from gatework.data.text.pairs import Columns, Pairs, read_pairs, read_sentences, tidy
from gatework.tasks.cells import Cell
from gatework.tasks.estimator import Estimator
from gatework.tasks.model_file import FilePath, ModelFile, prefixed, rebuild, section
from gatework.tasks.options import whole_number
from gatework.tasks.training.loop import History
from gatework.tasks.translate import scores
from gatework.tasks.translate.corpus import MOST_STRETCH, prepare
from gatework.tasks.translate.network import Shape, TranslationNetwork
from gatework.tasks.translate.recipe import choose_recipe
from gatework.tasks.translate.search import search
from gatework.tasks.translate.subwords import END, LONGEST_SENTENCE, START, Subwords
from gatework.tasks.translate.training import train_network


@dataclass(frozen=True)
class _Record:
    """The settings in a model file."""

    options: dict[str, Any]
    shape: Shape
    stretch: Annotated[float, msgspec.Meta(gt=0, le=MOST_STRETCH)]
    columns: tuple[str, ...]
    history: History


class Alignment(NamedTuple):
    """In the subwords, ▁ stands for a space, and the last one is the end of the sentence."""

    translation: str
    source: list[str]
    target: list[str]
    weights: np.ndarray  # (layers, heads, len(target), len(source)); each row sums to 1


class Translator(Estimator):
    """Learns to translate from pairs of sentences.

    `source` and `target` pick a table's columns, by name or by number from 1. `hidden_size` and `epochs`
    follow from the amount of text unless they are given. `max_time` is in seconds. After `fit`, `network_`
    is the torch module, `source_subwords_` and `target_subwords_` its tokens, and `history_` the learning
    curve.
    """

    task: ClassVar[str] = "translate"

    def __init__(
        self,
        *,
        source: str | int | None = None,
        target: str | int | None = None,
        hidden_size: int | None = None,
        layers: int = 2,
        epochs: int | None = None,
        cell: Cell = "lstm",
        seed: int = 0,
        device: str | torch.device = "auto",
        max_time: float | None = None,
    ) -> None:
        super().__init__(cell, seed, device, max_time)
        self.source, self.target = source, target
        self.hidden_size, self.layers, self.epochs = hidden_size, layers, epochs

    def fit(self, *data: Any, checkpoint: FilePath | None = None, resume: bool = False) -> Self:
        """Train on tables (paths, DataFrames or lists of pairs), or on two matching files or lists.

        With `checkpoint`, unfinished work is kept there, and `resume` goes on with it.
        """
        clock, device = self._check_options(checkpoint, resume)
        pairs = self._read(data, Columns(self.source, self.target))
        corpus = prepare(pairs, int(self.seed), self.progress)
        sizes = (len(corpus.source_subwords), len(corpus.target_subwords))
        recipe = choose_recipe(corpus.tokens, sizes, self.cell, self.hidden_size, self.layers, self.epochs)
        content = (msgspec.json.encode(side) for side in (pairs.sources, pairs.targets))
        run = self._start_run(clock.share(0.99), content, checkpoint, resume)
        self.network_, self.history_ = train_network(corpus, recipe, run, device)
        self.source_subwords_, self.target_subwords_ = corpus.source_subwords, corpus.target_subwords
        self._stretch, self._columns = corpus.stretch, pairs.names
        self._protect(*data)
        return self

    def predict(self, data: Any, *, beam: int = 5, batch_size: int = 64) -> Any:
        """A string's translation; or a list, in order, for a list, a DataFrame, or the lines of a Path.

        A blank line gives a blank line. A `beam` of 1 takes the likeliest subword at each step.
        """
        self._check_fitted()
        lines = data.split("\n") if isinstance(data, str) else data
        sentences = read_sentences(lines, Columns(self.source, self.target, self._columns))
        translations = list(map(self.target_subwords_.decode, self._search(sentences, beam, batch_size)))
        return "\n".join(translations) if isinstance(data, str) else translations

    def evaluate(self, *data: Any, beam: int = 5) -> dict[str, Any]:
        """sacreBLEU's `bleu` and `chrf`, from 0 to 100, on data in any form that `fit` takes."""
        self._check_fitted()
        pairs = self._read(data, Columns(self.source, self.target, self._columns))
        return scores.score(pairs.sources, self.predict(pairs.sources, beam=beam), pairs.targets)

    @torch.no_grad()
    def align(self, sentence: str, *, beam: int = 5) -> Alignment:
        """A sentence's translation, with the attention that each of its subwords paid to the source."""
        self._check_fitted()
        [found], [source] = (
            self._search([tidy(sentence)], beam, 1),
            self.source_subwords_.encode([tidy(sentence)]),
        )
        inputs = (torch.tensor([row], device=self.network_.bias.device) for row in (source, [START, *found]))
        weights = self.network_(*inputs)[1][0].numpy(force=True)
        pieces = self.source_subwords_.pieces(source), self.target_subwords_.pieces([*found, END])
        return Alignment(self.target_subwords_.decode(found), *pieces, weights)

    def _read(self, data: tuple[Any, ...], columns: Columns) -> Pairs:
        pairs = read_pairs(data, columns)
        self.progress.show(pairs.notes)
        return pairs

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

    def _contents(self) -> tuple[_Record, Mapping[str, Tensor]]:
        record = _Record(
            self._lasting_options(), self.network_.shape, self._stretch, self._columns, self.history_
        )
        vocabularies = {"source": self.source_subwords_, "target": self.target_subwords_}
        stored = {
            name: torch.frombuffer(bytearray(each.data), dtype=torch.uint8)
            for name, each in vocabularies.items()
        }
        return record, prefixed(self.network_.state_dict(), "model") | prefixed(stored, "subwords")

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        """Use `gatework.load`, which turns any fault in the file into a clear error."""
        record = msgspec.convert(file.settings, _Record)
        source, target = (
            Subwords(file.tensors[f"subwords/{side}"].numpy().tobytes(), fold=side == "source")
            for side in ("source", "target")
        )
        if (len(source), len(target)) != (record.shape.source_tokens, record.shape.target_tokens):
            raise ValueError("its subwords do not fit its network")
        self = cls(**record.options)
        self.network_ = rebuild(lambda: TranslationNetwork(record.shape), section(file.tensors, "model"))
        self.source_subwords_, self.target_subwords_ = source, target
        self._stretch, self._columns, self.history_ = record.stretch, record.columns, record.history
        return self
