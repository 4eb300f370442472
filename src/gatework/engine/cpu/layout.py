"""What Python tells a kernel: structs of 64-bit words, declared here for both sides."""

from collections import abc
from typing import Any, NamedTuple

from gatework.engine.cpu.codegen.structs import Address

CHECKPOINT_STEPS = 8  # how often `recompute` keeps the states
PORTION = 64  # columns of single-use weights that are packed at a time: whole panels, and several cache lines
SYNC_WORDS = 32  # floats in each counter's pair of cache lines


# A job's matrices, by index. These three always have an entry, which is empty if the layer lacks them.
IH, HH, HR, FIRST_PRODUCT = range(4)


class Buffer(NamedTuple):
    """Rows of scratch, in floats."""

    offset: Any = 0
    stride: Any = 0


class MatrixPlan(NamedTuple):
    """A weight matrix of (gates * heads * units, inputs), and where a thread keeps the panels of its share.

    With several heads it is block-diagonal.
    """

    gates: Any
    units: Any
    inputs: Any
    heads: Any
    staged: Any  # its heads do not start on registers
    phase: Any  # of a further product
    single_use: Any  # it is in just one product, so it is packed a portion at a time
    direct_rows: Any  # up to this many rows, it is not packed at all
    thin: Any  # its units leave a register half empty, so products run along its long rows instead
    errands: Any  # the pieces in which a register of the next portion is prefetched, or 0
    packed: Buffer  # for x Wᵀ, among the packed weights
    backward: Buffer  # for dy W, in the thread's scratch
    gradient: Buffer  # in the thread's scratch


class ParameterPlan(NamedTuple):
    blocks: Any  # of `hidden` values


class Plan(NamedTuple):
    """What calls of the same shape share."""

    batch: int
    inputs: int
    hidden: int
    width: int  # of the hidden state and the output
    gates: int
    states: int
    split: int
    recurrent_gates: int
    phases: int
    independent: int  # no step reads another thread's units, so a team need not meet between steps
    mixes_units: int
    projected: int
    reads_hidden: int
    groups: int
    team: int
    bands: int  # sets of rows that go through time together; groups take them in turn
    band_rows: int
    chunk_steps: int  # steps whose non-recurrent products are done at once
    single_chunk: int  # all slots are in one chunk, so the weights' gradients need no running totals
    errands: int  # the pieces in which a product prefetches a slot's tape; 0 if the cell's pass does that
    alternates: int  # a lone step reads its two matrices in the opposite order in every other call
    recompute: int
    tape_stride: int
    team_floats: int  # the sizes of the three kinds of scratch
    thread_floats: int
    packed_floats: int
    shares_packed: int  # all groups read the same packed weights
    cell_forward: Address
    cell_backward: Address
    # The routines of `kernels.direct`, which are compiled only for a plan that has `direct_rows`.
    direct_apply: Address
    direct_pull_back: Address
    direct_write_gradient: Address
    buffers: abc.Sequence[Buffer]  # in the order of `BUFFERS`
    matrices: abc.Sequence[MatrixPlan]
    parameters: abc.Sequence[ParameterPlan]


