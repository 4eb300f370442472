"""Trace with a fixed batch size, and free it afterwards in the ONNX graph.

torch traces an operator over twice as fast when none of its sizes is free, and in most of a forecaster only
the batch is. The tracer's tensors hold no data, so the fixed size can be a prime that is larger than any true
size. Each multiple of it in the graph then stands for that multiple of the batch size.

So a `Graph` may multiply the batch size by other sizes, and must do nothing else with it. The check of an
export runs at real batch sizes, where a number that was wrongly left fixed shows.
"""

from functools import cache
from typing import Any, TypeGuard

import numpy as np
import torch
from onnxscript import ir
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

STAND_IN = 179_424_673


def fixed(module: nn.Module) -> RemovableHandle:
    """A context in which torch's tracer takes the first size of each keyword input to be `STAND_IN`."""

    def fix(_: nn.Module, args: Any, inputs: dict[str, Tensor]) -> tuple[Any, dict[str, Tensor]]:
        return args, {
            name: torch.onnx.ops.symbolic("Identity", [x], dtype=x.dtype, shape=(STAND_IN, *x.shape[1:]))
            for name, x in inputs.items()
        }

    return module.register_forward_pre_hook(fix, with_kwargs=True)


def free(graph: ir.Graph) -> None:
    """In place, compute each multiple of `STAND_IN` from the first input's first size."""
    nodes, first = list(graph), graph[0]

    def add(kind: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        node = ir.node(kind, inputs, attributes)
        graph.insert_before(first, node)
        return node.outputs[0]

    batch = add("Shape", graph.inputs[0], end=1)

    @cache
    def size(number: int) -> ir.Value:
        """Of shape (1,)."""
        if number == STAND_IN:
            return batch
        if _is_multiple(number):
            return add("Mul", batch, size(number // STAND_IN))
        return add("Constant", value_ints=[number])

    for value in (value for node in nodes for value in node.outputs):
        if value.shape is not None:
            value.shape = ir.Shape(f"{n // STAND_IN}*batch" if _is_multiple(n) else n for n in value.shape)
        constant = ir.convenience.get_const_tensor(value)
        if constant is None or constant.dtype != ir.DataType.INT64 or len(constant.shape) > 1:
            continue
        numbers = np.ravel(constant.numpy()).tolist()
        if any(map(_is_multiple, numbers)):
            sizes = add("Concat", *map(size, numbers), axis=0)
            value.replace_all_uses_with(sizes if len(constant.shape) else add("Squeeze", sizes))


def _is_multiple(size: object) -> TypeGuard[int]:
    return isinstance(size, int) and size != 0 and size % STAND_IN == 0
