"""Device functions that the generated kernels call. They do without libdevice, as the interpreter must."""

import triton
import triton.language as tl


@triton.jit
def sigmoid(x):
    return tl.fdiv(1.0, 1.0 + tl.exp2(x * -1.4426950408889634))


@triton.jit
def fast_tanh(x):
    return 2.0 * sigmoid(2.0 * x) - 1.0


@triton.jit
def tanh(x):
    square = x * x  # near 0, the difference in `fast_tanh` loses its digits
    series = 1 + square * (-1 / 3 + square * (2 / 15 + square * (-17 / 315 + square * (62 / 2835))))
    return tl.where(tl.abs(x) < 0.25, x * series, fast_tanh(x))


@triton.jit
def log1p(x):
    series = x * (1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x * (1 / 5 - x * (1 / 6 - x * (1 / 7)))))))
    return tl.where(tl.abs(x) < 0.125, series, tl.log(1 + x))


@triton.jit
def expm1(x):
    series = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    return tl.where(tl.abs(x) < 0.25, series, tl.exp(x) - 1)


@triton.jit
def softplus(x):
    return tl.where(x < 0, 0.0, x) + log1p(tl.exp(-tl.abs(x)))


@triton.jit
def atan(x):
    """Taylor's series, once the angle has been turned to within π/8 of zero."""
    size = tl.abs(x)
    is_steep, is_flat = size > 2.414213562373095, size < 0.41421356237309503
    near = tl.where(is_flat, size, tl.where(is_steep, -1 / size, (size - 1) / (size + 1)))
    square = near * near
    tail = 1 / 9 - square * (1 / 11 - square * (1 / 13 - square * (1 / 15)))
    angle = near * (1 - square * (1 / 3 - square * (1 / 5 - square * (1 / 7 - square * tail))))
    angle += tl.where(is_flat, 0.0, tl.where(is_steep, 1.5707963267948966, 0.7853981633974483))
    return tl.where(x < 0, -angle, angle)


@triton.jit
def round_to_even(x):
    below = tl.floor(x)
    is_odd = below != 2 * tl.floor(below * 0.5)
    return tl.where((x - below > 0.5) | ((x - below == 0.5) & is_odd), below + 1, below)


@triton.jit
def row_sum(x):
    return tl.sum(x, 1)[:, None]


@triton.jit
def row_max(x):
    """NaN wherever a row holds one, as in torch."""
    return tl.max(x, 1)[:, None] + row_sum(tl.where(x != x, x, 0.0))


@triton.jit
def if_given(pointer, count):
    """A tensor that is left out has a null pointer, and so no rows."""
    return tl.where(pointer.to(tl.int64) != 0, count, 0)


@triton.jit
def arrive(counter):
    tl.debug_barrier()  # every thread's stores come before the one thread's release
    tl.atomic_add(counter, 1, sem="release")


@triton.jit
def tagged(x, tag):
    return (x.to(tl.float32).to(tl.int32, bitcast=True) & -2) | (tag & 1)


@triton.jit
def untagged(words):
    return (words & -2).to(tl.float32, bitcast=True)


