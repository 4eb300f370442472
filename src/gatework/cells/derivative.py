"""Reverse-mode differentiation of a traced cell."""

from collections.abc import Callable, Iterable

from gatework.cells.symbol import ZERO, Symbol, ordered, where


def _larger(g: Symbol, a: Symbol, b: Symbol) -> Symbol:
    # As in torch, a tie shares the gradient.
    return where(a > b, g, where(a == b, g * 0.5, 0))


def _standardize(g: Symbol, y: Symbol, x: Symbol, mean: Symbol, scale: Symbol) -> tuple[Symbol]:
    # Covers the paths through `mean` and `scale` too, in one pass over the row.
    return ((g - Symbol("mean", g) - y * Symbol("mean", g * y)) * scale,)


# (gradient of the result, result, *operands) -> gradients of the leading operands
RULES: dict[str, Callable[..., tuple[Symbol, ...]]] = {
    "add": lambda g, y, a, b: (g, g),
    "sub": lambda g, y, a, b: (g, -g),
    "mul": lambda g, y, a, b: (g * b, g * a),
    "div": lambda g, y, a, b: (g / b, -(g / b) * y),
    "neg": lambda g, y, x: (-g,),
    "abs": lambda g, y, x: (where(x > 0, g, where(x < 0, -g, 0)),),
    "sigmoid": lambda g, y, x: (g * (y - y * y),),
    "tanh": lambda g, y, x: (g * (1 - y * y),),
    "exp": lambda g, y, x: (g * y,),
    "log": lambda g, y, x: (g / x,),
    "log1p": lambda g, y, x: (g / (1 + x),),
    "softplus": lambda g, y, x: (g / (1 + (-x).exp()),),  # sigmoid, but accurate when tiny
    "sqrt": lambda g, y, x: (g * 0.5 / y,),
    "maximum": lambda g, y, a, b: (_larger(g, a, b), _larger(g, b, a)),
    "minimum": lambda g, y, a, b: (_larger(g, b, a), _larger(g, a, b)),
    "where": lambda g, y, condition, a, b: (ZERO, where(condition, g, 0), where(condition, 0, g)),
    "mean": lambda g, y, x: (Symbol("mean", g),),  # a mean is broadcast back over its row
    "standardize": _standardize,
    **dict.fromkeys(["gt", "ge", "eq", "detach"], lambda *_: ()),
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
