"""A linear layer on oneDNN. torch's default library runs at half speed on AMD processors."""

from typing import Any

import torch
from torch import Tensor, nn

_FEWEST_PRODUCTS = 2**22  # below this many multiply-adds, setting oneDNN up costs more than it saves
_AVAILABLE = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)


def _product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """a @ b.T + bias"""
    return torch.ops.mkldnn._linear_pointwise(a, b, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        grad = grad.contiguous()
        product = nn.functional.linear if torch.is_grad_enabled() else _product  # for second derivatives
        for_x, for_weight, for_bias = ctx.needs_input_grad
        grad_weight = None
        if for_weight:  # oneDNN copies a transposed first operand, so that one is the narrower
            wide = grad.shape[1] > x.shape[1]
            grad_weight = product(x.T, grad.T).T if wide else product(grad.T, x.T)
        return product(grad, weight.T) if for_x else None, grad_weight, grad.sum(0) if for_bias else None


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, which also serves whatever oneDNN does not suit, such as an export."""
    if (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or not (_AVAILABLE and x.is_cpu and x.dtype is weight.dtype is torch.float32)
        or torch.is_autocast_enabled("cpu")
        or x.numel() * len(weight) < _FEWEST_PRODUCTS
    ):
        return nn.functional.linear(x, weight, bias)
    rows = x.reshape(-1, x.shape[-1]).contiguous()
    return _Linear.apply(rows, weight.contiguous(), bias).view(*x.shape[:-1], -1)


class Dense(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)
