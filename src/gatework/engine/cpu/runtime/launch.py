"""A launch is a list of jobs, written out once for all calls of a shape.

What changes from call to call, mostly addresses, is marked `Late`. The kernel's entry fills those
places in, so a call costs Python one `struct.pack` and one foreign call.
"""

from array import array
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from struct import Struct
from typing import Any, NamedTuple

from gatework.engine.cpu import threads
from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import I32, I64, VOID, Pointer, Value, loop, select, when
from gatework.engine.cpu.codegen.target import Target
from gatework.engine.cpu.layout import SYNC_WORDS, Fields, Header, Job, Plan


class Late(NamedTuple):
    """The call's value number `slot`, plus `offset` unless that value is 0."""

    slot: int
    offset: int = 0

    def plus(self, floats: int) -> "Late":
        return Late(self.slot, self.offset + 4 * floats)


class Launch:
    def __init__(
        self, target: Target, kernel: int, jobs: Sequence[Sequence[Any]], thread_count: int, late_values: int
    ) -> None:
        """Jobs have equal lengths. A thread that has several takes them in order."""
        words = [*Header(kernel, thread_count, 0, len(jobs), len(jobs[0])), *(w for job in jobs for w in job)]
        pairs = (word if type(word) is Late else (-1, word) for word in words)
        self._template = array("q", [len(words), *(number for pair in pairs for number in pair)])
        self._address, self._target, self.threads = self._template.buffer_info()[0], target, thread_count
        self.pack = Struct(f"{late_values}q").pack
        self.alone = partial(_function(_alone, target), self._address)

    def run(self, values: bytes) -> bool:
        """False, with nothing done, if OpenMP grants too few threads."""
        if self.threads == 1:
            self.alone(values)
        elif threads.can_use_openmp():
            # Always the whole pool: libgomp ends the threads that a smaller region leaves out.
            pool, body = max(self.threads, threads.available()), _address(_in_openmp, self._target)
            return _function(_start_openmp, self._target)(self._address, values, body, pool) >= self.threads
        else:
            self.run_on_python_threads(values)
        return True

    def run_on_python_threads(self, values: bytes) -> None:
        table = array("q", bytes(8 * self._template[0]))
        address, work = table.buffer_info()[0], _function(_work, self._target)
        _function(_fill_in, self._target)(address, self._address, values)
        with ThreadPoolExecutor(self.threads - 1) as helpers:
            for number in range(1, self.threads):
                helpers.submit(work, address, number)
            work(address, 0)


_function, _address = cache(routine.function), cache(routine.address)


@contextmanager
def _each_job(table: Pointer) -> Iterator[tuple[Fields, Fields]]:
    header = Fields(Header, table)
    with loop(0, header.jobs) as index:
        job = Fields(Job, header.rest + index * header.job_words)
        yield job, Fields(Plan, job.plan)


@routine
def _fill_in(table: Pointer, template: Pointer, values: Pointer) -> None:
    template, values = template.to(I64), values.to(I64)
    with loop(0, template[0]) as index:
        slot, number = template[2 * index + 1], template[2 * index + 2]
        late = values[ir.at_least(slot, 0)]
        table.to(I64)[index] = select(slot < 0, number, select(late == 0, 0, late + number))
    with _each_job(table) as (job, plan), loop(0, plan.groups + 1) as counter:
        (job.scratch + counter * SYNC_WORDS).to(I64)[0] = 0


def _filled_in(template: Pointer, values: Pointer) -> Pointer:
    table = ir.stack_at_run_time(template.to(I64)[0], I64)
    _fill_in(table, template, values)
    return table


@routine
def _work(table: Pointer, thread: Value) -> None:
    with threads.denormals_flushed(), _each_job(table) as (job, plan):
        number = thread - job.first_thread
        with when((number >= 0) & (number < plan.groups * plan.team)):
            ir.call(Fields(Header, table).kernel, VOID, job.table, number)


@routine
def _alone(template: Pointer, values: Pointer) -> None:
    _work(_filled_in(template, values), 0)


@routine
def _in_openmp(table: Pointer) -> None:
    header = Fields(Header, table)
    thread, granted = (ir.call(f"omp_get_{n}", I32).cast("zext", I64) for n in ("thread_num", "num_threads"))
    with when(thread == 0):
        header.table[Header._fields.index("granted")] = granted
    with when(granted >= header.threads):  # with a thread missing, its team would wait for ever
        _work(table, thread)


@routine
def _start_openmp(template: Pointer, values: Pointer, body: Pointer, pool: Value) -> Value:
    table = _filled_in(template, values)
    ir.call("GOMP_parallel", VOID, body, table, pool.cast("trunc", I32), ir.constant(0, I32))
    return Fields(Header, table).granted
