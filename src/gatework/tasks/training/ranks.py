"""Training on several processes, as torchrun starts them. Without that, everything here does nothing.

Every process reads the data and draws the same batches, and each works on its shard of the rows. Wherever
time or rounding could make them choose differently, they take the first one's choice. Only the first writes.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from gatework.base.errors import InputError

Value = TypeVar("Value")
rank, size = 0, 1


@contextmanager
def joined() -> Iterator[None]:
    """Join the other processes that torchrun started: by NCCL for tensors on a GPU, and otherwise by gloo."""
    global rank, size
    gpus = torch.cuda.is_available() and distributed.is_nccl_available()
    if gpus:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    distributed.init_process_group("cpu:gloo,cuda:nccl" if gpus else "gloo")
    rank, size = distributed.get_rank(), distributed.get_world_size()
    try:
        yield
    finally:
        rank, size = 0, 1
        distributed.destroy_process_group()


def shard(rows: int) -> slice:
    """This process's rows of a batch. With fewer rows than processes, some take the same one."""
    return slice(rank % rows, None, size)


def broadcast(value: Value) -> Value:
    """The first process's value."""
    box: list[Any] = [value]
    if size > 1:
        with _together():
            distributed.broadcast_object_list(box, 0, device=torch.device("cpu"))
    return box[0]


@torch.no_grad()
def broadcast_tensors(tensors: Iterable[Tensor]) -> None:
    """Give these tensors the first process's values."""
    with _together():
        for tensor in tensors if size > 1 else ():
            distributed.broadcast(tensor, 0)


def all_reduce_mean(tensors: list[Tensor]) -> list[Tensor]:
    """Each tensor's mean over the processes, in one exchange."""
    if size == 1:
        return tensors
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    with _together():
        distributed.all_reduce(flat)
    parts = flat.div_(size).split([tensor.numel() for tensor in tensors])
    return [part.view_as(tensor) for part, tensor in zip(parts, tensors, strict=True)]


@contextmanager
def _together() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:160]
        raise InputError(f"Lost another process ({cause}). Start them all again, with --resume.") from error
