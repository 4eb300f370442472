"""`LanguageModel`: the public face of the text task."""

import math
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile
from typing import Any, Self, overload

import msgspec
from torch import Tensor

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.overwriting import FilePath
from gatework.base.wording import count, option, quote
from gatework.data.text.running_text import Text, gather_text, split_lines, with_line_feeds
from gatework.tasks.estimator import Estimator, paths_among
from gatework.tasks.footprint import Footprint
from gatework.tasks.model_file import prefixed, rebuild, section
from gatework.tasks.options import MOST_SEED, whole_number
from gatework.tasks.scripts import scripts_of, unseen_script
from gatework.tasks.text.alphabet import UNKNOWN, Alphabet, token_counts
from gatework.tasks.text.bigrams import Bigrams, are_pairs, count_pairs
from gatework.tasks.text.conversion import Converter
from gatework.tasks.text.network import Shape, TextNetwork
from gatework.tasks.text.pinyin import normalise
from gatework.tasks.text.reader import Reader
from gatework.tasks.text.recipe import choose_recipe
from gatework.tasks.text.sampling import continuation
from gatework.tasks.text.scoring import score
from gatework.tasks.text.suggestions import Suggester, Suggestion
from gatework.tasks.text.training import train_network

SHORTEST_TEXT = 100
LONGEST_OUTPUT = 10**8
_LONGEST_COMPLETION = 80


@dataclass(frozen=True)
class _Record:
    characters: str
    shape: Shape


