"""How a kernel's work is split among programs. The rule follows the best tiles measured on an H100.

A program owns `rows` by `units` of one lane, for all steps. The programs that share rows are a *team*.
Where a lane has more blocks of rows than teams, a team takes several in turn. The lanes run side by side, as
far as the card has room for them.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from gatework.engine.gpu.geometry import (
    SMALLEST_SUM,
    STAGING_BYTES,
    Axis,
    Geometry,
    Matrix,
    ceil_div,
    power_of_two,
)

COUNTER_STRIDE = 32  # each team's counter has a cache line to itself
_LARGEST_GRID = 65535  # CUDA's limit on a grid's second and third dimensions
_HOPPER = 90
_LARGEST_TENSOR = 1 << 20  # Triton's limit, in elements


class Tiles(NamedTuple):
    rows: int
    units: int
    warps: int
    splits: bool = False  # whether each warp takes a part of a product's sum
    resident: bool = True  # whether the weights stay in shared memory, or are read again at each step
    staging_bytes: int = STAGING_BYTES
    tagged: bool = False  # whether the recurrent product goes through a mailbox, and not past the counter


class Partition(NamedTuple):
    """Tiles, and what follows from them for one kernel."""

    geometry: Geometry
    tiles: Tiles
    backward: bool

    @property
    def team(self) -> int:
        return self.geometry.units.padded // self.tiles.units

    @property
    def mailbox_words(self) -> int:
        """Two slots. Backwards, each program has a tile for every other."""
        tiles = self.team**2 if self.backward else self.team
        return 2 * tiles * self.tiles.rows * self.tiles.units if self.tiles.tagged else 0

    @property
    def team_words(self) -> int:
        """A team's counter, and then its mailbox."""
        return COUNTER_STRIDE + self.mailbox_words

    def is_tagged(self, matrix: Matrix) -> bool:
        return self.tiles.tagged and matrix.name == "recurrent"

    @property
    def room(self) -> tuple[int, int]:
        """The most teams for each lane, and lanes, in one launch.

        Programs that wait for each other must all run at once, so each has a multiprocessor.
        """
        if not self.geometry.cooperates:
            return _LARGEST_GRID, _LARGEST_GRID
        teams = self.geometry.card.processors // self.team
        lanes = ceil_div(self.geometry.lanes, ceil_div(self.geometry.lanes, teams))
        return teams // lanes, lanes

    def launches(self, batch: int) -> list[tuple[int, tuple[int, int, int]]]:
        """Each one's first lane, and its grid."""
        (teams, most), lanes = self.room, self.geometry.lanes
        teams = min(ceil_div(batch, self.tiles.rows), teams)
        return [(first, (self.team, teams, min(most, lanes - first))) for first in range(0, lanes, most)]

    def span(self, axis: Axis) -> int:
        """How many of the axis's units a program owns."""
        if axis.name == "units":
            return self.tiles.units
        return max(power_of_two(ceil_div(axis.padded, self.team)), 8)

    def product_shape(self, matrix: Matrix) -> tuple[int, int]:
        """The width of a program's share of the product, and the length of its sum."""
        if self.backward and not self.is_tagged(matrix):
            return self.span(matrix.inputs), matrix.columns
        return self.span(matrix.outputs) * len(matrix.slots), matrix.inputs.padded

    def chunk(self, matrix: Matrix) -> int:
        """How much of the sum one `tl.dot` takes."""
        (width, depth), tiles = self.product_shape(matrix), self.tiles
        if self.geometry.whole:
            return depth
        if self.is_tagged(matrix):  # without padding, which no program would send
            # Split among the warps, a longer chunk spills registers.
            longest = 128 if tiles.splits and not self.backward else 512
            return min(depth & -depth, longest if self.geometry.has_tensor_cores else 32)
        staged = tiles.rows if tiles.resident else 2 * power_of_two(tiles.rows + width)
        fitting = tiles.staging_bytes // (staged * self.geometry.spec.narrow.itemsize)
        if not self.geometry.has_tensor_cores:
            # Without tensor cores, each thread holds all terms of its part of the chunk.
            fitting = min(fitting, 32 * (tiles.warps if tiles.splits else 1))
        with_little_padding = min(max(depth & -depth, 128), power_of_two(depth))
        return max(min(with_little_padding, fitting, _LARGEST_TENSOR // width), SMALLEST_SUM)

    def parts(self, matrix: Matrix) -> int:
        """Among how many warps the sum is split."""
        tiles = self.tiles
        if self.backward and self.is_tagged(matrix):
            return 1
        is_split = tiles.splits and tiles.resident and self.chunk(matrix) >= SMALLEST_SUM * tiles.warps
        return tiles.warps if is_split else 1

    @property
    def weight_bytes(self) -> int:
        total = 0
        for matrix in self.geometry.matrices.values():
            (width, depth), chunk = self.product_shape(matrix), self.chunk(matrix)
            total += width * ceil_div(depth, chunk) * chunk
        return total * self.geometry.spec.narrow.itemsize


def tiles_for(geometry: Geometry, batch: int, backward: bool) -> Tiles:
    """They change with the batch size only a few times, where it doubles."""
    if geometry.cooperates:
        return _tagged_tiles(geometry, batch, backward) or _team_tiles(geometry, batch, backward)
    units = geometry.units.padded if geometry.whole else geometry.fewest_units
    programs = geometry.lanes * geometry.units.padded // units
    least = min(max(128 // units, 1), 2)  # a unit of a row for each thread
    rows = _rows(batch, geometry.card.processors // programs, least, 16)
    rows = max(min(rows, 8192 // (geometry.slots * units)), 1)  # more would not fit in registers
    warps = 8 if geometry.exchanges and rows * geometry.slots * units > 512 else 4
    return Tiles(rows, units, warps, backward and rows <= 8)


def _fits(geometry: Geometry, backward: bool, units: int, room: int) -> bool:
    share = Partition(geometry, Tiles(4, units, 4), backward)
    return geometry.units.padded % units == 0 and share.weight_bytes <= room


def _rows_with(geometry: Geometry, batch: int, least: int, units: int) -> int:
    """The fewest with which one launch covers the batch."""
    teams = geometry.card.processors // (geometry.units.padded // units)
    return _rows(batch, teams // geometry.lanes, least, 128)


def _tagged_tiles(geometry: Geometry, batch: int, backward: bool) -> Tiles | None:
    """Each program polls all units of its rows, in registers, so few rows win. None if there are too many."""
    # With a projection, some programs may own none of the state, and nobody would wait for those.
    if "recurrent" not in geometry.matrices or "projection" in geometry.matrices:
        return None
    rows_with, units = partial(_rows_with, geometry, batch, 2), geometry.fewest_units
    for wider, most_rows in [(16, 0), (32, 2)]:
        if (
            units < wider
            and rows_with(units) > most_rows
            and _fits(geometry, backward, wider, geometry.preferred_weight_bytes)
        ):
            units = wider
    rows, is_float32 = rows_with(units), geometry.spec.narrow.itemsize == 4
    most_words = 12288 if backward else 8192 if is_float32 else 4096  # 16-bit values travel as float32
    most_rows = 32 if geometry.card.capability == _HOPPER else 8  # others multiply from registers
    if rows * geometry.units.padded > most_words or rows > most_rows or units > 32:
        return None
    if units * len(geometry.matrices["recurrent"].slots) < SMALLEST_SUM or not _fits(
        geometry, backward, units, geometry.most_weight_bytes
    ):
        return None
    if backward:
        return Tiles(rows, units, 8 if rows * units >= 512 or units == 8 else 4, rows <= 16, tagged=True)
    return Tiles(rows, units, 8 if rows >= 8 and units == 32 else 4, is_float32 and rows <= 4, tagged=True)


def _team_tiles(geometry: Geometry, batch: int, backward: bool) -> Tiles:
    """Small tiles on many programs win, until the batch fills the card."""
    fits, rows_with = partial(_fits, geometry, backward), partial(_rows_with, geometry, batch, 4)
    room, units = geometry.preferred_weight_bytes, geometry.fewest_units
    if not fits(units, geometry.most_weight_bytes):
        units = max(units, 16)
        return Tiles(
            max(min(rows_with(units), 32, 8192 // (geometry.slots * units)), 1), units, 8, False, False
        )
    # Wider tiles leave room for more teams, each with fewer rows.
    is_float32, is_hopper = geometry.spec.narrow.itemsize == 4, geometry.card.capability == _HOPPER
    widenings = [(16, 0), (32, 16)]
    if is_hopper and not (backward or is_float32):  # otherwise 64 by 64 spills registers
        widenings.append((64, 64))
    for wider, most_rows in widenings:
        if units < wider and rows_with(units) > most_rows and fits(wider, room):
            units = wider
    rows = min(rows_with(units), 64)
    if backward:
        is_long = is_float32 and units == 8
        rows = min(rows, 32) if is_long else rows
        return Tiles(rows, units, 8 if is_long or rows == 64 else 4, rows <= 16 or is_long)
    if rows >= 16 and not is_hopper:
        # Hopper's tensor cores read shared memory. On Ampere and Ada, a chunk must fit in registers.
        return Tiles(rows, units, 8, units == 8 and rows == 16, True, STAGING_BYTES // 4)
    is_large = units >= 32 or (is_float32 and rows * units >= 256 and units > 8)
    return Tiles(rows, units, 8 if is_large else 4, units == 8 and rows <= 16)


def _rows(batch: int, blocks: int, least: int, most: int) -> int:
    return min(max(power_of_two(ceil_div(batch, max(blocks, 1))), least), most)


def ever_smaller(geometry: Geometry, tiles: Tiles) -> Iterator[Tiles]:
    """`tiles`, and what to try while the compiled kernel needs more memory than the card has."""
    yield tiles
    tiles = tiles._replace(staging_bytes=tiles.staging_bytes // 4, warps=8, tagged=False)
    yield tiles
    for _ in range(2):
        tiles = tiles._replace(rows=max(tiles.rows // 2, 1), staging_bytes=tiles.staging_bytes // 2)
        yield tiles
    if geometry.cooperates:
        yield tiles._replace(resident=False)
