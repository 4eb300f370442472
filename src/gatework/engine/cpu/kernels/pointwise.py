"""The only code compiled for each cell: one step of it, forwards or backwards, over some rows.

This file says where each leaf of a `Program` is read from, and where each result goes.
"""

from typing import NamedTuple

from gatework.cells import Zoneout, noise
from gatework.cells.program import Program
from gatework.cells.symbol import Symbol, leaf, ordered
from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.functions import indicator
from gatework.engine.cpu.codegen.ir import I32, I64, Index, Pointer, Value, loop, select
from gatework.engine.cpu.codegen.structs import StructView
from gatework.engine.cpu.codegen.target import Target
from gatework.engine.cpu.kernels.frame import Frame
from gatework.engine.cpu.kernels.passes import Block, Reader, Writer, evaluate_row
from gatework.engine.cpu.layout import Sequence


def tape_floats(target: Target, program: Program, hidden: int) -> int:
    """A slot's tape holds the saved values in register order, and then its row statistics."""
    blocks = ir.ceil_div(hidden, target.lanes) * len(program.saved)
    return (blocks + ir.ceil_div(len(program.saved_per_row), target.lanes)) * target.lanes


def spill_registers(program: Program) -> int:
    """An upper bound: no value is spilled twice."""
    gradients = [gradient for group in program.gradients.values() for gradient in group]
    return len(ordered([*program.states, *program.records, *gradients]))


class _Place(NamedTuple):
    """A value for each unit of one row. In scratch it may be interleaved with `ways - 1` others."""

    start: Pointer
    ways: int = 1
    exact: bool = False  # a user's tensor, which has no padding
    upcoming: Value | None = None  # the offset to the next step's place, if that is far from the cache

    def _prefetch(self, block: Block) -> None:
        if self.upcoming is not None:
            (self.start + block.unit * self.ways + self.upcoming).prefetch()

    def read(self, block: Block) -> Value:
        self._prefetch(block)
        return (self.start + block.unit * self.ways).load(block.present if self.exact else None)

    def write(self, block: Block, value: Value) -> None:
        self._prefetch(block)
        if self.exact:
            (self.start + block.unit).store(value, block.present)
        else:  # a later product reads the padding too
            (self.start + block.unit * self.ways).store(block.zero_padding(value))

    def add(self, block: Block, value: Value) -> None:
        self.write(block, self.read(block) + value)


def _interleaved(start: Pointer, ways: int, upcoming: Value | None = None) -> list[_Place]:
    return [_Place(start + way * ir.target().lanes, ways, upcoming=upcoming) for way in range(ways)]


def _reading(kind: str, places: list[_Place]) -> dict[Symbol, Reader]:
    return {leaf(kind, index): place.read for index, place in enumerate(places)}


def _writing(symbols: tuple[Symbol, ...], places: list[_Place]) -> list[tuple[Symbol, Writer]]:
    return [(symbol, place.write) for symbol, place in zip(symbols, places, strict=False)]


class _Step:
    """What both directions read. It is built before the loop over rows, which then loads little."""

    def __init__(self, program: Program, frame: Frame, units: tuple[Value, Value], onward: int) -> None:
        """`onward` is 1 if steps go up, and -1 if they go down."""
        self.program, self.frame, self.units = program, frame, units
        self.input_sums, self.hidden_sums = frame.buffer("input_sums"), frame.buffer("hidden_sums")
        self.hidden, self.memory = frame.buffer("hidden"), frame.buffer("memory")
        self.parameters = _interleaved(frame.buffer("parameters").start, program.parameter_blocks)
        self.records = [frame.job.records[index] for index in range(len(program.records))]
        self.tape_stride = frame.plan.tape_stride
        self._next_tape = self.tape_stride * onward
        self._next_time = (1 - 2 * frame.job.reverse) * onward

    def gates(self, sums: Pointer) -> list[_Place]:
        return _interleaved(sums, len(self.program.cell.gates))

    def other_states(self, memory: Pointer, number: Value) -> list[_Place]:
        count = len(self.program.states) - 1
        return [_Place(memory + (number * count + index) * self.memory.stride) for index in range(count)]

    def within(self, sequence: Sequence, slot: StructView) -> _Place:
        return _Place(
            sequence.at(slot.time, slot.row), exact=True, upcoming=sequence.time_stride * self._next_time
        )

    def recorded(self, slot: StructView) -> list[_Place]:
        return [self.within(record, slot) for record in self.records]

    def saved(self, tape: Pointer) -> list[_Place]:
        return _interleaved(tape, len(self.program.saved), self._next_tape)

    def statistics(self, tape: Pointer) -> Pointer:
        lanes = ir.target().lanes
        return tape + (self.tape_stride - ir.ceil_div(len(self.program.saved_per_row), lanes) * lanes)

    def evaluate(
        self,
        slot: StructView,
        readers: dict[Symbol, Reader],
        known: dict[Symbol, Value],
        writers: list[tuple[Symbol, Writer]],
    ) -> None:
        job, readers = self.frame.job, _reading("parameter", self.parameters) | readers
        if self.program.variant.zoneout != Zoneout.OFF:
            # `noise.threshold`, whose rounding is that of adding 2^52.
            threshold = (
                (job.zoneout_rate * noise.RESOLUTION + 2.0**52)
                .cast("bitcast", I64)
                .cast("trunc", I32)
                .broadcast()
            )
            known[leaf("rate")] = job.zoneout_rate.cast("fptrunc", ir.real()).broadcast()
            position = slot.time * select(job.packed_input != 0, 1, self.frame.plan.batch) + slot.row
            key = noise.row_key(job.seed.cast("trunc", I32), position.cast("trunc", I32)).broadcast()

            def keeps_old(state: int) -> Reader:
                def read(block: Block) -> Value:
                    unit = ir.lane_numbers() + block.unit.cast("trunc", I32).broadcast()
                    return indicator(noise.draw(key, unit, state) < threshold)

                return read

            readers |= {
                leaf("keeps_old", state): keeps_old(state) for state in range(len(self.program.states))
            }
        evaluate_row(readers, known, writers, self.units, self.frame.buffer("spill"))


