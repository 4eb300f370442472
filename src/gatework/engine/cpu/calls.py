"""Checks a call's tensors, allocates its results, and launches the kernels.

Kernels use raw pointers. `_addresses` is the only place where a caller's tensor becomes one.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gatework.cells import noise
from gatework.engine.call import NO_EXTRAS, Extras, Layout, Setup, Tensors
from gatework.engine.cpu import memory, plan, pointwise, ragged, threads
from gatework.engine.cpu.layout import CHECKPOINT_STEPS, Job
from gatework.engine.cpu.plan import Pass
from gatework.engine.cpu.ragged import Ragged
from gatework.engine.cpu.schedule import Schedule, Sizes, Work, choose, choose_for_stack
from gatework.engine.cpu.target import Target, required_host

_DENSE = Ragged()
_NO_FEATURES = (0,) * (Job._fields.index("output_gradient") - Job._fields.index("ranks"))
_NO_GRADIENTS = (0,) * (len(Job._fields) - Job._fields.index("output_gradient"))


def tape_size(setup: Setup, slots: int, batch: int) -> int:
    """Floats kept for each direction's backward pass, for `slots` real steps in all."""
    target, program = required_host(), setup.program
    if setup.recompute:
        padded = -(-setup.hidden // target.lanes) * target.lanes
        return (slots // CHECKPOINT_STEPS + batch) * (len(program.states) - 1) * padded
    return slots * pointwise.tape_floats(target, program, setup.hidden)


class Shaped:
    """All that follows from a call's setup and shape, worked out once."""

    def __init__(
        self, target: Target, setup: Setup, leading: tuple[int, ...], batch: int, steps: int
    ) -> None:
        if min(batch, steps, setup.inputs, setup.hidden, setup.width) < 1 or setup.directions not in (1, 2):
            raise RuntimeError("fused kernels need at least one step, row, feature and unit")
        self.target, self.setup, self.batch, self.steps = target, setup, batch, steps
        self.program, self.single = setup.program, setup.layout == Layout.SINGLE_STEP
        self.sizes = Sizes(batch, setup.inputs, setup.hidden, setup.width, len(self.program.cell.gates))
        states, weights = setup.state_shapes(batch), setup.weight_shapes()
        self.shapes = [(*leading, setup.inputs), *states, *weights * setup.directions]
        self.result_shapes = setup.result_shapes(leading, batch)
        self.states, self.weights, self.matrices = len(states), len(weights), 2 + setup.variant.projected
        self.state_bytes = [4 * batch * shape[-1] for shape in states]
        # (time, row) strides in positions. A packed "time" is its step's first position.
        time_major = (1, 1) if setup.layout == Layout.PACKED else (batch, 1)
        order = (1, steps) if setup.layout == Layout.BATCH_MAJOR else time_major
        self.x_strides = [setup.inputs * stride for stride in order]
        self.output_strides = [setup.directions * setup.width * stride for stride in order]
        self.record_strides = [setup.hidden * stride for stride in time_major]
        self.positions = leading[0] * (leading[1] if len(leading) > 1 else 1)
        self.step_bound = 1 << (steps - 1).bit_length()
        self.precision = target.precision_for(setup.precision)
        self.work = Work(target, self.sizes, self.step_bound, self.precision)
        self.tape_size = tape_size(setup, self.positions, batch)
        self._plans: dict[tuple[bool, bool, int], tuple[plan.Prepared, Schedule]] = {}

    def schedule(self, backward: bool, available: int) -> Schedule:
        return choose(self.work._replace(backward=backward), self.setup.directions, available)

    def prepared(self, backward: bool, training: bool, available: int) -> tuple[plan.Prepared, Schedule]:
        if (found := self._plans.get((backward, training, available))) is None:
            mode = Pass(self.precision, backward, training, self.setup.recompute and training)
            chosen = self.schedule(backward, available)
            found = plan.prepare(self.target, self.program, self.sizes, self.step_bound, mode, chosen), chosen
            self._plans[backward, training, available] = found
        return found


_shaped = lru_cache(maxsize=1024)(Shaped)


class Call(NamedTuple):
    shaped: Shaped
    tables: Ragged
    extras: Extras


def begin(setup: Setup, extras: Extras, x: Tensor) -> Call:
    leading = x.shape[:-1]
    if len(leading) != (2 if setup.layout < Layout.PACKED else 1):
        raise RuntimeError(f"the input has the wrong number of dimensions: {tuple(x.shape)}")
    tables = _DENSE
    if setup.layout == Layout.SINGLE_STEP:
        steps, batch = 1, leading[0]
    elif setup.layout == Layout.PACKED:
        tables = ragged.from_batch_sizes(_table(extras.batch_sizes, torch.int64, None), leading[0])
        steps, batch = len(tables.offsets) - 1, len(tables.ranks)  # type: ignore[arg-type]
    else:
        steps, batch = leading if setup.layout == Layout.TIME_MAJOR else leading[::-1]
        if extras is not NO_EXTRAS:
            flags = (_table(each, torch.bool, (steps, batch)) for each in (extras.mask, extras.reset))
            tables = ragged.from_flags(steps, _table(extras.lengths, torch.int64, (batch,)), *flags)
    return Call(_shaped(required_host(), setup, leading, batch, steps), tables, extras)


def _table(tensor: Tensor | None, dtype: torch.dtype, shape: tuple[int, ...] | None) -> Any:
    if tensor is None:
        return None
    if tensor.dtype != dtype or tensor.shape != (shape or (tensor.numel() or 1,)):
        raise RuntimeError(
            f"expected {dtype} of shape {shape or '(T,)'}, got {tensor.dtype} of {tuple(tensor.shape)}"
        )
    return tensor.numpy()


def _addresses(tensors: Tensors, shapes: list[Any], alive: list[Tensor], optional: range) -> list[int]:
    """Where each tensor's floats lie in order. Copies made for that are added to `alive`."""
    found = []
    for tensor, shape in zip(tensors, shapes, strict=True):
        if tensor is None and len(found) in optional:
            found.append(0)
            continue
        if tensor.shape != shape or tensor.dtype is not torch.float32 or not tensor.is_cpu:
            raise RuntimeError(
                f"expected a float32 CPU tensor of shape {tuple(shape)}, "
                f"got {tensor.dtype} on {tensor.device} of shape {tuple(tensor.shape)}"
            )
        if not (address := tensor.data_ptr()):
            raise RuntimeError(f"a tensor of shape {tuple(shape)} has no memory; was its storage freed?")
        if not tensor.is_contiguous() or tensor.is_neg():
            alive.append(tensor.resolve_neg().contiguous())
            address = alive[-1].data_ptr()
        found.append(address)
    return found


def _features(call: Call, direction: int, alive: list[Tensor]) -> tuple[int, ...]:
    """The job's fields from `ranks` to `below`."""
    shaped, tables, extras = call
    setup = shaped.setup
    if extras is NO_EXTRAS and not setup.zoneout:
        return _NO_FEATURES
    ranks, offsets, times, resets = tables.addresses()
    (keep,) = _addresses([extras.keep], [(setup.directions, shaped.batch, setup.width)], alive, range(1))
    keep = keep and keep + direction * shaped.state_bytes[0]
    seed = 0 if extras.seeds is None else int(extras.seeds[direction])
    return (
        ranks,
        offsets,
        times,
        setup.layout == Layout.PACKED,
        resets,
        keep,
        seed,
        noise.threshold(setup.zoneout),
        0,
    )


def _job(
    call: Call, direction: int, given: list[int], output: int, tape: int, alive: list[Tensor]
) -> list[int]:
    """The job's fields from `steps` to `below`."""
    shaped = call.shaped
    first = 1 + shaped.states + direction * shaped.weights
    return [
        shaped.steps,
        direction,
        given[0],
        *shaped.x_strides,
        output + 4 * direction * shaped.setup.width,
        *shaped.output_strides,
        given[first],
        given[first + 1],
        given[first + 2] if shaped.matrices == 3 else 0,
        tape,
        *_features(call, direction, alive),
    ]


def _states(shaped: Shaped, addresses: list[int], direction: int) -> list[int]:
    if direction == 0:
        return addresses[: shaped.states]
    return [address and address + size for address, size in zip(addresses, shaped.state_bytes, strict=False)]


def _weights(shaped: Shaped, addresses: list[int], direction: int) -> list[int]:
    first = 1 + shaped.states + direction * shaped.weights
    return addresses[first : first + shaped.weights]


def _launch(shaped: Shaped, backward: bool, training: bool, jobs: list[list[int]]) -> None:
    for available in (threads.available(), 1):  # the second, if OpenMP grants fewer than it said
        prepared, chosen = shaped.prepared(backward, training, available)
        size, table = prepared.scratch_bytes + prepared.packed_bytes, []
        scratch = memory.scratch(size * len(jobs))
        spacing = chosen.threads if chosen.side_by_side else 0
        for index, job in enumerate(jobs):
            start = scratch.address + index * size
            table += [prepared.address, start, start + prepared.scratch_bytes, index * spacing, *job]
        if threads.run(shaped.target, prepared.kernel, table, len(jobs), chosen.threads + spacing):
            return


def forward_jobs(
    call: Call, tensors: Tensors, tape: Tensor | None, alive: list[Tensor]
) -> tuple[list[Tensor], list[list[int]]]:
    """The results, not yet filled, and a job for each direction."""
    shaped = call.shaped
    given = _addresses(tensors, shaped.shapes, alive, range(1, 1 + shaped.states))
    results = [memory.empty(shape) for shape in shaped.result_shapes]
    if call.tables.ranks is not None and shaped.setup.layout != Layout.PACKED:
        for result in (results[0], *results[1 + shaped.states :]):
            result.zero_()  # masked steps are never visited
    made = [result.data_ptr() for result in results]
    finals, jobs = made if shaped.single else made[1:], []
    for direction in range(shaped.setup.directions):
        kept = 0 if tape is None else tape.data_ptr() + 4 * direction * tape.shape[1]
        job = _job(call, direction, given, made[0], kept, alive)
        job += _NO_GRADIENTS
        job += _states(shaped, given[1:], direction)
        job += _states(shaped, finals, direction)
        job += _weights(shaped, given, direction)[shaped.matrices :]
        for record in finals[shaped.states :]:
            job += [record + 4 * direction * shaped.positions * shaped.setup.hidden, *shaped.record_strides]
        jobs.append(job)
    return results, jobs


def new_tape(call: Call) -> Tensor:
    return memory.empty((call.shaped.setup.directions, call.shaped.tape_size))


def forward(call: Call, tensors: Tensors, tape: Tensor | None = None) -> list[Tensor]:
    alive: list[Tensor] = []
    results, jobs = forward_jobs(call, tensors, tape, alive)
    _launch(call.shaped, False, tape is not None, jobs)
    return results


def forward_stack(setups: list[Setup], x: Tensor, tensors: list[Tensors]) -> list[list[Tensor]] | None:
    """Run one-way layers side by side, each a few steps behind the one below. None if that is slower.

    `tensors` are each layer's, without x. Nothing is kept for a backward pass.
    """
    call, available = begin(setups[0], NO_EXTRAS, x), threads.available()
    shaped = call.shaped
    calls = [
        Call(_shaped(shaped.target, s, x.shape[:-1], shaped.batch, shaped.steps), *call[1:]) for s in setups
    ]
    if not choose_for_stack(tuple(each.shaped.work for each in calls), available)[1]:
        return None
    layers, table, alive, below = [], [], [], 0  # type: ignore[var-annotated]
    plans = [each.shaped.prepared(False, False, 1)[0] for each in calls]
    scratch = memory.scratch(sum(prepared.scratch_bytes + prepared.packed_bytes for prepared in plans))
    start = scratch.address
    for index, (each, prepared) in enumerate(zip(calls, plans, strict=True)):
        results, (job,) = forward_jobs(each, (x, *tensors[index]), None, alive)
        job = [prepared.address, start, start + prepared.scratch_bytes, index % available, *job]
        job[Job._fields.index("below")] = below
        table += job
        layers.append(results)
        x, below, start = results[0], start, start + prepared.scratch_bytes + prepared.packed_bytes
    ran = threads.run(shaped.target, plans[0].kernel, table, len(setups), min(len(setups), available))
    return layers if ran else None


def _incoming(gradient: Tensor | None, shape: Any, alive: list[Tensor]) -> tuple[int, ...]:
    """A gradient's address and the strides before its last. A broadcast one is not expanded in memory."""
    if gradient is None:
        alive.append(_zeros(shape[-1]))
        return alive[-1].data_ptr(), *[0] * (len(shape) - 1)
    if not gradient.is_contiguous() and gradient.shape == shape:
        if 0 in gradient.stride()[:-1]:
            shape = [
                *(size if stride else 1 for size, stride in zip(shape[:-1], gradient.stride(), strict=False)),
                shape[-1],
            ]
            gradient = gradient.as_strided(shape, gradient.stride())
        elif gradient.dim() == 3 and gradient.transpose(0, 1).is_contiguous():
            address, *strides = _incoming(gradient.transpose(0, 1), (shape[1], shape[0], shape[2]), alive)
            return address, *strides[::-1]
    (address,) = _addresses([gradient], [tuple(shape)], alive, range(0))
    strides, stride = [], shape[-1]
    for size in shape[-2::-1]:
        strides.append(stride if size > 1 else 0)
        stride *= size
    return address, *strides[::-1]


@lru_cache(maxsize=64)
def _zeros(count: int) -> Tensor:
    return torch.zeros(count, dtype=torch.float32, device="cpu")


def backward(
    call: Call, tensors: Tensors, output: Tensor, tape: Tensor, gradients: Tensors, needed: Tensors
) -> list[Tensor | None]:
    """The gradients of those `tensors` that are `needed`, from the results' (None for zeros)."""
    shaped, alive = call.shaped, []  # type: ignore[var-annotated]
    setup, shapes, count = shaped.setup, shaped.result_shapes, shaped.states
    given = _addresses(tensors, shaped.shapes, alive, range(1, 1 + count))
    (outputs,) = _addresses([output], shapes[:1], alive, range(0))
    (kept,) = (
        _addresses([tape], [(setup.directions, shaped.tape_size)], alive, range(0))
        if shaped.tape_size
        else (0,)
    )
    if shaped.single:
        gradients, shapes = (None, *gradients), [shapes[0], *shapes]
    finals = _addresses(gradients[1 : 1 + count], shapes[1 : 1 + count], alive, range(count))
    from_output, *strides = _incoming(gradients[0], shapes[0], alive)
    strides = strides[::-1] if setup.layout == Layout.BATCH_MAJOR else [strides[0], strides[-1]]
    records = [
        _incoming(*pair, alive) for pair in zip(gradients[1 + count :], shapes[1 + count :], strict=True)
    ]

    results = [
        memory.empty(shape) if need else None for shape, need in zip(shaped.shapes, needed, strict=True)
    ]
    made = [0 if result is None else result.data_ptr() for result in results]
    x_gradients = (
        [results[0], *(memory.empty(shaped.shapes[0]) for _ in range(setup.directions - 1))]
        if made[0]
        else []
    )
    if call.tables.ranks is not None and setup.layout != Layout.PACKED:
        for each in x_gradients:
            each.zero_()  # type: ignore[union-attr]
    jobs = []
    for direction in range(setup.directions):
        weights = _weights(shaped, made, direction)
        job = _job(call, direction, given, outputs, kept + 4 * direction * shaped.tape_size, alive)
        job += [
            from_output + 4 * direction * setup.width,
            *strides,
            made[0] and x_gradients[direction].data_ptr(),
        ]  # type: ignore[union-attr]
        job += [*weights[: shaped.matrices], 0][:3]
        job += _states(shaped, given[1:], direction)
        job += _states(shaped, finals, direction)
        job += _weights(shaped, given, direction)[shaped.matrices :]
        for address, by_direction, *by_position in records:
            job += [address + 4 * direction * by_direction, by_position[0], by_position[-1]]
        job += _states(shaped, made[1:], direction)
        job += weights[shaped.matrices :]
        jobs.append(job)
    _launch(shaped, True, True, jobs)
    if len(x_gradients) == 2:
        x_gradients[0].add_(x_gradients[1])  # type: ignore[union-attr, arg-type]
    return results
