"""Operators that torch's exporter cannot write in ONNX, or writes badly."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from onnxscript import ir, opset18

op: Any = opset18  # its annotations leave out the plain numbers that it takes
END = 2**63 - 1  # of a slice that has no end


def _asinh(x: Any) -> Any:
    root = op.Sqrt(op.Add(op.Mul(x, x), op.CastLike(1, x)))
    return op.Mul(op.Sign(x), op.Log(op.Add(op.Abs(x), root)))


def _sinh(x: Any) -> Any:
    return op.Div(op.Sub(op.Exp(x), op.Exp(op.Neg(x))), op.CastLike(2, x))


def _take(x: Any, index: Any) -> Any:
    return op.Gather(op.Reshape(x, [-1]), index)


def _scalar(value: Any, dtype: int = -1, layout: str = "", device: str = "", pin_memory: bool = False) -> Any:
    exact = op.Constant(value=ir.tensor(np.array(value))) if isinstance(value, int | float) else value
    return op.Cast(exact, to=onnx.TensorProto.FLOAT if dtype in (None, -1) else dtype)


def _isinf(x: Any) -> Any:
    return op.IsInf(x)


def _nan_to_num(
    x: Any, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Any:
    if not x.dtype.is_floating_point():
        return op.Identity(x)
    dtype, limits = x.dtype, np.finfo(x.dtype.numpy())
    for test, given, default in [
        (op.IsInf(x, detect_negative=0), posinf, limits.max),
        (op.IsInf(x, detect_positive=0), neginf, limits.min),
        (op.IsNaN(x), nan, 0),
    ]:
        x = op.Where(test, _scalar(float(default if given is None else given), dtype), x)
    return x


def _rsub(x: Any, other: Any, alpha: float = 1) -> Any:
    return op.Sub(_scalar(other, x.dtype), x if alpha == 1 else op.Mul(x, _scalar(alpha, x.dtype)))


def _slice(x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    return op.Slice(x, [0 if start is None else start], [END if end is None else end], [dim], [step])


# torch has no translation for `take`, `nan_to_num` and `rsub`, and its `slice` takes 17 nodes.
# The others would fail in float64, or pass through float32.
TRANSLATIONS: dict[Callable[..., Any], Any] = {
    torch.ops.aten.asinh.default: _asinh,
    torch.ops.aten.isinf.default: _isinf,
    torch.ops.aten.nan_to_num.default: _nan_to_num,
    torch.ops.aten.rsub.Scalar: _rsub,
    torch.ops.aten.scalar_tensor.default: _scalar,
    torch.ops.aten.sinh.default: _sinh,
    torch.ops.aten.slice.Tensor: _slice,
    torch.ops.aten.take.default: _take,
}
