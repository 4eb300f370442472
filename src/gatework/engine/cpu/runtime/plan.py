"""Sizes a kernel's loops and scratch memory for one shape of call."""

from array import array
from functools import lru_cache
from math import ceil
from typing import NamedTuple

from gatework.cells.program import Program
from gatework.engine.cpu import layout
from gatework.engine.cpu.codegen.target import Target
from gatework.engine.cpu.kernels import pointwise
from gatework.engine.cpu.kernels.backward import backward
from gatework.engine.cpu.kernels.forward import forward
from gatework.engine.cpu.kernels.precision import EXTRA_WORDS, VALUES_PER_WORD
from gatework.engine.cpu.layout import CHECKPOINT_STEPS, SYNC_WORDS, Plan
from gatework.engine.cpu.runtime.schedule import BAND_ROWS, Schedule, Sizes


class Pass(NamedTuple):
    precision: str = "fp32"
    backward: bool = False
    keeps_tape: bool = False
    recompute: bool = False
    streaming: bool = False  # the weights are packed once, for many calls


class Prepared(NamedTuple):
    plan: Plan
    address: int  # of the plan's table
    kernel: int
    scratch_bytes: int  # for one job
    packed_bytes: int
    tables: tuple["array[int]", ...]  # own the memory that the addresses point to


def _chunk_steps(sizes: Sizes, rows: int, mode: Pass, schedule: Schedule) -> int:
    """Enough slots to repay reading the input weights or their gradients, and few enough to stay in cache."""
    weights = sizes.gates * sizes.hidden * (sizes.inputs + sizes.width * mode.backward) // schedule.team
    slots = (256 if weights > 1 << 17 else 96) if mode.backward else (96 if weights > 1 << 16 else 24)
    steps = ceil(slots / rows)
    return ceil(steps / CHECKPOINT_STEPS) * CHECKPOINT_STEPS if mode.backward and mode.recompute else steps


@lru_cache(maxsize=512)
def prepare(
    target: Target, program: Program, sizes: Sizes, steps: int, mode: Pass, schedule: Schedule
) -> Prepared:
    """`steps` is an upper bound, so that calls of similar length share a plan."""
    groups, team, _ = schedule
    bands = groups * ceil(sizes.batch / groups / BAND_ROWS)
    rows = ceil(sizes.batch / bands)
    chunk_steps = min(_chunk_steps(sizes, rows, mode, schedule), steps)
    single_use = steps == 1 and bands == (1 if mode.backward else groups) and not mode.streaming
    tape_stride = pointwise.tape_floats(target, program, sizes.hidden)
    shapes = _buffers(target, program, sizes, mode, team, rows, rows * chunk_steps, single_use)
    shapes["chunk_tape"] = (rows * chunk_steps * (mode.backward and mode.recompute), tape_stride)

    places, totals = {}, []
    for names in (layout.TEAM_BUFFERS, layout.THREAD_BUFFERS, layout.PACKED_BUFFERS):
        used = 0
        for name in names:
            count, stride = shapes.get(name, (0, 0))
            places[name] = used, stride
            used += ceil(count * stride / 16) * 16
        totals.append(used)
    if not program.split:
        places["hidden_sums"] = places["input_sums"]

    block_counts = array("q", [parameter.blocks for parameter in program.parameters])
    steps_forward = not mode.backward or mode.recompute
    keeps_tape = mode.recompute if mode.backward else mode.keeps_tape and not mode.recompute
    plan = Plan(
        *sizes,
        states=len(program.states),
        records=len(program.records),
        parameters=len(program.parameters),
        parameter_blocks=program.parameter_blocks,
        split=program.split,
        mixes_units=program.mixes_units,
        projected=program.variant.projected,
        reads_hidden=program.reads_hidden,
        groups=groups,
        team=team,
        bands=bands,
        band_rows=rows,
        chunk_steps=chunk_steps,
        single_use=single_use,
        recompute=mode.recompute,
        tape_stride=tape_stride,
        team_floats=totals[0],
        thread_floats=totals[1],
        packed_floats=totals[2],
        shares_packed=mode.streaming,
        cell_forward=pointwise.step.address(target, program, keeps_tape, mode.backward)
        if steps_forward
        else 0,
        cell_backward=pointwise.step_backward.address(target, program) if mode.backward else 0,
        block_counts=block_counts.buffer_info()[0],
    )
    table = array("q", [*plan, *(number for name in layout.BUFFERS for number in places[name])])
    return Prepared(
        plan,
        table.buffer_info()[0],
        (backward if mode.backward else forward).address(target, mode.precision),
        4 * ((1 + groups) * SYNC_WORDS + groups * (totals[0] + team * totals[1])),
        4 * totals[2] * (team if mode.streaming else groups * team),
        (table, block_counts),
    )


