"""The forward kernel. One launch runs all steps, with the weights on chip and the state in registers."""

from functools import partial

from gatework.cells.symbol import leaf
from gatework.engine.gpu.kernels.frame import NEXT, NOW
from gatework.engine.gpu.kernels.source import where
from gatework.engine.gpu.kernels.step import Multiplied, StepWriter
from gatework.engine.gpu.tiles import Partition


class Forward(StepWriter):
    def __init__(self, partition: Partition) -> None:
        super().__init__("gatework_forward", partition)
        geometry, program = self.geometry, self.program
        self._recurrent, self._new = geometry.matrices.get("recurrent"), list(program.states)
        for index, product in enumerate(program.products):
            self.multiplied[leaf("product", index)] = Multiplied(
                geometry.matrices[f"product{index}"], product.operand
            )
        if program.variant.projected:
            self._new[0] = leaf("projected")
            self.multiplied[self._new[0]] = Multiplied(geometry.matrices["projection"], program.states[0])
        # A product that nothing reads is still due its operand, or its matrix's gradient would be garbage.
        self._roots = [*self._new, *program.records, *self.multiplied]
        self._roots += [*geometry.in_slots, *geometry.in_planes, *geometry.statistics]

        self.load_weights([*self._roots, *(each.operand for each in self.multiplied.values())])
        self.ahead("sums", partial(self.in_buffer, "sums", geometry.units, slots=geometry.slots))
        with self.row_blocks():
            self.begin_rows()
            states = range(len(self._new))
            self._carry([self.load(self.in_state(f"initial{n}", self.state_axis(n))) for n in states])
            with self.time_loop():
                self._step()
            for index in states:
                self.store(self.in_state(f"final{index}", self.state_axis(index)), f"state{index}")

    def _carry(self, states: list[str]) -> None:
        """Pass the states to the next step, and publish the operand of its recurrent product."""
        for index, state in enumerate(states):
            self.let(
                self.tile(where(self.unless_reset(NEXT), state), self.state_axis(index)), f"state{index}"
            )
        if self._recurrent:
            width = self.geometry.width
            self.let(self.together([self.masked(self.with_keep("state0"), width, NEXT)], width), "operand")
            if self.mailbox:
                self.mailbox.send_state("operand", f"0 * r < {self.size(NEXT)}")
            self.publish_operand(self._recurrent, "operand", NEXT)
            if not self.mailbox:
                self.arrive()

    def _step(self) -> None:
        states = range(len(self._new))
        self.names |= {leaf("state", index): self.let(f"state{index}") for index in states}
        is_late = self._fetches_late()
        self.prefetch("step + 1", but="sums" if is_late else "")
        self.begin_step()
        self._sums()
        if is_late:
            self.fetch("sums")
        self.exchange(self._roots)
        new = [self.value(symbol) for symbol in self._new]
        self._carry([where(self.real(NOW), new[index], self.names[leaf("state", index)]) for index in states])
        self._write_results()  # after the arrival, since no program waits for these

    def _fetches_late(self) -> bool:
        """Whether the next step's sums are loaded after the wait. A large tile would hold up its polls."""
        if self.rows == 64 and self.spec.narrow.itemsize == 2:
            return False  # Triton would then compute the cell in several layouts, and spill
        return self.geometry.cooperates and self.rows * self.partition.tiles.units >= 256

    def _sums(self) -> None:
        geometry, sums = self.geometry, "sums.to(tl.float32)"
        if self._recurrent:
            if self.mailbox:
                hidden = self.mailbox.forward_product()
            else:
                self.wait()
                hidden = self.product(self._recurrent, "operand")
            if self.program.split:
                slots = self._recurrent.slots
                parts = zip(slots, self.apart(hidden, geometry.units, len(slots)), strict=True)
                self.names |= {leaf("hidden_sum", gate): part for gate, part in parts if gate is not None}
            else:
                sums += f" + {hidden}"
        for gate, part in enumerate(self.apart(sums, geometry.units, geometry.slots)):
            self.names[leaf("input_sum", gate)] = part

    def _write_results(self) -> None:
        geometry, units, real = self.geometry, self.geometry.units, self.real(NOW) * self.spec.masked
        self.store(self.in_output("output", NOW), where(real, self.value(self._new[0])))
        for index, record in enumerate(self.program.records):
            self.store(self.in_record(f"record{index}", NOW), where(real, self.value(record)))
        for index, symbol in enumerate(geometry.in_planes):
            self.store(self.in_plane(index, NOW), self.value(symbol))
        for index, symbol in enumerate(geometry.statistics):
            place = self.in_statistics(index, NOW)[0]
            self.store(
                (place, f"rows < tl.where(tl.program_id(0) == 0, {self.size(NOW)}, 0)"), self.value(symbol)
            )
        if geometry.in_slots:
            if not geometry.cooperates:  # another thread of this program may not have read the sums yet
                self.line("tl.debug_barrier()")
            values = [
                *map(self.value, geometry.in_slots),
                *[None] * (geometry.slots - len(geometry.in_slots)),
            ]
            self.store(self.in_buffer("sums", units, NOW, geometry.slots), self.together(values, units))
