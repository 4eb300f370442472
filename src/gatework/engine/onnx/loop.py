"""ONNX nodes around and inside a loop over time, as plain data that either of torch's exporters can write."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any


class Varies(IntEnum):
    """What a value depends on. Only those that depend on the state are computed inside the loop."""

    NEVER = 0
    WITH_TIME = 1  # computed for all steps at once, with time as a further first axis
    WITH_STATE = 2


@dataclass(eq=False, frozen=True)
class Value:
    varies: Varies


@dataclass(frozen=True)
class Node:
    kind: str
    inputs: Sequence[Value]
    attributes: dict[str, Any]
    outputs: Sequence[Value]


@dataclass
class Loop:
    inputs: list[Value] = field(default_factory=list)  # one for each tensor that is given
    before: list[Node] = field(default_factory=list)
    body: list[Node] = field(default_factory=list)
    states: dict[Value, Value] = field(default_factory=dict)  # initial value: the body's input
    sequences: dict[Value, Value] = field(default_factory=dict)  # all steps: one of them, in the body
    results: list[Value] = field(default_factory=list)  # the new states, then what is collected at each step

    def input(self, varies: Varies) -> Value:
        self.inputs.append(Value(varies if varies == Varies.WITH_TIME else Varies.NEVER))
        if varies == Varies.WITH_STATE:
            return self.states.setdefault(self.inputs[-1], Value(varies))
        return self.inputs[-1]

    def inside(self, value: Value) -> Value:
        """As the body sees it."""
        if value.varies != Varies.WITH_TIME:
            return value
        return self.sequences.setdefault(value, Value(Varies.WITH_STATE))

    def add(self, kind: str, *inputs: Value, outputs: int = 1, **attributes: Any) -> Sequence[Value]:
        varies = max((value.varies for value in inputs), default=Varies.NEVER)
        results = [Value(varies) for _ in range(outputs)]
        if varies == Varies.WITH_STATE:
            self.body.append(Node(kind, [*map(self.inside, inputs)], attributes, results))
        else:
            self.before.append(Node(kind, inputs, attributes, results))
        return results

    def finish(self, results: Sequence[Value]) -> None:
        for result in results:  # each output of a body must be a value of its own
            self.results.append(Value(Varies.WITH_STATE))
            self.body.append(Node("Identity", [self.inside(result)], {}, self.results[-1:]))


# (kind, inputs, attributes, the number of outputs) -> the outputs, in an exporter's own values
Writer = Callable[[str, list[Any], dict[str, Any], int], Sequence[Any]]


def write(nodes: Sequence[Node], written: dict[Value, Any], writer: Writer) -> None:
    """`written` holds the exporter's value for each input, and gains those of the nodes' outputs."""
    for node in nodes:
        outputs = writer(
            node.kind, [written[each] for each in node.inputs], node.attributes, len(node.outputs)
        )
        written.update(zip(node.outputs, outputs, strict=True))