@routine
def step(
    program: Program, keeps_tape: bool, replaying: bool, /, job: Pointer, team: Pointer, own: Pointer,
    packed: Pointer, first_slot: Value, first_row: Value, last_row: Value, first_unit: Value,
    last_unit: Value, hidden_sums: Pointer, old: Pointer, new: Pointer, memory: Pointer, tape: Pointer,
) -> None:  # fmt: skip
    """When `replaying` for the backward pass, only the tape and the other states are written."""
    frame = Frame(job, team, own, packed)
    shared = _Step(program, frame, (first_unit, last_unit), 1)
    output, unprojected = frame.job.output, frame.buffer("unprojected")
    with loop(first_row, last_row) as number:
        index = first_slot + number
        slot, others = frame.slot(index), shared.other_states(memory, number)
        readers = _reading("input_sum", shared.gates(shared.input_sums.row(index)))
        readers |= _reading("hidden_sum", shared.gates(hidden_sums + number * shared.hidden_sums.stride))
        readers |= _reading("state", [_Place(old + number * shared.hidden.stride), *others])
        writers = _writing(program.states[1:], others)
        if not replaying:
            hidden = [
                _Place(new + number * shared.hidden.stride),
                shared.within(output, slot),
            ]
            hidden = [_Place(unprojected.row(number))] if program.variant.projected else hidden
            writers += _writing(program.states[:1] * 2, hidden) + _writing(
                program.records, shared.recorded(slot)
            )
        known: dict[Symbol, Value] = {}
        if keeps_tape:
            kept = tape + (index if replaying else slot.tape) * shared.tape_stride
            writers += _writing(program.saved, shared.saved(kept))
            writers += [(symbol, lambda block, value: None) for symbol in program.saved_per_row]
        shared.evaluate(slot, readers, known, writers)
        for place, symbol in enumerate(program.saved_per_row * keeps_tape):
            shared.statistics(kept)[place] = known[symbol].first()


@routine
def step_backward(
    program: Program, /, job: Pointer, team: Pointer, own: Pointer, packed: Pointer,
    first_slot: Value, first_row: Value, last_row: Value, first_unit: Value, last_unit: Value,
) -> None:  # fmt: skip
    frame = Frame(job, team, own, packed)
    shared, gradients = _Step(program, frame, (first_unit, last_unit), -1), program.gradients
    previous, from_output = frame.buffer("previous"), frame.job.output_gradient
    totals = _interleaved(frame.buffer("chunk_parameter_gradients").start, program.parameter_blocks)
    recomputed = frame.plan.recompute != 0
    tape = select(recomputed, frame.buffer("chunk_tape").start, frame.job.tape)
    with loop(first_row, last_row) as number:
        index: Index = first_slot + number
        slot, others = frame.slot(index), shared.other_states(shared.memory.start, number)
        kept = tape + select(recomputed, index, slot.tape) * shared.tape_stride
        writers = _writing(gradients["input_sum"], shared.gates(shared.input_sums.row(index)))
        writers += _writing(gradients["hidden_sum"], shared.gates(shared.hidden_sums.row(index)))
        writers += _writing(gradients["state"][1:], others)
        writers += [(symbol, total.add) for symbol, total in zip(gradients["parameter"], totals, strict=True)]
        if program.variant.projected:
            incoming = [_Place(frame.buffer("unprojected_gradient").row(number))]
            writers += _writing(program.states[:1], [_Place(frame.buffer("unprojected").row(index))])
        else:
            incoming = [
                _Place(shared.hidden.row(number)),
                shared.within(from_output, slot),
            ]
            writers += _writing(gradients["state"][:1], incoming)
        readers = _reading("state_gradient", [incoming[0], *others])
        readers[leaf("state_gradient")] = lambda block: sum(
            (p.read(block) for p in incoming[1:]), incoming[0].read(block)
        )
        readers |= _reading("record_gradient", shared.recorded(slot)) | _reading(
            "state", [_Place(previous.row(index))]
        )
        readers |= {s: place.read for s, place in zip(program.saved, shared.saved(kept), strict=True)}
        known = {
            s: shared.statistics(kept)[place].broadcast() for place, s in enumerate(program.saved_per_row)
        }
        shared.evaluate(slot, readers, known, writers)
