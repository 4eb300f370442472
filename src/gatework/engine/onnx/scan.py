"""Any cell with any option, as a Scan for each direction.

Torch's own operations do what lies outside the loop. The loop is one operator in torch's graph, and the
exporter is taught to turn it into a Scan, since no public function lets a node have a graph as an attribute.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from gatework.base.import_hooks import when_imported
from gatework.cells import Zoneout
from gatework.engine import padded
from gatework.engine.call import Masks, Setup, Tensors
from gatework.engine.onnx import torchscript
from gatework.engine.onnx.loop import Value, write
from gatework.engine.onnx.step import Description
from gatework.engine.padded import Sweep

_OPSET = 18  # the exporter writes this one, and converts to any other


def run(setup: Setup, masks: Masks, tensors: Tensors) -> Sequence[Tensor]:
    """What `engine.run` returns."""
    return padded.run(_sweep, setup, masks._replace(seeds=None), tensors)


def _sweep(sweep: Sweep, x: Tensor, states: list[Tensor], weights: list[Tensor]) -> tuple[Tensor, ...]:
    given = _tensors_of(sweep, x, states, weights)
    description = Description(sweep.setup, sweep.reverse, str(x.dtype).removeprefix("torch."), [*given])
    tensors = [tensor.detach() for tensor in given.values()]
    if torch.jit.is_tracing():
        results = torchscript.call(
            partial(torchscript.write_loop, description), _shapes(description, tensors), tensors
        )
    else:
        results = torch.ops.gatework.onnx_scan(json.dumps(description), tensors)
    return results[len(states)], *results[: len(states)], *results[len(states) + 1 :]


def _tensors_of(sweep: Sweep, x: Tensor, states: list[Tensor], weights: list[Tensor]) -> dict[str, Tensor]:
    """Those of `step.INPUTS` that this sweep has."""
    setup, outline, rest = sweep.setup, sweep.setup.outline, iter(weights)

    def numbered(kind: str, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        return {f"{kind}{index}": tensor for index, tensor in enumerate(tensors)}

    def transposed(weight: Tensor, heads: int) -> Tensor:
        if heads == 1:
            return weight.t()
        by_head = weight.reshape(-1, heads, setup.hidden // heads, weight.shape[1])
        return by_head.permute(1, 3, 0, 2).flatten(2)

    # A product with a transposed tensor would fix, in the file, any size that is 1 in the example.
    x = x.clone(memory_format=torch.contiguous_format)
    given = (
        numbered("state", states) | {"input_sums": linear(x, next(rest))} | numbered("extra", sweep.extras)
    )
    if outline.recurrent_gates:
        given["weight_hh"] = transposed(next(rest), setup.heads)
    if setup.variant.projected:
        given["weight_hr"] = next(rest).t()
    given |= numbered("product", [transposed(next(rest), setup.heads if b else 1) for b in outline.blocked])
    blocks = [
        values[block * setup.hidden : (block + 1) * setup.hidden]
        for (_, count), values in zip(outline.parameters, rest, strict=True)
        for block in range(count)
    ]
    given |= numbered("parameter", blocks)
    if setup.variant.zoneout == Zoneout.SAMPLED:
        like = given["input_sums"][..., : setup.hidden]
        given |= numbered("keeps_old", [torch.rand_like(like) < setup.zoneout for _ in states])
    flags = {"present": sweep.present, "reset": sweep.reset}
    given |= {name: flag[..., None] for name, flag in flags.items() if flag is not None}
    return given if sweep.keep is None else given | {"keep": sweep.keep}


def _shapes(description: Description, tensors: Sequence[Tensor]) -> list[Sequence[int]]:
    """Of the final states, the output and the records."""
    setup, states = description.setup, tensors[: description.setup.outline.states]
    widths = [setup.width, *[setup.hidden] * len(setup.outline.records)]
    return [*(state.shape for state in states), *((*tensors[len(states)].shape[:2], w) for w in widths)]


@torch.library.custom_op("gatework::onnx_scan", mutates_args=())
def _scan(description: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    raise NotImplementedError("this program was traced for ONNX, and runs only after its conversion")


@_scan.register_fake
def _(description: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensors[0].new_empty(shape) for shape in _shapes(Description.parse(description), tensors)]


def _write_scan(description: Description, inputs: Sequence[Any], add: Any) -> Sequence[Any]:
    """`add` is a `loop.Writer` for the graph around the Scan, whose values are onnx_ir's."""
    from onnxscript import ir

    def converted(attributes: dict[str, Any]) -> dict[str, Any]:
        return {k: ir.tensor(v) if isinstance(v, Tensor) else v for k, v in attributes.items()}

    def add_inside(kind: str, operands: list[Any], attributes: dict[str, Any], outputs: int) -> Sequence[Any]:
        nodes.append(ir.node(kind, operands, converted(attributes), num_outputs=outputs, version=_OPSET))
        return nodes[-1].outputs

    loop, nodes = description.loop(_OPSET), list[Any]()
    written: dict[Value, Any] = dict(zip(loop.inputs, inputs, strict=True))
    write(loop.before, written, lambda kind, values, named, count: add(kind, values, converted(named), count))
    sequences = loop.sequences or {
        loop.inputs[len(loop.states)]: Value(loop.inputs[0].varies)
    }  # for the length
    scanned = loop.states | sequences
    written |= {inner: ir.Value() for inner in scanned.values()}
    write(loop.body, written, add_inside)
    body = ir.Graph(
        [written[v] for v in scanned.values()], [written[v] for v in loop.results], nodes=nodes, name="step"
    )
    # Values left without names would get the same ones as those outside the body.
    for number, value in enumerate([*body.inputs, *(value for node in nodes for value in node.outputs)]):
        value.name = f"step_{number}"
    attributes = {
        "body": body,
        "num_scan_inputs": len(sequences),
        "scan_input_directions": [int(description.reverse)] * len(sequences),
        "scan_output_directions": [int(description.reverse)] * (len(loop.results) - len(loop.states)),
    }
    return add("Scan", [written[outer] for outer in scanned], attributes, len(loop.results))


def _register(exporter: ModuleType) -> None:
    def add(kind: str, inputs: list[Any], attributes: dict[str, Any], outputs: int) -> Sequence[Any]:
        return exporter.call_op(kind, *inputs, _num_outputs=outputs, **attributes)

    def translate(description: str, tensors: Sequence[Any]) -> Sequence[Any]:
        return _write_scan(Description.parse(description), tensors, add)

    # With another release of torch the export fails, naming the operator, and nothing else does.
    with suppress(AttributeError, TypeError):
        exporter.onnx_impl(torch.ops.gatework.onnx_scan.default, no_compile=True)(translate)


when_imported("torch.onnx._internal.exporter._torchlib.ops.hop", _register)
