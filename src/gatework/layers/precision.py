"""The precision of a call's matrix products. Nothing narrow is used unasked."""

import torch
from torch import Tensor

from gatework.engine.autograd import needs_gradients
from gatework.engine.call import Tensors
from gatework.engine.torch_internals import constant_to_compiler, cpu_matmul_precision, is_transformed

PRECISIONS = ("fp32", "bf16", "int8")


def of_products(x: Tensor, others: Tensors, for_inference: str) -> str:
    """`Setup.precision`. `others` are the call's other tensors; `for_inference` is `accelerate`'s choice."""
    if x.dtype is torch.float64 or x.is_meta:
        return "fp32"  # which means that nothing is narrowed
    if not x.is_cpu:
        kind = x.device.type
        if not (_has_autocast(kind) and torch.is_autocast_enabled(kind)):
            return "fp32"
        return "bf16" if torch.get_autocast_dtype(kind) == torch.bfloat16 else "fp16"
    if for_inference != "fp32" and not (needs_gradients([x, *others]) or is_transformed()):
        return for_inference
    if torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16:
        return "bf16"
    return "bf16" if _is_medium() else "fp32"


@constant_to_compiler
def _has_autocast(kind: str) -> bool:
    return torch.amp.is_autocast_available(kind)  # which torch 2.11's compiler cannot trace


@constant_to_compiler
def _is_medium() -> bool:
    return cpu_matmul_precision() == "bf16"
