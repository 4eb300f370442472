"""The contract that every task fulfils, and all that tasks have in common: options, training and saving."""

import hashlib
import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import msgspec
import torch
from torch import Tensor, nn

from gatework.base.errors import InputError
from gatework.base.overwriting import FilePath, refuse_overwriting
from gatework.base.progress import Progress
from gatework.base.wording import listing, option, quote
from gatework.data.sources import input_files
from gatework.tasks.cells import Cell, check_cell
from gatework.tasks.footprint import Footprint, overlap_note
from gatework.tasks.model_file import ModelFile, refusing_damage
from gatework.tasks.options import MOST_SEED, find_device, start_clock, whole_number
from gatework.tasks.registry import TASKS
from gatework.tasks.training import checkpoint as checkpoints
from gatework.tasks.training import ranks
from gatework.tasks.training.clock import Clock
from gatework.tasks.training.loop import History, Run

Options = TypeVar("Options")
Network = TypeVar("Network", bound=nn.Module)


@dataclass(frozen=True)
class HeldOut:
    """A score on data that training held out, beside that of a simple baseline. `str` gives a sentence."""

    name: str  # such as "Accuracy"
    value: float
    higher_is_better: bool = False
    sample: str = ""  # such as "200 held-out examples"
    baseline: float = 0.0
    baseline_name: str = ""  # such as "Always answering 'spam'"
    detail: str = ""

    @property
    def beats_baseline(self) -> bool:
        return self.value > self.baseline if self.higher_is_better else self.value < self.baseline

    def __str__(self) -> str:
        detail = f" ({self.detail})" if self.detail else ""
        return (
            f"{self.name} on {self.sample}: {self.value:.3f}{detail}. "
            f"{self.baseline_name} gives {self.baseline:.3f}."
        )


@dataclass(frozen=True)
class _Common:
    """The settings that every model file has, beside its task's own record."""

    options: dict[str, Any]
    history: History
    held_out: HeldOut | None = None
    footprint: Footprint | None = None


@dataclass(frozen=True)
class Session:
    """One call of `fit`, from the moment that its options were checked."""

    clock: Clock
    device: torch.device
    checkpoint: FilePath | None
    resume: bool
    warm_start: bool


