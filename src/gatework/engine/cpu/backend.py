"""The CPU kernels as a back end."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gatework.engine import autograd, operators
from gatework.engine.autograd import needs_gradients
from gatework.engine.backend import PLAIN_TYPES, Backend, Mode, Query, Shortcut
from gatework.engine.call import NO_MASKS, Masks, Setup, Tensors
from gatework.engine.cpu import threads
from gatework.engine.cpu.codegen.target import host
from gatework.engine.cpu.runtime import calls, unrolled
from gatework.engine.cpu.runtime.call_plan import HALF_DTYPES
from gatework.engine.cpu.runtime.heads import kernel_heads, with_kernel_heads
from gatework.engine.torch_internals import constant_to_compiler


@constant_to_compiler
def _has_kernels() -> bool:
    return host() is not None


def _for_dtype(setup: Setup, dtype: torch.dtype) -> Setup:
    """bfloat16 weights lose nothing in bfloat16 products."""
    return (
        setup._replace(precision="bf16") if dtype is torch.bfloat16 and setup.precision == "fp32" else setup
    )


def _in_float32(
    run: Callable[[Setup, Masks, Tensors], Sequence[Tensor]], setup: Setup, masks: Masks, tensors: Tensors
) -> Sequence[Tensor]:
    """For 16-bit tensors. Sums, gates and states are float32 within a call."""
    widened = [None if tensor is None else tensor.float() for tensor in tensors]
    return [result.to(tensors[0].dtype) for result in run(setup, masks, widened)]


def _repeat(call: calls.Call, tensors: Tensors) -> Sequence[Tensor] | None:
    """A shortcut's results, or None if the tensors do not suit the call."""
    plan = call.plan
    for function in plan.forwards.functions:
        if results := function(call, tensors):
            return results
    trains = needs_gradients(tensors)
    if trains and (len(plan.setups) > 1 or plan.stored_dtype is not plan.dtype):
        return None
    try:
        given = None if plan.keeps_weights else plan.checker.if_ready(tensors)
        if given is None:
            if len(tensors) != len(plan.shapes) or not PLAIN_TYPES.issuperset(map(type, tensors)):
                return None
        elif 0 in given[plan.first_weight :]:
            return None
        if trains:
            results = autograd.run(call, tensors, given)
        else:
            results = calls.forward(call, given) if given else calls.infer(call, tensors)
    except RuntimeError:  # another shape, dtype or device, for which the layer has the words
        return None
    plan.forwards.missed(unrolled.forward, call, tensors, autograd.record if trains else None)
    return results


class Cpu(Backend):
    name = device = "cpu"

    def obstacle(self, query: Query) -> str:
        x = query.x
        if query.mode == Mode.TRANSFORM:
            return "torch.func and forward-mode derivatives need torch's own operations"
        if not x.is_cpu:
            return f"the fused kernels run on the CPU, and the input is on {x.device}"
        if x.dtype not in (torch.float32, torch.float64, *HALF_DTYPES):
            return f"the fused kernels take real floats of 16 to 64 bits, and the input is {x.dtype}"
        if x.numel() == 0:
            return "the batch is empty"
        if query.mode == Mode.JIT_TRACE:
            return "torch.jit.trace records only torch's own operators"
        return "" if _has_kernels() else "there are no fused kernels for this processor"

    def run(self, setup: Setup, masks: Masks, tensors: Tensors) -> Sequence[Tensor]:
        setup, tensors = with_kernel_heads(_for_dtype(setup, tensors[0].dtype), tensors)
        if not needs_gradients(tensors):
            return calls.infer(calls.begin(setup, masks, tensors[0]), tensors)
        if tensors[0].dtype in HALF_DTYPES:
            return _in_float32(self.run, setup, masks, tensors)
        return autograd.run(calls.begin(setup, masks, tensors[0]), tensors)

    def run_in_graph(self, setup: Setup, masks: Masks, tensors: Tensors) -> Sequence[Tensor]:
        setup, tensors = with_kernel_heads(_for_dtype(setup, tensors[0].dtype), tensors)
        if tensors[0].dtype in HALF_DTYPES:
            return _in_float32(self.run_in_graph, setup, masks, tensors)
        return operators.run(setup, masks, tensors, needs_gradients(tensors))

    def run_stack(self, setup: Setup, masks: Masks, tensors: Tensors, layers: int) -> Sequence[Tensor] | None:
        if setup.heads != kernel_heads(setup) or needs_gradients(tensors):
            return None
        return calls.infer(
            calls.begin(_for_dtype(setup, tensors[0].dtype), masks, tensors[0], layers), tensors
        )

    def shortcut(self, setup: Setup, x: Tensor) -> Shortcut | None:
        return self.stack_shortcut(setup, x, 1)

    def stack_shortcut(self, setup: Setup, x: Tensor, layers: int) -> Shortcut | None:
        if setup.heads != kernel_heads(setup) or setup.outline.extras:
            return None
        shape, dtype = x.shape, x.dtype
        call: calls.Call | None = None  # planned at first use, since many shapes never recur

        def run(tensors: Tensors) -> Sequence[Tensor] | None:
            nonlocal call
            if call is None:
                call = calls.begin(
                    _for_dtype(setup, dtype), NO_MASKS, torch.empty(shape, dtype=dtype, device="meta"), layers
                )
            return _repeat(call, tensors)

        return run

    def packed_shortcut(self, setup: Setup, x: Tensor, layers: int) -> Shortcut | None:
        if setup.heads != kernel_heads(setup) or x.dtype in HALF_DTYPES:
            return None
        latest: tuple[list[int], calls.Call] | None = None  # a decoder's batch sizes often stay the same

        def run(given: Tensors) -> Sequence[Tensor] | None:
            nonlocal latest
            *tensors, batch_sizes = given
            if type(batch_sizes) is not Tensor or batch_sizes.dtype is not torch.int64:
                return None
            if layers > 1 and needs_gradients(tensors):
                return None
            known, sizes = latest, batch_sizes.tolist()
            if known is None or known[0] != sizes:
                # A backward pass may read the sizes after the caller has changed theirs in place.
                masks = Masks(batch_sizes.clone())
                try:
                    known = latest = sizes, calls.begin(setup, masks, tensors[0], layers)
                except RuntimeError:  # the layer has the words for what is wrong
                    return None
            return _repeat(known[1], tensors)

        return run

    def describe(self, query: Query) -> str:
        setup = _for_dtype(query.setup, query.x.dtype)._replace(heads=kernel_heads(query.setup))
        training = needs_gradients([query.x, *query.others])
        plan = calls.begin(setup, query.masks, query.x, 1 if training else query.layers).plan
        mode = plan.mode(training, training, plan.keeps_weights and not training)
        schedules, is_wavefront = plan.schedules(mode, threads.available())
        products = plan.target.summary(
            setup.precision if mode.precision == plan.precision else mode.precision
        )
        sharing = "layers side by side, a thread each" if is_wavefront else schedules[0].summary()
        return f"fused CPU kernels ({products}), {sharing}"


BACKEND = Cpu()
