"""The machine's limits, on every core at once: multiply-adds on registers alone, and reading the caches."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.kernels.turns import CORES
from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.target import required_host
from gatework.engine.cpu.kernels.precision import VALUES_PER_WORD, multiply_add
from gatework.engine.cpu.runtime import memory

SUMS, TURNS = 14, 10_000_000


@routine
def _spin(precision, /, values: ir.Pointer, turns: ir.Value):
    a, b, *sums = ((values + index * ir.target().lanes).load() for index in range(SUMS + 2))
    with ir.carrying(sums, turns):
        # Each product involves its own sum, so that the compiler cannot lift it out of the loop.
        sums[:] = [multiply_add(precision, total, total if precision == "fp32" else a, b) for total in sums]
    for index, total in enumerate(sums):
        (values + index * ir.target().lanes).store(total)


@routine
def _read(values: ir.Pointer, count: ir.Value, turns: ir.Value):
    """Forwards and backwards in turn, which finds the most in the nearer cache, and in four streams."""
    lanes, streams = ir.target().lanes, 4
    block = 1024 * streams
    blocks, totals = count // block, [ir.Variable(ir.splat(0)) for _ in range(2 * streams)]
    with ir.loop(0, turns) as turn, ir.loop(0, blocks // 4) as index:
        start = values + ir.select((turn & 1) == 0, index, blocks // 4 - 1 - index) * (4 * block)
        with ir.loop(0, block, 2 * lanes) as at:
            for number, total in enumerate(totals):
                total.add((start + (at + number // 2 * block + number % 2 * lanes)).load())
    values.store(sum(total.get() for total in totals))


def _best_seconds(function, addresses, *arguments, runs):
    """The best of many runs, since a shared machine is often slower."""
    best = np.inf
    with ThreadPoolExecutor(CORES) as pool:
        for _ in range(runs):
            start = time.perf_counter()
            list(pool.map(lambda address: function(address, *arguments), addresses))
            best = min(best, time.perf_counter() - start)
    return best


def peak(precision):
    """Operations a second, measured at each call because a shared machine's clock drifts during a run."""
    if precision == "fp64":
        return peak("fp32") / 2
    target = required_host()
    precision = target.precision_for(precision)
    buffers = np.full((CORES, 1024), 1e-9, np.float32)
    seconds = _best_seconds(
        _spin.function(target, precision), [b.ctypes.data for b in buffers], TURNS, runs=30
    )
    return 2 * CORES * TURNS * SUMS * target.lanes * VALUES_PER_WORD[precision] / seconds


def bandwidth(size):
    """Bytes a second, when the cores share out `size` bytes and each reads its part again and again."""
    count = max(1, round(size / CORES / 4 / 16384)) * 16384
    buffers = [memory.Buffer(4 * count) for _ in range(CORES)]
    for buffer in buffers:
        ctypes.memset(buffer.address, 0, buffer.size)
    turns = (1 << 28) // count
    seconds = _best_seconds(
        _read.function(required_host()), [b.address for b in buffers], count, turns, runs=8
    )
    return 4 * count * turns * CORES / seconds
