"""The time loop and the recurrent products, forwards and backwards, for any cell.

A program owns ROWS rows and UNITS units. A step has up to three phases, which meet in global memory:
the recurrent PRODUCT, the CELL, and the PROJECTION. A launch runs the phases that it is given, for
one step or, if it LOOPS, for all. See `strategy.py` for which launches make up a step.
"""

import triton
import triton.language as tl

from gatework.engine.gpu.functions import pointer
from gatework.engine.gpu.table import Table

_INDEX = Table(*map(tl.constexpr, range(len(Table._fields))))
FIRST, ARRIVED, STEPS, BATCH, REVERSE = _INDEX[:5]
FLAGS, KEEP, WEIGHT_HH, WEIGHT_HR = _INDEX.flags, _INDEX.keep, _INDEX.weight_hh, _INDEX.weight_hr
HIDDEN_SUMS, HIDDEN, OUTPUT, PREVIOUS = _INDEX.hidden_sums, _INDEX.hidden, _INDEX.output, _INDEX.previous
UNPROJECTED, UNPROJECTED_GRADIENT = _INDEX.unprojected, _INDEX.unprojected_gradient
PROJECTED_GRADIENT = _INDEX.projected_gradient


@triton.jit
def _locate(table, step, rows):
    """Each row's index among all (time, row) pairs at this step, and its flags."""
    steps, batch = tl.load(table + STEPS), tl.load(table + BATCH)
    slot = tl.where(tl.load(table + REVERSE) != 0, steps - 1 - step, step) * batch + rows
    flags = tl.load(pointer(table, FLAGS, tl.int8) + slot, rows < batch, 0)
    return slot, (flags & 1) != 0, (flags & 2) != 0


@triton.jit
def _weights(columns, columns_exist, first, STRIDE: tl.constexpr, K: tl.constexpr, DEPTH: tl.constexpr):
    k = first + tl.arange(0, DEPTH)[:, None]
    return tl.load(columns + k.to(tl.int64) * STRIDE, (k < K) & columns_exist, 0.0)


