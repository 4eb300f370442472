"""The only place where a caller's tensor becomes a raw pointer."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import repeat
from math import prod
from operator import ge, is_not
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage
from torch.nn import Parameter

from gatework.engine.call import Tensors
from gatework.engine.torch_internals import tensor_guard

Shape = tuple[int, ...]

_NONES = repeat(None)
_MOST_GUARDS = 6  # they differ in `requires_grad`, in absent states, or in the autograd mode


def if_ready(tensors: Tensors, shapes: Sequence[Shape], dtype: torch.dtype) -> list[int] | None:
    """The addresses, 0 for a None, if each tensor is plain, contiguous, and of its shape and `dtype`."""
    found = []
    for tensor, shape in zip(tensors, shapes, strict=True):
        if tensor is None:
            found.append(0)
        elif (
            (type(tensor) is Parameter or type(tensor) is Tensor)
            and tensor.shape == shape
            and tensor.dtype is dtype
            and tensor.is_cpu
            and tensor.is_contiguous()
            and not tensor.is_neg()
            and tensor.untyped_storage().nbytes() >= tensor.nbytes
            and ((address := tensor.data_ptr()) or not tensor.nbytes)
        ):
            found.append(address)
        else:
            return None
    return found


class _Guard(NamedTuple):
    check: Callable[..., bool]  # of the tensors that are present
    sizes: list[int]  # theirs, in bytes
    absent: list[int]  # the indices of the others


class Checker:
    """`if_ready` for one list of shapes. It remembers the kinds of tensor that passed, to check in C."""

    def __init__(self, shapes: Sequence[Shape], dtype: torch.dtype) -> None:
        self._shapes, self._dtype, self._calls = shapes, dtype, 0
        self._guards: list[_Guard] = []

    def if_ready(self, tensors: Tensors) -> list[int] | None:
        if len(tensors) != len(self._shapes):
            return None
        for check, sizes, absent in self._guards:
            present = tensors
            if absent:
                present = list(tensors)
                if any(map(is_not, map(present.pop, reversed(absent)), _NONES)):
                    continue
            if check(*present) and all(
                map(ge, map(UntypedStorage.nbytes, map(Tensor.untyped_storage, present)), sizes)
            ):
                addresses = list(map(Tensor.data_ptr, present))
                for index in absent:
                    addresses.insert(index, 0)
                return addresses
        found = if_ready(tensors, self._shapes, self._dtype)
        self._calls += 1  # a guard repays its making only if the shapes recur
        if found and self._calls > 2 and len(self._guards) < _MOST_GUARDS:
            present = [tensor for tensor in tensors if tensor is not None]
            absent = [index for index, tensor in enumerate(tensors) if tensor is None]
            self._guards.append(_Guard(tensor_guard(present), [tensor.nbytes for tensor in present], absent))
        return found


def of(tensors: Tensors, shapes: Sequence[Shape], dtype: torch.dtype, alive: list[Any]) -> list[int]:
    """The addresses. Tensors with other strides are copied, and the copies added to `alive`."""
    if (found := if_ready(tensors, shapes, dtype)) is not None:
        return found
    alive.append([_dense(*pair, dtype) for pair in zip(tensors, shapes, strict=True)])
    if (found := if_ready(alive[-1], shapes, dtype)) is None:
        raise RuntimeError("a tensor's storage has been freed or shrunk")
    return found


def _dense(tensor: Tensor | None, shape: Shape, dtype: torch.dtype) -> Tensor | None:
    if tensor is None:
        return None
    if tensor.shape != shape or tensor.dtype is not dtype or not tensor.is_cpu:
        raise RuntimeError(
            f"expected a {str(dtype).removeprefix('torch.')} CPU tensor of shape {tuple(shape)}, "
            f"got {tensor.dtype} on {tensor.device} of shape {tuple(tensor.shape)}"
        )
    if type(tensor) in (Tensor, Parameter) and not tensor.data_ptr() and tensor.untyped_storage().nbytes():
        return torch.zeros(shape, dtype=dtype, device="cpu")  # torch's ZeroTensor, which has no memory
    tensor = tensor.resolve_neg().contiguous()
    return tensor if type(tensor) in (Tensor, Parameter) else tensor.as_subclass(Tensor)


def without_repeats(tensor: Tensor, shape: Shape) -> tuple[Tensor, list[int]]:
    """What a broadcast tensor stores, and the strides that read a dense copy of that as `shape`."""
    if tensor.shape != shape:
        raise RuntimeError(f"expected a tensor of shape {tuple(shape)}, got {tuple(tensor.shape)}")
    strides = tensor.stride()
    stored = tuple([size if stride else 1 for size, stride in zip(shape, strides, strict=True)])
    return tensor.detach().as_strided(stored, strides), [*_dense_strides(stored), int(stored[-1] > 1)]


def of_gradient(gradient: Tensor | None, shape: Shape, dtype: torch.dtype, alive: list[Any]) -> list[int]:
    """The address, and the stride of each dimension but the last.

    The gradient of a sum is one number, broadcast, and that of a transposed output is transposed.
    Neither is copied out in full.
    """
    if gradient is None:
        alive.append(_zeros(shape[-1], dtype))
        return [alive[-1].data_ptr(), *[0] * (len(shape) - 1)]
    if gradient.nbytes <= 8192:  # copying it is quicker than reading its strides
        gradient = gradient.contiguous()
        alive.append(gradient)
    if (found := if_ready((gradient,), (shape,), dtype)) is not None:
        return found + _dense_strides(shape)
    if gradient.shape == shape:
        strides = gradient.stride()
        stored = (
            *(size if stride else 1 for size, stride in zip(shape[:-1], strides, strict=False)),
            shape[-1],
        )
        if stored != shape:
            return of_gradient(gradient.as_strided(stored, strides), stored, dtype, alive)
        if len(shape) == 3 and not gradient.is_contiguous() and gradient.transpose(0, 1).is_contiguous():
            address, inner, outer = of_gradient(
                gradient.transpose(0, 1), (shape[1], shape[0], shape[2]), dtype, alive
            )
            return [address, outer, inner]
    of([gradient], [shape], dtype, alive)
    return of_gradient(alive[-1][0], shape, dtype, alive)


@lru_cache(maxsize=64)
def _zeros(count: int, dtype: torch.dtype) -> Tensor:
    return torch.zeros(count, dtype=dtype, device="cpu")


@lru_cache(maxsize=512)
def _dense_strides(shape: Shape) -> list[int]:
    """Of each dimension but the last; 0 where its size is 1, as it may be broadcast."""
    return [prod(shape[axis + 1 :]) * (shape[axis] > 1) for axis in range(len(shape) - 1)]
