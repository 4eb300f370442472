"""`Tagger`: the public face of tagging."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd
from torch import Tensor, nn

from gatework.base.errors import InputError
from gatework.base.overwriting import FilePath
from gatework.base.wording import count, listing, option, quote
from gatework.data.labelled.labels import Label, LabelOptions, has_header, match_labels
from gatework.data.labelled.recordings import (
    Moment,
    Recording,
    RecordingSchema,
    as_recordings,
    is_several,
    read_recordings,
    steps_of,
)
from gatework.data.labelled.signals import check_channels
from gatework.data.values.names import find_columns
from gatework.tasks.estimator import paths_among
from gatework.tasks.footprint import Footprint
from gatework.tasks.labelling.estimator import LabelEstimator, is_path
from gatework.tasks.labelling.scaling import Scaling
from gatework.tasks.labelling.scores import confusion_matrix, label_scores
from gatework.tasks.model_file import prefixed, rebuild, section
from gatework.tasks.options import check_epochs
from gatework.tasks.tag.model import Model, prepared
from gatework.tasks.tag.network import Shape, TagNetwork
from gatework.tasks.tag.scores import event_confusion, event_scores
from gatework.tasks.tag.timing import Events, choose_timing
from gatework.tasks.tag.training import train_network

TOLERANCE = "150ms"  # the usual one for heartbeats


@dataclass(frozen=True)
class _Record:
    schema: RecordingSchema
    classes: list[Label]
    counts: list[int]
    scaling: Scaling
    shape: Shape
    events: Events | None
    span: tuple[int, int] = (0, 0)  # the first step that training read, and the one after its last


@dataclass(kw_only=True, eq=False, repr=False)
class Tagger(LabelEstimator):
    """Labels each step of a long recording, or finds and labels events in it.

    It also takes the options of `LabelEstimator`, which name a table's columns, and those of `Estimator`.

    Args:
        events: Whether the labels mark events. By default they do if they stand alone between steps
            without one.
    """

    events: bool | None = None

    task = "tag"
    structural = ("cell", "events")

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        start: Moment = None,
        stop: Moment = None,
        checkpoint: FilePath | None = None,
        resume: bool = False,
        warm_start: bool = False,
    ) -> Self:
        """Train on labelled recordings.

        Args:
            X: An array of (steps,) or (steps, channels), or a list of them. Without `y`, a table or a WFDB
                record with its own labels, or a list of those.
            y: The labels, (steps,), or a list of them.
            start: Use each recording from this step, or for a WFDB record from a time such as "20min".
            stop: Use it up to this step or time.
            checkpoint: A file in which unfinished training is kept.
            resume: Go on from that file.
            warm_start: Go on training this model, instead of starting from random weights.
        """
        session, epochs = self._begin(checkpoint, resume, warm_start), check_epochs(self.epochs)
        like = self.schema_ if warm_start else None
        recordings = self._recordings(X, y, self._reading(LabelOptions), like, True, (start, stop))
        joined = pd.api.types.union_categoricals([each.labels for each in recordings])  # type: ignore[arg-type]
        codes, classes, counts = self._encode(joined, y is not None, warm_start)
        values = [each.values for each in recordings]
        labels = np.split(codes, np.cumsum([*map(len, values)])[:-1])
        if warm_start:
            earlier, scaling, events = self.model_.network, self.model_.scaling, self.model_.events
            shape = msgspec.structs.replace(earlier.shape, classes=len(classes))
        else:
            annotated = any(each.annotated for each in recordings)
            frame, events = choose_timing(labels, annotated or None if self.events is None else self.events)
            earlier, scaling = None, Scaling.of(values)
            shape = Shape(self.cell, len(classes), scaling.diff_std, frame)
        self.progress.note(_describe(classes.tolist(), np.bincount(codes), events))
        scaled = [np.concatenate([*prepared([each], scaling, 2**16)]) for each in values]
        run = self._run(session, [codes, *map(np.ascontiguousarray, scaled)])
        network, history, held_out = train_network(
            scaled, labels, shape, events, epochs, run, session.device, earlier
        )
        self.model_: Model = Model(scaling, network, events)
        self.schema_: RecordingSchema = like or recordings[0].schema
        self.classes_, self.class_counts_, self._span = classes, counts, _span(recordings)
        paths = paths_among(X)
        return self._finish(network, history, held_out, Footprint.of(values, paths), paths)

    def read(self, X: Any, *, start: Moment = None, stop: Moment = None, **reading: Any) -> list[Recording]:
        """Read data as the training data was read. The other methods take the result too.

        Args:
            X: As for `fit`. It needs no labels.
            start: As for `fit`.
            stop: As for `fit`.
            **reading: Options of the constructor, where this data differs.
        """
        self._check_fitted()
        return self._recordings(X, None, self._later_options(reading), self.schema_, False, (start, stop))

    def predict(self, X: Any, **reading: Any) -> Any:
        """Each step's label, (steps,), or a list of those for several recordings. A table keeps its order.

        Args:
            X: As for `read`.
            **reading: As for `read`.
        """
        return self._per_step(
            X, reading, lambda values: (self.classes_[c] for c, _ in self.model_.tags([values]))
        )

    def predict_proba(self, X: Any, **reading: Any) -> Any:
        """Like `predict`, but (steps, classes). An event is a pulse that peaks at its step.

        Args:
            X: As for `read`.
            **reading: As for `read`.
        """
        return self._per_step(X, reading, lambda values: self.model_.probabilities([values]))

    def stream(self, blocks: Iterable[Any]) -> Iterator[np.ndarray]:
        """The labels of one recording, in arrays of (steps,), each as soon as it is settled.

        Args:
            blocks: Its consecutive parts, of any sizes: (steps,) or (steps, channels), or DataFrames.
        """
        self._check_fitted()
        return (self.classes_[labels] for labels, _ in self.model_.tags(map(self._by_name, blocks)))

    def _by_name(self, block: Any) -> Any:
        """A DataFrame's channels, in the order of training."""
        if not (
            isinstance(block, pd.DataFrame)
            and self.schema_.channels
            and has_header(block.rename(columns=str))
        ):
            return block
        named = block.rename(columns=str)
        return named[find_columns(self.schema_.channels, named.columns, "The model was trained on it.")]

    def find(self, X: Any, **reading: Any) -> pd.DataFrame:
        """A row for each event or run of one label: [recording,] step, [steps,] prediction, confidence.

        Args:
            X: As for `read`.
            **reading: As for `read`.
        """
        recordings, events, tables = self.read(X, **reading), self.model_.events, []
        for recording in recordings:
            table = self.model_.runs([recording.values])
            table["step"] += recording.first
            if recording.schema.rate:
                table.insert(1, "seconds", table["step"] / recording.schema.rate)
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

        Args:
            X: As for `fit`.
            y: The labels, (steps,), unless `X` holds them.
            tolerance: How far off a found event may be: steps, or for WFDB records a time, by default 150 ms.
            start: As for `fit`.
            stop: As for `fit`.
            **reading: Options of the constructor, where this data differs.
        """
        self._check_fitted()
        recordings = self._recordings(X, y, self._later_options(reading), self.schema_, True, (start, stop))
        first, end = _span(recordings)
        paths = paths_among(X) if first < self._span[1] and self._span[0] < end else []
        self._check_unseen(Footprint.of([each.values for each in recordings], paths))
        events, names, truths = self.model_.events, self.classes_.tolist(), []
        for recording in recordings:
            truth, names = match_labels(recording.labels, names)
            truths.append(truth)
        self._warn_of_new(names)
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
        rate = recordings[0].schema.rate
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
        like: RecordingSchema | None,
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
                earlier = like or (recordings[0].schema if recordings else None)
                recordings += read_recordings(
                    source, options, earlier, labelled=labelled, start=span[0], stop=span[1]
                )
        else:
            recordings = as_recordings(X, y, *span)
        if labelled and any(each.labels is None for each in recordings):
            raise InputError("There are no labels. Give y, with one for each step.")
        channels = len(self.model_.scaling.mean) if like else recordings[0].values.shape[1]
        check_channels([each.values for each in recordings], channels, "Recording")
        if (
            like
            and like.channels
            and (found := recordings[0].schema.channels)
            and {*found}.isdisjoint(like.channels)
        ):
            self.progress.warn(
                f"The model was trained on {listing(like.channels)}, and these are {listing(found)}."
            )
        self.progress.show(note for each in recordings for note in each.notes)
        if like:
            self.progress.show(self.model_.scaling.doubts([each.values for each in recordings]))
        return recordings

    def _record(self) -> tuple[_Record, Mapping[str, Tensor]]:
        model, classes = self.model_, (self.classes_.tolist(), self.class_counts_.tolist())
        record = _Record(self.schema_, *classes, model.scaling, model.network.shape, model.events, self._span)
        return record, prefixed(model.network.state_dict(), "network")

    def _restore(self, settings: dict[str, Any], tensors: Mapping[str, Tensor]) -> nn.Module:
        record = msgspec.convert(settings, _Record)
        shape, background = record.shape, record.events.background if record.events else 0
        self._adopt_classes(record.classes, record.counts, shape.classes)
        if shape.diff_std != record.scaling.diff_std or not 0 <= background < shape.classes:
            raise ValueError("the scaling or the events do not match the network")
        network = rebuild(lambda: TagNetwork(shape), section(tensors, "network"))
        self.model_ = Model(record.scaling, network, record.events)
        self.schema_, self._span = record.schema, record.span
        return network


def _span(recordings: Sequence[Recording]) -> tuple[int, int]:
    return min(each.first for each in recordings), max(each.first + len(each.values) for each in recordings)


def _is_source(X: Any) -> bool:
    return is_path(X) or isinstance(X, pd.DataFrame)


def _are_sources(X: Any) -> bool:
    return isinstance(X, list | tuple) and bool(X) and all(map(_is_source, X))


def _describe(classes: Sequence[Label], counts: np.ndarray, events: Events | None) -> str:
    order = [i for i in np.argsort(-counts, kind="stable") if not events or i != events.background]
    sizes = ", ".join(f"{quote(classes[i])} {counts[i]:,}" for i in order[:8])
    return f"Read {count(int(counts.sum()), 'step')}. {'Events' if events else 'Steps'} by label: {sizes}."
