"""Writes a call that keeps recurring as one Python function, with no loop and few calls.

The general code in `calls` takes longer than a small layer's kernel. Each function here serves tensors of the
kinds that it was written for, and returns None, with nothing done, for any others.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from gatework.engine.call import NO_MASKS, Tensors
from gatework.engine.cpu import threads
from gatework.engine.cpu.runtime import memory, pointers, weight_cache
from gatework.engine.cpu.runtime.call_plan import CallPlan
from gatework.engine.cpu.runtime.calls import Call, sequence_gradients
from gatework.engine.cpu.runtime.jobs import backward_arguments, forward_arguments
from gatework.engine.torch_internals import tensor_guard

# Looking a method up on a tensor takes as long as calling it.
_METHODS = {"address": Tensor.data_ptr, "storage": Tensor.untyped_storage, "size": UntypedStorage.nbytes}


class _Source:
    """A function of a `Call` and of lists of tensors, in the making."""

    def __init__(self, plan: CallPlan, *lists: str) -> None:
        self.plan, self.threads = plan, threads.available()
        self.lines = [f"def run(call, {', '.join(lists)}):"]
        self.names: dict[str, Any] = dict(_METHODS)
        self.require(f"{self.name(threads.available)}() == {self.threads}")

    def name(self, value: Any) -> str:
        self.names[name := f"global_{len(self.names)}"] = value
        return name

    def local(self, expression: str) -> str:
        self.lines.append(f"{(name := f'local_{len(self.lines)}')} = {expression}")
        return name

    def require(self, *conditions: str) -> None:
        self.lines.append(f"if not ({' and '.join(conditions)}): return None")

    def unpack(self, name: str, count: int) -> list[str]:
        items = [f"{name}_{index}" for index in range(count)]
        self.require(f"len({name}) == {count}")
        self.lines.append(f"{', '.join(items)}, = {name}")
        return items

    def check(self, items: Sequence[str], examples: Tensors) -> list[str]:
        """Requires tensors like `examples`, which are ready. The name of an absent one becomes "None"."""
        present = {item: each for item, each in zip(items, examples, strict=True) if each is not None}
        self.require(
            *(f"{item} is None" for item in items if item not in present),
            f"{self.name(tensor_guard(list(present.values())))}({', '.join(present)})",
            *(f"size(storage({item})) >= {each.nbytes}" for item, each in present.items()),
        )
        return [item if item in present else "None" for item in items]

    def masks(self, call: Call) -> Any:
        if call.masks is not NO_MASKS:
            return ["*call.mask_arguments"]
        self.require(f"call.masks is {self.name(NO_MASKS)}")
        return call.mask_arguments

    def allocate(self, allocator: memory.Allocator) -> str:
        return self.local(f"{self.name(allocator)}()")

    def launch(self, backward: bool, training: bool, values: Iterable[Any], packed: str = "") -> None:
        prepared = self.plan.launch(backward, training, bool(packed), self.threads)
        launch, scratch = (
            prepared.launch,
            self.local(f"{self.name(memory.scratch)}({prepared.scratch_bytes})"),
        )
        kept = (f"{packed}.address", 1) if packed else (0, 0)
        words = ", ".join(map(str, (f"{scratch}.address", *kept, *self.plan.lengths, *values)))
        words = f"{self.name(launch.pack)}({words})"
        if launch.threads == 1:
            self.lines.append(f"{self.name(launch.alone)}({words})")
        elif threads.can_use_openmp():  # which only a fork ends, and that changes the number of threads
            self.require(f"{self.name(launch.on_openmp)}({words}, {self.threads}) >= {launch.threads}")
        else:
            self.require(f"{self.name(launch.run)}({words})")
        self.name(prepared)  # which owns memory that the launch points to

    def returning(self, expression: str) -> Callable[..., Any]:
        exec(compile("\n    ".join([*self.lines, f"return {expression}"]), "<unrolled>", "exec"), self.names)
        return self.names.pop("run")


def _addresses(items: Iterable[str]) -> list[Any]:
    return [0 if item == "None" else f"address({item})" for item in items]


def forward(call: Call, tensors: Tensors, record: Callable[..., Any] | None) -> Callable[..., Any] | None:
    """A function of a call and its tensors, which these have just been accepted as. It returns the results.

    In training it returns `record(call, (results, tape), *tensors)`.
    """
    plan = call.plan
    keeps = plan.keeps_weights and record is None
    count = plan.first_weight if keeps else len(plan.shapes)
    # Kept weights are checked by their cache, which does not ask whether they need gradients.
    if (
        plan.padded
        or plan.extras
        or plan.stored_dtype is not plan.dtype
        or (keeps and torch.is_grad_enabled())
    ):
        return None
    if not pointers.if_ready(tensors[:count], plan.shapes[:count], plan.dtype):
        return None
    source, packed = _Source(plan, "tensors"), ""
    source.require(f"{source.name(torch.is_grad_enabled)}() is {torch.is_grad_enabled()}")
    items = source.unpack("tensors", len(tensors))
    given = source.check(items[:count], tensors[:count]) + ["None"] * (len(tensors) - count)
    if keeps:
        key = source.name((plan.launch(False, False, True, source.threads).packing, plan.stored_dtype))
        kept = source.local(f"{source.name(weight_cache.find)}(({', '.join(items[count:])},))")
        source.require(kept, f"{key} in {kept}")
        packed = source.local(f"{kept}[{key}]")
    results = [source.allocate(allocator) for allocator in plan.new_results]
    tape = source.allocate(plan.new_tape) if record else "None"
    values = forward_arguments(
        masks=source.masks(call),
        tensors=_addresses(given),
        tape=_addresses([tape])[0],
        results=_addresses(results),
    )
    source.launch(False, record is not None, values, packed)
    made = f"({', '.join(results)},)"
    if record is None:
        return source.returning(made)
    return source.returning(f"{source.name(record)}(call, ({made}, {tape}), {', '.join(items)})")


def backward(call: Call, saved: Tensors, gradients: Tensors, needed: Tensors) -> Callable[..., Any] | None:
    """A function of a call and the other arguments here, for `calls.backward`."""
    plan = call.plan
    if plan.padded or plan.extras or plan.setup.traced or plan.setup.directions == 2:
        return None
    if not pointers.if_ready((*saved, *gradients), plan.saved_shapes + plan.result_shapes, plan.dtype):
        return None
    source = _Source(plan, "saved", "gradients", "needed")
    source.require(f"needed == {tuple(needed)}")
    items = source.unpack("saved", len(saved)) + source.unpack("gradients", len(gradients))
    given = _addresses(source.check(items, (*saved, *gradients)))
    finals, incoming = given[len(saved) :], plan.no_output_gradient
    if not plan.single and (start := finals.pop(0)):
        incoming = [sequence_gradients(plan, gradients, [])[0]._replace(start=start, reverse_start=0)]
    results = [
        source.allocate(allocator) if need else "None"
        for allocator, need in zip(plan.new_gradients, needed, strict=True)
    ]
    values = backward_arguments(
        masks=source.masks(call),
        saved=given[: len(saved)],
        final_gradients=finals,
        sequence_gradients=incoming,
        gradients=_addresses(results),
        reverse_gradients=[0],
    )
    source.launch(True, True, values)
    return source.returning(f"({', '.join(results)},)")
