"""Records what a user's cell does while it runs on real tensors.

Autograd runs too, and says what each value's gradient is: a result with no `grad_fn` is detached, and
one whose `grad_fn` is a `torch.autograd.Function` gets that function's backward, recorded in turn.
"""

import inspect
from collections.abc import Callable
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

from gatework.cells import operations
from gatework.cells.step import Matrix
from gatework.cells.symbol import (
    CONDITIONS,
    Symbol,
    UnsupportedOperation,
    detach,
    leaf,
    lift,
    listing_of,
    ordered,
    refuse,
    rewrite,
)

# Questions that tell nothing of a tensor's values.
_METADATA = {
    *("shape", "size", "dim", "ndim", "numel", "__len__", "dtype", "device", "is_cuda", "is_cpu"),
    *("is_floating_point", "requires_grad", "grad_fn", "data_ptr", "__repr__", "__format__", "__hash__"),
}


class Recorder(TorchFunctionMode):
    """The `Source` of a step. `sample()` gives a new (B, H) tensor that requires a gradient."""

    def __init__(self, sample: Callable[[], Tensor]) -> None:
        super().__init__()
        self._sample, self._shape, self._serial = sample, sample().shape, count()
        self._by_memory: dict[int, Symbol] = {}  # the value at each address
        self._by_node: dict[Any, Symbol] = {}  # the same with its gradient, by `grad_fn`
        self._shared: set[int] = set()  # addresses that must not be written to
        self._alive: list[Tensor] = []  # so that no address is used twice
        self._refusal: UnsupportedOperation | None = None

    def read(self, kind: str, index: Any) -> Tensor:
        return self._given(leaf(kind, index))

    def multiply(self, matrix: Matrix, value: Tensor) -> Tensor:
        return self._given(Symbol("product", self.symbol_of(value), label=matrix))

    def symbol_of(self, tensor: Any) -> Symbol:
        if not isinstance(tensor, Tensor):
            return lift(tensor)
        node, value = tensor.grad_fn, self._by_memory.get(tensor.data_ptr())
        if node in self._by_node:
            return self._by_node[node]
        if isinstance(node, BackwardCFunction) and value is not None:
            return self._custom(node, tensor, value)
        if value is not None:
            return detach(value)
        if tensor.numel() != 1 or tensor.requires_grad:
            refuse("a tensor from outside the cell (use a number, step.parameter, step.linear or step.extra)")
        return lift(tensor.item())

    def __torch_function__(self, function: Any, types: Any, args: Any = (), options: Any = None) -> Any:
        try:
            return self._record(function, args, options or {})
        except UnsupportedOperation as refusal:
            self._refusal = self._refusal or refusal
            raise

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        if self._refusal is not None:  # torch's operators swallow a TypeError, and Python tries another way
            raise self._refusal from None

    def _record(self, function: Any, args: Any, options: dict[str, Any]) -> Any:
        name = operations.name_of(function)
        if name in _METADATA or not any(map(self._is_traced, (*args, *options.values()))):
            return function(*args, **options)
        symbol = operations.apply(
            name, [self._argument(each) for each in args], {k: self._argument(v) for k, v in options.items()}
        )
        in_place = operations.is_in_place(name, options)
        if in_place:
            self._check_writable(args[0])
        if name in operations.ROW_OPERATIONS and args[0].shape != self._shape:
            refuse(f"{name} of a value that has one entry for each row")
        result = function(*args, **options)
        target = args[0] if in_place else result
        if not isinstance(target, Tensor) or target.shape not in (self._shape, (self._shape[0], 1)):
            refuse(f"{name} with these arguments, since every value is (B, H)")
        if target.dtype is torch.bool:
            symbol = symbol if symbol.op in CONDITIONS else symbol.ne(0)
        elif target.dtype is not torch.float32 and self._is_real(args[0]) and target.dtype != args[0].dtype:
            refuse(f"a value of {target.dtype}, since all of a cell is computed in the layer's dtype")
        if in_place or target.data_ptr() not in self._by_memory:
            self._by_memory[target.data_ptr()] = symbol
        elif target is not args[0]:
            self._shared.add(target.data_ptr())
        self._remember(target, symbol)
        return result

    def _given(self, symbol: Symbol) -> Tensor:
        tensor = self._sample().clone()  # under no_grad, the copy has no `grad_fn`
        self._by_memory[tensor.data_ptr()] = symbol
        self._shared.add(tensor.data_ptr())
        self._remember(tensor, symbol)
        return tensor

    def _remember(self, tensor: Tensor, symbol: Symbol) -> None:
        self._alive.append(tensor)
        if tensor.grad_fn is not None:
            self._by_node.setdefault(tensor.grad_fn, symbol)

    def _is_traced(self, value: Any) -> bool:
        if isinstance(value, tuple | list):
            return any(map(self._is_traced, value))
        return isinstance(value, Tensor) and value.data_ptr() in self._by_memory

    @staticmethod
    def _is_real(value: Any) -> bool:
        return isinstance(value, Tensor) and value.is_floating_point()

    def _argument(self, value: Any) -> Any:
        return self.symbol_of(value) if isinstance(value, Tensor) else value

    def _check_writable(self, tensor: Tensor) -> None:
        is_own = self._is_traced(tensor) and tensor.data_ptr() not in self._shared
        if not is_own or (tensor.requires_grad and not torch.is_grad_enabled()):
            refuse("in-place operations on a state, an input or a view (write a = a + b, or clone it first)")

    def _custom(self, node: Any, output: Tensor, value: Symbol) -> Symbol:
        """The result of an autograd.Function. Its backward is a graph over (gradient, result, *operands)."""
        function, serial = node._forward_cls, next(self._serial)
        backward = inspect.unwrap(function.backward)  # without once_differentiable or custom_bwd
        inputs = [source for source, _ in node.next_functions if source is not None]
        if any(source not in self._by_node for source in inputs):
            refuse(f"{function.__name__} on a tensor from outside the cell (use step.parameter)")
        if output.shape != self._shape or len(inspect.signature(backward).parameters) != 2:
            refuse(f"{function.__name__}, since an autograd.Function must return a single (B, H) tensor")
        arguments = [leaf("gradient", serial), leaf("result", serial)]
        self._by_node[node] = arguments[1]
        with self, torch.enable_grad():
            returned = backward(node, self._given(arguments[0]))
        returned = returned if isinstance(returned, tuple) else (returned,)
        gradients = [
            self.symbol_of(0 if gradient is None else gradient)
            for gradient, is_needed in zip(returned, node.needs_input_grad, strict=False)
            if is_needed
        ]
        # What does not depend on the gradient or the result is known forwards, and becomes an operand.
        later = set(arguments)
        for symbol in ordered(gradients):
            if not later.isdisjoint(symbol.operands):
                later.add(symbol)
        known = {s for s in ordered(gradients) if s not in later and s.op != "constant"}
        operands = [self._by_node[source] for source in inputs]
        operands += [symbol for symbol in ordered(gradients, known) if symbol in known]
        places = {symbol: leaf("argument", index) for index, symbol in enumerate([*arguments, *operands])}
        new = rewrite(gradients, lambda old, same: places.get(old, same))
        # The serial number keeps two calls apart: a backward need not be linear in its gradient.
        label = serial, listing_of([new[gradient] for gradient in gradients])
        self._by_node[node] = Symbol("custom", detach(value), *operands, label=label)
        return self._by_node[node]
