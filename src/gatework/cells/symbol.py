"""Symbols stand in for tensors while a cell is traced, and record what is done to them.

The primitives that a back end implements are the keys of `derivative.RULES`. The rest of torch's
vocabulary that a cell may use is written here in terms of them.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from typing import Any, ClassVar, NoReturn
from weakref import WeakValueDictionary

_CONDITIONS = ("gt", "ge", "eq")


class UnsupportedOperation(TypeError):
    """A cell used something that cannot be fused."""


class _Size:
    def _unknown(self, *_: Any) -> NoReturn:
        _refuse("a value's shape, except in layer_norm(x, x.shape[-1:])")

    __index__ = __float__ = __pow__ = __add__ = __radd__ = __mul__ = __rmul__ = __rtruediv__ = _unknown


class Symbol:
    """A node of the expression graph. Equal expressions are the same object."""

    _known: ClassVar[WeakValueDictionary[tuple[Any, ...], Symbol]] = WeakValueDictionary()
    shape = (_Size(), _Size())  # lets `layer_norm(x, x.shape[-1:])` run on both kinds of value
    op: str
    operands: tuple[Symbol, ...]
    label: Any  # a constant's value, or a leaf's (kind, index)
    per_row: bool  # the same for all units of a row

    def __new__(cls, op: str, *operands: Any, label: Any = None) -> Symbol:
        operands = tuple(map(lift, operands))
        key = (op, label, *map(id, operands))
        if (self := cls._known.get(key)) is None:
            self = super().__new__(cls)
            self.op, self.operands, self.label = op, operands, label
            self.per_row = op == "mean" or (op != "leaf" and all(each.per_row for each in operands))
            cls._known[key] = self
        return self

    def __add__(self, other: Any) -> Symbol:
        if self.op in _CONDITIONS and lift(other).op in _CONDITIONS:
            return self | other  # as with torch's booleans
        if lift(other) is ZERO:
            return self
        return lift(other) if self is ZERO else Symbol("add", self, other)

    def __mul__(self, other: Any) -> Symbol:
        return Symbol("mul", self, other)

    def __sub__(self, other: Any) -> Symbol:
        return Symbol("sub", self, other)

    def __truediv__(self, other: Any) -> Symbol:
        return Symbol("div", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Any) -> Symbol:
        return lift(other) - self

    def __rtruediv__(self, other: Any) -> Symbol:
        return lift(other) / self

    def __neg__(self) -> Symbol:
        return Symbol("neg", self)

    def __abs__(self) -> Symbol:
        return Symbol("abs", self)

    def __pow__(self, exponent: Any) -> Symbol:
        if not isinstance(exponent, int | float) or exponent * 2 % 1 or abs(exponent) > 16:
            _refuse("pow, except with a constant multiple of 0.5 up to 16")
        if exponent < 0:
            return 1 / self**-exponent
        if exponent in (0, 0.5, 1):
            return {0: lift(1), 0.5: self.sqrt(), 1: self}[exponent]
        return self * self ** (exponent - 1)

    # A condition is 0 or 1, so that it needs no type of its own.
    def __gt__(self, other: Any) -> Symbol:
        return Symbol("gt", self, other)

    def __ge__(self, other: Any) -> Symbol:
        return Symbol("ge", self, other)

    def __lt__(self, other: Any) -> Symbol:
        return lift(other) > self

    def __le__(self, other: Any) -> Symbol:
        return lift(other) >= self

    def __eq__(self, other: Any) -> Symbol:  # type: ignore[override]
        return Symbol("eq", self, other)

    def __ne__(self, other: Any) -> Symbol:  # type: ignore[override]
        return ~(self == other)

    def __and__(self, other: Any) -> Symbol:
        return where(self, other, 0) > 0

    def __or__(self, other: Any) -> Symbol:
        return where(self, 1, other) > 0

    def __invert__(self) -> Symbol:
        return self == 0

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        _refuse("`if`, `min` or `max` on a value (use torch.where, torch.minimum or torch.maximum)")

    def __matmul__(self, other: Any) -> NoReturn:
        _refuse("matmul (the layer computes the products; read them from step.gates)")

    __rmatmul__ = __matmul__

    def __iadd__(self, other: Any) -> NoReturn:
        _refuse("in-place operators such as += (write a = a + b)")

    __isub__ = __imul__ = __itruediv__ = __ipow__ = __iand__ = __ior__ = __iadd__

    def __mod__(self, other: Any) -> NoReturn:
        _refuse("% or //")

    __floordiv__ = __rmod__ = __rfloordiv__ = __mod__

    def __rpow__(self, base: Any) -> NoReturn:
        _refuse("pow with a varying exponent (use exp)")

    def __getitem__(self, index: Any) -> NoReturn:
        _refuse("indexing")

    def where(self, condition: Any, other: Any) -> Symbol:
        return where(condition, self, other)

    def __getattr__(self, name: str) -> Callable[..., Symbol]:
        if name.startswith("_"):
            raise AttributeError(name)
        operation = _operation(name)
        return lambda *args, **options: operation(self, *args, **options)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), options: Any = None) -> Symbol:
        return _operation(function.__name__.removeprefix("__").removesuffix("__"))(*args, **(options or {}))


def lift(value: Any) -> Symbol:
    if isinstance(value, Symbol):
        return value
    if not isinstance(value, int | float):
        _refuse(f"a {type(value).__name__} from outside the cell (use a number or step.parameter)")
    return Symbol("constant", label=float(value))


ZERO = lift(0)


def leaf(kind: str, index: int = 0) -> Symbol:
    return Symbol("leaf", label=(kind, index))


def where(condition: Any, chosen: Any, other: Any) -> Symbol:
    return Symbol("where", condition, chosen, other)


def ordered(roots: Iterable[Symbol], known: Container[Symbol] = frozenset()) -> list[Symbol]:
    """Everything that `roots` depend on, operands first, without looking behind `known` symbols."""
    found: dict[Symbol, None] = {}

    def visit(symbol: Symbol) -> None:
        if symbol not in found:
            for operand in () if symbol in known else symbol.operands:
                visit(operand)
            found[symbol] = None

    for root in roots:
        visit(root)
    return list(found)


def _clamp(x: Symbol, min: Any = None, max: Any = None) -> Symbol:
    x = x if min is None else where(x < min, min, x)
    return x if max is None else where(x > max, max, x)


def _hardtanh(x: Symbol, min_val: float = -1.0, max_val: float = 1.0) -> Symbol:
    return where(x <= min_val, min_val, where(x >= max_val, max_val, x))


def _mean(x: Symbol, dim: Any = None, keepdim: bool = False) -> Symbol:
    if dim not in (-1, 1) or not keepdim:
        _refuse("mean, except as mean(-1, keepdim=True)")
    return Symbol("mean", x)


def _layer_norm(x: Symbol, shape: Any, weight: None = None, bias: None = None, eps: float = 1e-5) -> Symbol:
    if weight is not None or bias is not None:
        _refuse("layer_norm with weight or bias (multiply and add step.parameter instead)")
    centered = x - Symbol("mean", x)
    return Symbol("standardize", x, Symbol("mean", x), 1 / (Symbol("mean", centered**2) + eps).sqrt())


def _as_number(x: Symbol) -> Symbol:
    return where(x, 1, 0) if x.op in _CONDITIONS else x


def _primitive(op: str) -> Callable[..., Symbol]:
    return lambda *operands: Symbol(op, *operands)


_PRIMITIVES = "sigmoid tanh exp log log1p sqrt abs neg maximum minimum sub mul div gt ge eq detach"
_OPERATIONS: dict[str, Callable[..., Symbol]] = {
    **{op: _primitive(op) for op in _PRIMITIVES.split()},
    "add": lambda x, y: lift(x) + y,
    "where": where,
    "lt": lambda x, y: lift(x) < y,
    "le": lambda x, y: lift(x) <= y,
    "pow": lambda x, exponent: lift(x) ** exponent,
    "square": lambda x: x * x,
    "rsqrt": lambda x: 1 / x.sqrt(),
    "reciprocal": lambda x: 1 / x,
    "lerp": lambda start, end, weight: start + (end - start) * weight,
    "clamp": _clamp,
    "clip": _clamp,
    "clamp_min": lambda x, min: _clamp(x, min=min),
    "clamp_max": lambda x, max: _clamp(x, max=max),
    "relu": lambda x: where(x <= 0, 0, x),
    "leaky_relu": lambda x, negative_slope=0.01: where(x > 0, x, x * negative_slope),
    "elu": lambda x, alpha=1.0: where(x > 0, x, (_clamp(x, max=0).exp() - 1) * alpha),
    "hardtanh": _hardtanh,
    "hardsigmoid": lambda x: _hardtanh(x, -3, 3) / 6 + 0.5,
    "silu": lambda x: x * x.sigmoid(),
    "softsign": lambda x: x / (1 + abs(x)),
    "softplus": lambda x, beta=1: Symbol("softplus", x * beta) / beta,
    "float": _as_number,
    "type_as": lambda x, other: _as_number(x),
    "logsigmoid": lambda x: -Symbol("softplus", -x),
    "zeros_like": lambda x: ZERO,
    "ones_like": lambda x: lift(1),
    "mean": _mean,
    "layer_norm": _layer_norm,
}


def _operation(name: str) -> Callable[..., Symbol]:
    name = {"log_sigmoid": "logsigmoid"}.get(name, name)
    if name not in _OPERATIONS:
        _refuse(f"{name}. It can use arithmetic, comparisons and {', '.join(sorted(_OPERATIONS))}")

    def apply(*args: Any, inplace: bool = False, **options: Any) -> Symbol:
        if inplace:
            _refuse(f"{name} in place")
        try:
            return _OPERATIONS[name](*args, **options)
        except UnsupportedOperation:
            raise
        except TypeError:
            _refuse(f"{name} with these arguments")

    return apply


def _refuse(what: str) -> NoReturn:
    raise UnsupportedOperation(f"a fused cell cannot use {what}")
