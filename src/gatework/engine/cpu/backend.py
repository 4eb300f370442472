"""The CPU kernels as a back end."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gatework.engine import autograd, operators
from gatework.engine.autograd import needs_gradients
from gatework.engine.backend import PLAIN_TYPES, Backend, Mode, Query, Shortcut
from gatework.engine.call import NO_MASKS, Masks, Setup, Tensors
from gatework.engine.cpu import threads
from gatework.engine.cpu.codegen.target import host
from gatework.engine.cpu.runtime import calls, pointers
from gatework.engine.cpu.runtime.heads import kernel_heads, with_kernel_heads
from gatework.engine.torch_internals import constant_to_compiler


@constant_to_compiler
def _has_kernels() -> bool:
    return host() is not None


class Cpu(Backend):
    name = device = "cpu"

    def obstacle(self, query: Query) -> str:
        x = query.x
        if query.mode == Mode.TRANSFORM:
            return "torch.func and forward-mode derivatives need torch's own operations"
        if not x.is_cpu:
            return f"the fused kernels run on the CPU, and the input is on {x.device}"
        if x.dtype not in (torch.float32, torch.float64):
            return f"the fused kernels take float32 or float64, and the input is {x.dtype}"
        if x.numel() == 0:
            return "the batch is empty"
        if query.mode == Mode.JIT_TRACE:
            return "torch.jit.trace records only torch's own operators"
        return "" if _has_kernels() else "there are no fused kernels for this processor"

    def run(self, setup: Setup, masks: Masks, tensors: Tensors) -> Sequence[Tensor]:
        setup, tensors = with_kernel_heads(setup, tensors)
        call, alive = calls.begin(setup, masks, tensors[0]), list[Any]()
        return autograd.run(call, calls.addresses(call.plan, tensors, alive), tensors)

    def run_in_graph(self, setup: Setup, masks: Masks, tensors: Tensors) -> Sequence[Tensor]:
        setup, tensors = with_kernel_heads(setup, tensors)
        return operators.run(setup, masks, tensors, needs_gradients(tensors))

    def run_stack(self, setups: list[Setup], x: Tensor, tensors: list[Tensors]) -> list[list[Tensor]] | None:
        if threads.available() == 1 or needs_gradients([x, *(each for layer in tensors for each in layer)]):
            return None
        merged = list(map(with_kernel_heads, setups, tensors))
        return calls.forward_as_wavefront([setup for setup, _ in merged], x, [own for _, own in merged])

    def shortcut(self, setup: Setup, x: Tensor) -> Shortcut | None:
        if setup.heads != kernel_heads(setup) or setup.outline.extras:
            return None
        call = calls.begin(setup, NO_MASKS, x)
        shapes, first_weight = call.plan.shapes, 1 + call.plan.states

        def run(tensors: Tensors) -> Sequence[Tensor] | None:
            if len(tensors) != len(shapes):
                return None
            try:
                given = pointers.if_ready(tensors, shapes, call.plan.dtype)
                if given is None and PLAIN_TYPES.issuperset(map(type, tensors)):
                    given = pointers.of(tensors, shapes, call.plan.dtype, alive := list[Any]())  # noqa: F841
            except RuntimeError:  # another shape or dtype, or no storage
                return None
            if given is None or 0 in given[first_weight:]:
                return None
            return autograd.run(call, given, tensors)

        return run

    def describe(self, query: Query) -> str:
        plan = calls.begin(query.setup._replace(heads=kernel_heads(query.setup)), query.masks, query.x).plan
        schedule = plan.schedule(needs_gradients([query.x, *query.others]), threads.available())
        return f"fused CPU kernels ({plan.target.summary(query.setup.precision)}), {schedule.summary()}"


BACKEND = Cpu()
