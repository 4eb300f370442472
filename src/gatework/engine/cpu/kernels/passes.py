"""Evaluates an expression graph over one row of units, a register at a time.

A graph without reductions takes one pass. A reduction must see the whole row before anything can use it,
so each level of them adds a pass, and values that cross from one pass to another are spilled.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gatework.cells.symbol import REDUCTIONS, Symbol, ordered
from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.functions import PRIMITIVES, across_lanes
from gatework.engine.cpu.codegen.ir import Value, Variable
from gatework.engine.cpu.kernels.rows import Rows


class Block(NamedTuple):
    """The units in one register."""

    unit: Value
    present: Value | None  # how many of them exist; None if all do

    def zero_padding(self, value: Value) -> Value:
        return value if self.present is None else ir.select(ir.first_lanes(self.present), value, 0.0)


Reader = Callable[[Block], Value]
Writer = Callable[[Block, Value], None]


def evaluate_row(
    readers: dict[Symbol, Reader],
    known: dict[Symbol, Value],
    writers: list[tuple[Symbol, Writer]],
    units: tuple[Value, Value],
    spill: Rows,
) -> None:
    """Give each writer its symbol's values. `known` holds per-row values, and gains those computed here.

    Writers run in the last pass, after all reads of a block, so they may overwrite its inputs.
    """
    readers = dict(readers)
    spilled = 0
    while True:
        pending = ordered((symbol for symbol, _ in writers), readers.keys() | known.keys())
        ready = [s for s in pending if s.op in REDUCTIONS and s not in known and _is_ready(s, readers, known)]
        if not ready:
            break
        stops = readers.keys() | known.keys()
        now = {s for s in ordered((r.operands[0] for r in ready), stops) if s not in stops and not s.per_row}
        later = ordered((symbol for symbol, _ in writers), stops | now | set(ready))
        places = {symbol: spilled + n for n, symbol in enumerate(s for s in later if s in now)}
        spilled += len(places)
        totals = {reduction: _Total(reduction.op) for reduction in ready}
        outputs: list[tuple[Symbol, Writer]] = [(r.operands[0], total.add) for r, total in totals.items()]
        outputs += [(symbol, _spilling(spill, place)) for symbol, place in places.items()]
        _one_pass(readers, known, outputs, units)
        known |= {reduction: total.result(units[1] - units[0]) for reduction, total in totals.items()}
        readers |= {symbol: _unspilling(spill, place) for symbol, place in places.items()}
    _one_pass(readers, known, writers, units)


def _is_ready(reduction: Symbol, readers: dict[Symbol, Reader], known: dict[Symbol, Value]) -> bool:
    behind = ordered(reduction.operands, readers.keys() | known.keys())
    return all(symbol.op not in REDUCTIONS or symbol in known for symbol in behind)


class _Total:
    """A reduction under way: one partial result in each lane."""

    def __init__(self, op: str) -> None:
        self._op, self._neutral = op, -math.inf if op == "amax" else 0.0
        self._combine = PRIMITIVES["maximum" if op == "amax" else "add"]
        self._lanes = Variable(ir.splat(self._neutral))

    def add(self, block: Block, value: Value) -> None:
        if block.present is not None:
            value = ir.select(ir.first_lanes(block.present), value, self._neutral)
        self._lanes.set(self._combine(self._lanes.get(), value))

    def result(self, count: Value) -> Value:
        total = across_lanes(self._lanes.get(), self._combine)
        return total * (1.0 / count.cast("sitofp", ir.real())).broadcast() if self._op == "mean" else total


def _spilling(spill: Rows, place: int) -> Writer:
    lanes = ir.target().lanes
    return lambda block, value: (spill.row(block.unit // lanes) + place * lanes).store(value)


def _unspilling(spill: Rows, place: int) -> Reader:
    lanes = ir.target().lanes
    return lambda block: (spill.row(block.unit // lanes) + place * lanes).load()


def _compute(symbols: Iterable[Symbol], values: dict[Symbol, Value]) -> None:
    for symbol in symbols:
        if symbol not in values:
            operands = (values[operand] for operand in symbol.operands)
            values[symbol] = (
                ir.splat(symbol.label) if symbol.op == "constant" else PRIMITIVES[symbol.op](*operands)
            )


def _one_pass(
    readers: dict[Symbol, Reader],
    known: dict[Symbol, Value],
    writers: list[tuple[Symbol, Writer]],
    units: tuple[Value, Value],
) -> None:
    lanes, (first, last) = ir.target().lanes, units
    symbols = ordered((symbol for symbol, _ in writers), readers.keys() | known.keys())
    _compute((symbol for symbol in symbols if symbol.per_row), known)

    def run(block: Block) -> None:
        values = known | {symbol: readers[symbol](block) for symbol in symbols if symbol in readers}
        _compute(symbols, values)
        for symbol, write in writers:
            write(block, values[symbol])

    whole = last & -lanes
    with ir.loop(first, whole, lanes) as unit:
        run(Block(unit, None))
    with ir.when((whole < last) & (first < last)):
        run(Block(whole, last - whole))
