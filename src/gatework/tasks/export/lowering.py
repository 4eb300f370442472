"""Spares torch's exporter three of its four passes with free sizes, which take most of an export's time.

It traces a graph twice more only to remove in-place operators and to decompose those that it cannot
translate. Most of these are other names for an operator that it can, and are renamed here. A graph with any
other goes torch's own way. Then it runs the graph to learn each result's type, which the trace has recorded.
"""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Interpreter, Node

from gatework.tasks.export.translations import END

aten = torch.ops.aten
_SYNONYMS = {
    aten.__and__.Tensor: aten.bitwise_and.Tensor,
    aten.__or__.Tensor: aten.bitwise_or.Tensor,
    aten.detach_.default: aten.detach.default,
}
_IN_PLACE = {aten.sub_.Tensor: aten.sub.Tensor, aten.relu_.default: aten.relu.default}
_SPLITS = (aten.tensor_split.sections, aten.tensor_split.indices)
_CASTS = (aten.to.dtype, aten.to.dtype_layout, aten.to.device)


@contextmanager
def tracing_once() -> Iterator[None]:
    decompose, run_node = ExportedProgram.run_decompositions, Interpreter.run_node
    lowered: list[Graph] = []

    def lower(program: ExportedProgram, table: Any = None) -> ExportedProgram:
        nodes = [node for node in program.graph.nodes if node.op == "call_function"]
        calls = {node: _renamed(node) for node in nodes}
        if table is None or not all(_is_translatable(target, table) for target, _, _ in calls.values()):
            return decompose(program, table)
        for node, call in calls.items():
            node.target, node.args, node.kwargs = call
        _remove_repeats(program.graph)
        program.graph.eliminate_dead_code()
        lowered.append(program.graph)
        return program

    def recall(interpreter: Interpreter, node: Node) -> Any:
        is_known = node.graph in lowered and node.op == "call_function" and "val" in node.meta
        return node.meta["val"] if is_known else run_node(interpreter, node)

    with (
        mock.patch.object(ExportedProgram, "run_decompositions", lower),
        mock.patch.object(Interpreter, "run_node", recall),
        mock.patch("torch.fx.config.do_not_emit_stack_traces", True, create=True),  # from torch 2.12
    ):
        yield


def _remove_repeats(graph: Graph) -> None:
    """Leave unused each call that repeats an earlier one, or slices a whole axis. None may work in place."""
    first: dict[tuple[Any, str], Node] = {}
    output = graph.output_node()  # the program knows its results by their names
    for node in graph.nodes:
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if node.op != "call_function" or output in node.users or is_random:
            continue
        if node.target is aten.slice.Tensor and node.args[2:] == (0, END):
            node.replace_all_uses_with(node.args[0])
            continue
        earlier = first.setdefault((node.target, repr((node.args, node.kwargs))), node)  # as 1 == 1.0
        if earlier is not node:
            node.replace_all_uses_with(earlier)


def _renamed(node: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The operator that does the same, with its arguments."""
    target, first = node.target, node.args[:1]
    if target in _CASTS:
        return aten._to_copy.default, first, {"dtype": node.meta["val"].dtype}
    if target is aten.numpy_T.default:
        return aten.permute.default, (*first, [*reversed(range(node.meta["val"].ndim))]), {}
    if target is aten.square.default:
        return aten.mul.Tensor, first * 2, {}
    if target is aten.dropout.default and not (node.args[1] and node.args[2]):  # its rate, and training
        return aten.clone.default, first, {}
    if target in _SPLITS:
        axis = node.args[2] if len(node.args) > 2 else node.kwargs.get("dim", 0)
        sizes = [part.shape[axis] for part in node.meta["val"]]
        if all(isinstance(size, int) for size in sizes):
            return aten.split_with_sizes.default, (*first, sizes, axis), {}
    if (out_of_place := _IN_PLACE.get(target)) and _is_unobserved(node):
        return out_of_place, node.args, node.kwargs
    return _SYNONYMS.get(target, target), node.args, node.kwargs


def _is_unobserved(node: Any) -> bool:
    """Whether nothing shares the memory that an in-place `node` changes, and its operands have one dtype."""
    changed = node.args[0]
    for other in {changed, *changed.users} - {node}:
        schema = getattr(other.target, "_schema", None)
        if schema is None or any(result.alias_info for result in schema.returns):
            return False
    return all(each.meta["val"].dtype == node.meta["val"].dtype for each in node.all_input_nodes)


def _is_translatable(target: Any, decomposed: Container[Any]) -> bool:
    if isinstance(target, torch._ops.HigherOrderOperator):  # its branches are graphs of their own
        return False
    if not isinstance(target, torch._ops.OpOverload):  # arithmetic on sizes
        return True
    may_mutate = target._schema.is_mutable or torch.Tag.maybe_aliasing_or_mutating in target.tags
    return not (may_mutate or target in decomposed)
