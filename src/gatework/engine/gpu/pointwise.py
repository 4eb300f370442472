"""Writes a `Program` out as two Triton device functions: one step of the cell, forwards and backwards.

Each works on a tile of `rows` (a column) by `units` (a row), of which `inside` exist.
"""

import linecache
from functools import cache
from typing import Any

import triton
import triton.language as tl

from gatework.cells import noise
from gatework.cells.program import Program
from gatework.cells.symbol import Symbol, leaf, ordered
from gatework.engine.gpu import functions
from gatework.engine.gpu.table import Table

PRIMITIVES = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    **{name: f"tl.{name}({{0}})" for name in ("abs", "exp", "log", "sqrt")},
    **{name: f"{name}({{0}})" for name in ("sigmoid", "tanh", "log1p", "softplus")},
    **{f"fast_{name}": f"{name}({{0}})" for name in ("sigmoid", "tanh")},
    "maximum": "tl.where(({0} > {1}) | ({0} != {0}), {0}, {1})",
    "minimum": "tl.where(({0} < {1}) | ({0} != {0}), {0}, {1})",
    "where": "tl.where({0} != 0, {1}, {2})",
    "gt": "({0} > {1}).to(tl.float32)",
    "ge": "({0} >= {1}).to(tl.float32)",
    "eq": "({0} == {1}).to(tl.float32)",
    "mean": "tl.sum(tl.where(inside, {0}, 0.0), 1)[:, None] / H",
    "standardize": "({0} - {1}) * {2}",
    "detach": "{0}",
}
_HEAD = """def {name}(table, step, slot, rows, units, inside, real, reset,
        H: tl.constexpr, NARROW: tl.constexpr):
    batch = tl.load(table + {batch})
    slots = tl.load(table + {steps}) * batch"""


class _Text(str):
    """Integer arithmetic on this writes itself out, so the hash in `noise` needs no second statement."""

    def __add__(self, other: Any) -> "_Text":
        return _Text(f"({self} + {other})")

    def __mul__(self, other: Any) -> "_Text":
        return _Text(f"({self} * {other})")

    def __xor__(self, other: Any) -> "_Text":
        return _Text(f"({self} ^ {other})")

    def __and__(self, other: Any) -> "_Text":
        return _Text(f"({self} & {other})")

    def __rshift__(self, other: Any) -> "_Text":
        return _Text(f"({self} >> {other})")


def _field(name: str, element: str = "tl.float32") -> str:
    return f"pointer(table, {Table._fields.index(name)}, {element})"


def _per_step(name: str, plane: int = 0) -> str:
    return f"{_field(name)} + ({plane} * slots + slot) * H + units"


def _per_row(name: str, plane: object = 0) -> str:
    return f"{_field(name)} + (({plane}) * batch + rows) * H + units"


def _load(place: str, mask: str = "inside") -> str:
    return f"tl.load({place}, {mask}, 0.0).to(tl.float32)"


class _Function:
    def __init__(self, name: str, program: Program) -> None:
        self.name, self.program, self._names = name, program, dict[Symbol, str]()
        self._lines = [_HEAD.format(name=name, **{f: Table._fields.index(f) for f in ("batch", "steps")})]
        self._stores: list[str] = []  # they come last, since a result may overwrite an input
        threshold = f"tl.load(table + {Table._fields.index('zoneout')}).to(tl.int32)"
        self.sources = {leaf("rate"): f"tl.full((1, 1), {1 / noise.RESOLUTION}, tl.float32) * {threshold}"}
        for index in range(program.parameter_blocks):
            self.sources[leaf("parameter", index)] = _load(
                f"{_field('parameters')} + {index} * H + units", "units < H"
            )
        key = self.let(f"tl.load({_field('keys', 'tl.int32')} + slot, rows < batch, 0)")
        for index in range(len(program.states)):
            draw = noise.draw(_Text(key), _Text("units"), index)
            self.sources[leaf("keeps_old", index)] = f"({draw} < {threshold}).to(tl.float32)"

    def let(self, expression: str) -> str:
        self._lines.append(f"    v{len(self._lines)} = {expression}")
        return f"v{len(self._lines) - 1}"

    def gate(self, name: str, element: str, index: str, gate: int) -> str:
        return f"{_field(name, element)} + ({index} * {len(self.program.cell.gates)} + {gate}) * H + units"

    def statistic(self, index: int) -> str:
        return f"{_field('statistics')} + {index} * slots + slot"

    def value(self, wanted: Symbol) -> str:
        for symbol in (s for s in ordered([wanted], self.sources.keys()) if s not in self._names):
            if symbol in self.sources:
                expression = self.sources[symbol]
            elif symbol.op == "constant":
                expression = f"tl.full((1, 1), float('{symbol.label}'), tl.float32)"
            else:
                expression = PRIMITIVES[symbol.op].format(*(self._names[each] for each in symbol.operands))
            self._names[symbol] = self.let(expression)
        return self._names[wanted]

    def if_real(self, symbol: Symbol, otherwise: str = "0.0") -> str:
        return f"tl.where(real, {self.value(symbol)}, {otherwise})"

    def store(self, place: str, value: str, mask: str = "inside") -> None:
        self._stores.append(f"    tl.store({place}, {value}, {mask})")

    def compiled(self) -> Any:
        source = "\n".join([*self._lines, *self._stores, ""])
        # Triton reads a function's source through `inspect`, which looks in `linecache` first.
        filename = f"<gatework {self.name} {hash(source):x}>"
        linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
        scope = {**vars(functions), "__name__": __name__, "tl": tl}
        exec(compile(source, filename, "exec"), scope)
        return triton.jit(scope[self.name])


