"""A launch is a list of jobs, written out once for many calls.

What changes from call to call, mostly addresses, is a `RuntimeArgument`. The kernel's entry fills those
places in, so a call costs Python one `struct.pack` and one foreign call.
"""

import ctypes
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from struct import Struct
from typing import NamedTuple

from gatework.engine.cpu import threads
from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import I32, I64, VOID, Pointer, Value, loop, select, when
from gatework.engine.cpu.codegen.structs import Address, StructView, to_words
from gatework.engine.cpu.codegen.target import Target
from gatework.engine.cpu.layout import SYNC_WORDS, Header, Job, Plan


class RuntimeArgument(NamedTuple):
    """A value that each call supplies, plus an offset unless that value is 0.

    The offset is `offset`, plus `factor` times the argument `per` if there is one.
    """

    name: str
    offset: int = 0
    factor: int = 0
    per: str = ""

    def plus(self, offset: int) -> "RuntimeArgument":
        return self._replace(offset=self.offset + offset)

    def plus_multiple(self, factor: int, of: "RuntimeArgument") -> "RuntimeArgument":
        return self._replace(factor=factor, per=of.name)

    def times(self, factor: int) -> "RuntimeArgument":
        return self.plus_multiple(factor - 1, self)


class _Patch(NamedTuple):
    """Where a `RuntimeArgument` goes in the table. Arguments are given by their index."""

    word: int
    argument: int
    offset: int
    factor: int
    per: int


class _Template(NamedTuple):
    patches: Sequence[_Patch]
    size: int  # of the table, in words
    constants: Address  # the table, with zeros for the arguments


class Launch:
    def __init__(
        self, target: Target, kernel: int, jobs: Sequence[Job], thread_count: int,
        arguments: Sequence[RuntimeArgument] = (),
    ) -> None:  # fmt: skip
        """A thread that has several jobs takes them in order. `pack` takes the values of `arguments`."""
        tables = [to_words(job) for job in jobs]
        longest = max(map(len, tables))
        words = to_words(
            Header(
                kernel=kernel,
                turn=0,
                threads=thread_count,
                granted=0,
                arrived=0,
                finished=0,
                jobs=len(jobs),
                job_words=longest,
            )
        )
        for table in tables:
            words += table + [0] * (longest - len(table))
        places = {argument.name: place for place, argument in enumerate(arguments)}
        patches = [
            _Patch(index, places[word.name], word.offset, word.factor, places[word.per or word.name])
            for index, word in enumerate(words)
            if type(word) is RuntimeArgument
        ]
        self._table = array("q", [0 if type(word) is RuntimeArgument else word for word in words])
        self._template = array("q", to_words(_Template(patches, len(words), self._table.buffer_info()[0])))
        self._address, self._target, self.threads = self._template.buffer_info()[0], target, thread_count
        self.pack = Struct(f"{len(arguments)}q").pack
        self.alone = partial(_function(_alone, target), self._address)

    def run(self, values: bytes) -> bool:
        """False, with nothing done, if OpenMP grants too few threads."""
        if self.threads == 1:
            self.alone(values)
        elif threads.can_use_openmp():
            # Always the whole pool: libgomp ends the threads that a smaller region leaves out.
            return self.on_openmp(values, max(self.threads, threads.available())) >= self.threads
        else:
            self.run_on_python_threads(values)
        return True

    @cached_property
    def on_openmp(self) -> Callable[[bytes, int], int]:
        """Takes the values and the threads to ask for, and returns the number granted."""
        start, body = _function(_start_openmp, self._target), _address(_in_openmp, self._target)
        return partial(start, self._address, body)

    def run_on_python_threads(self, values: bytes) -> None:
        table, work = (ctypes.c_int64 * len(self._table))(), _function(_in_pool, self._target)
        _function(_fill_in, self._target)(table, self._address, values)
        own, *others = (partial(work, table, number) for number in range(self.threads))
        threads.run_together(own, others)


_function, _address = cache(routine.function), cache(routine.address)


@contextmanager
def _each_job(table: Pointer) -> Iterator[tuple[StructView, StructView]]:
    header = StructView(Header, table)
    with loop(0, header.jobs) as index:
        job = StructView(Job, header.end + index * header.job_words)
        yield job, StructView(Plan, job.plan)


@routine
def _fill_in(table: Pointer, template: Pointer, values: Pointer) -> None:
    source, words, values = StructView(_Template, template), table.to(I64), values.to(I64)
    constants, patches = source.constants.to(I64), source.patches
    with loop(0, source.size) as index:
        words[index] = constants[index]
    with loop(0, patches.length) as index:
        patch = patches[index]
        value = values[patch.argument]
        words[patch.word] = select(value == 0, 0, value + patch.offset + patch.factor * values[patch.per])
    turn = StructView(Header, table).turn
    StructView(Header, constants).store(turn=turn ^ 1)  # callers may race, since no result depends on it
    with _each_job(table) as (job, plan):
        job.store(turn=turn)
        with loop(0, plan.groups + 1) as counter:
            (job.scratch + counter * SYNC_WORDS).to(I64)[0] = 0


def _filled_in(template: Pointer, values: Pointer) -> Pointer:
    table = ir.stack_at_run_time(StructView(_Template, template).size, I64)
    _fill_in(table, template, values)
    return table


@routine
def _work(table: Pointer, thread: Value) -> None:
    header = StructView(Header, table)
    everyone = threads.Barrier(header.address_of("arrived"), header.threads)
    with threads.denormals_flushed(), _each_job(table) as (job, plan):
        everyone.wait(job.follows != 0)
        number = thread - job.first_thread
        with when((number >= 0) & (number < plan.groups * plan.team)):
            ir.call(header.kernel, VOID, job.table, number)


@routine
def _alone(template: Pointer, values: Pointer) -> None:
    _work(_filled_in(template, values), 0)


@routine
def _in_pool(table: Pointer, thread: Value) -> None:
    header = StructView(Header, table)
    _work(table, thread)
    threads.advance(header.address_of("finished"))
    with when(thread == 0):
        threads.wait_for(header.address_of("finished"), header.threads)


@routine
def _in_openmp(table: Pointer) -> None:
    header = StructView(Header, table)
    thread, granted = (ir.call(f"omp_get_{n}", I32).cast("zext", I64) for n in ("thread_num", "num_threads"))
    with when(thread == 0):
        header.store(granted=granted)
    # With a thread missing, its team would wait for ever.
    with when((granted >= header.threads) & (thread < header.threads)):
        _work(table, thread)


@routine
def _start_openmp(template: Pointer, body: Pointer, values: Pointer, pool: Value) -> Value:
    table = _filled_in(template, values)
    ir.call("GOMP_parallel", VOID, body, table, pool.cast("trunc", I32), ir.constant(0, I32))
    return StructView(Header, table).granted
