"""`Classifier`: the public face of classification."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Annotated, Any, Self

import msgspec
import numpy as np
import pandas as pd
from torch import Tensor, nn

from gatework.base.errors import InputError
from gatework.base.overwriting import FilePath
from gatework.base.wording import count, listing, option, quote
from gatework.data.labelled.example_tables import Examples, ExampleSchema
from gatework.data.labelled.examples import as_examples, read_examples
from gatework.data.labelled.labels import BLANK, Label, LabelOptions, match_labels
from gatework.data.labelled.signals import check_channels
from gatework.data.values.names import Names
from gatework.tasks.classify.fitting import Effort, Validation, fit_model
from gatework.tasks.classify.model import MOST_MEMBERS, Blueprint, Model
from gatework.tasks.classify.vocabulary import Vocabulary
from gatework.tasks.estimator import HeldOut, paths_among
from gatework.tasks.footprint import Footprint
from gatework.tasks.labelling.estimator import LabelEstimator, is_path
from gatework.tasks.labelling.scores import confusion_matrix, label_scores
from gatework.tasks.options import check_epochs, whole_number


@dataclass(frozen=True)
class _Record:
    schema: ExampleSchema
    classes: list[Label]
    counts: list[Annotated[int, msgspec.Meta(ge=1)]]
    blueprint: Blueprint
    validation: Validation | None
    lengths: tuple[int, int] | None = None  # of the shortest and the longest signal


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(LabelEstimator):
    """Gives each text or signal one label. It is a scikit-learn estimator.

    It also takes the options of `LabelEstimator`, which name a table's columns, and those of `Estimator`.

    Args:
        members: How many networks are averaged. By default 1 to 5, by the size of the data.
        text: The text's column in a table. Several are joined.

    Attributes:
        validation_: The accuracy on held-out examples; for text, also that of each part of the model.
        history_: The first network's learning curve.
    """

    members: int | None = None
    text: Names = None

    task = "classify"
    structural = ("cell", "members")

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        checkpoint: FilePath | None = None,
        resume: bool = False,
        warm_start: bool = False,
    ) -> Self:
        """Train on labelled examples.

        Args:
            X: Strings, or arrays of (steps,) or (steps, channels) of any lengths. Without `y`, a path or a
                DataFrame that holds the labels too, or a list of those.
            y: The labels, (examples,).
            checkpoint: A file in which unfinished training is kept.
            resume: Go on from that file.
            warm_start: Go on training this model, instead of starting from random weights.
        """
        session = self._begin(checkpoint, resume, warm_start)
        members = None if self.members is None else whole_number("members", self.members, 1, MOST_MEMBERS)
        effort = Effort(check_epochs(self.epochs), members)
        examples = self._labelled(X, y, self._reading(LabelOptions), self.schema_ if warm_start else None)
        items, is_text = examples.items, examples.schema.kind == "text"
        labels, classes, counts = self._encode(examples.labels, y is not None, warm_start)
        self.progress.note(_describe(examples, classes.tolist(), np.bincount(labels)))
        if counts.max() > 5 and (lone := classes[counts == 1].tolist()):
            self.progress.warn(f"Check the labels {listing(lone)}: each has one example, too few to learn.")
        lengths = [] if is_text else [*map(_length, items), *((warm_start and self._lengths) or ())]
        content = (repr(item).encode() if is_text else item.tobytes() for item in items)
        run = self._run(session, chain([labels], content))
        earlier = self.model_ if warm_start else None
        model, self.validation_, history = fit_model(
            items, labels, len(classes), self.cell, effort, run, session.device, earlier
        )
        self.model_: Model = model
        self.classes_, self.class_counts_ = classes, counts
        self.schema_: ExampleSchema = self.schema_ if warm_start else examples.schema
        self._lengths: tuple[int, int] | None = None if is_text else (min(lengths), max(lengths))
        paths = paths_among(X) if y is None else []
        return self._finish(self.model_.network, history, self._held_out(), Footprint.of(items, paths), paths)

    def read(self, X: Any, **reading: Any) -> Examples:
        """Read data as the training data was read. `predict` takes the result, and then reads nothing.

        Args:
            X: As for `fit`. It needs no labels.
            **reading: Options of the constructor, where this data differs.
        """
        self._check_fitted()
        if isinstance(X, str) and self.schema_.kind == "text" and not os.path.exists(os.path.expanduser(X)):
            raise InputError(f"There is no file {quote(X)}. Check the path; in Python, put a text in a list.")
        if isinstance(X, Examples):
            return X
        return self._examples(X, self._later_options(reading), self.schema_, False)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probabilities, which do not depend on the other rows.

        Args:
            X: As for `read`.

        Returns:
            (rows, classes), in the order of `classes_`.
        """
        examples = self.read(X)
        probabilities = self._probabilities(examples.items)
        return probabilities if examples.item_of_row is None else probabilities[examples.item_of_row]

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest label, (rows,).

        Args:
            X: As for `read`.
        """
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def evaluate(self, X: Any, y: Any = None, **reading: Any) -> dict[str, Any]:
        """Accuracy, scores for each class, a confusion matrix and a baseline, as plain JSON values.

        Args:
            X: As for `fit`.
            y: The labels, (examples,), unless `X` holds them.
            **reading: Options of the constructor, where this data differs.
        """
        self._check_fitted()
        examples = self._labelled(X, y, self._later_options(reading), self.schema_)
        self._check_unseen(Footprint.of(examples.items, paths_among(X) if y is None else ()))
        truth, names = match_labels(examples.labels, self.classes_.tolist())
        self._warn_of_new(names)
        matrix = confusion_matrix(truth, self._probabilities(examples.items).argmax(1), len(names))
        return label_scores(matrix, names, int(self.class_counts_.argmax()))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy.

        Args:
            X: As for `fit`.
            y: The labels, (examples,), unless `X` holds them.
            sample_weight: A weight for each example, (examples,).
        """
        if y is None:
            return self.evaluate(X)["accuracy"]
        return float(np.average(self.predict(X) == np.ravel(y), weights=sample_weight))

    def __sklearn_tags__(self) -> Any:
        # Deriving from scikit-learn's classes would add its import time to every prediction.
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        inputs = InputTags(three_d_array=True, string=True, allow_nan=True)
        return Tags(
            "classifier", TargetTags(required=True), classifier_tags=ClassifierTags(), input_tags=inputs
        )

    @property
    def n_features_in_(self) -> int:
        """As in scikit-learn: the number of steps, if all the training signals had the same."""
        if not (lengths := getattr(self, "_lengths", None)) or lengths[0] != lengths[1]:
            raise AttributeError("n_features_in_ needs training on signals of one length")
        return lengths[0]

    def _check_fitted(self) -> None:
        """The error is scikit-learn's too, as its tools expect."""
        try:
            super()._check_fitted()
        except InputError as error:
            from sklearn.exceptions import NotFittedError

            raise type("NotFittedError", (InputError, NotFittedError), {})(*error.args) from None

    def _probabilities(self, items: Sequence[Any]) -> np.ndarray:
        """(items, classes), with a warning for items that are unlike those of training."""
        if isinstance(self.model_.encoder, Vocabulary):
            self.progress.show(self.model_.encoder.doubts(items))
        elif self._lengths:
            (shortest, longest), lengths = self._lengths, np.array([*map(_length, items)])
            if len(odd := lengths[(2 * lengths < shortest) | (lengths > 2 * longest)]):
                self.progress.warn(
                    f"The model was trained on signals of {_range(shortest, longest)} steps, and "
                    f"{len(odd):,} of these {len(items):,} have {_range(odd.min(), odd.max())}. "
                    "Its results there mean little. Cut or resample them as for training."
                )
        return self.model_.probabilities(items)

    def _held_out(self) -> HeldOut | None:
        if (scores := self.validation_) is None:
            return None
        parts = ""
        if scores.ngrams is not None:
            parts = f"network alone {scores.recurrent:.3f}, n-grams alone {scores.ngrams:.3f}"
        sample = count(scores.examples, "held-out example")
        return HeldOut(
            "Accuracy", scores.accuracy, True, sample, scores.baseline, "The commonest label", parts
        )

    def _examples(self, X: Any, options: LabelOptions, like: ExampleSchema | None, tables: bool) -> Examples:
        """`tables` says that X holds the labels too, so that strings in it are paths."""
        if hasattr(X, "nnz"):
            raise InputError("Cannot classify a sparse matrix. Give the texts themselves, or a dense array.")
        if hasattr(X, "__array__") and not hasattr(X, "__iter__"):
            X = np.asarray(X)
        sources = list(X) if isinstance(X, list | tuple) and X else [X]
        classes = self.classes_.tolist() if like else []
        framed = isinstance(X, pd.DataFrame) and X.shape[1] > 1
        worded = framed and any(dtype.kind in "OU" for dtype in X.dtypes)
        if (
            is_path(X)
            or isinstance(sources[0], os.PathLike)
            or (framed and like and like.values and (like.label or like.series))
            or (
                tables
                and all(isinstance(s, pd.DataFrame) or (is_path(s) and os.path.exists(s)) for s in sources)
            )
        ):
            examples = read_examples(sources, options, like, classes)
        elif worded:
            examples = read_examples(sources, options, like or ExampleSchema("text"), classes)
        else:
            examples = as_examples(X, like)
        if like and examples.schema.kind != like.kind:
            raise InputError(f"This model reads {like.kind}s, and these are {examples.schema.kind}s.")
        if like and not isinstance(self.model_.encoder, Vocabulary):
            check_channels(examples.items, len(self.model_.encoder.mean), "Signal")
        self.progress.show(examples.notes)
        return examples

    def _labelled(self, X: Any, y: Any, options: LabelOptions, like: ExampleSchema | None) -> Examples:
        examples = self._examples(X, options, like, y is None)
        labels = examples.labels if y is None else np.asarray(y, object)
        if labels is None:
            raise InputError(
                f"There are no labels. Name their column with {option('label')}. "
                "In Python, give y, or check the paths."
            )
        if labels.shape not in ((len(examples.items),), (len(examples.items), 1)):
            raise InputError(
                f"X has {len(examples.items):,} examples, and y the shape {labels.shape}. "
                "Give one label for each."
            )
        kept = np.flatnonzero(pd.Series(labels.ravel()).fillna(BLANK) != BLANK)
        if not len(kept):
            raise InputError(
                f"Every label is blank. Fill them in, or name another column with {option('label')}."
            )
        if len(kept) < len(labels):
            self.progress.warn(f"Left out {count(len(labels) - len(kept), 'example')} with no label.")
        return replace(
            examples, items=[examples.items[row] for row in kept.tolist()], labels=labels.ravel()[kept]
        )

    def _record(self) -> tuple[_Record, Mapping[str, Tensor]]:
        classes = self.classes_.tolist(), self.class_counts_.tolist()
        record = _Record(self.schema_, *classes, self.model_.blueprint, self.validation_, self._lengths)
        return record, self.model_.tensors()

    def _restore(self, settings: dict[str, Any], tensors: Mapping[str, Tensor]) -> nn.Module:
        record = msgspec.convert(settings, _Record)
        self._adopt_classes(record.classes, record.counts, record.blueprint.shape.classes)
        self.model_ = Model.rebuild(record.blueprint, tensors)
        self.schema_, self.validation_, self._lengths = record.schema, record.validation, record.lengths
        return self.model_.network


def _length(signal: np.ndarray) -> int:
    """Without the padding of NaN at its end."""
    if signal[-1, 0] == signal[-1, 0]:
        return len(signal)
    return int(np.flatnonzero(~np.isnan(signal).all(1)).max(initial=0)) + 1


def _range(least: int, most: int) -> str:
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"


def _describe(examples: Examples, classes: Sequence[Label], counts: np.ndarray) -> str:
    sizes = ", ".join(f"{quote(classes[i])} {counts[i]:,}" for i in np.argsort(-counts, kind="stable")[:8])
    rest = f" and {len(counts) - 8} more" if len(counts) > 8 else ""
    return f"Read {count(len(examples.items), examples.schema.kind)}. By label: {sizes}{rest}."
