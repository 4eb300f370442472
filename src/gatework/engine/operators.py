"""The fused kernels as `torch.library` operators, for `torch.compile` and other tracers.

A layer is one node of the graph, so compile time does not depend on the number of steps.
"""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from gatework.base.import_hooks import when_imported
from gatework.cells import Variant
from gatework.engine.autograd import for_higher_order
from gatework.engine.call import Masks, Setup, Tensors
from gatework.engine.cpu.codegen.target import required_host
from gatework.engine.cpu.runtime import calls
from gatework.engine.cpu.runtime.call_plan import tape_size

SETUP_SCHEMA = "str cell, int[] variant, int[] numbers, str precision, float zoneout"
MASKS_SCHEMA = ", ".join(f"Tensor? {name}" for name in Masks._fields)
SHARED_ARGUMENTS = 5 + len(Masks._fields)  # arguments before the differentiable ones


def arguments(setup: Setup, masks: Masks) -> tuple[Any, ...]:
    """What the operators take first. A schema has no room for our own types."""
    variant, numbers = [int(flag) for flag in setup.variant], [int(number) for number in setup[2:-2]]
    return setup.cell, variant, numbers, setup.precision, setup.zoneout, *masks


def parse(
    cell: str, variant: list[Any], numbers: list[Any], precision: str, zoneout: float, *rest: Any
) -> Any:
    setup = Setup(cell, Variant(*variant), *numbers, precision, zoneout)  # type: ignore[call-arg]
    return setup, Masks(*rest[: len(Masks._fields)]), *rest[len(Masks._fields) :]


@torch.library.custom_op(
    "gatework::layer",
    mutates_args=(),
    schema=f"({SETUP_SCHEMA}, {MASKS_SCHEMA}, Tensor[] tensors, bool training) -> Tensor[]",
)
def layer(*args: Any) -> list[Tensor]:
    """The results, and last the tape, which is empty unless `training`."""
    setup, masks, tensors, training = parse(*args)
    call = calls.begin(setup, masks, tensors[0])
    if not training:
        return [*calls.infer(call, tensors), tensors[0].new_empty(0)]
    tape, alive = call.plan.new_tape(), list[Any]()
    # Parts stay unwritten. Nothing reads them but `opcheck`, so only a small tape is cleared.
    if tape.numel() < 1 << 18:
        tape.zero_()
    return [*calls.forward(call, calls.addresses(call.plan, tensors, alive), tape), tape]


@layer.register_fake
def _(*args: Any) -> list[Tensor]:
    setup, _, tensors, training = parse(*args)
    x, batch = tensors[0], tensors[1].shape[-2]
    positions = x.numel() // x.shape[-1]
    tape = (
        (setup.directions, tape_size(required_host(), setup, positions, batch, x.dtype)) if training else (0,)
    )
    return [x.new_empty(shape) for shape in (*setup.result_shapes(x.shape[:-1], batch), tape)]


@torch.library.custom_op(
    "gatework::layer_backward",
    mutates_args=(),
    schema=f"({SETUP_SCHEMA}, {MASKS_SCHEMA}, Tensor[] tensors, Tensor output, Tensor tape, "
    "Tensor?[] gradients, bool[] needed) -> Tensor[]",
)
def layer_backward(*args: Any) -> list[Tensor]:
    setup, masks, tensors, output, tape, gradients, needed = parse(*args)
    call, alive = calls.begin(setup, masks, tensors[0]), list[Any]()
    found = calls.backward(
        call,
        calls.addresses(call.plan, (*tensors, tape, output), alive),
        gradients,
        needed,
    )
    return [gradient for gradient in found if gradient is not None]


@layer_backward.register_fake
def empty_gradients(*args: Any) -> list[Tensor]:
    return [
        each.new_empty(each.shape)
        for each, need in zip(args[SHARED_ARGUMENTS], args[-1], strict=True)
        if need
    ]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.settings, ctx.needed = inputs[:5], [tensor.requires_grad for tensor in inputs[SHARED_ARGUMENTS]]
    ctx.taped = inputs[-1]
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(output[-1])
    ctx.save_for_backward(*inputs[5:SHARED_ARGUMENTS], output[0], output[-1], *inputs[SHARED_ARGUMENTS])


def _differentiate(ctx: Any, gradients: list[Tensor | None]) -> tuple[Any, ...]:
    saved, count = ctx.saved_tensors, len(Masks._fields)
    output, tape, *tensors = saved[count:]
    setup, masks = parse(*ctx.settings, *saved[:count])
    if torch.is_grad_enabled():
        return (
            *[None] * SHARED_ARGUMENTS,
            for_higher_order(setup, masks, tensors, gradients[:-1], ctx.needed),
            None,
        )
    if not ctx.taped:  # exported under `no_grad`
        setup = setup._replace(precision="fp32")
        output, *_, tape = layer(*arguments(setup, masks), tensors, True)
    found = iter(layer_backward(*arguments(setup, masks), tensors, output, tape, gradients[:-1], ctx.needed))
    return *[None] * SHARED_ARGUMENTS, [next(found) if need else None for need in ctx.needed], None


layer.register_autograd(_differentiate, setup_context=_save)


def product_flops(setup: Setup, positions: int, needed: Sequence[bool] | None = None) -> int:
    """Of a call's matrix products, or with `needed` of its backward pass. Padding counts as steps."""
    shapes = setup.weight_shapes() * setup.directions
    sizes = [prod(shape) if len(shape) == 2 else 0 for shape in shapes]
    total = sum(sizes)
    if needed is not None:
        total += sum(size for size, need in zip(sizes, needed[-len(sizes) :], strict=True) if need)
        total -= 0 if needed[0] else setup.directions * sizes[0]
    return 2 * positions * total


def count_flops(forward: Any, backward: Any) -> None:
    """Teach `FlopCounterMode` a back end's two operators."""

    def count(*args: Any, out_shape: Any, backward: bool) -> int:
        setup, _, shapes, *rest = parse(*args)
        return product_flops(setup, prod(shapes[0][:-1]), rest[-1] if backward else None)

    def register(flop_counter: Any) -> None:
        flop_counter.register_flop_formula(forward)(partial(count, backward=False))
        flop_counter.register_flop_formula(backward)(partial(count, backward=True))

    when_imported("torch.utils.flop_counter", register)


count_flops(torch.ops.gatework.layer, torch.ops.gatework.layer_backward)


def run(setup: Setup, masks: Masks, tensors: Tensors, training: bool) -> list[Tensor]:
    """Initial states must be tensors here, since they give the batch size of packed input."""
    return layer(*arguments(setup, masks), list(tensors), training)[:-1]
