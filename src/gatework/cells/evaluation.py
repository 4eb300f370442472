"""Runs an expression graph with torch's own operations, so autograd and torch.func see through it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gatework.cells.symbol import REDUCTIONS, Listing

_SAME_NAME = "add sub mul div neg abs sigmoid tanh exp expm1 log log1p sqrt sin cos atan erf round floor"
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in (*_SAME_NAME.split(), *REDUCTIONS, "maximum", "minimum")},
    "detach": lambda x: x.detach(),
    "softplus": lambda x: -torch.nn.functional.logsigmoid(-x),  # torch's softplus is cut off at 20
    "gt": lambda a, b: (a > b).to(a.dtype),
    "ge": lambda a, b: (a >= b).to(a.dtype),
    "eq": lambda a, b: (a == b).to(a.dtype),
    "where": lambda condition, a, b: torch.where(condition != 0, a, b),
    "standardize": lambda x, mean, scale: (x - mean) * scale,
}


def evaluate(
    listing: Listing, like: Tensor, read: Callable[[str, Any], Tensor], multiply: Any = None
) -> list[Tensor]:
    """The listing's results, each with the (B, H) shape of `like`.

    `read(kind, index)` gives a leaf, and `multiply(label, operand)` a product.
    """
    nodes, results = listing
    values: list[Tensor] = []
    for op, label, positions in nodes:
        operands = [values[position] for position in positions]
        if op == "leaf":
            value = read(label[0], label[1])
        elif op == "constant":
            value = like.new_full((), label)
        elif op == "pow":
            value = operands[0] ** label
        elif op == "product":
            value = multiply(label, operands[0].expand_as(like))
        elif op == "custom":
            value = _Custom.apply(_Backward(label[1]), *(operand.expand_as(like) for operand in operands))
        elif op in REDUCTIONS:
            value = _FUNCTIONS[op](operands[0].expand_as(like), -1, keepdim=True)
        else:
            value = _FUNCTIONS[op](*operands)
        values.append(value.to(like.dtype))  # CUDA's autocast widens exp, log and sums
    return [values[position].expand_as(like) for position in results]


class _Backward:
    """Holds a listing, which torch.func would take apart if it were passed as a tuple."""

    def __init__(self, listing: Listing) -> None:
        self.listing = listing


class _Custom(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(backward: _Backward, value: Tensor, *others: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.listing = inputs[0].listing
        ctx.save_for_backward(output, *inputs[2:])

    @staticmethod
    def backward(ctx: Any, *gradient: Any) -> tuple[Tensor | None, ...]:
        arguments = (*gradient, *ctx.saved_tensors)
        found = evaluate(ctx.listing, gradient[0], lambda kind, index: arguments[index])
        return None, None, *found, *[None] * (len(arguments) - 2 - len(found))
