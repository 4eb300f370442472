"""Triton's text for each elementwise primitive of a cell, and for zoneout's hash."""

from typing import Any

PRIMITIVES = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    **{op: f"tl.{op}({{0}})" for op in ("abs", "exp", "log", "sqrt", "sin", "cos", "erf", "floor")},
    **{op: f"{op}({{0}})" for op in ("sigmoid", "tanh", "fast_tanh", "log1p", "expm1", "softplus", "atan")},
    "fast_sigmoid": "sigmoid({0})",
    "round": "round_to_even({0})",
    "maximum": "tl.where(({0} > {1}) | ({0} != {0}), {0}, {1})",
    "minimum": "tl.where(({0} < {1}) | ({0} != {0}), {0}, {1})",
    "where": "tl.where({0} != 0, {1}, {2})",
    "gt": "({0} > {1}).to(tl.float32)",
    "ge": "({0} >= {1}).to(tl.float32)",
    "eq": "({0} == {1}).to(tl.float32)",
    "standardize": "({0} - {1}) * {2}",
}


class Integer(str):
    """Arithmetic on this writes itself out, so the hash in `cells.noise` needs no second statement."""

    def __add__(self, other: Any) -> "Integer":
        return Integer(f"({self} + {other})")

    def __mul__(self, other: Any) -> "Integer":
        return Integer(f"({self} * {other})")

    def __xor__(self, other: Any) -> "Integer":
        return Integer(f"({self} ^ {other})")

    def __and__(self, other: Any) -> "Integer":
        return Integer(f"({self} & {other})")

    def __rshift__(self, other: Any) -> "Integer":
        return Integer(f"({self} >> {other})")
