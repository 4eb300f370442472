"""A small language for writing kernels in Python: running the Python emits LLVM instructions.

`Value` is a number or a register, `Pointer` an address, and `Variable` something that changes.
`loop`, `when` and `branch` are the run-time control flow; Python's own `for` and `if` unroll.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir

from gatework.engine.cpu.codegen.target import Target

F32, F64, VOID = ir.FloatType(), ir.DoubleType(), ir.VoidType()
I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
ADDRESS = ir.PointerType()
LINE_BYTES = 64  # of the caches


class Scope(NamedTuple):
    target: Target
    builder: ir.IRBuilder
    prologue: ir.IRBuilder  # the entry block, where stack space is reserved


scopes: list[Scope] = []  # the functions being written, innermost last; guarded by the compiler's lock


def target() -> Target:
    return scopes[-1].target


def builder() -> ir.IRBuilder:
    return scopes[-1].builder


def real() -> ir.Type:
    """The kind of float that the kernel computes in."""
    return F64 if target().itemsize == 8 else F32


def real_bits() -> ir.Type:
    """The integer of the same size."""
    return I64 if target().itemsize == 8 else I32


def _overload() -> str:
    """What an intrinsic's name ends in, for a register of floats."""
    return f"v{target().lanes}f{8 * target().itemsize}"


def vector_of(element: ir.Type) -> ir.VectorType:
    return ir.VectorType(element, target().lanes)


def _arithmetic(integer: str, floating: str = "", swap: bool = False) -> Callable[[Value, Any], Value]:
    def emit(self: Value, other: Any) -> Value:
        pair = (self.raw, self.like(other).raw)[:: -1 if swap else 1]
        if self.is_float:  # "contract" allows fused multiply-adds, and nothing that would lose a NaN
            return Value(getattr(builder(), floating)(*pair, flags=["contract"]))
        return Value(getattr(builder(), integer)(*pair))

    return emit


def _comparison(sign: str) -> Callable[[Value, Any], Any]:
    def emit(self: Value, other: Any) -> Value:
        floating = builder().fcmp_unordered if sign == "!=" else builder().fcmp_ordered
        return Value(
            (floating if self.is_float else builder().icmp_signed)(sign, self.raw, self.like(other).raw)
        )

    return emit


