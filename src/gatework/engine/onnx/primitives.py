"""The cells' primitive operations, as ONNX nodes."""

from collections.abc import Callable
from typing import Any

import torch

from gatework.engine.onnx.loop import Loop, Value

_BOOL = 9  # of TensorProto.DataType


class Operations:
    """Calling it adds a node. Among the inputs, a number is a float, and a list holds sizes or axes."""

    def __init__(self, loop: Loop, dtype: torch.dtype, opset: int) -> None:
        self.loop, self._dtype, self._opset = loop, dtype, opset
        self._constants: dict[str, Value] = {}
        self._conditions: dict[Value, Value] = {}

    def __call__(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        return self.loop.add(kind, *map(self.lift, inputs), **attributes)[0]

    def lift(self, value: Any) -> Value:
        if isinstance(value, Value):
            return value
        if repr(value) not in self._constants:
            dtype = torch.int64 if isinstance(value, list) else self._dtype
            self._constants[repr(value)] = self(
                "Constant", value=torch.tensor(value, dtype=dtype, device="cpu")
            )
        return self._constants[repr(value)]

    def indicator(self, condition: Value) -> Value:
        """A cell's conditions are 0 or 1."""
        number = self("Where", condition, 1.0, 0.0)
        self._conditions[number] = condition
        return number

    def where(self, number: Value, chosen: Value, other: Value) -> Value:
        return self("Where", self._conditions.get(number) or self("Cast", number, to=_BOOL), chosen, other)

    def over_units(self, kind: str, x: Value) -> Value:
        if self._opset < 18 and kind != "ReduceSum":
            return self(kind, x, axes=[-1])
        return self(kind, x, [-1])


def _expm1(op: Operations, x: Value) -> Value:
    half = op("Tanh", op("Mul", x, 0.5))
    near_zero = op("Div", op("Add", half, half), op("Sub", 1.0, half))
    return op("Where", op("Less", op("Abs", x), 1.0), near_zero, op("Sub", op("Exp", x), 1.0))


def _log1p(op: Operations, x: Value) -> Value:
    rounded = op("Add", x, 1.0)
    logarithm, kept = op("Log", rounded), op("Sub", rounded, 1.0)
    # The quotient undoes the rounding of 1 + x.
    corrected = op("Where", op("Less", x, 1.0), op("Mul", logarithm, op("Div", x, kept)), logarithm)
    return op("Where", op("Greater", op("Abs", kept), 0.0), corrected, x)


def _node(kind: str) -> Callable[..., Value]:
    return lambda op, *operands: op(kind, *operands)


def _comparison(kind: str) -> Callable[..., Value]:
    return lambda op, a, b: op.indicator(op(kind, a, b))


_SAME_NAME = "add sub mul div neg abs tanh exp log sqrt sin cos atan erf round floor softplus"
REDUCTIONS = {"mean": "ReduceMean", "sum": "ReduceSum", "amax": "ReduceMax"}
PRIMITIVES: dict[str, Callable[..., Value]] = {
    **{name: _node(name.capitalize()) for name in _SAME_NAME.split()},
    "fast_tanh": _node("Tanh"),
    "fast_sigmoid": _node("Sigmoid"),  # onnxruntime's is 0 below about -17
    "sigmoid": lambda op, x: op("Div", 1.0, op("Add", op("Exp", op("Neg", x)), 1.0)),
    "expm1": _expm1,
    "log1p": _log1p,
    "maximum": _node("Max"),
    "minimum": _node("Min"),
    "gt": _comparison("Greater"),
    "ge": _comparison("GreaterOrEqual"),
    "eq": _comparison("Equal"),
    "where": Operations.where,
    "standardize": lambda op, x, mean, scale: op("Mul", op("Sub", x, mean), scale),
}
