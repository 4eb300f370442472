"""The private names of torch and CPython that the layers use, each with a slower stand-in.

A release that drops one of them costs speed and never correctness. `missing` lists them, for `explain`.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gatework.base.import_hooks import when_imported

Function = TypeVar("Function", bound=Callable[..., Any])

missing: list[str] = []


def _find(name: str, stand_in: Any, root: Any = torch) -> Any:
    try:
        return attrgetter(name)(root)
    except AttributeError:
        missing.append(f"{root.__name__}.{name}")
        return stand_in


def _has_data_pointer(tensor: Tensor) -> bool:
    try:
        tensor.data_ptr()
    except RuntimeError:
        return False
    return True


def _autocast_on_some_device() -> bool:
    return torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")


def _public_precision(backend: str, operation: str) -> str:
    return getattr(getattr(torch.backends, backend), operation).fp32_precision


# Where there is no public way to ask, the stand-in says yes: the paths for transforms and for dispatch
# modes are right for ordinary calls too.
transforms_active: Callable[[], bool] = _find("_C._are_functorch_transforms_active", lambda: True)
dispatch_modes: Callable[[], int] = _find("_C._len_torch_dispatch_stack", lambda: 1)
is_jit_tracing: Callable[[], bool] = _find("_C._is_tracing", getattr(torch.jit, "is_tracing", lambda: False))
any_autocast: Callable[[], bool] = _find("_C._is_any_autocast_enabled", _autocast_on_some_device)
has_storage: Callable[[Tensor], bool] = _find("_C._has_storage", _has_data_pointer)
# "bf16" after `torch.set_float32_matmul_precision("medium")`, or its newer equivalent.
cpu_matmul_precision: Callable[[], str] = partial(
    _find("_C._get_fp32_precision_getter", _public_precision), "mkldnn", "matmul"
)
# `is_grads_batched` and `vectorize=True` batch gradients in an older way, which has no room for our rules.
is_legacy_batched: Callable[[Tensor], bool] = _find(
    "_C._functorch.is_legacy_batchedtensor", lambda tensor: not has_storage(tensor)
)
_interpreters = _find("_C._functorch.get_interpreter_stack", None)
_tree_map_only = _find("utils._pytree.tree_map_only", None)
_has_dual_level = _find("autograd.forward_ad._current_level", None) is not None
_has_version = _find("Tensor._version", None) is not None
_lazy_clone, _is_cow = _find("_lazy_clone", None), _find("_C._is_cow_tensor", None)
_storage_use_count = _find("_C._storage_Use_Count", lambda _: 1 << 30)
_data_address = _find("_C._data_address", None)
_tensor_guards = _find("_C._dynamo.guards.TensorGuards", None)
# (shape, strides, dtype), without the dispatcher.
empty_on_cpu: Callable[..., Tensor] = _find(
    "_C._dynamo.guards._empty_strided_cpu",
    lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device="cpu"),
)
# Whether nothing could have written to a tensor's memory since `watch_for_writes`.
is_unwritten: Callable[[Tensor], bool] = _is_cow or (lambda _: False)


def watch_for_writes(tensor: Tensor) -> bool:
    """Marks its storage as copy-on-write, if torch owns the memory. The clone is dropped, so none is made."""
    if _lazy_clone is not None:
        with suppress(RuntimeError):
            _lazy_clone(tensor.detach())
    return is_unwritten(tensor)


def storage_users(tensor: Tensor) -> int:
    """How many tensors share its storage."""
    storage = tensor.untyped_storage()  # which is a user too
    return _storage_use_count(storage._cdata) - 1


def _read_address(tensor: Tensor) -> int:
    if _data_address is None:
        return tensor.data_ptr()
    return _data_address(tensor) + tensor.storage_offset() * tensor.itemsize


# `data_ptr`, but not counted as a write.
read_address: Callable[[Tensor], int] = getattr(Tensor, "const_data_ptr", _read_address)


def tensor_guard(examples: Sequence[Tensor]) -> Callable[..., bool]:
    """Tells, in C, whether as many tensors have these ones' type, dtype, device, flags, shape and strides."""
    if _tensor_guards is None:
        return lambda *_: False
    return _tensor_guards(*examples, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


def is_transformed() -> bool:
    """Whether a `torch.func` transform or forward-mode differentiation may be at work."""
    return transforms_active() or not _has_dual_level or forward_ad._current_level >= 0


def transforms() -> list[str]:
    """The active `torch.func` transforms, outermost first: "Grad", "Jvp", "Vmap" or "Functionalize"."""
    if _interpreters is None:
        return ["Functionalize"]  # the one that leaves everything to torch's own operations
    return [interpreter.key().name for interpreter in _interpreters() or ()]


def forward_mode_depth() -> int:
    """How many forward-mode derivatives are being taken."""
    return transforms().count("Jvp") or int(not _has_dual_level or forward_ad._current_level >= 0)


def map_tensors(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    """`tree` with `function` applied to each of its tensors."""
    if _tree_map_only is not None:
        return _tree_map_only(Tensor, function, tree)
    if isinstance(tree, dict):
        return {key: map_tensors(function, value) for key, value in tree.items()}
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))(map_tensors(function, each) for each in tree)
    return function(tree) if isinstance(tree, Tensor) else tree


def version(tensor: Tensor) -> object:
    """Equal to its earlier value only if the tensor has not been changed in place since."""
    return tensor._version if _has_version else object()


def direct_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` without its search for `torch.func`'s wrappers, for callers that rule those out."""
    return getattr(super(torch.autograd.Function, function), "apply", function.apply)


def constant_to_compiler(function: Function) -> Function:
    """What `torch.compiler.assume_constant_result` does, without its second of importing the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def environment_reader(name: str) -> Callable[[], bytes | str | None]:
    """Reads a variable. `os.environ.get` would take a tenth of a small layer's time."""
    get, encode = _find("environ._data.get", None, os), _find("environ.encodekey", None, os)
    return partial(get, encode(name)) if get and encode else partial(os.environ.get, name)


def let_compiler_trace_rnns() -> None:
    """Dynamo refuses any instance of `nn.LSTM`, `nn.GRU` or `nn.RNN`, unless its `allow_rnn` is set."""

    def allow(config: Any) -> None:
        # The default serves other threads. In this one, `torch.export` may have left an override behind.
        if (entry := getattr(config, "_config", {}).get("allow_rnn")) is not None:
            entry.default = config.allow_rnn = True

    when_imported("torch._dynamo", lambda dynamo: allow(dynamo.config))
