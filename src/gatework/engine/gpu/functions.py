"""Device functions that generated cells call. The interpreter has no libdevice, so they build on `tl.exp`."""

import triton
import triton.language as tl


@triton.jit
def pointer(table, FIELD: tl.constexpr, ELEMENT: tl.constexpr):
    return tl.multiple_of(tl.load(table + FIELD).to(tl.pointer_type(ELEMENT)), 16)


@triton.jit
def sigmoid(x):
    small = tl.exp(-tl.abs(x))
    return tl.where(x >= 0, 1.0, small) / (1 + small)


@triton.jit
def tanh(x):
    small = tl.exp(-2 * tl.abs(x))
    size = (1 - small) / (1 + small)
    near = tl.where(tl.abs(x) < 0.125, x, 0.0)  # where that quotient would lose its digits
    series = near * (1 + near * near * (-1 / 3 + near * near * (2 / 15 - near * near * (17 / 315))))
    return tl.where(tl.abs(x) < 0.125, series, tl.where(x < 0, -size, size))


@triton.jit
def log1p(x):
    series = x * (1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x * (1 / 5)))))
    return tl.where(tl.abs(x) < 0.05, series, tl.log(1 + x))


@triton.jit
def softplus(x):
    return tl.where(x < 0, 0.0, x) + log1p(tl.exp(-tl.abs(x)))
