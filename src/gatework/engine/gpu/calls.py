"""What the host does for one layer's forward and backward pass. It never waits for the device.

Forwards: pack the weights, multiply the input, run the time loop. Backwards: run the time loop, multiply
for each gradient, unpack. Where programs wait for each other, one more launch clears where they meet.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from gatework.engine.call import Layout, Tensors
from gatework.engine.gpu.blas import multiply
from gatework.engine.gpu.geometry import Buffer, Geometry, ceil_div
from gatework.engine.gpu.plan import Launchable, Plan
from gatework.engine.gpu.steps import Steps, aligned

_tape_layout = lru_cache(maxsize=256)(Geometry.tape)
_scratch_layout = lru_cache(maxsize=256)(Geometry.scratch)


def forward(plan: Plan, steps: Steps, tensors: Tensors) -> tuple[list[Tensor], Tensor]:
    """The output, the final states and the records; and the tape. The caller has checked `tensors`."""
    x, spec = tensors[0], plan.spec
    buffers, size = _tape_layout(plan.geometry, steps.positions, steps.batch)
    tape = x.new_empty(size, dtype=spec.narrow)
    values = _views(tape, buffers) | steps.arguments | _extras(plan, tensors)
    for index, weight in enumerate(tensors[plan.first_weight :]):
        values[f"weight{index}"] = weight.contiguous()
    plan.pack.launch((plan.pack.programs, 1, 1), values)
    multiply(_input_rows(plan, steps, x), values["input_matrix"].t(), values["sums"], spec.tf32)

    results = [x.new_empty(shape) for shape in plan.setup.result_shapes(steps.leading, steps.batch)]
    named = _by_role(plan, results)
    values["output"] = named[0]
    for index in range(plan.first_extra - 1):
        values[f"initial{index}"], values[f"final{index}"] = aligned(tensors[1 + index]), named[1 + index]
    for index, record in enumerate(named[plan.first_extra :]):
        values[f"record{index}"] = record
    _run_time_loop(plan.forward, steps, values, x)
    return results, tape


def backward(
    plan: Plan, steps: Steps, tensors: Tensors, tape: Tensor, gradients: Tensors, needed: Sequence[bool]
) -> list[Tensor | None]:
    """The gradients of the `needed` tensors, from those of the results, of which any may be None."""
    x, spec, geometry = tensors[0], plan.spec, plan.geometry
    row_blocks = ceil_div(steps.batch, plan.backward.partition.tiles.rows)
    buffers, size = _scratch_layout(geometry, steps.positions, row_blocks)
    values = _views(tape, _tape_layout(geometry, steps.positions, steps.batch)[0])
    values |= _views(tape.new_empty(size), buffers) | steps.arguments | _extras(plan, tensors)
    found: list[Any] = [None] * len(tensors)

    named = _by_role(plan, [aligned(gradient) for gradient in gradients])
    values["output_gradient"] = named[0]
    for index in range(plan.first_extra - 1):
        found[1 + index] = x.new_empty(tensors[1 + index].shape) if needed[1 + index] else None
        values[f"initial_gradient{index}"], values[f"final_gradient{index}"] = (
            found[1 + index],
            named[1 + index],
        )
    for index, gradient in enumerate(named[plan.first_extra :]):
        values[f"record_gradient{index}"] = gradient
    extras = range(plan.first_extra, plan.first_weight)
    for index in extras:
        found[index] = x.new_empty(spec.directions, *tensors[index].shape) if needed[index] else None
        values[f"extra_gradient{index - plan.first_extra}"] = found[index]
    _run_time_loop(plan.backward, steps, values, x)

    for index in extras:
        if needed[index]:
            found[index] = found[index][0] if spec.directions == 1 else found[index].sum(0, dtype=x.dtype)
    if needed[0]:
        rows = tape.new_empty(steps.positions, spec.inputs)
        multiply(values["input_gradient"], values["input_matrix"], rows, spec.tf32)
        rows = (
            rows.view(steps.steps, steps.batch, -1).transpose(0, 1)
            if spec.batch_major
            else rows.view(x.shape)
        )
        found[0] = rows.contiguous().to(x.dtype)
    if True in needed[plan.first_weight :]:
        _multiply_weight_gradients(plan, steps, x, values, needed[plan.first_weight :])
        for index, shape in enumerate(plan.weight_shapes):
            values[f"weight{index}"] = gradient = x.new_empty(shape)
            found[plan.first_weight + index] = gradient if needed[plan.first_weight + index] else None
        values["row_blocks"] = row_blocks
        plan.unpack.launch((plan.unpack.programs, 1, 1), values)
    return found


def _multiply_weight_gradients(
    plan: Plan, steps: Steps, x: Tensor, values: dict[str, Any], needed: Sequence[bool]
) -> None:
    geometry, tf32, each = plan.geometry, plan.spec.tf32, len(needed) // plan.spec.directions
    if True in needed[::each]:
        multiply(
            values["input_gradient"].t(), _input_rows(plan, steps, x), values["input_matrix_gradient"], tf32
        )
    for name, matrix in geometry.matrices.items():
        if True not in needed[matrix.weight :: each]:
            continue
        left, right = values[geometry.gradient_of(matrix)].t(), values[f"{name}_operand"]
        out, lanes = values[f"{name}_matrix_gradient"], geometry.lanes
        if lanes == 1:
            multiply(left, right, out, tf32)
        elif lanes == 2:  # cuBLAS shares a long sum among multiprocessors only in a single product
            for own_left, own_right, own in zip(left.chunk(2), right.chunk(2, 1), out.chunk(2), strict=True):
                multiply(own_left, own_right, own, tf32)
        else:
            right = right.unflatten(1, (lanes, -1)).transpose(0, 1)
            torch.bmm(left.unflatten(0, (lanes, -1)), right, out=out.unflatten(0, (lanes, -1)))


def _run_time_loop(loop: Launchable, steps: Steps, values: dict[str, Any], like: Tensor) -> None:
    launches, geometry = loop.partition.launches(steps.batch), loop.partition.geometry
    if geometry.cooperates:
        teams = launches[0][1][1] * geometry.lanes
        values["meeting"] = like.new_zeros(teams * loop.partition.team_words, dtype=torch.int32)
        if loop.partial_floats:
            values["partials"] = like.new_empty(teams * loop.partial_floats, dtype=torch.float32)
    for values["first_lane"], grid in launches:
        loop.launch(grid, values)


def _by_role(plan: Plan, results: list[Any]) -> list[Any]:
    """A single step has no output besides its states."""
    return [None, *results] if plan.spec.layout == Layout.SINGLE_STEP else results


def _views(memory: Tensor, buffers: list[Buffer]) -> dict[str, Any]:
    wide = memory if memory.dtype is torch.float32 else memory.view(torch.float32)
    views = {}
    for name, rows, columns, start, is_float32 in buffers:
        base = wide if is_float32 else memory
        views[name] = base.as_strided((rows, columns), (columns, 1), base.storage_offset() + start)
    return views


def _input_rows(plan: Plan, steps: Steps, x: Tensor) -> Tensor:
    """(positions, I), time-major and narrow, with zeros for masked steps, which may hold NaN."""
    x = x.transpose(0, 1) if plan.spec.batch_major else x
    if steps.present is not None:
        x = torch.where(steps.present[..., None], x, 0)
    if x.dtype is not plan.spec.narrow:
        x = x.to(plan.spec.narrow, memory_format=torch.contiguous_format)
    return x.reshape(steps.positions, -1)


def _extras(plan: Plan, tensors: Tensors) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for index, extra in enumerate(tensors[plan.first_extra : plan.first_weight]):
        if plan.spec.wide_extras[index] and extra.stride(-1) != 1:
            extra = extra.contiguous()
        # With one leading axis, a step's offset counts rows.
        step, row = extra.stride(0), extra.stride(-2)
        step, row = (row, step) if plan.spec.batch_major else (step, row)
        values |= {f"extra{index}": extra, f"extra{index}_step_stride": step, f"extra{index}_row_stride": row}
    return values
