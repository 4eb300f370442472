"""The backward kernel. It gives the gradient of each product's result, from which the matrices' follow."""

from collections.abc import Sequence
from functools import partial

from gatework.cells.symbol import Symbol, leaf
from gatework.engine.gpu.kernels.frame import NOW
from gatework.engine.gpu.kernels.source import where
from gatework.engine.gpu.kernels.step import Multiplied, StepWriter
from gatework.engine.gpu.tiles import Partition


class Backward(StepWriter):
    def __init__(self, partition: Partition) -> None:
        super().__init__("gatework_backward", partition)
        geometry, program, gradients = self.geometry, self.program, self.program.gradients
        self._recurrent, self._hidden_gradient = geometry.matrices.get("recurrent"), leaf("state_gradient")
        for index, gradient in enumerate(gradients["product"]):
            self.multiplied[leaf("operand_gradient", index)] = Multiplied(
                geometry.matrices[f"product{index}"], gradient
            )
        if program.variant.projected:
            self._hidden_gradient = leaf("projected_gradient")
            self.multiplied[leaf("state_gradient")] = Multiplied(
                geometry.matrices["projection"], self._hidden_gradient
            )
        self._roots = [*(gradient for group in gradients.values() for gradient in group), *self.multiplied]
        # An LSTM's two biases have the same gradient, which is summed once.
        self._totals = {gradient: f"total{n}" for n, gradient in enumerate(gradients["parameter"])}

        self.load_weights(self._roots, [*geometry.in_slots, *geometry.in_planes, *geometry.statistics])
        self._prefetch_tape()
        with self.row_blocks():
            self.begin_rows()
            states = range(len(program.states))
            for index in states:
                self.let(
                    self.load(self.in_state(f"final_gradient{index}", self.state_axis(index))),
                    f"carried{index}",
                )
            for total in self._totals.values():
                self.let(f"tl.zeros(({self.rows}, {partition.tiles.units}), tl.float32)", total)
            with self.time_loop():
                self._step()
            for index in states:
                self.store(
                    self.in_state(f"initial_gradient{index}", self.state_axis(index)), f"carried{index}"
                )
            self._write_parameter_gradients()

    def _prefetch_tape(self) -> None:
        geometry, units = self.geometry, self.geometry.units
        if geometry.in_slots:
            self.ahead("saved", partial(self.in_buffer, "sums", units, slots=geometry.slots))
        self._loaded = {
            self._hidden_gradient: self.ahead("from_output", partial(self.in_output, "output_gradient"))
        }
        for index, symbol in enumerate(geometry.in_planes):
            self._loaded[symbol] = self.ahead(f"plane{index}", partial(self.in_plane, index))
        for index, symbol in enumerate(geometry.statistics):
            self._loaded[symbol] = self.ahead(f"statistic{index}", partial(self.in_statistics, index))
        for index in range(len(self.program.records)):
            name = f"record_gradient{index}"
            self._loaded[leaf("record_gradient", index)] = self.ahead(name, partial(self.in_record, name))
        if geometry.reads_operand:
            self._loaded[leaf("state")] = self.ahead(
                "hidden", partial(self.in_buffer, "recurrent_operand", geometry.width)
            )

    def _read_tape(self) -> None:
        geometry = self.geometry
        self.names |= {leaf("state_gradient", n): f"carried{n}" for n in range(1, len(self.program.states))}
        self.names |= {symbol: self.let(f"{name}.to(tl.float32)") for symbol, name in self._loaded.items()}
        self.names[self._hidden_gradient] = self.let(f"carried0 + {self.names[self._hidden_gradient]}")
        if geometry.in_slots:
            parts = self.apart("saved.to(tl.float32)", geometry.units, geometry.slots)
            self.names |= zip(geometry.in_slots, parts, strict=False)

    def _step(self) -> None:
        geometry, gradients, recurrent = self.geometry, self.program.gradients, self._recurrent
        # An arrival waits for earlier loads, so the next step's come after it.
        prefetches_late = geometry.cooperates and recurrent is not None and not self.mailbox
        if not prefetches_late:
            self.prefetch("step + 1")
        self._read_tape()
        self.begin_step()
        self.exchange(self._roots)

        from_input: list[Symbol | None] = [
            None if g is None else gradients["input_sum"][g] for g in geometry.input.slots
        ]
        if recurrent:
            own = gradients["hidden_sum" if self.program.split else "input_sum"]
            others = from_input if geometry.shares_gradient else [None] * len(recurrent.slots)
            slots = [
                other if gate is None else own[gate]
                for gate, other in zip(recurrent.slots, others, strict=True)
            ]
            operand = self._in_slots(slots)
            if self.mailbox:
                self.mailbox.send_partial_sums(operand)
            self.publish_operand(recurrent, operand, NOW)
            if not self.mailbox:
                self.arrive()
        if prefetches_late:
            self.prefetch("step + 1")
        if not (recurrent and geometry.shares_gradient):
            self.store(
                self.in_buffer("input_gradient", geometry.units, NOW, geometry.slots),
                self._in_slots(from_input),
            )
        real = self.real(NOW)
        for index, gradient in enumerate(gradients["extra"]):
            self.store(self.in_extra_gradient(index), where(real, self.value(gradient)))
        for gradient, total in self._totals.items():
            self.line(f"{total} += {where(real, self.value(gradient))}")
        earlier = [
            self.let(where(real, self.value(g), f"carried{n}")) for n, g in enumerate(gradients["state"])
        ]
        if self.mailbox:
            earlier[0] += f" + {self.with_keep(self.mailbox.backward_product())}"
        elif recurrent:
            self.wait()
            earlier[0] += f" + {self.with_keep(self.product(recurrent, operand))}"
        for index, value in enumerate(earlier):
            self.let(
                self.tile(where(self.unless_reset(NOW), value), self.state_axis(index)), f"carried{index}"
            )

    def _in_slots(self, gradients: Sequence[Symbol | None]) -> str:
        units = self.geometry.units
        return self.together(
            [None if g is None else self.masked(self.value(g), units) for g in gradients], units
        )

    def _write_parameter_gradients(self) -> None:
        sums = {
            gradient: self.let(f"tl.sum(tl.where(rows < {self.batch}, {total}, 0.0), 0)[None, :]")
            for gradient, total in self._totals.items()
        }
        for block, gradient in enumerate(self.program.gradients["parameter"]):
            place = self.in_parameters("parameters_gradient", block, f"(first // {self.rows}).to(tl.int64)")
            self.line(f"tl.store({place}, {sums[gradient]})")
