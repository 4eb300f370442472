"""A cell's graph, prepared for the back ends: one step forwards, one backwards, and what lies between.

The leaves, by kind. Each is numbered from 0.

    input_sum          a gate's product with the input. Unless the cell is `split`, it holds hidden_sum too
    hidden_sum         the product of the hidden state with one of the `recurrent_gates`
    state              a state before the step; 0 is the hidden state
    parameter          a block of H values; all parameters' blocks are numbered in a row
    extra              a side input
    product            the result of one of the further `products`
    keep               recurrent dropout's factor
    keeps_old, rate    zoneout's draw for a state, and its probability
    state_gradient, record_gradient   what flows back into a new state, or a recorded value
    operand_gradient   a product's gradient times its matrix
"""

from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from gatework.cells.derivative import differentiate
from gatework.cells.graph import graph_for
from gatework.cells.lowering import to_primitives, with_fast_activations
from gatework.cells.step import Matrix, Variant, Zoneout
from gatework.cells.symbol import (
    REDUCTIONS,
    ZERO,
    Symbol,
    leaf,
    listing_of,
    ordered,
    rewrite,
    symbols_of,
    where,
)

Symbols = tuple[Symbol, ...]


class UnitParameter(NamedTuple):
    name: str
    blocks: int  # its shape is (blocks * H,)


class Product(NamedTuple):
    """A further product within the step: `leaf("product", k)` is `operand @ W.T`.

    Backwards, `gradients["product"][k]` reads the operand gradients of later phases only.
    """

    operand: Symbol
    matrix: Matrix
    phase: int  # the operand reads the products of earlier phases only

    @property
    def blocked(self) -> bool:
        """W is a block of weight_hh, and so block-diagonal under `heads`. Otherwise it is (H, H)."""
        return isinstance(self.matrix, int)


