"""`Classifier`: the public face of classification."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self

import msgspec
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gatework.base.errors import InputError
from gatework.base.wording import count, listing, option, quote
from gatework.data.labelled.example_tables import Examples, Form
from gatework.data.labelled.examples import as_examples, read_examples
from gatework.data.labelled.labels import BLANK, Label, LabelOptions, match_labels, number_labels
from gatework.data.values.names import Names
from gatework.tasks.cells import Cell
from gatework.tasks.classify.fitting import Effort, Validation, fit_model
from gatework.tasks.classify.model import MOST_MEMBERS, Blueprint, Model
from gatework.tasks.labelling.labeller import Labeller, class_array, digest, given_classes, is_path
from gatework.tasks.labelling.scores import confusion_matrix, label_scores
from gatework.tasks.model_file import FilePath, ModelFile
from gatework.tasks.options import whole_number
from gatework.tasks.training.loop import History


@dataclass(frozen=True)
class _Record:
    """The settings in a model file."""

    options: dict[str, Any]
    form: Form
    classes: list[Label]
    counts: list[Annotated[int, msgspec.Meta(ge=1)]]
    blueprint: Blueprint
    validation: Validation | None
    history: History
    digest: str


class Classifier(Labeller):
    """Gives each text or signal one label. It is a scikit-learn estimator.

    `X` holds strings, or arrays of (steps,) or (steps, channels) of any lengths. It may also be a path or
    a DataFrame with the labels in it, or a list of those; then `label`, `text`, `series`, `time` and
    `channels` name columns where the table leaves doubt. `epochs`, and the number of networks that are
    averaged, `members`, follow from the size of the data unless they are given. `max_time` is in seconds.

    After `fit`, `validation_` holds the accuracy on held-out examples, `history_` the first network's
    learning curve, and `model_.network` the torch module.
    """

    task: ClassVar[str] = "classify"

    def __init__(
        self,
        *,
        cell: Cell = "lstm",
        seed: int = 0,
        device: str | torch.device = "auto",
        max_time: float | None = None,
        epochs: float | None = None,
        members: int | None = None,
        label: str | None = None,
        text: Names = None,
        series: Names = None,
        time: Names = None,
        channels: Names = None,
        missing: str | float | Sequence[str | float] | None = None,
        decimal: str | None = None,
        sheet: str | None = None,
    ) -> None:
        super().__init__(cell, seed, device, max_time)
        self.epochs, self.members = epochs, members
        self.label, self.text, self.series, self.time, self.channels = label, text, series, time, channels
        self.missing, self.decimal, self.sheet = missing, decimal, sheet

    def fit(self, X: Any, y: Any = None, *, checkpoint: FilePath | None = None, resume: bool = False) -> Self:
        """With `checkpoint`, unfinished work is kept there, and `resume` goes on with it."""
        clock, device = self._check_options(checkpoint, resume)
        self._check_epochs()
        members = None if self.members is None else whole_number("members", self.members, 1, MOST_MEMBERS)
        examples = self._labelled(X, y, self._reading(), None)
        labels, classes, notes = (
            (*given_classes(examples.labels), []) if y is not None else number_labels(examples.labels)
        )
        names, counts = class_array(classes), np.bincount(labels)
        self._say([*notes, _describe(examples, classes, counts)])
        if counts.max() > 5 and (lone := names[counts == 1].tolist()):
            self.progress.warn(f"Check the labels {listing(lone)}: each has one example, too few to learn.")
        content = digest(examples.items)
        run = self._start_run(clock, [content.encode(), labels], checkpoint, resume)
        effort = Effort(self.epochs, members)
        self.model_, self.validation_, histories = fit_model(
            examples.items, labels, self.cell, effort, run, device
        )
        self.classes_, self.class_counts_, self.form_, self.history_ = (
            names,
            counts,
            examples.form,
            histories[0],
        )
        self._digest = content
        self._protect(X if y is None else ())
        return self

    def read(self, X: Any, **reading: Any) -> Examples:
        """Read data as the training data was read. `predict` takes the result, and then reads nothing."""
        self._check_fitted()
        if isinstance(X, str) and self.form_.kind == "text" and not os.path.exists(os.path.expanduser(X)):
            raise InputError(f"There is no file {quote(X)}. Check the path; in Python, put a text in a list.")
        return X if isinstance(X, Examples) else self._examples(X, self._reading(reading), self.form_, False)

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes), in the order of `classes_`. A row's result does not depend on the other rows."""
        examples = self.read(X)
        probabilities = self.model_.probabilities(examples.items)
        return probabilities if examples.item_of_row is None else probabilities[examples.item_of_row]

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def evaluate(self, X: Any, y: Any = None, **reading: Any) -> dict[str, Any]:
        """Accuracy, scores for each class, a confusion matrix and a baseline, as plain JSON values."""
        self._check_fitted()
        examples = self._labelled(X, y, self._reading(reading), self.form_)
        self._warn_if_trained_on(examples.items)
        truth, names = match_labels(examples.labels, self.classes_.tolist())
        if new := names[len(self.classes_) :]:
            self.progress.warn(
                f"The model was not trained on the labels {listing(new)}, so it gets those wrong."
            )
        matrix = confusion_matrix(truth, self.model_.probabilities(examples.items).argmax(1), len(names))
        return label_scores(matrix, names, int(self.class_counts_.argmax()))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy."""
        if y is None:
            return self.evaluate(X)["accuracy"]
        return float(np.average(self.predict(X) == np.ravel(y), weights=sample_weight))

    def __sklearn_tags__(self) -> Any:
        # Deriving from scikit-learn's classes would add its import time to every prediction.
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        inputs = InputTags(one_d_array=True, three_d_array=True, string=True, allow_nan=True)
        return Tags(
            "classifier", TargetTags(required=True), classifier_tags=ClassifierTags(), input_tags=inputs
        )

    def __repr__(self) -> str:
        usual = type(self)().get_params()
        return f"Classifier({', '.join(f'{k}={v!r}' for k, v in self.get_params().items() if v != usual[k])})"

    def _examples(self, X: Any, options: LabelOptions, like: Form | None, tables: bool) -> Examples:
        """`tables` says that X holds the labels too, so that strings in it are paths."""
        sources = list(X) if isinstance(X, list | tuple) and X else [X]
        classes = self.classes_.tolist() if like else []
        framed = isinstance(X, pd.DataFrame) and X.shape[1] > 1
        worded = framed and any(dtype.kind in "OU" for dtype in X.dtypes)
        if (
            is_path(X)
            or isinstance(sources[0], os.PathLike)
            or (framed and like and like.values)
            or (
                tables
                and all(isinstance(s, pd.DataFrame) or (is_path(s) and os.path.exists(s)) for s in sources)
            )
        ):
            examples = read_examples(sources, options, like, classes)
        elif worded:
            examples = read_examples(sources, options, like or Form("text"), classes)
        else:
            examples = as_examples(X)
        if like and examples.form.kind != like.kind:
            raise InputError(f"This model reads {like.kind}s, and these are {examples.form.kind}s.")
        self._say(examples.notes)
        return examples

    def _labelled(self, X: Any, y: Any, options: LabelOptions, like: Form | None) -> Examples:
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

    def _contents(self) -> tuple[_Record, Mapping[str, Tensor]]:
        record = _Record(
            self._lasting_options(),
            self.form_,
            self.classes_.tolist(),
            self.class_counts_.tolist(),
            self.model_.blueprint,
            self.validation_,
            self.history_,
            self._digest,
        )
        return record, self.model_.tensors()

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        """Use `gatework.load`, which turns any fault in the file into a clear error."""
        record = msgspec.convert(file.settings, _Record)
        if (
            not len({*record.classes})
            == len(record.classes)
            == len(record.counts)
            == record.blueprint.shape.classes
        ):
            raise ValueError("the classes do not match the network")
        self = cls(**record.options)
        self.model_ = Model.rebuild(record.blueprint, file.tensors)
        self.classes_, self.class_counts_ = class_array(record.classes), np.array(record.counts)
        self.form_, self.validation_, self.history_ = record.form, record.validation, record.history
        self._digest = record.digest
        return self


def _describe(examples: Examples, classes: Sequence[Label], counts: np.ndarray) -> str:
    sizes = ", ".join(f"{quote(classes[i])} {counts[i]:,}" for i in np.argsort(-counts, kind="stable")[:8])
    rest = f" and {len(classes) - 8} more" * (len(classes) > 8)
    return f"Read {count(len(examples.items), examples.form.kind)}. By label: {sizes}{rest}."
