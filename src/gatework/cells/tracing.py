"""Turns a cell into the key of its graph, and proves on random numbers that the two agree."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from gatework.cells.definition import Cell
from gatework.cells.evaluation import evaluate
from gatework.cells.graph import Graph, run_on_symbols
from gatework.cells.recorder import Recorder
from gatework.cells.standard import BUILT_IN
from gatework.cells.step import Matrix, Usage, Variant, run_step
from gatework.cells.symbol import UnsupportedOperation

_TRACED_ROWS = 2  # the check uses more, so it exposes a cell that reads the batch size
_CHECKED_VALUES = 512


def trace(cell: Cell, variant: Variant, constants: Mapping[str, Any], hidden: int) -> tuple[str, Usage]:
    """The key for `graph_for`, and what the cell asked for, with its parameters' starting values."""
    cell.check_constants(constants)
    if BUILT_IN.get(cell.name) is cell:
        return cell.name, run_on_symbols(cell, variant)
    with _plain_torch():
        recorder = Recorder(_Samples(_TRACED_ROWS, hidden).new)
        with recorder:
            usage = run_step(cell, variant, constants, recorder)
        graph = Graph.of(cell, usage, recorder.symbol_of)
        if (key := graph.key) not in cell.checked:
            check(graph, cell, variant, constants, hidden)
            cell.checked.add(key)
    return key, usage


def check(graph: Graph, cell: Cell, variant: Variant, constants: Mapping[str, Any], hidden: int) -> None:
    """Refuse a cell whose function and graph differ, in a value or in a gradient."""
    samples = _Samples(max(_TRACED_ROWS + 1, _CHECKED_VALUES // hidden), hidden)
    like = samples.new().detach()
    said = [like.new_zeros(like.shape) + each for each in run_step(cell, variant, constants, samples).results]
    traced = evaluate(graph.listing, like, samples.read, samples.multiply)
    weights = [samples.new().detach() for _ in traced]

    def gradients(results: list[Tensor]) -> tuple[Tensor, ...]:
        inputs = [samples.read("state", 0), *samples.given.values()]
        total = sum(((a * b).sum() for a, b in zip(results, weights, strict=True)), 0 * inputs[0].sum())
        return torch.autograd.grad(total, inputs, materialize_grads=True)

    if len(said) != len(traced) or not all(map(_agree, said, traced)):
        differing = "value"
    elif not all(map(_agree, gradients(said), gradients(traced))):
        differing = "gradient"
    else:
        return
    raise UnsupportedOperation(
        f"cell {cell.name!r} gives another {differing} than its traced graph does, so it cannot be fused. A "
        "cell must not depend on the batch size, on random numbers, or on anything that changes between calls"
    )


def _agree(said: Tensor, traced: Tensor) -> bool:
    """Where Python's value is a number. Rounding may put one in a thousand across a threshold."""
    said, traced = said.detach().float(), traced.detach()
    wrong = said.isfinite() & ~torch.isclose(traced, said, rtol=1e-3, atol=1e-4)
    return int(wrong.sum()) <= 1 + wrong.numel() // 1000


class _Samples:
    """A `Source` of random (B, H) values, which leaves torch's own generator alone."""

    def __init__(self, rows: int, hidden: int) -> None:
        self._shape, self._generator = (rows, hidden), torch.Generator().manual_seed(0)
        self.given: dict[tuple[str, Any], Tensor] = {}

    def new(self) -> Tensor:
        return torch.randn(self._shape, generator=self._generator, dtype=torch.float32, requires_grad=True)

    def read(self, kind: str, index: Any) -> Tensor:
        if (kind, index) not in self.given:
            self.given[kind, index] = self.new()
        return self.given[kind, index].clone()

    def multiply(self, matrix: Matrix, value: Tensor) -> Tensor:
        # Any linear map that mixes units will do, and this one needs no (H, H) matrix.
        return value.expand(self._shape).roll(1, -1) * self.read("matrix", matrix)


@contextmanager
def _plain_torch() -> Iterator[None]:
    """Whatever modes surround the building of a layer."""
    no_autocast = torch.autocast("cpu", enabled=False)
    with torch.inference_mode(False), torch.enable_grad(), no_autocast, torch.device("cpu"):
        yield
