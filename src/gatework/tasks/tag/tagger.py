"""`Tagger`: the public face of tagging."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gatework.base.errors import InputError
from gatework.base.wording import count, listing, option, quote
from gatework.data.labelled.labels import Label, LabelOptions, has_header, match_labels, number_labels
from gatework.data.labelled.recordings import (
    Moment,
    Origin,
    Recording,
    as_recordings,
    is_several,
    read_recordings,
    steps_of,
)
from gatework.data.labelled.signals import check_channels
from gatework.data.values.names import Names, find_columns
from gatework.tasks.cells import Cell
from gatework.tasks.labelling.labeller import Labeller, class_array, digest, given_classes, is_path
from gatework.tasks.labelling.scaling import Scaling
from gatework.tasks.labelling.scores import confusion_matrix, label_scores
from gatework.tasks.model_file import FilePath, ModelFile, prefixed, rebuild, section
from gatework.tasks.tag.model import Model, prepared
from gatework.tasks.tag.network import Shape, TagNetwork
from gatework.tasks.tag.scores import event_confusion, event_scores
from gatework.tasks.tag.timing import Events, choose_timing
from gatework.tasks.tag.training import train_network
from gatework.tasks.training.loop import History

TOLERANCE = "150ms"  # the usual one for heartbeats


@dataclass(frozen=True)
class _Record:
    """The settings in a model file."""

    options: dict[str, Any]
    origin: Origin
    classes: list[Label]
    counts: list[int]
    scaling: Scaling
    shape: Shape
    events: Events | None
    history: History
    digest: str


class Tagger(Labeller):
    """Labels each step of a long recording, or finds and labels events in it.

    `X` is an array of (steps,) or (steps, channels) with `y` of (steps,), or a list of each. It may also be
    a table or a WFDB record with its own labels, or a list of those; then `label`, `series`, `time` and
    `channels` name columns where a table leaves doubt, and `start` and `stop` choose a part. Labels that
    stand alone between steps without one are taken for events, unless `events` says otherwise.

    After `fit`, `history_` holds the learning curve, and `model_.network` the torch module.
    """

    task: ClassVar[str] = "tag"

    def __init__(
        self,
        *,
        cell: Cell = "lstm",
        seed: int = 0,
        device: str | torch.device = "auto",
        max_time: float | None = None,
        epochs: float | None = None,
        events: bool | None = None,
        label: str | None = None,
        series: Names = None,
        time: Names = None,
        channels: Names = None,
        missing: str | float | Sequence[str | float] | None = None,
        decimal: str | None = None,
        sheet: str | None = None,
    ) -> None:
        super().__init__(cell, seed, device, max_time)
        self.epochs, self.events = epochs, events
        self.label, self.series, self.time, self.channels = label, series, time, channels
        self.missing, self.decimal, self.sheet = missing, decimal, sheet

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        start: Moment = None,
        stop: Moment = None,
        checkpoint: FilePath | None = None,
        resume: bool = False,
    ) -> Self:
        """With `checkpoint`, unfinished work is kept there, and `resume` goes on with it."""
        clock, device = self._check_options(checkpoint, resume)
        self._check_epochs()
        recordings = self._recordings(X, y, self._reading(), None, True, (start, stop))
        joined = pd.api.types.union_categoricals([each.labels for each in recordings])  # type: ignore[arg-type]
        codes, classes, notes = (*given_classes(joined), []) if y is not None else number_labels(joined)
        names, counts = class_array(classes), np.bincount(codes)
        values = [each.values for each in recordings]
        labels = np.split(codes, np.cumsum([*map(len, values)])[:-1])
        annotated = any(each.annotated for each in recordings)
        frame, events = choose_timing(labels, annotated or None if self.events is None else self.events)
        self._say([*notes, _describe(classes, counts, events)])
        scaling, content = Scaling.of(values), digest(values)
        scaled = [np.concatenate([*prepared([each], scaling, 2**16)]) for each in values]
        shape = Shape(self.cell, len(classes), scaling.roughness, frame)
        run = self._start_run(clock, [content.encode(), codes], checkpoint, resume)
        network, self.history_ = train_network(scaled, labels, shape, events, self.epochs, run, device)
        self.model_, self.classes_, self.class_counts_ = Model(scaling, network, events), names, counts
        self.origin_, self._digest = recordings[0].origin, content
        self._protect(X, [path for each in recordings for path in each.files])
        return self

    def read(self, X: Any, *, start: Moment = None, stop: Moment = None, **reading: Any) -> list[Recording]:
        """Read data as the training data was read. The other methods take the result too."""
        self._check_fitted()
        return self._recordings(X, None, self._reading(reading), self.origin_, False, (start, stop))

    def predict(self, X: Any, **reading: Any) -> Any:
        """Each step's label, (steps,), or a list of those for several recordings. A table keeps its order."""
        return self._per_step(
            X, reading, lambda values: (self.classes_[c] for c, _ in self.model_.tags([values]))
        )

    def predict_proba(self, X: Any, **reading: Any) -> Any:
        """Like `predict`, but (steps, classes). An event is a pulse that peaks at its step."""
        return self._per_step(X, reading, lambda values: self.model_.probabilities([values]))

    def stream(self, blocks: Iterable[Any]) -> Iterator[np.ndarray]:
        """The labels of one recording that comes in blocks of any sizes, each as soon as it is settled."""
        self._check_fitted()
        return (self.classes_[labels] for labels, _ in self.model_.tags(map(self._by_name, blocks)))

    def _by_name(self, block: Any) -> Any:
        """A DataFrame's channels, in the order of training."""
        if not (
            isinstance(block, pd.DataFrame)
            and self.origin_.channels
            and has_header(block.rename(columns=str))
        ):
            return block
        named = block.rename(columns=str)
        return named[find_columns(self.origin_.channels, named.columns, "The model was trained on it.")]

    def find(self, X: Any, **reading: Any) -> pd.DataFrame:
        """A row for each event or run of one label: [recording,] step, [steps,] prediction, confidence."""
        recordings, events, tables = self.read(X, **reading), self.model_.events, []
        for recording in recordings:
            table = self.model_.runs([recording.values])
            table["step"] += recording.first
            if recording.origin.rate:
                table.insert(1, "seconds", table["step"] / recording.origin.rate)
            if len(recordings) > 1:
                table.insert(0, "recording", recording.name)
            tables.append(table.assign(prediction=self.classes_[table["prediction"]]))
        return pd.concat(tables, ignore_index=True).drop(columns=["steps"] if events else [])

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        *,
        tolerance: Moment = None,
        start: Moment = None,
        stop: Moment = None,
        **reading: Any,
    ) -> dict[str, Any]:
        """Scores for each label and a confusion matrix, as plain JSON values.

        An event counts as found within `tolerance`: steps, or for WFDB records a time, by default 150 ms.
        """
        self._check_fitted()
        recordings = self._recordings(X, y, self._reading(reading), self.origin_, True, (start, stop))
        self._warn_if_trained_on(each.values for each in recordings)
        events, names, truths = self.model_.events, self.classes_.tolist(), []
        for recording in recordings:
            truth, names = match_labels(recording.labels, names)
            truths.append(truth)
        if new := names[len(self.classes_) :]:
            self.progress.warn(
                f"The model was not trained on the labels {listing(new)}, so it gets those wrong."
            )
        predicted = (
            np.concatenate([labels.astype(np.int16) for labels, _ in self.model_.tags([each.values])])
            for each in recordings
        )
        pairs = zip(truths, predicted, strict=True)
        if events is None:
            if tolerance is not None:
                raise InputError(f"This model labels every step, so {option('tolerance')} does not apply.")
            matrix = np.sum([confusion_matrix(*pair, len(names)) for pair in pairs], axis=0)
            return label_scores(matrix, names, int(self.class_counts_.argmax()))
        rate = recordings[0].origin.rate
        usual: int | str = TOLERANCE if rate else events.reach
        within = steps_of(usual if tolerance is None else tolerance, rate, "tolerance")
        matrix = np.sum(
            [event_confusion(*pair, len(names), events.background, within) for pair in pairs], axis=0
        )
        return event_scores(matrix, names, events.background, within)

    def _per_step(self, X: Any, reading: dict[str, Any], chunks_of: Any) -> Any:
        recordings, results = self.read(X, **reading), []
        for recording in recordings:
            done = 0
            for chunk in chunks_of(recording.values):
                if not done:
                    results.append(np.empty((len(recording.values), *chunk.shape[1:]), chunk.dtype))
                results[-1][done : done + len(chunk)] = chunk
                done += len(chunk)
        if _is_source(X) and recordings[0].rows is not None:
            return np.concatenate(results)[np.argsort(np.concatenate([each.rows for each in recordings]))]
        return results if len(results) > 1 or is_several(X) or _are_sources(X) else results[0]

    def _recordings(
        self,
        X: Any,
        y: Any,
        options: LabelOptions,
        like: Origin | None,
        labelled: bool,
        span: tuple[Moment, Moment],
    ) -> list[Recording]:
        recordings: list[Recording] = []
        if isinstance(X, pd.DataFrame) and np.shape(y) == (len(X),):  # its time is no channel, here either
            X, y, options = X.assign(label=np.asarray(y)), None, replace(options, label="label")
        if isinstance(X, list) and X and isinstance(X[0], Recording):
            recordings = X
        elif y is None and (_is_source(X) or _are_sources(X)):
            for source in [X] if _is_source(X) else X:
                earlier = like or (recordings[0].origin if recordings else None)
                recordings += read_recordings(
                    source, options, earlier, labelled=labelled, start=span[0], stop=span[1]
                )
        else:
            recordings = as_recordings(X, y, *span)
        if labelled and any(each.labels is None for each in recordings):
            raise InputError("There are no labels. Give y, with one for each step.")
        channels = len(self.model_.scaling.centre) if like else recordings[0].values.shape[1]
        check_channels([each.values for each in recordings], channels, "Recording")
        if (
            like
            and like.channels
            and (found := recordings[0].origin.channels)
            and {*found}.isdisjoint(like.channels)
        ):
            self.progress.warn(
                f"The model was trained on {listing(like.channels)}, and these are {listing(found)}."
            )
        self._say(note for each in recordings for note in each.notes)
        return recordings

    def _contents(self) -> tuple[_Record, Mapping[str, Tensor]]:
        model = self.model_
        record = _Record(
            self._lasting_options(),
            self.origin_,
            self.classes_.tolist(),
            self.class_counts_.tolist(),
            model.scaling,
            model.network.shape,
            model.events,
            self.history_,
            self._digest,
        )
        return record, prefixed(model.network.state_dict(), "network")

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        """Use `gatework.load`, which turns any fault in the file into a clear error."""
        record = msgspec.convert(file.settings, _Record)
        shape, background = record.shape, record.events.background if record.events else 0
        if (
            not 0
            <= background
            < shape.classes
            == len({*record.classes})
            == len(record.classes)
            == len(record.counts)
        ):
            raise ValueError("the classes do not match the network")
        if shape.roughness != record.scaling.roughness:
            raise ValueError("the scaling does not match the network")
        self = cls(**record.options)
        network = rebuild(lambda: TagNetwork(shape), section(file.tensors, "network"))
        self.model_ = Model(record.scaling, network, record.events)
        self.classes_, self.class_counts_ = class_array(record.classes), np.array(record.counts)
        self.origin_, self.history_, self._digest = record.origin, record.history, record.digest
        return self


def _is_source(X: Any) -> bool:
    return is_path(X) or isinstance(X, pd.DataFrame)


def _are_sources(X: Any) -> bool:
    return isinstance(X, list | tuple) and bool(X) and all(map(_is_source, X))


def _describe(classes: Sequence[Label], counts: np.ndarray, events: Events | None) -> str:
    order = [i for i in np.argsort(-counts, kind="stable") if not events or i != events.background]
    sizes = ", ".join(f"{quote(classes[i])} {counts[i]:,}" for i in order[:8])
    return f"Read {count(int(counts.sum()), 'step')}. {'Events' if events else 'Steps'} by label: {sizes}."
