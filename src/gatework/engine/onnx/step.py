"""One direction of one layer as a `Loop`, from its cell's graph."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import torch

from gatework.cells import Variant
from gatework.cells.symbol import Symbol, ordered
from gatework.engine.call import Setup
from gatework.engine.onnx.loop import Loop, Value, Varies
from gatework.engine.onnx.primitives import PRIMITIVES, REDUCTIONS, Operations

# The kinds of tensor that a loop is given. A name is a kind, or a kind and a number.
INPUTS = {
    "state": Varies.WITH_STATE,  # (B, ·)
    "input_sums": Varies.WITH_TIME,  # (T, B, gates * H)
    "extra": Varies.WITH_TIME,  # (T, B, H)
    "keeps_old": Varies.WITH_TIME,  # (T, B, H) bool
    "present": Varies.WITH_TIME,  # (T, B, 1) bool
    "reset": Varies.WITH_TIME,  # (T, B, 1) bool
    "keep": Varies.NEVER,  # (B, width)
    "parameter": Varies.NEVER,  # (H,)
    # Matrices are transposed: (inputs, outputs), or with heads (heads, inputs, gates * units) of each head.
    "weight_hh": Varies.NEVER,
    "weight_hr": Varies.NEVER,
    "product": Varies.NEVER,
}


class Description(NamedTuple):
    """All that a loop is made from. It passes through torch's graph as text."""

    setup: Setup
    reverse: bool
    dtype: str
    names: Sequence[str]  # of the tensors, which start with the states and "input_sums"

    @classmethod
    def parse(cls, text: str) -> "Description":
        (cell, variant, *setup), *rest = json.loads(text)
        return cls(Setup(cell, Variant(*variant), *setup), *rest)

    def loop(self, opset: int) -> Loop:
        loop = Loop()
        given = {name: loop.input(INPUTS[name.rstrip("0123456789")]) for name in self.names}
        loop.finish(_Step(self.setup, Operations(loop, getattr(torch, self.dtype), opset), given).results())
        return loop


class _Step:
    def __init__(self, setup: Setup, op: Operations, given: dict[str, Value]) -> None:
        self._setup, self._program, self._op, self._given = setup, setup.program, op, given
        self._states = [given[f"state{index}"] for index in range(len(self._program.states))]
        if "reset" in given:
            self._states = [op("Where", given["reset"], 0.0, state) for state in self._states]
        self._leaves = {"state": self._states, **self._sums()}
        self._values: dict[Symbol, Value] = {}

    def results(self) -> list[Value]:
        """The new states, the output, and the records."""
        op, program = self._op, self._program
        states, records = ([*map(self._whole, symbols)] for symbols in (program.states, program.records))
        if "weight_hr" in self._given:
            states[0] = op("MatMul", states[0], self._given["weight_hr"])
        shown = [states[0], *records]
        if (present := self._given.get("present")) is not None:
            shown = [op("Where", present, value, 0.0) for value in shown]
            states = [op("Where", present, *pair) for pair in zip(states, self._states, strict=True)]
        return states + shown

    def _sums(self) -> dict[str, Sequence[Value]]:
        op, program, sums = self._op, self._program, self._given["input_sums"]
        found: dict[str, Sequence[Value]] = {}
        if program.recurrent_gates:
            fed = (
                op("Mul", self._states[0], self._given["keep"]) if "keep" in self._given else self._states[0]
            )
            from_hidden = self._multiply(fed, "weight_hh", program.recurrent_gates, self._setup.heads)
            if program.split:
                found["hidden_sum"] = self._split(from_hidden, program.recurrent_gates)
            else:
                sums = op("Add", sums, from_hidden)
        return found | {"input_sum": self._split(sums, len(program.cell.gates))}

    def _split(self, sums: Value, gates: int) -> Sequence[Value]:
        if gates == 1:
            return [sums]
        return self._op.loop.add(
            "Split", sums, self._op.lift([self._setup.hidden] * gates), outputs=gates, axis=-1
        )

    def _multiply(self, x: Value, matrix: str, gates: int, heads: int) -> Value:
        op = self._op
        if heads == 1:
            return op("MatMul", x, self._given[matrix])
        by_head = op("Transpose", op("Reshape", op.loop.inside(x), [0, heads, -1]), perm=[1, 0, 2])
        products = op("Reshape", op("MatMul", by_head, self._given[matrix]), [0, 0, gates, -1])
        return op("Reshape", op("Transpose", products, perm=[1, 2, 0, 3]), [0, -1])

    def _whole(self, root: Symbol) -> Value:
        """The symbol's value, with an entry for each row and unit."""
        for symbol in ordered([root], self._values):
            if symbol not in self._values:
                self._values[symbol] = self._evaluate(symbol)
        over_units = ordered([root], {symbol for symbol in ordered([root]) if symbol.per_row})
        if any(s.kind in ("state", "input_sum", "hidden_sum", "product", "extra") for s in over_units):
            return self._values[root]
        op, initial = self._op, self._op.loop.inputs[0]
        shape = op("Concat", op("Slice", op("Shape", initial), [0], [1]), [self._setup.hidden], axis=0)
        return op("Expand", self._values[root], shape)

    def _evaluate(self, symbol: Symbol) -> Value:
        if symbol.op == "leaf":
            return self._leaf(*symbol.label)
        if symbol.op == "constant":
            return self._op.lift(symbol.label)
        if symbol.op in REDUCTIONS:
            return self._op.over_units(REDUCTIONS[symbol.op], self._whole(symbol.operands[0]))
        return PRIMITIVES[symbol.op](self._op, *(self._values[operand] for operand in symbol.operands))

    def _leaf(self, kind: str, index: int) -> Value:
        if kind in self._leaves:
            return self._leaves[kind][index]
        if kind == "product":
            product = self._program.products[index]
            heads = self._setup.heads if product.blocked else 1
            return self._multiply(self._whole(product.operand), f"product{index}", 1, heads)
        if kind == "rate":
            return self._op.lift(self._setup.zoneout)
        if kind == "keeps_old":
            return self._op.indicator(self._given[f"keeps_old{index}"])
        return self._given[kind if kind == "keep" else f"{kind}{index}"]
