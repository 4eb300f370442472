"""What Python tells a kernel: tables of 64-bit integers, laid out here for both sides."""

from typing import Annotated, Any, NamedTuple, get_type_hints

from gatework.engine.cpu.codegen.ir import I64, Pointer

Address = Annotated[int, "address"]  # 0 where there is nothing

CHECKPOINT_STEPS = 8  # how often `recompute` keeps the states
PORTION = 64  # columns of single-use weights that are packed at a time: whole panels, and several cache lines
SYNC_WORDS = 32  # floats in each counter's pair of cache lines


class Plan(NamedTuple):
    """What calls of the same shape share. The table goes on with (offset, stride) for each of `BUFFERS`."""

    batch: int
    inputs: int
    hidden: int
    width: int  # of the hidden state and the output
    gates: int
    states: int
    records: int
    parameters: int  # tensors of per-unit parameters...
    parameter_blocks: int  # ...and the blocks of `hidden` values in all of them
    split: int
    mixes_units: int
    projected: int
    reads_hidden: int
    groups: int
    team: int
    bands: int  # sets of rows that go through time together; groups take them in turn
    band_rows: int
    chunk_steps: int  # steps whose non-recurrent products are done at once
    single_use: int  # weights are read once, so they are packed a portion at a time, just before
    recompute: int
    tape_stride: int
    team_floats: int  # the sizes of the three kinds of scratch
    thread_floats: int
    packed_floats: int
    shares_packed: int  # all groups read the same packed weights
    cell_forward: Address
    cell_backward: Address
    block_counts: Address  # (parameters,) int64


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
)
THREAD_BUFFERS = (
    "slots",  # (slots, Slot) int64
    "x",  # (slots, inputs), and later their gradients
    "dropped",  # (slots, width): `previous` under recurrent dropout
    "encoded",  # the left side of a product, in a narrow precision
    "encoded_right",
    "stage",  # a square's worth of rows on their way through a transpose
    "spill",  # (unit blocks, values) kept between passes over a row
    "chunk_parameter_gradients",  # summed in two stages, for accuracy
    "parameter_gradients",
    *(f"{name}_{use}" for name in ("ih", "hh", "hr") for use in ("backward", "gradient")),
)
PACKED_BUFFERS = ("parameters", "ih", "hh", "hr")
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


class Job(NamedTuple):
    """One direction of one layer, in one call. A sequence is an address and two strides.

    The table goes on with: the addresses of the initial states, of the final states and of the
    per-unit parameters; then a sequence for each record. Backwards, final states and records are
    incoming gradients, and the addresses for the initial states' and parameters' gradients follow.
    """

    steps: int
    reverse: int
    x: Address
    x_time: int
    x_row: int
    output: Address
    output_time: int
    output_row: int
    weight_ih: Address = 0  # 0 when `packed` is filled already
    weight_hh: Address = 0
    weight_hr: Address = 0
    plan: Address = 0
    scratch: Address = 0
    packed: Address = 0
    first_thread: int = 0
    tape: Address = 0
    # Ragged batches; see `ragged.Ragged`.
    ranks: Address = 0
    offsets: Address = 0
    times: Address = 0
    packed_input: int = 0
    resets: Address = 0
    keep: Address = 0  # (B, width): recurrent dropout's factors
    seed: int = 0
    zoneout: int = 0  # as `noise.threshold`
    below: Address = 0  # the scratch of a job whose output this one reads while it is being written
    output_gradient: Address = 0
    output_gradient_time: int = 0
    output_gradient_row: int = 0
    x_gradient: Address = 0  # laid out like x
    weight_ih_gradient: Address = 0
    weight_hh_gradient: Address = 0
    weight_hr_gradient: Address = 0


class Header(NamedTuple):
    """A launch's table, which goes on with the jobs."""

    kernel: Address
    threads: int
    granted: int  # set to the number of threads that OpenMP really started
    jobs: int
    job_words: int


class Fields:
    """A kernel's view of a table: reading an attribute emits a load."""

    def __init__(self, layout: Any, table: Pointer) -> None:
        self._names, self.table = layout._fields, table.to(I64)
        self._types = get_type_hints(layout, include_extras=True)
        self.rest = self.table + len(self._names)

    def __getattr__(self, name: str) -> Any:
        index = self._names.index(name)
        return self.table.pointer_at(index) if self._types[name] is Address else self.table[index]
