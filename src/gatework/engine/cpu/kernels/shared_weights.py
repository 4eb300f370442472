"""The products of `weights` as routines, so that all of a job's matrices share one copy of their code."""

from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import I64, Index, Pointer, Value
from gatework.engine.cpu.kernels.block_diagonal import BlockDiagonal
from gatework.engine.cpu.kernels.frame import Frame
from gatework.engine.cpu.kernels.rows import Rows


class SharedWeights:
    """`BlockDiagonal` by way of a call, which adds a little to each product and saves much compiling."""

    def __init__(self, frame: Frame, index: Index, precision: str, member: Value) -> None:
        self._precision, self._matrix = precision, (*frame.handle, index, member)

    def apply(
        self, y: Rows, x: Rows, count: Value, unpacked: Value, accumulate: Index = 0, turn: Index = 0
    ) -> None:
        self._call("apply", y, x, count, unpacked.cast("zext", I64), accumulate, turn)

    def pull_back(self, dx: Rows, dy: Rows, count: Value, unpacked: Value) -> None:
        self._call("pull_back", dx, dy, count, unpacked.cast("zext", I64), 0, 0)

    def add_gradient(self, x: Rows, dy: Rows, count: Value, accumulate: Value) -> None:
        self._call("add_gradient", x, dy, count, 0, accumulate, 0)

    def _call(self, name: str, first: Rows, second: Rows, *rest: Index) -> None:
        _product(name, self._precision, *self._matrix, *first, *second, *rest)


@routine
def _product(
    name: str, precision: str, /, job: Pointer, team: Pointer, own: Pointer, packed: Pointer, index: Value,
    member: Value, first: Pointer, first_stride: Value, second: Pointer, second_stride: Value, count: Value,
    unpacked: Value, accumulate: Value, turn: Value,
) -> None:  # fmt: skip
    weights = BlockDiagonal(Frame(job, team, own, packed), index, precision, member)
    rest = (accumulate,) if name == "add_gradient" else (unpacked != 0, accumulate, turn)
    getattr(weights, name)(Rows(first, first_stride), Rows(second, second_stride), count, *rest)
