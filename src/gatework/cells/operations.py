"""The part of torch's vocabulary that a cell may use, written in terms of the graph's primitives."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from gatework.cells.symbol import ZERO, Symbol, UnsupportedOperation, detach, lift, refuse, where


def _primitive(op: str) -> Callable[..., Symbol]:
    return lambda *operands: Symbol(op, *operands)


def _clamp(x: Symbol, min: Any = None, max: Any = None) -> Symbol:
    x = x if min is None else where(x < min, min, x)
    return x if max is None else where(x > max, max, x)


def _hardtanh(x: Symbol, min_val: float = -1.0, max_val: float = 1.0) -> Symbol:
    return where(x <= min_val, min_val, where(x >= max_val, max_val, x))


def _softplus(x: Symbol, beta: float = 1.0, threshold: float = 20.0) -> Symbol:
    return where(x * beta > threshold, x, Symbol("softplus", x * beta) / beta)


def _gelu(x: Symbol, approximate: str = "none") -> Symbol:
    if approximate == "tanh":
        return x * (2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)).sigmoid()
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).erf())


def _elu(x: Symbol, alpha: float = 1.0, stretch: float = 1.0) -> Symbol:
    negative = _clamp(x, max=0)
    return where(x > 0, x, (negative if stretch == 1 else negative / stretch).expm1() * alpha)


def _logaddexp(a: Symbol, b: Symbol) -> Symbol:
    larger = where(a > b, a, b)  # `maximum` would give a tie the wrong second derivative
    gap = where(a > b, b, a) - larger
    are_infinite = (a == b).logical_and(gap.ne(0))
    return larger + Symbol("softplus", where(are_infinite, 0, gap))


def _pow(base: Any, exponent: Any) -> Symbol:
    base, exponent = lift(base), lift(exponent)
    if exponent.op == "constant":
        return base**exponent.label
    if base.op == "sigmoid":
        return (exponent * base.operands[0].logsigmoid()).exp()
    if base.op == "exp":
        return (exponent * base.operands[0]).exp()
    if base.op != "constant" or base.label <= 0:
        refuse(
            "a ** b with a varying exponent, as a may not be positive (if it is, write (b * a.log()).exp())"
        )
    return (exponent * math.log(base.label)).exp()


def _larger_or_smaller(op: str) -> Callable[..., Symbol]:
    def choose(a: Symbol, b: Any = None, *rest: Any, **options: Any) -> Symbol:
        if not isinstance(b, Symbol):
            refuse(f"{op[:3]} over a dimension (use a{op[:3]}(-1, keepdim=True))")
        return Symbol(op, a, b)

    return choose


def _check_over_units(name: str, dim: Any) -> None:
    if dim not in (-1, 1, (-1,), (1,), [-1], [1]):
        refuse(f"{name} over anything but the units of a row, which are dimension -1")


def _check_reduction(name: str, dim: Any, keepdim: bool) -> None:
    _check_over_units(name, dim)
    if not keepdim:
        refuse(f"{name} without keepdim=True")


def _reduction(op: str) -> Callable[..., Symbol]:
    def reduce(x: Symbol, dim: Any = None, keepdim: bool = False) -> Symbol:
        _check_reduction(op, dim, keepdim)
        return Symbol(op, x)

    return reduce


def _root(x: Symbol) -> Symbol:
    """As in torch's norm and std, the gradient at 0 is 0, which matters since states start there."""
    return where(x == 0, 0, where(x == 0, 1, x).sqrt())


def _variance(
    x: Symbol, dim: Any = None, unbiased: bool = True, keepdim: bool = False, *, correction: Any = None
) -> Symbol:
    _check_reduction("var or std", dim, keepdim)
    count = Symbol("sum", 1) - (unbiased if correction is None else correction)
    return Symbol("sum", (x - Symbol("mean", x)) ** 2) / count


def _norm(x: Symbol, p: Any = 2, dim: Any = None, keepdim: bool = False, **options: Any) -> Symbol:
    _check_reduction("norm", dim, keepdim)
    p = options.get("ord", p)
    if p not in (1, 2, "fro", None):
        refuse("a norm other than the 1-norm and the 2-norm")
    return Symbol("sum", abs(x)) if p == 1 else _root(Symbol("sum", x * x))


