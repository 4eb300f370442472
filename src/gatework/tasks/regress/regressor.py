"""`Regressor`: the public face of regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import Any, Self

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from gatework.base.overwriting import FilePath
from gatework.base.wording import count
from gatework.data.labelled.recordings import is_several
from gatework.data.regression.types import Observations, RegressionSchema, TargetOptions
from gatework.data.values.names import Names
from gatework.tasks.classify.fitting import Effort, OutOfFold, fit_model
from gatework.tasks.classify.model import MOST_MEMBERS, Blueprint, Model, length_range
from gatework.tasks.estimator import Session, paths_among
from gatework.tasks.footprint import Footprint
from gatework.tasks.forecast.model.intervals import as_share
from gatework.tasks.labelling.estimator import TableEstimator, refuse_bare_text
from gatework.tasks.labelling.scaling import Scaling
from gatework.tasks.model_file import prefixed, rebuild, section
from gatework.tasks.options import check_epochs, whole_number
from gatework.tasks.regress.calibration import Calibration
from gatework.tasks.regress.inputs import prepared
from gatework.tasks.regress.network import Shape, StepEnsemble, StepModel
from gatework.tasks.regress.objective import Numbers
from gatework.tasks.regress.reader import LARGEST_TARGET, Reader, check_learnable
from gatework.tasks.regress.scores import held_out_score, regression_scores
from gatework.tasks.regress.training import Steps, fit_steps
from gatework.tasks.training.loop import History

_AT_ONCE = 2**18  # predictions that get their intervals together


@dataclass(frozen=True)
class _Record:
    schema: RegressionSchema
    examples: Blueprint | None = None  # for texts and signals
    lengths: tuple[int, int] | None = None  # of the shortest and the longest signal
    shape: Shape | None = None  # for recordings, as is the scaling
    scaling: Scaling | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(TableEstimator):
    """Predicts numbers for each text, signal or step of a recording. It never reads a target's own past.

    It is a scikit-learn estimator, and also takes the options of `TableEstimator` and `Estimator`.

    Args:
        target: The columns to predict: names, numbers from 1, "first" or "last".
        remaining_life: A cap on the target, such as 125, or `math.inf`. Without `target`, each series ends
            in a failure, and the target is the time that is left until then.
        per: What gets a number: each "step", or each "example", which is a text or a whole signal. By default
            it follows from the data's layout.
        level: The percentage of outcomes that the prediction interval should hold.
        members: How many networks are averaged. By default 1 to 10, by the size of the data.
        text: The text's column in a table. Several are joined.

    Attributes:
        targets_: The names of the targets.
        history_: The first network's learning curve.
    """

    target: Names = None
    remaining_life: float | None = None
    per: str | None = None
    level: float = 80
    members: int | None = None
    text: Names = None

    task = "regress"
    structural = ("cell", "members", "per", "channels")

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        checkpoint: FilePath | None = None,
        resume: bool = False,
        warm_start: bool = False,
    ) -> Self:
        """Train on data with known targets. Any of them may be missing.

        Args:
            X: Strings; signals or recordings, each (steps,) or (steps, channels); one recording; or a
                DataFrame. Without `y`, a path or a DataFrame that holds the targets too, or a list of those.
            y: (examples,) or (examples, targets). For recordings, (steps,) or (steps, targets) for each.
            checkpoint: A file in which unfinished training is kept.
            resume: Go on from that file.
            warm_start: Go on training this model, instead of starting from random weights.
        """
        session = self._begin(checkpoint, resume, warm_start)
        as_share(self.level)
        members = None if self.members is None else whole_number("members", self.members, 1, MOST_MEMBERS)
        effort, like = Effort(check_epochs(self.epochs), members), self.schema_ if warm_start else None
        data, targets = self._reader(self._reading(TargetOptions), warm_start).with_targets(X, y)
        schema, items = like or data.schema, data.items
        check_learnable(targets, schema.targets, warm_start)
        known = ~np.isnan(targets).all(1)
        blank = f", of which {(~known).sum():,} have no target" if not known.all() else ""
        self.progress.note(f"Read {count(len(targets), schema.kind)}{blank}. Each gets its own prediction.")
        calibration = Calibration.of(targets, self.calibration_ if warm_start else None)
        if schema.kind == "step":
            model, held, history, sample, series = self._fit_steps(
                session, items, calibration.scaled(targets), schema, effort
            )
            lengths = None
        else:
            kept, targets = list(compress(items, known)), targets[known]
            model, held, history, sample = self._fit_examples(
                session, kept, calibration.scaled(targets), schema, effort
            )
            lengths = None if schema.kind == "text" else length_range(kept, self._lengths if like else None)
            series = None
        calibration.learn_errors(held.outputs, calibration.scaled(targets[held.rows]), series)
        self.model_: Model | StepModel = model
        self.calibration_: Calibration = calibration
        self.schema_: RegressionSchema = schema
        self._lengths: tuple[int, int] | None = lengths
        held_out = held_out_score(
            targets[held.rows], calibration.predictions(torch.from_numpy(held.outputs)).numpy(), sample
        )
        paths = paths_among(X) if y is None else []
        return self._finish(model.network, history, held_out, Footprint.of(items, paths), paths)

    @property
    def targets_(self) -> tuple[str, ...]:
        return self.schema_.targets

    def read(self, X: Any, **reading: Any) -> Observations:
        """Read data as the training data was read. `predict` takes the result, and then reads nothing.

        Args:
            X: As for `fit`. It needs no targets.
            **reading: Options of the constructor, where this data differs.
        """
        self._check_fitted()
        if self.schema_.kind == "text":
            refuse_bare_text(X)
        if isinstance(X, Observations):
            return X
        return self._reader(self._later_options(reading)).observations(X)

    def predict(self, X: Any) -> Any:
        """The expected value of each target.

        Args:
            X: As for `read`.

        Returns:
            (rows,), or (rows, targets) if there are several. A table keeps the order of its rows. Several
            recordings in arrays give a list.
        """
        data = self.read(X)
        return self._shaped(self.calibration_.predictions(self._outputs(data)).numpy(), data, X)

    def predict_interval(self, X: Any, level: float | None = None) -> tuple[Any, Any, Any]:
        """The predictions, and the lower and the upper ends of their intervals, each as `predict` gives it.

        Args:
            X: As for `read`.
            level: The percentage of outcomes that the interval should hold. By default, the model's.
        """
        data = self.read(X)
        predicted, lower, upper = (self._shaped(each, data, X) for each in self._intervals(data, level))
        return predicted, lower, upper

    def evaluate(
        self, X: Any, y: Any = None, *, level: float | None = None, **reading: Any
    ) -> dict[str, Any]:
        """RMSE, MAE, R² and the intervals' coverage, beside the training mean's, as plain JSON values.

        Each target has its own under "targets", and the others are their means. A step without a target is
        read, and not scored.

        Args:
            X: As for `fit`.
            y: As for `fit`.
            level: As for `predict_interval`.
            **reading: Options of the constructor, where this data differs.
        """
        self._check_fitted()
        data, truth = self._reader(self._later_options(reading)).with_targets(X, y)
        self._check_unseen(Footprint.of(data.items, paths_among(X) if y is None else ()))
        found, means = self._intervals(data, level), self.calibration_.mean.tolist()
        return regression_scores(truth, found, self.targets_, means) | {
            "level": round(100 * self._share(level), 6)
        }

    def score(self, X: Any, y: Any = None) -> float:
        """R², averaged over the targets.

        Args:
            X: As for `fit`.
            y: As for `fit`.
        """
        r2 = self.evaluate(X, y)["r2"]
        return np.nan if r2 is None else r2

    def __sklearn_tags__(self) -> Any:
        # Deriving from scikit-learn's classes would add its import time to every prediction.
        from sklearn.utils import InputTags, RegressorTags, Tags, TargetTags

        inputs = InputTags(three_d_array=True, string=True, allow_nan=True)
        targets = TargetTags(required=True, multi_output=True)
        return Tags("regressor", targets, regressor_tags=RegressorTags(), input_tags=inputs)

    def _fit_steps(
        self,
        session: Session,
        items: Sequence[Any],
        scaled: np.ndarray,
        schema: RegressionSchema,
        effort: Effort,
    ) -> tuple[Model | StepModel, OutOfFold, History, str, np.ndarray | None]:
        """Last come a description of the held-out rows and, if they are whole series, the series of each."""
        earlier = self.model_ if session.warm_start and isinstance(self.model_, StepModel) else None
        scaling = earlier.encoder if earlier else Scaling.of(items)
        steps = Steps(prepared(items, scaling), scaled, schema.series_channels)
        run = self._run(
            session, map(np.ascontiguousarray, [scaled, steps.recordings.values, steps.recordings.lengths])
        )
        network, held, history = fit_steps(
            steps, self.cell, effort, run, session.device, earlier.network if earlier else None
        )
        series = steps.series[held.rows] if steps.holds_out_series else None
        sample = f"{count(len(held.rows), 'step')} of held-out {'periods' if series is None else 'series'}"
        return StepModel(scaling, network), held, history, sample, series

    def _fit_examples(
        self,
        session: Session,
        items: Sequence[Any],
        scaled: np.ndarray,
        schema: RegressionSchema,
        effort: Effort,
    ) -> tuple[Model | StepModel, OutOfFold, History, str]:
        earlier = self.model_ if session.warm_start and isinstance(self.model_, Model) else None
        content = (repr(item).encode() if schema.kind == "text" else item.tobytes() for item in items)
        run = self._run(session, chain([scaled.tobytes()], content))
        model, held, history = fit_model(
            items, Numbers(scaled), self.cell, effort, run, session.device, earlier
        )
        return model, held, history, count(len(held.rows), f"held-out {schema.kind}")

    def _outputs(self, data: Observations) -> Tensor:
        """(examples or steps, targets), scaled."""
        if isinstance(self.model_, Model):
            self.progress.show(self.model_.doubts(data.items, self._lengths))
        else:
            self.progress.show(self.model_.doubts(data.items, self.schema_))
        return torch.from_numpy(self.model_.outputs(data.items))

    def _intervals(self, data: Observations, level: float | None) -> list[np.ndarray]:
        offsets = self.calibration_.offsets(self._share(level))
        pieces = self._outputs(data).split(_AT_ONCE // len(self.targets_))
        return [
            torch.cat(parts).numpy()
            for parts in zip(*(self.calibration_(each, offsets) for each in pieces), strict=True)
        ]

    def _share(self, level: float | None) -> float:
        return as_share(self.level if level is None else level)

    def _shaped(self, values: np.ndarray, data: Observations, X: Any) -> Any:
        values = values[:, 0] if values.shape[1] == 1 else values
        if data.order is not None:
            return values[data.order]
        if data.schema.kind == "step" and is_several(X):
            return np.split(values, np.cumsum([*map(len, data.items)])[:-1])
        return values

    def _later_options(self, given: dict[str, Any]) -> TargetOptions:
        counted = [] if self.target else ["remaining_life"]
        return self._reading(TargetOptions, given, kept=[*self._kept_options, *counted])

    def _reader(self, options: TargetOptions, trained: bool = True) -> Reader:
        like, encoder = (self.schema_, self.model_.encoder) if trained else (None, None)
        channels = len(encoder.mean) if isinstance(encoder, Scaling) else None
        return Reader(options, self.progress, self.remaining_life, like, channels)

    def _lasting_options(self) -> dict[str, Any]:
        """JSON has no infinity."""
        cap = self.remaining_life
        return super()._lasting_options() | {"remaining_life": cap and min(float(cap), LARGEST_TARGET)}

    def _record(self) -> tuple[_Record, Mapping[str, Tensor]]:
        model, tensors = self.model_, prefixed(self.calibration_.state_dict(), "calibration")
        if isinstance(model, Model):
            return _Record(self.schema_, model.blueprint, self._lengths), tensors | model.tensors()
        record = _Record(self.schema_, shape=model.network.shape, scaling=model.encoder)
        return record, tensors | prefixed(model.network.state_dict(), "network")

    def _restore(self, settings: dict[str, Any], tensors: Mapping[str, Tensor]) -> nn.Module:
        record = msgspec.convert(settings, _Record)
        targets = len(record.schema.targets)
        if (shape := record.shape) and (scaling := record.scaling) and record.schema.kind == "step":
            network = rebuild(lambda: StepEnsemble(shape), section(tensors, "network"))
            self.model_, sound = (
                StepModel(scaling, network),
                (shape.channels, shape.targets) == (len(scaling.mean), targets),
            )
        elif record.examples and record.schema.kind == ("signal" if record.examples.scaling else "text"):
            self.model_, sound = (
                Model.rebuild(record.examples, tensors),
                record.examples.shape.classes == targets,
            )
        else:
            sound = False
        if not sound:
            raise ValueError("the network does not match its inputs and its targets")
        self.calibration_ = rebuild(lambda: Calibration(targets), section(tensors, "calibration"))
        self.schema_, self._lengths = record.schema, record.lengths
        return self.model_.network
