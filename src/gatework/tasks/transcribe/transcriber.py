"""`Transcriber`: the public face of the transcription task."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import msgspec
import numpy as np
from torch import Tensor

from gatework.base.errors import InputError
from gatework.base.overwriting import FilePath
from gatework.base.wording import count, listing
from gatework.data.media.clips import ClipOptions, Clips, read_clips
from gatework.data.media.decoding import SUFFIXES
from gatework.tasks.estimator import Estimator, HeldOut, load, paths_among
from gatework.tasks.footprint import Footprint
from gatework.tasks.model_file import build_within_limit, inherit, prefixed, rebuild, section
from gatework.tasks.options import check_epochs, whole_number
from gatework.tasks.text.alphabet import MOST_CHARACTERS
from gatework.tasks.text.language_model import LanguageModel
from gatework.tasks.training.loop import seeded
from gatework.tasks.transcribe import scores, training
from gatework.tasks.transcribe.decoding import beam_search
from gatework.tasks.transcribe.features import MOST_RATE
from gatework.tasks.transcribe.network import Shape, TranscriptionNetwork
from gatework.tasks.transcribe.pictures import log_probabilities, pictures_of
from gatework.tasks.transcribe.priors import ORDER, NgramPrior, Prior, RecurrentPrior, count_ngrams

_BEAM, _LANGUAGE_WEIGHT = 8, 0.25
_LARGE = 2_000_000  # frames, from which a wider and deeper network pays


@dataclass(frozen=True)
class _Record:
    shape: Shape
    characters: str
    rate: Annotated[int, msgspec.Meta(ge=0, le=MOST_RATE)]


@dataclass(kw_only=True, eq=False, repr=False)
class Transcriber(Estimator[TranscriptionNetwork]):
    """Learns to turn sounds, or images of one line of writing, into text.

    It also takes the options of `Estimator`.

    Args:
        path: In a table, the column of file paths.
        text: In a table, the column of transcripts.
        hidden_size: Units in each direction of a layer. By default it follows from the amount of data.
        layers: Recurrent layers. By default it follows from the kind and amount of data.
        epochs: Passes over the data. By default it follows from the kind and amount of data.
        sheet: The sheet of a workbook.

    Attributes:
        characters_: All that it can write.
        rate_: The sampling rate at which it analyses sounds, in Hz, or 0 if it reads images.
    """

    path: str | None = None
    text: str | None = None
    hidden_size: int | None = None
    layers: int | None = None
    epochs: float | None = None
    sheet: str | None = None

    task = "transcribe"
    structural = ("cell", "hidden_size", "layers")

    def fit(
        self,
        data: Any,
        transcripts: Sequence[str] | None = None,
        *,
        checkpoint: FilePath | None = None,
        resume: bool = False,
        warm_start: bool = False,
    ) -> Self:
        """Train on clips and their transcripts.

        Args:
            data: A folder in which each clip lies beside a text file, a table of paths and texts, or a list
                of these or of clips. A clip is a path, a pair (samples, rate) with samples of (steps,) or
                (steps, channels), a Pillow image, or an array of (rows, columns) or (rows, columns, colours).
            transcripts: One for each clip, unless `data` has them.
            checkpoint: A file in which unfinished training is kept.
            resume: Go on from that file.
            warm_start: Go on training this model, instead of starting from random weights.
        """
        session, epochs = self._begin(checkpoint, resume, warm_start), check_epochs(self.epochs)
        clips = self._clips(data, transcripts, self._reading(ClipOptions), labelled=True)
        pictures, rate = pictures_of(clips.items, self.rate_ if warm_start else None, self.progress)
        texts, earlier = (
            [clip.transcript or "" for clip in clips.items],
            self.characters_ if warm_start else "",
        )
        characters = earlier + "".join(sorted({*"".join(texts)} - {*earlier}))
        if len(characters) > MOST_CHARACTERS:
            raise InputError(
                f"The transcripts have more than {MOST_CHARACTERS:,} distinct characters, the limit."
            )
        recipe = training.RECIPES["sound" if rate else "image"]
        training.check_lengths(clips.items, pictures, recipe.stride)
        kind = (
            f"{count(len(texts), 'sound')}, analysed at {rate:,} Hz," if rate else count(len(texts), "image")
        )
        self.progress.note(f"Read {kind} with {count(len(characters), 'distinct character')}.")

        shape = self._shape(
            recipe, len(characters) + 1, pictures, self.network_.shape if warm_start else None
        )
        with seeded(int(self.seed)):
            network = build_within_limit(lambda: TranscriptionNetwork(shape, recipe.dropout))
        if warm_start:
            inherit(network, self.network_.state_dict())
        run = self._run(session, [msgspec.json.encode(texts), *(p.numpy().tobytes() for p in pictures)], 0.98)
        rows = training.split(len(texts), int(self.seed))
        history = training.train_network(
            network.to(session.device), characters, pictures, texts, rows, recipe, epochs, run
        )
        earlier_ngrams = self._ngrams if warm_start else None
        self._ngrams: Tensor = count_ngrams((texts[row] for row in rows[0]), characters, earlier_ngrams)
        self.characters_: str = characters
        self.rate_: int = rate
        held_out = None
        if references := [texts[row] for row in rows[1]]:
            found = log_probabilities(network, [pictures[row] for row in rows[1]])
            value = scores.error_rate([*map(self._search(_BEAM, None, _LANGUAGE_WEIGHT), found)], references)
            sample, baseline = count(len(references), "held-out clip"), scores.baseline_rate(texts)
            held_out = HeldOut(
                "Character error rate", value, False, sample, baseline, "The commonest transcript"
            )
        paths = paths_among(data)
        return self._finish(network, history, held_out, _footprint(pictures, paths), [*paths, *clips.files])

    def read(self, data: Any, **reading: Any) -> Clips:
        """The clips in the data, in order and not yet decoded.

        Args:
            data: As for `fit`, without transcripts.
            **reading: `path`, `text`, `encoding` or `sheet`, where this data differs from training's.
        """
        self._check_fitted()
        if isinstance(data, Clips):
            return data
        return self._clips(data, None, self._reading(ClipOptions, reading, kept=["path"]), labelled=False)

    def pictures(self, data: Any, **reading: Any) -> list[np.ndarray]:
        """What the network takes, as does the ONNX file of one for images: (32, frames) for each clip.

        Args:
            data: As for `read`.
            **reading: As for `read`.
        """
        clips = [clip for clip in self.read(data, **reading).items if clip.source is not None]
        return [picture.numpy() for picture in pictures_of(clips, self.rate_, self.progress).items]

    def predict(
        self,
        data: Any,
        *,
        beam: int = _BEAM,
        language_model: LanguageModel | FilePath | None = None,
        language_weight: float = _LANGUAGE_WEIGHT,
        **reading: Any,
    ) -> list[str]:
        """A transcript for each clip, in order. A row without a path gives an empty one.

        Args:
            data: As for `read`.
            beam: Prefixes that the search keeps.
            language_model: A character `LanguageModel` or its file, to steer the search. By default the
                common character n-grams of the training transcripts do.
            language_weight: The factor on those log-probabilities. 0 trusts the signal alone.
            **reading: As for `read`.
        """
        self._check_fitted()
        search, clips = self._search(beam, language_model, language_weight), self.read(data, **reading).items
        pictures = pictures_of([c for c in clips if c.source is not None], self.rate_, self.progress).items
        found = map(search, log_probabilities(self.network_, pictures))
        return ["" if clip.source is None else next(found) for clip in clips]

    def evaluate(
        self,
        data: Any,
        transcripts: Sequence[str] | None = None,
        *,
        beam: int = _BEAM,
        language_model: LanguageModel | FilePath | None = None,
        language_weight: float = _LANGUAGE_WEIGHT,
        **reading: Any,
    ) -> dict[str, Any]:
        """The character and word error rates `cer` and `wer`, and `accuracy`, the share that is exact.

        Args:
            data: As for `fit`.
            transcripts: As for `fit`.
            beam: As for `predict`.
            language_model: As for `predict`.
            language_weight: As for `predict`.
            **reading: As for `read`.
        """
        self._check_fitted()
        search = self._search(beam, language_model, language_weight)
        options = self._reading(ClipOptions, reading, kept=["path", "text"])
        clips = self._clips(data, transcripts, options, labelled=True).items
        pictures, texts = (
            pictures_of(clips, self.rate_, self.progress).items,
            [c.transcript or "" for c in clips],
        )
        self._check_unseen(_footprint(pictures, paths_among(data)))
        if unknown := sorted({*"".join(texts)} - {*self.characters_}):
            self.progress.note(
                f"The model has not learned to write {listing(unknown)}. They count as errors."
            )
        return scores.score([*map(search, log_probabilities(self.network_, pictures))], texts)

    def _clips(self, data: Any, transcripts: Any, options: ClipOptions, labelled: bool) -> Clips:
        clips = read_clips(data, transcripts, options, labelled)
        self.progress.show(clips.notes)
        return clips

    def _shape(
        self, recipe: training.Recipe, classes: int, pictures: list[Tensor], like: Shape | None
    ) -> Shape:
        is_large = sum(picture.shape[1] for picture in pictures) >= _LARGE
        hidden, layers = (
            (like.hidden, like.layers) if like else (256, 3) if is_large else (128, recipe.layers)
        )
        if self.hidden_size is not None:
            hidden = whole_number("hidden_size", self.hidden_size, 1, 4096)
        if self.layers is not None:
            layers = whole_number("layers", self.layers, 1, 8)
        return Shape(self.cell, classes, recipe.stride, hidden, layers)

    def _search(self, beam: int, language_model: Any, weight: float) -> Any:
        """A function from a clip's (steps, classes) log-probabilities to its transcript."""
        beam, characters = whole_number("beam", beam, 1, 256), self.characters_
        if not (isinstance(weight, int | float) and 0 <= weight < math.inf):
            raise InputError(f"--language-weight / language_weight= must be 0 or more, not {weight!r}.")
        prior: Prior
        if language_model is None:
            prior = NgramPrior(self._ngrams, len(characters) + 1, weight)
        else:
            model = load(language_model) if isinstance(language_model, str | os.PathLike) else language_model
            if not isinstance(model, LanguageModel):
                raise InputError(
                    "--language-model / language_model= takes a model from `gatework train text`."
                )
            model._check_fitted()
            if unknown := sorted({*characters} - {*model.alphabet_.characters}):
                self.progress.note(
                    f"The language model has never seen {listing(unknown)}, and will avoid them."
                )
            prior = RecurrentPrior(model, characters, weight)
        return lambda found: " ".join(beam_search(found, characters, beam, prior).split())

    def _record(self) -> tuple[_Record, Mapping[str, Tensor]]:
        record = _Record(self.network_.shape, self.characters_, self.rate_)
        return record, {**prefixed(self.network_.state_dict(), "model"), "ngrams": self._ngrams}

    def _restore(self, settings: dict[str, Any], tensors: Mapping[str, Tensor]) -> TranscriptionNetwork:
        record = msgspec.convert(settings, _Record)
        if record.shape.classes != len(record.characters) + 1 or 0 < record.rate < 2000:
            raise ValueError("its characters or its rate do not fit its network")
        counts, tokens = tensors["ngrams"].view(-1, 1 + ORDER).split([1, ORDER], 1)
        if (counts < 1).any() or (tokens >= record.shape.classes).any() or (tokens[:, -1] < 1).any():
            raise ValueError("its n-grams do not fit its characters")
        self.characters_, self.rate_, self._ngrams = record.characters, record.rate, tensors["ngrams"]
        return rebuild(lambda: TranscriptionNetwork(record.shape), section(tensors, "model"))


def _footprint(pictures: list[Tensor], paths: Sequence[FilePath]) -> Footprint:
    # Clips of different folders often share a name, so only the names of folders and tables count.
    named = [path for path in paths if not str(path).lower().endswith(SUFFIXES)]
    return Footprint.of([picture.numpy().T for picture in pictures], named)
