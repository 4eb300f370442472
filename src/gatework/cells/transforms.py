"""Cells that are derived from a cell. They run on the same kernels as any other.

`tangent_cell` carries a forward-mode derivative beside each state, and its backward pass gives second
derivatives. `probe_cell` exposes what each row adds to the weights' gradients. Both take a cell without
zoneout or a projection, which `plain_cell` makes of any other.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from gatework.cells.derivative import RULES, differentiate
from gatework.cells.graph import Graph
from gatework.cells.program import Program, program_for
from gatework.cells.step import Variant
from gatework.cells.symbol import ZERO, Symbol, leaf, lift, listing_of, ordered, rewrite, symbols_of


class Derived(NamedTuple):
    """A cell's key and variant. Its first states, side inputs and parameters are those of the original."""

    key: str
    variant: Variant
    matrices: tuple[int, ...]  # for each of its products, which of the candidate matrices it takes


class _Builder:
    """A program's equations, with room for more side inputs and products.

    A product's label is the number of its candidate matrix. The first are those of the program's products.
    """

    def __init__(self, program: Program) -> None:
        self.program, self.extras = program, len(program.extras)
        self.blocked = [product.blocked for product in program.products]
        self.parameters = [parameter.blocks for parameter in program.parameters]
        results = _rewritten(symbols_of(program.equations), self._without_dropout)
        count = len(program.states)
        self.states, self.records = results[:count], results[count:][: len(program.cell.records)]

    def _without_dropout(self, old: Symbol, same: Symbol) -> Symbol:
        # The derived cell's program multiplies the operands of weight_hh's blocks by `keep` again.
        return same.operands[0] if old.op == "mul" and old.operands[1].kind == "keep" else same

    def new_extra(self) -> Symbol:
        self.extras += 1
        return leaf("extra", self.extras - 1)

    def build(self, name: str, states: Sequence[Symbol], records: Sequence[Symbol]) -> Derived:
        program = self.program
        blocks = [(f"p{n}", block) for n, count in enumerate(self.parameters) for block in range(count)]

        def named(old: Symbol, same: Symbol) -> Symbol:
            if old.kind == "parameter":
                return leaf("parameter", blocks[old.label[1]])
            if old.kind == "extra":
                return leaf("extra", f"e{old.label[1]}")
            if old.kind == "input_sum" and program.recurrent_gates and not program.split:
                return same + leaf("hidden_sum", old.label[1])
            if old.op == "product" and not self.blocked[old.label]:
                return Symbol("product", *same.operands, label=str(old.label))
            return same

        graph = Graph(
            f"{program.cell.name}_{name}",
            program.cell.gates,
            tuple(f"s{n}" for n in range(len(states))),
            tuple(f"r{n}" for n in range(len(records))),
            tuple((f"p{n}", count) for n, count in enumerate(self.parameters)),
            tuple(str(n) for n, blocked in enumerate(self.blocked) if not blocked),
            tuple(f"e{n}" for n in range(self.extras)),
            program.split,
            listing_of(_rewritten([*states, *records], named)),
        )
        key, variant = graph.key, Variant(dropped=program.variant.dropped)
        products = program_for(key, variant, True).products
        return Derived(key, variant, tuple(int(product.matrix) for product in products))


def _rewritten(roots: Sequence[Symbol], rule: Callable[[Symbol, Symbol], Symbol]) -> list[Symbol]:
    new = rewrite(roots, rule)
    return [new[root] for root in roots]


@cache
def plain_cell(program: Program, zoneout: float) -> tuple[Derived, tuple[int, ...]]:
    """The cell with zoneout's draws as further side inputs, and the states that those are for.

    A projection becomes a product with one more candidate matrix, so its state is padded to H units.
    """
    builder, drawn = _Builder(program), list[int]()

    def explicit(old: Symbol, same: Symbol) -> Symbol:
        if old.kind == "keeps_old":
            drawn.append(old.label[1])
            return builder.new_extra()
        return lift(zoneout) if old.kind == "rate" else same

    states = _rewritten(builder.states, explicit)
    if program.variant.projected:
        states[0] = Symbol("product", states[0], label=len(builder.blocked))
        builder.blocked.append(False)
    return builder.build("plain", states, builder.records), tuple(drawn)


class Probe(NamedTuple):
    """For each leaf of a kind, the further side input whose gradient is that leaf's; -1 if that is 0."""

    cell: Derived
    extras: int  # how many further side inputs it has; they must be zeros
    of_kind: dict[str, tuple[int, ...]]


@cache
def probe_cell(program: Program) -> Probe:
    """Its further records are each product's operand, and then the hidden state before the step."""
    builder, first = _Builder(program), len(program.extras)
    probes: dict[Symbol, Symbol] = {}  # by gradient, since a gate's sums and its biases share theirs
    added: dict[tuple[str, int], Symbol] = {}
    of_kind = {}
    for kind in ("input_sum", "hidden_sum", "product", "parameter"):
        for index, gradient in enumerate(program.gradients[kind]):
            if gradient is not ZERO and gradient not in probes:
                probes[gradient] = added[kind, index] = builder.new_extra()
        found = (probes.get(gradient) for gradient in program.gradients[kind])
        of_kind[kind] = tuple(-1 if probe is None else probe.label[1] - first for probe in found)
    operands: dict[int, Symbol] = {}

    def probed(old: Symbol, same: Symbol) -> Symbol:
        if old.op == "product":
            operands[old.label] = same.operands[0]
            return same + added.get(("product", old.label), ZERO)
        return same + added.get(old.label, ZERO) if old.op == "leaf" else same

    results, count = _rewritten([*builder.states, *builder.records], probed), len(builder.states)
    # An untraced program has products that only its records read, and their gradients are 0.
    records = [*results[count:], *(operands.get(n, ZERO) for n in range(len(builder.blocked))), leaf("state")]
    return Probe(builder.build("probe", results[:count], records), len(probes), of_kind)


