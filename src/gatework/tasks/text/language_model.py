"""`LanguageModel`: the public face of the text task."""

import math
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile
from typing import Any, ClassVar, Self, overload

import msgspec
import torch
from torch import Tensor

from gatework.base.errors import InputError
from gatework.base.wording import count, option, quote
from gatework.data.text.running_text import Text, gather_text, read_text, split_lines, with_line_feeds
from gatework.tasks.cells import Cell
from gatework.tasks.estimator import MOST_SEED, Estimator
from gatework.tasks.model_file import FilePath, ModelFile, prefixed, rebuild, section
from gatework.tasks.options import whole_number
from gatework.tasks.text.alphabet import Alphabet, token_counts
from gatework.tasks.text.network import Shape, TextNetwork
from gatework.tasks.text.reader import Reader
from gatework.tasks.text.recipe import choose_recipe
from gatework.tasks.text.sampling import continuation
from gatework.tasks.text.scoring import score
from gatework.tasks.text.suggestions import Suggester, Suggestion
from gatework.tasks.text.training import train_network
from gatework.tasks.training.loop import History

SHORTEST_TEXT = 100
LONGEST_OUTPUT = 10**8
_LONGEST_COMPLETION = 80


@dataclass(frozen=True)
class _Record:
    """The settings in a model file."""

    options: dict[str, Any]
    characters: str
    shape: Shape
    history: History


class LanguageModel(Estimator):
    """Learns which character comes next, in any script.

    `hidden_size` and `epochs` follow from the length of the text unless they are given. `max_time` is in
    seconds. After `fit`, `network_` is the torch module, `alphabet_` its tokens, and `history_` the
    learning curve.
    """

    task: ClassVar[str] = "text"

    def __init__(
        self,
        *,
        hidden_size: int | None = None,
        layers: int = 1,
        epochs: int | None = None,
        cell: Cell = "lstm",
        seed: int = 0,
        device: str | torch.device = "auto",
        max_time: float | None = None,
    ) -> None:
        super().__init__(cell, seed, device, max_time)
        self.hidden_size, self.layers, self.epochs = hidden_size, layers, epochs

    def fit(
        self, *data: Text | Iterable[Text], checkpoint: FilePath | None = None, resume: bool = False
    ) -> Self:
        """Train on paths or strings, or lists of them.

        With `checkpoint`, unfinished work is kept there, and `resume` goes on with it.
        """
        clock, device = self._check_options(checkpoint, resume)
        text = gather_text(*data)
        if len(text.strip()) < SHORTEST_TEXT:
            raise InputError(
                f"The text has {count(len(text.strip()), 'character')}, and training needs {SHORTEST_TEXT}. "
                "Give more text, or check the path."
            )
        alphabet = Alphabet.of(text)
        tokens = alphabet.encode(text)
        recipe = choose_recipe(
            len(tokens), len(alphabet), self.cell, self.hidden_size, self.layers, self.epochs
        )
        self.progress.note(
            f"Read {count(len(text), 'character')}, {len(alphabet.characters):,} of them different."
        )
        run = self._start_run(clock.share(0.98), [alphabet.characters.encode(), tokens], checkpoint, resume)
        network, history = train_network(tokens, alphabet, recipe, run, device)
        self._adopt(network, alphabet, token_counts(tokens, len(alphabet)), history)
        self._protect(*data)
        return self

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

        Temperature 0 always takes the likeliest character, and 1 draws from the model as it is. `top_p`
        draws only from the likeliest characters that hold this share of the probability. A seed makes the
        text repeatable.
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
        """What `generate` returns, a character at a time as it is drawn."""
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
        return islice(
            continuation(reader, self.alphabet_, prompt, float(temperature), float(top_p), seed), length
        )

    def suggest(self, prefix: str, top: int = 5, *, length: int = 1) -> list[Suggestion]:
        """The `top` likeliest next characters, as (text, probability), likeliest first.

        With a greater `length`, each grows into a word or phrase for as long as the model is sure of it.
        Call it after each keystroke with all that is typed: only what has changed is read.
        """
        top, length = whole_number("top", top, 1, 10**6), whole_number("length", length, 1, 100)
        return self._suggester(_typed(prefix), top, length)

    @overload
    def predict(self, data: str) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, data: os.PathLike[str] | Iterable[str]) -> list[str]: ...
    def predict(self, data: Text | Iterable[str]) -> str | list[str]:
        """The likeliest rest of the line, up to 80 characters: for a string, a list, or a Path's lines."""
        if isinstance(data, str):
            return "".join(takewhile("\n".__ne__, self.stream(data, _LONGEST_COMPLETION, temperature=0)))
        lines = split_lines(read_text(data)) if isinstance(data, os.PathLike) else data
        return [self.predict(_typed(line)) for line in lines]

    def evaluate(self, *data: Text | Iterable[Text]) -> dict[str, Any]:
        """`loss` in nats for each character of the text, beside that of the characters' frequencies alone."""
        self._check_fitted()
        if not (text := gather_text(*data)):
            raise InputError("The text is empty, so there is nothing to score.")
        return score(self.network_, self.alphabet_, self._counts, self.alphabet_.encode(text))

    def _adopt(self, network: TextNetwork, alphabet: Alphabet, counts: Tensor, history: History) -> None:
        self.__dict__ = self.__getstate__()
        self.network_, self.alphabet_, self._counts, self.history_ = network, alphabet, counts, history

    def __getstate__(self) -> dict[str, Any]:
        """Without the streams, which hold machine code and copied weights, and are made on demand."""
        return {name: value for name, value in self.__dict__.items() if name not in ("_reader", "_suggester")}

    @cached_property
    def _reader(self) -> Reader:
        self._check_fitted()
        return Reader(self.network_)

    @cached_property
    def _suggester(self) -> Suggester:
        return Suggester(self._reader.copy(), self.alphabet_)

    def _contents(self) -> tuple[_Record, Mapping[str, Tensor]]:
        record = _Record(
            self._lasting_options(), self.alphabet_.characters, self.network_.shape, self.history_
        )
        return record, prefixed(self.network_.state_dict(), "model") | {"counts": self._counts}

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        """Use `gatework.load`, which turns any fault in the file into a clear error."""
        record = msgspec.convert(file.settings, _Record)
        alphabet, counts = Alphabet(record.characters), file.tensors["counts"].long()
        if record.shape.tokens != len(alphabet) or counts.shape != (len(alphabet),) or counts.min() < 0:
            raise ValueError("its alphabet does not fit its network")
        network = rebuild(lambda: TextNetwork(record.shape), section(file.tensors, "model"))
        self = cls(**record.options)
        self._adopt(network, alphabet, counts, record.history)
        return self


def _typed(text: object) -> str:
    if not isinstance(text, str):
        raise InputError(f"The text to continue must be a string, not a {type(text).__name__}.")
    return with_line_feeds(text)
