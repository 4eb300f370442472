"""Builds the jobs of a layer's call: which of the call's values goes into which slot of a `Job`.

The order of a launch's run-time arguments is stated only by `forward_arguments` and
`backward_arguments`. They are called once with names, here, and then at each call with the values.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

from gatework.cells.program import Program
from gatework.engine.call import Layout, Setup
from gatework.engine.cpu import layout
from gatework.engine.cpu.layout import Job, Parameter, SideInput, State
from gatework.engine.cpu.runtime.launch import RuntimeArgument
from gatework.engine.cpu.runtime.plan import has_matrices

Values = Sequence[Any]


class MaskArguments(NamedTuple):
    """What a call's `Masks` become. The first four are the tables of `ragged.Ragged`."""

    ranks: Any = 0
    offsets: Any = 0
    times: Any = 0
    resets: Any = 0
    keep: Any = 0
    forward_seed: Any = 0
    reverse_seed: Any = 0


class Lengths(NamedTuple):
    """What depends on a call's number of steps. They are run-time arguments, so a new length costs little."""

    steps: Any
    positions: Any  # of x: the steps of all rows
    tape_size: Any  # floats, for each direction


LENGTHS = Lengths(*map(RuntimeArgument, Lengths._fields))


class SequenceGradient(NamedTuple):
    """The gradient that comes into the output or a record, whose strides vary from call to call."""

    start: Any
    reverse_start: Any  # of the second direction's part
    time_stride: Any
    row_stride: Any


class SideStrides(NamedTuple):
    """A side input is read where it lies. Each one's strides follow the addresses of a call's tensors."""

    time: Any
    row: Any
    unit: Any


def forward_arguments(
    *, masks: MaskArguments, tensors: Values, tape: Any, results: Iterable[Any]
) -> tuple[Any, ...]:
    return (*masks, *tensors, tape, *results)


def backward_arguments(
    *,
    masks: MaskArguments,
    saved: Values,  # the tensors, the tape, the output and the side inputs' strides
    final_gradients: Values,
    sequence_gradients: Iterable[SequenceGradient],  # the output's, then the records'
    gradients: Values,  # the tensors'
    reverse_gradients: Values,  # the second direction's part of the gradient of each input sequence
) -> tuple[Any, ...]:
    return (*masks, *saved, *final_gradients, *chain(*sequence_gradients), *gradients, *reverse_gradients)


def weight_slots(program: Program, values: Values, gradients: Values | None = None) -> dict[str, Any]:
    """A job's `matrices` and `parameters`, from one direction's weights in the order of `weight_shapes`."""
    weights = map(Parameter, values, gradients or repeat(0))
    matrices = [next(weights) if present else Parameter() for present in has_matrices(program)]
    return {"matrices": matrices, "parameters": list(weights)}


class _Tensors(NamedTuple):
    """One job's part of a call's tensors, or of their gradients."""

    x: RuntimeArgument
    states: list[RuntimeArgument]
    extras: list[RuntimeArgument]
    weights: list[RuntimeArgument]