@triton.jit
def in_tiles(sums, UNITS: tl.constexpr):
    """A flat list of n tiles of rows by UNITS, from (n * UNITS, rows)."""
    each = tl.reshape(sums, (sums.shape[0] // UNITS, UNITS, sums.shape[1]))
    return tl.reshape(tl.permute(each, (0, 2, 1)), (sums.shape[0] * sums.shape[1],))


@triton.jit
def _depths(CHUNK: tl.constexpr, PARTS: tl.constexpr):
    """Places along a product's sum. With several PARTS, each warp takes one, in a batched product."""
    if PARTS > 1:
        starts = tl.arange(0, PARTS)[:, None, None] * (CHUNK // PARTS)
        return starts + tl.arange(0, CHUNK // PARTS)[None, None, :]
    else:
        return tl.arange(0, CHUNK)[None, :]


@triton.jit
def hold(matrix, n, N: tl.constexpr, K: tl.constexpr, CHUNK: tl.constexpr, PARTS: tl.constexpr):
    """Rows n of an (N, K) matrix, as a tuple of chunks. Loaded before the time loop, they stay on chip."""
    k, chunks = _depths(CHUNK, PARTS), ()
    for first in tl.static_range(0, K, CHUNK):
        inside = (n[:, None] < N) & (first + k < K)
        chunks = chunks + (tl.load(matrix + n[:, None] * K + first + k, inside, 0.0),)  # type: ignore[assignment]  # noqa: RUF005
    return chunks


@triton.jit
def hold_columns(matrix, k, N: tl.constexpr, K: tl.constexpr, CHUNK: tl.constexpr):
    """Columns k of an (N, K) matrix, in chunks of rows."""
    chunks = ()
    for first in tl.static_range(0, N, CHUNK):
        n = first + tl.arange(0, CHUNK)
        chunks = chunks + (tl.load(matrix + n[:, None] * K + k[None, :]),)  # type: ignore[assignment]  # noqa: RUF005
    return chunks


@triton.jit
def _sum_of_parts(parts, PARTS: tl.constexpr):
    """Over the last axis. After `tl.sum`, every warp would hold the whole tile, and repeat the cell."""
    if PARTS == 4:
        even, odd = tl.split(tl.reshape(parts, (parts.shape[0], parts.shape[1], 2, 2)))
        pairs = even + odd
    else:
        even, odd = tl.split(tl.reshape(parts, (parts.shape[0], parts.shape[1], 2, 2, 2)))
        even, odd = tl.split(even + odd)
        pairs = even + odd
    first, second = tl.split(pairs)
    return first + second


@triton.jit
def add_product(operand, weights, total, PARTS: tl.constexpr, PRECISION: tl.constexpr):
    """Rows in registers, times a chunk of held weights; transposed, until `finished_product`.

    The weights are the left operand, since that one must have 16 rows to fill a tensor core.
    """
    if PARTS > 1:
        parts = tl.reshape(operand, (operand.shape[0], PARTS, operand.shape[1] // PARTS))
        return tl.dot(weights, tl.permute(parts, (1, 2, 0)), total, input_precision=PRECISION)
    else:
        return tl.dot(weights, tl.trans(operand), total, input_precision=PRECISION)


@triton.jit
def finished_product(total, PARTS: tl.constexpr):
    if PARTS > 1:
        return _sum_of_parts(tl.permute(total, (2, 1, 0)), PARTS)
    else:
        return tl.trans(total)


@triton.jit
def held_product(
    operand, exist, chunks, STRIDE: tl.constexpr, K: tl.constexpr, CHUNK: tl.constexpr, PARTS: tl.constexpr,
    PRECISION: tl.constexpr,
):  # fmt: skip
    """Rows of K values that the team has just written, times the held weights."""
    k = _depths(CHUNK, PARTS)
    places = operand + tl.arange(0, exist.shape[0])[:, None] * STRIDE + k
    # ".cg" passes by this multiprocessor's own cache, which may be stale.
    ahead = tl.load(places, exist & (k < K), 0.0, cache_modifier=".cg")
    total = None
    for index in tl.static_range(len(chunks)):
        x = ahead
        if index + 1 < len(chunks):
            inside = exist & ((index + 1) * CHUNK + k < K)
            ahead = tl.load(places + (index + 1) * CHUNK, inside, 0.0, cache_modifier=".cg")
        if PARTS > 1:
            total = tl.dot(chunks[index], tl.permute(x, (0, 2, 1)), total, input_precision=PRECISION)
        else:
            total = tl.dot(chunks[index], tl.trans(x), total, input_precision=PRECISION)
    return finished_product(total, PARTS)


@triton.jit
def streamed_product(
    operand, exist, matrix, n, N: tl.constexpr, STRIDE: tl.constexpr, K: tl.constexpr, CHUNK: tl.constexpr,
    PRECISION: tl.constexpr,
):  # fmt: skip
    """`held_product` for weights that do not fit on chip."""
    k = tl.arange(0, CHUNK)[None, :]
    places = operand + tl.arange(0, exist.shape[0])[:, None] * STRIDE + k
    total = tl.zeros((n.shape[0], exist.shape[0]), tl.float32)
    for first in tl.range(0, K, CHUNK, num_stages=2):
        weights = tl.load(matrix + n[:, None] * K + first + k, (n[:, None] < N) & (first + k < K), 0.0)
        x = tl.load(places + first, exist & (first + k < K), 0.0, cache_modifier=".cg")
        total = tl.dot(weights, tl.trans(x), total, input_precision=PRECISION)
    return tl.trans(total)
