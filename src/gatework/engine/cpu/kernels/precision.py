"""The number formats of products.

All are handled as 32-bit words that hold 1, 2 or 4 neighbouring values, so the same tiles, packing
and transposes serve each. Sums and everything after them are float32.
"""

from llvmlite import ir as types
from llvmlite.binding import llvm_version_info

from gatework.engine.cpu.codegen import functions, ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import F32, I8, I32, Pointer, Value, Variable
from gatework.engine.cpu.codegen.target import PORTABLE
from gatework.engine.cpu.kernels.rows import fetch, registers

VALUES_PER_WORD = {"fp32": 1, "bf16": 2, "int8": 4}
# After its values, an int8 row holds its scale and the sum of its integers.
EXTRA_WORDS = {"fp32": 0, "bf16": 0, "int8": 2}


class _BFloat(types.Type):
    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)


def words(precision: str, count: ir.Index) -> Value:
    return ir.ceil_div(count, VALUES_PER_WORD[precision])


def multiply_add(precision: str, total: Value, row: Value, weights: Value) -> Value:
    """Add to each lane of `total` the dot product of that lane's two words."""
    if precision == "fp32":
        return total + row * weights
    target, count = ir.target(), ir.target().lanes * VALUES_PER_WORD[precision]
    if precision == "int8" and target.int8_dot == PORTABLE:
        return (total.cast("bitcast", I32) + _portable_int8_dot(row, weights)).cast("bitcast", F32)
    name, element, kind = (
        (target.bf16_dot, _BFloat(), F32) if precision == "bf16" else (target.int8_dot, I8, I32)
    )
    if precision == "int8" and target.is_x86 and llvm_version_info < (22,):
        element, count = I32, target.lanes  # older releases declare the four bytes as one word
    operands = (each.reinterpret(types.VectorType(element, count)) for each in (row, weights))
    return ir.call(name, ir.vector_of(kind), total.cast("bitcast", kind), *operands).cast("bitcast", F32)


def _portable_int8_dot(row: Value, weights: Value) -> Value:
    """Even bytes and then odd ones, in the form that LLVM turns into 16-bit dot products."""
    count = 2 * ir.target().lanes
    a, b = (each.reinterpret(types.VectorType(types.IntType(16), count)) for each in (row, weights))
    sums = []
    for left, right in (((a << 8) >> 8, (b << 8) >> 8), (a >> 8, b >> 8)):
        terms = left.cast("sext", I32) * right.cast("sext", I32)
        sums.append(
            ir.shuffle(terms, terms, range(0, count, 2)) + ir.shuffle(terms, terms, range(1, count, 2))
        )
    return sums[0] + sums[1]


def _has_unsigned_rows() -> bool:
    """x86's instruction takes unsigned rows, so `encode` raises them by 128."""
    return "x86" in ir.target().int8_dot


def dequantize(total: Value, row_scale: Value, weight_scale: Value, weight_sum: Value) -> Value:
    integers = total.cast("bitcast", I32)
    if _has_unsigned_rows():
        integers = integers - (weight_sum.cast("bitcast", I32) << 7)
    return integers.cast("sitofp", F32) * (row_scale * weight_scale)


def _rounded_to_bf16(x: Value) -> Value:
    """The nearest bfloat16, ties to even, in the upper half of each word."""
    bits = x.cast("bitcast", I32)
    return ir.select(x != x, 0x7FC00000, bits + 0x7FFF + ((bits >> 16) & 1))


def _as_bf16(x: Value) -> Value:
    """Half a register. Processors that multiply bfloat16 also have an instruction for this."""
    if ir.target().bf16_dot:
        return x.cast("fptrunc", _BFloat())
    return (_rounded_to_bf16(x) >> 16).cast("trunc", types.IntType(16))


def pair(low: Value, high: Value) -> Value:
    """Words that each hold one bfloat16 from either register."""
    bits = ((_rounded_to_bf16(low) >> 16) & 0xFFFF) | (_rounded_to_bf16(high) & -0x10000)
    return bits.cast("bitcast", F32)


@routine
def encode(precision: str, as_weights: bool, /, scratch: Pointer, source: Pointer, count: Value) -> None:
    """Turn a row of floats into words. The last word is padded with zeros."""
    if precision == "fp32":
        fetch(scratch, source, count)
    elif precision == "bf16":
        with registers(count) as at:
            (scratch + (at >> 1)).store(_as_bf16((source + at).load(count - at)))
    else:
        _quantize(scratch, source, count, as_weights)


def _quantize(scratch: Pointer, source: Pointer, count: Value, as_weights: bool) -> None:
    # Compared as integers, NaN is the largest magnitude, so it reaches the scale and then the result.
    largest = Variable(ir.constant(0, ir.vector_of(I32)))
    with registers(count) as at:
        largest.set(
            ir.at_least(largest.get(), (source + at).load(count - at).cast("bitcast", I32) & 0x7FFFFFFF)
        )
    size = ir.at_least(functions.across_lanes(largest.get(), ir.at_least).cast("bitcast", F32), 1e-30)
    inverse, total = 127.0 / size, Variable(ir.constant(0, ir.vector_of(I32)))
    offset = 128 if _has_unsigned_rows() and not as_weights else 0
    with registers(count) as at:
        _, integers = functions.nearest_integer((source + at).load(count - at) * inverse)
        total.add(integers)
        (scratch + (at >> 2)).store((integers + offset).cast("trunc", I8))
    end = scratch + words("int8", count)
    end[0] = (size * (1 / 127)).first()
    if as_weights:
        end.to(I32)[1] = functions.across_lanes(total.get(), lambda a, b: a + b).first()
