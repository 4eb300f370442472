"""The stages that stand around a model's layers. Each takes one row."""

from collections.abc import Sequence
from math import inf

import numpy as np

from gatework.engine.cpu.codegen import functions, ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import F32, I8, I32, I64, Index, Pointer, Value, Variable, loop, select
from gatework.engine.cpu.codegen.target import Target
from gatework.engine.cpu.kernels import rows
from gatework.engine.cpu.native.stage import Stage


def embedding_stage(target: Target, keys: Sequence[int], table: np.ndarray, precision: str) -> Stage:
    """From an int32 to a row of `table`: row n + 1 for `keys[n]`, and row 0 for any other."""
    order = np.argsort(keys)
    table = table[np.append(0, order + 1)].astype("<f4")
    parts = [np.array(keys, "<i4")[order], table]
    if precision == "int8":
        scales = np.maximum(np.abs(table).max(1, keepdims=True) / 127, np.finfo("f").tiny)
        parts[1:] = scales.astype("<f4"), np.rint(table / scales).astype(np.int8)
    fixed = len(keys), table.shape[1], precision == "int8"
    return Stage(target, _embed, fixed, 1, table.shape[1], b"".join(part.tobytes() for part in parts))


@routine
def _embed(
    count: int, width: int, is_int8: bool, /, constants: Pointer, state: Pointer, scratch: Pointer,
    x: Pointer, y: Pointer, steps: Value, call: Pointer,
) -> None:  # fmt: skip
    keys, table = constants.to(I32), constants + count
    with loop(0, steps) as step:
        key, found = x.to(I32)[step], ir.constant(0)
        for power in reversed(range(count.bit_length())):  # a binary search for the last key up to this one
            further = ir.at_most(found + 2**power, count - 1)
            found = select(keys[further] <= key, further, found)
        row = select(keys[found] == key, found + 1, 0)
        if is_int8:
            integers = (table + (count + 1)).to(I8) + row * width
            with loop(0, width) as unit:
                y[step * width + unit] = integers[unit].cast("sitofp", F32) * table[row]
        else:
            rows.put(y + step * width, table + row * width, width)


def softmax_stage(target: Target, size: int, groups: int = 1, dropped: int = 0) -> Stage:
    """Over each of a step's groups of `size` values. The first `dropped` of each are then left out."""
    sizes = groups * size, groups * (size - dropped)
    return Stage(
        target, _softmax, (size, groups, dropped), *sizes, scratch_bytes=4 * (size + 2 * target.lanes)
    )


@routine
def _softmax(
    size: int, groups: int, dropped: int, /, constants: Pointer, state: Pointer, scratch: Pointer, x: Pointer,
    y: Pointer, steps: Value, call: Pointer,
) -> None:  # fmt: skip
    with loop(0, steps * groups) as group:

        def logits(at: Value) -> Value:
            return select(ir.first_lanes(size - at), (x + (group * size + at)).load(size - at), -inf)

        largest, total = Variable(ir.splat(-inf)), Variable(ir.splat(0))
        with rows.registers(size) as at:
            largest.set(ir.at_least(logits(at), largest.get()))
        shift = functions.across_lanes(largest.get(), ir.at_least)
        with rows.registers(size) as at:
            (scratch + at).store(value := functions.exp(logits(at) - shift))
            total.add(value)
        scale, kept = 1.0 / functions.across_lanes(total.get(), lambda a, b: a + b), size - dropped
        with rows.registers(kept) as at:
            (y + (group * kept + at)).store((scratch + (at + dropped)).load() * scale, kept - at)


class Ring:
    """The last `length` rows of `width` floats, in a stage's state. Zeros are an empty one."""

    def __init__(self, start: Pointer, length: int, width: int) -> None:
        self._position, self._rows, self._length = start.to(I32), rows.Rows(start + 1, width), length
        self.end = start + self.floats(length, width)

    @staticmethod
    def floats(length: int, width: int) -> int:
        return 1 + length * width

    def advance(self) -> Pointer:
        """The place of a new row, which holds the oldest."""
        self._position[0] = (self._position[0] + 1) % self._length
        return self.back(0)

    def back(self, delay: Index) -> Pointer:
        return self._rows.row((self._position[0].cast("zext", I64) + (self._length - delay)) % self._length)


def delays_stage(target: Target, width: int, delays: Sequence[int]) -> Stage:
    """Side by side, the inputs of so many steps ago. Those before the first are zeros."""
    state = bytes(4 * Ring.floats(max(delays) + 1, width))
    return Stage(target, _delay, (width, tuple(delays)), width, len(delays) * width, initial_state=state)


@routine
def _delay(
    width: int, delays: tuple[int, ...], /, constants: Pointer, state: Pointer, scratch: Pointer, x: Pointer,
    y: Pointer, steps: Value, call: Pointer,
) -> None:  # fmt: skip
    ring = Ring(state, max(delays) + 1, width)
    with loop(0, steps) as step:
        rows.put(ring.advance(), x + step * width, width)
        for index, delay in enumerate(delays):
            rows.put(y + (step * len(delays) + index) * width, ring.back(delay), width)