@cache
def forward(program: Program, keeps_tape: bool) -> Any:
    code, projected = _Function("cell_forward", program), program.variant.projected
    for gate in range(len(program.cell.gates)):
        from_input = _load(code.gate("input_sums", "NARROW", "slot", gate))
        from_hidden = _load(code.gate("hidden_sums", "tl.float32", "rows", gate))
        code.sources[leaf("input_sum", gate)] = (
            from_input if program.split else f"{from_input} + {from_hidden}"
        )
        code.sources[leaf("hidden_sum", gate)] = from_hidden
    places = [
        _per_row("hidden", "step % 2"),
        *(_per_row("memory", n) for n in range(len(program.states) - 1)),
    ]
    old = {
        n: code.let(f"tl.where(reset, 0.0, {_load(place)})")
        for n, place in enumerate(places)
        if n or not projected
    }
    code.sources |= {leaf("state", index): f"tl.where(real, {name}, 0.0)" for index, name in old.items()}
    places[0] = _per_row("hidden", "1 - step % 2")
    for index, name in old.items():
        code.store(places[index], code.if_real(program.states[index], name))
    code.store(_per_step("unprojected" if projected else "output"), code.if_real(program.states[0]))
    for index, record in enumerate(program.records):
        code.store(_per_step("records", index), code.if_real(record))
    if keeps_tape:
        if not projected:
            code.store(_per_step("previous"), code.value(leaf("state")))
        for index, symbol in enumerate(program.saved):
            code.store(_per_step("tape", index), code.value(symbol))
        for index, symbol in enumerate(program.saved_per_row):
            code.store(code.statistic(index), code.value(symbol), "rows < batch")
    return code.compiled()


@cache
def backward(program: Program) -> Any:
    code, projected, gradients = (
        _Function("cell_backward", program),
        program.variant.projected,
        program.gradients,
    )
    places = [_per_row("hidden"), *(_per_row("memory", n) for n in range(len(program.states) - 1))]
    carried = {n: code.let(_load(place)) for n, place in enumerate(places) if n or not projected}
    code.sources |= {leaf("state_gradient", index): name for index, name in carried.items()}
    code.sources[leaf("state_gradient")] = (
        _load(_per_row("unprojected_gradient"))
        if projected
        else f"{carried[0]} + {_load(_per_step('output'))}"
    )
    code.sources |= {
        leaf("record_gradient", n): _load(_per_step("records", n)) for n in range(len(program.records))
    }
    code.sources |= {symbol: _load(_per_step("tape", n)) for n, symbol in enumerate(program.saved)}
    code.sources |= {s: _load(code.statistic(n), "rows < batch") for n, s in enumerate(program.saved_per_row)}
    code.sources[leaf("state")] = _load(_per_step("previous"))
    for index, name in carried.items():
        code.store(places[index], f"tl.where(reset, 0.0, {code.if_real(gradients['state'][index], name)})")
    for name in ("input_sum", "hidden_sum"):
        for gate, gradient in enumerate(gradients[name]):
            code.store(code.gate(f"{name}s", "NARROW", "slot", gate), code.if_real(gradient))
    for index, gradient in enumerate(gradients["parameter"]):
        total = _per_row("parameter_gradients", index)
        code.store(total, f"{_load(total)} + {code.if_real(gradient)}")
    return code.compiled()
