"""How threads share one layer's work, chosen by estimating the cycles of each way."""

from functools import lru_cache
from math import ceil, log2
from typing import NamedTuple

from gatework.engine.cpu.precision import VALUES_PER_WORD
from gatework.engine.cpu.target import Target

BAND_ROWS = 64  # at most this many rows go through time together, so that their state stays in cache

# Orders of magnitude on recent server cores. Only the ranking of schedules depends on them.
_CACHES = ((40 << 10, 128), (900 << 10, 56), (1 << 62, 22))  # (bytes that fit, bytes read per cycle)
_START_THREADS = 12_000
_MEET = 500  # one barrier between two threads
_PASS_LINE = 12  # a cache line written by another core
_CELL = 12  # the pointwise code, for a register of one gate
_PACK = 6  # for a register of weights


class Sizes(NamedTuple):
    batch: int
    inputs: int
    hidden: int
    width: int  # of the hidden state: the projection's size, or `hidden`
    gates: int


class Schedule(NamedTuple):
    """Groups take separate rows and never wait. The threads of a team split the hidden units of
    the same rows, each keeping a slice of the weights in its own cache, and meet at every step."""

    groups: int = 1
    team: int = 1
    side_by_side: bool = False  # each direction has threads of its own

    @property
    def threads(self) -> int:
        """For one direction."""
        return self.groups * self.team

    def summary(self) -> str:
        count = self.threads * (1 + self.side_by_side)
        ways = {"directions": self.side_by_side, "batch rows": self.groups > 1, "hidden units": self.team > 1}
        return (
            f"{count} threads, which share out {' and '.join(filter(ways.get, ways))}"
            if count > 1
            else "1 thread"
        )


def cycles(
    target: Target, sizes: Sizes, steps: int, precision: str, training: bool, schedule: Schedule
) -> float:
    """A rough time for one direction."""
    rows = ceil(sizes.batch / schedule.groups)
    blocks = ceil(sizes.hidden / target.lanes)
    registers = ceil(blocks / schedule.team) * sizes.gates
    recurrent, inputs = (registers * n / VALUES_PER_WORD[precision] for n in (sizes.width, sizes.inputs))
    weight_bytes = recurrent * target.lanes * 4
    bandwidth = next(speed for size, speed in _CACHES if weight_bytes <= size)
    step = max(rows * recurrent / 2, ceil(rows / BAND_ROWS) * weight_bytes / bandwidth)
    step += rows * (inputs / 2 + registers * _CELL)
    if schedule.team > 1:
        passed = rows * sizes.width / 16 * ((1 + sizes.gates) / 2 if training else 1)
        step += _MEET * log2(schedule.team) + passed * (1 - 1 / schedule.team) * _PASS_LINE
    # Each group packs its own weights, and has its own gradients to add up.
    setup = (recurrent + inputs) * _PACK * (2 if training and schedule.groups > 1 else 1)
    return steps * step + setup


@lru_cache(maxsize=1024)
def choose(
    target: Target, sizes: Sizes, steps: int, directions: int, precision: str, training: bool, threads: int
) -> Schedule:
    def cost(schedule: Schedule) -> float:
        turns = 1 if schedule.side_by_side else directions
        used = schedule.threads * directions // turns
        return turns * cycles(target, sizes, steps, precision, training, schedule) + _START_THREADS * log2(
            used
        )

    options = [Schedule()]
    for side_by_side in (False, True)[: min(directions, threads)]:
        available = threads // directions if side_by_side else threads
        for team in range(1, min(available, ceil(sizes.hidden / target.lanes)) + 1):
            most = min(available // team, sizes.batch)
            counts = {most, *(1 << power for power in range(most.bit_length()))}
            options += [Schedule(groups, team, side_by_side) for groups in sorted(counts)]
    return min(options, key=cost)
