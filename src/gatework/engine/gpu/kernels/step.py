"""Writes one step of a cell's graph, forwards or backwards, with the exchanges that it needs.

A product or a row's reduction needs all units of a row. Within a team, each program therefore publishes its
share, arrives at the team's counter, waits for the others, and collects. Exchanges that do not depend on each
other share one wait. A program that holds whole rows does the same in registers. With small tiles, the
recurrent product goes through a `Mailbox` instead.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import torch

from gatework.cells import noise
from gatework.cells.symbol import REDUCTIONS, Symbol, leaf, ordered
from gatework.engine.gpu.geometry import Axis, Matrix, power_of_two
from gatework.engine.gpu.kernels import polling
from gatework.engine.gpu.kernels.frame import NOW, Frame
from gatework.engine.gpu.kernels.mailbox import Mailbox
from gatework.engine.gpu.kernels.pointwise import PRIMITIVES, Integer
from gatework.engine.gpu.kernels.source import both, where
from gatework.engine.gpu.tiles import Partition

Collect = Callable[[], object]


class Multiplied(NamedTuple):
    matrix: Matrix
    operand: Symbol


class StepWriter(Frame):
    """
    Attributes:
        names: the variable that holds each symbol written so far.
        multiplied: the leaves that are results of products within the step.
        partial_floats: how many floats each team needs for its reductions.
    """

    def __init__(self, name: str, partition: Partition) -> None:
        super().__init__(name, partition)
        self.names: dict[Symbol, str] = {}
        self.multiplied: dict[Symbol, Multiplied] = {}
        self.partial_floats = self._partials = 0
        self.mailbox = Mailbox(self, self.geometry.matrices["recurrent"]) if partition.tiles.tagged else None

    def load_weights(self, roots: Iterable[Symbol], known: Iterable[Symbol] = ()) -> None:
        """Load what is the same for all rows and steps, and arrange for side inputs to be prefetched."""
        for matrix in self.geometry.matrices.values():
            if self.partition.tiles.resident:
                self.let(self._held(matrix), f"{matrix.name}_chunks")
        self.prefetch_flags()
        self._stepwise = [s for s in ordered(roots, set(known)) if s.kind in ("extra", "keeps_old")]
        for symbol in ordered(roots, set(known)):
            if symbol.kind == "parameter":
                self.names[symbol] = self.let(f"tl.load({self.in_parameters('parameters', symbol.label[1])})")
            elif symbol.kind == "rate":
                self.names[symbol] = self.let(f"tl.full((1, 1), {self.number('rate', 'fp32')}, tl.float32)")
            elif symbol.kind == "extra":
                self.ahead(f"extra{symbol.label[1]}", partial(self.in_extra, symbol.label[1]))
            elif symbol.kind == "keeps_old":
                self.let(f"tl.load({self.pointer('seeds', torch.int32, aligned=False)} + direction)", "seed")

    def _held(self, matrix: Matrix) -> str:
        partition, chunk = self.partition, self.partition.chunk(matrix)
        if partition.backward and partition.is_tagged(matrix):
            own = f"{self._packed(matrix)}, {self.indices(matrix.outputs, len(matrix.slots))}"
            return f"hold_columns({own}, {matrix.inputs.padded}, {matrix.columns}, {chunk})"
        depth = partition.product_shape(matrix)[1]
        return f"hold({self._share(matrix)}, {depth}, {chunk}, {partition.parts(matrix)})"

    def begin_rows(self) -> None:
        self.prefetch("0")
        if self.program.variant.dropped:
            self.names[leaf("keep")] = self.load(self.in_state("keep", self.geometry.width, torch.float32))

    def begin_step(self) -> None:
        key = ""
        for symbol in self._stepwise:
            if symbol.kind == "extra":
                self.names[symbol] = self.let(f"extra{symbol.label[1]}.to(tl.float32)")
                continue
            if not key:
                position = self.let(f"({self.number('origin', 'i64')} + at + r).to(tl.int32)")
                key = self.let(noise.row_key(Integer("seed"), Integer(position)))
            unit = Integer(f"(head * {self.geometry.units.size} + units)")
            draw = noise.draw(Integer(key), unit, symbol.label[1])
            self.names[symbol] = self.let(f"({draw} < {self.number('threshold')}).to(tl.float32)")

    def value(self, wanted: Symbol) -> str:
        """`exchange` has supplied the products and reductions behind it."""
        for symbol in ordered([wanted], self.names.keys()):
            if symbol in self.names:
                continue
            if symbol.op == "constant":
                expression = f"tl.full((1, 1), float('{symbol.label}'), tl.float32)"
            else:
                expression = PRIMITIVES[symbol.op].format(*(self.names[each] for each in symbol.operands))
            self.names[symbol] = self.let(expression)
        return self.names[wanted]

    def masked(self, value: str, axis: Axis, when: str = NOW) -> str:
        """With zeros in padding and masked rows, which may hold NaN, and must add nothing to a product."""
        return where(both(self.real(when), self.inside(axis)), value)

    def with_keep(self, value: str) -> str:
        return f"{value} * {self.names[leaf('keep')]}" if self.program.variant.dropped else value

    def arrive(self) -> None:
        if self.geometry.cooperates:
            self.line("arrive(counter)")
            self.line(f"goal += {self.partition.team}")

    def wait(self) -> None:
        if self.geometry.cooperates and self.partition.team > 1:
            self.line(polling.until_reached("counter", "goal", self.limits()))

    def exchange(self, roots: list[Symbol]) -> None:
        """Compute every product and reduction that `roots` depend on, in as few rounds as possible."""
        while pending := self._pending(roots):
            ready = [symbol for symbol in pending if not self._pending([self._operand(symbol)])]
            self._partials = 0
            collects = [self._publish(symbol, pending) for symbol in ready]
            self.arrive()
            self.wait()
            for collect in collects:
                collect()
            if self._partials:  # a fast program may publish again while a slow one still collects
                self.line("parity = 1 - parity")

    def _operand(self, symbol: Symbol) -> Symbol:
        return self.multiplied[symbol].operand if symbol in self.multiplied else symbol.operands[0]

    def _pending(self, roots: list[Symbol]) -> list[Symbol]:
        found: dict[Symbol, None] = {}
        while roots:
            new = [
                symbol
                for symbol in ordered(roots, self.names.keys())
                if (symbol.op in REDUCTIONS or symbol in self.multiplied)
                and symbol not in self.names
                and symbol not in found
            ]
            found |= dict.fromkeys(new)
            roots = [self._operand(symbol) for symbol in new if symbol in self.multiplied]
        return list(found)

    def _publish(self, symbol: Symbol, pending: list[Symbol]) -> Collect:
        value = self.value(self._operand(symbol))
        if symbol in self.multiplied:
            matrix = self.multiplied[symbol].matrix
            axis = matrix.outputs if self.partition.backward else matrix.inputs
            operand = self.together([self.masked(value, axis)], axis)
            self.publish_operand(matrix, operand, NOW)
            return lambda: self.names.update({symbol: self.product(matrix, operand)})
        units = self.geometry.units
        reduce, neutral = ("row_max", "float('-inf')") if symbol.op == "amax" else ("row_sum", "0.0")
        share = self.let(f"{reduce}({self.tile(where(self.inside(units), value, neutral), units)})")
        scale = f" * {1 / units.size}" if symbol.op == "mean" else ""
        if not self.geometry.cooperates:
            return lambda: self.names.update({symbol: self.let(share + scale)})
        shares = self._publish_partial(share, neutral)
        variances = [other for other in pending if _is_variance(other, symbol)]
        collect_variance = self._publish_variance(value, share) if variances else None

        def collect() -> None:
            found = self.let(shares)
            mean = self.names[symbol] = self.let(f"{reduce}({found}){scale}")
            if collect_variance:
                self.names[variances[0]] = collect_variance(found, mean)

        return collect

    def _publish_variance(self, value: str, total: str) -> Callable[[str, str], str]:
        """Each program measures from its own mean (Chan et al., 1979), which saves layer norm a round."""
        units, span = self.geometry.units, self.partition.tiles.units

        def count(program: str) -> str:
            return self.let(
                f"tl.minimum(tl.maximum({units.size} - {program} * {span}, 0), {span}).to(tl.float32)"
            )

        centered = self.let(
            where(self.inside(units), f"{value} - {total} / tl.maximum({count('tl.program_id(0)')}, 1.0)")
        )
        squares = self._publish_partial(f"row_sum({self.tile(f'{centered} * {centered}', units)})", "0.0")

        def collect(totals: str, mean: str) -> str:
            counts = count(self._members)
            shift = self.let(where(f"{counts} > 0", f"{totals} / tl.maximum({counts}, 1.0) - {mean}"))
            return self.let(f"row_sum({squares} + {counts} * {shift} * {shift}) * {1 / units.size}")

        return collect

    @property
    def _members(self) -> str:
        return f"tl.arange(0, {power_of_two(self.partition.team)})[None, :]"

    def _publish_partial(self, share: str, neutral: str) -> str:
        """Store one number for each row, and return the text that loads the whole team's."""
        team, stride = self.partition.team, power_of_two(self.partition.team)
        teams = f"tl.num_programs(1) * {self.geometry.lanes}"
        block = f"(({self._partials} * 2 + parity) * {teams} + team) * {self.rows * stride}"
        place = f"{self.pointer('partials', torch.float32)} + {block} + r * {stride}"
        self._partials += 1
        self.partial_floats = max(self.partial_floats, 2 * self._partials * self.rows * stride)
        self.line(f"tl.store({place} + tl.program_id(0), {share})")
        members = self._members
        return (
            f"tl.load({place} + {members}, ({members} < {team}) & (r >= 0), {neutral}, cache_modifier='.cg')"
        )

    def _buffer(self, matrix: Matrix, when: str) -> tuple[str, Axis, int, str]:
        """Where a product's operand is published: the name, axis, slots and position."""
        if self.partition.backward:
            return self.geometry.gradient_of(matrix), matrix.outputs, len(matrix.slots), f"at{when}"
        # Without a tape, even and odd steps take turns in two blocks of rows.
        turn = f"((time{when} & 1).to(tl.int64) * {self.batch} + first)"
        return f"{matrix.name}_operand", matrix.inputs, 1, f"at{when}" if self.spec.training else turn

    def publish_operand(self, matrix: Matrix, operand: str, when: str) -> None:
        """For the team, and for the matrix's gradient."""
        if self.spec.training or (self.geometry.cooperates and not self.partition.is_tagged(matrix)):
            name, axis, slots, at = self._buffer(matrix, when)
            self.store(self.in_buffer(name, axis, when, slots, at), operand)

    def _share(self, matrix: Matrix) -> str:
        """The lane's packed matrix, which of its rows are this program's, and how many it has."""
        if self.partition.backward:
            return f"{self._packed(matrix)}, {self.indices(matrix.inputs)}, {matrix.inputs.padded}"
        return f"{self._packed(matrix)}, {self.indices(matrix.outputs, len(matrix.slots))}, {matrix.columns}"

    def _packed(self, matrix: Matrix) -> str:
        name = f"{matrix.name}_{'transposed' if self.partition.backward else 'matrix'}"
        return f"{self.pointer(name, self.spec.narrow)} + lane * {matrix.columns * matrix.inputs.padded}"

    def product(self, matrix: Matrix, operand: str) -> str:
        """This program's share, in float32. `operand` is what it published for this step."""
        partition, held = self.partition, f"{matrix.name}_chunks"
        if self.geometry.whole:
            parts = partition.parts(matrix)
            total = self.let(f"add_product({operand}, {held}[0], None, {parts}, {self.precision})")
            return self.let(f"finished_product({total}, {parts})")
        (name, *_, at), depth = self._buffer(matrix, NOW), partition.product_shape(matrix)[1]
        stride = self.geometry.lanes * depth
        rows = (
            f"{self.pointer(name, self.spec.narrow)} + ({at} * {stride} + lane * {depth}), {self.exist(NOW)}"
        )
        sizes = f"{stride}, {depth}, {partition.chunk(matrix)}"
        if partition.tiles.resident:
            return self.let(
                f"held_product({rows}, {held}, {sizes}, {partition.parts(matrix)}, {self.precision})"
            )
        return self.let(f"streamed_product({rows}, {self._share(matrix)}, {sizes}, {self.precision})")


def _is_variance(symbol: Symbol, mean: Symbol) -> bool:
    if symbol.op != "mean" or mean.op != "mean":
        return False
    centered = mean.operands[0] - mean
    return symbol.operands[0] is centered * centered
