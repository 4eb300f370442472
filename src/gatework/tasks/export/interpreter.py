"""Settings of Python itself that suit a tracer."""

import gc
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def run_tuned(work: Callable[[], T]) -> T:
    """Call `work` with garbage collection paused, and with room on the stack of Python's frames.

    Tracing makes millions of objects that stay alive, which the collector would keep visiting. It also goes
    up and down a deep stack. CPython keeps frames in blocks of 16 kB, and maps and unmaps one whenever the
    stack crosses its edge, which costs a seventh of an export. This function's frame is so large that it gets
    a block of 1 MB, and the later frames fit in its other half.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return work()
    finally:
        if was_enabled:
            gc.enable()


run_tuned.__code__ = run_tuned.__code__.replace(co_stacksize=2**16)
