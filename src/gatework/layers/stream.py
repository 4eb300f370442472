"""`Stream`: a layer for live data, a step or a block at a time."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from gatework.engine import Layout
from gatework.engine.cpu.codegen.target import required_host
from gatework.engine.cpu.runtime.streaming import Floats, PackedStack, Runner
from gatework.layers.base import Fused
from gatework.layers.conversion import as_ours
from gatework.layers.sequence import SequenceLayer
from gatework.layers.single_step import StepLayer

Array = TypeVar("Array", Tensor, np.ndarray)
_FLOAT32 = np.dtype(np.float32)


class Stream:
    """A one-way layer or cell module, as it is in eval mode, with a state that carries on between calls.

    It takes a copy of the weights, and computes no gradients. NumPy input gives NumPy output, and a
    tensor gives a tensor. Calls release the GIL.

    Args:
        batch: the number of independent rows.
        precision: "fp32", or "bf16" or "int8" for narrower products. The state is always float32.
    """

    def __init__(self, layer: nn.Module, batch: int = 1, precision: str = "fp32") -> None:
        with _evaluating(layer):
            fused = as_ours(layer)
        if getattr(fused, "bidirectional", False):
            raise ValueError(f"{layer!r} is bidirectional: it needs later steps, so it cannot stream")
        if precision not in ("fp32", "bf16", "int8"):
            raise ValueError(f"precision must be 'fp32', 'bf16' or 'int8', got {precision!r}")
        if type(fused).forward not in (SequenceLayer.forward, StepLayer.forward):
            raise TypeError(f"{type(layer).__name__} has its own forward, which a stream would not run")
        if fused._forward_hooks or len(fused._forward_pre_hooks) > len(fused._weight_hooks()):
            warnings.warn(f"a stream does not run the forward hooks of {type(layer).__name__}", stacklevel=2)
        self.precision, self._has_layers = precision, isinstance(fused, SequenceLayer)
        self._start(_pack(fused, precision), batch)

    def _start(self, stack: PackedStack, batch: int) -> None:
        if isinstance(batch, bool) or not isinstance(batch, int | np.integer) or batch < 1:
            raise ValueError(f"batch must be a positive integer, got {batch!r}")
        self._runner = runner = Runner(stack, int(batch))
        self._x, self._y, self._step, self._shape = runner.x, runner.y, runner.step, runner.x.shape
        self._lock = threading.Lock()

    @property
    def batch(self) -> int:
        return self._runner.batch

    def step(self, x: Array, out: Array | None = None) -> Array:
        """(B, I) to (B, H), or (I,) to (H,) for one row. The result is new, unless `out` is to hold it."""
        if type(x) is np.ndarray and x.shape == self._shape and x.dtype is _FLOAT32 and out is None:
            with self._lock:
                self._x[...] = x
                self._step()
                return self._y.copy()
        values = _as_floats(x, "x")
        y = self._y if values.shape == self._shape else self._y[self._rows(values.shape, ())]
        target = None if out is None else _writable(out, y.shape)
        with self._lock:
            self._x[...] = values
            self._step()
            if target is None:
                return torch.from_numpy(y.copy()) if isinstance(x, Tensor) else y.copy()
            target[...] = y
        return out  # type: ignore[return-value]

    def run(self, block: Array) -> Array:
        """(T, B, I) to (T, B, H), or (T, I) to (T, H) for one row. Time always comes first."""
        x: Any = block if _is_ready(block) else np.require(_as_floats(block, "block"), None, ["C", "A"])
        if x.shape[1:] != self._shape:
            self._rows(x.shape, x.shape[:1] or (0,))
        y = np.empty((*x.shape[:-1], self._y.shape[1]), _FLOAT32)
        with self._lock:
            self._runner.run(len(x), x.ctypes.data, y.ctypes.data)
        return torch.from_numpy(y) if isinstance(block, Tensor) else y

    def _rows(self, shape: tuple[int, ...], time: tuple[int, ...]) -> int:
        """The index of the only row, for an input that leaves out the batch dimension."""
        if self.batch == 1 and shape == (*time, self._shape[1]):
            return 0
        wanted = f"({'T, ' * len(time)}{self.batch}, {self._shape[1]})"
        raise ValueError(
            f"expected shape {wanted}, as ({'steps, ' * len(time)}batch, input_size), got {shape}"
        )

    @property
    def state(self) -> Any:
        """A copy of the state, shaped as the layer's `hx`. Assign one to restore it."""
        with self._lock:
            states = tuple(torch.from_numpy(state.copy()) for state in self._runner.states)
        states = states if self._has_layers else tuple(state[0] for state in states)
        return states[0] if len(states) == 1 else states

    @state.setter
    def state(self, state: Any) -> None:
        ours = self._runner.states
        given = [
            _as_floats(each, "state") for each in (state if isinstance(state, tuple | list) else [state])
        ]
        given = [
            each[None] if each.ndim == 2 and len(ours[0]) == 1 else each for each in given
        ]  # a cell module's
        if (shapes := [each.shape for each in given]) != (wanted := [each.shape for each in ours]):
            raise ValueError(f"expected a state with shapes {wanted}, got {shapes}")
        with self._lock:
            for destination, source in zip(ours, given, strict=True):
                destination[...] = source

    def reset(self, rows: Any = None) -> None:
        """Zero the state of all rows, or of those that an index, a list of them or a boolean mask picks.

        Integers that could be flags or indices, such as `tensor([0, 0, 1])` on three rows, are refused.
        """
        _refuse_flags_or_indices(rows, self.batch)
        picked = _picked(rows, self.batch)
        with self._lock:
            for state in self._runner.states:
                state[:, picked] = 0

    def fork(self, rows: Any = None) -> "Stream":
        """A stream with the same weights and a copy of the state, or of some `rows`, which may repeat."""
        picked = _picked(rows, self.batch)
        with self._lock:
            states = [state[:, picked].copy() for state in self._runner.states]
        fork = object.__new__(Stream)
        fork.precision, fork._has_layers = self.precision, self._has_layers
        fork._start(self._runner.stack, states[0].shape[1])
        fork.state = states
        return fork

    def __copy__(self) -> "Stream":
        return self.fork()

    def __deepcopy__(self, memo: Any) -> "Stream":
        return self.fork()

    def __reduce__(self) -> Any:
        raise TypeError(
            "a Stream holds machine addresses and cannot be pickled; save the layer and stream.state"
        )

    def _explain(self, block: Any) -> str:
        steps = len(block) if getattr(block, "ndim", 0) == 3 else 1
        schedules, wavefront = self._runner.schedules(1 << (steps - 1).bit_length())
        how = "the layers side by side on their own threads" if wavefront else schedules[-1].summary()
        return f"fused CPU kernels ({self._runner.stack.target.summary(self.precision)}), {how}"