class Program:
    """One variant of a cell. Its graphs hold nothing but the primitives that a back end implements."""

    def __init__(self, key: str, variant: Variant, traced: bool) -> None:
        self.cell, self.variant = graph_for(key, variant), variant
        self.parameters = tuple(UnitParameter(*parameter) for parameter in self.cell.parameters)
        self.parameter_blocks = sum(parameter.blocks for parameter in self.parameters)
        self.extras = self.cell.extras
        count, results = len(self.cell.states), symbols_of(self.cell.listing)
        # The hidden state is the output, so it is not recorded a second time.
        self.traceable = (*self.cell.records, *self.cell.states[1:])
        self.record_names = self.traceable if traced else ()

        # Which blocks of weight_hh the engine multiplies the hidden state by. The layer hands it only those.
        read = sorted(symbol.label[1] for symbol in ordered(results) if symbol.kind == "hidden_sum")
        self.split = self.cell.split and bool(read)
        self.recurrent_blocks = tuple(read if self.split or not read else range(len(self.cell.gates)))
        self.recurrent_gates = len(self.recurrent_blocks)

        numbered, matrices = self._numbered(results)
        states = [self._zoned_out(index, new) for index, new in enumerate(numbered[:count])]
        records = [*numbered[count:], *states[1:]]
        self.equations = listing_of([*states, *records * traced])  # as written, for the reference loop
        self._derive(states, records, matrices)
        self.has_weight_hh = bool(read) or any(product.blocked for product in self.products)

    def _numbered(self, results: Symbols) -> tuple[list[Symbol], list[Matrix]]:
        """The results over this module's leaves, with each product labelled by its number."""
        starts = accumulate((parameter.blocks for parameter in self.parameters), initial=0)
        first_block = dict(zip((parameter.name for parameter in self.parameters), starts, strict=False))
        matrices: list[Matrix] = []

        def renumber(old: Symbol, same: Symbol) -> Symbol:
            if old.kind == "parameter":
                name, block = old.label[1]
                return leaf("parameter", first_block[name] + block)
            if old.kind == "extra":
                return leaf("extra", self.extras.index(old.label[1]))
            if old.kind == "hidden_sum":
                return leaf("hidden_sum", self.recurrent_blocks.index(old.label[1]))
            if old.op == "add" and not self.split and old.operands[1].kind == "hidden_sum":
                return same.operands[0]
            if old.op == "product":
                matrices.append(old.label)
                (operand,) = same.operands
                if self.variant.dropped and isinstance(old.label, int):
                    operand = operand * leaf("keep")
                return Symbol("product", operand, label=len(matrices) - 1)
            return same

        new = rewrite(results, renumber)
        return [new[result] for result in results], matrices

    def _zoned_out(self, index: int, new: Symbol) -> Symbol:
        # A projected hidden state has another width than the value that the cell returns.
        if self.variant.zoneout == Zoneout.OFF or (index == 0 and self.variant.projected):
            return new
        if self.variant.zoneout == Zoneout.SAMPLED:
            return where(leaf("keeps_old", index), leaf("state", index), new)
        return new + (leaf("state", index) - new) * leaf("rate")

    def _derive(self, states: list[Symbol], records: list[Symbol], matrices: list[Matrix]) -> None:
        fast = with_fast_activations(states, records)
        operands: dict[int, Symbol] = {}

        def cut(old: Symbol, same: Symbol) -> Symbol:
            if old.op != "product":
                return same
            operands[old.label] = same.operands[0]
            return leaf("product", old.label)

        new = rewrite(fast.values(), cut)
        groups = {
            "state": [new[fast[state]] for state in states],
            "record": [new[fast[record]] for record in records if self.record_names],
            "operand": [operands[index] for index in range(len(matrices))],
        }
        gradients = differentiate(
            (symbol, leaf(f"{kind}_gradient", index))
            for kind, group in groups.items()
            for index, symbol in enumerate(group)
        )
        counts = {
            "input_sum": len(self.cell.gates),
            "hidden_sum": self.recurrent_gates if self.split else 0,
            "state": len(states),
            "parameter": self.parameter_blocks,
            "extra": len(self.extras),
            "product": len(matrices),
        }
        self.gradients: dict[str, Symbols] = {
            kind: _lowered([gradients.get(leaf(kind, index), ZERO) for index in range(count)])
            for kind, count in counts.items()
        }
        self.states, self.records, multiplied = map(_lowered, groups.values())
        products: list[Product] = []
        for operand, matrix in zip(multiplied, matrices, strict=True):
            earlier = [products[s.label[1]].phase for s in ordered([operand]) if s.kind == "product"]
            products.append(Product(operand, matrix, max(earlier, default=-1) + 1))
        self.products = tuple(products)
        self.phases = max((product.phase + 1 for product in products), default=0)

        forward = ordered(self.states + self.records + multiplied)
        backward = [gradient for group in self.gradients.values() for gradient in group]
        # A matrix's gradient needs the value that it multiplied.
        backward += [*multiplied, *self.states[: self.variant.projected]]
        kept = _worth_keeping(forward, backward)
        self.saved: Symbols = tuple(symbol for symbol in kept if not symbol.per_row)
        self.saved_per_row: Symbols = tuple(symbol for symbol in kept if symbol.per_row)
        self.mixes_units = any(symbol.op in REDUCTIONS for symbol in ordered([*forward, *backward]))
        self.reads_hidden = leaf("state") in set(ordered(backward, set(kept)))


program_for = lru_cache(maxsize=None)(Program)


def _lowered(roots: list[Symbol]) -> Symbols:
    new = rewrite(roots, to_primitives)
    return tuple(new[root] for root in roots)


def _is_transient(symbol: Symbol) -> bool:
    """A leaf that is gone by the backward pass. The hidden state is not: it is in the output."""
    return symbol.kind in ("input_sum", "hidden_sum", "product") or (
        symbol.kind == "state" and symbol.label[1] > 0
    )


def _worth_keeping(forward: list[Symbol], backward: list[Symbol]) -> list[Symbol]:
    """Few forward values from which the backward step can recompute all that it reads.

    Memory traffic costs more than arithmetic, so an LSTM keeps i, f, g, o and c, but not tanh(c).
    """
    in_forward = set(forward)
    needed = [symbol for symbol in ordered(backward, in_forward) if symbol in in_forward]
    # Row statistics are one number each, and recomputing one takes a whole pass over the row.
    statistics = {symbol for symbol in forward if symbol.op in REDUCTIONS}
    kept = set(needed)
    for symbol in reversed(forward):
        others = (kept - {symbol}) | statistics
        if symbol in kept and not any(
            _is_transient(each) for each in ordered([symbol], others) if each not in others
        ):
            kept.discard(symbol)
    kept = min(kept, set(filter(_is_transient, ordered(needed, statistics))), key=len) | statistics
    # A custom backward may read a sum that the forward step has no use for.
    kept |= set(filter(_is_transient, ordered(backward, kept)))
    return [symbol for symbol in ordered(backward, kept) if symbol in kept]
