"""Looking things up in an ONNX graph: where a value comes from, and what a constant holds."""

from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import helper, inliner, numpy_helper
from onnx.reference import ReferenceEvaluator

from gatework.base.limits import LIMITS
from gatework.layers.importing.recurrence import Unrepresentable

RESHAPING = {"Identity", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Cast"}
# What exporters put between the stored weights and a recurrent node: reordering gates, and widening.
_FOLDED = RESHAPING | {"Constant", "Slice", "Split", "Concat", "Gather", "Mul", "DequantizeLinear"}


def load(path: Path) -> "Scope":
    try:
        model = onnx.load(path, format="protobuf")
        model = inliner.inline_local_functions(model) if model.functions else model
    except (DecodeError, onnx.checker.ValidationError, RuntimeError) as error:
        raise ValueError(error) from error
    if not model.graph.node:
        raise ValueError("no ONNX graph")
    opsets = {opset.domain.removeprefix("ai.onnx"): opset.version for opset in model.opset_import}
    return Scope(model.graph, None, opsets[""])


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


class Scope:
    """A graph, or the branch or body of a node, which also sees the values around it."""

    def __init__(self, graph: onnx.GraphProto, outer: "Scope | None", opset: int) -> None:
        self.graph, self._outer, self._opset = graph, outer, opset
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        self._producers = {name: node for node in graph.node for name in node.output if name}
        self._constants: dict[str, np.ndarray | None] = {
            value.name: None for value in graph.input if value.name not in self._stored
        }
        self._folded_values = 0

    def inner(self, node: onnx.NodeProto) -> Iterator["Scope"]:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield Scope(attribute.g, self, self._opset)

    def producer(self, name: str, *kinds: str) -> onnx.NodeProto | None:
        """The standard node that makes this value, if it is of one of these kinds."""
        node = self._owner(name)._producers.get(name)
        return node if node and node.op_type in kinds and node.domain in ("", "ai.onnx") else None

    def origin(self, name: str, *through: str) -> str:
        """The value that nodes of these kinds made this one from."""
        for _ in range(100):  # a damaged graph may have a cycle
            if (node := self.producer(name, *through)) is None:
                break
            name = node.input[0]
        return name

    def constant(self, name: str) -> np.ndarray | None:
        """The value, if stored tensors determine it through nodes that only rearrange or scale them."""
        owner = self._owner(name)
        if name not in owner._constants:
            owner._constants[name] = None
            if name in owner._stored:
                owner._constants[name] = numpy_helper.to_array(owner._stored[name])
            elif node := owner.producer(name, *_FOLDED):
                owner._fold(node)
        return owner._constants[name]

    def _owner(self, name: str) -> "Scope":
        is_here = name in self._constants or name in self._stored or name in self._producers
        return self if is_here or self._outer is None else self._outer._owner(name)

    def _fold(self, node: onnx.NodeProto) -> None:
        operands = []
        for name in filter(None, node.input):
            if (operand := self.constant(name)) is None:
                return
            operands.append(operand)
        self._folded_values += _result_size(node, operands)
        if self._folded_values > LIMITS["bytes"] // 4:
            raise Unrepresentable(f"its weights unfold to more than {LIMITS['bytes']:,} bytes")
        inputs = dict(zip(filter(None, node.input), operands, strict=True))
        self._constants.update(zip(node.output, self.evaluate(node, inputs), strict=True))

    def evaluate(self, node: onnx.NodeProto, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        """One node of `_FOLDED`, by the onnx package's NumPy code."""
        sources, targets = (
            [helper.make_empty_tensor_value_info(n) for n in names] for names in (inputs, node.output)
        )
        graph = helper.make_graph([node], "fold", sources, targets)
        try:
            results: Any = ReferenceEvaluator(graph, {"": self._opset}).run(None, inputs)
        except RuntimeError as error:
            raise Unrepresentable(f"the {node.op_type} node among its weights fails ({error})") from error
        return [np.asarray(result) for result in results]


def _result_size(node: onnx.NodeProto, operands: list[np.ndarray]) -> int:
    if node.op_type == "Mul":
        return prod(np.broadcast_shapes(*(operand.shape for operand in operands)))
    if node.op_type == "Gather":
        data, indices = operands
        return data.size // max(data.shape[attributes(node).get("axis", 0)], 1) * indices.size
    # The others that rearrange give views, which take no memory.
    return sum(each.size for each in operands) * (node.op_type in ("Concat", "Cast", "DequantizeLinear"))
