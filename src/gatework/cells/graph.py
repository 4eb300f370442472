"""A traced cell as plain data. Every path runs this graph, and none runs the cell's function again.

Its leaves, as (kind, index):

    ("input_sum", gate), ("hidden_sum", gate)   a gate's two products, without biases
    ("state", n)                                a state before the step; 0 is the hidden state
    ("parameter", (name, block))                H values of a per-unit parameter
    ("extra", name)                             a side input

A "product" node multiplies its operand by the `Matrix` in its label. A "custom" node has the value of
its first operand, and its label lists the graph of its backward function.
"""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from gatework.cells.definition import Cell
from gatework.cells.standard import BUILT_IN
from gatework.cells.step import Matrix, Usage, Variant, run_step
from gatework.cells.symbol import Listing, Symbol, leaf, lift, listing_of

_FIRST = {"bias_ih": 0, "bias_hh": 1}  # torch's order, whichever the cell reads first


class Graph(NamedTuple):
    name: str
    gates: tuple[str, ...]
    states: tuple[str, ...]
    records: tuple[str, ...]
    parameters: tuple[tuple[str, int], ...]  # (name, blocks of H values)
    matrices: tuple[str, ...]
    extras: tuple[str, ...]
    split: bool
    listing: Listing  # of the new states, and then the records

    @classmethod
    def of(cls, cell: Cell, usage: Usage, symbol_of: Callable[[Any], Symbol]) -> "Graph":
        names = sorted(usage.parameters, key=lambda name: _FIRST.get(name, len(_FIRST)))
        return cls(
            cell.name,
            cell.gates,
            cell.states,
            tuple(usage.records),
            tuple((name, usage.parameters[name][0]) for name in names),
            tuple(usage.matrices),
            tuple(usage.extras),
            usage.split,
            listing_of([symbol_of(result) for result in usage.results]),
        )

    @property
    def key(self) -> str:
        """The whole graph as a string. Operators take it, so an exported program needs no Python cell."""
        return json.dumps(self, separators=(",", ":"))


class _Symbols:
    read = staticmethod(leaf)

    @staticmethod
    def multiply(matrix: Matrix, value: Symbol) -> Symbol:
        return Symbol("product", value, label=matrix)


def run_on_symbols(cell: Cell, variant: Variant) -> Usage:
    """For the built-in cells, which use nothing but torch's plain operations."""
    return run_step(cell, variant, {}, _Symbols())


@lru_cache(maxsize=256)
def graph_for(key: str, variant: Variant) -> Graph:
    """`key` is a built-in cell's name, or a `Graph.key`, in which the variant's equations stand already."""
    if key in BUILT_IN:
        return Graph.of(BUILT_IN[key], run_on_symbols(BUILT_IN[key], variant), lift)
    return Graph(*_as_tuples(json.loads(key)))


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
