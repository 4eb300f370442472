"""`WordTagger`: the public face of the word tagging task."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, compress, pairwise
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import torch
from torch import Tensor

from gatework.base.errors import InputError
from gatework.base.overwriting import FilePath
from gatework.base.wording import count, listing, option, quote
from gatework.data.text.tagged import (
    UNSPACED,
    Sentences,
    WordOptions,
    holds_tagged_words,
    read_tagged,
    read_untagged,
)
from gatework.tasks.estimator import Estimator, HeldOut, paths_among
from gatework.tasks.footprint import Footprint
from gatework.tasks.model_file import build_within_limit, inherit, prefixed, rebuild, section
from gatework.tasks.options import check_epochs, whole_number
from gatework.tasks.scripts import scripts_of, unseen_script
from gatework.tasks.training.loop import seeded
from gatework.tasks.words import scores, training
from gatework.tasks.words.corpus import Corpus, learn_lexicon
from gatework.tasks.words.decoding import best_labels, mean_loss
from gatework.tasks.words.lexicon import Lexicon
from gatework.tasks.words.network import MOST_MEMBERS, Shape, WordNetwork
from gatework.tasks.words.scheme import Scheme, spans_of
from gatework.tasks.words.splitting import Splitter, split_characters

_LARGE = 1_000_000  # words, from which a wider network pays


@dataclass(frozen=True)
class _Record:
    shape: Shape
    scheme: Scheme
    splitter: Splitter
    characters: str
    segments: bool
    scripts: tuple[str, ...]
    integers: bool = False


@dataclass(kw_only=True, eq=False, repr=False)
class WordTagger(Estimator[WordNetwork]):
    """Learns a tag for each word: entities, parts of speech, or word boundaries.

    It also takes the options of `Estimator`.

    Args:
        label: The column of tags, by its name or its number from 1. By default it is UPOS, or the last.
        text: The column of words. By default it is the first, or the one after the words' numbers.
        format: "conll", "slashes" (word/TAG) or "segmented" (spaces show word boundaries). By default it is
            detected.
        hidden_size: Units in each direction of a layer. By default it follows from the amount of data.
        layers: Recurrent layers over the words.
        epochs: Passes over the data. By default it follows from the amount of data.
        members: Networks whose scores are averaged. By default there are 3, or fewer on much data.

    Attributes:
        scheme_: The tags that it knows, and how they mark spans.
        segments_: Whether it learned word boundaries from segmented text.
    """

    label: str | int | None = None
    text: str | int | None = None
    format: str | None = None
    hidden_size: int | None = None
    layers: int = 1
    epochs: float | None = None
    members: int | None = None

    task = "words"
    structural = ("cell", "hidden_size", "layers", "members")

    @classmethod
    def claims(cls, paths: Sequence[Path]) -> bool:
        """Whether `train tag` should train this class on these files, and not a `Tagger`."""
        return any(map(holds_tagged_words, paths[:1]))

    def fit(
        self,
        data: Any,
        tags: Sequence[Sequence[Any]] | None = None,
        *,
        checkpoint: FilePath | None = None,
        resume: bool = False,
        warm_start: bool = False,
    ) -> Self:
        """Train on tagged sentences.

        Args:
            data: Paths, a DataFrame with a word in each row, or a list of sentences. A sentence is a list of
                words or of (word, tag) pairs, or a string with spaces between its words. Strings without
                `tags` teach word boundaries.
            tags: A list for each sentence, unless `data` has them.
            checkpoint: A file in which unfinished training is kept.
            resume: Go on from that file.
            warm_start: Go on training this model, instead of starting from random weights.
        """
        session, epochs = self._begin(checkpoint, resume, warm_start), check_epochs(self.epochs)
        read = self._tagged(data, tags, self._reading(WordOptions), warm_start)
        words, tags = [*filter(None, read.words)], [*filter(None, read.tags)]
        if len(distinct := {*chain.from_iterable(tags)}) < 2 and not warm_start:
            raise InputError(
                f"Every word has the tag {listing(distinct)}, so there is nothing to learn. "
                f"Check the data, or name its column of tags with {option('label')}."
            )
        scheme = Scheme.of(tags, self.scheme_ if warm_start else None)
        self.progress.note(_summary(words, scheme, read.segmented))
        if read.integers and not warm_start:
            self.progress.note("Numbers mark no spans. For entities, give their names, such as B-PER.")

        held = training.held_out_rows(len(words))
        kept, held_words, held_tags = (
            [*compress(words, ~held)],
            [*compress(words, held)],
            [*compress(tags, held)],
        )
        by_character = self.network_.shape.by_character if warm_start else _are_characters(words)
        lexicon = learn_lexicon(kept, by_character, self._lexicon if warm_start else None)
        corpus, labels = Corpus(kept, lexicon, by_character), scheme.encode([*compress(tags, ~held)])
        shape = self._shape(lexicon, scheme, by_character, len(labels), warm_start)
        with seeded(int(self.seed)):
            network = build_within_limit(lambda: WordNetwork(shape, training.DROPOUT))
        commonest = scores.commonest_labels(corpus.words.numpy(), labels, len(lexicon))
        if warm_start:
            inherit(network, self.network_.state_dict())
            absent = np.bincount(corpus.words.numpy(), minlength=len(lexicon))[: len(self._commonest)] == 0
            commonest[np.flatnonzero(absent)] = self._commonest[absent]

        held_corpus = Corpus(held_words, lexicon, by_character)

        def scored(found: np.ndarray) -> dict[str, Any]:
            return scores.score(scheme.decode(found, held_corpus.lengths), held_tags, scheme.has_spans)

        def quality() -> float:
            return scores.headline(scored(best_labels(network, scheme.allowed(), held_corpus)))

        def validate() -> float:
            """The loss breaks ties, as when a few held-out sentences are all right early on."""
            nats = mean_loss(network, scheme.allowed(), held_corpus, scheme.encode(held_tags))
            return 1 - quality() + 1e-4 * nats

        run = self._run(session, map(msgspec.msgpack.encode, (words, tags)), 0.98)
        network.to(session.device)
        history = training.train_network(
            network, scheme.allowed(), corpus, labels, validate if held_words else None, epochs, run
        )
        held_out = None
        if held_words:
            baseline = scored(commonest[held_corpus.words.numpy()])
            held_out = HeldOut(
                "F1" if baseline.get("spans") else "Accuracy",
                quality(),
                True,
                count(len(held_words), "held-out sentence"),
                scores.headline(baseline),
                f"Each {'character' if by_character else 'word'}'s commonest tag",
            )
        self._splitter: Splitter = Splitter.of(words, self._splitter if warm_start else None)
        scripts = scripts_of({*chain.from_iterable(words)})
        self._scripts: frozenset[str] = scripts | self._scripts if warm_start else scripts
        self.scheme_: Scheme = scheme
        self.segments_: bool = read.segmented
        self._integers: bool = read.integers and (not warm_start or self._integers)
        self._lexicon: Lexicon = lexicon
        self._commonest: np.ndarray = commonest
        paths = paths_among(data)
        return self._finish(network, history, held_out, _footprint(words, paths), paths)

    def read(self, data: Any, **reading: Any) -> Sentences:
        """The sentences in the data, cut into the `words` that get a tag each.

        Args:
            data: As for `fit`, with any tags ignored; or plain sentences, as strings or as a file's lines.
            **reading: `text`, `format` (which may be "plain") or `encoding`, where these files need them.
        """
        self._check_fitted()
        if isinstance(data, Sentences):
            return data
        split = split_characters if self.network_.shape.by_character else self._splitter
        options = self._reading(WordOptions, reading, kept=["text"])
        read = read_untagged(data, options, {*self.scheme_.tags}, split)
        self.progress.show(read.notes)
        self._check_script(read.words)
        return read

    def predict(self, data: Any, **reading: Any) -> list[list[Any]]:
        """For each sentence, the tag of each word: an integer if training's were, and otherwise a string.

        Args:
            data: As for `read`.
            **reading: As for `read`.
        """
        corpus = self._corpus(self.read(data, **reading).words)
        tags = self.scheme_.decode(best_labels(self.network_, self.scheme_.allowed(), corpus), corpus.lengths)
        return [[*map(int, each)] for each in tags] if self._integers else tags

    def tag(self, data: Any, **reading: Any) -> list[list[tuple[str, Any]]]:
        """For each sentence, its (word, tag) pairs.

        Args:
            data: As for `read`.
            **reading: As for `read`.
        """
        read = self.read(data, **reading)
        return [[*zip(*each, strict=True)] for each in zip(read.words, self.predict(read), strict=True)]

    def find(self, data: Any, **reading: Any) -> list[list[dict[str, Any]]]:
        """For each sentence, its spans, each with its `text`, its `type`, and its words' `start` and `stop`.

        Args:
            data: As for `read`.
            **reading: As for `read`.
        """
        read = self.read(data, **reading)
        if not self.scheme_.has_spans:
            raise InputError(f"This model's tags, such as {listing(self.scheme_.tags, 3)}, mark no spans.")
        glue = "" if self.network_.shape.by_character else " "
        return [
            [{"text": glue.join(words[span.start : span.stop])} | span._asdict() for span in spans_of(tags)]
            for words, tags in zip(read.words, self.predict(read), strict=True)
        ]

    def segment(self, data: Any, **reading: Any) -> list[list[str]]:
        """For each sentence, its words, by a model that learned word boundaries.

        A space between two narrow characters, as in "New York", stays a boundary. Other spaces are ignored.
        A run of ASCII letters and digits is never cut.

        Args:
            data: As for `read`.
            **reading: As for `read`.
        """
        read = self.read(data, **reading)
        if not (self.scheme_.has_spans and self.network_.shape.by_character):
            raise InputError("This model has not learned word boundaries. Train one on segmented text.")
        sentences = []
        for characters, tags, line in zip(read.words, self.predict(read), read.lines, strict=True):
            cuts = {0, len(tags), *(end for span in spans_of(tags) for end in span[:2])}
            cuts -= {
                at
                for at, pair in enumerate(map("".join, pairwise(characters)), 1)
                if pair.isascii() and pair.isalnum()
            }
            for place in [*accumulate(map(len, (line or "").split()))][:-1]:
                if all(
                    unicodedata.east_asian_width(each) == "Na" for each in characters[place - 1 : place + 1]
                ):
                    cuts.add(place)
            sentences.append(["".join(characters[start:stop]) for start, stop in pairwise(sorted(cuts))])
        return sentences

    def evaluate(
        self, data: Any, tags: Sequence[Sequence[Any]] | None = None, **reading: Any
    ) -> dict[str, Any]:
        """`accuracy` for words and `f1` for spans, beside a `baseline`: each word's commonest tag.

        Args:
            data: As for `fit`.
            tags: As for `fit`.
            **reading: `label`, `text`, `format` or `encoding`, where these files differ from training's.
        """
        self._check_fitted()
        options = self._reading(WordOptions, reading, kept=["label", "text", "format"])
        read, scheme = self._tagged(data, tags, options, trained=True), self.scheme_
        self._check_unseen(_footprint([*filter(None, read.words)], paths_among(data)))
        self._check_script(read.words)
        grown = Scheme.of(read.tags, scheme)
        if unknown := grown.types[len(scheme.types) :]:
            self.progress.warn(f"The model has not learned {listing(unknown)}. They count as errors.")
        corpus = self._corpus(read.words)
        true = grown.decode(
            grown.encode(read.tags), corpus.lengths
        )  # in the model's scheme, whatever the file's
        words = corpus.words.numpy()
        found, baseline = (
            scores.score(scheme.decode(labels, corpus.lengths), true, scheme.has_spans)
            for labels in (best_labels(self.network_, scheme.allowed(), corpus), self._commonest[words])
        )
        if (
            read.segmented and found["precision"] <= 0.4 * found["recall"]
        ):  # their ratio is that of the counts
            self.progress.warn(
                "The data has far fewer words than the model finds. Check that it is segmented."
            )
        sizes = {"sentences": len(read.words), "words": len(words), "unknown_words": int((words == 0).sum())}
        return (
            sizes
            | found
            | {"baseline": {name: baseline[name] for name in ("accuracy", "f1") if name in baseline}}
        )

    def _shape(
        self, lexicon: Lexicon, scheme: Scheme, by_character: bool, words: int, warm_start: bool
    ) -> Shape:
        hidden, members = 128 if words < _LARGE else 256, training.choose_members(words)
        if warm_start:
            hidden, members = self.network_.shape.hidden, self.network_.shape.members
        if self.hidden_size is not None:
            hidden = whole_number("hidden_size", self.hidden_size, 1, 4096)
        if self.members is not None:
            members = whole_number("members", self.members, 1, MOST_MEMBERS)
        layers, sizes = (
            whole_number("layers", self.layers, 1, 8),
            (len(lexicon.alphabet), len(lexicon), len(scheme)),
        )
        return Shape(self.cell, *sizes, hidden, layers, by_character, members)

    def _tagged(self, data: Any, tags: Any, options: WordOptions, trained: bool) -> Sentences:
        read = read_tagged(data, tags, options, {*self.scheme_.tags} if trained else ())
        self.progress.show(read.notes)
        if trained and read.segmented and self.scheme_.types != ("",):
            raise InputError("This data shows only word boundaries, and the model has learned other tags.")
        return read

    def _corpus(self, sentences: Sequence[Sequence[str]]) -> Corpus:
        return Corpus(sentences, self._lexicon, self.network_.shape.by_character)

    def _check_script(self, sentences: list[list[str]]) -> None:
        sample, glue = sentences[:1000], "" if self.network_.shape.by_character else " "
        self.progress.show(unseen_script([*map(glue.join, sample)], self._scripts))
        unspaced = [word for word in chain.from_iterable(sample) if UNSPACED.match(word)]
        if sum(map(len, unspaced)) > 5 * len(unspaced):
            self.progress.warn(
                f"{quote(max(unspaced, key=len))} was taken as one word. Put spaces between the words first, "
                "as a model trained on segmented text does."
            )

    def _record(self) -> tuple[_Record, Mapping[str, Tensor]]:
        characters, scripts = self._lexicon.alphabet.characters, tuple(sorted(self._scripts))
        record = _Record(
            self.network_.shape,
            self.scheme_,
            self._splitter,
            characters,
            self.segments_,
            scripts,
            self._integers,
        )
        tensors = {"keys": self._lexicon.keys, "commonest": torch.from_numpy(self._commonest)}
        return record, prefixed(self.network_.state_dict(), "model") | tensors

    def _restore(self, settings: dict[str, Any], tensors: Mapping[str, Tensor]) -> WordNetwork:
        record = msgspec.convert(settings, _Record)
        lexicon, shape = Lexicon(record.characters, tensors["keys"].long()), record.shape
        commonest = tensors["commonest"].long().numpy()
        sizes = len(lexicon.alphabet), len(lexicon), len(record.scheme)
        if sizes != (shape.characters, shape.features, shape.labels) or commonest.shape != (shape.features,):
            raise ValueError("its words or its tags do not fit its network")
        self.scheme_, self.segments_, self._splitter = record.scheme, record.segments, record.splitter
        self._scripts, self._integers = frozenset(record.scripts), record.integers
        self._lexicon, self._commonest = lexicon, commonest.clip(0, shape.labels - 1)
        return rebuild(lambda: WordNetwork(shape), section(tensors, "model"))


def _are_characters(sentences: list[list[str]]) -> bool:
    return sum(len(word) == 1 for each in sentences for word in each) > 0.95 * sum(map(len, sentences))


def _summary(sentences: list[list[str]], scheme: Scheme, segmented: bool) -> str:
    size = count(sum(map(len, sentences)), "character" if segmented else "word")
    if segmented:
        kind = "spaces as word boundaries"
    elif scheme.has_spans:
        kind = f"spans in the {scheme.name} scheme: {listing(scheme.types)}"
    else:
        kind = f"{count(len(scheme), 'tag')}: {listing(scheme.types)}"
    return f"Read {size} in {count(len(sentences), 'sentence')}, with {kind}."


def _footprint(sentences: list[list[str]], paths: Sequence[FilePath]) -> Footprint:
    return Footprint.of([*map(" ".join, sentences)], paths)