def _pack(layer: Fused, precision: str) -> PackedStack:
    with _evaluating(layer):
        layers = list(layer._frozen(Layout.TIME_MAJOR, torch.float32))
    setups = [setup._replace(precision=precision) for setup, _ in layers]
    return PackedStack(
        required_host(), setups, [[each.numpy() for each in weights] for _, (weights,) in layers]
    )


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    """In training mode, a parametrization may drop weights out, or update itself when it is read."""
    modes = [(each, each.training) for each in module.modules()]
    try:
        for each, _ in modes:
            each.training = False
        yield
    finally:
        for each, training in modes:
            each.training = training


def _as_array(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        narrow = values.dtype is torch.bfloat16  # which NumPy lacks
        return (values.float() if narrow else values).numpy(force=True)
    return np.asarray(values)


def _picked(rows: Any, batch: int) -> np.ndarray:
    """The indices of `rows`. Integers are indices; booleans, and floats that are 0 or 1, are flags."""
    if rows is None or isinstance(rows, slice):
        return np.arange(batch)[rows or slice(None)]
    array = _as_array(rows)
    if array.ndim <= 1 and (array.dtype.kind in "iu" or not array.size):
        return np.arange(batch)[array.reshape(-1).astype(np.int64)]
    if array.shape not in ((), (batch,)) or not np.isin(array, (0, 1)).all():
        raise IndexError(
            f"rows must be an index, a list of indices, or a boolean mask of shape ({batch},), "
            f"got {array.dtype} of shape {array.shape}"
        )
    return np.flatnonzero(np.broadcast_to(array, batch))


def _refuse_flags_or_indices(rows: Any, batch: int) -> None:
    array = _as_array(rows)
    if array.dtype.kind not in "iu" or array.size != batch or not np.isin(array, (0, 1)).all():
        return
    # A Python list holds indices, unless it repeats one.
    if isinstance(rows, Tensor | np.ndarray) or len(np.unique(array)) < batch:
        raise ValueError(
            f"{batch} integers that are all 0 or 1 could be a flag for each row, or indices of rows. "
            "Give flags as booleans, such as `done == 1`, and indices as a list without repeats"
        )


def _is_ready(block: Any) -> bool:
    return (
        type(block) is np.ndarray
        and block.dtype is _FLOAT32
        and block.flags.c_contiguous
        and block.flags.aligned
    )


def _as_floats(values: Any, name: str) -> Floats:
    array = _as_array(values)
    if array.dtype is _FLOAT32:
        return array
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers, got {array.dtype}")
    return array.astype(_FLOAT32)


def _writable(out: Any, shape: tuple[int, ...]) -> Floats:
    array = out.numpy() if isinstance(out, Tensor) else out
    if not (
        isinstance(array, np.ndarray)
        and array.shape == shape
        and array.dtype == _FLOAT32
        and array.flags.writeable
    ):
        raise ValueError(f"out must be a writable float32 array or tensor of shape {shape}")
    return array
