"""Rewrites of a cell's graph for the kernels: cheaper activations, and fewer primitives."""

from collections.abc import Sequence

from gatework.cells.symbol import Symbol, lift, ordered, rewrite

_FAST = {"sigmoid": "fast_sigmoid", "tanh": "fast_tanh"}
# An absolute error of 1e-7 in an operand stays about that small in the result.
_STABLE = {"add", "sub", "neg", "sigmoid", "tanh", "mean", "product", "detach"}
_LARGE_FACTOR = 16
_STABLE_EPSILON = 1e-5  # of a layer norm


def with_fast_activations(states: Sequence[Symbol], others: Sequence[Symbol]) -> dict[Symbol, Symbol]:
    """Use the activations that are accurate only in absolute terms, where that is harmless.

    It is harmless for a gate: a factor whose product, in this step and later ones, is only added to
    and squashed. A quotient, a logarithm or a comparison needs tiny values to be right too.
    """
    roots = [*states, *others]
    reached, exact = set(roots), list[Symbol]()
    for symbol in reversed(ordered(roots)):
        if symbol in reached:
            # A layer norm answers for its own mean and scale.
            reached.update(symbol.operands[:1] if symbol.op == "standardize" else symbol.operands)
            exact += _sensitive_operands(symbol)
    for _ in states:  # a sensitive state makes the step before it sensitive
        exact += [states[symbol.label[1]] for symbol in ordered(exact) if symbol.kind == "state"]
    gated = {s for s in reached if s.op == "mul" and not any(each.per_row for each in s.operands)}
    # An activation that gates nothing is itself the result, and the caller may take its logarithm.
    sensitive = {*ordered(exact), *ordered(states, gated)}

    def cheapen(old: Symbol, same: Symbol) -> Symbol:
        return Symbol(_FAST[old.op], *same.operands) if old.op in _FAST and old not in sensitive else same

    return rewrite(roots, cheapen)


def _sensitive_operands(symbol: Symbol) -> Sequence[Symbol]:
    if symbol.op == "where":
        return symbol.operands[:1]
    if symbol.op == "mul":
        return symbol.operands if any(map(_may_be_huge, symbol.operands)) else ()
    is_stable = symbol.op in _STABLE or (symbol.op == "standardize" and symbol.label >= _STABLE_EPSILON)
    return () if is_stable else symbol.operands


def _may_be_huge(factor: Symbol) -> bool:
    bounded = {s for s in ordered([factor]) if s.op in ("sigmoid", "tanh", "standardize")}
    return any(
        s.op in ("exp", "expm1", "div", "pow") or (s.op == "constant" and abs(s.label) > _LARGE_FACTOR)
        for s in ordered([factor], bounded)
    )


def to_primitives(old: Symbol, same: Symbol) -> Symbol:
    """A rule for `rewrite`. It removes the nodes that matter only while a graph is differentiated."""
    if same.op in ("custom", "detach"):
        return same.operands[0]
    return _power(same.operands[0], same.label) if same.op == "pow" else same


def _power(x: Symbol, exponent: float) -> Symbol:
    if exponent * 2 % 1:
        return (x.log() * exponent).exp()
    if exponent < 0:
        return 1 / _power(x, -exponent)
    if exponent in (0, 0.5, 1):
        return {0: lift(1), 0.5: x.sqrt(), 1: x}[exponent]
    if exponent % 2:
        return _power(x, exponent - (exponent % 1 or 1)) * _power(x, exponent % 1 or 1)
    return _power(x, exponent / 2) ** 2
