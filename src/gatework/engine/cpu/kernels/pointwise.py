"""The only code compiled for each cell: one step of it, forwards or backwards, over some rows.

This file says where each leaf of a `Program` is read from, and where each result goes.
"""

from collections.abc import Callable, Iterable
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
from gatework.engine.cpu.layout import Sequence, SideInput


def tape_floats(target: Target, program: Program, hidden: int) -> int:
    """A slot's tape holds the saved values in register order, and then its row statistics."""
    blocks = ir.ceil_div(hidden, target.lanes) * len(program.saved)
    return (blocks + ir.ceil_div(len(program.saved_per_row), target.lanes)) * target.lanes


def spill_registers(program: Program) -> int:
    """An upper bound: no value is spilled twice."""
    gradients = [gradient for group in program.gradients.values() for gradient in group]
    operands = [product.operand for product in program.products]
    return len(ordered([*program.states, *program.records, *operands, *gradients]))


class _Place(NamedTuple):
    """A value for each unit of one row. In scratch it may be interleaved with `ways - 1` others."""

    start: Pointer
    ways: Index = 1  # 0 for one register that stands for all
    exact: bool = False  # a user's tensor, which has no padding
    upcoming: Value | None = (
        None  # the offset to the place that is needed next, if that is far from the cache
    )

    def _prefetch(self, block: Block) -> None:
        if self.upcoming is not None:
            (self.start + block.unit * self.ways + self.upcoming).prefetch(level=1)

    def read(self, block: Block) -> Value:
        self._prefetch(block)
        return (self.start + block.unit * self.ways).load(block.present if self.exact else None)

    def write(self, block: Block, value: Value) -> None:
        self._prefetch(block)
        if self.exact:
            (self.start + block.unit * self.ways).store(value, block.present)
        else:  # a later product reads the padding too
            (self.start + block.unit * self.ways).store(block.zero_padding(value))

    def add(self, block: Block, value: Value) -> None:
        self.write(block, self.read(block) + value)


def _interleaved(start: Pointer, ways: int, upcoming: Value | None = None) -> list[_Place]:
    return [_Place(start + way * ir.target().lanes, ways, upcoming=upcoming) for way in range(ways)]


def _either(condition: Value, place: _Place, otherwise: Value) -> _Place:
    """`place`, or else a register on the stack that holds `otherwise` for every block of units."""
    register = ir.stack(1, ir.vector_of(ir.real())).to(ir.real())
    register.store(otherwise)
    return place._replace(
        start=select(condition, place.start, register), ways=select(condition, ir.constant(1), 0)
    )


def _each_phase(phase: Value, options: range) -> Iterable[int]:
    return ir.cases(phase, options) if len(options) > 1 else options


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
        self.extras = [frame.job.extras[index] for index in range(len(program.extras))]
        self.tape_stride = frame.plan.tape_stride
        self._has_errands, self._onward = frame.plan.errands != 0, onward
        self._next_time = (1 - 2 * frame.job.reverse) * onward

    def input_gates(self, index: Value) -> list[_Place]:
        return _interleaved(self.input_sums.row(index), len(self.program.cell.gates))

    def hidden_gates(self, sums: Pointer) -> list[_Place]:
        return _interleaved(sums, self.program.recurrent_gates)

    def by_product(self, buffer: str) -> Callable[[Value], list[_Place]]:
        parts = [self.frame.of_product(buffer, number) for number in range(len(self.program.products))]
        return lambda row: [_Place(part.row(row)) for part in parts]

    def of_phase(
        self, phase: int, symbols: Iterable[Symbol], places: list[_Place]
    ) -> list[tuple[Symbol, Writer]]:
        """Writers for one value of each product in a phase."""
        triples = zip(self.program.products, symbols, places, strict=True)
        return [(symbol, place.write) for product, symbol, place in triples if product.phase == phase]

    def side_input(self, extra: SideInput, slot: StructView) -> _Place:
        place = self.within(extra.values, slot)
        return _either(extra.unit_stride != 0, place, place.start[0].broadcast())

    def side_gradient(self, extra: SideInput, slot: StructView) -> _Place:
        return _either(extra.gradient.start.given, self.within(extra.gradient, slot), ir.splat(0))

    def other_states(self, memory: Pointer, number: Value) -> list[_Place]:
        count = len(self.program.states) - 1
        return [_Place(memory + (number * count + index) * self.memory.stride) for index in range(count)]

    def within(self, sequence: Sequence, slot: StructView) -> _Place:
        return _Place(
            sequence.at(slot.time, slot.row), exact=True, upcoming=sequence.time_stride * self._next_time
        )

    def recorded(self, slot: StructView) -> list[_Place]:
        return [self.within(record, slot) for record in self.records]

    def saved(self, tape: Pointer, index: Value) -> list[_Place]:
        """For the slot `index`. Errands leave the tape short of the core, so a row prefetches the next."""
        to_next_row = self.frame.slot(index + 1).tape - self.frame.slot(index).tape
        upcoming = select(self._has_errands, to_next_row, self._onward) * self.tape_stride
        return _interleaved(tape, len(self.program.saved), upcoming)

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
        readers |= _reading("extra", [self.side_input(extra, slot) for extra in self.extras])
        if self.program.variant.dropped:
            factors = _Place(job.keep + slot.row * self.frame.plan.width, exact=True)
            readers |= _reading("keep", [_either(job.keep.given, factors, ir.splat(1))])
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


