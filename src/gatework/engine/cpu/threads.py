"""The threads that run a kernel, which are torch's own where possible, and how they wait for each other."""

import ctypes
import operator
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from queue import SimpleQueue

import llvmlite.binding as llvm
import torch

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import I32, I64, VOID, Pointer, Value, Variable, when

_SPINS_BEFORE_YIELDING = 200
_forked = False

Task = Callable[[], object]
_call: Callable[[Task], object] = operator.call


class _Helper:
    """A thread that lasts as long as this object."""

    def __init__(self) -> None:
        self.tasks: SimpleQueue[Task | None] = SimpleQueue()
        threading.Thread(target=self._serve, args=(self.tasks,), name="gatework", daemon=True).start()
        weakref.finalize(self, self.tasks.put, None).atexit = False

    @staticmethod
    def _serve(tasks: SimpleQueue[Task | None]) -> None:
        for task in iter(tasks.get, None):
            task()


class _Pool(threading.local):
    """Each calling thread has its own helpers, as in OpenMP, so that no team is kept waiting for a member."""

    def __init__(self) -> None:
        self.helpers: list[_Helper] = []


_pool = _Pool()


def run_together(own: Task, others: Sequence[Task]) -> None:
    """Start `others` on the pool and run `own`, which must wait for them. Each is one foreign call."""
    helpers = _pool.helpers
    helpers += [_Helper() for _ in range(len(others) - len(helpers))]
    starts: list[Task] = [
        partial(helper.tasks.put, task) for helper, task in zip(helpers, others, strict=False)
    ]
    # No bytecode runs between these calls, so Ctrl-C cannot leave half a team waiting for the rest.
    list(map(_call, [*starts, own]))


def _after_fork() -> None:
    global _forked
    _forked = True
    _pool.helpers = []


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


def can_use_openmp() -> bool:
    return not _forked and _has_openmp()


@cache
def _has_openmp() -> bool:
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
def denormals_flushed() -> Iterator[None]:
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
