"""One kernel that packs all of a layer's weights, and one that unpacks all their gradients.

Both walk the packed layout in tiles, and differ in the direction in which they copy.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gatework.engine.gpu.geometry import Geometry, Matrix, ceil_div
from gatework.engine.gpu.kernels.source import Source, both

_TILE = 32


class Packing(Source):
    """
    Attributes:
        programs: the size of the grid.
    """

    def __init__(self, geometry: Geometry, unpacks: bool) -> None:
        super().__init__("gatework_unpack" if unpacks else "gatework_pack")
        self._geometry, self._spec, self._unpacks, self.programs = geometry, geometry.spec, unpacks, 0
        matrices, parameters = [geometry.input, *geometry.matrices.values()], self._spec.program.parameters
        self.let(f"tl.arange(0, {_TILE})", "tile")
        for direction in range(self._spec.directions):
            first, block = direction * (len(matrices) + len(parameters)), 0
            for matrix in matrices:
                self._matrix(matrix, direction, self._weight(first + matrix.weight))
            for index, parameter in enumerate(parameters, first + len(matrices)):
                self._parameter(block, parameter.blocks, direction, self._weight(index))
                block += parameter.blocks

    def _weight(self, index: int) -> str:
        return self.pointer(f"weight{index}", self._spec.dtype, aligned=False)

    @contextmanager
    def _section(self, programs: int) -> Iterator[str]:
        """Gives the next programs of the grid a task, and yields a program's index among them."""
        index = self.let(f"tl.program_id(0) - {self.programs}")
        with self.block(f"if {both(f'{index} >= 0', f'{index} < {programs}')}"):
            yield index
        self.programs += programs

    def _matrix(self, matrix: Matrix, direction: int, weight: str) -> None:
        heads, outputs, depth = self._geometry.heads, matrix.outputs, matrix.inputs.padded
        rows, across, slots = heads * matrix.columns, ceil_div(depth, _TILE), len(matrix.slots)
        with self._section(ceil_div(rows, _TILE) * across) as index:
            n = self.let(f"{index} // {across} * {_TILE} + tile[:, None]")
            k = self.let(f"{index} % {across} * {_TILE} + tile[None, :]")
            head, unit = self.let(f"{n} // {matrix.columns}"), self.let(f"{n} % {matrix.columns} // {slots}")
            gate = "-1"
            for slot, held in enumerate(matrix.slots):
                gate = gate if held is None else f"tl.where({n} % {slots} == {slot}, {held}, {gate})"
            gate, column, width = self.let(gate), k, matrix.inputs.size // matrix.diagonal_blocks
            if matrix.diagonal_blocks > 1:
                column = self.let(f"{k} - {unit} // {outputs.size // matrix.diagonal_blocks} * {width}")
            inside = self.let(both(f"{n} < {rows}", f"{k} < {depth}"))
            exists = both(
                inside, f"{gate} >= 0", f"{unit} < {outputs.size}", f"{column} >= 0", f"{column} < {width}"
            )
            given = (
                f"{weight} + ((({gate} * {heads} + {head}) * {outputs.size} + {unit}) * {width} + {column})"
            )
            packed = f"(({direction * rows} + {n}) * {depth} + {k})"
            if self._unpacks:
                gradient = self.pointer(f"{matrix.name}_matrix_gradient", self._spec.narrow)
                self.line(
                    f"tl.store({given}, tl.load({gradient} + {packed}, {inside}).to(tl.float32), {exists})"
                )
                return
            value = self.let(f"tl.load({given}, {exists}, 0).to(tl.float32)")
            pointer = self.pointer(f"{matrix.name}_matrix", self._spec.narrow)
            self.line(f"tl.store({pointer} + {packed}, {value}, {inside})")
            if self._spec.training and matrix is not self._geometry.input:
                line = f"({direction * heads} + {head}) * {depth} + {k}"
                place = f"({line}) * {matrix.columns} + {n} % {matrix.columns}"
                transposed = self.pointer(f"{matrix.name}_transposed", self._spec.narrow)
                self.line(f"tl.store({transposed} + ({place}), {value}, {inside})")

    def _parameter(self, first_block: int, blocks: int, direction: int, weight: str) -> None:
        units, all_blocks = self._geometry.units, self._spec.program.parameter_blocks
        width = self._geometry.heads * units.padded
        with self._section(ceil_div(blocks * width, _TILE)) as index:
            n = self.let(f"{index} * {_TILE} + tile")
            inside = self.let(f"{n} < {blocks * width}")
            exists = both(inside, f"{n} % {units.padded} < {units.size}")
            given = f"{weight} + ({n} // {units.padded} * {units.size} + {n} % {units.padded})"
            packed = self.let(f"{(direction * all_blocks + first_block) * width} + {n}")
            if not self._unpacks:
                value = f"tl.load({given}, {exists}, 0).to(tl.float32)"
                self.line(
                    f"tl.store({self.pointer('parameters', torch.float32)} + {packed}, {value}, {inside})"
                )
                return
            total, count = self.let(f"tl.zeros(({_TILE}, {_TILE}), tl.float32)"), self.number("row_blocks")
            with self.block(f"for {index}_first in range(0, {count}, {_TILE})"):
                rows = self.let(f"({index}_first + tile[:, None]).to(tl.int64)")
                stride = self._spec.directions * all_blocks * width
                pointer = self.pointer("parameters_gradient", torch.float32)
                place = f"{pointer} + {rows} * {stride} + {packed}[None, :]"
                self.line(f"{total} += tl.load({place}, ({rows} < {count}) & {inside}[None, :], 0)")
            self.line(f"tl.store({given}, tl.sum({total}, 0), {exists})")
