"""Sizes a kernel's loops and scratch memory for one shape of call."""

from array import array
from functools import lru_cache, partial
from itertools import pairwise
from math import ceil
from typing import NamedTuple

from gatework.cells.program import Program
from gatework.engine.cpu import layout
from gatework.engine.cpu.codegen.structs import to_words
from gatework.engine.cpu.codegen.target import Target
from gatework.engine.cpu.kernels import direct, errands, pointwise, tiles
from gatework.engine.cpu.kernels.backward import backward
from gatework.engine.cpu.kernels.forward import forward
from gatework.engine.cpu.kernels.precision import EXTRA_WORDS, VALUES_PER_WORD
from gatework.engine.cpu.layout import CHECKPOINT_STEPS, SYNC_WORDS, Buffer, MatrixPlan, ParameterPlan, Plan
from gatework.engine.cpu.runtime.schedule import BAND_ROWS, Schedule, Sizes

# In a call of so few steps, packing a matrix of so many weights would take most of the time.
_FEW_STEPS, _WIDE_WEIGHTS = 8, 1 << 16
_THIN_INPUTS = 64  # fewer do not repay the adding up of each sum's lanes
_CACHED_BYTES = 2 << 20  # of fewer, a core's cache keeps as much whatever the order of reading


class Pass(NamedTuple):
    precision: str = "fp32"
    backward: bool = False
    keeps_tape: bool = False
    recompute: bool = False
    streaming: bool = False  # the weights are packed once, for many calls
    is_empty: bool = False  # no row has a step


class CompiledPlan(NamedTuple):
    plan: Plan
    address: int  # of the plan's table
    kernel: int
    scratch_bytes: int  # for one job
    packed_bytes: int
    table: "array[int]"  # owns the memory at `address`


def has_matrices(program: Program) -> list[bool]:
    """For each entry of `Job.matrices`, whether the layer has that matrix."""
    return [True, program.recurrent_gates > 0, program.variant.projected, *[True] * len(program.products)]


class _MatrixShape(NamedTuple):
    """Sizes are one head's."""

    gates: int = 1
    units: int = 0
    inputs: int = 0
    heads: int = 1
    phase: int = 0

    def is_staged(self, target: Target) -> bool:
        return self.heads > 1 and bool(self.units % target.lanes or self.inputs % target.lanes)


