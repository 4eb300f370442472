"""`Classifier`: the public face of classification."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, Any, Self

import msgspec
import numpy as np
from torch import Tensor, nn

from gatework.base.errors import InputError
from gatework.base.overwriting import FilePath
from gatework.base.wording import count, listing, option, quote
from gatework.data.labelled.example_tables import Examples, ExampleSchema
from gatework.data.labelled.label_sets import (
    indicator_matrix,
)
from gatework.data.labelled.labels import Label, LabelOptions, match_labels
from gatework.data.values.names import Names
from gatework.tasks.classify.fitting import Effort, fit_model
from gatework.tasks.classify.model import MOST_MEMBERS, Blueprint, Model, length_range
from gatework.tasks.classify.multilabel import LabelSets, multilabel_scores
from gatework.tasks.classify.objectives import OneClass, SeveralLabels
from gatework.tasks.classify.reader import Reader
from gatework.tasks.classify.validation import Validation, validate
from gatework.tasks.classify.vocabulary import Vocabulary
from gatework.tasks.estimator import paths_among
from gatework.tasks.footprint import Footprint
from gatework.tasks.labelling.estimator import LabelEstimator, class_array, refuse_bare_text
from gatework.tasks.labelling.scores import confusion_matrix, label_scores
from gatework.tasks.options import check_epochs, whole_number


@dataclass(frozen=True)
class _Record:
    schema: ExampleSchema
    classes: list[Label]
    counts: list[Annotated[int, msgspec.Meta(ge=0)]]
    blueprint: Blueprint
    validation: Validation | None
    lengths: tuple[int, int] | None = None  # of the shortest and the longest signal
    label_sets: LabelSets | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(LabelEstimator):
    """Gives each text or signal one label, or several. It is a scikit-learn estimator.

    It also takes the options of `LabelEstimator`, which name a table's columns, and those of `Estimator`.

    Args:
        members: How many networks are averaged. By default 1 to 5, by the size of the data.
        text: The text's column in a table. Several are joined.
        multilabel: Whether a label such as "a, b" is a list of labels. By default it is in a table where
            the parts also come apart, and it is not in `y`.

    Attributes:
        label_sets_: None, unless an example may have several labels.
        validation_: The accuracy on held-out examples; for text, also that of each part of the model.
        history_: The first network's learning curve.
    """

    members: int | None = None
    text: Names = None
    multilabel: bool | None = None

    task = "classify"
    structural = ("cell", "members", "multilabel")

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
            y: The labels, (examples,). For several labels, a list of them for each example, or an array or
                a DataFrame of (examples, labels) zeros and ones.
            checkpoint: A file in which unfinished training is kept.
            resume: Go on from that file.
            warm_start: Go on training this model, instead of starting from random weights.
        """
        session = self._begin(checkpoint, resume, warm_start)
        members = None if self.members is None else whole_number("members", self.members, 1, MOST_MEMBERS)
        effort = Effort(check_epochs(self.epochs), members)
        like = self.schema_ if warm_start else None
        examples = self._reader(self._reading(LabelOptions), warm_start).labelled(X, y)
        items, is_text, sets = examples.items, examples.schema.kind == "text", None
        if _are_lists(examples):
            labels, classes, counts = self._encode_lists(examples, y is not None, warm_start)
            as_columns = bool(examples.schema.label_columns)
            sets = LabelSets.of(
                labels, self.label_sets_.as_columns if like and self.label_sets_ else as_columns
            )
        else:
            labels, classes, counts = self._encode(examples.labels, y is not None, warm_start)
        objective = SeveralLabels(labels) if sets else OneClass(labels, len(classes))
        self.progress.note(
            _describe(examples, classes.tolist(), labels.sum(0) if sets else np.bincount(labels))
        )
        if counts.max() > 5 and (lone := classes[counts == 1].tolist()):
            self.progress.warn(f"Check the labels {listing(lone)}: each has one example, too few to learn.")
        lengths = None if is_text else length_range(items, self._lengths if warm_start else None)
        content = (repr(item).encode() if is_text else item.tobytes() for item in items)
        run = self._run(session, chain([labels], content))
        earlier = self.model_ if warm_start else None
        model, held, history = fit_model(items, objective, self.cell, effort, run, session.device, earlier)
        self.label_sets_: LabelSets | None = sets
        self.validation_ = validate(held, labels[held.rows], sets) if len(held.rows) else None
        self.model_: Model = model
        self.classes_, self.class_counts_ = classes, counts
        self.schema_: ExampleSchema = self.schema_ if warm_start else examples.schema
        self._lengths: tuple[int, int] | None = lengths
        paths = paths_among(X) if y is None else []
        held_out = self.validation_.as_held_out(bool(sets)) if self.validation_ else None
        return self._finish(self.model_.network, history, held_out, Footprint.of(items, paths), paths)

    def read(self, X: Any, **reading: Any) -> Examples:
        """Read data as the training data was read. `predict` takes the result, and then reads nothing.

        Args:
            X: As for `fit`. It needs no labels.
            **reading: Options of the constructor, where this data differs.
        """
        self._check_fitted()
        if self.schema_.kind == "text":
            refuse_bare_text(X)
        if isinstance(X, Examples):
            return X
        return self._reader(self._later_options(reading)).examples(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probabilities, which do not depend on the other rows.

        Args:
            X: As for `read`.

        Returns:
            (rows, classes), in the order of `classes_`. With several labels, each has its own.
        """
        examples = self.read(X)
        probabilities = self._probabilities(examples.items)
        return probabilities if examples.item_of_row is None else probabilities[examples.item_of_row]

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest label.

        Args:
            X: As for `read`.

        Returns:
            (rows,). Several labels come as they did in training: as (rows,) lists, or as (rows, classes)
            zeros and ones.
        """
        probabilities = self.predict_proba(X)
        if not self.label_sets_:
            return self.classes_[probabilities.argmax(1)]
        chosen = self.label_sets_.chosen(probabilities)
        if self.label_sets_.as_columns:
            return chosen.astype(np.int64)
        return np.fromiter((self.classes_[row].tolist() for row in chosen), object, len(chosen))

    def evaluate(self, X: Any, y: Any = None, **reading: Any) -> dict[str, Any]:
        """Accuracy, scores for each class, a confusion matrix and a baseline, as plain JSON values.

        Several labels get micro and macro F1 in place of the matrix, and accuracy needs every label right.

        Args:
            X: As for `fit`.
            y: As for `fit`.
            **reading: Options of the constructor, where this data differs.
        """
        self._check_fitted()
        examples = self._reader(self._later_options(reading)).labelled(X, y)
        self._check_unseen(Footprint.of(examples.items, paths_among(X) if y is None else ()))
        if sets := self.label_sets_:
            codes, names = match_labels(_flattened(examples), self.classes_.tolist())
            self._warn_of_new(names)
            present = indicator_matrix(np.asarray(examples.labels), codes, len(names))
            return multilabel_scores(present, sets.chosen(self._probabilities(examples.items)), names, sets)
        truth, names = match_labels(examples.labels, self.classes_.tolist())
        self._warn_of_new(names)
        matrix = confusion_matrix(truth, self._probabilities(examples.items).argmax(1), len(names))
        return label_scores(matrix, names, int(self.class_counts_.argmax()))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy.

        Args:
            X: As for `fit`.
            y: As for `fit`.
            sample_weight: A weight for each example, (examples,).
        """
        if y is None or getattr(self, "label_sets_", None):
            if sample_weight is not None and y is not None:
                raise InputError("Several labels are scored without weights. Leave sample_weight out.")
            return self.evaluate(X, y)["accuracy"]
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
        self.progress.show(self.model_.doubts(items, self._lengths))
        return self.model_.probabilities(items, exclusive=not self.label_sets_)

    def _reader(self, options: LabelOptions, trained: bool = True) -> Reader:
        if not trained:
            return Reader(options, self.progress, self.multilabel)
        encoder, several = self.model_.encoder, bool(self.label_sets_)
        channels = None if isinstance(encoder, Vocabulary) else len(encoder.mean)
        return Reader(options, self.progress, several, self.schema_, self.classes_.tolist(), channels)

    def _encode_lists(
        self, examples: Examples, from_python: bool, warm_start: bool
    ) -> tuple[np.ndarray, ...]:
        """Like `_encode`, but it first gives which labels each example has, (examples, classes) bool."""
        flat, columns = _flattened(examples), examples.schema.label_columns
        if not len(flat):
            raise InputError(
                f"No example has a label. Check the data, or name the columns with {option('label')}."
            )
        codes, classes, counts = self._encode(flat, from_python, warm_start)
        if columns and not warm_start:  # the columns keep their order, and an empty one its place
            known = {str(name): name for name in classes.tolist()}
            numbered = from_python and columns == tuple(map(str, range(len(columns))))
            names = [*range(len(columns))] if numbered else [known.get(name, name) for name in columns]
            codes, classes = match_labels(flat, names)[0], class_array(names)
            counts = np.bincount(codes, minlength=len(names))
        return indicator_matrix(np.asarray(examples.labels), codes, len(classes)), classes, counts

    def _record(self) -> tuple[_Record, Mapping[str, Tensor]]:
        classes = self.classes_.tolist(), self.class_counts_.tolist()
        record = _Record(
            self.schema_, *classes, self.model_.blueprint, self.validation_, self._lengths, self.label_sets_
        )
        return record, self.model_.tensors()

    def _restore(self, settings: dict[str, Any], tensors: Mapping[str, Tensor]) -> nn.Module:
        record = msgspec.convert(settings, _Record)
        self._adopt_classes(record.classes, record.counts, record.blueprint.shape.classes)
        self.model_ = Model.rebuild(record.blueprint, tensors)
        self.schema_, self.validation_, self._lengths = record.schema, record.validation, record.lengths
        self.label_sets_ = record.label_sets
        if record.label_sets and not {*record.label_sets.usual} <= {*range(len(record.classes))}:
            raise ValueError("the usual labels are not among the classes")
        return self.model_.network


def _are_lists(examples: Examples) -> bool:
    return isinstance(np.asarray(examples.labels)[0], tuple)


def _flattened(examples: Examples) -> np.ndarray:
    """The labels of all the examples, end to end."""
    return np.fromiter(chain.from_iterable(np.asarray(examples.labels)), object)


def _describe(examples: Examples, classes: Sequence[Label], counts: np.ndarray) -> str:
    sizes = ", ".join(f"{quote(classes[i])} {counts[i]:,}" for i in np.argsort(-counts, kind="stable")[:8])
    rest = f" and {len(counts) - 8} more" if len(counts) > 8 else ""
    return f"Read {count(len(examples.items), examples.schema.kind)}. By label: {sizes}{rest}."
