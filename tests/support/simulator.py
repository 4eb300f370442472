"""A GPU for machines without one: Triton's interpreter, with programs that run side by side.

Each program is a greenlet, and gives way at every atomic, store and poll, in a seeded random order, so the
programs meet at the real barrier. Every address is checked against the tensor that it was derived from. This
checks the indices and the protocol; it cannot check the hardware's memory order.
"""

import random
import re
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from math import prod
from types import SimpleNamespace
from unittest import mock

import numpy as np
import triton.language as tl
from greenlet import getcurrent, greenlet
from triton.runtime import interpreter, jit

from gatework.engine.gpu.kernels.source import POINTERS

_BUILDER = interpreter.interpreter_builder
_TAG = 48  # an address carries its argument's number in the bits above these
_MOST_TURNS = 1 << 16


class Deadlock(AssertionError):
    pass


class Simulator:
    """`resident` programs run at once. Fewer than the grid stands for a driver that breaks its promise."""

    def __init__(self, card):
        self.card, self.resident = card, card.processors
        self._order, self._bounds = random.Random(0), []

    def launch(self, listing, function, grid, arguments):
        if listing.cooperative:
            assert prod(grid) <= self.card.processors, "too many programs for a cooperative launch"
        self._bounds = [(0, 0)]
        values = [self._converted(*pair) for pair in zip(listing.arguments, arguments, strict=True)]
        self._bounds = np.array(self._bounds, dtype=np.uint64)
        waiting = [index[::-1] for index in np.ndindex(grid[::-1])]
        running, program = [], np.errstate(all="ignore")(_rewritten(function.fn))
        _BUILDER.set_grid_dim(*grid)
        with self._interpreting():
            for _ in range(_MOST_TURNS):
                while waiting and len(running) < (self.resident if listing.cooperative else 1):
                    running.append((waiting.pop(0), greenlet(lambda: program(*values))))
                if not running:
                    return
                # The first program is the likeliest to run, so that it gets as far ahead as it can.
                entry = running[0] if self._order.random() < 0.3 else self._order.choice(running)
                _BUILDER.set_grid_idx(*entry[0])
                entry[1].switch()
                if entry[1].dead:
                    running.remove(entry)
        raise Deadlock(listing.name)

    def _converted(self, argument, value):
        kind = tl.str_to_ty(argument.type, None)
        if not argument.type.startswith("*"):
            dtype = {"i32": np.int32, "i64": np.int64, "fp32": np.float32}[argument.type]
            assert type(value) is (float if dtype is np.float32 else int), argument
            return tl.tensor(interpreter.TensorHandle(np.array([value], dtype=dtype), kind), kind)
        assert POINTERS[value.dtype] == argument.type, argument
        assert value.device.type == "cpu", argument
        assert not (argument.aligned and value.data_ptr() % 16), argument
        address = 0
        if value.numel():
            last = sum((size - 1) * stride for size, stride in zip(value.shape, value.stride(), strict=True))
            address = value.data_ptr() | len(self._bounds) << _TAG
            self._bounds.append((value.data_ptr(), value.data_ptr() + (last + 1) * value.element_size()))
        return tl.tensor(interpreter.TensorHandle(np.array([address], dtype=np.uint64), kind), kind)

    def _checked(self, operation, mask_at, gives_way):
        def run(*arguments):
            arguments = list(arguments)
            index = next(n for n, each in enumerate(arguments) if isinstance(each, interpreter.TensorHandle))
            tagged, mask = arguments[index], arguments[mask_at].data.astype(bool)
            addresses = tagged.data & np.uint64((1 << _TAG) - 1)
            low, high = self._bounds[(tagged.data >> np.uint64(_TAG))[mask]].T
            assert ((low <= addresses[mask]) & (addresses[mask] < high)).all(), (
                "an address outside its tensor"
            )
            arguments[index] = interpreter.TensorHandle(addresses, tagged.dtype)
            if gives_way:
                getcurrent().parent.switch()
            return operation(*arguments)

        return run

    def _poll(self, text, _constraints, arguments, *_):
        """What the loops of `kernels/polling.py` do. The interpreter cannot run PTX."""
        places, awaited, patience, timed_out = arguments
        offsets = dict.fromkeys(map(int, re.findall(r"\+(\d+)\]", text))) or [0]
        for _ in range(patience.data.flat[0]):
            getcurrent().parent.switch()
            found = [tl.load(_pointers(places, offset)).handle for offset in offsets]
            words = np.array([each.data for each in found])
            if not (words - awaited.data < 0 if "acquire" in text else (words ^ awaited.data) & 1).any():
                break
        else:
            if not timed_out.data.any():
                raise SystemError("the kernel trapped")
            tl.store(_pointers(timed_out, 0), 1)
        return SimpleNamespace(get_result=found.__getitem__)

    @contextmanager
    def _interpreting(self):
        """What TRITON_INTERPRET=1 does, but only for now, so that this process can also compile."""
        patches = {
            "create_masked_load": self._checked(_BUILDER.create_masked_load, 1, False),
            "create_masked_store": self._checked(_BUILDER.create_masked_store, 2, True),
            "create_atomic_rmw": self._checked(_BUILDER.create_atomic_rmw, 3, True),
            "options": replace(_BUILDER.options, sanitize_overflow=False),  # as compiled, where it is idle
            "create_dot": _dot,
            "create_fp_trunc": _truncated,
            "create_inline_asm": self._poll,
        }
        scope = interpreter._patch_lang(_SEES_ALL_OF_TRITON)
        try:
            with (
                mock.patch.multiple(_BUILDER, **patches),
                mock.patch.object(jit.JITFunction, "__call__", _call),
            ):
                yield
        finally:
            scope.restore()


_SEES_ALL_OF_TRITON = eval("lambda: None", {"tl": tl, "core": tl.core})


@cache
def _rewritten(function):
    return interpreter.FunctionRewriter(function).rewrite_ast()


def _call(self, *arguments, **options):
    return _rewritten(self.fn)(*arguments, **options)


def _dot(a, b, total, precision, _):
    """The interpreter's own takes bfloat16 for integers, and knows nothing of TF32."""

    def wide(operand):
        if operand.dtype.scalar == tl.bfloat16:
            return (operand.data.astype(np.uint32) << 16).view(np.float32)
        values = np.ascontiguousarray(operand.data, dtype=np.float32)
        return (values.view(np.uint32) & 0xFFFFE000).view(np.float32) if precision.name == "TF32" else values

    return interpreter.TensorHandle(wide(a) @ wide(b) + total.data, tl.float32)


def _truncated(value, kind):
    """The interpreter's own rounds bfloat16 towards zero."""
    if kind.scalar != tl.bfloat16:
        return _BUILDER.cast_impl(value, kind)
    bits = np.ascontiguousarray(value.data).view(np.uint32)
    return interpreter.TensorHandle(((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16), tl.bfloat16)


def _pointers(handle, offset):
    moved = interpreter.TensorHandle(handle.data + np.uint64(offset), handle.dtype)
    return tl.tensor(moved, tl.block_type(tl.pointer_type(tl.int32), list(handle.data.shape)))