@triton.jit
def _product(
    rows, rows_exist, factors, columns, columns_exist, held, STRIDE: tl.constexpr, K: tl.constexpr,
    DEPTH: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Rows of K numbers, times their `factors` if any, by columns of weights, unless those are `held`."""
    total = tl.zeros((rows.shape[0], columns.shape[1]), tl.float32)
    for first in range(0, K, DEPTH):
        k = first + tl.arange(0, DEPTH)[None, :]
        # Other programs have just written these, so the load must pass by this processor's own cache.
        left = tl.load(rows + k, rows_exist & (k < K), 0.0, cache_modifier=".cg")
        if factors is not None:
            left *= tl.load(factors + k, rows_exist & (k < K), 0.0)
        if held is None:  # noqa: SIM108
            right = _weights(columns, columns_exist, first, STRIDE, K, DEPTH)
        else:
            right = held
        total = tl.dot(left.to(right.dtype), right, total, input_precision=PRECISION)
    return total


@triton.jit
def _meet(table, turn, PERSISTENT: tl.constexpr):
    """Wait for this program's threads and, if PERSISTENT, for all programs, which must be resident."""
    tl.debug_barrier()
    if PERSISTENT:
        goal = (turn + 1) * tl.num_programs(0) * tl.num_programs(1)
        arrived = tl.atomic_add(table + ARRIVED, 1, sem="acq_rel") + 1
        while arrived < goal:
            arrived = tl.atomic_add(table + ARRIVED, 0, sem="acquire")
        tl.debug_barrier()


@triton.jit(do_not_specialize=["offset"])
def forward(
    table, offset, CELL: tl.constexpr, PRODUCT: tl.constexpr, PROJECTION: tl.constexpr, LOOPS: tl.constexpr,
    RESIDENT: tl.constexpr, ROWS: tl.constexpr, UNITS: tl.constexpr, DEPTH: tl.constexpr, H: tl.constexpr,
    WIDTH: tl.constexpr, GATES: tl.constexpr, GATE_ROOM: tl.constexpr, NARROW: tl.constexpr,
    PRECISION: tl.constexpr,
):  # fmt: skip
    steps, batch, first = tl.load(table + STEPS), tl.load(table + BATCH), tl.load(table + FIRST) + offset
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    units = tl.program_id(1) * UNITS + tl.arange(0, UNITS)[None, :]
    exist, hidden = rows < batch, pointer(table, HIDDEN, tl.float32)
    held = None
    if PRODUCT:
        column = tl.arange(0, GATE_ROOM * UNITS)[None, :]
        gate, unit = column // UNITS, tl.program_id(1) * UNITS + column % UNITS
        sums, sums_exist = (gate * H + unit).to(tl.int64), (gate < GATES) & (unit < H)
        weights = pointer(table, WEIGHT_HH, NARROW) + sums * WIDTH
        if RESIDENT:
            held = _weights(weights, sums_exist, 0, 1, WIDTH, DEPTH)
    for step in range(first, steps if LOOPS else tl.minimum(first + 1, steps)):
        slot, real, reset = _locate(table, step, rows)
        old = hidden + (step % 2 * batch + rows) * WIDTH
        if PRODUCT:
            keep = pointer(table, KEEP, tl.float32) + rows * WIDTH
            total = _product(old, real & ~reset, keep, weights, sums_exist, held, 1, WIDTH, DEPTH, PRECISION)
            tl.store(
                pointer(table, HIDDEN_SUMS, tl.float32) + rows * (GATES * H) + sums, total, exist & sums_exist
            )
            tl.debug_barrier()
        if CELL is not None:
            CELL(table, step, slot, rows, units, exist & (units < H), real, reset, H, NARROW)
            tl.debug_barrier()
        if PROJECTION:
            inner, inside = pointer(table, UNPROJECTED, tl.float32) + slot * H, exist & (units < WIDTH)
            columns = pointer(table, WEIGHT_HR, NARROW) + units.to(tl.int64) * H
            new = _product(inner, exist, None, columns, units < WIDTH, None, 1, H, 32, PRECISION)
            before = tl.load(old + units, inside & ~reset, 0.0)
            tl.store(
                hidden + ((1 - step % 2) * batch + rows) * WIDTH + units, tl.where(real, new, before), inside
            )
            tl.store(
                pointer(table, OUTPUT, tl.float32) + slot * WIDTH + units, tl.where(real, new, 0.0), inside
            )
            tl.store(
                pointer(table, PREVIOUS, tl.float32) + slot * WIDTH + units,
                tl.where(real, before, 0.0),
                inside,
            )
        _meet(table, step, LOOPS and UNITS < H)


@triton.jit(do_not_specialize=["offset"])
def backward(
    table, offset, CELL: tl.constexpr, PRODUCT: tl.constexpr, PROJECTION: tl.constexpr, LOOPS: tl.constexpr,
    RESIDENT: tl.constexpr, ROWS: tl.constexpr, UNITS: tl.constexpr, DEPTH: tl.constexpr, H: tl.constexpr,
    WIDTH: tl.constexpr, GATES: tl.constexpr, GATE_ROOM: tl.constexpr, NARROW: tl.constexpr,
    PRECISION: tl.constexpr,
):  # fmt: skip
    """Each turn finishes the later step's product, and then does its own step's cell. So there are T + 1."""
    steps, batch, first = tl.load(table + STEPS), tl.load(table + BATCH), tl.load(table + FIRST) + offset
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    units = tl.program_id(1) * UNITS + tl.arange(0, UNITS)[None, :]
    exist, inside = rows < batch, (rows < batch) & (units < WIDTH)
    carried = pointer(table, HIDDEN, tl.float32) + rows * WIDTH + units
    weights = pointer(table, WEIGHT_HH, NARROW) + units
    held = None
    if RESIDENT:
        held = _weights(weights, units < WIDTH, 0, WIDTH, GATES * H, DEPTH)
    for turn in range(first, steps + 1 if LOOPS else tl.minimum(first + 1, steps + 1)):
        step = steps - 1 - turn
        if PRODUCT:
            if turn > 0:
                later, _, was_reset = _locate(table, step + 1, rows)
                sums = pointer(table, HIDDEN_SUMS, NARROW) + later * (GATES * H)
                total = _product(
                    sums,
                    exist & ~was_reset,
                    None,
                    weights,
                    units < WIDTH,
                    held,
                    WIDTH,
                    GATES * H,
                    DEPTH,
                    PRECISION,
                )
                keep = tl.load(pointer(table, KEEP, tl.float32) + rows * WIDTH + units, inside, 0.0)
                tl.store(carried, tl.load(carried, inside, 0.0) + total * keep, inside)
            tl.debug_barrier()
        if step >= 0:
            slot, real, reset = _locate(table, step, rows)
            projected = pointer(table, PROJECTED_GRADIENT, tl.float32) + slot * WIDTH
            if PRODUCT and WIDTH < H:
                gradient = tl.load(carried, inside, 0.0)
                from_output = tl.load(pointer(table, OUTPUT, tl.float32) + slot * WIDTH + units, inside, 0.0)
                tl.debug_barrier()
                tl.store(projected + units, tl.where(real, gradient + from_output, 0.0), inside)
                tl.store(carried, tl.where(real | reset, 0.0, gradient), inside)
                tl.debug_barrier()
            if PROJECTION:
                columns = pointer(table, WEIGHT_HR, NARROW) + units
                inner = _product(projected, exist, None, columns, units < H, None, H, WIDTH, 32, PRECISION)
                tl.store(
                    pointer(table, UNPROJECTED_GRADIENT, tl.float32) + rows * H + units,
                    inner,
                    exist & (units < H),
                )
                tl.debug_barrier()
            if CELL is not None:
                CELL(table, step, slot, rows, units, exist & (units < H), real, reset, H, NARROW)
        _meet(table, turn, LOOPS and UNITS < H)
