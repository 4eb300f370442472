"""A recurrent or linear layer as a stage: the forward kernel, with every size a constant."""

import ctypes
from collections.abc import Sequence
from itertools import accumulate
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from gatework.engine.call import Setup
from gatework.engine.cpu import layout
from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import I64, Pointer, Value
from gatework.engine.cpu.codegen.structs import assuming, to_words
from gatework.engine.cpu.codegen.target import Target
from gatework.engine.cpu.kernels import pointwise
from gatework.engine.cpu.kernels.forward import ForwardWorker, run_forward
from gatework.engine.cpu.kernels.precision import EXTRA_WORDS, VALUES_PER_WORD
from gatework.engine.cpu.layout import Buffer, Job, Plan, SideInput
from gatework.engine.cpu.native import targets
from gatework.engine.cpu.native.module import MOST_STEPS, constant
from gatework.engine.cpu.native.stage import Stage
from gatework.engine.cpu.runtime import plan as plans
from gatework.engine.cpu.runtime.prepacked import Layer, pack
from gatework.engine.cpu.runtime.schedule import Schedule, Sizes

_MOST_PADDING = 12_000  # bytes


class _Shape(NamedTuple):
    setup: Setup
    has_state: bool
    batch: int
    extras: tuple[int, ...]  # each side input's floats for a row: 1 or H
    plan: tuple[int, ...]


def layer_stage(
    target: Target, layer: Layer, batch: int, extras: Sequence[int] = (), initial: Sequence[np.ndarray] = ()
) -> Stage:
    """`initial` holds the states, each (B, ·), that a reset gives. By default they are zeros."""
    setup = layer.setup._replace(precision=target.precision_for(layer.setup.precision))
    mode, sizes = plans.Pass(setup.precision, streaming=True), Sizes.of(setup, batch)
    narrow = target._replace(panel=1)
    plan, narrow_plan = (
        plans.lay_out(each, setup.program, sizes, MOST_STEPS, mode, Schedule()) for each in (target, narrow)
    )
    # Panels of one register are slower for many rows, but have no unused columns.
    if 4 * (plan.packed_floats - narrow_plan.packed_floats) > _MOST_PADDING:
        target, plan = narrow, narrow_plan
    packed = pack(targets.stand_in(target), layer, setup.precision)
    weights = np.frombuffer(ctypes.string_at(packed.address, 4 * plan.packed_floats), np.uint32)
    plan, weights = _without_gaps(target, plan, weights, setup.precision)
    words = tuple(to_words(plan))
    shape = _Shape(setup, layer.has_state, batch, tuple(extras), words)
    state = b"".join(np.asarray(each, "<f4").tobytes() for each in initial) or bytes(
        4 * sum(_state_sizes(shape))
    )
    widths = batch * setup.inputs, batch * setup.width
    return Stage(target, _layer, (shape,), *widths, weights.tobytes(), state, 4 * plans.scratch_floats(plan))


def _without_gaps(target: Target, plan: Plan, weights: np.ndarray, precision: str) -> tuple[Plan, np.ndarray]:
    """Packing writes whole squares, which leaves rows at the end of each panel that nothing reads."""
    starts = [matrix.packed.offset for matrix in plan.matrices if matrix.units]
    parameters, *pieces = np.split(weights, starts)
    kept, matrices = [parameters], []
    for matrix in plan.matrices:
        if matrix.units:
            depth = ceil(matrix.inputs / VALUES_PER_WORD[precision]) + EXTRA_WORDS[precision]
            panels = pieces.pop(0).reshape(-1, matrix.packed.stride)[:, : depth * target.panel * target.lanes]
            matrix = matrix._replace(packed=Buffer(sum(map(len, kept)), panels.shape[1]))
            kept.append(panels.ravel())
        matrices.append(matrix)
    return plan._replace(matrices=matrices), np.concatenate(kept)


def _state_sizes(shape: _Shape) -> list[int]:
    return [prod(each) for each in shape.setup.state_shapes(shape.batch) if shape.has_state]


@routine
def _layer(
    shape: _Shape, /, constants: Pointer, state: Pointer, scratch: Pointer, x: Pointer, y: Pointer,
    steps: Value, call: Pointer,
) -> None:  # fmt: skip
    """The plan and most of the job are constants, which LLVM folds into the code."""
    setup, batch = shape.setup, shape.batch
    states = [state + start for start in accumulate(_state_sizes(shape), initial=0)][:-1]
    sides = [
        SideInput(layout.Sequence(call.pointer_at(1 + index), batch * width, width), int(width > 1))
        for index, width in enumerate(shape.extras)
    ]
    job = Layer(setup, [], shape.has_state).job(batch, steps, x, y, states, sides)
    plan = constant(np.array(shape.plan, "<i8").tobytes())
    words = to_words(job._replace(plan=plan, scratch=scratch, packed=constants, turn=call.to(I64)[0]))
    table = ir.stack(len(words), I64)
    for index, word in enumerate(words):
        if isinstance(word, Pointer):
            ir.builder().store(word.raw, (table + index).raw)
        else:
            table[index] = word if isinstance(word, Value) else int(word)
    absent = dict.fromkeys(
        ["ranks", "offsets", "times", "resets", "keep", "below"], Pointer(ir.ADDRESS(None))
    )
    with assuming(Job, plan=plan, prepacked=ir.constant(1), **absent):
        worker = ForwardWorker(setup.precision, table, ir.constant(0))
        worker.cell_forward = pointwise.step.symbol(setup.program, False, False)
        run_forward(worker)
