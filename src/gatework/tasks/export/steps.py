"""Work along time that the tasks do in NumPy or pandas, in operators that ONNX has. Time is axis 1."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from gatework.layers.sequence import SequenceLayer
from gatework.tasks.labelling.scaling import CLIP, Scaling


def positions(x: Tensor) -> Tensor:
    """0 to T - 1, shaped to broadcast against `x`."""
    return torch.arange(x.shape[1]).view(-1, *[1] * (x.dim() - 2))


def length_of(real: Tensor) -> Tensor:
    """(B, T) bool to (B,): the steps up to the last true one."""
    return (real * (positions(real) + 1)).amax(1)


def nearest_known(known: Tensor) -> tuple[Tensor, Tensor]:
    """For each step, the last known one up to it and the first one after it; -1 where there is none.

    ONNX has no running maximum, so the known steps are listed by their rank, and looked up.
    """
    rank = known.long().cumsum(1)
    by_rank = nn.functional.pad(torch.full_like(rank, -1), [0, 0] * (known.dim() - 2) + [1, 1], value=-1)
    by_rank = by_rank.scatter(1, rank * known, torch.where(known, positions(known), -1))
    return by_rank.gather(1, rank), by_rank.gather(1, rank + 1)


def at(x: Tensor, steps: Tensor) -> Tensor:
    """NaN where `steps` is -1."""
    return torch.where(steps < 0, torch.nan, x.gather(1, steps.clamp_min(0)))


def carried(x: Tensor) -> Tensor:
    """Each NaN takes the last value before it, if there is one."""
    return at(x, nearest_known(~x.isnan())[0])


def finite(x: Tensor) -> Tensor:
    """With NaN for infinities."""
    return torch.where(x.isinf(), torch.nan, x)


class Scale(nn.Module):
    """`Scaling`, on (B, T, channels) float64."""

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        self.mean = torch.tensor(scaling.mean, dtype=torch.float64)
        self.std = torch.tensor(scaling.std, dtype=torch.float64)

    def forward(self, x: Tensor) -> Tensor:
        scaled = ((x - self.mean) / self.std).float().clamp(-CLIP, CLIP)
        return torch.where(x.isnan() | x.isinf(), torch.nan, scaled)


class StateLayout:
    """All that a stream remembers, as one (B, size) array in which zeros mean that nothing has been read."""

    def __init__(self, recurrent: SequenceLayer, **others: tuple[int, ...]) -> None:
        self._recurrent = list(recurrent._cell.states)
        self.shapes = dict.fromkeys(self._recurrent, (recurrent.num_layers, recurrent.hidden_size)) | others
        self.sizes = [math.prod(shape) for shape in self.shapes.values()]
        self.size = sum(self.sizes)

    def unpack(self, state: Tensor) -> tuple[Tensor | tuple[Tensor, ...], dict[str, Tensor]]:
        """The recurrent layers' state as they take it, and the other parts."""
        pieces = zip(self.shapes.items(), state.split(self.sizes, 1), strict=True)
        parts = {name: piece.unflatten(1, shape) for (name, shape), piece in pieces}
        hx = tuple(parts.pop(name).transpose(0, 1) for name in self._recurrent)
        return hx if len(hx) > 1 else hx[0], parts

    def pack(self, hx: Tensor | tuple[Tensor, ...], others: Mapping[str, Tensor]) -> Tensor:
        own = zip(self._recurrent, hx if isinstance(hx, tuple) else (hx,), strict=True)
        parts = {name: part.transpose(0, 1) for name, part in own} | dict(others)
        return torch.cat([parts[name].flatten(1).float() for name in self.shapes], 1)
