"""Running kernels on torch's own threads, and letting those threads wait for each other."""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from struct import pack

import llvmlite.binding as llvm
import torch

from gatework.engine.cpu import ir
from gatework.engine.cpu.compiler import routine
from gatework.engine.cpu.ir import I32, I64, VOID, Pointer, Value, Variable, loop, when
from gatework.engine.cpu.layout import SYNC_WORDS, Fields, Job, Launch, Plan
from gatework.engine.cpu.target import Target

_SPINS_BEFORE_YIELDING = 200
_forked = False


def _after_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def available() -> int:
    # OpenMP's threads do not survive a fork, and asking for them in the child would hang.
    return 1 if _forked else torch.get_num_threads()


def _expose(name: str, function: Callable[..., object]) -> None:
    llvm.add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)  # type: ignore[arg-type]


if sys.platform == "win32":
    _expose("give_way", ctypes.windll.kernel32.SwitchToThread)
else:
    _expose("give_way", ctypes.CDLL(None).sched_yield)


@cache
def has_openmp() -> bool:
    """Whether the OpenMP runtime that torch has loaded offers GNU's entry point."""
    library = ctypes.CDLL(torch._C.__file__)  # its symbols include those of its dependencies
    names = ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads")
    if not all(hasattr(library, name) for name in names):
        return False
    for name in names:
        _expose(name, getattr(library, name))
    return True


@routine
def wait_for(counter: Pointer, goal: Value) -> None:
    spins = Variable(0)
    with ir.repeat_while(lambda: Value(ir.builder().load_atomic(counter.raw, "acquire", 8, typ=I64)) < goal):
        spins.add(1)
        with ir.branch(spins.get() < _SPINS_BEFORE_YIELDING) as (then, otherwise):
            with then:
                if ir.target().is_x86:
                    ir.call("llvm.x86.sse2.pause", VOID)
            with otherwise:  # the other thread may need this very core
                ir.call("give_way", I32)


def advance(counter: Pointer, amount: ir.Index = 1) -> Value:
    """Add to a counter, after this thread's earlier writes. Returns its old value."""
    return Value(ir.builder().atomic_rmw("add", counter.raw, ir.constant(amount).raw, "acq_rel"))


class Barrier:
    def __init__(self, counter: Pointer, threads: Value) -> None:
        self._counter, self._threads, self._goal = counter, threads, Variable(0)

    def wait(self, needed: Value | None = None) -> None:
        with when(self._threads > 1 if needed is None else needed & (self._threads > 1)):
            self._goal.add(self._threads)
            advance(self._counter)
            wait_for(self._counter, self._goal.get())


@contextmanager
def _denormals_flushed() -> Iterator[None]:
    """A fading state or gradient would otherwise slow some processors a hundredfold."""
    if ir.target().is_x86:
        saved = ir.stack(2, I32)
        ir.call("llvm.x86.sse.stmxcsr", VOID, saved)
        saved[1] = saved[0] | 0x8040
        ir.call("llvm.x86.sse.ldmxcsr", VOID, saved + 1)
        yield
        ir.call("llvm.x86.sse.ldmxcsr", VOID, saved)
    else:
        control = ir.call("llvm.aarch64.get.fpcr", I64)
        ir.call("llvm.aarch64.set.fpcr", VOID, control | 1 << 24)
        yield
        ir.call("llvm.aarch64.set.fpcr", VOID, control)


@contextmanager
def _each_job(table: Pointer) -> Iterator[tuple[Fields, Fields]]:
    launch = Fields(Launch, table)
    with loop(0, launch.jobs) as index:
        job = Fields(Job, launch.rest + index * launch.job_words)
        yield job, Fields(Plan, job.plan)


@routine
def _work(table: Pointer, thread: Value) -> None:
    with _denormals_flushed(), _each_job(table) as (job, plan):
        number = thread - job.first_thread
        with when((number >= 0) & (number < plan.groups * plan.team)):
            ir.call(Fields(Launch, table).kernel, VOID, job.table, number)


@routine
def _reset_counters(table: Pointer) -> None:
    with _each_job(table) as (job, plan), loop(0, plan.groups + 1) as index:
        (job.scratch + index * SYNC_WORDS).to(I64)[0] = 0


@routine
def _alone(table: Pointer) -> None:
    _reset_counters(table)
    _work(table, 0)


@routine
def _in_openmp(table: Pointer) -> None:
    launch = Fields(Launch, table)
    thread, granted = (
        ir.call(f"omp_get_{what}", I32).cast("zext", I64) for what in ("thread_num", "num_threads")
    )
    with when(thread == 0):
        launch.granted.to(I64)[0] = granted
    with when(granted >= launch.threads):  # with a thread missing, its team would wait for ever
        _work(table, thread)


@routine
def _start_openmp(table: Pointer, body: Pointer, threads: Value) -> None:
    _reset_counters(table)
    ir.call("GOMP_parallel", VOID, body, table, threads.cast("trunc", I32), ir.constant(0, I32))


_function = cache(routine.function)
_address = cache(routine.address)


def table_for(kernel: int, jobs: list[int], count: int, threads: int = 1, granted: int = 0) -> bytes:
    """The launch table for `count` jobs of equal length, whose tables `jobs` holds in a row."""
    return pack(
        f"{len(Launch._fields) + len(jobs)}q", kernel, threads, granted, count, len(jobs) // count, *jobs
    )


def on_this_thread(target: Target) -> Callable[[int], None]:
    """Runs the launch table at an address."""
    return _function(_alone, target)


def run(target: Target, kernel: int, jobs: list[int], count: int, threads: int) -> bool:
    """Run the jobs. False, with nothing done, if OpenMP grants too few threads."""
    if threads == 1:
        _function(_alone, target)(table_for(kernel, jobs, count))
        return True
    if _forked or not has_openmp():
        run_on_python_threads(target, kernel, jobs, count, threads)
        return True
    granted = ctypes.c_int64()
    table = table_for(kernel, jobs, count, threads, ctypes.addressof(granted))
    # Always the whole pool: libgomp ends the threads that a smaller region leaves out.
    _function(_start_openmp, target)(table, _address(_in_openmp, target), max(threads, available()))
    return granted.value >= threads


def run_on_python_threads(target: Target, kernel: int, jobs: list[int], count: int, threads: int) -> None:
    table, work = table_for(kernel, jobs, count, threads), _function(_work, target)
    _function(_reset_counters, target)(table)
    with ThreadPoolExecutor(threads - 1) as helpers:
        for number in range(1, threads):
            helpers.submit(work, table, number)
        work(table, 0)
