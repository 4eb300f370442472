"""A linear layer on oneDNN. torch's default library runs at half speed on AMD processors."""

from typing import Any

import torch
from torch import Tensor, nn

_FEWEST_PRODUCTS = 2**22  # below this many multiply-adds, setting oneDNN up costs more than it saves
_ROWS = 32  # oneDNN generates and keeps code for each shape, so rows are padded to a multiple of this
_AVAILABLE = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)


def _product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """a @ b.T + bias"""
    return torch.ops.mkldnn._linear_pointwise(a, b, bias, "none", [], "")


def _padded(x: Tensor) -> Tensor:
    missing = -len(x) % _ROWS
    return torch.cat([x, x.new_zeros(missing, x.shape[1])]) if missing else x.contiguous()


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padded = _padded(x)
        ctx.save_for_backward(x, padded, weight)
        return _product(padded, weight, bias).resize_(len(x), len(weight))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, padded, weight = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        grad_bias = grad.sum(0) if for_bias else None
        if torch.is_grad_enabled():  # for second derivatives
            return grad @ weight, grad.T @ x, grad_bias
        grad, grad_weight = _padded(grad), None
        if for_weight:  # oneDNN copies a transposed first operand, so that one is the narrower
            wide = grad.shape[1] > x.shape[1]
            grad_weight = _product(padded.T, grad.T).T if wide else _product(grad.T, padded.T)
        return _product(grad, weight.T)[: len(x)] if for_x else None, grad_weight, grad_bias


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
    rows = x.reshape(-1, x.shape[-1])
    return _Linear.apply(rows, weight.contiguous(), bias).view(*x.shape[:-1], -1)


class Dense(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)
