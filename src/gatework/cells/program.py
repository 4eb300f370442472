"""A cell traced into the two expression graphs that a back end turns into kernels.

The graphs' leaves, by kind:

    input_sum, hidden_sum   a gate's two products. Unless the cell is `split`, input_sum holds both
    state                   a state before the step; 0 is the hidden state
    parameter               a block of H values; all parameters' blocks are numbered in a row
    keeps_old, rate         zoneout's draw for a state, and its probability
    state_gradient, record_gradient   what flows back into a new state, or a recorded value
"""

from functools import cache
from typing import Any, NamedTuple

from gatework.cells.definition import Cell
from gatework.cells.derivative import differentiate
from gatework.cells.step import Initial, Step, Variant
from gatework.cells.symbol import ZERO, Symbol, leaf, lift, ordered

Symbols = tuple[Symbol, ...]


class UnitParameter(NamedTuple):
    name: str
    blocks: int  # its shape is (blocks * H,)
    init: Initial


class _Tracer(Step):
    def __init__(self, cell: Cell, variant: Variant, split: bool) -> None:
        super().__init__(cell, variant)
        self.split = split
        self.found: dict[str, tuple[int, UnitParameter]] = {}
        if variant.bias:  # first and in torch's order, whichever the cell reads first
            for name in ("bias_ih", "bias_hh"):
                self._parameters(name, len(cell.gates), 0.0)
        self.new_states = self.advance(_leaves("state", len(cell.states)))

    def _products(self, side: str | None) -> Any:
        self.split |= side is not None
        inputs, hiddens = (_leaves(kind, len(self._cell.gates)) for kind in ("input_sum", "hidden_sum"))
        if side is None and self.split:
            return tuple(x + h for x, h in zip(inputs, hiddens, strict=True))
        return hiddens if side == "hidden" else inputs

    def _parameters(self, name: str, count: int, init: Initial) -> Any:
        following = sum(parameter.blocks for _, parameter in self.found.values())
        first, parameter = self.found.setdefault(name, (following, UnitParameter(name, count, init)))
        if parameter.blocks != count or not name.isidentifier() or name.startswith("weight_"):
            raise ValueError(f"{name!r} cannot name a parameter: it is taken, or is not an identifier")
        return tuple(leaf("parameter", first + index) for index in range(count))

    def _keeps_old(self, state: int) -> Any:
        return leaf("keeps_old", state)

    def _zoneout_rate(self) -> Any:
        return leaf("rate")


class Program:
    """One variant of a cell: its step, its step backwards, and what must be kept in between."""

    def __init__(self, cell: Cell, variant: Variant, traced: bool) -> None:
        tracer = _Tracer(cell, variant, split=False)
        if tracer.split:  # known only at the end, and it changes what `gates` means
            tracer = _Tracer(cell, variant, split=True)
        self.cell, self.variant, self.split = cell, variant, tracer.split
        self.parameters = tuple(parameter for _, parameter in tracer.found.values())
        self.parameter_blocks = sum(parameter.blocks for parameter in self.parameters)
        self.states: Symbols = tuple(map(lift, tracer.new_states))
        if taken := set(tracer.records) & {*cell.states, "hidden"}:
            raise ValueError(f"cell {cell.name!r} records {sorted(taken)}; states are traced already")
        # The hidden state is the output, so it is not recorded a second time.
        records = {**tracer.records, **dict(zip(cell.states[1:], self.states[1:], strict=True))}
        self.traceable = tuple(records)
        self.record_names = self.traceable if traced else ()
        self.records: Symbols = tuple(lift(records[name]) for name in self.record_names)

        gradients = differentiate(
            [
                *zip(self.states, _leaves("state_gradient", len(self.states)), strict=True),
                *zip(self.records, _leaves("record_gradient", len(self.records)), strict=True),
            ]
        )
        counts = {
            "input_sum": len(cell.gates),
            "hidden_sum": len(cell.gates) if self.split else 0,
            "state": len(self.states),
            "parameter": self.parameter_blocks,
        }
        self.gradients: dict[str, Symbols] = {
            kind: tuple(gradients.get(each, ZERO) for each in _leaves(kind, count))
            for kind, count in counts.items()
        }
        forward = ordered(self.states + self.records)
        backward = [gradient for group in self.gradients.values() for gradient in group]
        # The projection's weight gradient needs the value that was projected.
        kept = _worth_keeping(forward, backward + [self.states[0]] * variant.projected)
        self.saved: Symbols = tuple(symbol for symbol in kept if not symbol.per_row)
        self.saved_per_row: Symbols = tuple(symbol for symbol in kept if symbol.per_row)
        self.mixes_units = any(symbol.op == "mean" for symbol in forward)
        self.reads_hidden = leaf("state") in set(ordered(backward, set(kept)))


@cache
def program_for(cell: str, variant: Variant, traced: bool) -> Program:
    return Program(Cell.find(cell), variant, traced)


def _leaves(kind: str, count: int) -> Any:
    return tuple(leaf(kind, index) for index in range(count))


def _is_transient(symbol: Symbol) -> bool:
    """A leaf that is gone by the backward pass. The hidden state is not: it is in the output."""
    kind, index = symbol.label if symbol.op == "leaf" else ("", 0)
    return kind in ("input_sum", "hidden_sum") or (kind == "state" and index > 0)


def _worth_keeping(forward: list[Symbol], backward: list[Symbol]) -> list[Symbol]:
    """Few forward values from which the backward step can recompute all that it reads.

    Memory traffic costs more than arithmetic, so an LSTM keeps i, f, g, o and c, but not tanh(c).
    """
    in_forward = set(forward)
    needed = [symbol for symbol in ordered(backward, in_forward) if symbol in in_forward]
    # Row statistics are one number each, and recomputing one takes a whole pass over the row.
    statistics = {symbol for symbol in forward if symbol.op == "mean"}
    kept = set(needed)
    for symbol in reversed(forward):
        others = (kept - {symbol}) | statistics
        if not any(_is_transient(each) for each in ordered([symbol], others) if each not in others):
            kept.discard(symbol)
    kept = min(kept, set(filter(_is_transient, ordered(needed, statistics))), key=len) | statistics
    return [symbol for symbol in ordered(needed, kept) if symbol in kept]