def _prefetcher(frame: Frame, sequence: Sequence, width: Value, steps: Value) -> Callable[[StructView], None]:
    """Asks for a row as it is some `steps` on, so that the cell's arithmetic hides the wait for memory."""
    job, later = frame.job, (1 - 2 * frame.job.reverse) * steps
    # One row's steps lie in order, which the processor foresees. Packed rows move from step to step.
    is_useful = (job.steps > frame.plan.chunk_steps) & (frame.plan.batch > 1) & (job.packed_input == 0)
    floats = select(is_useful, width, 0)

    def prefetch(slot: StructView) -> None:
        with loop(0, floats, ir.LINE_BYTES // ir.target().itemsize) as at:
            (sequence.at(slot.time + later, slot.row) + at).prefetch(level=1)

    return prefetch


@routine
def step(
    program: Program, keeps_tape: bool, replaying: bool, /, job: Pointer, team: Pointer, own: Pointer,
    packed: Pointer, phase: Value, first_slot: Value, first_row: Value, last_row: Value, first_unit: Value,
    last_unit: Value, hidden_sums: Pointer, old: Pointer, new: Pointer, memory: Pointer, tape: Pointer,
) -> None:  # fmt: skip
    """A phase writes the operands of its products, and the one after the last writes the step's results.

    When `replaying` for the backward pass, those are only the tape and the other states.
    """
    frame = Frame(job, team, own, packed)
    shared = _Step(program, frame, (first_unit, last_unit), 1)
    output, unprojected = frame.job.output, frame.buffer("unprojected")
    operands, products = shared.by_product("operands"), shared.by_product("products")
    prefetch_input = _prefetcher(frame, frame.job.x, frame.plan.inputs, frame.plan.chunk_steps)

    def run(option: int, number: Value) -> None:
        index = first_slot + number
        slot, others = frame.slot(index), shared.other_states(memory, number)
        readers = _reading("input_sum", shared.input_gates(index)) | _reading("product", products(number))
        readers |= _reading(
            "hidden_sum", shared.hidden_gates(hidden_sums + number * shared.hidden_sums.stride)
        )
        readers |= _reading("state", [_Place(old + number * shared.hidden.stride), *others])
        known: dict[Symbol, Value] = {}
        if option < program.phases:
            multiplied = (product.operand for product in program.products)
            return shared.evaluate(
                slot, readers, known, shared.of_phase(option, multiplied, operands(number))
            )
        writers = _writing(program.states[1:], others)
        if not replaying:
            prefetch_input(slot)
            hidden = [_Place(new + number * shared.hidden.stride), shared.within(output, slot)]
            hidden = [_Place(unprojected.row(number))] if program.variant.projected else hidden
            writers += _writing(program.states[:1] * 2, hidden)
            writers += _writing(program.records, shared.recorded(slot))
        if keeps_tape:
            kept = tape + (index if replaying else slot.tape) * shared.tape_stride
            writers += _writing(program.saved, shared.saved(kept, index))
            writers += [(symbol, lambda block, value: None) for symbol in program.saved_per_row]
        shared.evaluate(slot, readers, known, writers)
        for place, symbol in enumerate(program.saved_per_row * keeps_tape):
            shared.statistics(kept)[place] = known[symbol].first()

    for option in _each_phase(phase, range(program.phases + 1)):
        with loop(first_row, last_row) as number:
            run(option, number)


@routine
def step_backward(
    program: Program, /, job: Pointer, team: Pointer, own: Pointer, packed: Pointer, phase: Value,
    first_slot: Value, first_row: Value, last_row: Value, first_unit: Value, last_unit: Value,
) -> None:  # fmt: skip
    """A phase writes its products' operands and gradients, and phase -1 writes all other gradients."""
    frame = Frame(job, team, own, packed)
    shared, gradients = _Step(program, frame, (first_unit, last_unit), -1), program.gradients
    previous, from_output = frame.buffer("previous"), frame.job.output_gradient
    totals = _interleaved(frame.buffer("chunk_parameter_gradients").start, program.parameter_blocks)
    recomputed = frame.plan.recompute != 0
    tape = select(recomputed, frame.buffer("chunk_tape").start, frame.job.tape)
    operands, products, pulled = map(shared.by_product, ("operands", "products", "operand_gradients"))
    # What the next chunk gathers: its inputs, and the thread's part of the hidden states before them.
    plan, output = frame.plan, frame.job.output
    prefetch_input = _prefetcher(frame, frame.job.x, plan.inputs, 0 - plan.chunk_steps)
    own = output._replace(start=output.start + first_unit)
    prefetch_hidden = _prefetcher(
        frame, own, ir.at_most(last_unit, plan.width) - first_unit, -1 - plan.chunk_steps
    )

    def run(option: int, number: Value) -> None:
        index = first_slot + number
        slot, others = frame.slot(index), shared.other_states(shared.memory.start, number)
        kept = tape + select(recomputed, index, slot.tape) * shared.tape_stride
        incoming = [_Place(shared.hidden.row(number)), shared.within(from_output, slot)]
        if program.variant.projected:
            incoming = [_Place(frame.buffer("unprojected_gradient").row(number))]
        readers = _reading("state_gradient", [incoming[0], *others])
        readers[leaf("state_gradient")] = lambda block: sum(
            (place.read(block) for place in incoming[1:]), incoming[0].read(block)
        )
        readers |= _reading("record_gradient", shared.recorded(slot))
        readers |= _reading("operand_gradient", pulled(number)) | _reading(
            "state", [_Place(previous.row(index))]
        )
        readers |= {s: place.read for s, place in zip(program.saved, shared.saved(kept, index), strict=True)}
        known = {s: shared.statistics(kept)[at].broadcast() for at, s in enumerate(program.saved_per_row)}
        if option >= 0:
            writers = shared.of_phase(option, gradients["product"], products(index))
            writers += shared.of_phase(option, (each.operand for each in program.products), operands(index))
            return shared.evaluate(slot, readers, known, writers)
        prefetch_input(slot)
        prefetch_hidden(slot)
        writers = _writing(gradients["input_sum"], shared.input_gates(index))
        writers += _writing(gradients["hidden_sum"], shared.hidden_gates(shared.hidden_sums.row(index)))
        writers += _writing(gradients["state"][1:], others)
        writers += _writing(gradients["extra"], [shared.side_gradient(each, slot) for each in shared.extras])
        writers += [(symbol, total.add) for symbol, total in zip(gradients["parameter"], totals, strict=True)]
        if program.variant.projected:
            writers += _writing(program.states[:1], [_Place(frame.buffer("unprojected").row(index))])
        else:
            writers += _writing(gradients["state"][:1], incoming)
        shared.evaluate(slot, readers, known, writers)

    for option in _each_phase(phase, range(-1, program.phases)):
        with loop(first_row, last_row) as number:
            run(option, number)
