"""Evaluates an expression graph over one row of units, a register at a time.

A graph without means takes one pass. A mean must see the whole row before anything can use it, so
each level of means adds a pass, and values that cross from one pass to another are spilled.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from gatework.cells.symbol import Symbol, ordered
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
        means = [s for s in pending if s.op == "mean" and s not in known and _is_ready(s, readers, known)]
        if not means:
            break
        stops = readers.keys() | known.keys()
        now = {
            s
            for s in ordered((mean.operands[0] for mean in means), stops)
            if s not in stops and not s.per_row
        }
        later = ordered((symbol for symbol, _ in writers), stops | now | set(means))
        places = {symbol: spilled + n for n, symbol in enumerate(s for s in later if s in now)}
        spilled += len(places)
        totals = [Variable(ir.splat(0)) for _ in means]
        outputs = [(mean.operands[0], _summing(total)) for mean, total in zip(means, totals, strict=True)]
        outputs += [(symbol, _spilling(spill, place)) for symbol, place in places.items()]
        _one_pass(readers, known, outputs, units)
        share = (1.0 / (units[1] - units[0]).cast("sitofp", ir.real())).broadcast()
        for mean, total in zip(means, totals, strict=True):
            known[mean] = across_lanes(total.get(), lambda a, b: a + b) * share
        readers |= {symbol: _unspilling(spill, place) for symbol, place in places.items()}
    _one_pass(readers, known, writers, units)


def _is_ready(mean: Symbol, readers: dict[Symbol, Reader], known: dict[Symbol, Value]) -> bool:
    return all(s.op != "mean" or s in known for s in ordered(mean.operands, readers.keys() | known.keys()))


def _summing(total: Variable) -> Writer:
    return lambda block, value: total.add(block.zero_padding(value))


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