def _normalize(x: Symbol, p: float = 2, dim: Any = 1, eps: float = 1e-12, out: None = None) -> Symbol:
    return x / _clamp(_norm(x, p, dim, True), min=eps)


def _below_maximum(name: str, x: Symbol, dim: Any, dtype: None = None, _stacklevel: int = 0) -> Symbol:
    _check_over_units(name, dim)
    return x - detach(Symbol("amax", x))


def _softmax(*args: Any, **options: Any) -> Symbol:
    weights = _below_maximum("softmax", *args, **options).exp()
    return weights / Symbol("sum", weights)


def _log_softmax(*args: Any, **options: Any) -> Symbol:
    shifted = _below_maximum("log_softmax", *args, **options)
    return shifted - Symbol("sum", shifted.exp()).log()


def _check_normalized_shape(name: str, shape: Any) -> None:
    if not isinstance(shape, int) and len(shape) != 1:
        refuse(f"{name} over the batch, as rows are independent (write {name}(x, x.shape[-1:]))")


def _layer_norm(x: Symbol, shape: Any, weight: None = None, bias: None = None, eps: float = 1e-5) -> Symbol:
    _check_normalized_shape("layer_norm", shape)
    mean = Symbol("mean", x)
    scale = 1 / (Symbol("mean", (x - mean) ** 2) + eps).sqrt()
    return Symbol("standardize", x, mean, scale, label=float(eps))


def _rms_norm(x: Symbol, shape: Any, weight: None = None, eps: float | None = None) -> Symbol:
    _check_normalized_shape("rms_norm", shape)
    return x * (1 / (Symbol("mean", x * x) + (torch.finfo(torch.float32).eps if eps is None else eps)).sqrt())


def _unchanged(x: Symbol, *args: Any, **options: Any) -> Symbol:
    return x


_ELEMENTWISE = "sigmoid tanh exp expm1 log log1p sqrt sin cos atan erf round floor abs neg"
_BINARY = "sub mul div maximum minimum gt ge eq"
# The tracer sees the real result too, and refuses a change of shape or precision.
_COPIES = "clone contiguous to float type_as view_as expand_as"

