"""Reverse-mode differentiation of an expression graph."""

import math
from collections.abc import Callable, Iterable

from gatework.cells.symbol import CONDITIONS, ZERO, Symbol, ordered, symbols_of, where


def _larger(g: Symbol, a: Symbol, b: Symbol) -> Symbol:
    # As in torch, a tie shares the gradient.
    return where(a > b, g, where(a == b, g * 0.5, 0))


def _standardize(g: Symbol, y: Symbol, x: Symbol, mean: Symbol, scale: Symbol) -> tuple[Symbol]:
    # Covers the paths through `mean` and `scale` too, in one pass over the row.
    return ((g - Symbol("mean", g) - y * Symbol("mean", g * y)) * scale,)


def _custom(g: Symbol, y: Symbol, value: Symbol, *others: Symbol) -> tuple[Symbol, ...]:
    arguments = (g, y, *others)
    return ZERO, *symbols_of(y.label[1], lambda kind, index: arguments[index])


# (gradient of the result, result, *operands) -> gradients of the leading operands.
# The gradient of a per-row value stays spread over the row's units until it reaches its reduction.
RULES: dict[str, Callable[..., tuple[Symbol, ...]]] = {
    "add": lambda g, y, a, b: (g, g),
    "sub": lambda g, y, a, b: (g, -g),
    "mul": lambda g, y, a, b: (g * b, g * a),
    "div": lambda g, y, a, b: (g / b, -(g / b) * y),
    "neg": lambda g, y, x: (-g,),
    "abs": lambda g, y, x: (where(x > 0, g, where(x < 0, -g, 0)),),
    **dict.fromkeys(["sigmoid", "fast_sigmoid"], lambda g, y, x: (g * (y - y * y),)),
    **dict.fromkeys(["tanh", "fast_tanh"], lambda g, y, x: (g * (1 - y * y),)),
    "exp": lambda g, y, x: (g * y,),
    "expm1": lambda g, y, x: (g * (y + 1),),
    "log": lambda g, y, x: (g / x,),
    "log1p": lambda g, y, x: (g / (1 + x),),
    "softplus": lambda g, y, x: (g * x.sigmoid(),),
    "sqrt": lambda g, y, x: (g * 0.5 / y,),
    "pow": lambda g, y, x: (g * (y.label * x ** (y.label - 1)),),
    "sin": lambda g, y, x: (g * x.cos(),),
    "cos": lambda g, y, x: (-g * x.sin(),),
    "atan": lambda g, y, x: (g / (1 + x * x),),
    "erf": lambda g, y, x: (g * (2 / math.sqrt(math.pi)) * (-x * x).exp(),),
    "maximum": lambda g, y, a, b: (_larger(g, a, b), _larger(g, b, a)),
    "minimum": lambda g, y, a, b: (_larger(g, b, a), _larger(g, a, b)),
    "where": lambda g, y, condition, a, b: (ZERO, where(condition, g, 0), where(condition, 0, g)),
    "mean": lambda g, y, x: (Symbol("mean", g),),
    "sum": lambda g, y, x: (Symbol("sum", g),),
    "amax": lambda g, y, x: (where(x == y, Symbol("sum", g) / Symbol("sum", x == y), 0),),
    "standardize": _standardize,
    "custom": _custom,
    **dict.fromkeys([*CONDITIONS, "round", "floor", "detach"], lambda *_: ()),
}


def differentiate(seeds: Iterable[tuple[Symbol, Symbol]]) -> dict[Symbol, Symbol]:
    """From (result, its gradient) pairs, the gradient of every symbol that has one."""
    gradients: dict[Symbol, Symbol] = {}

    def add(pairs: Iterable[tuple[Symbol, Symbol]]) -> None:
        for symbol, gradient in pairs:
            gradients[symbol] = gradients.get(symbol, ZERO) + gradient

    add(seeds)
    for symbol in reversed(ordered(gradients)):
        if symbol.operands and gradients.get(symbol, ZERO) is not ZERO:
            shares = RULES[symbol.op](gradients[symbol], symbol, *symbol.operands)
            add(zip(symbol.operands, shares, strict=False))
    return gradients
