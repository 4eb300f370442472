"""The same nodes under the older exporter, `dynamo=False`. It cannot write a Scan, so it gets a Loop."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gatework.engine.onnx.loop import Value, write
from gatework.engine.onnx.step import Description


def call(
    writer: Callable[..., Any], shapes: Sequence[Sequence[int]], inputs: Sequence[Any]
) -> Sequence[Tensor]:
    """Tensors of these shapes, which `writer(graph, inputs)` makes in the file. An input may be None."""
    return _Placeholder.apply(writer, tuple(tuple(map(int, shape)) for shape in shapes), *inputs)


class _Placeholder(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, writer: Any, shapes: Any, *inputs: Any) -> tuple[Tensor, ...]:
        return tuple(inputs[0].new_zeros(shape) for shape in shapes)

    @staticmethod
    def symbolic(graph: Any, writer: Any, shapes: Any, *inputs: Any) -> Any:
        return tuple(writer(graph, inputs))


def write_node(kind: str, attributes: dict[str, Any], outputs: int, graph: Any, inputs: Sequence[Any]) -> Any:
    return _add(
        graph, kind, [_absent(graph) if each is None else each for each in inputs], attributes, outputs
    )


def _absent(graph: Any) -> Any:
    return graph.op("prim::Constant").setType(torch.OptionalType.ofTensor())


def _add(
    graph: Any, kind: str, inputs: list[Any], attributes: dict[str, Any], outputs: int = 1
) -> Sequence[Any]:
    def letter(value: Any) -> str:
        return {int: "i", str: "s", Tensor: "t"}[type(value[0] if isinstance(value, list) else value)]

    typed = {f"{name}_{letter(value)}": value for name, value in attributes.items()}
    results = graph.op(kind, *inputs, outputs=outputs, **typed)
    return results if outputs > 1 else [results]


def write_loop(description: Description, graph: Any, inputs: Sequence[Any]) -> Sequence[Any]:
    if graph.opset < 13:
        raise NotImplementedError("this layer needs opset_version=13 or later")

    def constant(value: Any) -> Any:
        return graph.op("Constant", value_t=torch.tensor(value, device="cpu"))

    def in_order(sequence: Any) -> Any:
        backwards = ([-1], [-(2**62)], [0], [-1])
        return graph.op("Slice", sequence, *map(constant, backwards)) if description.reverse else sequence

    loop = description.loop(graph.opset)
    written: dict[Value, Any] = dict(zip(loop.inputs, inputs, strict=True))
    write(loop.before, written, partial(_add, graph))
    sequences = {inner: in_order(written[outer]) for outer, inner in loop.sequences.items()}
    steps = graph.op("Gather", graph.op("Shape", inputs[len(loop.states)]), constant(0))
    states = [written[outer] for outer in loop.states]
    results = graph.op("Loop", steps, constant(True), *states, outputs=len(loop.results))
    block = results[0].node().addBlock()
    body = dataclasses.replace(graph, block=block)
    time, going = (block.addInputToBlock().setType(constant(example).type()) for example in (0, True))
    any_size = inputs[0].type().with_sizes([None, None])
    written |= {inner: block.addInputToBlock().setType(any_size) for inner in loop.states.values()}
    written |= {inner: body.op("Gather", sequence, time) for inner, sequence in sequences.items()}
    write(loop.body, written, partial(_add, body))
    for value in (body.op("Identity", going), *(written[result] for result in loop.results)):
        block.registerOutput(value)
    setup = description.setup
    widths = [shape[-1] for shape in setup.state_shapes(1)] + [setup.width] + [setup.hidden] * len(results)
    for index, result in enumerate(results):
        result.setType(any_size.with_sizes([None] * (1 + (index >= len(states))) + [widths[index]]))
    return [*results[: len(states)], *map(in_order, results[len(states) :])]
