"""How threads share one layer's work, chosen by estimating the cycles of each way."""

from functools import lru_cache
from math import ceil, log2
from typing import NamedTuple

from gatework.engine.call import Setup
from gatework.engine.cpu.codegen.target import Target
from gatework.engine.cpu.kernels.precision import VALUES_PER_WORD
from gatework.engine.cpu.runtime.heads import fill_registers
from gatework.engine.cpu.threads import can_use_openmp

BAND_ROWS = 64  # at most this many rows go through time together, so that their state stays in cache

# Orders of magnitude on recent server cores. Only the ranking of schedules depends on them.
_CACHES = ((40 << 10, 128), (900 << 10, 52), (1 << 62, 34))  # (bytes that fit, bytes read per cycle)
# A tight loop starts OpenMP's threads in a third of this, but between the frames of live audio they spin and
# then sleep, which wastes most of a core and doubles a small call's time.
_START_OPENMP, _START_POOL = 45_000, 200_000  # the pool's threads sleep between calls, and need the GIL
_MEET = 2200  # one barrier between two threads
_PASS_LINE = 70  # a cache line written by another core
_CELL = 12  # the pointwise code, for a register of one gate
_ROW = 30  # the bookkeeping for each row of a step
_COPIED = 16  # bytes a cycle, of a row's input and output
_STEP = 200  # the latency of a step, however small
_CHUNK_SLOTS = 24  # how far a layer runs before the one above can start
_PACK = 4  # for a register of weights


def _start_cycles() -> int:
    return _START_OPENMP if can_use_openmp() else _START_POOL


class Sizes(NamedTuple):
    batch: int
    inputs: int
    hidden: int
    width: int  # of the hidden state: the projection's size, or `hidden`
    gates: int
    recurrent_gates: int
    heads: int = 1
    blocked_products: int = 0
    dense_products: int = 0  # the further products that are (H, H) whatever the heads
    meetings: int = 1  # how often in a step a team waits for its members' units

    @classmethod
    @lru_cache(maxsize=1024)
    def of(cls, setup: Setup, batch: int) -> "Sizes":
        program = setup.program
        blocked = sum(product.blocked for product in program.products)
        dense = len(program.products) - blocked
        crosses_units = dense or program.mixes_units or setup.variant.projected
        is_shared = crosses_units or (
            program.has_weight_hh and (setup.heads == 1 or not fill_registers(setup))
        )
        sizes = setup.inputs, setup.hidden, setup.width, len(program.cell.gates), program.recurrent_gates
        return cls(batch, *sizes, setup.heads, blocked, dense, (1 + program.phases) * bool(is_shared))

    def suits_team(self, team: int) -> bool:
        """Threads that never meet must own whole heads."""
        return self.heads == 1 or self.meetings > 0 or self.heads % team == 0

    @property
    def recurrent_depth(self) -> int:
        """The weights that each hidden unit multiplies within a step."""
        blocked = self.recurrent_gates * self.width + self.blocked_products * self.hidden
        return blocked // self.heads + self.dense_products * self.hidden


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


class Work(NamedTuple):
    target: Target
    sizes: Sizes
    steps: int
    precision: str
    backward: bool = False
    packed: bool = False  # the weights are packed already

    def cycles(self, schedule: Schedule) -> float:
        """A rough time for one direction."""
        target, sizes, steps, precision, backward, packed = self
        rows = ceil(sizes.batch / schedule.groups)
        registers = ceil(ceil(sizes.hidden / target.lanes) / schedule.team) * sizes.gates
        depths = sizes.recurrent_depth / sizes.gates, sizes.inputs
        recurrent, inputs = (registers * depth / VALUES_PER_WORD[precision] for depth in depths)

        def product(size: float, rows: int) -> float:
            bandwidth = next(
                speed for fits, speed in _CACHES if size * target.lanes * target.itemsize <= fits
            )
            reading = ceil(rows / BAND_ROWS) * size * target.lanes * target.itemsize / bandwidth
            return max(rows * size / 2, reading) + reading / 2 * (bandwidth == _CACHES[-1][1])

        copying = (sizes.inputs + sizes.width) * target.itemsize / _COPIED / schedule.team
        step = product(recurrent, rows) + rows * (registers * _CELL + _ROW + copying) + _STEP
        if schedule.team > 1:
            passed = rows * sizes.width * target.itemsize / 64 * (1 + backward)
            step += sizes.meetings * _MEET * log2(schedule.team)
            # Threads that never meet still write to the same rows, and prefetch each other's lines.
            step += max(sizes.meetings, 1) * passed * (1 - 1 / schedule.team) * _PASS_LINE
        # Each group packs its own weights, and has its own gradients to add up.
        setup = 0 if packed else (recurrent + inputs) * _PACK * (2 + 2 * (schedule.groups > 1)) ** backward
        outside_loop = product(inputs, rows * steps) + backward * product(inputs + recurrent, rows * steps)
        return steps * step + outside_loop + setup

    def best(self, directions: int, threads: int, layers: int = 1) -> tuple[float, Schedule]:
        """The threads are started once for all `layers`."""

        def cost(schedule: Schedule) -> float:
            turns = 1 if schedule.side_by_side else directions
            # Gradients that another core has written are slow to read, which doubles the price.
            start = _start_cycles() * (1 + self.backward) * log2(schedule.threads * directions // turns)
            return turns * self.cycles(schedule) + start / layers

        options = [Schedule()]
        for side_by_side in (False, True)[: min(directions, threads)]:
            available = threads // directions if side_by_side else threads
            for team in range(1, min(available, ceil(self.sizes.hidden / self.target.lanes)) + 1):
                if not self.sizes.suits_team(team):
                    continue
                most = min(available // team, self.sizes.batch)
                counts = {most, *(1 << power for power in range(most.bit_length()))}
                options += [Schedule(groups, team, side_by_side) for groups in sorted(counts)]
        return min((cost(option), option) for option in options)


@lru_cache(maxsize=1024)
def choose(work: Work, directions: int, threads: int, layers: int = 1) -> Schedule:
    return work.best(directions, threads, layers)[1]


@lru_cache(maxsize=1024)
def choose_for_stack(layers: tuple[Work, ...], threads: int) -> tuple[tuple[Schedule, ...], bool]:
    """A schedule for each one-way layer, and whether they run as a wavefront: a thread each, side by side."""
    costs, schedules = zip(*(work.best(1, threads, len(layers)) for work in layers), strict=True)
    used, alone = min(len(layers), threads), [work.cycles(Schedule()) for work in layers]
    if used > 1 and layers[0].sizes.batch <= BAND_ROWS:
        lag = (
            (len(layers) - 1)
            * max(alone)
            * min(1, _CHUNK_SLOTS / layers[0].sizes.batch / layers[0].steps + 1 / layers[0].steps)
        )
        if max(sum(alone[thread::used]) for thread in range(used)) + lag + _start_cycles() * log2(used) < sum(
            costs
        ):
            return (Schedule(),) * len(layers), True
    return schedules, False
