"""`Stream`: a layer for live data, a step or a block at a time."""

import ctypes
import threading
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from gatework.engine.cpu.runtime.prepacked import Floats
from gatework.engine.cpu.runtime.streaming import PackedStack, Runner
from gatework.layers.extras import Extras, in_order, laid_out
from gatework.layers.freezing import frozen_head, frozen_layers

Array = TypeVar("Array", Tensor, np.ndarray)
_FLOAT32 = np.dtype(np.float32)


class Stream:
    """A one-way layer or cell module, as it is in eval mode, with a state that carries on between calls.

    It takes a copy of the weights, and computes no gradients. NumPy input gives NumPy output, and a
    tensor gives a tensor. Calls release the GIL. A pickle holds the weights and the state.

    Args:
        layer: Gatework's or torch's.
        batch: B, the number of independent rows.
        precision: "fp32", or "bf16" or "int8" for narrower products. The state is always float32.
        head: a linear layer that is applied to each output, in the same call and the same precision.
    """

    def __init__(
        self, layer: nn.Module, batch: int = 1, precision: str = "fp32", head: nn.Linear | None = None
    ) -> None:
        if precision not in ("fp32", "bf16", "int8"):
            raise ValueError(f"precision must be 'fp32', 'bf16' or 'int8', got {precision!r}")
        layers = frozen_layers(layer, precision)
        if head is not None:
            layers.append(frozen_head(head, layers[-1].setup.width, precision))
        self._start(PackedStack(layers), batch, not isinstance(layer, nn.RNNCellBase))

    def _start(self, stack: PackedStack, batch: int, has_layers: bool) -> None:
        if isinstance(batch, bool) or not isinstance(batch, int | np.integer) or batch < 1:
            raise ValueError(f"batch must be a positive integer, got {batch!r}")
        self.precision, self._has_layers = stack.setups[0].precision, has_layers
        self._runner = runner = Runner(stack, int(batch))
        self._x, self._y, self._step, self._shape = runner.x, runner.y, runner.step, runner.x.shape
        self._extra_names = stack.setups[0].program.extras
        self._plain_shape = None if self._extra_names else self._shape  # of an x that needs nothing else
        self._lock = threading.Lock()

    @property
    def batch(self) -> int:
        return self._runner.batch

    def step(self, x: Array, out: Array | None = None, *, mask: Any = None, extras: Extras = None) -> Array:
        """One step's output, (B, outputs). The outputs are the head's, or else the layer's H.

        Args:
            x: (B, I). With one row it may be (I,), and the result is then (outputs,).
            out: holds the result, in place of a new array.
            mask: (B,). Where it is false, a row keeps its state, its input is unread, and its output is 0.
            extras: the cell's side inputs by name. Each broadcasts to (B, H).
        """
        if (
            type(x) is np.ndarray
            and x.shape == self._plain_shape
            and x.dtype is _FLOAT32
            and out is mask is extras is None
        ):
            with self._lock:
                self._x[...] = x
                self._step()
                return self._y.copy()
        values = _as_floats(x, "x")
        y = self._y if values.shape == self._shape else self._y[self._rows(values.shape, ())]
        target = None if out is None else _writable(out, y.shape)
        rows = None if mask is None else _as_mask(mask, [(self.batch,), values.shape[:-1]]).reshape(-1)
        sides = self._side_inputs(extras, self._x.shape[:1]) if extras or self._extra_names else ()
        with self._lock:
            self._x[...] = values
            for index, side in enumerate(sides):
                self._runner.extras[index][...] = side
            self._step() if rows is None else self._runner.step_rows(rows)
            if target is None:
                return torch.from_numpy(y.copy()) if isinstance(x, Tensor) else y.copy()
            target[...] = y
        return out  # type: ignore[return-value]

    def run(self, block: Array, *, mask: Any = None, extras: Extras = None) -> Array:
        """The outputs of any number of steps, (T, B, outputs). Time always comes first.

        Args:
            block: (T, B, I). With one row it may be (T, I), and the result is then (T, outputs).
            mask: as for `step`: (B,) for all steps, or (T, B).
            extras: the cell's side inputs by name. Each broadcasts to `block`'s shape with H in place of I.
        """
        x: Any = block if _is_ready(block) else np.require(_as_floats(block, "block"), None, ["C", "A"])
        if x.shape[1:] != self._shape:
            self._rows(x.shape, x.shape[:1] or (0,))
        y = (np.empty if mask is None else np.zeros)((*x.shape[:-1], self._y.shape[1]), _FLOAT32)
        if mask is not None:
            mask = _as_mask(mask, [(self.batch,), (len(x), self.batch), x.shape[:-1]])
            mask = np.broadcast_to(mask.reshape(-1, self.batch), (len(x), self.batch))
        sides = self._side_inputs(extras, x.shape[:-1]) if extras or self._extra_names else []
        for index, side in enumerate(sides):
            side = np.require(side, None, ["C", "A"])
            side = np.broadcast_to(side, (*x.shape[:-1], self._runner.extras[index].shape[1]))
            sides[index] = side if x.ndim == 3 else side[:, None]
        with self._lock:
            self._runner.run(len(x), _address(x), _address(y), sides, mask)
        return torch.from_numpy(y) if isinstance(block, Tensor) else y

    def _side_inputs(self, given: Extras, leading: tuple[int, ...]) -> list[Floats]:
        values = [_as_floats(value, "extras") for value in in_order(self._extra_names, given)]
        for name, value in zip(self._extra_names, values, strict=True):
            _check_side_input(name, value.shape, leading, self._runner.stack.setups[0].hidden)
        return values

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

        Args:
            rows: integers that could be flags or indices, as `tensor([0, 0, 1])` on three rows, are refused.
        """
        _refuse_flags_or_indices(rows, self.batch)
        picked = _picked(rows, self.batch)
        with self._lock:
            for state in self._runner.states:
                state[:, picked] = 0

    def fork(self, rows: Any = None) -> "Stream":
        """A stream that shares the weights, and has a copy of the state.

        Args:
            rows: the rows to copy, by default all: a boolean mask, or indices, which may repeat.
        """
        picked = _picked(rows, self.batch)
        with self._lock:
            states = [state[:, picked].copy() for state in self._runner.states]
        fork = object.__new__(Stream)
        fork.__setstate__((self._runner.stack, self._has_layers, states))
        return fork

    def __copy__(self) -> "Stream":
        return self.fork()

    def __deepcopy__(self, memo: Any) -> "Stream":
        return self.fork()

    def __getstate__(self) -> tuple[PackedStack, bool, list[Floats]]:
        with self._lock:
            return self._runner.stack, self._has_layers, [state.copy() for state in self._runner.states]

    def __setstate__(self, saved: tuple[PackedStack, bool, list[Floats]]) -> None:
        stack, has_layers, states = saved
        self._start(stack, states[0].shape[1], has_layers)
        self.state = states

    def _explain(self, block: Any) -> str:
        steps = len(block) if getattr(block, "ndim", 0) == 3 else 1
        schedules, wavefront = self._runner.schedules(1 << (steps - 1).bit_length())
        how = (
            "the layers side by side on their own threads"
            if wavefront
            else schedules[len(self._runner.states[0]) - 1].summary()
        )
        return f"fused CPU kernels ({self._runner.stack.target.summary(self.precision)}), {how}"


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


def _as_mask(mask: Any, shapes: list[tuple[int, ...]]) -> np.ndarray:
    flags = _as_array(mask)
    if flags.shape not in shapes:
        raise ValueError(
            f"mask must have shape {' or '.join(map(str, dict.fromkeys(shapes)))}, got {flags.shape}"
        )
    if flags.dtype != bool and not np.isin(flags, (0, 1)).all():
        raise ValueError("mask must hold a flag for each row, true or false, and not indices")
    return flags.astype(bool, copy=False)


@lru_cache(maxsize=256)
def _check_side_input(name: str, shape: tuple[int, ...], leading: tuple[int, ...], hidden: int) -> None:
    """By the layers' own rule, which takes longer than a step."""
    value, x = (torch.empty(sizes, device="meta") for sizes in (shape, (*leading, 1)))
    laid_out([name], {name: value}, x, hidden, x)


def _address(array: np.ndarray) -> int:
    """Of a contiguous array. `array.ctypes.data` takes as long as a small step."""
    if array.flags.writeable and array.size:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    return array.ctypes.data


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
