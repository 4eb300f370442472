"""The cells' primitive operations on registers, in float32 and float64. None calls the C library."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.ir import F64, I64, Value, at_least, at_most, select


class _Format(NamedTuple):
    """A floating-point format, and the number of terms that each approximation needs in it."""

    mantissa_bits: int
    exponent_bias: int
    exp_terms: int
    pade_degree: int
    log_terms: int
    sine_terms: int
    atan_terms: int
    erf_terms: int


_FORMATS = {4: _Format(23, 127, 8, 3, 5, 5, 9, 11), 8: _Format(52, 1023, 14, 6, 11, 9, 20, 19)}

# In float32, tanh(x) = x P(x²) / Q(x²) for |x| ≤ 9: a minimax fit with a relative error of 2e-8.
_TANH_LIMIT = 9.0
_TANH_P = (0.9999999794, 0.1338102509, 0.003495587512, 2.060907321e-05, 1.335465039e-08)
_TANH_Q = (1.0, 0.4671434068, 0.02587697978, 0.0003285633859, 7.776553455e-07)
# Constants as sums whose leading parts have few bits, so that multiples of them are exact.
_LN2 = (0.693359375, -0.00021219444005469057)
_HALF_PI = (1.570796325802803, 9.920935184482005e-10, 6.123233995736766e-17)
_NEGLIGIBLE = -80.0  # exp of this vanishes beside 1, and is not denormal


def _format() -> _Format:
    return _FORMATS[ir.target().itemsize]


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def _clamp(x: Value, low: float, high: float) -> Value:
    return at_least(at_most(x, high), low)


def absolute(x: Value) -> Value:
    return ir.elementwise("fabs", x)


def nearest_integer(x: Value) -> tuple[Value, Value]:
    """As a float and as an integer, for |x| < 2^22. The addition pushes the fraction out of the mantissa."""
    shift = 1.5 * 2 ** _format().mantissa_bits
    return (x + shift) - shift, _bits(x + shift) - _bits(ir.splat(shift))


def _bits(x: Value) -> Value:
    return x.cast("bitcast", ir.real_bits())


def round_half_even(x: Value) -> Value:
    size, shift = absolute(x), 2.0 ** _format().mantissa_bits
    return select(size < shift, ir.elementwise("copysign", (size + shift) - shift, x), x)


def floor(x: Value) -> Value:
    nearest = round_half_even(x)
    return select(nearest > x, nearest - 1.0, nearest)


def _reduce_by_ln2(x: Value, lowest: float) -> tuple[Value, Value]:
    """(n, r) with x = n ln 2 + r. Large x stops where 2^n has just overflowed."""
    x = _clamp(x, lowest, (_format().exponent_bias + 1.25) * math.log(2))
    power, integer = nearest_integer(x * math.log2(math.e))
    return integer, x - power * _LN2[0] - power * _LN2[1]


def _power_of_two(exponent: Value) -> Value:
    return ((exponent + _format().exponent_bias) << _format().mantissa_bits).cast("bitcast", ir.real())


def exp(x: Value) -> Value:
    form = _format()
    power, rest = _reduce_by_ln2(x, -(form.exponent_bias + form.mantissa_bits + 1) * math.log(2))
    result = _polynomial(rest, [1 / math.factorial(n) for n in range(form.exp_terms)])
    # 2^power in two factors, since it may overflow or underflow alone.
    return result * _power_of_two(power >> 1) * _power_of_two(power - (power >> 1))


def expm1(x: Value) -> Value:
    power, rest = _reduce_by_ln2(x, _NEGLIGIBLE)
    series = rest * _polynomial(rest, [1 / math.factorial(n) for n in range(1, _format().exp_terms)])
    half = _power_of_two(power - 1)
    return (half * series + (half - 0.5)) * 2.0


def _exp_as_ratio(x: Value) -> tuple[Value, Value, Value]:
    """(s, e, o) with exp(x) = s (e + o) / (e - o): a Padé approximant, whose division callers share."""
    power, rest = _reduce_by_ln2(x, _NEGLIGIBLE)
    degree = _format().pade_degree
    terms = [math.comb(degree, n) / math.perm(2 * degree, n) for n in range(degree + 1)]
    square = rest * rest
    return _power_of_two(power), _polynomial(square, terms[::2]), rest * _polynomial(square, terms[1::2])


def sigmoid(x: Value) -> Value:
    scale, even, odd = _exp_as_ratio(-x)
    return (even - odd) / (scale * (even + odd) + (even - odd))


def _scaled_tanh(x: Value, scale: float) -> Value:
    """`scale * tanh(scale * x)`, but growing on past the limit, so that a clamp saturates it exactly."""
    square = at_most(x * x, (_TANH_LIMIT / scale) ** 2)
    p = [c * scale ** (2 * power + 2) for power, c in enumerate(_TANH_P)]
    q = [c * scale ** (2 * power) for power, c in enumerate(_TANH_Q)]
    # With a leading coefficient of 1, the first step is an addition, which has its own execution units.
    return x * (_polynomial(square, [c / p[-1] for c in p]) / _polynomial(square, [c / p[-1] for c in q]))


def tanh(x: Value) -> Value:
    if ir.real() == F64:
        scale, even, odd = _exp_as_ratio(at_most(x + x, -_NEGLIGIBLE))
        ratio = ((scale - 1.0) * even + (scale + 1.0) * odd) / ((scale + 1.0) * even + (scale - 1.0) * odd)
        return _clamp(ratio, -1.0, 1.0)
    return _clamp(_scaled_tanh(x, 1.0), -1.0, 1.0)


def fast_sigmoid(x: Value) -> Value:
    """With a small absolute error, but a large relative one near 0."""
    return sigmoid(x) if ir.real() == F64 else _clamp(_scaled_tanh(x, 0.5) + 0.5, 0.0, 1.0)


def log(x: Value) -> Value:
    bits, form = _bits(x), _format()
    exponent = (bits - _bits(ir.splat(math.sqrt(0.5)))) >> form.mantissa_bits  # leaves √½ to √2
    mantissa = (bits - (exponent << form.mantissa_bits)).cast("bitcast", ir.real())
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = ratio * _polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(form.log_terms)])
    result = series + exponent.cast("sitofp", ir.real()) * math.log(2)
    return select(x > 0.0, select(x < math.inf, result, x), select(x == 0.0, -math.inf, ir.splat(math.nan)))


def log1p(x: Value) -> Value:
    # The quotient undoes the rounding of 1 + x.
    rounded = x + 1.0
    return select((rounded == 1.0) | (x == math.inf), x, log(rounded) * (x / (rounded - 1.0)))


def _sine(x: Value, quarter_turns: int) -> Value:
    """sin(x + quarter_turns π/2). The argument is reduced in float64, which is exact up to |x| of 1e8."""
    shift, terms = 1.5 * 2**52, range(_format().sine_terms)
    rest = x.cast("fpext", F64)
    shifted = rest * (2 / math.pi) + shift
    for part in _HALF_PI:
        rest = rest - (shifted - shift) * part
    rest = _clamp(rest, -1.0, 1.0).cast("fptrunc", ir.real())
    quadrant = shifted.cast("bitcast", I64).cast("trunc", ir.real_bits()) + quarter_turns
    sine = rest * _polynomial(rest * rest, [(-1) ** n / math.factorial(2 * n + 1) for n in terms])
    cosine = _polynomial(rest * rest, [(-1) ** n / math.factorial(2 * n) for n in terms])
    result = select((quadrant & 1) != 0, cosine, sine)
    return select((quadrant & 2) != 0, -result, result)


def atan(x: Value) -> Value:
    # Turn by 0, π/4 or π/2, to within π/8 of the axis, where the series converges quickly.
    size = absolute(x)
    middle, steep = size > math.tan(math.pi / 8), size > math.tan(3 * math.pi / 8)
    rest = select(steep, -1.0, select(middle, size - 1.0, size)) / select(
        steep, size, select(middle, size + 1.0, 1.0)
    )
    series = rest * _polynomial(rest * rest, [(-1) ** n / (2 * n + 1) for n in range(_format().atan_terms)])
    turn = select(steep, math.pi / 2, select(middle, math.pi / 4, ir.splat(0)))
    return ir.elementwise("copysign", turn + series, x)


@cache
def _scaled_erfc(terms: int) -> list[float]:
    """erfc(x) exp(x²) as a polynomial in t = 9.6 / (x + 2) - 2.2, which runs from 1 to -1 as x goes to 6."""

    def values(points: Any) -> Any:
        return np.array([math.erfc(x) * math.exp(x * x) for x in 9.6 / (points + 2.2) - 2])

    chebyshev = np.polynomial.chebyshev
    return [float(c) for c in chebyshev.cheb2poly(chebyshev.chebinterpolate(values, terms - 1))]


def erf(x: Value) -> Value:
    size, terms = at_most(absolute(x), 6.0), _format().erf_terms
    taylor = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(terms)]
    near = size * _polynomial(size * size, taylor)
    far = 1.0 - exp(-(size * size)) * _polynomial(9.6 / (size + 2.0) - 2.2, _scaled_erfc(terms))
    return ir.elementwise("copysign", select(size < 1.0, near, far), x)


def across_lanes(x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Every lane gets the combination of all lanes."""
    lanes = ir.target().lanes
    for power in range(lanes.bit_length() - 1):
        x = combine(x, ir.shuffle(x, x, [lane ^ (1 << power) for lane in range(lanes)]))
    return x


def indicator(condition: Value) -> Value:
    return select(condition, ir.splat(1), 0.0)


# The reductions are absent: they span a row, so the code that walks over rows takes care of them.
PRIMITIVES: dict[str, Callable[..., Value]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "neg": lambda x: -x,
    "abs": absolute,
    "sigmoid": sigmoid,
    "fast_sigmoid": fast_sigmoid,
    "tanh": tanh,
    "fast_tanh": tanh,
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
    "atan": atan,
    "erf": erf,
    "expm1": expm1,
    "round": round_half_even,
    "floor": floor,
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
}
