"""What each task supplies for an export: a torch module from raw inputs to answers, and its check."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gatework.base.errors import InputError

if TYPE_CHECKING:
    import onnx

Run = Callable[..., dict[str, np.ndarray]]  # the exported file: inputs by name, to outputs by name
LOOKUP = "LabelEncoder"
TOLERANCE = {False: 1e-3, True: 0.1}  # without and with int8


class Port(NamedTuple):
    """An input or an output. Free sizes have names. While torch traces, whole numbers stand in for `str`."""

    dtype: type
    shape: tuple[int | str, ...]


@dataclass(frozen=True, eq=False)
class Table:
    """From whole numbers or strings to either. As a dict, torch's tracer would walk through every entry."""

    keys: Sequence[int] | Sequence[str]
    values: Sequence[int] | Sequence[str]
    default: int | str


class Graph(nn.Module):
    """`forward` takes `inputs` by name, and returns `outputs` in order.

    Each input's first size is the batch, which `forward` may only multiply by other sizes; see `batch`.
    """

    inputs: dict[str, Port]
    outputs: dict[str, Port]
    description: dict[str, Any]  # for the file's metadata
    run: Run  # its file, once that is converted
    unit = "in probability"  # of what `difference` returns
    example_steps = 7  # any length that is no special case

    def __init__(self) -> None:
        super().__init__()
        self.tables: list[Table] = []
        self.companions: dict[str, Graph] = {}  # further files: "decoder" goes to NAME.decoder.onnx

    def difference(self, run: Run, random: np.random.Generator) -> float:
        """How far the file is at worst from the model's own predictions, on made-up and awkward input."""
        raise NotImplementedError

    def complete(self, model: "onnx.ModelProto") -> None:
        """Write into the traced model what torch cannot trace, such as a loop."""

    def add_table(self, table: Table) -> Callable[[Tensor], Tensor]:
        """A function that looks each entry of a tensor up. torch traces an empty node, to be filled later."""
        self.tables.append(table)
        marker: dict[str, Any] = {"table": len(self.tables) - 1}
        return lambda keys: torch.onnx.ops.symbolic(
            f"ai.onnx.ml::{LOOKUP}", [keys], marker, dtype=torch.int64, shape=keys.shape, version=2
        )

    def add_names(self, names: list[Any]) -> Callable[[Tensor], Tensor]:
        """A function from positions in `names` to their text."""
        return self.add_table(Table(range(len(names)), [*map(str, names)], ""))


def check_difference(difference: float, unit: str, int8: bool, where: str) -> None:
    if not difference <= TOLERANCE[bool(int8)]:
        remedy = "Export without --int8 / int8=." if int8 else "Please report this as a fault."
        raise InputError(
            f"{where} the result differs from the model by {difference:.2g} {unit}, "
            f"so nothing was written. {remedy}"
        )


def largest_gap(found: np.ndarray, expected: np.ndarray) -> float:
    """Infinite where the shapes differ or a value is NaN."""
    if found.shape != expected.shape:
        return np.inf
    return float(np.nan_to_num(np.abs(found - expected), nan=np.inf, posinf=np.inf).max(initial=0))


def choice_gap(chosen: np.ndarray, names: list[Any], probabilities: np.ndarray) -> float:
    """How much less likely the `chosen` names are than the best, so that a near tie may go either way."""
    is_chosen = chosen.astype(str)[:, None] == np.array([*map(str, names)])
    return largest_gap((probabilities * is_chosen).max(1), probabilities.max(1))


def stacked(rows: list[np.ndarray], filler: Any, *, left: bool = False) -> np.ndarray:
    """Rows of unequal lengths as one batch, padded on the right or the left."""
    batch = np.full((len(rows), max(map(len, rows)), *rows[0].shape[1:]), filler, rows[0].dtype)
    for place, row in zip(batch, rows, strict=True):
        place[len(place) - len(row) if left else 0 :][: len(row)] = row
    return batch
