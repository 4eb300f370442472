"""Times contenders in turns. Each lives in its own process, with its own allocator and thread pool."""

import logging
import multiprocessing
import os
import statistics
import sys
import time
import warnings
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

from benchmarks.kernels import contenders

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
# Page faults cost torch up to 40% of a step, and these settings remove them.
NO_PAGE_FAULTS = {"MALLOC_MMAP_THRESHOLD_": str(1 << 32), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
SETTLE_SECONDS = 0.02  # for the last contender's threads to stop spinning


class Entry(NamedTuple):
    process: str  # a function of `contenders`, or "torch, tuned malloc", or "jax, one core"
    case: object
    threads: int = CORES


def median_seconds(call, budget):
    samples, end = [], time.perf_counter() + budget
    repeats = 1  # very short calls are timed in bunches
    while not samples or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        samples.append((time.perf_counter() - start) / repeats)
        repeats = max(1, int(1e-4 / samples[-1]))
    return statistics.median(samples)


def _serve(process, pipe):
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    sys.modules["openvino_telemetry"] = None  # OpenVINO then sends no usage statistics
    if process == "jax, one core":
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    calls = {}
    for index, entry, budget in iter(pipe.recv, None):
        if entry is None:
            calls.clear()
            continue
        if index not in calls:
            calls[index] = getattr(contenders, process.split(",")[0])(entry.case, entry.threads)
            first = median_seconds(calls[index], 0)
            if first > 1 and process.startswith("torch"):  # beside so long a call, warming up is nothing
                pipe.send(first)
                continue
        if process.startswith(("torch", "gatework")):
            sys.modules["torch"].set_num_threads(entry.threads)
        pipe.send(median_seconds(calls[index], budget))


class Arena:
    def __init__(self, environment):
        self._environment, self._processes = environment, {}

    def _pipe(self, process):
        if process not in self._processes:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            with mock.patch.dict(
                os.environ, self._environment | (NO_PAGE_FAULTS if "malloc" in process else {})
            ):
                worker = context.Process(target=_serve, args=(process, theirs), daemon=True)
                worker.start()
            theirs.close()
            self._processes[process] = worker, ours
        return self._processes[process][1]

    def race(self, entries, rounds=3, budget=0.08):
        """Seconds a call: the median over rounds. A peer far behind the best sits later rounds out."""
        times = [[] for _ in entries]
        for _ in range(rounds):
            peers = [
                min(t) for entry, t in zip(entries, times, strict=True) if t and entry.process != "gatework"
            ]
            for index, entry in enumerate(entries):
                if peers and entry.process != "gatework" and min(times[index]) > 1.6 * min(peers):
                    continue
                time.sleep(SETTLE_SECONDS)
                self._pipe(entry.process).send((index, entry, budget))
                times[index].append(self._pipe(entry.process).recv())
        for process in {entry.process for entry in entries}:
            self._pipe(process).send((None, None, None))
        return [statistics.median(each) for each in times]

    def close(self):
        for worker, _ in self._processes.values():
            worker.kill()


@contextmanager
def arena(**environment):
    opened = Arena(environment)
    try:
        yield opened
    finally:
        opened.close()


def at_each_thread_count(processes, case):
    return [Entry(process, case, threads) for process in processes for threads in sorted({1, CORES})]