# Scratch, by who owns it. A slot is one (step, row) of the current chunk.
TEAM_BUFFERS = (
    "input_sums",  # (slots, gates in register order); in the backward pass, their gradients
    "hidden_sums",  # the same memory, unless the cell is split
    "hidden",  # (2 * rows, width): steps read one half and write the other. Backwards, its gradient
    "memory",  # (rows * (states - 1), H): the other states, or their gradients
    "unprojected",  # (slots, H)
    "unprojected_gradient",  # (rows, H)
    "projected_gradient",  # (slots, width)
    "chunk_tape",  # (slots, tape_stride), for `recompute`
    "replayed",  # (rows * (states - 1), H): the other states during recomputation
    "previous",  # (slots, width): the hidden state before each slot
    "operands",  # (rows, products * H): what the further products multiply. Backwards, a row for each slot
    "products",  # the same shape: their results. Backwards, those results' gradients
    "operand_gradients",  # (rows, products * H)
)
THREAD_BUFFERS = (
    "slots",  # (slots, Slot) int64
    "errands",  # int64; see `kernels.errands`
    "x",  # (slots, inputs), and later their gradients
    "dropped",  # (slots, width): `previous` under recurrent dropout
    "encoded",  # the left side of a product, in a narrow precision
    "encoded_right",
    "stage",  # a square's worth of rows on their way through a transpose
    "head_sums",  # (slots, gates of one head in register order), if the heads are staged
    "head_inputs",  # (rows, one head's width): the gradient of its input
    "spill",  # (unit blocks, values) kept between passes over a row
    "chunk_parameter_gradients",  # summed in two stages, for accuracy
    "parameter_gradients",
)
PACKED_BUFFERS = ("parameters",)
BUFFERS = TEAM_BUFFERS + THREAD_BUFFERS + PACKED_BUFFERS


class Slot(NamedTuple):
    time: int
    row: int
    tape: int  # its index in the tape
    before: int  # the time of the row's previous step, or one of the two values below


FROM_INITIAL, FROM_RESET = -1, -2


def tape_slots(steps: Any) -> Any:
    """The room that rows with this many steps in all take in the tape.

    Each row's steps lie together, which keeps threads far apart. The odd gap keeps rows whose
    length is a power of two from competing for the same cache sets.
    """
    return steps + steps // 127


class Sequence(NamedTuple):
    """A user's tensor of (time, row, feature). Strides count floats."""

    start: Address = 0
    time_stride: Any = 0
    row_stride: Any = 0

    def at(self, time: Any, row: Any) -> Any:
        return self.start + (time * self.time_stride + row * self.row_stride)


class SideInput(NamedTuple):
    values: Sequence
    unit_stride: Any = 1  # 0 where a row's units share one value
    gradient: Sequence = Sequence()


class State(NamedTuple):
    """Tensors of (B, ·). A missing one stands for zeros, or is not wanted."""

    initial: Address = 0
    final: Address = 0  # backwards, its incoming gradient
    initial_gradient: Address = 0


class Parameter(NamedTuple):
    """A matrix or a per-unit parameter, as torch stores it."""

    value: Address = 0
    gradient: Address = 0


class Job(NamedTuple):
    """One direction of one layer, in one call. Build it by keyword; any word may be a `RuntimeArgument`."""

    steps: Any
    x: Sequence
    output: Sequence
    reverse: int = 0
    plan: Address = 0
    scratch: Address = 0
    packed: Address = 0
    prepacked: Any = 0  # `packed` is filled already, and `matrices` and `parameters` are not read
    first_thread: int = 0
    turn: Any = 0  # alternates, so that a call can start with the weights that the last one left in cache
    follows: int = 0  # it starts when all threads have finished the jobs before it
    tape: Address = 0
    # Ragged batches; see `ragged.Ragged`.
    ranks: Address = 0
    offsets: Address = 0
    times: Address = 0
    packed_input: int = 0
    resets: Address = 0
    keep: Address = 0  # (B, width): recurrent dropout's factors
    seed: Any = 0
    zoneout_rate: float = 0.0
    below: Address = 0  # the scratch of a job whose output this one reads while it is being written
    output_gradient: Sequence = Sequence()
    x_gradient: Sequence = Sequence()
    records: abc.Sequence[Sequence] = ()  # backwards, their incoming gradients
    states: abc.Sequence[State] = ()
    extras: abc.Sequence[SideInput] = ()
    matrices: abc.Sequence[Parameter] = ()
    parameters: abc.Sequence[Parameter] = ()


class Header(NamedTuple):
    """A launch's table, which goes on with the jobs."""

    kernel: Address
    turn: int  # 0 and 1 in turn, for the jobs
    threads: int
    granted: int  # set to the number of threads that OpenMP really started
    arrived: int  # the counter of the barrier before a job that `follows`
    finished: int  # counts the pool's threads as they finish
    jobs: int
    job_words: int