@contextmanager
def in_float32() -> Iterator[None]:
    """Models are float32, whatever default dtype the caller has set."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(default)


def _with_float32(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def run(*arguments: Any, **options: Any) -> Any:
        if torch.get_default_dtype() == torch.float32:  # a keystroke's `suggest` takes only microseconds
            return method(*arguments, **options)
        with in_float32():
            return method(*arguments, **options)

    return run


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(ABC, Generic[Network]):
    """The base of every task's class.

    A subclass is a dataclass whose fields are its options. It supplies the abstract methods, and its folder
    has `inspection.py` with `sequences(model, data, **reading)`, and `export.py` with `graph(model)`.

    Args:
        cell: "lstm", "gru", "rnn", "mingru" or "slstm".
        seed: The same data, options and seed give the same model.
        device: Where to train: a torch device, or "auto" for a CUDA GPU where there is one.
        max_time: Seconds for reading and training. The schedule is compressed to fit.
        encoding: That of text files, such as "gbk". By default it is detected. It is not saved.

    Attributes:
        network_: The torch module.
        history_: The learning curve.
        held_out_: The score on held-out data beside a baseline's, or None if there was too little data.
        progress: Receives notes, warnings and the progress of training.
    """

    cell: Cell = "lstm"
    seed: int = 0
    device: str | torch.device = "auto"
    max_time: float | None = None
    encoding: str | None = None

    task: ClassVar[str]  # its name in the registry
    structural: ClassVar[tuple[str, ...]] = ("cell",)  # the options that a warm start cannot change
    cell_alone: ClassVar[
        dict[str, Any]
    ] = {}  # options that leave out parts which hide the cell, for `compare`
    progress = Progress()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(cls, name, _with_float32(member))

    # What a task supplies. Each method that takes data also takes a list of paths.

    @abstractmethod
    def fit(
        self,
        data: Any,
        /,
        *,
        checkpoint: FilePath | None = None,
        resume: bool = False,
        warm_start: bool = False,
    ) -> Self:
        """Call `_begin`, read the data, train within `_run`, and end with `_finish`."""

    @abstractmethod
    def read(self, data: Any, /) -> Any:
        """Read data as the training data was read. Keyword arguments say how these files differ."""

    @abstractmethod
    def predict(self, data: Any, /) -> Any: ...

    @abstractmethod
    def evaluate(self, data: Any, /) -> Any:
        """Scores beside a baseline's: plain JSON values, or an object whose `to_dict` gives them."""

    @abstractmethod
    def _record(self) -> tuple[Any, Mapping[str, Tensor]]:
        """All that `fit` learned: a dataclass that msgspec can encode, and tensors. No training values."""

    @abstractmethod
    def _restore(self, settings: dict[str, Any], tensors: Mapping[str, Tensor]) -> Network:
        """The reverse of `_record`. It returns the network, and raises anything if the file is unsound."""

    @classmethod
    def claims(cls, paths: Sequence[Path]) -> bool:
        """For a task that shares another's `train` command: whether these files are its own kind."""
        return False

    # What every task gets.

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, as in scikit-learn."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments, as in scikit-learn."""
        _check_names(params, self.get_params())
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        changed = [f.name for f in fields(self) if repr(getattr(self, f.name)) != repr(f.default)]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"

    def save(self, path: FilePath) -> None:
        """Write one file that `gatework.load` opens.

        Args:
            path: An existing model there is replaced, whole or not at all. Any other file is refused.
        """
        self._check_fitted()
        refuse_overwriting([path], self._inputs)
        record, tensors = self._record()
        common = _Common(self._lasting_options(), self.history_, self.held_out_, self._footprint)
        if ranks.rank == 0:
            ModelFile(self.task, _plain(common) | _plain(record), tensors).write(path)

    def _begin(self, checkpoint: FilePath | None, resume: bool, warm_start: bool) -> Session:
        """Call it before reading the data, so that the time limit covers that too."""
        clock = start_clock(self.max_time)
        check_cell(self.cell)
        whole_number("seed", self.seed, 0, MOST_SEED)
        if resume and checkpoint is None:
            raise InputError("Resuming needs the first run's --model / checkpoint=.")
        if warm_start:
            self._check_fitted()
            for name, trained in self._structure.items():
                if getattr(self, name) != trained:
                    raise InputError(
                        f"{option(name)} cannot change when a model goes on training. "
                        "Leave it out, or train a new model."
                    )
        return Session(clock, find_device(self.device), checkpoint, resume, warm_start)

    def _run(self, session: Session, content: Iterable[Any], share: float = 1.0) -> Run:
        """What the training loop needs, with this `share` of the time that is left.

        `content` is the training data, as buffers of bytes, so that a checkpoint serves only its own run.
        """
        digest = hashlib.sha256(msgspec.json.encode([self.task, self._lasting_options()]))
        if session.checkpoint is not None:
            for part in content:
                digest.update(part)
            for weight in self.network_.parameters() if session.warm_start else ():
                digest.update(weight.numpy(force=True).tobytes())
        if ranks.broadcast(digest.digest()) != digest.digest():
            raise InputError(
                f"Process {ranks.rank} has other data or options than the first. Give all the same."
            )
        kept = checkpoints.Checkpoint(session.checkpoint, digest.hexdigest(), session.resume)
        self.progress.show(kept.notes)
        return Run(int(self.seed), session.clock.share(share), kept, self.progress, session.warm_start)

    def _finish(
        self,
        network: Network,
        history: History,
        held_out: HeldOut | None,
        footprint: Footprint | None = None,
        inputs: Sequence[Path] = (),
    ) -> Self:
        """Mark the model as trained. No output of it will replace one of the `inputs`."""
        self.network_, self.history_, self.held_out_ = network, history, held_out
        self._footprint, self._inputs = footprint, input_files(inputs)
        self._structure = {name: getattr(self, name) for name in self.structural}
        return self

    def _check_fitted(self) -> None:
        if not hasattr(self, "history_"):
            raise InputError(f"This {type(self).__name__} is not trained yet. Call fit first.")

    def _has_trained_on(self, path: FilePath) -> bool:
        """Whether this is an existing file with the name of a training file."""
        names = self._footprint.files if self._footprint else ()
        return Path(path).name in names and os.path.isfile(os.path.expanduser(path))

    def _check_unseen(self, scored: Footprint) -> None:
        """For `evaluate`: say whether the model was trained on this data, as far as can be told."""
        self.progress.show([overlap_note(self._footprint, scored)])

    def _reading(
        self, record: type[Options], given: Mapping[str, Any] | None = None, *, kept: Iterable[str] = ()
    ) -> Options:
        """A reader's `record` of options. For training, they are the constructor's.

        For later data they are those that are `given`, the encoding, and the others that are `kept`.
        """
        names = [field.name for field in fields(record)]  # type: ignore[arg-type]
        _check_names(given or {}, names)
        own = {name: getattr(self, name, None) for name in (names if given is None else ["encoding", *kept])}
        return record(**{name: value for name, value in own.items() if value is not None} | dict(given or {}))

    def _lasting_options(self) -> dict[str, Any]:
        """The options that a file keeps, and that a resumed run must repeat."""
        passing = ("device", "max_time", "encoding")
        return _plain({name: value for name, value in self.get_params().items() if name not in passing})


def load(path: FilePath) -> Any:
    """Open a model of any task, saved by this release or an earlier one. No code in the file runs.

    Args:
        path: A file that `save` or `gatework train` wrote.

    Returns:
        The trained model, such as a `Forecaster`, on the CPU.
    """
    file = ModelFile.read(path)
    if file.task == checkpoints.TASK:
        raise InputError(f"{path} is unfinished training. Repeat the training command with --resume.")
    if file.task not in TASKS:
        raise InputError(f"{path} is a model for {quote(file.task)}, which needs a newer Gatework.")
    estimator = TASKS[file.task].estimator
    with refusing_damage(path), in_float32():
        common = msgspec.convert(file.settings, _Common)
        model = estimator(**common.options)
        network = model._restore(file.settings, file.tensors)
        return model._finish(network, common.history, common.held_out, common.footprint)


def paths_among(*data: Any) -> list[Path]:
    """The files and folders that this data names. It may hold paths, or lists of them, or neither."""
    items = [item for each in data for item in (each[:1000] if isinstance(each, list | tuple) else [each])]
    paths = [os.path.expanduser(item) for item in items if isinstance(item, str | os.PathLike)]
    # A WFDB record is named without its suffix. A text such as "." or "/" is not the folder of that name.
    named = [
        path
        for path in paths
        if path.strip("./ ") and (os.path.exists(path) or os.path.exists(f"{path}.hea"))
    ]
    return [Path(os.path.abspath(path)) for path in named]


def _check_names(given: Iterable[str], known: Iterable[str]) -> None:
    if unknown := sorted({*given} - {*known}):
        raise InputError(f"There is no option {listing(unknown)}. Choose from {listing(known, 20)}.")


def _plain(value: Any) -> Any:
    return msgspec.to_builtins(value, enc_hook=lambda array: array.tolist())  # NumPy's and pandas' values
