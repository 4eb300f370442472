"""The matrix products outside the time loop.

cuDNN uses TF32 for its own by default, while `torch.mm` follows a setting of the whole process, which is off
by default and not ours to change. So a TF32 product asks cuBLAS directly, on torch's handle and stream.
"""

import ctypes
from ctypes import c_int, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_FLOAT32, _COMPUTE_TF32, _DEFAULT_ALGORITHM = 0, 77, -1  # from cublas_api.h
_ONE, _ZERO = ctypes.c_float(1), ctypes.c_float(0)
_MATRIX = (c_void_p, c_int, c_int)  # the address, the type and the leading dimension
GEMM = ctypes.CFUNCTYPE(
    c_int, c_void_p, *[c_int] * 5, c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, c_int, c_int
)


def multiply(left: Tensor, right: Tensor, out: Tensor, tf32: bool) -> None:
    """`out = left @ right`, where `out` is contiguous."""
    if not (
        tf32
        and out.is_cuda
        and _gemm()
        and call_gemm(_gemm(), torch.cuda.current_blas_handle(), left, right, out)
    ):
        torch.mm(left, right, out=out)


def call_gemm(gemm: Any, handle: int, left: Tensor, right: Tensor, out: Tensor) -> bool:
    """Whether it took the product. cuBLAS is column-major, so it computes `out.T = right.T @ left.T`."""
    (rows, depth), columns, first, second = left.shape, right.shape[1], _stored(right), _stored(left)
    if first is None or second is None or max(rows, columns, depth, first[1], second[1]) >= 2**31:
        return False
    status = gemm(
        *(handle, first[0], second[0], columns, rows, depth),
        *(ctypes.addressof(_ONE), right.data_ptr(), _FLOAT32, first[1], left.data_ptr(), _FLOAT32, second[1]),
        *(ctypes.addressof(_ZERO), out.data_ptr(), _FLOAT32, columns, _COMPUTE_TF32, _DEFAULT_ALGORITHM),
    )
    return status == 0


def _stored(matrix: Tensor) -> tuple[bool, int] | None:
    """Whether it is stored transposed, and its leading dimension; None if it is neither way."""
    (rows, columns), (down, across) = matrix.shape, matrix.stride()
    if across == 1 and down >= columns:
        return False, down
    return (True, across) if down == 1 and across >= rows else None


@cache
def _gemm() -> Any:
    """From the cuBLAS that torch is linked to, which made the handle. None if that cannot be found."""
    try:
        return GEMM(
            ("cublasGemmEx", ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cuda.so")))
        )
    except (OSError, AttributeError):
        return None