def _buffers(
    target: Target,
    program: Program,
    sizes: Sizes,
    mode: Pass,
    team: int,
    rows: int,
    slots: int,
    single_use: bool,
) -> dict[str, tuple[int, int]]:
    """(rows, floats from one to the next) for each buffer in use."""
    lanes, panel = target.lanes, target.panel * target.lanes
    _, inputs, hidden, width, gates = sizes

    def blocks(count: int) -> int:
        return ceil(count / lanes)

    def stride(count: int) -> int:
        # An odd number of registers, so that a column's entries fall into different cache sets.
        return (blocks(count) | 1) * lanes

    def panels(count: int, gates: int, depth: int, precision: str = mode.precision) -> tuple[int, int]:
        """One thread's share of `count` units."""
        number = (
            layout.PORTION // panel if single_use else ceil(ceil(blocks(count) / team) * gates / target.panel)
        )
        return number, blocks(
            ceil(depth / VALUES_PER_WORD[precision]) + EXTRA_WORDS[precision]
        ) * lanes * panel

    columns, others = blocks(hidden) * gates * lanes, len(program.states) - 1
    deepest = max(inputs, hidden) + 2
    shapes = {
        "input_sums": (slots, stride(columns)),
        "hidden_sums": ((slots if mode.backward else rows) * program.split, stride(columns)),
        "hidden": (2 * rows, stride(width)),
        "memory": (rows * others, blocks(hidden) * lanes),
        "slots": (slots, 2 * len(layout.Slot._fields)),
        "x": (slots, stride(inputs)),
        "dropped": (slots if mode.backward else rows, stride(width)),
        "stage": (lanes, stride(deepest)),
        "spill": (blocks(hidden) * program.mixes_units, pointwise.spill_registers(program) * lanes),
        "parameters": (blocks(hidden), program.parameter_blocks * lanes),
    }
    if mode.precision != "fp32":
        shapes["encoded"] = (slots + 1, stride(max(deepest, columns // 2 * mode.backward)))
        shapes["encoded_right"] = (ceil(columns / panel) * mode.backward, ceil(slots / 2) * panel)
    matrices = {"ih": (hidden, gates, inputs), "hh": (hidden, gates, width)}
    if program.variant.projected:
        matrices["hr"] = (width, 1, hidden)
        shapes["unprojected"] = (slots, stride(hidden))
        shapes["unprojected_gradient"] = (rows, stride(hidden))
        shapes["projected_gradient"] = (slots, stride(width))
    for name, (units, count, depth) in matrices.items():
        if not mode.backward or mode.recompute:
            shapes[name] = panels(units, count, depth)
        if mode.backward:
            shapes[f"{name}_backward"] = panels(depth, 1, blocks(units) * count * lanes)
            shapes[f"{name}_gradient"] = panels(units, count, depth, "fp32")
    if mode.backward:
        shapes["previous"] = (slots, stride(width))
        shapes["replayed"] = shapes["memory"]
        shapes["chunk_parameter_gradients"] = shapes["parameter_gradients"] = shapes["parameters"]
    return shapes