ROW_OPERATIONS: dict[str, Callable[..., Symbol]] = {
    **{op: _reduction(op) for op in ("mean", "sum", "amax")},
    "amin": lambda x, *args, **options: -_reduction("amax")(-x, *args, **options),
    "var": _variance,
    "std": lambda *args, **options: _root(_variance(*args, **options)),
    "norm": _norm,
    "normalize": _normalize,
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
}
OPERATIONS: dict[str, Callable[..., Symbol]] = {
    **{op: _primitive(op) for op in f"{_ELEMENTWISE} {_BINARY}".split()},
    **dict.fromkeys(_COPIES.split(), _unchanged),
    **ROW_OPERATIONS,
    "detach": detach,
    "add": lambda x, y: lift(x) + y,
    "addcmul": lambda x, a, b, value=1: x + a * b * value,
    "pow": _pow,
    "square": lambda x: x * x,
    "rsqrt": lambda x: x**-0.5,
    "reciprocal": lambda x: 1 / x,
    "lerp": lambda start, end, weight: start + (end - start) * weight,
    "ceil": lambda x: -(-x).floor(),
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, 0)),
    "lt": lambda x, y: lift(x) < y,
    "le": lambda x, y: lift(x) <= y,
    "ne": lambda x, y: (lift(x) == y) == 0,
    "logical_and": lambda x, y: where(x, y, 0),
    "logical_or": lambda x, y: where(x, 1, y),
    "logical_not": lambda x: x == 0,
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "max": _larger_or_smaller("maximum"),
    "min": _larger_or_smaller("minimum"),
    "clamp": _clamp,
    "clamp_min": lambda x, min: _clamp(x, min=min),
    "clamp_max": lambda x, max: _clamp(x, max=max),
    "relu": lambda x: where(x <= 0, 0, x),
    "leaky_relu": lambda x, negative_slope=0.01: where(x > 0, x, x * negative_slope),
    "relu6": lambda x: _hardtanh(x, 0, 6),
    "elu": _elu,
    "celu": lambda x, alpha=1.0: _elu(x, alpha, alpha),
    "selu": lambda x: _elu(x, 1.6732632423543772) * 1.0507009873554805,
    "mish": lambda x: x * Symbol("softplus", x).tanh(),
    "hardswish": lambda x: x * (_hardtanh(x, -3, 3) / 6 + 0.5),
    "softshrink": lambda x, lambd=0.5: x - _clamp(x, -lambd, lambd),
    "heaviside": lambda x, values: detach(where(x == 0, values, x > 0)),
    "logaddexp": _logaddexp,
    "gelu": _gelu,
    "hardtanh": _hardtanh,
    "hardsigmoid": lambda x: _hardtanh(x, -3, 3) / 6 + 0.5,
    "silu": lambda x: x * x.sigmoid(),
    "softsign": lambda x: x / (1 + abs(x)),
    "softplus": _softplus,
    "logsigmoid": lambda x: -Symbol("softplus", -x),
    "zeros_like": lambda x, **options: ZERO,
    "ones_like": lambda x, **options: lift(1),
    "full_like": lambda x, fill_value, **options: lift(fill_value),
}
_SYNONYMS = {
    **{"and": "logical_and", "or": "logical_or", "invert": "logical_not", "truediv": "div", "clip": "clamp"},
    **{"log_sigmoid": "logsigmoid", "expit": "sigmoid", "arctan": "atan", "data": "detach", "type": "to"},
    **{"setitem": "masked_fill", "iand": "logical_and", "ior": "logical_or", "ipow": "pow", "idiv": "div"},
    **{"linalg_norm": "norm", "linalg_vector_norm": "norm"},
}
_REFLECTED = {f"r{name}" for name in ("add", "sub", "mul", "div", "truediv", "pow", "and", "or")}
_ADVICE = {
    "bool": "`if`, `min` or `max` on a value (use torch.where, torch.minimum or torch.maximum)",
    "getitem": "indexing, as every value has all H units (give each part a gate or a state of its own)",
    **dict.fromkeys(["matmul", "linear", "mm"], "matmul (use step.gates or step.linear)"),
    **dict.fromkeys(
        ["remainder", "mod", "rmod", "fmod", "floordiv", "rfloordiv", "floor_divide"],
        "% or // (write a - b * (a / b).floor(), or (a / b).floor())",
    ),
    **dict.fromkeys(
        ["cat", "concat", "stack", "chunk", "split", "unbind"],
        "cat, stack, chunk, split or unpacking, as every value is (B, H). step.gates is split already, each "
        "state is an argument of its own, and a product of joined values is a sum of step.linear calls",
    ),
    **dict.fromkeys(["item", "array", "numpy"], "item, math or numpy on a value (use torch's function)"),
    **dict.fromkeys(["new_zeros", "new_ones", "new_full", "new_tensor"], "new_zeros and such (use a number)"),
    **dict.fromkeys(["dropout", "rand_like", "randn_like"], "random numbers (pass them as step.extra)"),
}


def name_of(function: Any) -> str:
    """The name under which torch reports a function, a method, an operator or an attribute."""
    name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
    if name == "where" and function is not torch.where:
        return "where_self"
    return "item" if name == "__float__" else name.removeprefix("special_")


def is_in_place(name: str, options: Mapping[str, Any]) -> bool:
    operators = ("__setitem__", "__iand__", "__ior__", "__ipow__", "__idiv__")
    return name in operators or name[-1] == "_" != name[-2] or bool(options.get("inplace"))


def apply(name: str, args: Sequence[Any], options: Mapping[str, Any]) -> Symbol:
    """The value of torch's operation `name`, or of its first argument afterwards if it works in place."""
    name = name.strip("_")
    if name == "where_self":
        name, args = "where", (args[1], args[0], *args[2:])
    if name in _REFLECTED:
        name, args = name[1:], args[::-1]
    if name == "setitem" and not isinstance(args[1], Symbol):
        name = "getitem"
    name = _SYNONYMS.get(name, name)
    if name not in OPERATIONS:
        refuse(_ADVICE.get(name) or f"{name}. It can use arithmetic and {', '.join(sorted(OPERATIONS))}")
    if name in ROW_OPERATIONS and any(isinstance(each, Symbol) for each in (*args[1:], *options.values())):
        refuse(f"{name} with a weight or a bias (multiply and add step.parameter instead)")
    try:
        return OPERATIONS[name](*args, **{key: value for key, value in options.items() if key != "inplace"})
    except UnsupportedOperation:
        raise
    except TypeError:
        refuse(f"{name} with these arguments")