@cache
def tangent_cell(program: Program, of_weights: bool) -> Derived:
    """The cell with the tangents of its states and records after them.

    Its further side inputs are the tangents of the side inputs, and then of each gate's input product. Its
    candidate matrices are the products' and then weight_hh's blocks. With `of_weights`, the tangents of
    those matrices follow them, and the parameters' tangents follow the parameters.
    """
    builder = _Builder(program)
    count, first_block = len(builder.states), len(builder.blocked)
    of_extras = [builder.new_extra() for _ in program.extras]
    of_inputs = [builder.new_extra() for _ in program.cell.gates]
    builder.blocked += [True] * program.recurrent_gates
    matrices = len(builder.blocked)
    if of_weights:
        builder.blocked *= 2
        builder.parameters *= 2

    def of_product(matrix: int, operand: Symbol, tangent: Symbol) -> Symbol:
        total = ZERO if tangent is ZERO else Symbol("product", tangent, label=matrix)
        return total + Symbol("product", operand, label=matrices + matrix) if of_weights else total

    def of_leaf(kind: str, index: int) -> Symbol:
        if kind == "state":
            return leaf("state", count + index)
        if kind == "extra":
            return of_extras[index]
        if kind == "parameter":
            return leaf("parameter", program.parameter_blocks + index) if of_weights else ZERO
        total = of_inputs[index] if kind == "input_sum" else ZERO
        if kind == "hidden_sum" or (program.recurrent_gates and not program.split):
            total += of_product(first_block + index, leaf("state"), leaf("state", count))
        return total

    tangents: dict[Symbol, Symbol] = {}
    for symbol in ordered([*builder.states, *builder.records]):
        given = [tangents[operand] for operand in symbol.operands]
        if symbol.op == "leaf":
            tangents[symbol] = of_leaf(*symbol.label)
        elif symbol.op == "product":
            tangents[symbol] = of_product(symbol.label, symbol.operands[0], given[0])
        else:
            tangents[symbol] = _tangent(symbol, given)
    states, records = (
        [*each, *map(tangents.__getitem__, each)] for each in (builder.states, builder.records)
    )
    return builder.build("tangent", states, records)


_INCOMING = leaf("incoming")


def _backward_of(symbol: Symbol) -> tuple[Symbol, ...]:
    """The gradients of a node's operands, over `_INCOMING` and a stand-in leaf for each operand."""
    operands = [leaf("operand", index) for index in range(len(symbol.operands))]
    return RULES[symbol.op](_INCOMING, Symbol(symbol.op, *operands, label=symbol.label), *operands)


def _tangent(symbol: Symbol, tangents: Sequence[Symbol]) -> Symbol:
    """The transpose of the node's backward rule, so that no derivative is written twice."""
    if all(tangent is ZERO for tangent in tangents):
        return ZERO
    seeds = [
        (gradient, leaf("tangent", index))
        for index, (gradient, tangent) in enumerate(zip(_backward_of(symbol), tangents, strict=False))
        if tangent is not ZERO
    ]
    values: dict[str, Any] = {"operand": symbol.operands, "tangent": tangents}
    result = differentiate(seeds).get(_INCOMING, ZERO)
    return symbols_of(listing_of([result]), lambda kind, index: values[kind][index])[0]


@cache
def has_linear_backward(program: Program) -> bool:
    """False if an `autograd.Function` clips its gradient, say. Such a cell has no tangent."""
    customs = (symbol for symbol in ordered(symbols_of(program.equations)) if symbol.op == "custom")
    return all(_are_linear(_backward_of(symbol)) for symbol in customs)


def _are_linear(gradients: Sequence[Symbol]) -> bool:
    linear = {_INCOMING}
    for symbol in ordered(gradients):
        varying = [operand in linear for operand in symbol.operands]
        if not any(varying):
            continue
        terms = symbol.operands[1:] if symbol.op == "where" and not varying[0] else symbol.operands
        is_sum = symbol.op in ("add", "sub", "neg", "mean", "sum") or len(terms) < len(varying)
        is_scaled = (symbol.op == "mul" and not all(varying)) or (symbol.op == "div" and not varying[1])
        if not (is_scaled or (is_sum and all(term in linear or term is ZERO for term in terms))):
            return False
        linear.add(symbol)
    return all(gradient in linear or gradient is ZERO for gradient in gradients)


@cache
def has_symmetric_hessian(program: Program) -> bool:
    """True unless the backward pass differs from the true derivative."""
    return not any(op in ("custom", "detach") for op, _, _ in program.equations[0])
