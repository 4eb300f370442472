"""No test can cover every card, so on first use kernels run a few steps beside the reference."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from math import sqrt
from typing import Any

import torch
from torch import Tensor

from gatework.engine import reference
from gatework.engine.call import Layout, Masks, Tensors
from gatework.engine.gpu import calls
from gatework.engine.gpu.card import is_capturing
from gatework.engine.gpu.plan import KernelError, Plan
from gatework.engine.gpu.steps import steps_of

STEPS = 3
PATIENCE = 1 << 20
_ZONEOUT = 0.25
_TF32_ERROR = 2**-9  # of a product whose factors were both cut to 10 bits
# Rounding can put a value on the other side of a cell's threshold, but hardly in each of several trials.
_TRIALS = 3

_lock = threading.Lock()
_warned: set[torch.device] = set()


def obstacle(plan: Plan) -> str:
    """Why the plan's kernels must not run now, or ""."""
    if not plan.is_checked:
        if is_capturing(plan.device):
            return (
                "the Triton kernels are checked on first use, which must come before a CUDA graph's capture"
            )
        with _lock:
            if not plan.is_checked:
                _check(plan)
    return plan.failure


def reject(plan: Plan, error: Exception) -> None:
    """Never use the plan again. Each device gives one warning."""
    lines = str(error).strip().splitlines() or [""]
    what = (
        str(error)
        if isinstance(error, KernelError)
        else f"could not be built ({type(error).__name__}: {lines[-1]})"
    )
    plan.failure, plan.is_checked = f"the Triton kernels for this layer {what}", True
    if plan.device not in _warned:
        _warned.add(plan.device)
        warnings.warn(
            f"On {plan.geometry.card.name}, {plan.failure}. Such calls go to cuDNN or the reference loop "
            "instead; gatework.explain gives each layer's path.",
            RuntimeWarning,
            stacklevel=2,
        )


def _check(plan: Plan) -> None:
    # A new thread has none of the caller's modes: autocast, inference, checkpointing's hooks, a compiler.
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(_load_and_compare, plan).result()
    except torch.OutOfMemoryError:
        raise  # it says nothing about the kernels
    except Exception as error:  # Triton, ptxas, the C compiler and the driver each have their own
        reject(plan, error)
    plan.is_checked = True


def _load_and_compare(plan: Plan) -> None:
    # The caller may be autograd's own thread for this device, so the backward pass must not be left to that.
    with torch.cuda.device(plan.device_index), torch.autograd.set_multithreading_enabled(False):
        plan.load()
        if not any(_agrees(plan, _Random(plan, seed)) for seed in range(_TRIALS)):
            raise KernelError("disagree with the reference loop")


class _Random:
    """A made-up call that fills the grid, and gives one team a second block of rows."""

    def __init__(self, plan: Plan, seed: int) -> None:
        self._device, self._dtype = plan.device, plan.spec.dtype
        self._generator = torch.Generator(plan.device).manual_seed(seed)  # torch's own is left alone
        spec, geometry = plan.spec, plan.geometry
        loops = [plan.forward, plan.backward] if spec.training else [plan.forward]
        blocks = [1 + (each.partition.room[0] if geometry.cooperates else 1) for each in loops]
        rows = max(n * each.partition.tiles.rows for n, each in zip(blocks, loops, strict=True))
        batch = self.batch = max(rows - 1, 2)
        sizes = [batch, batch - 1, (batch + 1) // 2]
        leading = {
            Layout.TIME_MAJOR: (STEPS, batch),
            Layout.BATCH_MAJOR: (batch, STEPS),
            Layout.PACKED: (sum(sizes),),
            Layout.SINGLE_STEP: (batch,),
        }[spec.layout]
        self.setup = plan.setup._replace(zoneout=_ZONEOUT)
        self.masks = Masks(
            batch_sizes=torch.tensor(sizes, device="cpu") if spec.packed else None,
            mask=self.uniform((STEPS, batch)) > 0.25 if spec.masked else None,
            reset=self.uniform((STEPS, batch)) < 0.25 if spec.resets else None,
            keep=2 * self.uniform((spec.directions, batch, spec.width)).round().float()
            if spec.variant.dropped
            else None,
            seeds=torch.arange(spec.directions, dtype=torch.int32, device=plan.device),
        )
        # Positive, in case the cell divides by one or takes its logarithm.
        states = [self.uniform(shape, 0.25) for shape in self.setup.state_shapes(batch)]
        extras = [
            self.uniform((*leading, spec.hidden if is_wide else 1), 0.25) for is_wide in spec.wide_extras
        ]
        weights = [
            self.uniform(shape, 0.25) if len(shape) == 1 else self.uniform(shape, -1) * (1.5 / sqrt(shape[1]))
            for shape in plan.weight_shapes
        ]
        extras = [extra.expand(*leading, spec.hidden) for extra in extras]
        self.tensors = [self.uniform((*leading, spec.inputs), -1), *states, *extras, *weights]
        self.gradients = [self.uniform(shape, -1) for shape in self.setup.result_shapes(leading, batch)]

    def uniform(self, shape: Any, low: float = 0) -> Tensor:
        values = torch.empty(shape, dtype=torch.float32, device=self._device)
        return values.uniform_(low, 1, generator=self._generator).to(self._dtype)


def _agrees(plan: Plan, call: _Random) -> bool:
    """To within a few times what rounding the inputs does to the reference itself."""
    timed_out = torch.zeros(1, dtype=torch.int32, device=plan.device)
    steps = steps_of(call.setup, call.masks, call.tensors[0], call.batch)
    steps.arguments.update(timed_out=timed_out, patience=PATIENCE)
    results, tape = calls.forward(plan, steps, call.tensors)
    found: list[Any] = results
    if plan.spec.training:
        found += calls.backward(plan, steps, call.tensors, tape, call.gradients, [True] * len(call.tensors))
    if timed_out.item():
        raise KernelError("could not run all their programs at once")

    rounding = max(torch.finfo(plan.spec.narrow).eps, torch.finfo(plan.spec.dtype).eps, _TF32_ERROR)
    exact = [tensor.float() for tensor in call.tensors]
    rounded = [tensor * (1 + rounding * call.uniform(tensor.shape, -1).float()) for tensor in exact]
    excesses = []
    for ours, right, near in zip(
        found, _by_reference(plan, call, exact), _by_reference(plan, call, rounded), strict=True
    ):
        counts = right.isfinite() & near.isfinite()
        error, spread, size = (
            torch.where(counts, each, 0).double().norm() for each in (ours - right, near - right, right)
        )
        excesses.append(error - 4 * (spread + rounding * (size + 0.01 * sqrt(right.numel()))))
    return bool((torch.stack(excesses) <= 0).all())


def _by_reference(plan: Plan, call: _Random, tensors: Tensors) -> list[Tensor]:
    leaves = [tensor.detach().requires_grad_(plan.spec.training) for tensor in tensors]
    results = reference.run(call.setup, call.masks, leaves)
    if not plan.spec.training:
        return list(results)
    # A sum has a gradient even if some results depend on nothing.
    total = sum((result * gradient).sum() for result, gradient in zip(results, call.gradients, strict=True))
    gradients = torch.autograd.grad(total + 0 * leaves[0].sum(), leaves, materialize_grads=True)
    return [*(result.detach() for result in results), *gradients]