class Value:
    """An integer, a float, a condition, or a register of them. Division is for integers ≥ 0."""

    def __init__(self, raw: ir.Value) -> None:
        self.raw = raw

    @property
    def is_float(self) -> bool:
        return getattr(self.raw.type, "element", self.raw.type) in (F32, F64)

    def like(self, other: Any) -> Value:
        return other if isinstance(other, Value) else constant(other, self.raw.type)

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", swap=True)
    __floordiv__, __mod__ = _arithmetic("udiv"), _arithmetic("urem")
    __and__, __or__, __xor__ = _arithmetic("and_"), _arithmetic("or_"), _arithmetic("xor")
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("ashr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))

    def __neg__(self) -> Value:
        return Value(builder().fneg(self.raw))

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is unknown until it runs; use `when` or `select`")

    def cast(self, how: str, element: ir.Type) -> Value:
        """Apply the LLVM conversion `how` to each element."""
        if getattr(self.raw.type, "element", self.raw.type) == element:
            return self
        count = getattr(self.raw.type, "count", 0)
        return Value(getattr(builder(), how)(self.raw, ir.VectorType(element, count) if count else element))

    def reinterpret(self, kind: ir.Type) -> Value:
        return Value(builder().bitcast(self.raw, kind))

    def broadcast(self) -> Value:
        one = Value(builder().insert_element(vector_of(self.raw.type)(None), self.raw, I32(0)))
        return shuffle(one, one, [0] * target().lanes)

    def first(self) -> Value:
        return Value(builder().extract_element(self.raw, I32(0)))


Index = Value | int


class _Splat(ir.FormattedConstant):
    """LLVM's short form of a constant vector, which is far quicker to write than every lane."""

    def __init__(self, kind: ir.VectorType, number: float) -> None:
        self.type, self.constant = kind, f"splat ({kind.element(number)})"


def constant(number: Any, kind: ir.Type = I64) -> Value:
    if isinstance(number, Value):
        return number
    return Value(_Splat(kind, number) if isinstance(kind, ir.VectorType) else kind(number))


def splat(number: float) -> Value:
    return constant(float(number), vector_of(real()))


def lane_numbers() -> Value:
    return Value(vector_of(I32)(list(range(target().lanes))))


def first_lanes(count: Value) -> Value:
    """A condition that holds in the first `count` lanes."""
    return lane_numbers() < count.cast("trunc", I32).broadcast()


def shuffle(a: Value, b: Value, picks: Sequence[int]) -> Value:
    return Value(builder().shuffle_vector(a.raw, b.raw, ir.VectorType(I32, len(picks))(list(picks))))


def select(condition: Value, chosen: Any, other: Any) -> Any:
    if isinstance(chosen, Pointer):
        return Pointer(builder().select(condition.raw, chosen.raw, other.raw), chosen.element)
    model = chosen if isinstance(chosen, Value) else constant(other)
    return Value(builder().select(condition.raw, model.like(chosen).raw, model.like(other).raw))


def at_most(value: Value, limit: Any) -> Value:
    """The smaller of the two. A NaN in `value` stays."""
    return select(value > limit, limit, value)


def at_least(value: Value, limit: Any) -> Value:
    return select(value < limit, limit, value)


def ceil_div(count: Any, size: Any) -> Any:
    return (count + size - 1) // size


def call(function: str | Pointer, returns: ir.Type, *arguments: Any) -> Value:
    """Call an intrinsic or another function by name, or by its address."""
    raws = [each.raw if isinstance(each, Pointer) else constant(each).raw for each in arguments]
    signature = ir.FunctionType(returns, [raw.type for raw in raws])
    if isinstance(function, Pointer):
        # llvmlite asks the callee for its signature, and a loaded pointer has none.
        callee = ir.FormattedConstant(ADDRESS, function.raw.get_reference())
        callee.function_type = signature
    else:
        module = builder().module
        callee = module.globals.get(function) or ir.Function(module, signature, function)
    return Value(builder().call(callee, raws))


def elementwise(intrinsic: str, *operands: Value) -> Value:
    return call(f"llvm.{intrinsic}.{_overload()}", operands[0].raw.type, *operands)


class Pointer:
    """An address. Offsets count elements, in 64 bits."""

    def __init__(self, raw: ir.Value, element: ir.Type | None = None) -> None:
        self.raw, self.element = raw, element or real()

    def __add__(self, offset: Index) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        return Pointer(
            builder().gep(self.raw, [constant(offset).raw], source_etype=self.element), self.element
        )

    def __getitem__(self, offset: Index) -> Value:
        return Value(builder().load((self + offset).raw, typ=self.element))

    def __setitem__(self, offset: Index, value: Any) -> None:
        builder().store(constant(value, self.element).raw, (self + offset).raw)

    def to(self, element: ir.Type) -> Pointer:
        return Pointer(self.raw, element)

    def pointer_at(self, offset: Index) -> Pointer:
        return Pointer(builder().load((self.to(I64) + offset).raw, typ=ADDRESS))

    @property
    def given(self) -> Value:
        return Value(builder().icmp_unsigned("!=", self.raw, ADDRESS(None)))

    def load(self, count: Value | None = None) -> Value:
        """One register. With `count`, later lanes are 0 and their memory is not touched."""
        kind = vector_of(self.element)
        if count is None:
            return Value(builder().load(self.raw, typ=kind, align=4))
        result = Variable(splat(0))
        _whole_or_masked(
            count, lambda: result.set(self.load()), lambda mask: result.set(self.load_where(mask))
        )
        return result.get()

    def load_where(self, mask: Value) -> Value:
        return call(
            f"llvm.masked.load.{_overload()}.p0", vector_of(real()), self, constant(4, I32), mask, splat(0)
        )

    def store(self, value: Value, count: Value | None = None) -> None:
        if count is None:
            builder().store(value.raw, self.raw, align=4)
            return
        name = f"llvm.masked.store.{_overload()}.p0"
        _whole_or_masked(
            count,
            lambda: self.store(value),
            lambda mask: call(name, VOID, value, self, constant(4, I32), mask),
        )

    def prefetch(self, level: int = 2) -> None:
        """Ask for this line in the first- or second-level cache. Any address is safe."""
        call("llvm.prefetch.p0", VOID, self, *(constant(flag, I32) for flag in (0, 4 - level, 1)))


def null() -> Pointer:
    return Pointer(ADDRESS(None))


def _whole_or_masked(count: Value, whole: Callable[[], Any], masked: Callable[[Value], Any]) -> None:
    with branch(count >= target().lanes) as (full, partial):
        with full:
            whole()
        with partial:
            masked(first_lanes(count))


def stack(count: int, element: ir.Type | None = None) -> Pointer:
    space = scopes[-1].prologue.alloca(element or real(), count if count > 1 else None)
    space.type = ADDRESS
    return Pointer(space, element)


def stack_at_run_time(count: Value, element: ir.Type) -> Pointer:
    space = builder().alloca(element, count.raw)
    space.type = ADDRESS
    return Pointer(space, element)


class Variable:
    """A value that changes in loops and branches. LLVM keeps it in a register."""

    def __init__(self, start: Any) -> None:
        start = constant(start)
        self._home = stack(1, start.raw.type)
        self.set(start)

    def get(self) -> Value:
        return self._home[0]

    def set(self, value: Any) -> None:
        self._home[0] = value

    def add(self, amount: Any) -> None:
        self.set(self.get() + amount)


@contextmanager
def repeat_while(condition: Callable[[], Value]) -> Iterator[None]:
    b = builder()
    body, after = b.append_basic_block(), b.append_basic_block()
    b.cbranch(condition().raw, body, after)
    b.position_at_end(body)
    yield
    b.cbranch(condition().raw, body, after)
    b.position_at_end(after)


@contextmanager
def loop(start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
    """`for index in range(start, stop, step)`, with a positive step."""
    counter = Variable(start)
    with repeat_while(lambda: counter.get() < stop):
        index = counter.get()
        yield index
        counter.set(index + step)


def when(condition: Value) -> Any:
    return builder().if_then(condition.raw)


def branch(condition: Value) -> Any:
    """`with branch(c) as (then, otherwise)`, followed by a `with` block for each."""
    return builder().if_else(condition.raw)


def cases(value: Value, options: Sequence[int]) -> Iterator[int]:
    """A `switch`: the body of `for option in cases(...)` runs for the option that equals `value`."""
    b = builder()
    after = b.append_basic_block()
    switch = b.switch(value.raw, after)
    for option in options:
        block = b.append_basic_block()
        switch.add_case(option, block)
        b.position_at_end(block)
        yield option
        b.branch(after)
    b.position_at_end(after)


@contextmanager
def carrying(values: list[Value], count: Value, *strides: Index) -> Iterator[list[Value]]:
    """The innermost kind of loop: `count` ≥ 1 turns that update the list `values` in registers.

    Yields the turn's number times each of `strides`.
    """
    b, before = builder(), builder().block
    body, after = b.append_basic_block(), b.append_basic_block()
    b.branch(body)
    b.position_at_end(body)
    starts = [*values, *[constant(0)] * len(strides), count]
    phis = [Value(b.phi(start.raw.type)) for start in starts]
    values[:], offsets, left = phis[: len(values)], phis[len(values) : -1], phis[-1]
    yield offsets
    ends = [*values, *(offset + stride for offset, stride in zip(offsets, strides, strict=True)), left - 1]
    for phi, start, end in zip(phis, starts, ends, strict=True):
        phi.raw.add_incoming(start.raw, before)
        phi.raw.add_incoming(end.raw, b.block)
    b.cbranch((ends[-1] != 0).raw, body, after)
    b.position_at_end(after)