@dataclass(kw_only=True, eq=False, repr=False)
class LanguageModel(Estimator[TextNetwork]):
    """Learns which character comes next, in any script. It also takes the options of `Estimator`.

    Args:
        hidden_size: Units in a layer. By default it follows from the length of the text.
        layers: Recurrent layers.
        epochs: Passes over the text. By default it follows from its length.

    Attributes:
        alphabet_: The characters that the model knows, and their tokens.
    """

    hidden_size: int | None = None
    layers: int = 1
    epochs: int | None = None

    task = "text"
    structural = ("cell", "hidden_size", "layers")

    def fit(
        self,
        *data: Text | Iterable[Text],
        checkpoint: FilePath | None = None,
        resume: bool = False,
        warm_start: bool = False,
    ) -> Self:
        """Train on running text.

        Args:
            *data: Paths or strings, or lists of them.
            checkpoint: A file in which unfinished training is kept.
            resume: Go on from that file.
            warm_start: Go on training this model, instead of starting from random weights.
        """
        session = self._begin(checkpoint, resume, warm_start)
        text = self.read(*data)
        if len(text.strip()) < SHORTEST_TEXT:
            raise InputError(
                f"The text has {count(len(text.strip()), 'character')}, and training needs {SHORTEST_TEXT}. "
                "Give more text, or check the path."
            )
        earlier = self.network_ if warm_start else None
        alphabet = Alphabet.of(text, self.alphabet_.characters if warm_start else "")
        tokens = alphabet.encode(text)
        counts = token_counts(tokens, len(alphabet))
        self.progress.note(
            f"Read {count(len(text), 'character')}, {int((counts > 0).sum()):,} of them different."
        )
        hidden = earlier.shape.hidden if earlier else self.hidden_size
        recipe = choose_recipe(len(tokens), len(alphabet), self.cell, hidden, self.layers, self.epochs)
        if warm_start:
            counts[: len(self._counts)] += self._counts
        run = self._run(session, [alphabet.characters.encode(), tokens], 0.98)
        network, history, held_out = train_network(
            tokens, alphabet, counts, recipe, run, session.device, earlier
        )
        self.__dict__ = self.__getstate__()
        self.alphabet_: Alphabet = alphabet
        self._counts: Tensor = counts
        self._pairs: Tensor | None = self._pairs if warm_start else None
        if "CJK" in self._scripts:  # only pinyin needs them
            self._pairs = count_pairs(tokens, self._pairs)
        paths = paths_among(*data)
        return self._finish(network, history, held_out, Footprint.of([text], paths), paths)

    def read(self, *data: Text | Iterable[Text], encoding: str | None = None) -> str:
        """The text, as the model is given it.

        Args:
            *data: Paths or strings, or lists of them. Each starts on a new line.
            encoding: That of the files. By default it is detected.
        """
        notes: list[Note] = []
        text = gather_text(*data, encoding=encoding or self.encoding, notes=notes)
        self.progress.show(notes)
        return text

    def generate(
        self,
        prompt: str = "",
        length: int = 500,
        *,
        temperature: float = 0.8,
        top_p: float = 1,
        seed: int | None = None,
    ) -> str:
        """The `length` characters that follow `prompt`.

        Args:
            prompt: The text to continue.
            length: How many characters to add.
            temperature: 0 always takes the likeliest character, and 1 draws from the model as it is.
            top_p: Draw only from the likeliest characters that hold this share of the probability.
            seed: The same seed gives the same text.
        """
        return "".join(self.stream(prompt, length, temperature=temperature, top_p=top_p, seed=seed))

    def stream(
        self,
        prompt: str = "",
        length: int = 500,
        *,
        temperature: float = 0.8,
        top_p: float = 1,
        seed: int | None = None,
    ) -> Iterator[str]:
        """What `generate` returns, a character at a time as it is drawn. It takes the same arguments."""
        length = whole_number("length", length, 0, LONGEST_OUTPUT)
        seed = None if seed is None else whole_number("seed", seed, 0, MOST_SEED)
        if not (isinstance(temperature, numbers.Real) and 0 <= float(temperature) < math.inf):
            raise InputError(
                f"{option('temperature')} cannot be {quote(temperature)}. Give a number of 0 or more."
            )
        if not (isinstance(top_p, numbers.Real) and 0 < float(top_p) <= 1):
            raise InputError(
                f"--top-p / top_p= cannot be {quote(top_p)}. Give a number above 0, and at most 1."
            )
        reader, prompt = self._reader.copy(), _typed(prompt)
        self.progress.show(unseen_script([prompt], self._scripts))
        return islice(
            continuation(reader, self.alphabet_, prompt, float(temperature), float(top_p), seed), length
        )

    def suggest(
        self, prefix: str, top: int = 5, *, length: int = 1, pinyin: str | None = None
    ) -> list[Suggestion]:
        """The `top` likeliest next characters, as (text, probability), likeliest first.

        Call it after each keystroke with all that is typed: only what has changed is read.

        Args:
            prefix: What has been typed so far.
            top: How many to offer.
            length: Let each grow to this many characters, for as long as the model is sure of them.
            pinyin: Letters typed after the prefix, as whole syllables or initials. Each suggestion spells
                all of them in Chinese characters, and its probability is its share among such spellings.
        """
        top, length = whole_number("top", top, 1, 10**6), whole_number("length", length, 1, 100)
        letters = "" if pinyin is None else normalise(pinyin)
        if letters and length > 1:
            raise InputError(f"With pinyin, the letters decide the length. Leave out {option('length')}.")
        if letters:
            suggestions = self._converter(_typed(prefix), letters, top)
        else:
            suggestions = self._suggester(_typed(prefix), top, length)
        if prefix and self.alphabet_.token(prefix[-1]) == UNKNOWN:
            self.progress.show(unseen_script([prefix], self._scripts))
        return suggestions

    @overload
    def predict(self, data: str) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def predict(
        self, data: os.PathLike[str] | Iterable[str], *, encoding: str | None = None
    ) -> list[str]: ...
    def predict(self, data: Text | Iterable[str], *, encoding: str | None = None) -> str | list[str]:
        """The likeliest rest of each line, up to 80 characters.

        Args:
            data: A string, which gives a string; or a list of lines, or a `Path` to a file of them.
            encoding: That of the file. By default it is detected.
        """
        if isinstance(data, str):
            return self.predict([data])[0]
        reader, is_file = self._reader.copy(), isinstance(data, os.PathLike)
        lines = split_lines(self.read(data, encoding=encoding)) if is_file else [*map(_typed, data)]  # type: ignore[arg-type]
        self.progress.show(unseen_script(lines, self._scripts))
        rests = (continuation(reader, self.alphabet_, line, 0, 1, None) for line in lines)
        return ["".join(takewhile("\n".__ne__, islice(rest, _LONGEST_COMPLETION))) for rest in rests]

    def evaluate(self, *data: Text | Iterable[Text], encoding: str | None = None) -> dict[str, Any]:
        """`loss` in nats for each character of the text, beside that of the characters' frequencies alone.

        Args:
            *data: Paths or strings, or lists of them.
            encoding: That of the files. By default it is detected.
        """
        self._check_fitted()
        if not (text := self.read(*data, encoding=encoding)):
            raise InputError("The text is empty, so there is nothing to score.")
        self._check_unseen(Footprint.of([text], paths_among(*data)))
        self.progress.show(unseen_script([text], self._scripts))
        return score(self.network_, self.alphabet_, self._counts, self.alphabet_.encode(text))

    def __getstate__(self) -> dict[str, Any]:
        """Without the streams, which hold machine code and copied weights, and are made on demand."""
        made = ("_reader", "_suggester", "_converter", "_scripts")
        return {name: value for name, value in self.__dict__.items() if name not in made}

    @cached_property
    def _reader(self) -> Reader:
        self._check_fitted()
        return Reader(self.network_)

    @cached_property
    def _suggester(self) -> Suggester:
        return Suggester(self._reader.copy(), self.alphabet_)

    @cached_property
    def _converter(self) -> Converter:
        self._check_fitted()
        bigrams = None if self._pairs is None else Bigrams(self._pairs, len(self.alphabet_))
        return Converter(self._reader, self.alphabet_, bigrams)

    @cached_property
    def _scripts(self) -> frozenset[str]:
        return scripts_of(self.alphabet_.characters, self._counts[1:].tolist())

    def _record(self) -> tuple[_Record, Mapping[str, Tensor]]:
        tensors = prefixed(self.network_.state_dict(), "model") | {"counts": self._counts}
        if self._pairs is not None:
            tensors["pairs"] = self._pairs
        return _Record(self.alphabet_.characters, self.network_.shape), tensors

    def _restore(self, settings: dict[str, Any], tensors: Mapping[str, Tensor]) -> TextNetwork:
        record = msgspec.convert(settings, _Record)
        alphabet, counts = Alphabet(record.characters), tensors["counts"].long()
        if record.shape.tokens != len(alphabet) or counts.shape != (len(alphabet),) or counts.min() < 0:
            raise ValueError("its alphabet does not fit its network")
        if (pairs := tensors.get("pairs")) is not None and not are_pairs(pairs, len(alphabet)):
            raise ValueError("its pairs of characters do not fit its alphabet")
        self.alphabet_, self._counts, self._pairs = alphabet, counts, pairs
        return rebuild(lambda: TextNetwork(record.shape), section(tensors, "model"))


def _typed(text: object) -> str:
    if not isinstance(text, str):
        raise InputError(f"The text to continue must be a string, not a {type(text).__name__}.")
    return with_line_feeds(text)