class JobBuilder:
    """Gives a job for each direction of each layer, and the run-time arguments that they refer to.

    A stack of layers goes only forwards, and keeps no records.
    """

    def __init__(self, setups: Sequence[Setup], batch: int, itemsize: int) -> None:
        self.setups, self.setup, self.program = setups, setups[0], setups[0].program
        self.batch, self.itemsize, self.state_shapes = batch, itemsize, self.setup.state_shapes(batch)
        self.state_count, self.weight_count = len(self.program.states), len(self.setup.weight_shapes())
        self.masks = _named("masks", MaskArguments)
        self.first_weight = 1 + self.state_count + len(self.program.extras)
        self.job_count = len(setups) * self.setup.directions
        self.tensors = _list("tensors", self.first_weight + self.job_count * self.weight_count)
        self.strides = [_named(f"strides[{name}]", SideStrides) for name in self.program.extras]
        self.tape = RuntimeArgument("tape")

    def forward(self, between: RuntimeArgument) -> tuple[list[Job], tuple[RuntimeArgument, ...]]:
        """The layers of a stack write in turn to the output and to `between`, which is as large."""
        setup, finals = self.setup, _list("finals", self.state_count)
        records = _list("records", len(self.program.records))
        is_single = setup.layout == Layout.SINGLE_STEP  # its new hidden state is its output
        output = finals[0] if is_single else RuntimeArgument("output")
        stored: list[Any] = [0, *finals[1:]] if is_single else finals
        outputs = [(output, between)[above % 2] for above in reversed(range(len(self.setups)))]
        inputs, jobs = [self.tensors[0], *outputs], []
        for index in range(self.job_count):
            layer, direction = divmod(index, setup.directions)
            tensors, skipped = self._split(self.tensors, index), direction * setup.hidden * self.itemsize
            jobs.append(
                self._job(
                    direction,
                    outputs[layer],
                    x=self._sequence(inputs[layer], self.setups[layer].inputs),
                    states=list(
                        map(State, tensors.states, stored if is_single else self._states(finals, index))
                    ),
                    extras=self._extras(tensors.extras, [0] * len(tensors.extras)),
                    records=[
                        self._sequence(record.plus_multiple(skipped, LENGTHS.positions), setup.hidden, False)
                        for record in records
                    ],
                    **weight_slots(self.program, tensors.weights),
                )
            )
        results = finals if is_single else [output, *finals, *records]
        return jobs, forward_arguments(
            masks=self.masks, tensors=[*self.tensors, *chain(*self.strides)], tape=self.tape, results=results
        )

    def backward(self) -> tuple[list[Job], tuple[RuntimeArgument, ...]]:
        output, finals = RuntimeArgument("output"), _list("final_gradients", self.state_count)
        incoming = [_named(f"incoming[{n}]", SequenceGradient) for n in range(1 + len(self.program.records))]
        gradients = _list("gradients", len(self.tensors))
        reverse = _list("reverse_gradients", 1 + len(self.program.extras))
        jobs = []
        for direction in range(self.setup.directions):
            tensors, made = self._split(self.tensors, direction), self._split(gradients, direction)
            from_output, *from_records = (
                layout.Sequence(
                    each.reverse_start if direction else each.start, each.time_stride, each.row_stride
                )
                for each in incoming
            )
            jobs.append(
                self._job(
                    direction,
                    output,
                    x=self._sequence(tensors.x, self.setup.inputs),
                    output_gradient=from_output,
                    x_gradient=self._sequence(reverse[0] if direction else made.x, self.setup.inputs),
                    extras=self._extras(tensors.extras, reverse[1:] if direction else made.extras),
                    states=list(map(State, tensors.states, self._states(finals, direction), made.states)),
                    records=from_records,
                    **weight_slots(self.program, tensors.weights, made.weights),
                )
            )
        return jobs, backward_arguments(
            masks=self.masks,
            saved=[*self.tensors, self.tape, output, *chain(*self.strides)],
            final_gradients=finals,
            sequence_gradients=incoming,
            gradients=gradients,
            reverse_gradients=reverse,
        )

    def _job(self, direction: int, output: RuntimeArgument, **slots: Any) -> Job:
        """With the slots that both passes fill alike."""
        setup, masks = self.setup, self.masks
        return Job(
            steps=LENGTHS.steps,
            reverse=direction,
            output=self._sequence(
                self._skip(output, direction * setup.width), setup.directions * setup.width
            ),
            tape=self.tape.plus_multiple(direction * self.itemsize, LENGTHS.tape_size),
            ranks=masks.ranks,
            offsets=masks.offsets,
            times=masks.times,
            packed_input=setup.layout == Layout.PACKED,
            resets=masks.resets,
            keep=self._skip(masks.keep, direction * self.batch * setup.width),
            seed=masks.reverse_seed if direction else masks.forward_seed,
            zoneout_rate=setup.zoneout,
            **slots,
        )

    def _split(self, tensors: list[RuntimeArgument], job: int) -> _Tensors:
        first_weight = self.first_weight + job * self.weight_count
        return _Tensors(
            x=tensors[0],
            states=self._states(tensors[1 : 1 + self.state_count], job),
            extras=tensors[1 + self.state_count : self.first_weight],
            weights=tensors[first_weight : first_weight + self.weight_count],
        )

    def _extras(self, values: Values, gradients: Values) -> list[SideInput]:
        return [
            SideInput(
                layout.Sequence(start, by.time, by.row), by.unit, self._sequence(gradient, self.setup.hidden)
            )
            for start, by, gradient in zip(values, self.strides, gradients, strict=True)
        ]

    def _states(self, states: list[RuntimeArgument], job: int) -> list[RuntimeArgument]:
        return [
            self._skip(state, job * self.batch * shape[-1])
            for state, shape in zip(states, self.state_shapes, strict=True)
        ]

    def _sequence(self, start: RuntimeArgument, width: int, like_x: bool = True) -> layout.Sequence:
        """A contiguous tensor. In packed input, a "time" is its step's first position."""
        if self.setup.layout == Layout.BATCH_MAJOR and like_x:
            return layout.Sequence(start, time_stride=width, row_stride=LENGTHS.steps.times(width))
        rows = 1 if self.setup.layout == Layout.PACKED else self.batch
        return layout.Sequence(start, time_stride=width * rows, row_stride=width)

    def _skip(self, start: RuntimeArgument, elements: int) -> RuntimeArgument:
        return start.plus(elements * self.itemsize)


def _list(name: str, count: int) -> list[RuntimeArgument]:
    return [RuntimeArgument(f"{name}[{index}]") for index in range(count)]


def _named(name: str, struct: Any) -> Any:
    return struct(*(RuntimeArgument(f"{name}.{field}") for field in struct._fields))
