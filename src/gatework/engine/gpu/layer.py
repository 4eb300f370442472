"""One call of one layer. Its tensors are checked here, before a kernel sees them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gatework.engine.call import Layout, Masks, Setup, Tensors
from gatework.engine.gpu import calls, card, first_use
from gatework.engine.gpu.plan import KernelError, Plan, plan_for
from gatework.engine.gpu.recompute import Recomputed
from gatework.engine.gpu.spec import Spec, spec_for
from gatework.engine.gpu.steps import sizes_of, steps_of


def specs_for(
    setup: Setup, masks: Masks, x: Tensor, extras: Tensors, training: bool, tf32: bool
) -> list[Spec]:
    """One, or under `recompute` one for each pass."""
    spec = spec_for(setup, masks, x.dtype, extras, training, tf32)
    if setup.recompute and training and setup.layout != Layout.SINGLE_STEP:
        return [spec.for_segments(False), spec.for_segments(True)]
    return [spec]


class Layer:
    """A call and its kernels. `forward` and `backward` give None if those fail to launch."""

    def __init__(
        self, setup: Setup, masks: Masks, x: Tensor, extras: Tensors, training: bool, tf32: bool
    ) -> None:
        self.setup, self.masks, self.batch = setup, masks, sizes_of(setup.layout, masks, x)[1]
        found = card.card_for(x.device)
        if found is None:
            raise RuntimeError(f"the Triton kernels run on an NVIDIA GPU, and the input is on {x.device}")
        specs = specs_for(setup, masks, x, extras, training, tf32)
        self.plans: list[Plan] = [plan_for(spec, self.batch, found, x.device) for spec in specs]
        self._prepared: Any = None

    def obstacle(self) -> str:
        for plan in self.plans:
            if reason := first_use.obstacle(plan):
                return reason
        return ""

    def mismatch(self, tensors: Tensors) -> str:
        """What is wrong with the tensors' shapes, dtypes or devices, or ""."""
        plan, setup, x = self.plans[0], self.setup, tensors[0]
        leading = x.shape[:-1]
        shapes = [
            (*leading, setup.inputs),
            *setup.state_shapes(self.batch),
            *[(*leading, setup.hidden)] * (plan.first_weight - plan.first_extra),
            *plan.weight_shapes * (setup.directions // plan.spec.directions),
        ]
        if len(tensors) != len(shapes) or len(leading) != (2 if setup.layout <= Layout.BATCH_MAJOR else 1):
            return f"expected {len(shapes)} tensors in the layer's layout, got {len(tensors)}, x of {x.shape}"
        return mismatch(tensors, shapes, x, range(1, plan.first_extra))

    def forward(self, tensors: Tensors) -> tuple[list[Tensor], Tensor] | None:
        """The results, and the tape."""
        tensors = _in_memory(tensors)
        try:
            with torch.cuda.device(self.plans[0].device_index):
                prepared = self._prepare(tensors[0])
                if isinstance(prepared, Recomputed):
                    return prepared.forward(tensors)
                return calls.forward(self.plans[0], prepared, tensors)
        except KernelError as error:
            first_use.reject(self.plans[0], error)
            return None

    def backward(
        self, tensors: Tensors, tape: Tensor, gradients: Tensors, needed: Sequence[bool]
    ) -> list[Tensor | None] | None:
        tensors, gradients = _in_memory(tensors), _in_memory(gradients)
        try:
            with torch.cuda.device(self.plans[0].device_index):
                prepared = self._prepare(tensors[0])
                if isinstance(prepared, Recomputed):
                    return prepared.backward(tensors, tape, gradients, needed)
                return calls.backward(self.plans[0], prepared, tensors, tape, gradients, needed)
        except KernelError as error:
            first_use.reject(self.plans[-1], error)
            return None

    def _prepare(self, x: Tensor) -> Any:
        if self._prepared is None and len(self.plans) > 1:
            self._prepared = Recomputed(self.plans, self.setup, self.masks, x)
        elif self._prepared is None:
            self._prepared = steps_of(self.setup, self.masks, x, self.batch)
        return self._prepared


def _in_memory(tensors: Tensors) -> Tensors:
    """torch has lazy zeros, which have no memory, and lazy negations, whose memory has the other sign."""
    return [
        each
        if each is None or (each.data_ptr() and not each.is_neg())
        else each.new_empty(each.shape).copy_(each)
        for each in tensors
    ]


def mismatch(tensors: Tensors, shapes: Sequence[tuple[int, ...]], like: Tensor, optional: range) -> str:
    dtype, device = like.dtype, like.device
    for index, (tensor, shape) in enumerate(zip(tensors, shapes, strict=True)):
        if tensor is None:
            if index not in optional:
                return f"expected a tensor of shape {shape}, got None"
        elif tensor.shape != shape or tensor.dtype is not dtype or tensor.device != device:
            found = f"{tuple(tensor.shape)}, {tensor.dtype} on {tensor.device}"
            return f"expected a tensor of shape {shape}, {dtype} on {device}, got {found}"
        elif tensor.layout is not torch.strided or not tensor.untyped_storage().nbytes():
            return f"a tensor of shape {shape} is sparse, or its memory has been freed"
    return ""