def _matrix_shapes(program: Program, sizes: Sizes) -> list[_MatrixShape]:
    """For each entry of `Job.matrices`."""
    hidden, width, heads = sizes.hidden, sizes.width, sizes.heads
    shapes = [
        (sizes.gates, hidden, sizes.inputs, 1, 0),
        (sizes.recurrent_gates, hidden // heads, width // heads, heads, 0),
        (1, width, hidden, 1, 0),
    ]
    for product in program.products:
        own = heads if product.blocked else 1
        shapes.append((1, hidden // own, hidden // own, own, product.phase))
    present = has_matrices(program)
    return [
        _MatrixShape(*shape) if has else _MatrixShape() for shape, has in zip(shapes, present, strict=True)
    ]


def _largest_share(target: Target, shape: _MatrixShape, team: int) -> tuple[int, int]:
    """The most heads in which a team's member has units, and the most units in one of them."""
    total, lanes = shape.heads * shape.units, target.lanes
    shares = list(pairwise(min(ceil(total / lanes) * n // team * lanes, total) for n in range(team + 1)))
    heads = max(ceil(last / shape.units) - first // shape.units for first, last in shares)
    return heads, min(shape.units, max(last - first for first, last in shares))


class Arena:
    """Lays buffers out one after another."""

    def __init__(self) -> None:
        self.floats = 0

    def take(self, rows: int, stride: int) -> Buffer:
        buffer = Buffer(self.floats, stride)
        self.floats += ceil(rows * stride / 16) * 16
        return buffer


def odd_stride(target: Target, count: int) -> int:
    """Room for `count` floats in an odd number of registers, which spreads a column over the cache's sets."""
    return (ceil(count / target.lanes) | 1) * target.lanes


def _chunk_steps(sizes: Sizes, rows: int, bound: int, mode: Pass, schedule: Schedule) -> int:
    """Enough slots to repay reading the input weights or their gradients, and few enough to stay in cache."""
    weights = (
        sizes.hidden * (sizes.gates * sizes.inputs + sizes.recurrent_depth * mode.backward) // schedule.team
    )
    is_wide = weights > 1 << (16 + mode.backward)
    if is_wide and schedule.team > 1 and rows * bound <= 256:
        return bound  # the input weights of a single chunk are packed in the cache, a portion at a time
    slots = (256 if is_wide else 96) if mode.backward else (128 if is_wide else 24)
    steps = ceil(slots / rows)
    return ceil(steps / CHECKPOINT_STEPS) * CHECKPOINT_STEPS if mode.backward and mode.recompute else steps


def _direct_rows(shape: _MatrixShape, mode: Pass, rows: int, steps: int) -> int:
    """For a call of one chunk. Direct products add in another order, so they are kept to the shortest calls:
    a sequence's bits are then the same however it is cut into longer ones."""
    most = direct.most_rows(shape.inputs, mode.backward) if mode.precision == "fp32" else 0
    if steps == 1:
        return most
    is_wide = shape.gates * shape.units * shape.inputs >= _WIDE_WEIGHTS
    return most if is_wide and steps <= _FEW_STEPS and rows * steps <= most and not mode.backward else 0


def _is_thin(target: Target, shape: _MatrixShape, mode: Pass) -> bool:
    """The same for any steps and rows, so that those do not change a result's bits."""
    is_readable = mode.precision == "fp32" and not mode.streaming
    return is_readable and 2 * shape.units <= target.lanes and shape.inputs >= _THIN_INPUTS


def _is_worth_alternating(target: Target, matrices: list[MatrixPlan], team: int) -> bool:
    """Only direct products give the same bits in either order."""
    both = matrices[layout.IH], matrices[layout.HH]
    sizes = [each.gates * each.heads * each.units * each.inputs for each in both if each.direct_rows]
    return len(sizes) == 2 and all(sizes) and sum(sizes) * target.itemsize > team * _CACHED_BYTES


def _pieces(target: Target, floats: int) -> int:
    """For `kernels.errands`. A tile has time to fetch about a dozen rows of a panel from memory."""
    return ceil(floats / (12 * target.panel * target.lanes))


def _tape_errands(target: Target, sizes: Sizes, mode: Pass, tape_stride: int, rows: int) -> int:
    """`Plan.errands`, for a team of one. The recurrent product must have a tile for each piece."""
    if not mode.keeps_tape or mode.recompute or sizes.heads > 1 or rows < target.tile_rows:
        return 0
    panel, pieces = target.panel * target.lanes, _pieces(target, tape_stride)
    words = sizes.recurrent_gates * sizes.hidden * sizes.width // VALUES_PER_WORD[mode.precision]
    return pieces if words >= pieces * target.tile_rows * panel * tiles.DEPTH_BLOCK else 0


@lru_cache(maxsize=512)
def prepare(
    target: Target, program: Program, sizes: Sizes, steps: int, mode: Pass, schedule: Schedule
) -> CompiledPlan:
    """Lay out a plan, and compile the code that it needs."""
    plan = lay_out(target, program, sizes, steps, mode, schedule)
    if not mode.backward or mode.recompute:
        keeps_tape = mode.backward or (mode.keeps_tape and not mode.recompute)
        plan = plan._replace(cell_forward=pointwise.step.address(target, program, keeps_tape, mode.backward))
    if mode.backward:
        plan = plan._replace(cell_backward=pointwise.step_backward.address(target, program))
    is_direct, is_thin = any(matrix.direct_rows for matrix in plan.matrices), plan.matrices[layout.IH].thin
    if is_direct or (is_thin and (not mode.backward or mode.recompute)):
        plan = plan._replace(
            direct_apply=direct.apply_address(target, plan.band_rows, plan.band_rows * steps, is_thin)
        )
    if is_direct and mode.backward:
        plan = plan._replace(
            direct_pull_back=direct.pull_back.address(target),
            direct_write_gradient=direct.write_gradient.address(target),
        )
    table = array("q", to_words(plan))
    return CompiledPlan(
        plan=plan,
        address=table.buffer_info()[0],
        kernel=(backward if mode.backward else forward).address(target, mode.precision),
        scratch_bytes=target.itemsize * scratch_floats(plan),
        packed_bytes=target.itemsize
        * plan.packed_floats
        * plan.team
        * (1 if plan.shares_packed else plan.groups),
        table=table,
    )


def scratch_floats(plan: Plan) -> int:
    return (1 + plan.groups) * SYNC_WORDS + plan.groups * (plan.team_floats + plan.team * plan.thread_floats)


def lay_out(
    target: Target, program: Program, sizes: Sizes, steps: int, mode: Pass, schedule: Schedule
) -> Plan:
    """A plan without its code. `steps` is an upper bound, so that calls of similar length share it."""
    groups, team, _ = schedule
    if not sizes.suits_team(team):
        raise RuntimeError(f"a team of {team} threads cannot share {sizes.heads} heads")
    bands = groups * ceil(sizes.batch / groups / BAND_ROWS)
    rows = ceil(sizes.batch / bands)
    chunk_steps = min(_chunk_steps(sizes, rows, steps, mode, schedule), steps)
    one_band = bands == (1 if mode.backward else groups) and not mode.streaming
    single_chunk = one_band and chunk_steps == steps and not mode.is_empty
    tape_stride = pointwise.tape_floats(target, program, sizes.hidden)
    shapes = _buffers(target, program, sizes, mode, rows, rows * chunk_steps)
    shapes["chunk_tape"] = (rows * chunk_steps * (mode.backward and mode.recompute), tape_stride)
    tape_pieces = _tape_errands(target, sizes, mode, tape_stride, rows) if team == 1 else 0
    is_worth_errands = single_chunk and sizes.gates * sizes.hidden * sizes.inputs >= _WIDE_WEIGHTS
    input_pieces = _pieces(target, target.lanes * sizes.inputs) * is_worth_errands
    most_pieces = max(rows * tape_pieces, layout.PORTION // target.lanes * input_pieces)
    shapes["errands"] = (errands.table_words(most_pieces), 8 // target.itemsize)

    shared, own, packed = Arena(), Arena(), Arena()
    owners = (shared, layout.TEAM_BUFFERS), (own, layout.THREAD_BUFFERS), (packed, layout.PACKED_BUFFERS)
    places = {name: arena.take(*shapes.get(name, (0, 0))) for arena, names in owners for name in names}
    if not program.split:
        places["hidden_sums"] = places["input_sums"]

    def panels(arena: Arena, shape: _MatrixShape, precision: str, single_use: bool) -> Buffer:
        """One thread's share of a matrix."""
        if not shape.units:
            return Buffer()
        lanes, panel = target.lanes, target.panel * target.lanes
        heads, units = _largest_share(target, shape, team)
        count = heads * ceil(ceil(units / lanes) * shape.gates / target.panel)
        count = layout.PORTION // panel if single_use else count
        words = ceil(shape.inputs / VALUES_PER_WORD[precision]) + EXTRA_WORDS[precision]
        return arena.take(count, ceil(words / lanes) * lanes * panel)

    matrices = []
    for index, shape in enumerate(_matrix_shapes(program, sizes)):
        single_use = single_chunk and (steps == 1 or index == layout.IH)
        depth = ceil(shape.units / target.lanes) * target.lanes * shape.gates
        transposed = shape._replace(gates=1, units=shape.inputs, inputs=depth)
        steps_forward = not mode.backward or mode.recompute
        matrices.append(
            MatrixPlan(
                **shape._asdict(),
                staged=shape.is_staged(target),
                single_use=single_use,
                direct_rows=_direct_rows(shape, mode, rows, steps) if single_chunk else 0,
                thin=index == layout.IH and _is_thin(target, shape, mode),
                errands=input_pieces if index == layout.IH else 0,
                packed=panels(packed, shape, mode.precision, single_use) if steps_forward else Buffer(),
                backward=panels(own, transposed, mode.precision, single_use) if mode.backward else Buffer(),
                gradient=panels(own, shape, "fp32", single_chunk) if mode.backward else Buffer(),
            )
        )
    return Plan(
        **{name: value for name, value in sizes._asdict().items() if name in Plan._fields},
        phases=program.phases,
        independent=sizes.meetings == 0,
        states=len(program.states),
        split=program.split,
        mixes_units=program.mixes_units,
        projected=program.variant.projected,
        reads_hidden=program.reads_hidden,
        groups=groups,
        team=team,
        bands=bands,
        band_rows=rows,
        chunk_steps=chunk_steps,
        single_chunk=single_chunk,
        errands=tape_pieces,
        alternates=rows * steps == 1 and _is_worth_alternating(target, matrices, team),
        recompute=mode.recompute,
        tape_stride=tape_stride,
        team_floats=shared.floats,
        thread_floats=own.floats,
        packed_floats=packed.floats,
        shares_packed=mode.streaming,
        cell_forward=0,
        cell_backward=0,
        direct_apply=0,
        direct_pull_back=0,
        direct_write_gradient=0,
        buffers=[places[name] for name in layout.BUFFERS],
        matrices=matrices,
        parameters=[ParameterPlan(parameter.blocks) for parameter in program.parameters],
    )


def _buffers(
    target: Target, program: Program, sizes: Sizes, mode: Pass, rows: int, slots: int
) -> dict[str, tuple[int, int]]:
    """(rows, floats from one to the next) for each buffer in use."""
    lanes, panel = target.lanes, target.panel * target.lanes
    inputs, hidden, width, gates = sizes.inputs, sizes.hidden, sizes.width, sizes.gates

    def blocks(count: int) -> int:
        return ceil(count / lanes)

    stride = partial(odd_stride, target)
    columns, others = blocks(hidden) * gates * lanes, len(program.states) - 1
    deepest = max(inputs, hidden) + 2
    shapes = {
        "input_sums": (slots, stride(columns)),
        "hidden_sums": (
            (slots if mode.backward else rows) * program.split,
            stride(blocks(hidden) * sizes.recurrent_gates * lanes),
        ),
        "hidden": (2 * rows, stride(width)),
        "memory": (rows * others, blocks(hidden) * lanes),
        "slots": (slots, len(layout.Slot._fields) * 8 // target.itemsize),
        "x": (slots, stride(inputs)),
        "dropped": (slots if mode.backward else rows, stride(width)),
        "stage": (lanes, stride(deepest)),
        "spill": (blocks(hidden) * program.mixes_units, pointwise.spill_registers(program) * lanes),
        "parameters": (blocks(hidden), program.parameter_blocks * lanes),
    }
    if mode.precision != "fp32":
        shapes["encoded"] = (slots + 1, stride(max(deepest, columns // 2 * mode.backward)))
        shapes["encoded_right"] = (ceil(columns / panel) * mode.backward, ceil(slots / 2) * panel)
    if any(shape.is_staged(target) for shape in _matrix_shapes(program, sizes)):
        head = blocks(hidden // sizes.heads) * lanes
        shapes["head_sums"] = (slots if mode.backward else rows, stride(head * gates + lanes))
        shapes["head_inputs"] = (rows * mode.backward, stride(max(head, width // sizes.heads) + lanes))
    if program.products:
        side_by_side = stride(blocks(hidden) * lanes * len(program.products))
        shapes["operands"] = shapes["products"] = (slots if mode.backward else rows, side_by_side)
        shapes["operand_gradients"] = (rows * mode.backward, side_by_side)
    if program.variant.projected:
        shapes["unprojected"] = (slots, stride(hidden))
        shapes["unprojected_gradient"] = (rows, stride(hidden))
        shapes["projected_gradient"] = (slots, stride(width))
    if mode.backward:
        shapes["previous"] = (slots, stride(width))
        shapes["replayed"] = shapes["memory"]
        shapes["chunk_parameter_gradients"] = shapes["parameter_gradients"] = shapes["parameters"]
    return shapes
