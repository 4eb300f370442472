"""A layer with its own copy of the weights, as streams and exported code hold it."""

import ctypes
from array import array
from collections import abc
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gatework.cells import Variant
from gatework.cells.graph import Graph
from gatework.cells.symbol import leaf, listing_of
from gatework.engine.call import Setup
from gatework.engine.cpu.codegen.structs import to_words
from gatework.engine.cpu.codegen.target import Target
from gatework.engine.cpu.kernels import forward
from gatework.engine.cpu.layout import Job, Sequence, SideInput, State
from gatework.engine.cpu.runtime import memory, plan
from gatework.engine.cpu.runtime.jobs import weight_slots
from gatework.engine.cpu.runtime.launch import Launch
from gatework.engine.cpu.runtime.schedule import Schedule, Sizes

Floats = NDArray[np.float32]


class Layer(NamedTuple):
    setup: Setup
    weights: list[Floats]  # contiguous, in the order of `Setup.weight_shapes`
    has_state: bool = True

    @classmethod
    def linear(cls, weight: Floats, bias: Floats | None, precision: str, relu: bool = False) -> "Layer":
        """`x @ weight.T + bias`, as a cell that reads no state, so that the same kernels run it."""
        total = leaf("input_sum") + leaf("parameter", ("bias", 0))
        listing = listing_of([total.relu() if relu else total])
        graph = Graph("linear", ("output",), ("output",), (), (("bias", 1),), (), (), False, listing)
        outputs, inputs = weight.shape
        setup = Setup(graph.key, Variant(), inputs, outputs, outputs, precision=precision)
        weights = [weight, np.zeros(outputs) if bias is None else bias]
        return cls(setup, [np.array(each, np.float32, order="C") for each in weights], has_state=False)

    def job(
        self,
        batch: int,
        steps: Any,
        x: Any,
        y: Any,
        states: abc.Sequence[Any],
        extras: abc.Sequence[SideInput],
    ) -> Job:
        """From contiguous (steps, batch, ·) at `x` to `y`, with states that are updated in place."""
        setup = self.setup
        return Job(
            steps=steps,
            x=Sequence(x, batch * setup.inputs, setup.inputs),
            output=Sequence(y, batch * setup.width, setup.width),
            states=[State(state, state) for state in states] or [State()],
            extras=extras if self.has_state else (),
            prepacked=True,
            zoneout_rate=setup.zoneout,
        )


def pack(target: Target, layer: Layer, precision: str, team: int = 1) -> memory.Buffer:
    """The weights in the order that `target`'s kernels read them, sliced for a team of this size."""
    setup, mode = layer.setup, plan.Pass(precision, streaming=True)
    laid_out = plan.lay_out(target, setup.program, Sizes.of(setup, 1), 1, mode, Schedule(team=team))
    table, scratch = array("q", to_words(laid_out)), memory.Buffer(4 * plan.scratch_floats(laid_out))
    packed = memory.Buffer(4 * team * laid_out.packed_floats)
    ctypes.memset(packed.address, 0, packed.size)  # an export writes the padding to a file
    job = Job(
        steps=0,
        x=Sequence(),
        output=Sequence(),
        plan=table.buffer_info()[0],
        scratch=scratch.address,
        packed=packed.address,
        **weight_slots(setup.program, [weight.ctypes.data for weight in layer.weights]),
    )
    launch = Launch(target, forward.pack.address(target, precision), [job], team)
    run_whole(launch, launch.pack())
    return packed


def run_whole(launch: Launch, values: bytes) -> None:
    """The weights are sliced for the launch's threads, so if OpenMP has too few, Python's stand in."""
    if not launch.run(values):
        launch.run_on_python_threads(values)
