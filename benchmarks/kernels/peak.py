"""The machine's peak: multiply-adds on registers alone, on every core at once."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from benchmarks.kernels.turns import CORES
from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.target import required_host
from gatework.engine.cpu.kernels.precision import VALUES_PER_WORD, multiply_add

SUMS, TURNS = 14, 10_000_000


@routine
def _spin(precision, /, values: ir.Pointer, turns: ir.Value):
    a, b, *sums = ((values + index * ir.target().lanes).load() for index in range(SUMS + 2))
    with ir.carrying(sums, turns):
        # Each product involves its own sum, so that the compiler cannot lift it out of the loop.
        sums[:] = [multiply_add(precision, total, total if precision == "fp32" else a, b) for total in sums]
    for index, total in enumerate(sums):
        (values + index * ir.target().lanes).store(total)


@cache
def peak(precision="fp32"):
    """Operations a second: the best of many runs, since a shared machine is often slower."""
    target = required_host()
    precision = target.precision_for(precision)
    spin, buffers, best = _spin.function(target, precision), np.full((CORES, 1024), 1e-9, np.float32), np.inf
    with ThreadPoolExecutor(CORES) as pool:
        for _ in range(100):
            start = time.perf_counter()
            list(pool.map(lambda buffer: spin(buffer.ctypes.data, TURNS), buffers))
            best = min(best, time.perf_counter() - start)
    return 2 * CORES * TURNS * SUMS * target.lanes * VALUES_PER_WORD[precision] / best
