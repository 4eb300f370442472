"""The cells' primitive operations on registers."""

import math
from collections.abc import Callable, Sequence

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.ir import F32, I32, Value, at_least, at_most, select

# tanh(x) = x P(x²) / Q(x²) for |x| ≤ 9: a minimax fit with a relative error of 2e-8.
_TANH_LIMIT = 9.0
_TANH_P = (0.9999999794, 0.1338102509, 0.003495587512, 2.060907321e-05, 1.335465039e-08)
_TANH_Q = (1.0, 0.4671434068, 0.02587697978, 0.0003285633859, 7.776553455e-07)
_LN2_HIGH = 0.693359375  # few bits, so that multiples of it are exact
_LN2_LOW = math.log(2) - _LN2_HIGH


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def _scaled_tanh(x: Value, scale: float) -> Value:
    """`scale * tanh(scale * x)`, but growing on past the limit, so that a clamp saturates it exactly."""
    square = at_most(x * x, (_TANH_LIMIT / scale) ** 2)
    p = [c * scale ** (2 * power + 2) for power, c in enumerate(_TANH_P)]
    q = [c * scale ** (2 * power) for power, c in enumerate(_TANH_Q)]
    # With a leading coefficient of 1, the first step is an addition, which has its own execution units.
    return x * (_polynomial(square, [c / p[-1] for c in p]) / _polynomial(square, [c / p[-1] for c in q]))


def tanh(x: Value) -> Value:
    return at_least(at_most(_scaled_tanh(x, 1.0), 1.0), -1.0)


def sigmoid(x: Value) -> Value:
    return at_least(at_most(_scaled_tanh(x, 0.5) + 0.5, 1.0), 0.0)


def nearest_integer(x: Value) -> tuple[Value, Value]:
    """As a float and as an integer, for |x| < 2^22. The addition pushes the fraction out of the mantissa."""
    shifted = x + 1.5 * 2**23
    return shifted - 1.5 * 2**23, shifted.cast("bitcast", I32) - 0x4B400000


def exp(x: Value) -> Value:
    x = at_least(at_most(x, 89.0), -104.0)
    power, bits = nearest_integer(x * math.log2(math.e))
    rest = x - power * _LN2_HIGH - power * _LN2_LOW
    result = _polynomial(rest, [1 / math.factorial(n) for n in range(8)])
    # 2^power in two factors, since it may overflow or underflow alone.
    for half in (bits >> 1, bits - (bits >> 1)):
        result = result * ((half + 127) << 23).cast("bitcast", F32)
    return result


def log(x: Value) -> Value:
    bits = x.cast("bitcast", I32)
    exponent = (bits - 0x3F3504F3) >> 23  # leaves a mantissa between √½ and √2
    mantissa = (bits - (exponent << 23)).cast("bitcast", F32)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = ratio * _polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(5)])
    result = series + exponent.cast("sitofp", F32) * math.log(2)
    return select(x > 0.0, select(x < math.inf, result, x), select(x == 0.0, -math.inf, ir.splat(math.nan)))


def log1p(x: Value) -> Value:
    # The quotient undoes the rounding of 1 + x.
    rounded = x + 1.0
    return select((rounded == 1.0) | (x == math.inf), x, log(rounded) * (x / (rounded - 1.0)))


def absolute(x: Value) -> Value:
    return ir.elementwise("fabs", x)


def across_lanes(x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Every lane gets the combination of all lanes."""
    lanes = ir.target().lanes
    for power in range(lanes.bit_length() - 1):
        x = combine(x, ir.shuffle(x, x, [lane ^ (1 << power) for lane in range(lanes)]))
    return x


def indicator(condition: Value) -> Value:
    return select(condition, ir.splat(1), 0.0)


# `mean` is absent: it spans a row, so the code that walks over rows takes care of it.
PRIMITIVES: dict[str, Callable[..., Value]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "neg": lambda x: -x,
    "abs": absolute,
    "sigmoid": sigmoid,
    "tanh": tanh,
    "exp": exp,
    "log": log,
    "log1p": log1p,
    "softplus": lambda x: at_least(x, 0.0) + log1p(exp(-absolute(x))),
    "sqrt": lambda x: ir.elementwise("sqrt", x),
    "maximum": lambda a, b: select((a > b) | (a != a), a, b),
    "minimum": lambda a, b: select((a < b) | (a != a), a, b),
    "where": lambda condition, a, b: select(condition != 0.0, a, b),
    "gt": lambda a, b: indicator(a > b),
    "ge": lambda a, b: indicator(a >= b),
    "eq": lambda a, b: indicator(a == b),
    "standardize": lambda x, mean, scale: (x - mean) * scale,
    "detach": lambda x: x,
}
