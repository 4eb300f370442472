"""Expression graphs: their nodes, and walking, rewriting and listing them."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, ClassVar, NoReturn
from weakref import WeakValueDictionary

REDUCTIONS = ("mean", "sum", "amax")  # over the H units of a row
CONDITIONS = ("gt", "ge", "eq")  # their values are 0 and 1, so they need no type of their own


class UnsupportedOperation(TypeError):
    """A cell does something that cannot be fused. The message names it."""


def refuse(what: str) -> NoReturn:
    raise UnsupportedOperation(f"a fused cell cannot use {what}")


class Symbol:
    """A node of an expression graph. Equal expressions are the same object.

    It has a tensor's operators and methods, so the built-in cells and derivative rules run on it.
    """

    _known: ClassVar[WeakValueDictionary[tuple[Any, ...], Symbol]] = WeakValueDictionary()
    shape = (None, None)  # (B, H)
    op: str
    operands: tuple[Symbol, ...]
    label: Any  # a constant's value, a leaf's (kind, index), or an operation's setting
    per_row: bool  # the same for all units of a row

    def __new__(cls, op: str, *operands: Any, label: Any = None) -> Symbol:
        operands = tuple(map(lift, operands))
        key = (op, label, *map(id, operands))
        if (self := cls._known.get(key)) is None:
            self = super().__new__(cls)
            self.op, self.operands, self.label = op, operands, label
            self.per_row = op in REDUCTIONS or (
                op not in ("leaf", "product") and all(each.per_row for each in operands)
            )
            cls._known[key] = self
        return self

    @property
    def kind(self) -> str:
        """A leaf's kind. Other nodes have none."""
        return self.label[0] if self.op == "leaf" else ""

    def __add__(self, other: Any) -> Symbol:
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

    def __pow__(self, exponent: float) -> Symbol:
        if exponent in (0, 1, 2):
            return (lift(1), self, self * self)[int(exponent)]
        return Symbol("pow", self, label=float(exponent))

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

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise TypeError("a symbol has no truth value; compare symbols with `is`")

    def __getattr__(self, name: str) -> Callable[..., Symbol]:
        from gatework.cells.operations import OPERATIONS

        if name not in OPERATIONS:
            raise AttributeError(name)
        return lambda *args, **options: OPERATIONS[name](self, *args, **options)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), options: Any = None) -> Symbol:
        from gatework.cells.operations import apply, name_of

        return apply(name_of(function), args, options or {})


def lift(value: Any) -> Symbol:
    if isinstance(value, Symbol):
        return value
    try:
        return Symbol("constant", label=float(value))
    except (TypeError, ValueError):
        refuse(f"a {type(value).__name__} as a value (use a number, step.parameter or step.extra)")


ZERO = lift(0)


def leaf(kind: str, index: Any = 0) -> Symbol:
    return Symbol("leaf", label=(kind, index))


def where(condition: Any, chosen: Any, other: Any) -> Symbol:
    return Symbol("where", condition, chosen, other)


def detach(x: Symbol) -> Symbol:
    return x if x.op in ("constant", "detach", *CONDITIONS) else Symbol("detach", x)


def ordered(roots: Iterable[Symbol], known: Container[Symbol] = frozenset()) -> list[Symbol]:
    """Everything that `roots` depend on, operands first, without looking behind `known` symbols."""
    found: dict[Symbol, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]  # a long cell would overflow Python's own
    while stack:
        symbol, is_ready = stack.pop()
        if is_ready or symbol in known:
            found[symbol] = None
        elif symbol not in found:
            stack += [(symbol, True), *((operand, False) for operand in reversed(symbol.operands))]
    return list(found)


def rewrite(roots: Iterable[Symbol], rule: Callable[[Symbol, Symbol], Symbol]) -> dict[Symbol, Symbol]:
    """What each symbol becomes under `rule(symbol, the same over its rewritten operands)`."""
    new: dict[Symbol, Symbol] = {}
    for symbol in ordered(roots):
        new[symbol] = rule(symbol, Symbol(symbol.op, *map(new.get, symbol.operands), label=symbol.label))
    return new


# A graph as plain data: (op, label, its operands' positions) for each node, and the results' positions.
Listing = tuple[tuple[tuple[str, Any, tuple[int, ...]], ...], tuple[int, ...]]


def listing_of(roots: Sequence[Symbol]) -> Listing:
    position = {symbol: index for index, symbol in enumerate(ordered(roots))}
    nodes = tuple((s.op, s.label, tuple(position[each] for each in s.operands)) for s in position)
    return nodes, tuple(position[root] for root in roots)


def symbols_of(listing: Listing, read: Callable[[str, Any], Symbol] = leaf) -> tuple[Symbol, ...]:
    """The inverse of `listing_of`, with `read(kind, index)` in place of each leaf."""
    nodes, results = listing
    made: list[Symbol] = []
    for op, label, operands in nodes:
        made.append(read(*label) if op == "leaf" else Symbol(op, *(made[i] for i in operands), label=label))
    return tuple(made[index] for index in results)
